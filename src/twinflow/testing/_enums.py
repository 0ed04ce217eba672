"""Which number a trace has for a member of a Python enum."""

import inspect
import re
from enum import Enum, Flag
from functools import cache


@cache
def numbers_of(enum: type[Enum], *, in_csharp: bool) -> dict[Enum, int]:
    """A member's value if that is a whole number, and else its place. For C#, `auto()` counts from 0 as C# does."""
    by_place = in_csharp and _is_counted_by_auto(enum)
    return {
        member: place if by_place or type(member.value) is not int else member.value
        for place, member in enumerate(enum)
    }


def _is_counted_by_auto(enum: type[Enum]) -> bool:
    """Only its source tells `auto()` from the numbers 1, 2, 3, which C# may have too."""
    if issubclass(enum, Flag) or [member.value for member in enum] != list(range(1, len(enum) + 1)):
        return False
    try:
        source = inspect.getsource(enum)
    except (OSError, TypeError):
        return False
    first = re.escape(next(iter(enum.__members__), ""))
    return re.search(rf"^\s*{first}\s*=\s*(\w+\.)?auto\(", source, re.MULTILINE) is not None
