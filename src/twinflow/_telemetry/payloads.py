"""Users' values and exception texts as span attributes, for when sensitive data is on."""

import dataclasses
import json
from typing import Any

import attrs

from twinflow._telemetry.settings import Settings
from twinflow._telemetry.type_names import clr_name_of


class Payloads:
    def __init__(self, settings: Settings) -> None:
        self._options = settings.options

    def json(self, kind: str, value: Any) -> str:
        """`kind` is "input", "output" or "content"."""
        try:
            return self._capped(json.dumps(value, default=_plain, separators=(",", ":")))
        except Exception:
            return f"[Unserializable: {clr_name_of(type(value))}]"

    def text(self, kind: str, text: str) -> str:
        """`kind` is "exception.message" or "exception.stacktrace"."""
        return self._capped(text)

    def _capped(self, text: str) -> str:
        limit = self._options.max_payload_length
        return text if len(text) <= limit else f"{text[:limit]}[cut]"


def _plain(value: Any) -> Any:
    if hasattr(type(value), "__twinflow_json__"):
        return value.__twinflow_json__()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    return {name: item for name, item in vars(value).items() if not name.startswith("_")}
