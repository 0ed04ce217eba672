"""Where a call on a functional workflow differs from one on a graph."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from twinflow._core.call import Call
from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._core.turn import Turn
from twinflow._local.arrivals import Arrival, Command, Input
from twinflow._local.coercion import checked_response
from twinflow._local.engine import Engine
from twinflow._local.feed import Feed
from twinflow._local.invocation import Invocation
from twinflow._python.functional.executor import Rerun
from twinflow._python.result import WorkflowRunResult
from twinflow._python.runner import ResultEvents, RunCall, Runner

if TYPE_CHECKING:
    from twinflow._core.wire import Codec
    from twinflow.checkpoints import SessionStorage


class FunctionEngine(Engine):
    checkpointed_steps = 32
    """Each checkpoint holds all the steps before it, so later steps are saved as entries of the journal."""

    @cached_property
    def codec(self) -> Codec:
        """No handler's annotations name the classes of a function's requests and answers."""
        return self.open_codec


class FunctionRunner(Runner):
    def _events_for(self, call: RunCall, result: WorkflowRunResult, feed: Feed | None) -> ResultEvents:
        return _StepEvents(self, result, feed, call.with_statuses)

    async def _execute(
        self, call: RunCall, command: Command, result: WorkflowRunResult, feed: Feed | None
    ) -> Invocation:
        if call.responses or call.checkpoint_id is not None:
            command.convert, command.shows_requests = checked_answer, True
            command.compose = partial(_arrivals, command.arrivals)
        return await super()._execute(call, command, result, feed)

    async def _locate(self, call: RunCall, command: Command) -> tuple[str, SessionStorage | None]:
        if not call.responses or call.session_id is not None or call.checkpoint_id is not None:
            return await super()._locate(call, command)
        lookup, store, ids = self.sessions.lookup, self.store_of(call), list(call.responses)
        # Earlier answers come first, and their ids may since be pending elsewhere, so the two ends must agree.
        found = {each[0]: each for key in dict.fromkeys([ids[0], ids[-1]]) if (each := await lookup.find(key, store))}
        if len(found) > 1:
            raise ValueError("These responses span sessions. Name one, with workflow.session(id).run(responses=...).")
        if not found:
            error = await lookup.explain(ids[-1], store, None)
            raise ValueError(str(error)) if type(error) is RuntimeError else error
        return found.popitem()[1]


def checked_answer(request: Request, value: Any) -> Any:
    return None if value is None else checked_response(request.id, request.response_type, value)


def _arrivals(given: Sequence[Arrival], session: Session) -> Sequence[Arrival]:
    """Upstream forgets answers, so its callers give the earlier ones again. Those are passed over."""
    if not (given or session.has_work or session.requests):
        return [Input(Rerun())]
    return [each for each in given if isinstance(each, Input) or session.holds(each.request_id)] or given


class _StepEvents(ResultEvents):
    """The steps tell of themselves. The function's own turns, and the supersteps, have no events."""

    def step_started(self, session: Session) -> None: ...

    def step_completed(self, session: Session, turns: Sequence[Turn], checkpoint_id: str | None) -> None:
        if checkpoint_id is not None:
            self.checkpointed(checkpoint_id)

    def invoked(self, executor_id: str, value: Any) -> None: ...

    def completed(self, call: Call, result: Any) -> None: ...

    def failed(self, call: Call, error: Exception) -> None: ...
