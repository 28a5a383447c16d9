"""The functions that `fatwood.nn.functional` imports on first use. They are composed of the native operations."""
