"""Plain values as JSON through orjson, where that gives just what `json_text` would write."""

import re
from collections.abc import Callable
from gc import get_referents
from operator import length_hint
from typing import Any

import orjson

_PLAIN = frozenset({dict, list, tuple, str, int, float, bool, type(None)})
_ONLY_PLAIN = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_SUBCLASS
_MAX_DEPTH, _MAX_WIDTH = 32, 1000
_WHOLE_FRACTION = re.compile(r"\.0(?=[,\]}]|$)")


def plain_json(value: Any, limit: int, respell_as_dotnet: Callable[[str], str] | None) -> str | None:
    """None if the value is not plain, or is longer than about `limit`."""
    floats = _floats_in(value, limit)
    if floats is None or (text := unchecked_json(value)) is None:
        return None
    if respell_as_dotnet is None:
        return text
    text, count = _WHOLE_FRACTION.subn("", text)
    # Otherwise one of the matches was inside a string.
    return respell_as_dotnet(text) if count == sum(map(float.is_integer, floats)) else None


def unchecked_json(value: Any) -> str | None:
    """In orjson's spelling, for a value that is known to be small. It shows cheaply whether that has changed."""
    try:
        return orjson.dumps(value, option=_ONLY_PLAIN).decode()
    except TypeError:  # An object, a key that is not text, a huge integer or a lone surrogate.
        return None


def _floats_in(value: Any, limit: int) -> list[float] | None:
    """It looks at the size too, because orjson cannot be stopped halfway."""
    level, floats = [value], list[float]()
    for _ in range(_MAX_DEPTH):
        if len(level) > _MAX_WIDTH:
            return None  # It is unlikely to fit, and finding that out would take as long as writing it.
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
