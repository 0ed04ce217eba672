"""Observers that turn what the engine reports into spans, metrics and logs."""
