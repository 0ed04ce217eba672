"""Whether an enum's numbers are its author's, or were only counted by Python."""

import inspect
import re
from enum import Enum, Flag
from functools import lru_cache
from typing import Literal


@lru_cache(maxsize=1024)
def numbering_of(enum: type[Enum]) -> Literal["written", "auto", "unknown"]:
    """Python counts from 1 and C# from 0. Only the source tells `auto()` from 1, 2, 3, which C# may have too."""
    if issubclass(enum, Flag) or [member.value for member in enum] != list(range(1, len(enum) + 1)):
        return "written"
    try:
        source = inspect.getsource(enum)
    except (OSError, TypeError, SyntaxError):
        return "unknown"
    first = re.escape(next(iter(enum.__members__), ""))
    found = re.search(rf"^\s*{first}\s*=\s*(?:(1)\b|(?:\w+\.)?auto\()", source, re.MULTILINE)
    return "unknown" if found is None else "written" if found[1] else "auto"


def is_written_by_name(member: Enum) -> bool:
    """In a payload, a number that Python counted would be taken for that of the next member in C#."""
    return numbering_of(type(member)) != "written" and not hasattr(member, "__twinflow_json__")
