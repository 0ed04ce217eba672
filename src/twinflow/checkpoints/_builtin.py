"""How the standard library's values are written. The names here are part of the stored format."""

import base64
import ipaddress
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Mapping
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import MappingProxyType, SimpleNamespace
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs


@attrs.frozen
class Form:
    """How one class is taken apart into simpler values, and put together again."""

    name: str
    flatten: Callable[[Any], Any]
    rebuild: Callable[[Any], Any]


def _int_text(number: int) -> str:
    # Python may refuse to read or write more than 640 decimal digits, but has no limit on hexadecimal ones.
    return str(number) if number.bit_length() < 2000 else hex(number)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode("ascii")


def _from_base64(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _members(items: Collection[Any]) -> list[Any]:
    """Sorted where that is cheap, so that equal sets look alike in every process."""
    return sorted(items) if set(map(type, items)) in ({str}, {int}) else list(items)


def _pairs(mapping: Mapping[Any, Any]) -> list[list[Any]]:
    return [[key, value] for key, value in mapping.items()]


def _flatten_moment(moment: datetime | time) -> object:
    zone = moment.tzinfo
    if not moment.fold and (zone is None or _is_bare_offset(zone)):
        return moment.isoformat()
    return {"local": moment.replace(tzinfo=None).isoformat(), "zone": zone, "fold": moment.fold}


def _is_bare_offset(zone: Any) -> bool:
    if type(zone) is timezone:
        return zone.tzname(None) == timezone(zone.utcoffset(None)).tzname(None)
    # Pydantic, pytz and dateutil each have a class of their own for a fixed offset.
    return not isinstance(zone, ZoneInfo) and zone.utcoffset(None) is not None


def _moment_form(cls: type[datetime] | type[time]) -> Form:
    def rebuild(flat: Any) -> datetime | time:
        if isinstance(flat, str):
            return cls.fromisoformat(flat)
        return cls.fromisoformat(flat["local"]).replace(tzinfo=flat["zone"], fold=flat["fold"])

    return Form(cls.__name__, _flatten_moment, rebuild)


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise ValueError("a time zone read from a file has no name to store; use ZoneInfo(key)")
    return zone.key


_WRITTEN_AS_TEXT = (
    Decimal,
    UUID,
    PurePosixPath,
    PureWindowsPath,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
    ipaddress.IPv4Interface,
    ipaddress.IPv6Interface,
)

BUILTIN_FORMS: dict[type, Form] = {
    # These four are tagged only when plain JSON would not bring them back exactly.
    int: Form("int", _int_text, lambda text: int(text, 0)),
    float: Form("float", repr, float),
    str: Form(
        "str",
        lambda text: text.encode("unicode_escape").decode("ascii"),
        lambda text: text.encode("ascii").decode("unicode_escape"),
    ),
    dict: Form("dict", _pairs, dict),
    complex: Form("complex", lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    Fraction: Form("Fraction", lambda number: list(number.as_integer_ratio()), lambda f: Fraction(f[0], f[1])),
    bytes: Form("bytes", _base64, _from_base64),
    bytearray: Form("bytearray", _base64, lambda text: bytearray(_from_base64(text))),
    tuple: Form("tuple", list, tuple),
    set: Form("set", _members, set),
    frozenset: Form("frozenset", _members, frozenset),
    range: Form("range", lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
    deque: Form(
        "deque",
        lambda queue: {"items": list(queue), "maxlen": queue.maxlen},
        lambda flat: deque(flat["items"], flat["maxlen"]),
    ),
    OrderedDict: Form("OrderedDict", dict, lambda items: OrderedDict(items.items())),
    Counter: Form("Counter", dict, lambda items: Counter(dict(items))),
    defaultdict: Form(
        "defaultdict",
        lambda mapping: {"items": dict(mapping), "default_factory": mapping.default_factory},
        lambda flat: defaultdict(flat["default_factory"], flat["items"]),
    ),
    MappingProxyType: Form("mappingproxy", dict, lambda items: MappingProxyType(dict(items))),
    SimpleNamespace: Form("SimpleNamespace", vars, lambda items: SimpleNamespace(**items)),
    datetime: _moment_form(datetime),
    time: _moment_form(time),
    date: Form("date", date.isoformat, date.fromisoformat),
    timedelta: Form(
        "timedelta",
        lambda span: {"days": span.days, "seconds": span.seconds, "microseconds": span.microseconds},
        lambda flat: timedelta(**flat),
    ),
    timezone: Form(
        "timezone",
        lambda zone: {"offset": zone.utcoffset(None), "name": zone.tzname(None)},
        lambda flat: timezone(flat["offset"], flat["name"]),
    ),
    ZoneInfo: Form("ZoneInfo", _zone_key, ZoneInfo),
    type(Path()): Form("Path", Path.as_posix, Path),
    re.Pattern: Form("Pattern", lambda regex: [regex.pattern, regex.flags], lambda parts: re.compile(*parts)),
    **{cls: Form(cls.__name__, str, cls) for cls in _WRITTEN_AS_TEXT},
}
