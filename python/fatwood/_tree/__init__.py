"""Nested state. The tree itself is made, stored and read in Rust; these modules know the classes around it."""
