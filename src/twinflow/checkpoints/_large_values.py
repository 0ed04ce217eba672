"""What stays the same from checkpoint to checkpoint is stored once, in parts that are named by their content.

A long list or string is cut at fixed offsets, so one that grows keeps its earlier pieces. The pieces get larger towards
its start, so a checkpoint names few of them, and each byte is written only a few times in all.
"""

import bisect
import contextlib
import hashlib
import itertools
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import orjson

from ._codec import Json
from ._document import damaged, dump, parse

FILE_NAME = re.compile(r"value\.[0-9a-f]{64}\.json")

_REFERENCE, _JOINED = "$file", "$joined"
_NAMES = "$parts"
"""The key under which a session lists its parts. Format 1.0 has none, and refers to parts only in `_OLD_SECTIONS`."""
_OLD_SECTIONS = ("state", "snapshots")
_PIECE_SIZES = [4096 * 8**power for power in reversed(range(6))]
_LARGE = _PIECE_SIZES[-1]
_SHORT_LIST = 16
_DEEPEST = 40
_REMEMBERED_NAMES = 16_384
_REMEMBERED_BYTES = 8 * 1024 * 1024

Session = dict[str, Json]
Parts = dict[str, bytes]


class LargeValues:
    """Remembers which pieces it has met. One becomes a part only the second time, since many never come again."""

    def __init__(self) -> None:
        self._met: OrderedDict[str, None] = OrderedDict()
        self._recent: OrderedDict[object, tuple[bytes, Json, Parts]] = OrderedDict()
        """By place, the text of a value whose pieces are all parts, and what became of it. It saves hashing."""
        self._recent_bytes = 0
        self._is_settled = True
        """Whether all pieces of the value in hand have been met before."""
        self._locks: dict[int, threading.Lock] = {}

    def split(self, session: Session, session_key: object) -> tuple[Session, Parts]:
        """The session with references in place of what has been met before, and those parts by name."""
        parts: Parts = {}
        shared = dict(session)
        try:
            with self._lock():
                for name, section in session.items():
                    if section and type(section) is dict and (name == "state" or len(dump(section)) >= _LARGE):
                        shared[name] = self._section(session_key, name, section, parts)
                    elif section and type(section) is list:
                        shared[name] = self._value(section, parts, _DEEPEST)
        except orjson.JSONEncodeError:  # Writing the checkpoint reports it.
            return session, {}
        return ({**shared, _NAMES: list(parts)}, parts) if parts else (session, {})

    def join(self, session: Session, parts: Mapping[str, bytes], subject: str) -> Session:
        """The session as it was before `split`. `parts` has those of its `references` that could be found."""
        names = references(session)
        for name in names:
            if name not in parts:
                raise damaged(subject, f"its part {name} is missing")
            if not _is_named(parts[name], name, f"{subject}, in its part {name},"):
                raise damaged(subject, f"the checksum of its part {name} does not match")
        with self._lock():
            for name in names:
                self._meet(name)
        return {key: _resolve(value, parts) for key, value in session.items() if key != _NAMES}

    def _lock(self) -> threading.Lock:
        """One for each process. A `Gate` would not do, since a fork must not wait for one gate inside another."""
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _section(self, session_key: object, name: str, section: dict[str, Json], parts: Parts) -> dict[str, Json]:
        shared = dict(section)
        for key, value in section.items():
            if not value or type(value) is int or len(text := dump(value)) < _LARGE:
                continue
            if name == "requests":  # A store reads these before it has the parts.
                shared[key] = self._members(value, parts, _DEEPEST)
            else:
                shared[key] = self._placed((session_key, name, key), value, text, parts)
        return shared

    def _placed(self, place: object, value: Json, text: bytes, parts: Parts) -> Json:
        earlier, shared, own = self._recent.pop(place, (b"", None, {}))
        self._recent_bytes -= len(earlier)
        if text != earlier:
            own, self._is_settled = {}, True
            shared = self._value(value, own, _DEEPEST, text)
            if not self._is_settled:
                parts.update(own)
                return shared
            shared = orjson.loads(dump(shared))  # The caller may change what is left of its value.
        self._recent[place] = text, shared, own
        self._recent_bytes += len(text)
        while self._recent_bytes > _REMEMBERED_BYTES and len(self._recent) > 1:
            self._recent_bytes -= len(self._recent.popitem(last=False)[1][0])
        parts.update(own)
        return shared

    def _members(self, members: dict[str, Json], parts: Parts, room: int) -> dict[str, Json]:
        return {key: self._value(value, parts, room - 1) for key, value in members.items()}

    def _value(self, value: Json, parts: Parts, room: int, text: bytes = b"") -> Json:
        kind = type(value)
        if kind not in (dict, list, str) or room <= 0 or len(text := text or dump(value)) < _LARGE:
            return value
        if kind is dict:
            own: Parts = {}
            members = self._members(value, own, room)
            # One that is large only by having many members can be shared only whole.
            is_whole = not own and max(map(len, map(dump, value.values()))) < _LARGE
            parts.update(own)
            return (self._reference(text, parts) or value) if is_whole else members
        pieces = self._of_text(value, parts) if kind is str else self._of_list(value, parts, room)
        if any(type(piece) is dict for piece in pieces):
            return {"$type": _JOINED, "value": pieces}
        return value if kind is str else list(itertools.chain.from_iterable(pieces))

    def _of_text(self, value: str, parts: Parts) -> list[Json]:
        cuts = [0, *_cuts(len(value))]
        slices = [value[start:end] for start, end in itertools.pairwise(cuts)]
        return [*(self._reference(dump(each), parts) or each for each in slices), value[cuts[-1] :]]

    def _of_list(self, items: list[Json], parts: Parts, room: int) -> list[Json]:
        """The members of a long list are records. Those of a short one, and the last, may each be growing."""
        texts = list(map(dump, items))
        large = _LARGE if len(items) <= _SHORT_LIST else _SHORT_LIST * _LARGE
        apart = [place for place, text in enumerate(texts[:-1]) if len(text) >= large]
        pieces: list[Json] = []
        start = 0
        for stop in [*apart, len(items) - 1]:
            offsets = list(itertools.accumulate(map(len, texts[start:stop]), initial=0))
            cuts = [start, *dict.fromkeys(start + bisect.bisect_left(offsets, cut) for cut in _cuts(offsets[-1]))]
            for first, end in itertools.pairwise(cuts):
                pieces.append(self._reference(b"[%b]" % b",".join(texts[first:end]), parts) or items[first:end])
            pieces.append([*items[cuts[-1] : stop], self._value(items[stop], parts, room - 1, texts[stop])])
            start = stop + 1
        return pieces

    def _reference(self, text: bytes, parts: Parts) -> Json | None:
        if not self._meet(name := _name_for(text)):
            self._is_settled = False
            return None
        parts[name] = text
        return {"$type": _REFERENCE, "value": name}

    def _meet(self, name: str) -> bool:
        """Whether it has been met before."""
        is_known = name in self._met
        self._met[name] = None
        self._met.move_to_end(name)
        if len(self._met) > _REMEMBERED_NAMES:
            self._met.popitem(last=False)
        return is_known


def references(session: Session) -> Sequence[str]:
    """The names of the parts that a stored session needs."""
    if type(names := session.get(_NAMES)) is list:
        return [name for name in names if type(name) is str and FILE_NAME.fullmatch(name)]
    sections = (section for name in _OLD_SECTIONS if type(section := session.get(name)) is dict)
    return [name for section in sections for name in map(_referred_to, section.values()) if name]


def _cuts(length: int) -> Iterator[int]:
    offset = 0
    for size in _PIECE_SIZES:
        while offset + size <= length:
            yield (offset := offset + size)


def _name_for(text: bytes) -> str:
    return f"value.{hashlib.sha256(text).hexdigest()}.json"


def _is_named(text: bytes, name: str, subject: str) -> bool:
    """A part that somebody has only indented anew is still sound."""
    with contextlib.suppress(orjson.JSONEncodeError):
        return _name_for(text) == name or _name_for(dump(parse(text, subject))) == name
    return False


def _referred_to(value: Json) -> str | None:
    if type(value) is dict and value.get("$type") == _REFERENCE and type(name := value.get("value")) is str:
        return name if FILE_NAME.fullmatch(name) else None
    return None


def _resolve(value: Json, parts: Mapping[str, bytes]) -> Any:
    if type(value) is list:
        return [_resolve(item, parts) for item in value]
    if type(value) is not dict:
        return value
    if (name := _referred_to(value)) is not None and name in parts:
        return parse(parts[name], name)
    if value.get("$type") == _JOINED:
        pieces = _resolve(value["value"], parts)
        return "".join(pieces) if type(pieces[0]) is str else list(itertools.chain.from_iterable(pieces))
    return {key: _resolve(item, parts) for key, item in value.items()}
