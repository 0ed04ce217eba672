"""The data outside an executor that a handler may keep in a field, as it does a cache that it looks up on first use.

It is everyone's, so it is never undone, and a checkpoint holds only its name.
"""

import dis
import os
from collections.abc import Iterable, Iterator
from itertools import pairwise
from types import FunctionType
from typing import Any

from twinflow._core.data import Kind, kind_of
from twinflow._core.sharing import ENTRY, RESULT, named_by_code

_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")


def outer_data(cls: type, held: Iterable[Any]) -> dict[str, Any]:
    """By names that are the same in every process, or else are like none in another."""
    named = named_by_code(cls, held)
    functions = {path: each for path, each in named.items() if type(each) is FunctionType}
    own = {f"{base.__qualname__}.{name}" for base in cls.__mro__ for name in vars(base)}
    assigned = {name for each in functions.values() for name in _given_values(each, each.__qualname__ in own)}
    found = {}
    for path, value in named.items():
        kind: Kind = kind_of(type(value))  # type: ignore[arg-type]
        may_be_own = any(name in assigned or name.startswith(ENTRY) for name in path)
        if len(path) > 1 and kind not in (Kind.CONSTANT, Kind.TUPLE, Kind.RESOURCE) and not may_be_own:
            is_local = any(name.startswith(RESULT) for name in path)
            found[" ".join(path) + is_local * f" {os.urandom(8).hex()}"] = value
    return found


def _given_values(function: FunctionType, is_executors: bool) -> Iterator[str]:
    """The names under which it may put a session's own data, as in `self.repository.last = self.items`.

    A getter that takes no arguments has none of that.
    """
    code = function.__code__
    arguments = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - {"self", "cls"}
    if code.co_name != "__init__" and (arguments or is_executors):
        for before, step in pairwise(dis.get_instructions(code)):
            target = before.argval[-1] if type(before.argval) is tuple and before.argval else before.argval
            if step.opname in _STORES and not (is_executors and step.opname == "STORE_ATTR" and target == "self"):
                yield step.argval
