"""Which fields of an object are exported. Each class is looked at once. Properties are user code, and are not run."""

import dataclasses
import datetime
import inspect
from collections import deque
from collections.abc import Callable, Mapping, Set
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from pathlib import PurePath
from types import ModuleType
from typing import Any
from uuid import UUID

import attrs

Reader = Callable[[Any], dict[str, Any]]

_WRITTEN_OTHERWISE = (
    *(str, int, float, bytes, bytearray, Decimal, Enum, UUID, PurePath, BaseException, ModuleType),
    *(datetime.date, datetime.time, datetime.timedelta, Mapping, list, tuple, Set, deque),
)


def _reader_of(cls: Any) -> Reader | None:
    """What gives the public fields of an instance. None if instances are not written as their fields."""
    if issubclass(cls, _WRITTEN_OTHERWISE) or hasattr(cls, "__twinflow_json__"):
        return None
    read = _plain_reader_of(cls)
    if read is None or not _is_chat_type(cls):
        return read
    return lambda value: {name: item for name, item in read(value).items() if _says_something(name, item)}


reader_of: Callable[[type], Reader | None] = lru_cache(maxsize=1024)(_reader_of)


def _plain_reader_of(cls: Any) -> Reader | None:
    if dataclasses.is_dataclass(cls) or attrs.has(cls):
        declared: Any = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else attrs.fields(cls)
        names = [field.name for field in declared if not field.name.startswith("_")]
        return _declared_reader_of(cls, names)
    if hasattr(cls, "model_fields"):  # Pydantic's, without importing it.
        return _model_reader_of(cls)
    members = {name for base in cls.__mro__ for name in vars(base)}
    return _read_state if "__call__" not in members and members & {"__dict__", "__slots__"} else None


def _declared_reader_of(cls: Any, names: list[str]) -> Reader:
    def read_each(value: Any) -> dict[str, Any]:
        return {name: getattr(value, name, None) for name in names}

    def read_all(value: Any) -> dict[str, Any]:
        held: dict[str, Any] = value.__dict__
        return held if [*held] == names else read_each(value)

    has_descriptors = any(inspect.isdatadescriptor(inspect.getattr_static(cls, name, None)) for name in names)
    is_ordinary = cls.__dictoffset__ and cls.__getattribute__ is object.__getattribute__ and not has_descriptors
    return read_all if is_ordinary else read_each


def _model_reader_of(cls: Any) -> Reader:
    names = [name for name, field in cls.model_fields.items() if not getattr(field, "exclude", False)]

    def read(value: Any) -> dict[str, Any]:
        held = value.__dict__
        fields = {name: held[name] for name in names if name in held}
        return fields | _public(extra) if (extra := getattr(value, "model_extra", None)) else fields

    return read


def _read_state(value: Any) -> dict[str, Any]:
    state: Any = object.__getstate__(value)  # A dict, or that and a dict of the slots.
    return _public({**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {})


def _public(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: item for name, item in fields.items() if not name.startswith("_")}


def _is_chat_type(cls: type) -> bool:
    """Whether it is upstream's `Message`, `Content`, `AgentResponse` or the like, found without importing them."""
    return any(str(base.__module__).startswith("agent_framework.") for base in cls.__mro__)


def _says_something(name: str, value: Any) -> bool:
    """A `Content` has some forty fields and uses two, and the raw form repeats the provider's whole response."""
    if name == "raw_representation" or value is None:
        return False
    return name not in ("additional_properties", "informational_only") or bool(value)
