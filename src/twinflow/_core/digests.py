"""Compares values by their content, the same way in every process."""

import hashlib
import json
from typing import Any

_UNORDERED = ("set", "frozenset", "dict")


def digest_of(encoded: Any) -> str:
    """Equal for equal values, whatever the order of their sets and dictionaries."""
    text = json.dumps(encoded, sort_keys=True)
    if any(f'"$type": "{name}"' in text for name in _UNORDERED):
        text = json.dumps(json.loads(text, object_hook=_in_order), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _in_order(data: dict[str, Any]) -> dict[str, Any]:
    if data.get("$type") in _UNORDERED:
        data["value"].sort(key=lambda item: json.dumps(item, sort_keys=True))
    return data
