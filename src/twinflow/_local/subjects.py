"""Tells what a task or a step works on, as digests that can be saved, and compared in another process."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from inspect import getargvalues, getclosurevars
from io import IOBase
from itertools import count
from queue import Queue
from types import CoroutineType, FrameType, FunctionType, MethodType
from typing import Any

from twinflow._core.data import Kind, attributes_of, kind_of, package_of
from twinflow._core.digests import digest_of
from twinflow._core.errors import WorkflowException
from twinflow._core.wire import Codec

Subject = frozenset[tuple[str, str]]
"""Pairs of a variable's name and the digest of its value."""
Variables = dict[str, Any]

_DEPTH = 3
"""How many functions and coroutines, one inside another, are looked into."""
_WIDTH = 32
"""A record with at most this many fields has a digest for each, so that a change to one leaves the rest equal."""
_SMALL = 10_000
_SOURCES_OF_WORK = (asyncio.Queue, Queue, deque, Iterator, AsyncIterator)


def frame_of(task: asyncio.Future[Any] | None) -> FrameType | None:
    return getattr(task.get_coro(), "cr_frame", None) if isinstance(task, asyncio.Task) else None


def variables_of(frame: FrameType | None) -> tuple[Variables, Variables]:
    """What a function was called with, and the outer variables that it uses."""
    if frame is None:
        return {}, {}
    names, rest, keywords, values = getargvalues(frame)
    given = {name: values.get(name) for name in names} | _by_position(values.get(rest or "", ()))
    return given | values.get(keywords or "", {}), {name: values.get(name) for name in frame.f_code.co_freevars}


def is_worker(frame: FrameType | None) -> bool:
    """Whether it holds something to take items from, which gives it other ones each time."""
    held = (value for variables in variables_of(frame) for value in variables.values())
    return any(isinstance(value, _SOURCES_OF_WORK) and not isinstance(value, IOBase | count) for value in held)


class Subjects:
    """Those of one attempt at one message."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._of_tasks: dict[int, tuple[Any, Any]] = {}
        """Tasks' values as they first were, so that one which they share and change is the same for all."""

    def of_task(self, frame: FrameType | None) -> Subject:
        name = "" if frame is None else frame.f_code.co_name
        return frozenset([("function", name), *self._of_frame(frame, self._encoded_once, _DEPTH)])

    def of_step(self, function: Callable[..., Any], args: Iterable[Any], kwargs: Mapping[str, Any]) -> Subject:
        """It leaves out the texts that the task's own code has, since every such task passes the same."""
        frame = frame_of(asyncio.current_task())
        literals = () if frame is None else frame.f_code.co_consts
        given = _by_position(args) | dict(kwargs)
        given = {name: value for name, value in given.items() if type(value) is not str or value not in literals}
        if isinstance(function, MethodType) and id(function.__self__) in self._of_tasks:
            given["self"] = function.__self__
        digests = self._digests(given, self._encoded, _DEPTH)
        return frozenset(digests or self._digests({"function": function}, self._encoded, _DEPTH))

    def within(self, value: Any) -> set[str]:
        """The digests of a value and of all its parts."""
        parts = [self._encoded(value)]
        for part in parts:
            parts += part if type(part) is list else _fields(part).values()
        return {_digest("", part) for part in parts}

    def _of_frame(self, frame: FrameType | None, encode: Callable[[Any], Any], depth: int) -> list[tuple[str, str]]:
        # Outer variables are often counters, so they count only if the arguments say nothing.
        given, outer = variables_of(frame)
        return self._digests(given, encode, depth) or self._digests(outer, encode, depth)

    def _digests(self, variables: Variables, encode: Callable[[Any], Any], depth: int) -> list[tuple[str, str]]:
        digests: list[tuple[str, str]] = []
        for name, value in variables.items() if depth else ():
            if isinstance(value, CoroutineType):
                digests += self._of_frame(value.cr_frame, encode, depth - 1)
            elif isinstance(value, FunctionType | MethodType | partial):
                digests += self._digests(_bound_to(value), encode, depth - 1)
            elif (encoded := encode(value)) is not None:
                digests += ((label, _digest(label, part)) for label, part in _labelled(name, encoded))
        return digests

    def _encoded_once(self, value: Any) -> Any:
        if id(value) not in self._of_tasks:
            self._of_tasks[id(value)] = value, self._encoded(value)
        return self._of_tasks[id(value)][1]

    def _encoded(self, value: Any) -> Any:
        cls: type = type(value)
        is_data = kind_of(cls) in (Kind.CONSTANT, Kind.TUPLE, Kind.RECORD)
        if hasattr(cls, "_twinflow_slots") or (package_of(cls) == "twinflow" and kind_of(cls) is Kind.CONSTANT):
            return None
        with suppress(WorkflowException):
            if is_data:
                return self._codec.encode(value, "")
        # Any other object is known by its names, addresses and ids. Its numbers are more often counts.
        with suppress(TypeError):  # A class written in C.
            held = attributes_of(value).items()
            return {name: each for name, each in held if type(each) is str or (type(each) is int and name[-2:] == "id")}
        return None


def _by_position(values: Iterable[Any]) -> Variables:
    return {str(position): value for position, value in enumerate(values)}


def _bound_to(function: FunctionType | MethodType | partial[Any]) -> Variables:
    if isinstance(function, partial):
        return _by_position(function.args) | function.keywords
    if isinstance(function, MethodType):
        return {"self": function.__self__}
    with suppress(ValueError):  # An outer variable has no value yet.
        return _by_position(function.__defaults__ or ()) | dict(getclosurevars(function).nonlocals)
    return {}


def _fields(encoded: Any) -> Variables:
    fields = encoded.get("value") if type(encoded) is dict and "$type" in encoded else encoded
    return fields if type(fields) is dict else {}


def _labelled(name: str, encoded: Any) -> Iterator[tuple[str, Any]]:
    if encoded == {} or 0 < len(_fields(encoded)) <= _WIDTH:
        return ((f"{name}.{key}", part) for key, part in _fields(encoded).items())
    return iter([(name, encoded)])


def _digest(label: str, encoded: Any) -> str:
    """A small number turns up anywhere by chance, so it is the same value only in the same variable."""
    is_common = not encoded or (isinstance(encoded, int) and abs(encoded) < _SMALL)
    return digest_of([label, encoded] if is_common else encoded)[:16]
