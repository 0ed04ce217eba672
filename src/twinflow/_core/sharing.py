"""Finds the objects that an executor holds but did not make, which all of its sessions share."""

import builtins
import dis
import gc
import sys
from collections.abc import Callable, Iterable, Iterator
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


def named_by_constructors(cls: type) -> Iterable[Any]:
    """What the constructors can reach by name: globals, outer variables, their attributes, and what getters return."""
    return _named_by(list(_constructors_that_name(cls)), _reached_from)


def named_by_code(cls: type, given: tuple[Any, ...]) -> Iterable[Any]:
    """The same for all its methods, and those of the application's classes that they name, which it may thus make."""

    def reached_from(value: Any, names: set[str]) -> Iterator[Any]:
        yield from _reached_from(value, names)
        if type(value) is FunctionType and is_applications(value):
            yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            modules = (sys.modules.get(name) for name in value.__code__.co_names)  # Those that it imports itself.
            yield from filter(None, modules)
        for base in value.__mro__ if isinstance(value, type) else ():
            if is_applications(base) and package_of(base) != "twinflow":
                for member in vars(base).values():
                    yield getattr(member, "fget", None) or getattr(member, "func", member)

    return _named_by([cls, *given], reached_from, 3 * _DEPTH)


def _named_by(
    level: list[Any], reached_from: Callable[[Any, set[str]], Iterator[Any]], depth: int = _DEPTH + 2
) -> Iterable[Any]:
    names: set[str] = set()
    found = {id(value): value for value in level}
    for _ in range(depth if level else 0):
        names.update(name for value in level if type(value) is FunctionType for name in value.__code__.co_names)
        reached = {id(each): each for value in level for each in reached_from(value, names) if id(each) not in found}
        found, level = found | reached, list(reached.values())
    return found.values()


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
        entries = value.values() if len(value) <= _WIDTH else ()
        yield from (each for each in entries if isinstance(each, type) or _kind(each) in (Kind.PLAIN, Kind.RESOURCE))
    elif not hasattr(type(value), "_twinflow_slots"):  # An executor's fields are its own.
        read = (names | _names_in_methods(value, names)) - {"__init__"}
        for holder in (value, type(value)) if isinstance(value, type) else (value,):
            with suppress(Exception):  # It has no dictionary, or is a proxy for something that is not there yet.
                attributes = vars(holder)
                yield from (attributes[name] for name in read if name in attributes)


def _names_in_methods(value: Any, names: set[str]) -> set[str]:
    """The attributes that its named methods use, as a container of services or a singleton does to keep an object."""
    classes, names = type(value).__mro__, names - {"__init__"}
    if isinstance(value, type):
        classes, names = (*value.__mro__, *classes), names | {"__call__", "__new__"}
    methods = [vars(base)[name] for base in classes for name in names & vars(base).keys()]
    functions = [each.__func__ if isinstance(each, staticmethod | classmethod) else each for each in methods]
    return {name for function in functions if type(function) is FunctionType for name in function.__code__.co_names}


@lru_cache(maxsize=1024)
def _globals_used(code: CodeType) -> frozenset[str]:
    """Their names, in the code and in the functions that it defines."""
    inner = (_globals_used(each) for each in code.co_consts if isinstance(each, CodeType))
    return frozenset(each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL").union(*inner)


def _kind(value: Any) -> Kind:
    cls: type = type(value)
    return kind_of(cls)
