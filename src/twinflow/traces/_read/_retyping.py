"""Gives attributes their types back, for every format that turns them into text."""

import ast
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from twinflow.traces._facts._vocabulary import BOOLEAN_KEYS, LIST_KEYS, NUMBER_KEYS
from twinflow.traces._read._common import plain_value
from twinflow.traces._spans._span import Attributes


def _boolean(text: str) -> Any:
    return {"true": True, "false": False}.get(text.lower(), text)


def _list(text: str) -> Any:
    """From JSON, from Python's `('b', 'c')`, or from .NET's `b,c`."""
    if text.startswith("["):
        return plain_value(json.loads(text))
    if text.startswith("("):
        return tuple(map(str, ast.literal_eval(text)))
    return tuple(text.split(",")) if text else ()


_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(BOOLEAN_KEYS, _boolean),
    **dict.fromkeys((*LIST_KEYS, "gen_ai.response.finish_reasons"), _list),
    **dict.fromkeys(("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"), int),
    **NUMBER_KEYS,
}


def retyped(attributes: Attributes) -> Attributes:
    """Only the attributes whose type is known change: the profiles' own, and agents' token counts."""
    changes = {}
    for key in _READERS.keys() & attributes.keys():
        if isinstance(text := attributes[key], str):
            # What does not read as its type stays text, for `check` to report.
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                changes[key] = _READERS[key](text)
    return {**attributes, **changes} if changes else attributes
