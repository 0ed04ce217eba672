"""The engine, free of any event loop, clock, id source or telemetry library."""
