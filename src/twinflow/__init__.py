"""Workflows with the Python API of Microsoft Agent Framework."""
