"""What `Run` and `StreamingRun` have in common: one session, from its start until it is disposed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import suppress
from enum import Enum
from time import time
from typing import TYPE_CHECKING, Self

from twinflow._core.errors import AlreadyAnsweredError, SessionBusyError, WorkflowException
from twinflow._core.events import SilentEvents
from twinflow._core.findings import Failure, Outcome
from twinflow._core.unfinished import Owed
from twinflow._core.usage import TokenUsage
from twinflow._core.validation import check_session_id
from twinflow._local.admission import refuse_if_overdue
from twinflow._local.arrivals import Answer, Arrival, Command, Input, describe_wrong_input
from twinflow._local.feed import Feed
from twinflow._local.ids import new_hex_id
from twinflow._local.live import LiveSession
from twinflow._local.sessions import Sessions
from twinflow.dotnet._errors import InvalidOperationException, RepeatedResponseException
from twinflow.dotnet._events import CheckpointInfo
from twinflow.dotnet._external import ExternalRequest, ExternalResponse
from twinflow.dotnet._sink import DotnetEvents

if TYPE_CHECKING:
    from twinflow.dotnet._checkpoints import CheckpointManager


class RunStatus(Enum):
    """Where a run is: not started, idle, waiting for responses, ended or running."""

    NotStarted = 0
    Idle = 1
    PendingRequests = 2
    Ended = 3
    Running = 4


class Driver:
    """Runs a session's invocations. It is apart from the caller's handle, so that a dropped handle can be noticed."""

    outcome: Outcome | None = None
    feed: Feed | None = None
    usage = session_usage = TokenUsage()

    def __init__(self, sessions: Sessions, manager: CheckpointManager | None, session_id: str | None) -> None:
        self.sessions = sessions
        self.manager = manager
        self.events = DotnetEvents(sessions.engine.graph)
        self._is_first = session_id is None
        self._answered: dict[str, ExternalRequest] = {}
        self.open(new_hex_id() if session_id is None else check_session_id(session_id))

    def open(self, session_id: str) -> None:
        self.store = None if self.manager is None else self.manager._storage(session_id)
        location = None if self.store is None else self.store.location
        self.live = LiveSession(self.sessions.engine.for_store(self.store), session_id, location)
        self.live.is_held = True

    def check(self, item: object) -> Arrival:
        """An input or a response that the session can take, or else an error that says why not."""
        live = self.live
        if isinstance(item, ExternalResponse):
            return Answer(item.RequestId, self._request_for(item).CreateResponse(item.Data))
        start_id = live.engine.graph.start
        start = live.describer(start_id)
        if item is None or not start.accepts(item) or start.discards(item):
            raise TypeError(describe_wrong_input(start_id, start, item))
        return Input(item)

    def _request_for(self, response: ExternalResponse) -> ExternalRequest:
        request_id = response.RequestId
        if (pending := self.live.session.requests.get(request_id)) is not None:
            refuse_if_overdue(self.live.session, pending, time())
        if request_id in self.events.open_requests:
            return self.events.open_requests[request_id]
        refusal = f"No request with the id {request_id!r} is pending in this run. Answer each request once."
        # After a failure or a time-out the response may be given again.
        if self.live.state in ("failed", "interrupted") and self.live.session.holds(request_id):
            return ExternalRequest(response.PortInfo, request_id, None)
        if request_id in self._answered:
            error = RepeatedResponseException(refusal)
            error.request_id = request_id
            raise error
        if self.store is None:  # With one, another run may have asked.
            raise InvalidOperationException(refusal)
        return ExternalRequest(response.PortInfo, request_id, None)

    def now_and_later(self, arrivals: list[Arrival]) -> tuple[list[Arrival], list[Arrival]]:
        """Where the start waits for rest, inputs follow the work of the answers that came with them."""
        graph = self.live.engine.graph
        answers: list[Arrival] = [each for each in arrivals if not isinstance(each, Input)]
        if answers and graph.nodes[graph.start].waits_for_rest:
            return answers, [each for each in arrivals if isinstance(each, Input)]
        return list(arrivals), []

    def accept(self, arrivals: list[Arrival]) -> None:
        """Note that these are on their way, so that no request is answered twice meanwhile."""
        if self.live.state == "closed":
            raise InvalidOperationException("This run has ended. Start a new one, or resume from a checkpoint.")
        for arrival in arrivals:
            if isinstance(arrival, Answer) and arrival.request_id in self.events.open_requests:
                self._answered[arrival.request_id] = self.events.open_requests.pop(arrival.request_id)

    async def drive(self, command: Command) -> None:
        """One invocation. A failure becomes an event, and so does a refusal unless the call names a checkpoint."""
        live, self.outcome = self.live, "cancelled"
        command.is_first, self._is_first = self._is_first, False
        try:
            if live.state == "new" and self.store is None:
                run = await self.sessions.start(live, command, self.events, self.feed)
            else:
                run = await self.sessions.run(live, self.store, command, self.events, self.feed)
            self.outcome, failure = run.halt.outcome, run.halt.failure
            if run.session.usage:
                self.usage, self.session_usage = self.usage + TokenUsage(run.usage), TokenUsage(run.session.usage)
        except (WorkflowException, ValueError, RuntimeError) as refusal:
            self.outcome, failure = "failed", Failure(_in_dotnet_terms(refusal))
            if command.checkpoint is not None or (command.is_sweep and isinstance(refusal, SessionBusyError)):
                raise failure.error from None
        finally:
            for arrival in (
                (*command.arrivals, *(command.late or ())) if self.outcome in ("failed", "cancelled") else ()
            ):
                self._take_back(arrival)
        if failure is None and (self.store is not None or not command.arrivals):
            for request_id in self.events.open_requests.keys() - live.session.requests.keys():
                self._answered[request_id] = self.events.open_requests.pop(request_id)  # By a deadline, or elsewhere.
        if failure is not None:
            self.events.run_failed(failure)

    async def keep(self, arrivals: list[Arrival], unread: list[Owed]) -> None:
        """Store what the session had not taken when its run was stopped, and the outputs that nobody has read."""
        commands = [Command([each], only_takes=True) for each in arrivals]
        commands += [Command(only_takes=True, gives_back=unread)] if unread else []
        for command in commands:
            with suppress(AlreadyAnsweredError):
                run = await self.sessions.run(self.live.session.id, self.store, command, SilentEvents())
                if run.halt.failure is not None:
                    raise run.halt.failure.error

    def _take_back(self, arrival: Arrival) -> None:
        """A response that the session never took leaves its request open."""
        request_id = arrival.request_id if isinstance(arrival, Answer) else ""
        if request_id in self.live.session.requests and request_id in self._answered:
            self.events.open_requests[request_id] = self._answered.pop(request_id)

    @property
    def is_running(self) -> bool:
        return self.live.state == "running" or (self.feed is not None and self.feed.is_running)

    @property
    def status(self) -> RunStatus:
        if self.is_running:
            return RunStatus.Running
        if self.live.state == "closed" or self.outcome == "failed":
            return RunStatus.Ended
        if self.events.open_requests:
            return RunStatus.PendingRequests
        return RunStatus.NotStarted if self.outcome is None else RunStatus.Idle


def _in_dotnet_terms(error: Exception) -> Exception:
    from twinflow.checkpoints import ChangedGraphError
    from twinflow.dotnet._checkpoints import InvalidDataException

    return InvalidDataException(str(error)) if isinstance(error, ChangedGraphError) else error


class RunHandle(ABC):
    """Use it in `async with`, or call `DisposeAsync`, to end its session span when you are done."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    @property
    def SessionId(self) -> str:
        """The id of the run's session."""
        return self._driver.live.session.id

    @property
    def Outcome(self) -> Outcome | None:
        """How the last invocation ended: completed, waiting, stalled, cancelled or failed."""
        return None if self._driver.is_running else self._driver.outcome

    @property
    def Usage(self) -> TokenUsage:
        """The tokens of this run, up to its latest halt."""
        return self._driver.usage

    @property
    def SessionUsage(self) -> TokenUsage:
        """The tokens of the whole session, which may have begun in another run."""
        return self._driver.session_usage

    async def GetStatusAsync(self) -> RunStatus:
        """`Ended` after a failure too, although a run that had a store or an earlier halt can then be tried again."""
        return self._driver.status

    @property
    def IsCheckpointingEnabled(self) -> bool:
        """Whether the run was given a `CheckpointManager`."""
        return self._driver.manager is not None

    @property
    def Checkpoints(self) -> list[CheckpointInfo]:
        """Those that this run has saved, oldest first."""
        return list(self._driver.events.checkpoints)

    @property
    def LastCheckpoint(self) -> CheckpointInfo | None:
        """The last of `Checkpoints`, or None."""
        checkpoints = self._driver.events.checkpoints
        return checkpoints[-1] if checkpoints else None

    async def RestoreCheckpointAsync(self, checkpointInfo: CheckpointInfo) -> None:
        """Take this run back to a checkpoint. Its pending requests are raised again, and may be answered again."""
        driver = self._driver
        if driver.manager is None:
            raise InvalidOperationException("This run has no CheckpointManager. Pass one when you start it.")
        checkpoint = await driver.manager._load(checkpointInfo)
        await self._interrupt()
        if checkpoint.session_id != self.SessionId or driver.live.state == "closed":
            driver.sessions.close(driver.live)
            driver.open(checkpoint.session_id)
        driver.events.open_requests.clear()
        self._forget_unread()
        await self._go_on(Command(checkpoint=checkpoint, replay=True))

    def _forget_unread(self) -> None:
        """Drop the events of a timeline that a restore has left, unless they are kept as a record."""

    async def _begin(self, command: Command) -> None:
        """The first call. If it raises, the caller gets no handle."""
        try:
            await self._go_on(command)
        except BaseException:
            if self._driver.live.state != "running":
                self._driver.sessions.close(self._driver.live)
            raise

    @abstractmethod
    async def _go_on(self, command: Command) -> None: ...

    async def _interrupt(self) -> None:
        """Cancel the invocation in progress, if it is this handle's own task that runs it."""

    async def EndAsync(self) -> None:
        """End the session for good, in its store too. Its requests are cancelled, and its id starts afresh."""
        await self._let_go(end=True)

    async def DisposeAsync(self) -> None:
        """Let go of the run. A stored session lives on, with what it was sent and the outputs that are unread."""
        await self._let_go(end=False)

    async def _let_go(self, *, end: bool) -> None:
        await self._interrupt()
        driver = self._driver
        live = driver.live
        if end or live.state == "running":
            await driver.sessions.let_go(live, driver.store, end=end)
        else:
            driver.sessions.close(live)
        await live.reset_executors()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.DisposeAsync()
