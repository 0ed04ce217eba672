"""Checks a duration that a user has given."""

from datetime import timedelta


def check_seconds(given: object, name: str) -> float:
    seconds = given.total_seconds() if isinstance(given, timedelta) else given
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < float("inf"):
        raise ValueError(f"{name} must be a number of seconds, from 0, but is {given!r}.")
    return float(seconds)
