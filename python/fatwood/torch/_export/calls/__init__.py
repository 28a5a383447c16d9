"""The calls that an export is given, and those that it derives from them."""
