"""Points callbacks at a copy.

An executor may hold a bound method, a closure, or an agent whose tool is one of its own methods. None of these is
data, but a session's copy must not call back into the original.
"""

import sys
from collections.abc import Container
from functools import lru_cache, partial
from types import BuiltinMethodType, CellType, FunctionType, MethodType
from typing import Any

from twinflow._core.data import (
    Kind,
    are_same,
    blank_like,
    contents_of,
    fill,
    is_applications,
    kind_of,
    package_of,
    set_attributes,
    tuple_like,
)
from twinflow._core.sharing import globals_used

_MAX_DEPTH = 8
_MAX_ITEMS = 1000


def relinked(value: Any, copies: dict[int, Any], shared: Container[int], depth: int = _MAX_DEPTH) -> Any:
    """The value itself or, if it leads to an object in `copies`, a shallow copy that leads to that one's copy."""
    if id(value) in copies:
        return copies[id(value)]
    cls: type = type(value)
    if not depth or id(value) in shared or kind_of(cls) is Kind.CONSTANT:
        return value
    copies[id(value)] = value  # Ends a cycle.
    items, attributes = _links(value)
    new_items = [relinked(item, copies, shared, depth - 1) for item in items]
    new_attributes = {name: relinked(held, copies, shared, depth - 1) for name, held in attributes.items()}
    if not (are_same(items, new_items) and are_same(attributes.values(), new_attributes.values())):
        copies[id(value)] = _rebuilt(value, new_items, new_attributes)
    return copies[id(value)]


def executors_behind(callbacks: list[Any]) -> list[Any]:
    """The executors that these are bound to, close over or name."""
    reached = {id(each): each for each in callbacks}
    for each in (pending := list(callbacks)):
        if isinstance(each, MethodType | FunctionType | CellType | partial):
            items, attributes = _links(each)
            held = [*items, *attributes.values(), *(attributes.get("__defaults__") or ())]
            pending += (reached.setdefault(id(value), value) for value in held if id(value) not in reached)
    return list(filter(_is_executor, reached.values()))


def _is_executor(value: object) -> bool:
    return hasattr(type(value), "_twinflow_has_slots")


class _Globals(dict[str, Any]):
    """A module's globals, but for a few."""

    module: dict[str, Any]

    def __missing__(self, name: str) -> Any:
        return self.module[name]


def _globals_named(function: FunctionType) -> dict[str, Any]:
    """The executors that it names, and the functions of its module, which may name more."""
    module = function.__globals__
    if not is_applications(function) or globals_used(function.__code__, "STORE_GLOBAL"):
        return {}  # Code that assigns a global must keep its module's own dictionary.
    named = {name: module[name] for name in globals_used(function.__code__) if name in module}
    return {k: v for k, v in named.items() if _is_executor(v) or (type(v) is FunctionType and v.__globals__ is module)}


def _links(value: Any) -> tuple[list[Any], dict[str, Any]]:
    cls: type = type(value)
    if isinstance(value, MethodType | BuiltinMethodType):
        return [value.__self__], {}
    if isinstance(value, FunctionType):
        defaults = {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
        return list(value.__closure__ or ()), defaults | _globals_named(value)
    if hasattr(cls, "cache_info") and hasattr(value, "cache_parameters"):
        return [value.__wrapped__], {}
    if isinstance(value, CellType):
        return ([] if value == CellType() else [value.cell_contents]), {}
    if cls is partial:
        return [value.func, *value.args], value.keywords
    if kind_of(cls) is Kind.BUFFER or hasattr(cls, "__del__") or _is_executor(value):
        return [], {}
    if package_of(cls) in sys.stdlib_module_names and kind_of(cls) is Kind.RESOURCE:
        return [], {}
    try:
        items, attributes = contents_of(value)
    except TypeError:  # A class written in C.
        return [], {}
    return (items, attributes) if len(items) <= _MAX_ITEMS else ([], {})


def _rebuilt(value: Any, items: list[Any], attributes: dict[str, Any]) -> Any:
    if isinstance(value, MethodType):
        return MethodType(value.__func__, items[0])
    if isinstance(value, BuiltinMethodType):
        return getattr(items[0], value.__name__)
    if isinstance(value, CellType):
        return CellType(items[0])
    if isinstance(value, FunctionType):
        scope = module = value.__globals__
        if own := {name: held for name, held in attributes.items() if module.get(name, held) is not held}:
            scope = _Globals(own, __name__=module.get("__name__"), __package__=module.get("__package__"))
            scope.module = module
        function = FunctionType(value.__code__, scope, value.__name__, attributes["__defaults__"], tuple(items))
        function.__kwdefaults__, function.__annotations__ = attributes["__kwdefaults__"], value.__annotations__
        vars(function).update(vars(value))
        return function
    if hasattr(type(value), "cache_info") and hasattr(value, "cache_parameters"):
        return lru_cache(**value.cache_parameters())(items[0])
    if isinstance(value, partial):
        return partial(items[0], *items[1:], **attributes)
    if isinstance(value, tuple | frozenset):
        return tuple_like(value, items)
    copy = blank_like(value)
    set_attributes(copy, attributes)
    fill(copy, items)
    return copy
