"""Carries out one call of `run`: finds its session, runs it, and fills in the result."""

from __future__ import annotations

from asyncio import CancelledError
from collections.abc import Coroutine, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from attrs import define

from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._local.arrivals import Answer, Arrival, Input, Withdrawal
from twinflow._local.engine import Engine
from twinflow._local.feed import Feed
from twinflow._local.ids import new_hex_id
from twinflow._local.live import LiveSession
from twinflow._local.run import Run
from twinflow._python.events import WorkflowEvent, WorkflowRunState
from twinflow._python.responses import checked_response
from twinflow._python.result import WorkflowRunResult
from twinflow._python.sessions import Sessions
from twinflow._python.sink import PythonEvents

if TYPE_CHECKING:
    from twinflow.checkpoints import CheckpointStorage


@define(weakref_slot=False)
class Order:
    """The arguments of one call. `session_id` is set if it came through a session's handle."""

    session_id: str | None
    storage: CheckpointStorage | None
    message: Any = None
    responses: Mapping[str, Any] | None = None
    checkpoint_id: str | None = None
    replay: bool = False
    include_status_events: bool = False
    run_arguments: Mapping[str, Any] | None = None


class Runner:
    status = WorkflowRunState.IDLE
    last_checkpoint_id: str | None = None

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @cached_property
    def sessions(self) -> Sessions:
        return Sessions(self.engine)

    def run(
        self, order: Order, result: WorkflowRunResult, feed: Feed | None = None
    ) -> Coroutine[Any, Any, WorkflowRunResult]:
        if order.message is None:
            return self._continue(order, result, feed)
        if order.session_id is not None:
            return self._add_input(order.session_id, order, result, feed)
        live = LiveSession(self.engine, Session(self.engine.graph, new_hex_id()), kept_open=False)
        return self._execute(live, [Input(order.message)], order, result, feed)

    async def _add_input(
        self, session_id: str, order: Order, result: WorkflowRunResult, feed: Feed | None
    ) -> WorkflowRunResult:
        if order.storage is not None:
            await self.sessions.recall_if_waiting(session_id, order.storage)
        by_id = self.sessions.by_id
        if session_id not in by_id:
            by_id[session_id] = LiveSession(self.engine, Session(self.engine.graph, session_id), kept_open=True)
        by_id[session_id].kept_open = True
        return await self._execute(by_id[session_id], [Input(order.message)], order, result, feed)

    async def _continue(self, order: Order, result: WorkflowRunResult, feed: Feed | None) -> WorkflowRunResult:
        resumed = await self._resumed(order)
        try:
            live, answers = await self._answers(resumed, order.responses or {}, order)
            return await self._execute(live, answers, order, result, feed)
        except Exception:
            # The store has all that this session holds, and knows better whether it is still wanted.
            if resumed is not None and resumed.running is None and not resumed.kept_open:
                self.sessions.close(resumed)
            raise

    async def withdraw(self, request_ids: Sequence[str], order: Order) -> WorkflowRunResult:
        resumed = await self._resumed(order)
        only = order.session_id if resumed is None else resumed.session.id
        by_session: dict[LiveSession, list[Arrival]] = {}
        for request_id in dict.fromkeys(request_ids):
            if (live := await self.sessions.holder(request_id, order.storage, only)) is not None:
                by_session.setdefault(live, []).append(Withdrawal(request_id))
        result = WorkflowRunResult((), [] if by_session else [WorkflowEvent.status(WorkflowRunState.IDLE)])
        for live, withdrawals in by_session.items():
            await self._execute(live, withdrawals, order, result, None)
        return result

    async def _resumed(self, order: Order) -> LiveSession | None:
        if order.checkpoint_id is None:
            return None
        if order.storage is None:
            raise ValueError("A checkpoint_id needs a store. Pass checkpoint_storage here or to the builder.")
        checkpoint = await order.storage.load(order.checkpoint_id)
        if order.session_id not in (None, checkpoint.session_id):
            raise ValueError(
                f"Checkpoint {order.checkpoint_id!r} belongs to session {checkpoint.session_id!r}, not "
                f"{order.session_id!r}. Resume it through the workflow, or that session."
            )
        kept_open = order.session_id is not None
        return await self.sessions.load(order.storage, checkpoint, kept_open=kept_open, replay=order.replay)

    async def _answers(
        self, resumed: LiveSession | None, responses: Mapping[str, Any], order: Order
    ) -> tuple[LiveSession, list[Arrival]]:
        live = resumed
        answers: list[Arrival] = []
        for request_id, value in responses.items():
            holder = resumed or await self.sessions.holder(request_id, order.storage, order.session_id)
            if holder is None or request_id not in holder.session.requests:
                raise self._not_pending(request_id, holder)
            if live is not None and holder is not live:
                raise ValueError(
                    f"These responses span the sessions {live.session.id!r} and {holder.session.id!r}. "
                    "Answer each on its own, with workflow.session(id).run(responses=...)."
                )
            live = holder
            response_type = live.session.requests[request_id].response_type
            answers.append(Answer(request_id, checked_response(request_id, response_type, value)))
        assert live is not None
        return live, answers

    def _not_pending(self, request_id: str, resumed: LiveSession | None) -> Exception:
        if self.sessions.has_pending_requests if resumed is None else resumed.session.requests:
            return ValueError(f"No request with the id {request_id!r} is pending. Check the id, and answer it once.")
        return RuntimeError(
            f"Cannot answer {request_id!r}: there are no pending requests. It may have been answered or cancelled. "
            "If it was made in another process, pass the checkpoint_storage that holds it."
        )

    async def _execute(
        self, live: LiveSession, arrivals: Sequence[Arrival], order: Order, result: WorkflowRunResult, feed: Feed | None
    ) -> WorkflowRunResult:
        if order.storage is not None and (live.checkpointer is None or live.checkpointer.storage is not order.storage):
            from twinflow._local.checkpointing import Checkpointer

            live.checkpointer = Checkpointer(order.storage, saves_input=True)
        events = _ResultEvents(self, live, result, feed, order.include_status_events)
        run = Run(live, events, feed)
        if live.running is None and (order.run_arguments or order.message is not None):
            live.run_arguments = order.run_arguments
        run.streaming, run.run_arguments = feed is not None, order.run_arguments or live.run_arguments
        result.session_id = live.session.id
        try:
            halt = await run.execute(arrivals)
        except CancelledError:
            result.outcome, self.status = "cancelled", WorkflowRunState.CANCELLED
            raise
        finally:
            if feed is not None:
                feed.detach()
            if run.checkpoint_id is not None:
                events.checkpointed(run.checkpoint_id)
            if events.has_asked or order.message is None or order.session_id is not None:
                self.sessions.after_run(live, (a.request_id for a in arrivals if not isinstance(a, Input)))
        result.outcome = halt.outcome
        events.run_halted(halt)
        if halt.failure is not None:
            raise halt.failure.error
        return result


class _ResultEvents(PythonEvents):
    """An awaited result gets every event but the lifecycle's. A stream gets all, and its result only a few."""

    def __init__(
        self, runner: Runner, live: LiveSession, result: WorkflowRunResult, feed: Feed | None, with_statuses: bool
    ) -> None:
        self._runner = runner
        self._live = live
        self._result = result
        self._feed = feed
        self._with_statuses = with_statuses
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

    def checkpointed(self, checkpoint_id: str) -> None:
        self._result.checkpoint_id = self._runner.last_checkpoint_id = checkpoint_id

    def requested(self, request: Request) -> None:
        self._runner.sessions.note_request(self._live, request.id)
        super().requested(request)
