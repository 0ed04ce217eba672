"""Finds the tasks that a function starts, and which of them it will wait for. Asyncio keeps no tree of tasks."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Collection, Coroutine, Generator
from math import inf
from types import FrameType
from typing import Any

Task = asyncio.Future[Any]
_JOINERS = (asyncio.gather.__code__, asyncio.TaskGroup.create_task.__code__)
_FRAMES_TO_JOINER = 5
_SIGNALS = (asyncio.locks.__file__, asyncio.queues.__file__)


class TaskTree:
    """A *branch* is a task of `gather` or of a `TaskGroup`, which its parent cannot go on without."""

    def __init__(self, on_branch_end: Callable[[], None]) -> None:
        self.branches: set[Task] = set()
        self._parents: dict[Task | None, Task | None] = {}
        self._on_branch_end = on_branch_end

    def start(self, body: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        root = self._root = asyncio.Task(_Watched(body, self))
        return root

    def note(self, task: Task, parent: Task | None, *, is_branch: bool) -> None:
        self._parents[task] = parent
        if is_branch:
            self.branches.add(task)
            task.add_done_callback(self._end_branch)

    def _end_branch(self, task: Task) -> None:
        self.branches.discard(task)
        self._on_branch_end()

    def has_busy_branch(self, blocked: Collection[Task | None]) -> bool:
        """Whether a branch beside these tasks, or beside one that they descend from, can still get further."""
        waiting: set[Task | None] = {self._root}
        for task in blocked if self.branches else ():
            while task not in waiting:
                if task not in self._parents:
                    return False  # It descends from a task that is no branch, so any branch may be waiting for it.
                waiting.add(task)
                task = self._parents[task]
        return any(task not in waiting and self._parents[task] in waiting for task in self.branches)

    def has_long_call(self, seconds: float) -> bool:
        """Whether a branch is in a library's call, such as a model's, or in one sleep that is at least this long.

        Any other may be waiting for a sibling: on a lock, a queue, an event or a future, or by polling.
        """
        for branch in self.branches:
            awaited = branch.get_coro() if isinstance(branch, asyncio.Task) else None
            while (frame := getattr(awaited, "cr_frame", None)) is not None and not _is_librarys(frame):
                awaited = getattr(awaited, "cr_await", None)
            if frame is None or frame.f_code.co_filename in _SIGNALS:
                continue
            if frame.f_code is not asyncio.sleep.__code__ or seconds <= frame.f_locals["delay"] < inf:
                return True
        return False


def _is_librarys(frame: FrameType) -> bool:
    return "-packages" in frame.f_code.co_filename or frame.f_globals.get("__package__") == "asyncio"


class _Watched(Coroutine[Any, Any, Any]):
    """The loop has our task factory only while this coroutine's own code runs, so nothing else ever meets it."""

    def __init__(self, coroutine: Coroutine[Any, Any, Any], tree: TaskTree) -> None:
        self._coroutine, self._tree = coroutine, tree
        self._loop = asyncio.get_running_loop()
        self._factory: Any = None

    def send(self, value: Any) -> Any:
        return self._advance(self._coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._advance(self._coroutine.throw, *error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)

    def _advance(self, move: Callable[..., Any], *arguments: Any) -> Any:
        self._factory, ours = self._loop.get_task_factory(), self._make_task
        self._loop.set_task_factory(ours)
        try:
            return move(*arguments)
        finally:
            if self._loop.get_task_factory() is ours:
                self._loop.set_task_factory(self._factory)

    def _make_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        parent, is_branch, ours = asyncio.current_task(), _is_joined(), loop.get_task_factory()
        coroutine = _Watched(coroutine, self._tree) if is_branch else coroutine
        loop.set_task_factory(self._factory)  # An eager task starts at once.
        try:
            factory = self._factory
            task = (
                asyncio.Task(coroutine, loop=loop, **options)
                if factory is None
                else factory(loop, coroutine, **options)
            )
        finally:
            loop.set_task_factory(ours)
        self._tree.note(task, parent, is_branch=is_branch)
        return task


def _is_joined() -> bool:
    frame = inspect.currentframe()
    for _ in range(_FRAMES_TO_JOINER):
        if frame is None or (frame := frame.f_back) is None:
            return False
        if frame.f_code in _JOINERS:
            return True
    return False
