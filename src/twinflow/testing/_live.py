"""Live values in the form in which traces hold them, so that one piece of code compares both."""

from collections import deque
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

from attrs import frozen

from twinflow._telemetry.json_text import json_text, members_of
from twinflow.testing._enums import numbers_of
from twinflow.testing._format import OPTIONS
from twinflow.testing._typing import tag_of
from twinflow.traces._values._chat import field_key
from twinflow.traces._values._payloads import (
    ENUM_MARK,
    MAPPING_MARK,
    OBJECT_MARK,
    SECRET_MARK,
    SET_MARK,
    TIME_MARK,
    decode,
)

MAX_PAYLOAD_LENGTH = 1 << 26
ALL_SPANS: dict[str, Any] = {option: False for option in OPTIONS.values() if option.startswith("disable")}
_SCALARS = (str, int, float, Decimal, bytes, BaseException, type(None))
_PROPERTY_DEPTH = 4
"""A property may make a new object that has the same property."""


@frozen
class Marker:
    """Marks a value's enums, times, sets and mappings as such, which JSON alone would not show."""

    in_csharp: bool = False
    """Whether real .NET made the recording that it is compared with."""
    recorded_fields: frozenset[str] = frozenset()
    """The key of each field in that recording. C# writes computed properties, so those of these names are read."""
    tags: frozenset[str | int] = frozenset()
    """Each `$type` in that recording, with which C# names a subclass."""
    from_zero: bool = False
    """Whether the original is in either runtime's .NET API, so that `auto()` stands for a count from 0."""

    def __call__(self, value: Any) -> Any:
        with suppress(Exception):  # A cycle, or a field that raises. The writer of JSON says so.
            return self._marked(value, _PROPERTY_DEPTH)
        return value

    def _marked(self, value: Any, depth: int) -> Any:
        if isinstance(value, Enum):
            text = value.value if isinstance(value.value, str) else None
            return {ENUM_MARK: [value.name or "", self._number_of(value), text, type(value).__name__]}
        if isinstance(value, _SCALARS):
            return value
        if isinstance(value, date | time | timedelta):
            return {TIME_MARK: value}
        if hasattr(type(value), "get_secret_value") and isinstance(secret := value.get_secret_value(), str):
            return {SECRET_MARK: secret}
        if hasattr(type(value), "__twinflow_json__"):
            form = self._marked(value.__twinflow_json__(), depth)
            return {key: item for key, item in form.items() if key != MAPPING_MARK} if isinstance(form, dict) else form
        if (members := members_of(value)) is not None:
            named = ((self._as_key(key) if isinstance(key, Enum) else key, item) for key, item in members)
            entries = {key: self._marked(item, depth) for key, item in named}
            if isinstance(value, Mapping):
                return {**entries, MAPPING_MARK: not value or any(type(key) is str for key in value)}
            if self.tags and (tag := tag_of(value.__class__, self.tags)) is not None:
                entries["$type"] = tag
            aliases, properties = _aliases_of(value), self._properties_of(value, depth)
            return {**entries, OBJECT_MARK: [aliases, properties]} if aliases or properties else entries
        if isinstance(value, list | tuple | deque | Set):
            items = [self._marked(item, depth) for item in value]
            return {SET_MARK: items} if isinstance(value, Set) else items
        return value

    def _number_of(self, member: Enum) -> Any:
        return numbers_of(type(member), from_zero=self.from_zero).get(member, member.value)  # Flags may be combined.

    def _as_key(self, member: Enum) -> Any:
        """C# writes its name. We write its value or its name, and the original's enum may have had other values."""
        if self.in_csharp:
            return member.name
        own = json_text(member, MAX_PAYLOAD_LENGTH, as_dotnet=False).strip('"')
        forms = (own, member.name or own, str(self._number_of(member)))
        return next((form for form in forms if field_key(form) in self.recorded_fields), own)

    def _properties_of(self, value: Any, depth: int) -> dict[str, Any]:
        found = {}
        for name, read in _getters(type(value), self.recorded_fields).items() if depth else ():  # type: ignore[arg-type]
            with suppress(Exception):  # It then shows as missing.
                found[name] = self._marked(read(value), depth - 1)
        return found


_PLAIN = Marker()


def everything(marker: Marker = _PLAIN) -> dict[str, Any]:
    """The options of `capture_spans` for all spans, with whole payloads that are marked."""
    return {
        **ALL_SPANS,
        "enable_sensitive_data": True,
        "max_payload_length": MAX_PAYLOAD_LENGTH,
        "redact": lambda kind, value: marker(value),
    }


def as_recorded(value: Any, marker: Marker = _PLAIN) -> Any:
    return decode(json_text(marker(value), MAX_PAYLOAD_LENGTH, as_dotnet=False))


@lru_cache(maxsize=1024)
def _getters(cls: type, keys: frozenset[str]) -> dict[str, Callable[[Any], Any]]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    getters = {
        name: member.fget if isinstance(member, property) else member.func
        for name, member in members.items()
        if isinstance(member, property | cached_property) and name[0] != "_" and field_key(name) in keys
    }
    return {name: getter for name, getter in getters.items() if getter}


def _aliases_of(value: Any) -> dict[str, str]:
    """Pydantic's other name for each field that has one."""
    fields = getattr(type(value), "__pydantic_fields__", None) or getattr(type(value), "model_fields", {})
    aliases = {name: field.serialization_alias or field.validation_alias for name, field in fields.items()}
    return {name: alias for name, alias in aliases.items() if isinstance(alias, str)}
