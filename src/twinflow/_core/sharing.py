"""Finds the objects that an executor holds but did not make, which all of its sessions share."""

import builtins
import dis
import gc
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import Kind, contents_of, is_applications, kind_of, package_of

_DEPTH, _WIDTH = 3, 1000
"""How far into an object its parts are looked for."""


def with_parts(given: tuple[Any, ...]) -> Iterator[Any]:
    """A constructor's arguments and their parts, as in `self.repository = services.repository`."""
    level = list(given)
    for _ in () if IMMUTABLE.issuperset(map(type, given)) else range(_DEPTH + 1):
        level = [value for value in level if _kind(value) is not Kind.CONSTANT]
        yield from level
        holders, level = level[:_WIDTH], []
        for holder in holders:
            is_wide = isinstance(holder, list | dict | set | tuple) and len(holder) > _WIDTH
            if not is_wide and not hasattr(type(holder), "_twinflow_slots"):
                with suppress(TypeError):  # A class written in C.
                    items, attributes = contents_of(holder)
                    level += (*items, *attributes.values())


def named_by_constructors(cls: type) -> Iterator[Any]:
    """What the constructors can reach by name: globals, outer variables, their attributes, and what getters return."""
    level: list[Any] = list(_constructors_that_name(cls))
    if not level:
        return
    names: set[str] = set()
    found: dict[int, Any] = {}
    for _ in range(_DEPTH + 2):
        found |= {id(value): value for value in level}
        names.update(name for value in level if type(value) is FunctionType for name in value.__code__.co_names)
        level = [each for value in level for each in _reached_from(value, names) if id(each) not in found]
    yield from (*found.values(), *level)


@lru_cache(maxsize=1024)
def _constructors_that_name(cls: type) -> tuple[FunctionType, ...]:
    """Those that mention anything but builtins, their arguments and their own fields."""
    bases = [base for base in cls.__mro__ if package_of(base) != "twinflow"]
    members = {name for base in bases for name in vars(base)} - {"__init__"}
    return tuple(
        init
        for base in bases
        if type(init := vars(base).get("__init__")) is FunctionType
        if {*init.__code__.co_freevars, *_globals_used(init.__code__)} - {"__class__", *vars(builtins)}
        or not members.isdisjoint(init.__code__.co_names)
    )


def _reached_from(value: Any, names: set[str]) -> Iterator[Any]:
    if type(value) is FunctionType:
        used = _globals_used(value.__code__) if is_applications(value) else ()
        yield from (value.__globals__[name] for name in used if name in value.__globals__)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is still empty.
                yield cell.cell_contents
    elif isinstance(value, staticmethod | classmethod):
        yield value.__func__
    elif hasattr(type(value), "cache_info"):
        # Only the collector can see what a cached getter has returned.
        for held in gc.get_referents(value):
            yield from held.values() if type(held) is dict else (held,)
    elif type(value) is dict:
        # A registry of services. Its containers are left out, since they may be a template that each session fills in.
        yield from (each for each in value.values() if _kind(each) is Kind.PLAIN) if len(value) <= _WIDTH else ()
    elif not hasattr(type(value), "_twinflow_slots"):  # An executor's fields are its own.
        with suppress(Exception):  # It has no dictionary, or is a proxy for something that is not there yet.
            attributes = vars(value)
            yield from (attributes[name] for name in names if name in attributes and name != "__init__")


@lru_cache(maxsize=1024)
def _globals_used(code: CodeType) -> frozenset[str]:
    """Their names, in the code and in the functions that it defines."""
    inner = (_globals_used(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL").union(*inner)


def _kind(value: Any) -> Kind:
    cls: type = type(value)
    return kind_of(cls)
