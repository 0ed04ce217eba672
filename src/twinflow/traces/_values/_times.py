"""Instants and durations, as either runtime writes them in a payload."""

import re
from datetime import datetime, timedelta

_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6}(\d*))?(?:Z|[+-]\d\d:\d\d)?")
# C# writes -1.02:03:04.5, with the sign for the whole. Python writes "-2 days, 21:56:55.500000".
_DURATION = re.compile(r"(?:(-?\d{1,8}) days?, |(-)?(?:(\d{1,8})\.)?)(\d\d?):(\d\d):(\d\d)(?:\.(\d+))?")


def instant(text: str) -> tuple[datetime, str] | None:
    """The instant to the microsecond, which is all that Python keeps, and any digits past that."""
    if found := _INSTANT.fullmatch(text):
        try:
            return datetime.fromisoformat(text), (found[1] or "").rstrip("0")
        except ValueError:
            return None
    return None


def is_printed(text: str) -> bool:
    """Whether an instant has a space for its `T`. No serializer writes that, so the value was a text."""
    return text[10:11] == " " and instant(text) is not None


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
