"""Which number a trace has for a member of a Python enum."""

from enum import Enum
from functools import cache

from twinflow._telemetry.enum_numbers import numbering_of


@cache
def numbers_of(enum: type[Enum], *, from_zero: bool) -> dict[Enum, int | None]:
    """A member's value if that is a whole number, and else its place. With `from_zero`, so is that of `auto()`.

    None means that it may be either.
    """
    numbering = numbering_of(enum) if from_zero else "written"
    if numbering == "unknown":
        return dict.fromkeys(enum)
    return {
        member: place if numbering == "auto" or type(member.value) is not int else member.value
        for place, member in enumerate(enum)
    }
