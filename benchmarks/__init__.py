"""Every benchmark. `python -m benchmarks --help` lists them."""
