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
ENTRY, RESULT = "[]", "()"
"""With a number, these stand in a path for a registry's entry and a cached getter's result, which have no names."""
Path = tuple[str, ...]
Named = Iterator[tuple[str, Any]]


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
    return _named_by({(each.__qualname__,): each for each in _constructors_that_name(cls)}, _reached_from).values()


def named_by_code(cls: type, held: Iterable[Any]) -> dict[Path, Any]:
    """The same for all its methods and the code that they name, starting from the class and from those objects."""
    return _named_by({(str(place),): each for place, each in enumerate((cls, *held))}, _reached_by_code, 3 * _DEPTH)


def _named_by(
    level: dict[Path, Any], reached_from: Callable[[Any, set[str]], Named], depth: int = _DEPTH + 2
) -> dict[Path, Any]:
    names: set[str] = set()
    first, found, seen = level, dict(level), set(map(id, level.values()))
    for _ in range(depth if level else 0):
        names.update(name for each in level.values() if type(each) is FunctionType for name in each.__code__.co_names)
        # The first objects come up before the code that names their attributes.
        holders, level = first | level, {}
        for path, holder in holders.items():
            for place, (name, value) in enumerate(reached_from(holder, names)):
                if id(value) not in seen:
                    seen.add(id(value))
                    level[*path, name if name not in (ENTRY, RESULT) else f"{name}{place}"] = value
        if not level:
            break
        found |= level
    return found


def _reached_by_code(value: Any, names: set[str]) -> Named:
    yield from _reached_from(value, names)
    if type(value) is FunctionType and is_applications(value):
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        yield from ((f"default {place}", each) for place, each in enumerate(defaults))
        modules = ((name, sys.modules.get(name)) for name in value.__code__.co_names)  # Those that it imports itself.
        yield from ((name, module) for name, module in modules if module)
    for base in (value if isinstance(value, type) else type(value)).__mro__:
        if is_applications(base) and package_of(base) != "twinflow":
            for name, member in vars(base).items():
                if isinstance(value, type) or (name in names and name != "__init__"):
                    yield f"{base.__name__}.{name}", getattr(member, "fget", None) or getattr(member, "func", member)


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


def _reached_from(value: Any, names: set[str]) -> Named:
    if type(value) is FunctionType:
        used = sorted(_globals_used(value.__code__)) if is_applications(value) else ()
        yield from ((name, value.__globals__[name]) for name in used if name in value.__globals__)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # It is still empty.
                yield name, cell.cell_contents
    elif isinstance(value, staticmethod | classmethod):
        yield "function", value.__func__
    elif hasattr(type(value), "cache_info"):
        # Only the collector can see what a cached getter has returned.
        for held in gc.get_referents(value):
            yield from ((RESULT, each) for each in (held.values() if type(held) is dict else (held,)))
    elif type(value) is dict:
        # A registry of services. Its containers are left out, since they may be a template that each session fills in.
        entries = list(value.values()) if len(value) <= _WIDTH else ()
        yield from ((ENTRY, e) for e in entries if isinstance(e, type) or _kind(e) in (Kind.PLAIN, Kind.RESOURCE))
    elif not hasattr(type(value), "_twinflow_slots"):  # An executor's fields are its own.
        read = (names | _names_in_methods(value, names)) - {"__init__"}
        for holder in (value, type(value)) if isinstance(value, type) else (value,):
            with suppress(Exception):  # It has no dictionary, or is a proxy for something that is not there yet.
                attributes = vars(holder)
                yield from ((name, attributes[name]) for name in sorted(read & attributes.keys()))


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
