"""The JSON text of a payload as a value, with what only one runtime wraps around it taken off."""

import json
import re
from decimal import Decimal
from functools import lru_cache
from typing import Any

from attrs import frozen

from twinflow.traces._values._chat import chat_of, field_key

MAX_DEPTH = 100
HOW_TO_RECORD = (
    "Record them with WithOpenTelemetry(o => o.EnableSensitiveData = true) in C#, and on twinflow with the "
    "same option or enable_sensitive_data=True. Upstream's Python runtime records none."
)

ENUM_MARK, SET_MARK, TIME_MARK = "$twinflow.enum", "$twinflow.set", "$twinflow.time"
"""The only key of an object that stands for an enum's member, a set or a time, in the spans of a replay or a check."""
SECRET_MARK = "$twinflow.secret"
"""Likewise, for pydantic's `SecretStr`."""
MAPPING_MARK = "$twinflow.mapping"
"""A further key of an object that stands for a mapping, and not for an instance of a class, in the same spans."""
OBJECT_MARK = "$twinflow.object"
"""A further key of an instance of a class, which holds its fields' aliases and its computed properties."""

_UNWRITTEN = "[Unserializable"
_REDACTED = re.compile(
    r"(?i:[\[<](?:redacted|withheld|masked|filtered|hidden|removed|scrubbed)[^]>]{0,40}[]>])|\bREDACTED\b|^\*{3,}$"
)
_MAY_BE_MARKED = re.compile(r"(?i:redacted|withheld|masked|filtered|hidden|removed|scrubbed)|\*\*\*|Unserializable")
_WRAPPED = re.compile(r'"(?:[Cc]ontents|PortInfo|source_event|function_call|(?:Tool|Function)Call|\$twinflow\.\w+)"')
_SUB_WORKFLOW_KEYS = frozenset({"source_event", "data", "executor_id", MAPPING_MARK, OBJECT_MARK})
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=str)


@frozen
class Unreadable:
    """Stands where a trace lacks the true value. `reason` follows "it", as in "was cut"."""

    reason: str


class Member(str):
    """A member of a live enum. As text it is its value if that is text, and else its name."""

    enum: str
    name: str
    number: int | None


class LiveTime(str):
    """The text of a live date, time or duration."""


class Secret(str):
    """A live secret, which is compared but never shown."""


class Unordered(list[Any]):
    """The items of a live set."""


class LiveMapping(dict[str, Any]):
    """The entries of a live mapping. Keys that are not texts, such as an enum's members, have no spelling."""

    has_text_keys = True


class LiveObject(dict[str, Any]):
    """The fields of a live object that has aliases or computed properties."""

    aliases: dict[str, str]
    properties: dict[str, Any]

    def named_as(self, other: dict[str, Any]) -> dict[str, Any]:
        """With the aliases and the properties that the other value has."""
        wanted = set(map(field_key, other))
        aliases = {n: a for n, a in self.aliases.items() if field_key(a) in wanted and field_key(n) not in wanted}
        fields = {aliases.get(name, name): item for name, item in self.items()}
        lacking = wanted - set(map(field_key, fields))
        return fields | {name: item for name, item in self.properties.items() if field_key(name) in lacking}


@lru_cache(maxsize=4096)
def decode(text: str) -> Any:
    """Fractions become `Decimal`s, so that no digit is lost. The result is shared, and must not be changed."""
    try:
        value = _DECODER.decode(text)
        is_plain = text.count("{") + text.count("[") <= MAX_DEPTH and not _WRAPPED.search(text)
        return value if is_plain else _unwrapped(value, 0)
    except RecursionError:
        return Unreadable(f"is nested over {MAX_DEPTH} deep, which is the limit")
    except (ValueError, ArithmeticError):
        is_cut = text.endswith("[cut]") or (text.startswith(("{", "[", '"')) and not flaw_of(text))
        return Unreadable("was cut" if is_cut else flaw_of(text) or "is not JSON")


def _unwrapped(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        return [_unwrapped(item, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get(ENUM_MARK), value.get(SET_MARK):
        case [str(name), int() | None as number, str() | None as text, str(enum)], _:
            member = Member(text or name or number)
            member.enum, member.name, member.number = enum, name, number
            return member
        case _, list(items):
            return Unordered(_unwrapped(items, depth))
    if isinstance(time := value.get(TIME_MARK), str):
        return LiveTime(time)
    if isinstance(secret := value.get(SECRET_MARK), str):
        return Secret(secret)
    if "PortInfo" in value and "RequestId" in value and isinstance(data := value.get("Data"), dict):
        return _unwrapped(data.get("Value"), depth + 1)
    if isinstance(event := value.get("source_event"), dict) and value.keys() <= _SUB_WORKFLOW_KEYS:
        return _unwrapped(value.get("data", event.get("data")), depth + 1)  # A Python sub-workflow's request or answer.
    entries = {key: _unwrapped(item, depth + 1) for key, item in value.items() if key != MAPPING_MARK}
    match entries.pop(OBJECT_MARK, None):
        case [dict(aliases), dict(properties)]:
            entries = live = LiveObject(entries)
            live.aliases, live.properties = aliases, properties
    if MAPPING_MARK in value:
        entries = mapping = LiveMapping(entries)
        mapping.has_text_keys = bool(value[MAPPING_MARK])
    return chat_of(entries)


def tuple_items(value: dict[str, Any]) -> list[Any]:
    """The items of a C# `Tuple`, or none if this is not one."""
    return list(value.values()) if list(value) == [f"Item{n + 1}" for n in range(len(value))] else []


def request_id_in(text: str | None) -> str | None:
    """The id in the envelope of a .NET request or response."""
    found = re.search(r'"RequestId":\s*"([^"]*)"', text or "")
    return found[1] if found else None


def flaw_of(value: Any) -> str | None:
    """Why this is not the value that the workflow had, if it is not. It does not look inside lists or objects."""
    if isinstance(value, Unreadable):
        return value.reason
    if not isinstance(value, str) or not may_be_marked(value):
        return None
    if value.startswith(_UNWRITTEN):
        return "could not be written as JSON"
    return "was redacted" if _REDACTED.search(value) else None


def is_only_a_mask(text: str) -> bool:
    return _REDACTED.fullmatch(text) is not None


def may_be_marked(text: str) -> bool:
    """A quick test, which is true of all text that holds a mark of redaction."""
    return _MAY_BE_MARKED.search(text) is not None


def shown(value: Any, limit: int = 80) -> str:
    """The value as JSON on one line, cut short."""
    text = _written(value, limit)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _written(value: Any, room: int) -> str:
    if isinstance(value, dict | list):
        text = ""
        for item in value:
            if len(text) > room:
                break
            name = f"{json.dumps(item, ensure_ascii=False)}: " if isinstance(value, dict) else ""
            text += ", " * bool(text) + name + _written(value[item] if name else item, room - len(text) - 1)
        return f"{{{text}}}" if isinstance(value, dict) else f"[{text}]"
    if isinstance(value, Secret):
        return "(a secret)"
    if isinstance(value, Unreadable):
        return f"(a value that {value.reason})"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
