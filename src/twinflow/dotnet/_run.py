"""A run whose events are read after each halt."""

from __future__ import annotations

from time import time

from twinflow._local.arrivals import Answer, Command
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import WorkflowEvent
from twinflow.dotnet._handle import Driver, RunHandle


class Run(RunHandle):
    """A run whose events are read after each halt. `InProcessExecution.RunAsync` gives one.

    A failure is a `WorkflowErrorEvent` among its events, and is not raised.
    """

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver)
        self._events: list[WorkflowEvent] = []
        self._read = 0
        driver.events.emit = self._events.append

    @property
    def OutgoingEvents(self) -> list[WorkflowEvent]:
        """All its events so far, oldest first."""
        return list(self._events)

    @property
    def NewEventCount(self) -> int:
        """How many events `NewEvents` would give."""
        return len(self._events) - self._read

    @property
    def NewEvents(self) -> list[WorkflowEvent]:
        """The events since this was last read."""
        start, self._read = self._read, len(self._events)
        return self._events[start:]

    async def ResumeAsync(self, *items: object) -> bool:
        """Give it responses or messages, or one list of them, and run to the next halt.

        With none, it goes on after a halt, applies due deadlines, or finishes the work of a call that failed or was cut
        short, as repeating that call does. Returns whether there are new events.
        """
        given = items[0] if len(items) == 1 and isinstance(items[0], list) else items
        arrivals = [self._driver.check(item) for item in given]
        answered = [arrival.request_id for arrival in arrivals if isinstance(arrival, Answer)]
        if len(set(answered)) < len(answered):
            raise InvalidOperationException("Two of these responses answer one request. Answer each request once.")
        before = len(self._events)
        session = self._driver.live.session
        may_be_stale = self._driver.store is not None and self._driver.live.state != "closed"
        if arrivals or may_be_stale or session.has_work or session.unfinished or session.overdue(time()):
            now, later = self._driver.now_and_later(arrivals)
            self._driver.accept(now)
            await self._go_on(Command(now))
            if later:
                self._driver.accept(later)
                await self._go_on(Command(later))
        return len(self._events) > before

    async def _go_on(self, command: Command) -> None:
        # The events stay on this handle, which a caller lacks only if its very first call is cancelled.
        command.unseen_after = ("cancelled",) if self._driver.outcome is None else ()
        await self._driver.drive(command)
