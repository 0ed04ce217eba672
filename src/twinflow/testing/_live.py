"""Live values in the form in which traces hold them, so that one piece of code compares both."""

from collections import deque
from collections.abc import Mapping, Set
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any

from twinflow._telemetry.json_text import json_text, members_of
from twinflow.testing._enums import numbers_of
from twinflow.testing._format import OPTIONS
from twinflow.traces._values._payloads import ENUM_MARK, MAPPING_MARK, SET_MARK, decode

MAX_PAYLOAD_LENGTH = 1 << 26
ALL_SPANS: dict[str, Any] = {option: False for option in OPTIONS.values() if option.startswith("disable")}
_SCALARS = (str, int, float, Decimal, date, time, timedelta, bytes, BaseException, type(None))


def everything(*, in_csharp: bool = False) -> dict[str, Any]:
    """The options of `capture_spans` for all spans, with whole payloads that are `marked`."""
    return {
        **ALL_SPANS,
        "enable_sensitive_data": True,
        "max_payload_length": MAX_PAYLOAD_LENGTH,
        "redact": lambda kind, value: marked(value, in_csharp=in_csharp),
    }


def as_recorded(value: Any, *, in_csharp: bool = False) -> Any:
    return decode(json_text(marked(value, in_csharp=in_csharp), MAX_PAYLOAD_LENGTH, as_dotnet=False))


def marked(value: Any, *, in_csharp: bool = False) -> Any:
    """The value with its enums, sets and mappings marked as such, which JSON alone would not show."""
    with suppress(Exception):  # A cycle, or a property that raises. The writer of JSON says so.
        return _marked(value, in_csharp)
    return value


def _marked(value: Any, in_csharp: bool) -> Any:
    if isinstance(value, Enum):
        number = numbers_of(type(value), in_csharp=in_csharp).get(value, value.value)  # Flags may be combined.
        return {ENUM_MARK: [value.name or "", number, value.value if isinstance(value.value, str) else None]}
    if isinstance(value, _SCALARS):
        return value
    if hasattr(type(value), "__twinflow_json__"):
        form = _marked(value.__twinflow_json__(), in_csharp)
        return {key: item for key, item in form.items() if key != MAPPING_MARK} if isinstance(form, dict) else form
    if (members := members_of(value)) is not None:
        # C# writes a key that is an enum by its name.
        entries = {k.name if in_csharp and isinstance(k, Enum) else k: _marked(item, in_csharp) for k, item in members}
        is_keyed_by_text = isinstance(value, Mapping) and any(type(key) is str for key in value)
        return {**entries, MAPPING_MARK: True} if is_keyed_by_text else entries
    if isinstance(value, list | tuple | deque | Set):
        items = [_marked(item, in_csharp) for item in value]
        return {SET_MARK: items} if isinstance(value, Set) else items
    return value
