"""A run that goes on in a task of its own while its events are watched."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable
from functools import partial
from time import time
from typing import Any

from twinflow._core.unfinished import Owed
from twinflow._local.arrivals import Arrival, Command, Input
from twinflow._local.feed import Feed
from twinflow._local.sessions import see_through
from twinflow.dotnet._context import resolved
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import WorkflowEvent, WorkflowWarningEvent
from twinflow.dotnet._external import ExternalResponse
from twinflow.dotnet._handle import Driver, RunHandle, RunStatus


class StreamingRun(RunHandle):
    """A run that goes on while its events are watched. `InProcessExecution.RunStreamingAsync` gives one.

    A failure is a `WorkflowErrorEvent` in its stream, and is not raised.
    """

    def __init__(self, driver: Driver, *, lockstep: bool) -> None:
        super().__init__(driver)
        self._feed = driver.feed = Feed("lockstep" if lockstep else "ahead")
        self._feed.attach(driver.events)
        self._late: list[Arrival] = []
        self._first_arrivals: list[Arrival] = []
        """What the invocation in progress began with."""
        self._told: list[Owed] = []
        """Outputs that the session counts as delivered, though they may still wait here."""
        self._watcher: weakref.ref[Any] | None = None
        self._watches = 0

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
                await self._go_on(Command())
            while True:
                while unread:
                    yield unread.popleft()
                status = driver.status
                waits = status is RunStatus.PendingRequests and blocks and not self._is_halted
                if not (waits or status in (RunStatus.Running, RunStatus.NotStarted)):
                    return
                deadline = driver.live.session.next_deadline() if waits else None
                try:
                    async with asyncio.timeout(None if deadline is None else deadline - time()):
                        await feed.more()
                except TimeoutError:
                    if driver.live.session.overdue(time()):
                        await self._go_on(Command())
        finally:
            # A watch that was left with `break` is closed later, when another may have begun.
            if number == self._watches:
                self._watcher, feed.has_reader = None, False
                if feed.pace == "ahead":
                    feed.wanted.wake()

    @property
    def _is_halted(self) -> bool:
        return self._driver.live.session.has_work

    async def SendResponseAsync(self, response: ExternalResponse) -> None:
        """Answer a pending request with `request.CreateResponse(value)`. The run goes on by itself.

        Raises:
            InvalidOperationException: The request is not pending, or the run has ended.
            AlreadyAnsweredError: The request has been answered, or has passed its deadline.
        """
        if not isinstance(response, ExternalResponse):
            raise TypeError(f"Pass request.CreateResponse(value), not a bare {type(response).__name__}.")
        await self._go_on(Command([self._driver.check(response)]))

    async def TrySendMessageAsync(self, message: object) -> bool:
        """Give the start executor a message, and say whether it was taken.

        It is not if the run has ended, or if the start executor cannot take it, which a warning event explains.
        """
        if self._driver.live.state == "closed":
            return False
        try:
            arrival = self._driver.check(message)
        except TypeError as error:
            self._feed.put(WorkflowWarningEvent(str(error)))
            return False
        await self._go_on(Command([arrival]))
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

    async def _let_go(self, *, end: bool) -> None:
        driver, given = self._driver, [*self._first_arrivals, *self._late] if self._feed.is_running else []
        try:
            await self._interrupt()
            # As with an awaited call, a time-out withdraws a message that was still waiting for its turn.
            is_cancelled = (task := asyncio.current_task()) is not None and task.cancelling()
            given = [each for each in given if not (isinstance(each, Input) and (each.is_taken or is_cancelled))]
            unread = self._unread_outputs()
            if (given or unread) and not end and driver.store is not None and driver.live.state != "closed":
                await see_through(driver.keep(given, unread))
            await super()._let_go(end=end)
        finally:
            self._feed.changed.wake()

    def _unread_outputs(self) -> list[Owed]:
        unseen = self._feed.unseen() if self._told else ()
        return [item for item in self._told if id(item.event) in unseen]

    def _forget_unread(self) -> None:
        self._feed.unread.clear()

    async def _go_on(self, command: Command) -> None:
        feed = self._feed
        self._driver.accept(list(command.arrivals))
        if feed.is_running:
            self._late += command.arrivals
            return
        self._told = self._unread_outputs()
        command.late, command.told = self._late, None if self._driver.store is None else self._told
        self._first_arrivals[:] = command.arrivals
        feed.start(partial(_drive, self._driver, command, self._first_arrivals))
        # A checkpoint that cannot be resumed is the caller's error, so it waits to hear of that.
        if command.checkpoint is not None:
            feed.attach(self._driver.events)
            while feed.is_running and not feed.unread:
                await feed.changed.wait()
            if feed.error is not None:
                raise feed.error

    async def _interrupt(self) -> None:
        if self._feed.is_running:
            await self._feed.stop()
            self._driver.outcome = "cancelled"

    def __del__(self) -> None:
        # Nobody can watch it any more, so a lockstep run would wait for ever.
        if self._feed.pace == "lockstep":
            self._feed.stop_soon()


async def _drive(driver: Driver, command: Command, arrivals: list[Arrival]) -> None:
    late = command.late
    assert late is not None
    try:
        await driver.drive(command)
        while late and driver.live.state != "closed":
            arrivals[:], late[:] = driver.now_and_later(late)
            driver.accept(arrivals)
            await driver.drive(Command(list(arrivals), late=late, told=command.told))
    finally:
        late.clear()
