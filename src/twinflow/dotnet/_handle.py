"""What `Run` and `StreamingRun` have in common: one session, from its start until it is disposed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Self

from twinflow._core.errors import WorkflowException
from twinflow._core.findings import Outcome
from twinflow._local.arrivals import Answer, Arrival, Input, describe_wrong_input
from twinflow._local.feed import Feed
from twinflow._local.live import LiveSession
from twinflow._local.run import Run as Invocation
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import CheckpointInfo, WorkflowEvent
from twinflow.dotnet._external import ExternalResponse
from twinflow.dotnet._sink import DotnetEvents

if TYPE_CHECKING:
    from twinflow.dotnet._checkpoints import CheckpointManager


class RunStatus(Enum):
    NotStarted = 0
    Idle = 1
    PendingRequests = 2
    Ended = 3
    Running = 4


class Driver:
    """Runs a session's invocations. It is apart from the caller's handle, so that a dropped handle can be noticed."""

    def __init__(self, live: LiveSession, emit: Callable[[WorkflowEvent], None], feed: Feed | None) -> None:
        self.live = live
        self.events = DotnetEvents(live.engine.graph, emit)
        self.outcome: Outcome | None = None
        self._feed = feed
        if feed is not None:
            feed.attach(self.events)

    def check(self, item: object) -> Arrival:
        """An input or a response that the session can take, or else an error that says why not."""
        live = self.live
        if isinstance(item, ExternalResponse):
            request = self.events.open_requests.get(item.RequestId)
            if request is None:
                raise InvalidOperationException(
                    f"No request with the id {item.RequestId!r} is pending in this run. Answer each request once."
                )
            return Answer(item.RequestId, request.CreateResponse(item.Data))
        assert live.actors is not None
        start_id = live.engine.graph.start
        start = live.actors[start_id]
        if item is None or not start.accepts(item) or start.discards(item):
            raise TypeError(describe_wrong_input(start_id, start, item))
        return Input(item)

    def submit(self, arrivals: list[Arrival]) -> Invocation | None:
        """Queue arrivals. Unless a running invocation will absorb them, claim a new one for the caller to `drive`."""
        live = self.live
        if live.is_closed:
            raise InvalidOperationException("This run has ended. Start a new one, or resume from a checkpoint.")
        invocation = None if live.running is not None else self._claim()
        for arrival in arrivals:
            if isinstance(arrival, Answer):
                del self.events.open_requests[arrival.request_id]
        live.arrivals += arrivals
        return invocation

    def _claim(self) -> Invocation:
        try:
            self.live.refuse_if_busy()
        except WorkflowException as error:
            raise InvalidOperationException(str(error)) from None
        invocation = Invocation(self.live, self.events, self._feed)
        invocation.streaming = self._feed is not None
        invocation.claim()
        return invocation

    async def drive(self, invocation: Invocation) -> None:
        while True:
            self.outcome = "cancelled"
            halt = await invocation.execute()
            self.outcome = halt.outcome
            if halt.failure is not None:
                self.events.run_failed(halt.failure)
                self.live.close()
            if self.live.is_closed or not self.live.arrivals:
                return
            invocation = self._claim()

    @property
    def status(self) -> RunStatus:
        if self.live.is_closed:
            return RunStatus.Ended
        if self.live.running is not None:
            return RunStatus.Running
        if self.events.open_requests:
            return RunStatus.PendingRequests
        return RunStatus.NotStarted if self.outcome is None else RunStatus.Idle


class RunHandle(ABC):
    """Use it in `async with`, or call `DisposeAsync`, to end its session span when you are done."""

    def __init__(self, driver: Driver, manager: CheckpointManager | None) -> None:
        self._driver = driver
        self._manager = manager

    @property
    def SessionId(self) -> str:
        return self._driver.live.session.id

    @property
    def Outcome(self) -> Outcome | None:
        """How the last invocation ended: completed, waiting, stalled, cancelled or failed."""
        return None if self._driver.live.running is not None else self._driver.outcome

    async def GetStatusAsync(self) -> RunStatus:
        return self._driver.status

    @property
    def IsCheckpointingEnabled(self) -> bool:
        return self._manager is not None

    @property
    def Checkpoints(self) -> list[CheckpointInfo]:
        return list(self._driver.events.checkpoints)

    @property
    def LastCheckpoint(self) -> CheckpointInfo | None:
        checkpoints = self._driver.events.checkpoints
        return checkpoints[-1] if checkpoints else None

    async def RestoreCheckpointAsync(self, checkpointInfo: CheckpointInfo) -> None:
        """Take this run back to a checkpoint. Its pending requests are raised again, and may be answered again."""
        if self._manager is None:
            raise InvalidOperationException("This run has no CheckpointManager. Pass one when you start it.")
        driver, earlier = self._driver, self._driver.live
        restored = await self._manager._revive(earlier.engine, checkpointInfo, replay=True)
        if restored.session.id == earlier.session.id:
            restored.observer, earlier.observer = earlier.observer, None
        await self._interrupt()
        earlier.close()
        driver.live = restored
        driver.events.open_requests.clear()
        self._forget_unread()
        await self._go_on([])

    def _forget_unread(self) -> None:
        """Drop the events of a timeline that a restore has left, unless they are kept as a record."""

    @abstractmethod
    async def _go_on(self, arrivals: list[Arrival]) -> None: ...

    @abstractmethod
    async def _interrupt(self) -> None:
        """See to it that no invocation is in progress."""

    async def DisposeAsync(self) -> None:
        try:
            await self._interrupt()
        finally:
            self._driver.live.close()
        await self._driver.live.reset_executors()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.DisposeAsync()
