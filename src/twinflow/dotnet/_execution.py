"""Starts and resumes runs in this process."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from twinflow._core.validation import check_session_id
from twinflow._local.arrivals import Command
from twinflow._local.sessions import Sessions
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import CheckpointInfo
from twinflow.dotnet._handle import Driver, RunHandle
from twinflow.dotnet._run import Run
from twinflow.dotnet._streaming import StreamingRun
from twinflow.dotnet._turn_token import opening_inputs
from twinflow.dotnet._workflow import Workflow

if TYPE_CHECKING:
    from twinflow.dotnet._checkpoints import CheckpointManager

HandleT = TypeVar("HandleT", bound=RunHandle)


class Starting(Coroutine[Any, Any, HandleT], Generic[HandleT]):
    """Await it for the run, or use it in `async with`, which stands for C#'s `await using ... = await`."""

    __slots__ = ("_coroutine", "_run")

    def __init__(self, coroutine: Coroutine[Any, Any, HandleT]) -> None:
        self._coroutine = coroutine

    def __await__(self) -> Generator[Any, None, HandleT]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *arguments: Any) -> Any:
        return self._coroutine.throw(*arguments)

    def close(self) -> None:
        self._coroutine.close()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(f"This run has no {name} yet. Await it, or use it in `async with`, to start it.")

    async def __aenter__(self) -> HandleT:
        self._run = await self._coroutine
        return self._run

    async def __aexit__(self, *exception: object) -> None:
        await self._run.DisposeAsync()


class InProcessExecutionEnvironment:
    """A way to run workflows in this process. `InProcessExecution` has the ready-made ones."""

    def __init__(self, *, lockstep: bool = False, manager: CheckpointManager | None = None) -> None:
        self._lockstep = lockstep
        self._manager = manager

    def WithCheckpointing(self, checkpointManager: CheckpointManager | None) -> InProcessExecutionEnvironment:
        """An environment like this one, whose runs save their checkpoints with that manager."""
        return InProcessExecutionEnvironment(lockstep=self._lockstep, manager=checkpointManager)

    def RunAsync(
        self,
        workflow: Workflow,
        input: object,
        checkpointManager: CheckpointManager | str | None = None,
        sessionId: str | None = None,
    ) -> Starting[Run]:
        """Run to the first halt. Await it, or use it in `async with`, which disposes of the run.

        Args:
            workflow: A built workflow of `twinflow.dotnet`.
            input: The message for the start executor.
            checkpointManager: Where to save the session. As in C#, the session's id may come here instead.
            sessionId: Random by default. If the manager has a session of this id, the input goes to that.

        Raises:
            TypeError: The start executor cannot take the input.

        Example:
            ```python
            async with InProcessExecution.RunAsync(workflow, "hello") as run:
                outputs = [event.Data for event in run.NewEvents if isinstance(event, WorkflowOutputEvent)]
            ```
        """
        return Starting(self._start(Run, workflow, [input], checkpointManager, sessionId))

    def RunStreamingAsync(
        self,
        workflow: Workflow,
        input: object,
        checkpointManager: CheckpointManager | str | None = None,
        sessionId: str | None = None,
    ) -> Starting[StreamingRun]:
        """Start a run whose events can be watched as they happen. The arguments are those of `RunAsync`."""
        return Starting(self._start(self._streaming_run, workflow, [input], checkpointManager, sessionId))

    def OpenStreamingAsync(
        self, workflow: Workflow, checkpointManager: CheckpointManager | str | None = None, sessionId: str | None = None
    ) -> Starting[StreamingRun]:
        """A run with no input yet. Give it one with `TrySendMessageAsync`."""
        return Starting(self._start(self._streaming_run, workflow, [], checkpointManager, sessionId))

    def ResumeAsync(
        self, workflow: Workflow, fromCheckpoint: CheckpointInfo, checkpointManager: CheckpointManager | None = None
    ) -> Starting[Run]:
        """Go on from a checkpoint, and run to the next halt. Its pending requests are raised again.

        Raises:
            InvalidDataException: The checkpoint was saved by a workflow with another graph.
            SessionBusyError: The session is running.
        """
        return Starting(self._resume(Run, workflow, fromCheckpoint, checkpointManager))

    def ResumeStreamingAsync(
        self, workflow: Workflow, fromCheckpoint: CheckpointInfo, checkpointManager: CheckpointManager | None = None
    ) -> Starting[StreamingRun]:
        """As `ResumeAsync`, for a run whose events are watched as they happen."""
        return Starting(self._resume(self._streaming_run, workflow, fromCheckpoint, checkpointManager))

    def ResumeSessionAsync(
        self, workflow: Workflow, sessionId: str, checkpointManager: CheckpointManager | None = None
    ) -> Starting[Run]:
        """Go on from a stored session's latest state: finish what is left, and raise its pending requests again.

        Unlike resuming from a checkpoint, this waits for another runner and never goes back in time.

        Raises:
            InvalidOperationException: The store has no session of that id for this workflow.
        """
        return Starting(self._resume_session(workflow, sessionId, checkpointManager))

    async def _resume_session(self, workflow: Workflow, session_id: str, manager: CheckpointManager | None) -> Run:
        driver = Driver(_sessions_of(workflow), self._required(manager), check_session_id(session_id))
        assert driver.store is not None
        if (await driver.store.read_session(name := driver.sessions.engine.name, session_id)).record is None:
            raise InvalidOperationException(f"The store has no session {session_id!r} of the workflow {name!r}.")
        run = Run(driver)
        await run._begin(Command(shows_requests=True))
        return run

    def _streaming_run(self, driver: Driver) -> StreamingRun:
        return StreamingRun(driver, lockstep=self._lockstep)

    async def _start(
        self,
        make: Callable[[Driver], HandleT],
        workflow: Workflow,
        inputs: list[object],
        manager: CheckpointManager | str | None,
        session_id: str | None,
    ) -> HandleT:
        if isinstance(manager, str):  # C# has overloads with no manager.
            if session_id is not None:
                raise TypeError(f"Both {manager!r} and {session_id!r} were given as the session's id.")
            manager, session_id = None, manager
        driver = Driver(_sessions_of(workflow), self._checked(manager), session_id)
        live = driver.live
        if not live.has_actors:
            await live.make_actors()
        run = make(driver)
        if inputs:
            if isinstance(run, Run):
                inputs = opening_inputs(live.describer(live.engine.graph.start), inputs[0])
            await run._begin(Command([driver.check(item) for item in inputs]))
        else:
            live.observer = live.engine.telemetry.open_session(live.engine.graph, live.session.id, False)
        return run

    async def _resume(
        self,
        make: Callable[[Driver], HandleT],
        workflow: Workflow,
        info: CheckpointInfo,
        manager: CheckpointManager | None,
    ) -> HandleT:
        manager = self._required(manager)
        checkpoint = await manager._load(info)
        run = make(Driver(_sessions_of(workflow), manager, checkpoint.session_id))
        await run._begin(Command(checkpoint=checkpoint))
        return run

    def _required(self, manager: CheckpointManager | None) -> CheckpointManager:
        if (manager := self._checked(manager)) is None:
            raise ValueError("Resuming needs the CheckpointManager that holds the checkpoint. Pass it.")
        return manager

    def _checked(self, manager: CheckpointManager | None) -> CheckpointManager | None:
        if manager is not None and not hasattr(manager, "_storage"):
            raise TypeError(
                f"Expected a CheckpointManager, but got {manager!r}. Wrap a store in CheckpointManager.CreateJson."
            )
        return manager or self._manager


def _sessions_of(workflow: Workflow) -> Sessions:
    if not isinstance(workflow, Workflow):
        raise TypeError(f"Expected the result of twinflow.dotnet's WorkflowBuilder.Build(), but got {workflow!r}.")
    return workflow._sessions


class InProcessExecution:
    """Runs workflows in this process. Its methods are those of the `InProcessExecutionEnvironment` `Default`.

    `OffThread` and `Concurrent` are that same environment. Runs may overlap in it, and in `Lockstep`.
    """

    Default: ClassVar = InProcessExecutionEnvironment()
    OffThread: ClassVar = Default
    Concurrent: ClassVar = Default
    Lockstep: ClassVar = InProcessExecutionEnvironment(lockstep=True)
    """A streaming run takes a superstep only when its watcher has read the last one's events."""

    RunAsync = staticmethod(Default.RunAsync)
    RunStreamingAsync = staticmethod(Default.RunStreamingAsync)
    OpenStreamingAsync = staticmethod(Default.OpenStreamingAsync)
    ResumeAsync = staticmethod(Default.ResumeAsync)
    ResumeStreamingAsync = staticmethod(Default.ResumeStreamingAsync)
    ResumeSessionAsync = staticmethod(Default.ResumeSessionAsync)
