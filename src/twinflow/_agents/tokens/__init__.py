"""Counts the tokens of every model call that a turn makes, wherever in the user's code the agent or client is held.

Upstream has no hook for all calls, so `hooks` makes its own once the program has imported upstream. This module
itself does not import it.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from twinflow._telemetry.settings import GLOBAL

_UPSTREAM = "agent_framework"


def watch_for_upstream() -> None:
    """Join upstream now if it has been imported, or else as soon as it is, which may be in the middle of a handler."""
    if sys.modules.get(_UPSTREAM) is not None:
        join_upstream()
    elif all(type(finder).__module__ != __name__ for finder in sys.meta_path):  # A sandbox imports twinflow anew.
        sys.meta_path.insert(0, _Finder())


def join_upstream() -> None:
    """Wrap its methods, once, and give it the telemetry settings that have waited for it."""
    with suppress(ImportError):  # It is too old for twinflow's agents, which is no reason to fail its other users.
        from twinflow._agents.tokens.hooks import wrap_upstream

        wrap_upstream()
        GLOBAL.tell_agents()


class _Finder:
    """Finds nothing itself. It has upstream loaded as it would be otherwise, and then joins it."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if name == _UPSTREAM else ():
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)) is not None:
                spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        join_upstream()
