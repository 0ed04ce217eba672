"""Events on their way from a run to the one task that reads them."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

CAPACITY = 1024
"""Unread events at which a run waits for its reader."""


class Sink(Protocol):
    emit: Callable[[Any], None]


class Signal:
    """Wakes whoever waits now. Unlike `asyncio.Event`, it stays unset, and is nearly free when nobody waits."""

    __slots__ = ("waiters",)

    def __init__(self) -> None:
        self.waiters: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.waiters.append(waiter)
        return waiter

    def wake(self) -> None:
        waiters, self.waiters = self.waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)


class Feed:
    """With `lockstep`, a superstep starts only when the reader has asked for more."""

    def __init__(self, *, lockstep: bool) -> None:
        self.unread: deque[Any] = deque()
        self.changed = Signal()
        self.wanted = Signal()
        self.has_reader = False
        self.lockstep = lockstep
        self._sink: Sink | None = None
        self._withheld: list[Any] | None = None

    def attach(self, sink: Sink) -> None:
        """The sink appends straight to `unread`, and goes through `put` only while the reader needs waking."""
        self._sink = sink
        sink.emit = self.put

    def detach(self) -> None:
        self._sink = None

    def put(self, event: Any) -> None:
        if self._withheld is not None:
            self._withheld.append(event)
            return
        self.unread.append(event)
        if self._sink is not None:
            self._sink.emit = self.unread.append
        if self.changed.waiters:
            self.changed.wake()

    def withhold(self) -> None:
        """Keep the events from here on from the reader, until `publish`."""
        if self._withheld is None and self._sink is not None:
            self._withheld, self._sink.emit = [], self.put

    def publish(self) -> None:
        withheld, self._withheld = self._withheld, None
        for event in withheld or ():
            self.put(event)

    def backpressure(self) -> Awaitable[None] | None:
        # With no reader at all there is nobody to wait for: the caller may be waiting for the run instead.
        return self.wanted.wait() if len(self.unread) >= CAPACITY and self.has_reader else None

    def before_step(self) -> Awaitable[None] | None:
        if self.lockstep and (self.unread or not self.has_reader):
            return self.wanted.wait()
        return None if len(self.unread) < CAPACITY else self.backpressure()

    def more(self) -> Awaitable[None]:
        """For the reader, once it has read everything."""
        if self._sink is not None:
            self._sink.emit = self.put
        self.wanted.wake()
        return self.changed.wait()

    def is_abandoned(self) -> bool:
        """Whether the run may be stopped to make way for another."""
        return False

    async def stop(self) -> None: ...
