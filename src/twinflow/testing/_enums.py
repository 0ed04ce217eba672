"""Which number a trace has for a member of a Python enum."""

from enum import Enum
from functools import cache

from twinflow._telemetry.enum_numbers import numbering_of


@cache
def numbers_of(enum: type[Enum], *, in_csharp: bool) -> dict[Enum, int | None]:
    """A member's value if that is a whole number, and else its place. For C#, `auto()` counts from 0 as C# does.

    None means that it may be either.
    """
    numbering = numbering_of(enum) if in_csharp else "written"
    if numbering == "unknown":
        return dict.fromkeys(enum)
    return {
        member: place if numbering == "auto" or type(member.value) is not int else member.value
        for place, member in enumerate(enum)
    }
