"""Everyday values as JSON through orjson, where that gives just what `json_text` would write."""

import datetime
import re
from collections.abc import Callable
from enum import Enum
from typing import Any
from uuid import UUID

import orjson

from twinflow._telemetry.enum_numbers import is_written_by_name
from twinflow._telemetry.fields import reader_of

_OURS_TO_WRITE = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_TIMES = (datetime.datetime, datetime.date, datetime.time)
_MOST_PARTS = 2000
"""A value of more is unlikely to fit, and finding that out would take as long as writing it."""
_WHOLE_FRACTION = re.compile(r"\.0(?=[,\]}]|$)")


def plain_json(value: Any, limit: int, respell_as_dotnet: Callable[[str], str] | None) -> str | None:
    """None if orjson would spell the value otherwise, or it is longer than about `limit`."""
    try:
        surveyed = _survey(value, limit, respell_as_dotnet is not None)
    except Exception:  # An object's field could not be read.
        return None
    if surveyed is None:
        return None
    stand_ins, whole_floats = surveyed
    text = _dumps(value, lambda part: stand_ins[id(part)])
    if text is None or respell_as_dotnet is None:
        return text
    if whole_floats:
        text, count = _WHOLE_FRACTION.subn("", text)
        if count != whole_floats:  # One of the matches was inside a string.
            return None
    return respell_as_dotnet(text)


def unchecked_json(value: Any) -> str | None:
    """In orjson's spelling, for a value that is known to be small. It shows cheaply whether that has changed."""
    return _dumps(value, _stand_in)


def time_text(value: datetime.date | datetime.time, as_dotnet: bool) -> str:
    return re.sub(r"(\.\d*?)0+\b", r"\1", value.isoformat()) if as_dotnet else value.isoformat()


def _dumps(value: Any, stand_in: Callable[[Any], Any]) -> str | None:
    try:
        return orjson.dumps(value, stand_in, _OURS_TO_WRITE).decode()
    except TypeError:  # An object of another kind, a key that is not text, a huge integer or a lone surrogate.
        return None


def _stand_in(part: Any) -> Any:
    if read := reader_of(type(part)):
        return read(part)
    if type(part) in _TIMES:
        return part.isoformat()
    raise TypeError


def _survey(value: Any, room: int, as_dotnet: bool) -> tuple[dict[int, Any], int] | None:
    """What to write for each object, by its id, and how many floats .NET would write with no fraction.

    It looks at the size too, because orjson cannot be stopped halfway.
    """
    parts, spare, whole_floats = [value], _MOST_PARTS, 0
    stand_ins: dict[int, Any] = {}
    for part in parts:
        kind = type(part)
        if kind is str:
            room -= len(part)
        elif kind is int:
            pass
        elif kind is dict or kind is list or kind is tuple:
            if (spare := spare - len(part)) < 0:
                return None
            parts += part.values() if kind is dict else part
        elif kind is float:
            # orjson has its own spelling of exponents, and writes null for what is not finite.
            if not (1e-4 <= part < 1e16 or part == 0.0 or -1e16 < part <= -1e-4):
                return None
            if as_dotnet and part.is_integer():
                whole_floats += 1
        elif part is None or kind is bool:
            pass
        elif read := reader_of(kind):
            fields = stand_ins[id(part)] = read(part)
            if (spare := spare - len(fields)) < 0:
                return None
            parts += fields.values()
        elif kind in _TIMES:
            text = stand_ins[id(part)] = time_text(part, as_dotnet)
            if as_dotnet and "+" in text:  # .NET escapes it in a text, but not in a time.
                return None
        elif not (kind is UUID or _is_plain_member(part)):
            return None
    return (stand_ins, whole_floats) if room >= 0 else None


def _is_plain_member(part: Any) -> bool:
    """Whether it is an enumeration's member, whose value orjson writes as we do."""
    is_plain = isinstance(part, Enum) and type(part.value) in (str, int) and not hasattr(part, "__twinflow_json__")
    return is_plain and not is_written_by_name(part)
