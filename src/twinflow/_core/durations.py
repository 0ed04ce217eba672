"""Checks a duration that a user has given."""


def check_seconds(given: object, name: str) -> float:
    """Takes a number or a `timedelta`."""
    seconds = given.total_seconds() if hasattr(given, "total_seconds") else given
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 <= seconds < float("inf"):
        raise ValueError(f"{name} must be a number of seconds, from 0, but is {given!r}.")
    return float(seconds)
