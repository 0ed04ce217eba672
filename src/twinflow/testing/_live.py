"""Live values in the form in which traces hold them, so that one piece of code compares both."""

from collections.abc import Iterable
from enum import Enum
from typing import Any

from twinflow._telemetry.json_text import json_text
from twinflow.testing._format import OPTIONS
from twinflow.testing._typing import fields_within, numbers_of
from twinflow.traces._equality import Equality
from twinflow.traces._payloads import decode

MAX_PAYLOAD_LENGTH = 1 << 26
ALL_SPANS: dict[str, Any] = {option: False for option in OPTIONS.values() if option.startswith("disable")}
EVERYTHING: dict[str, Any] = {
    **ALL_SPANS,
    "enable_sensitive_data": True,
    "max_payload_length": MAX_PAYLOAD_LENGTH,
    "redact": None,
}
"""The options of `capture_spans` for all spans, with whole payloads."""


def as_recorded(value: Any) -> Any:
    return decode(json_text(value, MAX_PAYLOAD_LENGTH, as_dotnet=False))


def teach(equality: Equality, types: Iterable[Any]) -> None:
    """Tell it which fields of these types are enums, with their numbers, and which are sets."""
    for field, cls in fields_within(types):
        if issubclass(cls, Enum):
            for member, number in numbers_of(cls).items():
                equality.declare_enum(field, member.name, number)
                if isinstance(member.value, str):
                    equality.declare_enum(field, member.value, number)
        elif issubclass(cls, set | frozenset) and field:
            equality.declare_set(field)
