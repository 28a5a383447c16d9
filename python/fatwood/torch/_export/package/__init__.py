"""Writes the exported package, and checks it against torch."""
