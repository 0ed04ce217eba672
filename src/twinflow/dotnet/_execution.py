"""Starts and resumes runs in this process."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from twinflow._core.session import Session
from twinflow._core.validation import check_session_id
from twinflow._local.engine import Engine
from twinflow._local.ids import new_hex_id
from twinflow._local.live import LiveSession
from twinflow.dotnet._events import CheckpointInfo
from twinflow.dotnet._handle import RunHandle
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
    def __init__(self, *, lockstep: bool = False, manager: CheckpointManager | None = None) -> None:
        self._lockstep = lockstep
        self._manager = manager

    def WithCheckpointing(self, checkpointManager: CheckpointManager | None) -> InProcessExecutionEnvironment:
        return InProcessExecutionEnvironment(lockstep=self._lockstep, manager=checkpointManager)

    def RunAsync(
        self,
        workflow: Workflow,
        input: object,
        checkpointManager: CheckpointManager | None = None,
        sessionId: str | None = None,
    ) -> Starting[Run]:
        """Run to the first halt."""
        return Starting(self._start(Run, workflow, [input], checkpointManager, sessionId))

    def RunStreamingAsync(
        self,
        workflow: Workflow,
        input: object,
        checkpointManager: CheckpointManager | None = None,
        sessionId: str | None = None,
    ) -> Starting[StreamingRun]:
        return Starting(self._start(self._streaming_run, workflow, [input], checkpointManager, sessionId))

    def OpenStreamingAsync(
        self, workflow: Workflow, checkpointManager: CheckpointManager | None = None, sessionId: str | None = None
    ) -> Starting[StreamingRun]:
        """A run with no input yet. Give it one with `TrySendMessageAsync`."""
        return Starting(self._start(self._streaming_run, workflow, [], checkpointManager, sessionId))

    def ResumeAsync(
        self, workflow: Workflow, fromCheckpoint: CheckpointInfo, checkpointManager: CheckpointManager | None = None
    ) -> Starting[Run]:
        return Starting(self._resume(Run, workflow, fromCheckpoint, checkpointManager))

    def ResumeStreamingAsync(
        self, workflow: Workflow, fromCheckpoint: CheckpointInfo, checkpointManager: CheckpointManager | None = None
    ) -> Starting[StreamingRun]:
        return Starting(self._resume(self._streaming_run, workflow, fromCheckpoint, checkpointManager))

    def _streaming_run(self, live: LiveSession, manager: CheckpointManager | None) -> StreamingRun:
        return StreamingRun(live, manager, lockstep=self._lockstep)

    async def _start(
        self,
        make: MakeHandle[HandleT],
        workflow: Workflow,
        inputs: list[object],
        manager: CheckpointManager | None,
        session_id: str | None,
    ) -> HandleT:
        engine, manager = _engine_of(workflow), self._checked(manager)
        session = Session(engine.graph, new_hex_id() if session_id is None else check_session_id(session_id))
        live = LiveSession(engine, session, kept_open=True)
        actors = live.actors or await live.make_actors()
        if manager is not None:
            manager._attach(live)
        run = make(live, manager)
        if inputs:
            if isinstance(run, Run):
                inputs = opening_inputs(actors[engine.graph.start], inputs[0])
            await run._go_on([run._driver.check(item) for item in inputs])
        else:
            live.begin_observation(nested=False)
        return run

    async def _resume(
        self,
        make: MakeHandle[HandleT],
        workflow: Workflow,
        checkpoint: CheckpointInfo,
        manager: CheckpointManager | None,
    ) -> HandleT:
        manager = self._checked(manager)
        if manager is None:
            raise ValueError("Resuming needs the CheckpointManager that holds the checkpoint. Pass it.")
        run = make(await manager._revive(_engine_of(workflow), checkpoint, replay=False), manager)
        await run._go_on([])
        return run

    def _checked(self, manager: CheckpointManager | None) -> CheckpointManager | None:
        if manager is not None and not hasattr(manager, "_attach"):
            raise TypeError(
                f"Expected a CheckpointManager, but got {manager!r}. Wrap a store in CheckpointManager.CreateJson, "
                "and pass a session's id as sessionId=."
            )
        return manager or self._manager


MakeHandle = Callable[[LiveSession, "CheckpointManager | None"], HandleT]


def _engine_of(workflow: Workflow) -> Engine:
    if not isinstance(workflow, Workflow):
        raise TypeError(f"Expected the result of twinflow.dotnet's WorkflowBuilder.Build(), but got {workflow!r}.")
    return workflow._engine


class InProcessExecution:
    """The environments, and the methods of the default one. Runs may overlap in any of them."""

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
