"""A run whose events are read after each halt."""

from __future__ import annotations

from typing import TYPE_CHECKING

from twinflow._local.arrivals import Answer, Arrival
from twinflow._local.live import LiveSession
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import WorkflowEvent
from twinflow.dotnet._handle import Driver, RunHandle

if TYPE_CHECKING:
    from twinflow.dotnet._checkpoints import CheckpointManager


class Run(RunHandle):
    """A failure is a `WorkflowErrorEvent` among its events, and is not raised."""

    def __init__(self, live: LiveSession, manager: CheckpointManager | None) -> None:
        self._events: list[WorkflowEvent] = []
        self._read = 0
        super().__init__(Driver(live, self._events.append, None), manager)

    @property
    def OutgoingEvents(self) -> list[WorkflowEvent]:
        return list(self._events)

    @property
    def NewEventCount(self) -> int:
        return len(self._events) - self._read

    @property
    def NewEvents(self) -> list[WorkflowEvent]:
        """The events since this was last read."""
        start, self._read = self._read, len(self._events)
        return self._events[start:]

    async def ResumeAsync(self, *items: object) -> bool:
        """Give it responses or messages, or one list of them, and run to the next halt. With none, just go on."""
        given = items[0] if len(items) == 1 and isinstance(items[0], list) else items
        arrivals = [self._driver.check(item) for item in given]
        answered = [arrival.request_id for arrival in arrivals if isinstance(arrival, Answer)]
        if len(set(answered)) < len(answered):
            raise InvalidOperationException("Two of these responses answer one request. Answer each request once.")
        before = len(self._events)
        if arrivals or self._driver.live.session.has_work:
            await self._go_on(arrivals)
        return len(self._events) > before

    async def _go_on(self, arrivals: list[Arrival]) -> None:
        await self._interrupt()
        invocation = self._driver.submit(arrivals)
        assert invocation is not None
        try:
            await self._driver.drive(invocation)
        except BaseException:
            self._driver.live.close()
            raise

    async def _interrupt(self) -> None:
        if self._driver.live.running is not None:
            raise InvalidOperationException("This run is busy in another task. Await or cancel that task first.")
