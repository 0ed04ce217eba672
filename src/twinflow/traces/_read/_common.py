"""What the readers share: limits, ids, times and a cache of decoded attributes."""

import base64
import re
from collections.abc import Callable, Hashable
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

MAX_BYTES = 2 << 30
MAX_SPANS = 5_000_000
MAX_VALUE_DEPTH = 32
BATCH = 10_000

MALFORMED = (LookupError, TypeError, AttributeError, ValueError, OverflowError)
"""What taking apart a document of the wrong shape can raise."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TIME_SPAN = re.compile(r"(?:(\d+)\.)?(\d+):(\d+):(\d+)(?:\.(\d+))?")
_CACHE_SIZE = 20_000
_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


class BadInputError(Exception):
    """The place and the cause. `read_spans` adds the file's name."""


class Decoded(dict[_Key, _Value], Generic[_Key, _Value]):
    """Decodes each key once. Spans repeat their attributes, so sharing them saves most of the time and memory."""

    def __init__(self, decode: Callable[[_Key], _Value]) -> None:
        self._decode = decode

    def __missing__(self, key: _Key) -> _Value:
        if len(self) >= _CACHE_SIZE:
            self.clear()
        value = self[key] = self._decode(key)
        return value


def describe(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    return str(error) if isinstance(error, ValueError) else f"a field has the wrong type ({error})"


def in_span(name: object, error: Exception) -> ValueError:
    """A document may be one long line, so the span's name is the best clue to the place."""
    return ValueError(f"in the span named {str(name)[:80]!r}, {describe(error)}")


def hex_id(written: str, digits: int) -> str:
    """An id written in hex, with or without `0x` and leading zeros, or in base64."""
    try:
        if written.endswith("=") or len(written) == 22:
            raw = base64.b64decode(written.rstrip("=") + "==", altchars="-_")
        else:
            raw = bytes.fromhex(written.removeprefix("0x").zfill(digits))
    except ValueError:
        raw = b""
    if len(raw) * 2 != digits or not written:
        raise ValueError(f"{written[:40]!r} is not an id of {digits // 2} bytes in hex or base64")
    return raw.hex()


def parent_id(written: str | None) -> str | None:
    found = hex_id(written, 16) if written else None
    return None if found == "0000000000000000" else found


def checked_time(nanoseconds: int) -> int:
    if not 0 <= nanoseconds < 1 << 64:
        raise ValueError("a time is out of range")
    return nanoseconds


def iso_time(written: str) -> int:
    moment = datetime.fromisoformat(written)
    seconds = (moment.replace(microsecond=0, tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(seconds=1)
    fraction = re.search(r"\.(\d+)", written)
    return checked_time(seconds * 10**9 + nanoseconds(fraction[1] if fraction else ""))


def time_span(written: str) -> int:
    """The nanoseconds of a duration as .NET writes it."""
    if not (parts := _TIME_SPAN.fullmatch(written.strip())):
        raise ValueError(f"{written[:40]!r} is not a duration")
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups()[:4])
    return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**9 + nanoseconds(parts[5] or "")


def nanoseconds(fraction: str) -> int:
    return int(fraction[:9].ljust(9, "0"))


def check_depth(depth: int) -> None:
    if depth > MAX_VALUE_DEPTH:
        raise ValueError(f"an attribute is nested over {MAX_VALUE_DEPTH} deep, which is the limit")


def plain_value(value: Any, depth: int = 0) -> Any:
    """A JSON value as an attribute's, in which lists are tuples."""
    check_depth(depth)
    if isinstance(value, list):
        return tuple(plain_value(item, depth + 1) for item in value)
    if isinstance(value, dict):
        return {key: plain_value(item, depth + 1) for key, item in value.items()}
    return value


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"text was expected in place of a value of type {type(value).__name__}")
    return value
