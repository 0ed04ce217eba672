"""Any value as compact JSON, in either runtime's spelling.

The standard encoder can neither stop at a limit nor spell as .NET does, and it gives up on a whole value for one key.
"""

import base64
import datetime
import enum
import json
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Set
from decimal import Decimal
from functools import lru_cache
from pathlib import PurePath
from typing import Any
from uuid import UUID

from twinflow._telemetry.enum_numbers import is_written_by_name
from twinflow._telemetry.fields import reader_of
from twinflow._telemetry.plain_json import plain_json, time_text
from twinflow._telemetry.type_names import clr_name_of

_quote: Callable[[str], str] = json.JSONEncoder(ensure_ascii=False).encode
_DOTNET_ESCAPED = re.compile(r"""[^ -~]|["&'+<>`\\]""")
_UNLIKE_DOTNET = re.compile(r"""\\u....|\\.|[^ -~]|[&'+<>`]""")
_LIKE_DOTNET = bytes(code for code in range(32, 127) if chr(code) not in "\\&'+<>`")
_MOST_MISSES = 16
"""How many parts of one value may turn out not to suit orjson, before it is no longer tried."""
_SHORT_ESCAPES = {"\b": r"\b", "\t": r"\t", "\n": r"\n", "\f": r"\f", "\r": r"\r", "\\": r"\\"}


def json_text(value: Any, limit: int, *, as_dotnet: bool) -> str:
    """Writing stops soon after `limit` characters, so a large value costs no more than one that just fits."""
    writer = _Writer(limit, as_dotnet)
    try:
        writer.write(value)
    except _FullError:
        pass
    except Exception:
        return _placeholder(value)
    return "".join(writer.parts)


def dumps_as_dotnet(data: Any) -> str:
    """For plain data with no numbers but integers, where the standard encoder can do most of the work."""
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), check_circular=False)
    return respell_as_dotnet(text)


def respell_as_dotnet(text: str) -> str:
    """JSON with the escapes that .NET writes."""
    # Most texts need none, and a pattern takes ten times as long to find that out.
    if text.isascii() and not text.encode().translate(None, _LIKE_DOTNET):
        return text
    return _UNLIKE_DOTNET.sub(lambda match: _respelled(match[0]), text)


@lru_cache(maxsize=4096)
def _respelled(character: str) -> str:
    return _quote_as_dotnet(json.loads(f'"{character}"'))[1:-1]


class _FullError(Exception):
    pass


class _CycleError(Exception):
    pass


class _Writer:
    __slots__ = ("_ancestors", "_as_dotnet", "_misses", "_quote", "_room", "parts")

    def __init__(self, limit: int, as_dotnet: bool) -> None:
        self.parts: list[str] = []
        self._room = limit
        self._as_dotnet = as_dotnet
        self._quote = _quote_as_dotnet if as_dotnet else _quote
        self._misses = 0
        self._ancestors: set[int] = set()

    def write(self, value: Any, before: str = "") -> None:
        if isinstance(value, str):
            self._put(before + self._quote(value[: self._room + 1] if len(value) > self._room else value))
        elif value is None or isinstance(value, bool):
            self._put(before + ("null" if value is None else "true" if value else "false"))
        elif isinstance(value, enum.Enum) and is_written_by_name(value):
            self._put(before + self._quote(value.name))
        elif isinstance(value, int):
            self._put(before + int.__repr__(value))
        elif isinstance(value, float):
            self._put(before + self._number(value))
        elif (text := self._quickly(value)) is not None:
            self._put(before + text)
        elif id(value) in self._ancestors:
            raise _CycleError
        else:
            self._ancestors.add(id(value))
            self._write_object(value, before)
            self._ancestors.remove(id(value))

    def _quickly(self, value: Any) -> str | None:
        if self._misses >= _MOST_MISSES:
            return None
        text = plain_json(value, self._room, respell_as_dotnet if self._as_dotnet else None)
        self._misses += text is None
        return text

    def _write_object(self, value: Any, before: str) -> None:
        if type(value) is dict:
            self._write_members(value.items(), before)
        elif type(value) is list:
            self._write_items(value, before)
        elif hasattr(type(value), "__twinflow_json__"):
            self.write(value.__twinflow_json__(), before)
        elif isinstance(value, enum.Enum):
            self.write(value.value, before)
        elif isinstance(value, Decimal):
            self._put(before + (str(value) if value.is_finite() else f'"{value}"'))
        elif (text := self._plain_text(value)) is not None:
            self._put(f'{before}"{text}"')
        elif isinstance(value, PurePath):
            self.write(str(value), before)
        elif isinstance(value, BaseException):  # Its text and fields may be more sensitive than what holds it.
            self.write(type(value).__name__, before)
        elif (members := members_of(value)) is not None:
            self._write_members(members, before)
        elif isinstance(value, list | tuple | Set | deque | range):  # Never an iterator, which reading would use up.
            self._write_items(value, before)
        else:
            self._put(before + self._quote(_placeholder(value)) if before else _placeholder(value))

    def _write_items(self, items: Iterable[Any], before: str) -> None:
        self._put(before)
        separator = "["
        for item in items:
            self.write(item, separator)
            separator = ","
        self._put("]" if separator == "," else "[]")

    def _write_members(self, members: Iterable[tuple[Any, Any]], before: str) -> None:
        self._put(before)
        separator = "{"
        for key, member in members:
            name = key if isinstance(key, str) else json_text(key, self._room, as_dotnet=False).strip('"')
            self.write(member, f"{separator}{self._quote(name[: self._room + 1])}:")
            separator = ","
        self._put("}" if separator == "," else "{}")

    def _put(self, text: str) -> None:
        self.parts.append(text)
        self._room -= len(text)
        if self._room < 0:
            raise _FullError

    def _number(self, value: float) -> str:
        if not math.isfinite(value):
            return f'"{json.dumps(value)}"'  # JSON has no such numbers.
        text = float.__repr__(value)
        return text.removesuffix(".0").upper() if self._as_dotnet else text

    def _plain_text(self, value: Any) -> str | None:
        """The text of a value that is written as a string with nothing escaped."""
        if isinstance(value, bytes | bytearray):
            return base64.b64encode(value[: self._room + 3]).decode()
        if isinstance(value, datetime.date | datetime.time):
            return time_text(value, self._as_dotnet)
        return str(value) if isinstance(value, UUID | datetime.timedelta) else None


def members_of(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The entries of a mapping, or the public fields of an object."""
    if read := reader_of(type(value)):
        return read(value).items()
    if isinstance(value, Mapping):
        return value.items()
    is_named = isinstance(value, tuple) and hasattr(value, "_fields")
    return zip(value._fields, value, strict=True) if is_named else None


def _placeholder(value: Any) -> str:
    return f"[Unserializable: {clr_name_of(type(value))}]"


def _quote_as_dotnet(text: str) -> str:
    return f'"{_DOTNET_ESCAPED.sub(_escape_as_dotnet, text)}"'


def _escape_as_dotnet(match: re.Match[str]) -> str:
    character = match[0]
    if character in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[character]
    if "\ud800" <= character <= "\udfff":
        return r"\uFFFD"
    return r"\u" + character.encode("utf-16-be").hex(" ", 2).upper().replace(" ", r"\u")
