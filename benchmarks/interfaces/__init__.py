"""Each feature through each interface, in each setting."""
