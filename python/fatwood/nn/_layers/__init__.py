"""The layers that `fatwood.nn` imports on first use."""
