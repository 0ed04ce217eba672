"""Runs the function until it returns, or until all that is left of it waits for answers.

A request with no answer blocks its task, so that other branches can reach their own requests and finish their steps.
Then the function is cancelled. No code after a request runs without its answer.
"""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from attrs import Factory, define

from twinflow._local.feed import Signal
from twinflow._python.functional.tasks import Task, TaskTree

_QUIET_ROUNDS = 24
"""Rounds of the event loop with no step or request, after which every branch that was ready has had its turn."""
PATIENCE_SECONDS = 1.0
"""A branch may be waiting for a lock that a blocked task holds. After this long, the blocked tasks are cancelled."""
LAST_SECONDS = 30.0
"""How much longer a branch that is in no step gets. It may be waiting for something that only the answer brings."""
LONG_CALL_SECONDS = 600.0
"""The same for one that is in a long call, which seldom depends on the answer. It is a model client's usual limit."""


@define(eq=False)
class Scope:
    """The function's body, or one running step."""

    key: str
    task: asyncio.Task[Any] | None
    parent: Scope | None = None
    blocked: int = 0
    """How many requests inside it have no answer."""
    touched: set[str] = Factory(set)
    """The keys of the state that it has set, or may have changed in place."""

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


class Branches:
    """The tasks of one replay. `requests` holds those that have no answer, by key."""

    def __init__(self) -> None:
        self.requests: dict[str, Any] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._tree = TaskTree(self._note_end)
        self._askers: dict[str, Task | None] = {}
        self._running: set[Scope] = set()
        self._working: set[Scope] = set()
        """The running steps that hold no blocked request."""
        self._blocks = Signal()
        self._changed = Signal()
        self._changes = 0
        self._is_unwinding = self._is_over = False
        self.has_cut_short = False
        """Whether the pause has given up on a branch."""

    async def run(self, body: Coroutine[Any, Any, Any]) -> Any:
        """What the body returns, or None if it has paused, in which case `requests` is not empty."""
        root = self._root = self._tree.start(body)
        root.add_done_callback(lambda _: self._changed.wake())
        try:
            await self._wait_for_halt()
            if root.done() and not self._is_unwinding:
                self.requests.clear()
                return root.result()
        finally:
            self._is_over = True
            await self._cancel_tasks()
        if not root.cancelled() and (error := root.exception()) is not None:
            raise error
        return None

    async def _wait_for_halt(self) -> None:
        while not self._root.done() or (self._is_unwinding and (self._root.cancelled() or not self._root.exception())):
            if not self.requests:
                await self._changed.wait()
            elif self._is_busy() and not self._is_unwinding:
                if not await self._changes_within(PATIENCE_SECONDS) and self.requests:
                    self._is_unwinding = True
                    self._blocks.wake()
            elif self._is_busy():
                if not await (self._changes_within(None) if self._working else self._changes_outside_steps()):
                    self.has_cut_short = True
                    return
            else:
                before = self._changes
                for _ in range(_QUIET_ROUNDS):
                    await asyncio.sleep(0)
                if self._changes == before and not self._is_busy():
                    return

    def _is_busy(self) -> bool:
        return bool(self._working) or self._tree.has_busy_branch(self._askers.values())

    async def _changes_outside_steps(self) -> bool:
        loop = asyncio.get_running_loop()
        deadline, before = loop.time() + LONG_CALL_SECONDS, self._changes
        while not await self._changes_within(LAST_SECONDS) and self._changes == before:
            if loop.time() >= deadline or not self._tree.has_long_call(LAST_SECONDS):
                return False
        return True

    async def _changes_within(self, seconds: float | None) -> bool:
        done, _ = await asyncio.wait([self._changed.wait()], timeout=seconds)
        return bool(done)

    async def _cancel_tasks(self) -> None:
        if tasks := self.all_tasks():
            for task in tasks:
                if not (isinstance(task, asyncio.Task) and task.cancelling()):
                    task.cancel()
            await asyncio.wait(tasks)

    def all_tasks(self) -> set[Any]:
        return {task for task in (self._root, *self._tasks, *self._tree.branches) if not task.done()}

    def enter(self, scope: Scope) -> None:
        """Called before each step and request. A task that has gone on past a pause gets no further."""
        task = asyncio.current_task()
        assert task is not None
        if self._is_over or (self._is_unwinding and (task.cancelling() or (scope.blocked and task is scope.task))):
            raise asyncio.CancelledError
        self._tasks.add(task)
        self._note_change()

    @contextmanager
    def running(self, scope: Scope) -> Iterator[None]:
        self._running.add(scope)
        self._working.add(scope)
        try:
            yield
        finally:
            self._running.discard(scope)
            self._working.discard(scope)
            self._note_end()

    def _note_end(self) -> None:
        self._note_change()
        if self._is_unwinding and not self._is_busy():
            self._root.cancel()  # It may be about to take a cancelled request for a result of `gather`.

    @property
    def is_stopping(self) -> bool:
        """Whether a cancellation may now be the pause's or the run's, and not the function's own."""
        return self._is_unwinding or self._is_over

    def check_answered(self, scope: Scope) -> None:
        """A step that has swallowed the cancellation of its request has no true result."""
        if scope.blocked and self.is_stopping:
            raise asyncio.CancelledError

    async def block(self, scope: Scope, key: str, request: Any) -> NoReturn:
        self.requests[key], self._askers[key] = request, asyncio.current_task()
        for each in scope.chain():
            each.blocked += 1
            self._working.discard(each)
        self._note_change()
        try:
            if not self._is_unwinding:
                await self._blocks.wait()
            raise asyncio.CancelledError
        finally:
            if not self.is_stopping:  # The function itself has given up on it.
                del self.requests[key], self._askers[key]
                for each in scope.chain():
                    each.blocked -= 1
                    if not each.blocked and each in self._running:
                        self._working.add(each)
                self._note_change()

    def _note_change(self) -> None:
        self._changes += 1
        if self.requests:
            self._changed.wake()
