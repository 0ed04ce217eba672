"""Instants and durations, as either runtime writes them in a payload."""

import re
from datetime import UTC, datetime, timedelta
from typing import Literal

Writer = Literal["csharp", "dotnet", "python"]
"""Who wrote a payload: System.Text.Json, or twinflow under a profile of that runtime."""

_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6}(\d*))?(?:Z|[+-]\d\d:\d\d)?")
# C# writes -1.02:03:04.5, with the sign for the whole. Python writes "-2 days, 21:56:55.500000".
_DURATION = re.compile(r"(?:(-?\d{1,8}) days?, |(-)?(?:(\d{1,8})\.)?)(\d\d?):(\d\d):(\d\d)(?:\.(\d+))?")

_DAY, _CLOCK, _ZONE = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d", r"[+-]\d\d:\d\d"
_OUR_OTHERS = rf"{_DAY}|(-?\d+ days?, )?\d?\d:\d\d:\d\d(\.\d{{1,6}})?"
_WRITTEN: dict[Writer, re.Pattern[str]] = {
    "csharp": re.compile(rf"{_DAY}(T{_CLOCK}(\.\d{{0,6}}[1-9])?(Z|{_ZONE})?)?|-?(\d+\.)?{_CLOCK}(\.\d{{7}})?"),
    "dotnet": re.compile(rf"{_DAY}T{_CLOCK}(\.\d{{0,5}}[1-9])?({_ZONE})?|{_OUR_OTHERS}"),
    "python": re.compile(rf"{_DAY}T{_CLOCK}(\.(?!0{{6}})\d{{6}})?({_ZONE})?|{_OUR_OTHERS}"),
}


def instant(text: str) -> tuple[datetime, str] | None:
    """The instant to the microsecond, which is all that Python keeps, and any digits past that."""
    if found := _INSTANT.fullmatch(text):
        try:
            return datetime.fromisoformat(text), (found[1] or "").rstrip("0")
        except ValueError:
            return None
    return None


def time_key(text: str) -> str | None:
    """The same for all spellings of one instant or duration. C# often keeps a date in a `DateTime`."""
    if (found := instant(text)) is None:
        return None if (length := duration(text)) is None else str(length)
    if found[0].tzinfo:
        return f"{found[0] - datetime.min.replace(tzinfo=UTC)} UTC"
    return found[0].isoformat().removesuffix("T00:00:00")


def may_be_time(text: str, writer: Writer | None) -> bool:
    """Whether this writer spells a time or a duration so. If not, the value was a text."""
    return any(form.fullmatch(text) for name, form in _WRITTEN.items() if writer in (name, None))


def duration(text: str) -> timedelta | None:
    """A `TimeSpan` or a `timedelta`, to the microsecond. A time of day reads as the time since midnight."""
    if not (found := _DURATION.fullmatch(text)):
        return None
    python_days, minus, days, hours, minutes, seconds, fraction = found.groups("")
    length = timedelta(
        days=int(python_days or days or 0),
        hours=int(hours),
        minutes=int(minutes),
        seconds=int(seconds),
        microseconds=int(fraction[:6].ljust(6, "0")),
    )
    return -length if minus else length
