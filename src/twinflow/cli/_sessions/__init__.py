"""The parts of `twinflow sessions`."""
