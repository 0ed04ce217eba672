"""twinflow beside upstream, its peers and the SDK alone. Run it with `python -m benchmarks speed`."""
