"""Keeps handlers that never suspend from starving the event loop."""

import asyncio
import threading
from contextvars import ContextVar
from time import perf_counter

SLICE_SECONDS = 0.002
_GRACE_SECONDS = 0.05

AMONG_SIBLINGS: ContextVar[bool] = ContextVar("twinflow.among_siblings", default=False)
"""True in a turn whose siblings are under way. A rest lets them overtake it, so it takes one only when long overdue."""


class Pacer:
    """One for each thread, so that a long series of short runs gives way too."""

    __slots__ = ("_left", "_resting", "deadline")

    def __init__(self) -> None:
        self.deadline = perf_counter() + SLICE_SECONDS
        self._left = SLICE_SECONDS
        self._resting: asyncio.Task[object] | None = None

    def run_started(self) -> None:
        """The time between runs is not ours, so it does not use up the slice."""
        self.deadline = perf_counter() + self._left

    def run_halted(self) -> None:
        self._left = self.deadline - perf_counter()

    async def rest(self) -> None:
        if AMONG_SIBLINGS.get() and perf_counter() < self.deadline + _GRACE_SECONDS:
            return
        self._resting = asyncio.current_task()
        try:
            await asyncio.sleep(0)
        finally:
            self._resting = None
            self._left = SLICE_SECONDS
            self.deadline = perf_counter() + SLICE_SECONDS

    def is_resting(self) -> bool:
        """Whether the suspension just seen is ours. It must not reorder turns, since it depends on the clock."""
        return self._resting is not None and self._resting is asyncio.current_task()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.pacer = Pacer()


THIS_THREAD = _PerThread()
