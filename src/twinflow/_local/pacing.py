"""Keeps handlers that never suspend from starving the event loop, without letting the clock decide any order."""

import asyncio
import threading
from collections.abc import Awaitable
from contextvars import ContextVar
from time import perf_counter

SLICE_SECONDS = 0.002
REST_EVERY = 256
"""Among siblings a rest lets them overtake, so there it comes after this many messages, whatever the time."""

AMONG_SIBLINGS: ContextVar[bool] = ContextVar("twinflow.among_siblings", default=False)
"""True in a turn whose siblings are under way."""

_PAUSING: set[asyncio.Task[object] | None] = set()


async def pause_for(wait: Awaitable[object]) -> None:
    """Wait for something of the engine's own. Unlike a handler's wait, it does not start the turn's later siblings."""
    task = asyncio.current_task()
    _PAUSING.add(task)
    try:
        await wait
    finally:
        _PAUSING.discard(task)


def is_pausing() -> bool:
    return bool(_PAUSING) and asyncio.current_task() in _PAUSING


class Pacer:
    """One for each thread, so that a long series of short runs gives way too."""

    __slots__ = ("_left", "deadline")

    def __init__(self) -> None:
        self.deadline = perf_counter() + SLICE_SECONDS
        self._left = SLICE_SECONDS

    def run_started(self) -> None:
        """The time between runs is not ours, so it does not use up the slice."""
        self.deadline = perf_counter() + self._left

    def run_halted(self) -> None:
        self._left = self.deadline - perf_counter()

    async def rest(self) -> None:
        try:
            await pause_for(asyncio.sleep(0))
        finally:
            self._left = SLICE_SECONDS
            self.deadline = perf_counter() + SLICE_SECONDS


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.pacer = Pacer()


THIS_THREAD = _PerThread()
