"""Whether keys that differ only in spelling are the fields of a class, or the data of a dictionary.

JSON writes both alike. A live value shows which it is. Otherwise the evidence is in the keys and in the session.
"""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any, Literal

from twinflow.traces._values._payloads import LiveMapping

Live = Literal["neither", "theirs", "both"]
"""Which of two values were marked while they were objects, and so show their classes, enums and sets."""

Keys = Literal["fields", "assumed fields", "data", "unknown"]

_WORD = re.compile(r"\w+")


def may_be_data(ours: dict[str, Any], theirs: dict[str, Any], live: Live) -> bool:
    """False if either was seen to be an instance of a class."""
    seen = {"neither": (), "theirs": (theirs,), "both": (ours, theirs)}[live]
    return all(isinstance(value, LiveMapping) for value in seen)


def judge_keys(ours: dict[str, Any], respelled: Sequence[tuple[str, str]], texts: Set[str], live: Live) -> Keys:
    """`respelled` has both spellings of each key that has two. `texts` is the data that both sessions hold."""
    in_data = [one in texts or other in texts for one, other in respelled]
    if all(in_data):
        return "data"
    if not all(_may_name_one_field(*pair) for pair in respelled):
        return "unknown"
    if any(one.lower() != other.lower() for one, other in respelled):  # Only a field is put into snake case.
        return "fields"
    if live == "both":
        return "data"
    has_capitals = any(one[1:] != other[1:] for one, other in respelled)  # As in EUR, and in few properties.
    return "unknown" if live == "theirs" or has_capitals or (any(in_data) and has_one_type(ours)) else "assumed fields"


def judge_null(name: str, ours: dict[str, Any], theirs: dict[str, Any], texts: Set[str], live: Live) -> Keys:
    """For a key that is null in one and missing in the other. A serializer may leave out a field, but no entry."""
    if not may_be_data(ours, theirs, live):
        return "fields"
    if live == "both" or name in texts or not name.lstrip("$@").isidentifier():
        return "data"
    return "unknown" if live == "theirs" else "fields"


def has_one_type(entries: dict[str, Any]) -> bool:
    """Whether all the values are of one kind, as a dictionary's are."""
    return len({_kind(value) for value in entries.values() if value is not None}) <= 1


def shared_texts(values: Sequence[Iterable[Any]], given: Sequence[Iterable[Any]]) -> set[str]:
    """What could be a dictionary's keys: the texts in both sides' `values`, and the words that both were `given`."""
    sides = [
        {*_texts(list(own)), *(word for text in _texts(list(inputs), keys=True) for word in _WORD.findall(text))}
        for own, inputs in zip(values, given, strict=True)
    ]
    return sides[0] & sides[1]


def _texts(value: Any, *, keys: bool = False) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif isinstance(value, dict | list):
        if keys and isinstance(value, dict):
            yield from value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, keys=keys)


def _may_name_one_field(one: str, other: str) -> bool:
    """Python's name is in lower case, and C#'s serializer may lower the first letter."""
    return one.islower() or other.islower() or one[1:] == other[1:]


def _kind(value: Any) -> type:
    return next((kind for kind in (bool, str, dict, list) if isinstance(value, kind)), float)
