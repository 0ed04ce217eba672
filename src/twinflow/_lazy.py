"""Exports that a package imports only when they are first asked for."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def lazy_export(package: str, modules: Mapping[str, str], name: str) -> Any:
    """For a package's `__getattr__`. `modules` gives the submodule that defines each name."""
    if name not in modules:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return getattr(import_module(f"{package}.{modules[name]}"), name)
