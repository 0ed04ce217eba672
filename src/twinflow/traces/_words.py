"""Small helpers for sentences."""

from collections.abc import Iterable

_NAMED = 8


def quoted(name: str | None) -> str:
    return "an unknown executor" if name is None else f"'{name}'"


def listed(names: Iterable[str | None]) -> str:
    """`'a', 'b' and 'c'`, with a long list cut short."""
    words = [quoted(name) for name in dict.fromkeys(names)]
    if len(words) > _NAMED + 1:
        words[_NAMED:] = [f"{len(words) - _NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(nanoseconds: float) -> str:
    for unit, size in (("days", 86_400e9), ("h", 3600e9), ("min", 60e9), ("s", 1e9)):
        if nanoseconds >= size * (1 if unit == "s" else 2):
            return f"{nanoseconds / size:,.1f} {unit}"
    return f"{nanoseconds / 1e6:.{2 if nanoseconds < 1e6 else 1}f} ms"
