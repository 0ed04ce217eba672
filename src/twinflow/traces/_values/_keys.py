"""Whether keys that differ only in spelling are the fields of a class, or the data of a dictionary.

JSON writes both alike. A live value shows which it is. Otherwise the evidence is in the keys and in the sessions.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

from attrs import frozen

from twinflow.traces._facts._type_names import is_class
from twinflow.traces._values._payloads import LiveMapping, decode
from twinflow.traces._values._times import Writer
from twinflow.traces._values._transcript import Transcript

Live = Literal["neither", "theirs", "both"]
"""Which of two values were marked while they were objects, and so show their classes, enums and sets."""

Keys = Literal["fields", "assumed fields", "data", "unknown"]

_WORD = re.compile(r"\w+")
_ID = re.compile(r"[a-z](?:Id|_id)$")


@frozen(eq=False, slots=False)
class Evidence:
    """What two sessions show of how their values were written. Each part is worked out when it is first needed."""

    transcripts: tuple[Transcript, ...] = ()
    writers: tuple[Writer | None, Writer | None] = (None, None)

    @property
    def is_one_runtime(self) -> bool:
        """Then nothing but the workflow itself gives the two sides other names."""
        kinds = {(writer == "csharp", t.api) for writer, t in zip(self.writers, self.transcripts, strict=False)}
        return len(kinds) == 1

    @cached_property
    def texts(self) -> set[str]:
        """What could be a dictionary's keys: the texts that both hold, and the words that both were given."""
        sides = [
            {
                *(text for entry in transcript.entries for text in _texts(entry.value)),
                *(word for text in _texts(_given(transcript), keys=True) for word in _WORD.findall(text)),
            }
            for transcript in self.transcripts
        ]
        return set.intersection(*sides) if sides else set()

    @cached_property
    def classes(self) -> set[frozenset[str]]:
        """The keys of each message whose span names a class."""
        return {frozenset(value) for _, name, value in self._typed() if is_class(name) and isinstance(value, dict)}

    @cached_property
    def shapes(self) -> set[frozenset[str]]:
        """Those, and the keys of each part of the inputs and answers, which are alike by design."""
        return self.classes.union(*(_keys(_given(transcript)) for transcript in self.transcripts))

    @cached_property
    def fields(self) -> set[str]:
        return {key for keys in self.shapes for key in keys}

    @cached_property
    def dictionaries(self) -> set[frozenset[str]]:
        """The keys of each message that is a dictionary in C#. In Python, a dict may stand for a class."""
        typed = ((name, value) for writer, name, value in self._typed() if writer == "csharp")
        return {frozenset(v) for name, v in typed if isinstance(v, dict) and (name == "dict" or "Dictionary`" in name)}

    @cached_property
    def strings(self) -> set[str]:
        """The messages whose spans name them as text."""
        return {value for _, name, value in self._typed() if name == "str" and isinstance(value, str)}

    def _typed(self) -> Iterator[tuple[Writer | None, str, Any]]:
        for writer, transcript in zip(self.writers, self.transcripts, strict=False):
            for handling in {entry.handling for entry in transcript.entries if entry.handling}:
                typed = [(handling.message_type, handling.input), *((m.type, m.content) for m in handling.sent)]
                yield from ((writer, name, decode(text)) for name, text in typed if name and text)


def judge_keys(
    ours: dict[str, Any],
    theirs: dict[str, Any],
    respelled: Sequence[tuple[str, str]],
    evidence: Evidence,
    live: Live,
    *,
    is_whole: bool,
) -> Keys:
    """`respelled` has both spellings of each key that has two. A value that `is_whole` is not part of another."""
    if any(not isinstance(value, LiveMapping) or not value.has_text_keys for value in _seen(ours, theirs, live)):
        return "fields"
    is_in_texts = all(not evidence.texts.isdisjoint(pair) for pair in respelled)
    if live == "both" or is_in_texts or frozenset(ours) in evidence.dictionaries:
        return "data"
    may_be_fields = all(_may_name_one_field(*pair) for pair in respelled)
    known = evidence.classes if live == "theirs" else evidence.shapes
    if may_be_fields and not known.isdisjoint((frozenset(ours), frozenset(theirs))):
        return "fields"
    recased = [(one, other) for one, other in respelled if one.lower() == other.lower()]
    is_snake_cased = may_be_fields and len(recased) < len(respelled)
    # A whole message is seldom a dictionary, and then hardly one with an id or with another message's fields.
    signs = (not evidence.fields.isdisjoint(pair) or _ID.search(pair[0]) for pair in respelled)
    if may_be_fields and live == "neither" and is_whole and any(signs):
        return "fields"
    if evidence.is_one_runtime and not is_snake_cased:
        return "data"
    is_like_a_dictionary = _has_capitals(recased) or (has_one_type(ours) and has_one_type(theirs))
    return "unknown" if live == "theirs" or is_like_a_dictionary else "assumed fields"


def judge_null(name: str, ours: dict[str, Any], theirs: dict[str, Any], evidence: Evidence, live: Live) -> Keys:
    """For a key that is null in one and missing in the other. Only C# leaves out a null, and only a property's."""
    if evidence.writers[name in ours] not in ("csharp", None) or evidence.is_one_runtime or live == "both":
        return "data"
    if live == "theirs" and not isinstance(theirs, LiveMapping):
        return "fields"
    if name in evidence.texts or not name.lstrip("$@").isidentifier() or not getattr(theirs, "has_text_keys", True):
        return "data"
    if frozenset(ours if name in theirs else theirs) in evidence.dictionaries:
        return "data"
    if live == "theirs":
        return "fields" if frozenset(ours) in evidence.classes else "unknown"
    is_snake_cased = any("_" in key and key not in ours for key in theirs if key != name)
    return "fields" if is_snake_cased or name in evidence.fields else "unknown"


def has_one_type(entries: dict[str, Any]) -> bool:
    """Whether all the values are of one kind, as a dictionary's are."""
    return len({_kind(value) for value in entries.values() if value is not None}) <= 1


def _seen(ours: dict[str, Any], theirs: dict[str, Any], live: Live) -> tuple[dict[str, Any], ...]:
    return {"neither": (), "theirs": (theirs,), "both": (ours, theirs)}[live]


def _given(transcript: Transcript) -> list[Any]:
    return [entry.value for entry in transcript.entries if entry.role in ("input", "answer")]


def _texts(value: Any, *, keys: bool = False) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif isinstance(value, dict | list):
        if keys and isinstance(value, dict):
            yield from value
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, keys=keys)


def _keys(value: Any) -> Iterator[frozenset[str]]:
    if isinstance(value, dict):
        yield frozenset(value)
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _keys(item)


def _may_name_one_field(one: str, other: str) -> bool:
    """Python's name is in lower case, and C#'s serializer may lower the first letter."""
    return one.islower() != other.islower() or one[1:] == other[1:]


def _has_capitals(respelled: Sequence[tuple[str, str]]) -> bool:
    """Whether more than a first letter differs, as for EUR, and for few properties."""
    return any(one[1:] != other[1:] for one, other in respelled)


def _kind(value: Any) -> type:
    return next((kind for kind in (bool, str, dict, list) if isinstance(value, kind)), float)
