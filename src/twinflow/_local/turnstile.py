"""Lets the calls on one session in this process through one at a time, in order, from any thread or event loop."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections import deque
from time import monotonic
from weakref import WeakValueDictionary

from twinflow._local.feed import Feed

_PATIENCE = 1.0
"""Seconds for which a slow reader may hold up the next call, before its run goes on without it."""


class Turnstile:
    """The first ticket in its queue holds the session."""

    __slots__ = ("__weakref__", "queue")

    def __init__(self) -> None:
        self.queue: deque[Ticket] = deque()

    def join(self, feed: Feed | None) -> Ticket:
        self.queue.append(ticket := Ticket(self, feed))
        return ticket

    async def stop_stream(self) -> None:
        """Cancel the run that holds the session, if it is a stream's that no other task is reading."""
        if self.queue and (feed := self.queue[0].feed) is not None and not feed.is_read_elsewhere:
            await feed.stop()


class Ticket:
    __slots__ = ("_called", "_turnstile", "feed", "has_waited")

    def __init__(self, turnstile: Turnstile, feed: Feed | None) -> None:
        self.feed = feed
        self.has_waited = False
        self._turnstile = turnstile
        self._called: asyncio.Future[None] | None = None

    async def wait(self, seconds: float) -> bool:
        """False if the time runs out. A stream that its reader has left is stopped, and gets a moment for that."""
        began = monotonic()
        while (first := self._turnstile.queue[0]) is not self:
            waited, feed = monotonic() - began, first.feed
            if feed is not None and (feed.is_abandoned or seconds > _PATIENCE):
                feed.make_way(is_urgent=waited >= _PATIENCE)
            is_leaving = feed is not None and feed.was_stopped
            self.has_waited |= not is_leaving
            if (left := seconds - waited + is_leaving * _PATIENCE) <= 0:
                return False
            self._called = asyncio.get_running_loop().create_future()
            await asyncio.wait([self._called], timeout=min(_PATIENCE / 4, left))
        return True

    def leave(self) -> None:
        queue = self._turnstile.queue
        with contextlib.suppress(ValueError, IndexError, RuntimeError):  # Left before, nobody next, a closed loop.
            queue.remove(self)
            if (called := queue[0]._called) is not None:
                called.get_loop().call_soon_threadsafe(lambda: None if called.done() else called.set_result(None))


_TURNSTILES: WeakValueDictionary[object, Turnstile] = WeakValueDictionary()
_finding = threading.Lock()


def turnstile_of(key: object) -> Turnstile:
    """A stored session has one for the whole process, however many times its workflow was built."""
    with _finding:
        return _TURNSTILES.setdefault(key, Turnstile())


def _forget_parents_calls() -> None:
    global _finding
    _finding = threading.Lock()
    _TURNSTILES.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_calls)
