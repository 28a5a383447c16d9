"""`python -m fatwood`."""

from fatwood._cli import main

raise SystemExit(main())
