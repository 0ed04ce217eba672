"""A stream: a run in a task of its own, and its events on their way to the one task that reads them."""

import asyncio
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Literal, Protocol, cast

CAPACITY = 1024
"""Unread events at which a run waits for its reader."""

_GRACE_SECONDS = 1.0

Pace = Literal["ahead", "news", "lockstep"]
"""When a superstep waits until the events before it have been read: never, after news, or always.

News is an output, a request, a warning, a handler's own event or a checkpoint. Handing over to the reader and back
costs more than a superstep, so the quiet ones go by without it.
"""

_TASKS: set[asyncio.Task[None]] = set()
"""The loop holds tasks only weakly."""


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
    error: BaseException | None = None
    """What the run raised."""
    has_news = False
    has_reader = False
    reader: weakref.ref[Any] | None = None
    """The iterator that the events go to, if its end means that the reader has left."""
    reader_task: asyncio.Task[Any] | None = None
    is_running = False
    was_stopped = False
    is_awaited = False
    left_work: str | None = None
    """Set if the run was cut short: what it left unfinished."""

    def __init__(self, pace: Pace) -> None:
        self.pace = pace
        self.unread: deque[Any] = deque()
        self.changed = Signal()
        self.wanted = Signal()
        self._task: asyncio.Task[None] | None = None
        self._sink: Sink | None = None
        self._withheld: list[Any] | None = None

    def start(self, run: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        self.is_running, self.was_stopped, self.error = True, False, None
        # Not `create_task`: under an eager task factory the run would start before its caller has gone on.
        self._task = asyncio.Task(self._carry(run))
        _TASKS.add(self._task)

    async def _carry(self, run: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        try:
            if not self.was_stopped:
                await run()
        except (Exception, asyncio.CancelledError) as error:
            self.error = error
        finally:
            self._ended()

    def _ended(self) -> None:
        task, self._task, self.is_running = self._task, None, False
        _TASKS.discard(task)
        if task is not None and not task.get_loop().is_closed():
            self.changed.wake()

    def stop_soon(self) -> None:
        """Safe in a finaliser, on any thread."""
        if self._task is not None and not self.was_stopped and not self._task.get_loop().is_closed():
            self.was_stopped = True
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def stop_if_still_left(self, reader: object) -> None:
        """A reader has gone. Unless another comes soon, the run stops, so that it does not hold its session."""
        if (task := self._task) is not None and not (loop := task.get_loop()).is_closed():
            loop.call_soon_threadsafe(loop.call_later, _GRACE_SECONDS, self._stop_if_abandoned)

    def _stop_if_abandoned(self) -> None:
        if self.is_abandoned:
            self.stop_soon()

    async def stop(self) -> None:
        """Cancel the run unless it has ended, and wait until it has."""
        if (task := self._task) is not None and not task.get_loop().is_closed():
            self.stop_soon()
            await asyncio.wait([task])

    @property
    def is_abandoned(self) -> bool:
        return self.reader is not None and self.reader() is None

    @property
    def is_read_elsewhere(self) -> bool:
        task = self.reader_task
        return task is not None and task is not asyncio.current_task() and not (task.done() or self.is_abandoned)

    def make_way(self, *, is_urgent: bool) -> None:
        """Another call wants the session. A run that waits for its reader stops if that has left, or else goes on."""
        if (task := self._task) is not None and task.get_loop().is_closed():
            self.was_stopped = True
            with suppress(RuntimeError, ValueError):  # A handler awaits in its clean-up, or another thread is here too.
                cast("Coroutine[Any, Any, None]", task.get_coro()).close()
        elif self.is_abandoned:
            self.stop_soon()
        elif self._task is not None and (is_urgent or self.reader_task is asyncio.current_task()):
            self.pace, self.has_reader = "ahead", False
            self._task.get_loop().call_soon_threadsafe(self.wanted.wake)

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

    def unseen(self) -> set[int]:
        """The ids of the events that the reader has yet to get."""
        return {*map(id, self.unread), *map(id, self._withheld or ())}

    def skip_unread(self) -> None:
        """For a reader that wants only the final result, and so has had nothing if the run is cut short."""
        self.is_awaited = True
        self.unread.clear()

    def backpressure(self) -> Awaitable[None] | None:
        """For a handler that has just made news."""
        self.has_news = True
        return self.wait_if_full()

    def wait_if_full(self) -> Awaitable[None] | None:
        # With no reader at all there is nobody to wait for: the caller may be waiting for the run instead.
        return self.wanted.wait() if len(self.unread) >= CAPACITY and self.has_reader else None

    def before_step(self) -> Awaitable[None] | None:
        if self.pace == "news":
            if (self.has_news and self.unread) or (self.reader is not None and self.reader() is None):
                return self.wanted.wait()
            self.has_news = False
        elif self.pace == "lockstep" and (self.unread or not self.has_reader):
            return self.wanted.wait()
        return None if len(self.unread) < CAPACITY else self.wait_if_full()

    def more(self) -> Awaitable[None]:
        """For the reader, once it has read everything."""
        if self._sink is not None:
            self._sink.emit = self.put
        self.has_news, self.reader_task = False, asyncio.current_task()
        self.wanted.wake()
        return self.changed.wait()
