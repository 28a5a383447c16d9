"""The same as `fatwood demo`."""

from fatwood._cli import main

raise SystemExit(main(["demo"]))
