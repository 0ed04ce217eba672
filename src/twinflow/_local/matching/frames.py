"""Reads the variables of tasks and functions."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import suppress
from functools import partial
from inspect import currentframe, getargvalues
from io import IOBase
from itertools import count, cycle
from queue import Queue
from types import FrameType, FunctionType, MethodType
from typing import Any

Variables = dict[str, Any]

_SOURCES_OF_WORK = (asyncio.Queue, Queue, deque, Iterator, AsyncIterator)
_WAYS_TO_TAKE = frozenset({"get_nowait", "task_done", "popleft"})


def frame_of(task: object) -> FrameType | None:
    return getattr(task.get_coro(), "cr_frame", None) if isinstance(task, asyncio.Task) else None


def callers() -> list[FrameType]:
    """The frames of the user's code that has called us, outermost first, as far out as its handler, step or task."""
    frame, frames = currentframe(), []
    while frame is not None and _is_of(frame, "twinflow"):
        frame = frame.f_back
    while frame is not None and not _is_of(frame, "twinflow", "asyncio"):
        frames.append(frame)
        frame = None if frame is frame_of(asyncio.current_task()) else frame.f_back
    return frames[::-1]


def _is_of(frame: FrameType, *packages: str) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in packages


def awaiting(task: Any) -> Iterator[FrameType]:
    """The frames of the user's code in a task that is suspended."""
    awaited = task.get_coro()
    while (frame := getattr(awaited, "cr_frame", None)) is not None:
        if not _is_of(frame, "twinflow", "asyncio"):
            yield frame
        awaited = awaited.cr_await


def variables_of(frame: FrameType | None) -> tuple[Variables, Variables]:
    """What a function was called with, and the outer variables that it uses."""
    if frame is None:
        return {}, {}
    names, rest, keywords, values = getargvalues(frame)
    given = {name: values.get(name) for name in names} | by_position(values.get(rest or "", ()))
    return given | values.get(keywords or "", {}), {name: values.get(name) for name in frame.f_code.co_freevars}


def locals_of(frame: FrameType, *, is_worker: bool) -> list[Any]:
    """Its own variables. An outer one may last from an earlier attempt, and a worker's arguments are not its work."""
    given, outer = variables_of(frame)
    return [value for name, value in frame.f_locals.items() if name not in outer and not (is_worker and name in given)]


def is_worker(frame: FrameType | None) -> bool:
    """Whether it takes items from something like a queue, which may give it other ones each time."""
    names = set(() if frame is None else frame.f_code.co_names)
    held = [value for variables in variables_of(frame) for value in variables.values()]
    if names & _WAYS_TO_TAKE or ("pop" in names and any(isinstance(value, list | set) for value in held)):
        return True
    only_puts = not names.isdisjoint(("put", "put_nowait", "append")) and "get" not in names
    sources = (Iterator, AsyncIterator) if only_puts else _SOURCES_OF_WORK
    return any(isinstance(value, sources) and not isinstance(value, IOBase | count | cycle) for value in held)


def bound_to(function: FunctionType | MethodType | partial[Any]) -> Variables:
    """The values that a function carries with it."""
    if isinstance(function, partial):
        return by_position(function.args) | function.keywords
    if isinstance(function, MethodType):
        return {"self": function.__self__}
    variables = by_position(function.__defaults__ or ())
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            variables[name] = cell.cell_contents
    return variables


def by_position(values: Iterable[Any]) -> Variables:
    return {str(position): value for position, value in enumerate(values)}
