"""Carries out one call of `run`: says which session it is for, and fills in the result."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from attrs import define

from twinflow._core.errors import SessionBusyError
from twinflow._core.messages import Request
from twinflow._core.shape import generated_name, is_generated
from twinflow._core.usage import TokenUsage
from twinflow._local.admission import NothingDue
from twinflow._local.arrivals import Answer, Command, Input, Withdrawal
from twinflow._local.coercion import checked_response
from twinflow._local.engine import Engine
from twinflow._local.feed import Feed
from twinflow._local.ids import new_hex_id
from twinflow._local.invocation import Invocation
from twinflow._local.live import LiveSession
from twinflow._local.sessions import Sessions
from twinflow._python.events import WorkflowEvent, WorkflowRunState
from twinflow._python.executor import Executor
from twinflow._python.result import WorkflowRunResult
from twinflow._python.sink import PythonEvents

if TYPE_CHECKING:
    from twinflow.checkpoints import CheckpointStorage, SessionStorage


@define(weakref_slot=False)
class RunCall:
    """The arguments of one call. `session_id` is set if it came through a session's handle."""

    session_id: str | None
    storage: CheckpointStorage | None
    checkpoint_id: str | None = None
    message: Any = None
    responses: Mapping[str, Any] | None = None
    replay: bool = False
    with_statuses: bool = False
    arguments: Mapping[str, Any] | None = None

    def set_arguments(self, given: Mapping[str, Any]) -> None:
        self.arguments = {name: value for name, value in given.items() if value is not None}


class Runner:
    status = WorkflowRunState.IDLE
    last_checkpoint_id: str | None = None

    def __init__(self, engine: Engine, executors: Mapping[str, Executor], storage: CheckpointStorage | None) -> None:
        self.sessions = Sessions(engine)
        self._engine = engine
        self._executors = executors
        self._storage = storage

    @cached_property
    def _may_ask(self) -> bool:
        return any(executor._twinflow_protocol().asks for executor in self._executors.values())

    async def run(self, call: RunCall, result: WorkflowRunResult, feed: Feed | None = None) -> WorkflowRunResult:
        only_work = None
        if result.session_id and result.checkpoint_id and feed is not None:  # A stream that was left, and is read on.
            call = RunCall(result.session_id, call.storage, with_statuses=call.with_statuses, arguments=call.arguments)
            if not (only_work := feed.left_work):
                return result
        command = Command(arguments=call.arguments, replay=call.replay, convert=_converted, only_work=only_work)
        if call.message is not None:
            command.arrivals = (Input(call.message),)
        elif call.responses:
            command.arrivals = [Answer(key, value) for key, value in call.responses.items()]
        await self._execute(call, command, result, feed)
        return result

    async def withdraw(self, request_ids: Sequence[str], call: RunCall) -> WorkflowRunResult:
        result, left = WorkflowRunResult(), dict.fromkeys(request_ids)
        names_session = call.session_id is not None or call.checkpoint_id is not None
        while left:
            first = next(iter(left))
            if names_session or await self.sessions.lookup.find(first, self.store_of(call)):
                command = Command([Withdrawal(key) for key in left], arguments=call.arguments)
                for key in getattr(await self._execute(call, command, result, None), "settled", ()):
                    left.pop(key, None)
            left = {} if names_session else {key: None for key in left if key != first}
        if not result.session_id:
            result._status_events.append(WorkflowEvent.status(WorkflowRunState.IDLE))
        return result

    async def sweep_one(self, call: RunCall, session_id: str, command: Command) -> WorkflowRunResult:
        result, command.arguments = WorkflowRunResult(), call.arguments
        try:
            await self._execute(RunCall(session_id, call.storage), command, result, None)
        except Exception as error:
            if not result.session_id and isinstance(error, NothingDue | SessionBusyError):
                raise
            result.session_id, result.outcome, result.error = session_id, "failed", error
            # The outputs of a failed run are still owed, and go to whoever gets it past the failure.
            result[:] = [event for event in result if event.type not in ("output", "intermediate", "request_info")]
        return result

    async def usage(self, call: RunCall, session_id: str) -> TokenUsage:
        if (store := await self.store_of_session(call, session_id)) is None:
            live = self.sessions.find_unstored(session_id)
            return TokenUsage(None if live is None else live.session.usage)
        from twinflow._local.stored import read_latest

        stored = await store.read_session(self._engine.name, session_id)
        await LiveSession(self._engine, session_id).make_actors()  # A factory declares its types once it is called.
        return TokenUsage(read_latest(self._engine.for_store(store), session_id, stored).usage)

    async def let_go(self, call: RunCall, *, end: bool) -> None:
        assert call.session_id is not None
        await self.sessions.let_go(call.session_id, await self.store_of_session(call, call.session_id), end=end)

    def _events_for(self, call: RunCall, result: WorkflowRunResult, feed: Feed | None) -> ResultEvents:
        return ResultEvents(self, result, feed, call.with_statuses)

    async def _execute(
        self, call: RunCall, command: Command, result: WorkflowRunResult, feed: Feed | None
    ) -> Invocation:
        events = self._events_for(call, result, feed)
        try:
            if call.message is not None and call.session_id is None and call.storage is None:
                live = LiveSession(self._engine, new_hex_id())
                result.session_id, command.may_be_left = live.session.id, feed is not None and self._may_ask
                invocation = await self.sessions.start(live, command, events, feed)
            else:
                session_id, store = await self._locate(call, command)
                named = call.session_id is not None and (call.message is not None or call.checkpoint_id is not None)
                events.session_id = session_id
                invocation = await self.sessions.run(session_id, store, command, events, feed, named=named)
        except CancelledError:
            result.outcome, self.status = "cancelled", WorkflowRunState.CANCELLED
            raise
        finally:
            if feed is not None:
                feed.detach()
        halt = invocation.halt
        if invocation.checkpoint_id is not None:
            events.checkpointed(invocation.checkpoint_id)
        result.outcome = halt.outcome
        if invocation.session.usage:
            result.usage += TokenUsage(invocation.usage)
            result.session_usage = TokenUsage(invocation.session.usage)
        events.run_halted(halt)
        if halt.failure is not None:
            raise halt.failure.error
        return invocation

    async def _locate(self, call: RunCall, command: Command) -> tuple[str, SessionStorage | None]:
        store = self.store_of(call)
        if call.checkpoint_id is not None:
            return await self._load(call, command), store
        if call.message is not None:
            command.is_first = call.session_id is None
            return call.session_id or new_hex_id(), store
        if call.session_id is not None:
            return call.session_id, await self.store_of_session(call, call.session_id)
        first = command.arrivals[0]
        assert not isinstance(first, Input)
        found = await self.sessions.lookup.find(first.request_id, store)
        if found is not None:
            return found
        if store is not None and self._engine.identity:
            # Format 1.0 files an unnamed workflow under a hash of its agents' ids, and not of their places.
            former = generated_name(self._engine.graph.signature)
            for record in await store.find_sessions(first.request_id, workflow_name=former):
                command.checkpoint = await store.load(record.checkpoint_id or "")
                return record.id, store
        raise await self.sessions.lookup.explain(first.request_id, store, None)

    async def _load(self, call: RunCall, command: Command) -> str:
        store = self.store_of(call)
        if store is None or call.checkpoint_id is None:
            raise ValueError("A checkpoint_id needs a store. Pass checkpoint_storage here or to the builder.")
        checkpoint = command.checkpoint = await store.load(call.checkpoint_id)
        if checkpoint.session.get("by_hand"):
            raise ValueError(f"Checkpoint {call.checkpoint_id!r} was made by hand, and holds no session to resume.")
        names = checkpoint.workflow_name, self._engine.name
        if names[0] != names[1] and not any(map(is_generated, names)):
            raise ValueError(
                f"Checkpoint {call.checkpoint_id!r} belongs to the workflow {names[0]!r}, not {names[1]!r}."
            )
        if call.session_id not in (None, checkpoint.session_id):
            raise ValueError(
                f"Checkpoint {call.checkpoint_id!r} belongs to session {checkpoint.session_id!r}, not "
                f"{call.session_id!r}. Resume it through the workflow, or that session."
            )
        return checkpoint.session_id

    def store_of(self, call: RunCall) -> SessionStorage | None:
        if call.storage is None:
            return None
        from twinflow.checkpoints import session_storage

        store = session_storage(call.storage)
        if self._storage is None:
            self.sessions.lookup.note_store(store)
        return store

    async def store_of_session(self, call: RunCall, session_id: str) -> SessionStorage | None:
        if call.storage is not None or self.sessions.find_unstored(session_id):
            return self.store_of(call)
        return await self.sessions.lookup.store_of(session_id)


def _converted(request: Request, value: Any) -> Any:
    return checked_response(request.id, request.response_type, value)


class ResultEvents(PythonEvents):
    """An awaited result gets every event but the lifecycle's. A stream gets all, and its result only a few."""

    session_id: str | None = None

    def __init__(self, runner: Runner, result: WorkflowRunResult, feed: Feed | None, with_statuses: bool) -> None:
        self._runner = runner
        self._result = result
        self._feed = feed
        self._with_statuses = with_statuses
        self.graph = runner._engine.graph
        if feed is None:
            self.emit = result.append
        else:
            feed.attach(self)

    def emit_result(self, event: WorkflowEvent[Any]) -> None:
        self.emit(event)
        if self._feed is not None:
            self._result.append(event)

    def emit_lifecycle(self, event: WorkflowEvent[Any]) -> None:
        if event.state is not None:
            self._runner.status = event.state
            self._result._status_events.append(event)
            if self._with_statuses:
                self._result.append(event)
        if self._feed is not None:
            self.emit(event)

    def run_started(self) -> None:
        self._result.session_id = self.session_id or self._result.session_id
        super().run_started()

    def checkpointed(self, checkpoint_id: str) -> None:
        self._result.checkpoint_id = self._runner.last_checkpoint_id = checkpoint_id
