"""The Python API. It translates calls, and never routes or schedules."""
