"""Payloads of plain values go through orjson, where that gives just what the general writer would."""

import re
from gc import get_referents
from operator import length_hint
from typing import Any

import orjson

from twinflow._telemetry.json_text import dumps_as_dotnet
from twinflow._telemetry.payloads import Payloads
from twinflow._telemetry.settings import Settings

_PLAIN = frozenset({dict, list, tuple, str, int, float, bool, type(None)})
_ONLY_PLAIN = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_MAX_DEPTH = 32
_WHOLE_FRACTION = re.compile(r"\.0(?=[,\]}]|$)")


class QuickPayloads(Payloads):
    """A value is written as it is sent, as its sender's output and as an input, so the latest one is remembered."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._latest: tuple[Any, bytes, str] = (None, b"null", "null")

    def json(self, kind: str, value: Any) -> str:
        if self._redact is None:
            # A handler's output under the Python API is a list of what it sent.
            is_wrapped = type(value) is list and len(value) == 1
            text = self._plain(value[0] if is_wrapped else value)
            if text is not None and len(text) + 2 <= self._limit:
                return f"[{text}]" if is_wrapped else text
        return super().json(kind, value)

    def _plain(self, value: Any) -> str | None:
        latest, data, text = self._latest
        try:
            if type(value) is int:
                return orjson.dumps(value).decode()
            # It may have been changed in place.
            if value is latest and orjson.dumps(value, option=_ONLY_PLAIN) == data:
                return text
            if (floats := _floats_in(value, self._limit)) is None:
                return None
            data = orjson.dumps(value)
        except TypeError:  # A key that is not text, a huge integer or a lone surrogate.
            return None
        if self._as_dotnet:
            text, count = _WHOLE_FRACTION.subn("", dumps_as_dotnet(value))
            if count != sum(map(float.is_integer, floats)):
                return None  # One of the matches was inside a string.
        else:
            text = data.decode()
        self._latest = (value, data, text)
        return text


def _floats_in(value: Any, limit: int) -> list[float] | None:
    """None if the value is not plain, or is longer than about `limit`: orjson cannot be stopped halfway."""
    level, floats = [value], list[float]()
    for _ in range(_MAX_DEPTH):
        types = set(map(type, level))
        if not types <= _PLAIN or (limit := limit - sum(map(length_hint, level))) < 0:
            return None
        if float in types:
            floats += filter(float.__instancecheck__, level)
        # The items of all these containers at once, with no loop in Python.
        if not (level := get_referents(*level)):
            # orjson has its own spelling of exponents, and writes null for what is not finite.
            return floats if all(1e-4 <= abs(number) < 1e16 for number in floats if number) else None
    return None
