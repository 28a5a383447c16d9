"""Times fatwood beside safetensors, ztensor and torch. Run `python -m benches --help`."""
