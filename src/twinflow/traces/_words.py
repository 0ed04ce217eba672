"""Small helpers for sentences."""

from collections.abc import Iterable, Sequence

_NAMED, _NAMED_IN_A_LABEL = 8, 4


def quoted(name: str | None) -> str:
    return "an unknown executor" if name is None else f"'{name}'"


def listed(names: Iterable[str | None]) -> str:
    """`'a', 'b' and 'c'`, with a long list cut short."""
    words = [quoted(name) for name in dict.fromkeys(names)]
    if len(words) > _NAMED + 1:
        words[_NAMED:] = [f"{len(words) - _NAMED:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def some(names: Sequence[str]) -> str:
    """`a, b, c, d and 7 more`, for a label."""
    others = len(names) - _NAMED_IN_A_LABEL
    return ", ".join(names[:_NAMED_IN_A_LABEL]) + (f" and {others:,} more" if others > 0 else "")


def inside(path: Sequence[str]) -> str:
    """Where an executor of a sub-workflow is, to follow its name."""
    return f" (inside '{'/'.join(path)}')" if path else ""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_duration(nanoseconds: float) -> str:
    """A length of time as the reports write it, such as `"12.5 ms"` or `"3.0 h"`.

    Args:
        nanoseconds: The length, such as a span's `end_ns - start_ns`.
    """
    if nanoseconds < 1e9:
        return f"{nanoseconds / 1e6:.2f} ms" if nanoseconds < 1e6 else f"{nanoseconds / 1e6:.1f} ms"
    units = ("days", 86_400e9), ("h", 3600e9), ("min", 60e9)
    unit, size = next(((unit, size) for unit, size in units if nanoseconds >= 2 * size), ("s", 1e9))
    return f"{nanoseconds / size:,.1f} {unit}"
