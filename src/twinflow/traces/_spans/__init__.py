"""Spans as plain data: their class, their order, searching them, and their way from the SDK and to a file."""
