"""Writers of other formats that can get any field wrong."""
