"""Points callbacks at a copy.

An executor may hold a bound method, a closure, or an agent whose tool is one of its own methods. None of these is
data, but a session's copy must not call back into the original.
"""

import csv
import gc
import io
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
    kind_of,
    package_of,
    set_attributes,
    tuple_like,
)

_MAX_DEPTH = 8
_MAX_ITEMS = 1000
_CSV_WRITER: Any = type(csv.writer(io.StringIO()))
"""Only the collector can see which file it writes to."""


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


def _links(value: Any) -> tuple[list[Any], dict[str, Any]]:
    cls: type = type(value)
    if isinstance(value, MethodType | BuiltinMethodType):
        return [value.__self__], {}
    if isinstance(value, FunctionType):
        return list(value.__closure__ or ()), {"defaults": value.__defaults__, "keywords": value.__kwdefaults__}
    if cls is _CSV_WRITER:
        return [each for each in gc.get_referents(value) if isinstance(each, BuiltinMethodType)], {}
    if hasattr(cls, "cache_info") and hasattr(value, "cache_parameters"):
        return [value.__wrapped__], {}
    if isinstance(value, CellType):
        return ([] if value == CellType() else [value.cell_contents]), {}
    if cls is partial:
        return [value.func, *value.args], value.keywords
    if kind_of(cls) is Kind.BUFFER or hasattr(cls, "__del__") or hasattr(cls, "_twinflow_slots"):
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
    if type(value) is _CSV_WRITER:
        return csv.writer(items[0].__self__, value.dialect)
    if isinstance(value, CellType):
        return CellType(items[0])
    if isinstance(value, FunctionType):
        function = FunctionType(value.__code__, value.__globals__, value.__name__, attributes["defaults"], tuple(items))
        function.__kwdefaults__, function.__annotations__ = attributes["keywords"], value.__annotations__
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
