"""Tells what a task or a step works on, as digests that can be saved, and compared in another process."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CoroutineType, FrameType, FunctionType, MethodType
from typing import Any

from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import Kind, attributes_of, contents_of, kind_of, package_of
from twinflow._core.digests import digest_of
from twinflow._core.errors import WorkflowException
from twinflow._core.wire import Codec
from twinflow._local.matching.frames import Variables, bound_to, by_position, frame_of, variables_of

Pair = tuple[str, str]
"""A variable's name, and the digest of its value."""
Subject = frozenset[Pair]
FUNCTION = "()"
"""It stands in place of a variable's name, beside the name of a task's function."""
STEP = "step()"
"""Likewise, beside the name of a step's function."""
IN_A_LOOP = frozenset([("for", "#")])

_DEPTH = 3
"""How many functions and coroutines, one inside another, are looked into."""
_WIDTH = 32
"""A record with at most this many fields has a digest for each, so that a change to one leaves the rest equal."""
_SMALL = 10_000
_COMMON, _NEW = "#", "~"
_TIME_OR_ID = re.compile(r"\b(?:\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+Z-]+|1\d{9,18}(?:\.\d+)?\b|[0-9a-fA-F-]{16,64})")
_MASK_LIMIT = 100_000
"""Characters. Searching a longer value for times and ids would cost more than saving a step does."""


def is_common(digest: str) -> bool:
    """Whether it is of a value that turns up anywhere by chance, such as a small number."""
    return digest[0] == _COMMON


def looks_new(pair: Pair) -> bool:
    """Whether the value is or holds what looks like a time or a random id. The rest of it is a pair of its own."""
    return pair[1][0] == _NEW


class Subjects:
    """Those of one attempt at one message."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._kept: dict[int, tuple[Any, list[Pair]]] = {}
        """Tasks' values and long containers, as they first were. Many calls may share one, and may change it."""
        self._items: dict[str, tuple[Any, str | None]] = {}
        """By variable, each loop's latest item and its digest."""

    def of_task(self, frame: FrameType | None) -> Subject:
        return frozenset([(FUNCTION, frame.f_code.co_name if frame else "task"), *self._of_frame(frame, _DEPTH)])

    def of_loops(self, items: Variables | None) -> Subject:
        for name, value in (items or {}).items():
            if name not in self._items or self._items[name][0] is not value:
                encoded = self._encoded(value)
                self._items[name] = value, None if encoded in (None, {}) else _digest(encoded)
        pairs = ((name, digest) for name in items or () if (digest := self._items[name][1]))
        return frozenset() if items is None else IN_A_LOOP.union(pairs)

    def of_step(
        self, function: Callable[..., Any], args: Iterable[Any], kwargs: Mapping[str, Any], task: object = None
    ) -> Subject:
        """Texts in the code of `task` count as part of the function's name, since all such tasks pass the same."""
        constants = frame.f_code.co_consts if (frame := frame_of(task)) else ()
        given = by_position(args) | dict(kwargs)
        texts = {name: given.pop(name) for name, value in [*given.items()] if type(value) is str and value in constants}
        owner = function.__self__ if isinstance(function, MethodType) else None
        if id(owner) in self._kept or any(owner is item for item, _ in self._items.values()):
            given["self"] = owner
        name = getattr(function, "__name__", "") + (digest_of(texts)[:16] if texts else "")
        pairs = self._pairs(given, _DEPTH) or self._pairs({"function": function}, _DEPTH)
        return frozenset([(STEP, _COMMON + name), *pairs])

    def has_id_in(self, name: str, values: Iterable[Any], frames: list[FrameType]) -> bool:
        """Whether the code has put one of these values, or a field of one, into a step's name."""
        texts = [each for frame in frames for each in frame.f_code.co_consts if type(each) is str]
        for encoded in map(self._encoded, values):
            for field, part in _fields(encoded).items() or [("", encoded)]:
                # A small number may be a place in a list.
                if (text := _text_of(part)) in name and (field.lower().endswith("id") or not is_common(_digest(part))):
                    word = re.compile(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])")
                    if text and word.search(name) and not any(map(word.search, texts)):
                        return True
        return False

    def within(self, value: Any, depth: int = _DEPTH) -> set[str]:
        """The digests of a value and of all its parts."""
        parts = [self._encoded(value)]
        if not parts[0] and depth and isinstance(value, list | tuple | set | dict):  # It holds objects of other kinds.
            return {digest for item in contents_of(value)[0] for digest in self.within(item, depth - 1)}
        for part in parts:
            parts += part if type(part) is list else [*_fields(part), *_fields(part).values()]
            parts += part["value"] if type(part) is dict and type(part.get("value")) is list else ()
        return {digest for digest in map(_digest, parts) if not is_common(digest)}

    def _of_frame(self, frame: FrameType | None, depth: int) -> list[Pair]:
        # Outer variables are often counters, so they count only if the arguments say nothing.
        given, outer = variables_of(frame)
        return self._pairs(given, depth, keeps=True) or self._pairs(outer, depth, keeps=True)

    def _pairs(self, variables: Variables, depth: int, *, keeps: bool = False) -> list[Pair]:
        pairs: list[Pair] = []
        for name, value in variables.items() if depth else ():
            if isinstance(value, CoroutineType):
                pairs += self._of_frame(value.cr_frame, depth - 1)
            elif isinstance(value, FunctionType | MethodType | partial):
                pairs += self._pairs(bound_to(value), depth - 1, keeps=keeps)
            else:
                kept = self._kept.get(id(value)) or (value, _parts(self._encoded(value)))
                if type(value) not in IMMUTABLE and (keeps or (isinstance(value, list | dict) and len(value) > _WIDTH)):
                    self._kept[id(value)] = kept
                pairs += ((name + field, digest) for field, digest in kept[1])
        return pairs

    def _encoded(self, value: Any) -> Any:
        cls: type = type(value)
        if isinstance(value, PurePath):
            return {"parent": str(value.parent), "name": value.name}
        if hasattr(cls, "_twinflow_slots") or (package_of(cls) == "twinflow" and kind_of(cls) is Kind.CONSTANT):
            return None
        with suppress(WorkflowException):
            if kind_of(cls) in (Kind.CONSTANT, Kind.TUPLE, Kind.RECORD):
                return self._codec.encode(value, "")
            if isinstance(value, Mapping | Sequence):  # Such as a database's row.
                return self._codec.encode(dict(value) if isinstance(value, Mapping) else list(value), "")
        # Any other object is known by its names, addresses and ids. Its numbers are more often counts.
        with suppress(TypeError):  # A class written in C.
            held = attributes_of(value).items()
            return {name: each for name, each in held if type(each) is str or (type(each) is int and name[-2:] == "id")}
        return None


def _fields(encoded: Any) -> Variables:
    fields = encoded.get("value") if type(encoded) is dict and "$type" in encoded else encoded
    return fields if type(fields) is dict else {}


def _parts(encoded: Any) -> list[Pair]:
    is_record = encoded is None or encoded == {} or 0 < len(_fields(encoded)) <= _WIDTH
    pairs = []
    for name, part in ((f".{name}", part) for name, part in _fields(encoded).items()) if is_record else [("", encoded)]:
        pairs.append((name, digest := _digest(part)))
        if digest[0] == _NEW and (rest := _TIME_OR_ID.sub("", _text_of(part))):
            pairs.append((name + _NEW, digest_of(rest)[:16]))
    return pairs


def _digest(encoded: Any) -> str:
    if not encoded or (isinstance(encoded, int) and abs(encoded) < _SMALL):
        return f"{_COMMON}{encoded}"
    text = _text_of(encoded)
    return _NEW * bool(len(text) < _MASK_LIMIT and _TIME_OR_ID.search(text)) + digest_of(encoded)[:16]


def _text_of(encoded: Any) -> str:
    return str(encoded.get("value") if type(encoded) is dict and "$type" in encoded else encoded)
