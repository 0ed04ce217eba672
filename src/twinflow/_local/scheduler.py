"""Plays a superstep's turns.

A task costs more than a whole turn, so turns start one by one in the run's own task. When one suspends,
it keeps that task, and each of the rest gets a new one. So every handler stays in one task for life.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar, copy_context
from time import perf_counter
from typing import Any

from twinflow._core.isolation import DONE, Steps, advance
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn
from twinflow._local.pacing import AMONG_SIBLINGS, THIS_THREAD, is_pausing

Scheduler = Callable[[list[Turn], Stage], Awaitable[None]]


async def play_turns(turns: list[Turn], stage: Stage) -> None:
    started = 0
    for turn in turns:
        if started and perf_counter() > THIS_THREAD.pacer.deadline and not AMONG_SIBLINGS.get():
            await THIS_THREAD.pacer.rest()
        started += 1
        context = copy_context()
        steps = stage.begin_turn(turn).__await__()
        awaited = context.run(next, steps, DONE)
        if awaited is DONE:
            continue
        while awaited is not DONE and is_pausing():
            awaited = await advance(steps, context, awaited)
        if awaited is not DONE:
            if started < len(turns):
                context.run(AMONG_SIBLINGS.set, True)
            await _Overlap(stage).play(steps, context, awaited, turns[started:])
            return


SCHEDULER: ContextVar[Scheduler] = ContextVar("twinflow.scheduler", default=play_turns)
"""The test host puts its own here."""


def _ended_in_task_group(error: BaseException) -> bool:
    """Before Python 3.13, a TaskGroup that cancels its parent while it exits does not take that back."""
    catcher = error.__traceback__
    is_group = catcher is not None and catcher.tb_frame.f_code is asyncio.TaskGroup.__aexit__.__code__
    return is_group and isinstance(error, asyncio.CancelledError)


class _Overlap:
    """The turns of one superstep that run at the same time. None of its tasks outlives it."""

    def __init__(self, stage: Stage) -> None:
        owner = asyncio.current_task()
        assert owner is not None
        self._stage = stage
        self._owner = owner
        self._loop = owner.get_loop()
        self._earlier_cancellations = owner.cancelling()
        self._tasks: list[asyncio.Task[None]] = []
        self._unfinished = 0
        self._all_finished: asyncio.Future[None] | None = None
        self._owner_is_playing = True
        self._owner_was_cancelled = False
        self._stopping = False
        self._has_cancelled = False
        self._escaped: BaseException | None = None

    async def play(self, steps: Steps, context: Context, awaited: Any, others: list[Turn]) -> None:
        self._unfinished = len(others)
        # Not `create_task`: under an eager task factory, the siblings would overtake the turn that suspended.
        self._tasks = [asyncio.Task(self._play_in_task(turn), loop=self._loop) for turn in others]
        self._stop_if_failed()
        try:
            await self._play_in_owner(steps, context, awaited)
            if self._unfinished:
                self._stop_if_failed()
                self._all_finished = self._loop.create_future()
                await self._all_finished
        except GeneratorExit:
            raise
        except BaseException:
            await self._cancel_and_wait()
            raise
        if self._escaped is not None:
            raise self._escaped

    async def _play_in_owner(self, steps: Steps, context: Context, awaited: Any) -> None:
        thrown: list[BaseException] = []
        try:
            while awaited is not DONE:
                awaited = await advance(steps, context, awaited, thrown)
        except asyncio.CancelledError:
            if not self._owner_was_cancelled:
                raise
        finally:
            self._owner_is_playing = False
            if self._owner_was_cancelled:
                self._owner.uncancel()
        for error in thrown:
            if _ended_in_task_group(error) and self._owner.cancelling() > self._earlier_cancellations:
                self._owner.uncancel()
        # The run's own cancellation counts even if the handler swallowed it.
        if self._owner.cancelling() > self._earlier_cancellations:
            raise asyncio.CancelledError

    async def _play_in_task(self, turn: Turn) -> None:
        AMONG_SIBLINGS.set(True)
        try:
            await self._stage.begin_turn(turn)
            if self._stage.failure is not None:
                self._stop_if_failed()
        except GeneratorExit:
            raise
        except BaseException as error:
            if not (self._stopping and isinstance(error, asyncio.CancelledError)):
                self._escaped = self._escaped or error
                self._stop_soon()
        self._unfinished -= 1
        if not self._unfinished and self._all_finished is not None and not self._all_finished.done():
            self._all_finished.set_result(None)

    def _stop_if_failed(self) -> None:
        if self._stage.failure is not None and self._stage.graph.rules.cancels_siblings:
            self._stop_soon()

    def _stop_soon(self) -> None:
        # Queued behind the first step of every task, so a sibling that never suspends still finishes.
        if not self._stopping:
            self._stopping = True
            self._loop.call_soon(self._cancel_all)

    def _cancel_all(self) -> None:
        """Only once, or it would cut short the handlers' clean-up."""
        if self._has_cancelled:
            return
        self._has_cancelled = True
        for task in self._tasks:
            task.cancel()
        if self._owner_is_playing:
            self._owner_was_cancelled = True
            self._owner.cancel()

    async def _cancel_and_wait(self) -> None:
        self._stopping = True
        while running := [task for task in self._tasks if not task.done()]:
            self._cancel_all()
            try:
                await asyncio.wait(running)
            except asyncio.CancelledError:
                continue
