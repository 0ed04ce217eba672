"""A run that goes on in a task of its own while its events are watched."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable
from typing import TYPE_CHECKING, Any

from twinflow._local.arrivals import Arrival
from twinflow._local.feed import Feed
from twinflow._local.live import LiveSession
from twinflow._local.run import Run as Invocation
from twinflow.dotnet._context import resolved
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import WorkflowEvent, WorkflowWarningEvent
from twinflow.dotnet._external import ExternalResponse
from twinflow.dotnet._handle import Driver, RunHandle, RunStatus

if TYPE_CHECKING:
    from twinflow.dotnet._checkpoints import CheckpointManager

_TASKS: set[asyncio.Task[None]] = set()
"""The loop holds tasks only weakly."""


class StreamingRun(RunHandle):
    """A failure is a `WorkflowErrorEvent` in its stream, and is not raised."""

    def __init__(self, live: LiveSession, manager: CheckpointManager | None, *, lockstep: bool) -> None:
        self._feed = Feed(lockstep=lockstep)
        self._task: asyncio.Task[None] | None = None
        self._watcher: weakref.ref[Any] | None = None
        self._watches = 0
        super().__init__(Driver(live, self._feed.put, self._feed), manager)

    def WatchStreamAsync(self, blockOnPendingRequest: bool = True) -> AsyncGenerator[WorkflowEvent, None]:
        """The events, until the run is idle or has ended. After `RequestHaltAsync`, a new watch makes it go on."""
        if self._watcher is not None and self._watcher() is not None:
            raise InvalidOperationException("This run is being watched already. It takes one watcher at a time.")
        self._watches += 1
        watch = self._watch(blockOnPendingRequest, self._watches)
        self._watcher = weakref.ref(watch)
        return watch

    async def _watch(self, blocks: bool, number: int) -> AsyncGenerator[WorkflowEvent, None]:
        feed, driver, unread = self._feed, self._driver, self._feed.unread
        feed.has_reader = True
        try:
            if not unread and driver.status in (RunStatus.Idle, RunStatus.PendingRequests) and self._is_halted:
                await self._go_on([])
            while True:
                while unread:
                    yield unread.popleft()
                status = driver.status
                waits = status is RunStatus.PendingRequests and blocks and not self._is_halted
                if not (waits or status in (RunStatus.Running, RunStatus.NotStarted)):
                    return
                await feed.more()
        finally:
            # A watch that was left with `break` is closed later, when another may have begun.
            if number == self._watches:
                self._watcher, feed.has_reader = None, False
                if not feed.lockstep:
                    feed.wanted.wake()

    @property
    def _is_halted(self) -> bool:
        return self._driver.live.session.has_work

    async def SendResponseAsync(self, response: ExternalResponse) -> None:
        if not isinstance(response, ExternalResponse):
            raise TypeError(f"Pass request.CreateResponse(value), not a bare {type(response).__name__}.")
        await self._go_on([self._driver.check(response)])

    async def TrySendMessageAsync(self, message: object) -> bool:
        """False if the run has ended, or if the start executor cannot take the message, which a warning explains."""
        if self._driver.live.is_closed:
            return False
        try:
            arrival = self._driver.check(message)
        except TypeError as error:
            self._feed.put(WorkflowWarningEvent(str(error)))
            return False
        await self._go_on([arrival])
        return True

    async def CancelRunAsync(self) -> None:
        """Cancel the handlers that are running, and end the run."""
        await self.DisposeAsync()

    async def RunToCompletionAsync(self, eventCallback: Callable[[WorkflowEvent], Any] | None = None) -> None:
        """Watch to the end. A response that the callback returns is sent."""
        async for event in self.WatchStreamAsync(blockOnPendingRequest=False):
            response = None if eventCallback is None else await resolved(eventCallback(event))
            if isinstance(response, ExternalResponse):
                await self.SendResponseAsync(response)

    async def DisposeAsync(self) -> None:
        try:
            await super().DisposeAsync()
        finally:
            self._feed.changed.wake()

    def _forget_unread(self) -> None:
        self._feed.unread.clear()

    async def _go_on(self, arrivals: list[Arrival]) -> None:
        invocation = self._driver.submit(arrivals)
        if invocation is not None:
            self._task = asyncio.create_task(_drive(self._driver, invocation, self._feed))
            if not self._task.done():  # An eager task may be.
                _TASKS.add(self._task)

    async def _interrupt(self) -> None:
        task, invocation = self._task, self._driver.live.running
        if task is not None and invocation is not None:
            task.cancel()
            await asyncio.wait([task])
            # A task that is cancelled before its first step runs none of its code.
            invocation.release()
            _TASKS.discard(task)
            self._driver.outcome = "cancelled"

    def __del__(self) -> None:
        # Nobody can watch it any more, so a lockstep run would wait for ever.
        task = self._task
        if self._feed.lockstep and task is not None and not task.done() and not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(task.cancel)


async def _drive(driver: Driver, invocation: Invocation, feed: Feed) -> None:
    try:
        await driver.drive(invocation)
    except asyncio.CancelledError:
        invocation.live.close()
    finally:
        _TASKS.discard(asyncio.current_task())
        feed.changed.wake()
