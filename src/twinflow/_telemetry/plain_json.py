"""Lists and dicts of plain values as JSON, through orjson, where that gives just what `json_text` would write."""

import re
from collections.abc import Callable
from gc import get_referents
from operator import length_hint
from typing import Any

import orjson

_PLAIN = frozenset({dict, list, tuple, str, int, float, bool, type(None)})
_MAX_DEPTH = 32
_WHOLE_FRACTION = re.compile(r"\.0(?=[,\]}])")


def plain_json(value: Any, limit: int, respell_as_dotnet: Callable[[str], str] | None) -> str | None:
    """None if the value holds anything else, or is longer than about `limit`. orjson cannot be stopped halfway."""
    level, floats = [value], list[float]()
    for _ in range(_MAX_DEPTH):
        types = set(map(type, level))
        if not types <= _PLAIN or (limit := limit - sum(map(length_hint, level))) < 0:
            return None
        if float in types:
            floats += filter(float.__instancecheck__, level)
        # The items of all these containers at once, with no loop in Python.
        if not (level := get_referents(*level)):
            break
    # orjson has its own spelling of exponents, and writes null for what is not finite.
    if level or not all(1e-4 <= abs(number) < 1e16 for number in floats if number):
        return None
    try:
        text = orjson.dumps(value).decode()
    except TypeError:  # A key that is not text, a huge integer or a lone surrogate.
        return None
    if respell_as_dotnet is None:
        return text
    text, count = _WHOLE_FRACTION.subn("", text)
    # Otherwise one of the matches was inside a string.
    return respell_as_dotnet(text) if count == sum(map(float.is_integer, floats)) else None
