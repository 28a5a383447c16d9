"""Turns traces into Python source that people can read."""
