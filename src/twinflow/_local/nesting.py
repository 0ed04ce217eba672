"""A workflow as one executor of another. It runs until it halts, inside a turn of its parent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from twinflow._core.actor import Actor
from twinflow._core.call import Call
from twinflow._core.events import EventSink
from twinflow._core.findings import Stall
from twinflow._core.messages import Request
from twinflow._core.recovery import can_reopen
from twinflow._core.session_wire import SessionWire
from twinflow._local.admission import Plan
from twinflow._local.arrivals import Arrival, Command
from twinflow._local.engine import Engine
from twinflow._local.invocation import Invocation
from twinflow._local.live import LiveSession
from twinflow._local.resumable import Resumable

_NESTED = Command()


class SubWorkflow(Actor):
    """Made for each session of the parent, whose `children` hold this one's session.

    If the parent's turn is played again, the child goes on from where it was, and tells again of what it had output.
    """

    has_checkpoint_hooks = True

    def __init__(self, engine: Engine, session_id: str) -> None:
        self.child = LiveSession(engine, session_id)

    async def run_child(self, call: Call, events: EventSink, arrivals: Sequence[Arrival]) -> None:
        """Raises what the child failed with."""
        child, stage = self.child, call.stage
        session, unfinished = child.session, child.session.unfinished
        if isinstance(stage, Invocation):
            stage.session.children[call.turn.executor_id] = session
        is_taken = unfinished is not None and call.number < unfinished.calls
        plan = Plan([] if is_taken else list(arrivals), retells=is_taken)
        if unfinished is not None and call.number < unfinished.calls - 1:
            Resumable(child, _NESTED, events, parent=call).retell(set())
            return
        kind = Resumable if stage.is_resumable or stage.is_saved else Invocation
        while True:
            halt = await kind(child, _NESTED, events, parent=call).execute(plan)
            if halt.failure is not None:
                child.end_observation()
                raise halt.failure.error
            if not session.halt_requested:
                break
            call.turn.more().halts = True
            if not session.has_work:
                break
            plan = Plan([], retells=False)
        # A later message may still fill the child's join or answer its request, so the parent's halt reports these.
        unanswered = [Stall(request.executor_id, ()) for request in session.requests.values()]
        call.turn.more().stalls = tuple(stall.inside(call.turn.executor_id) for stall in (*halt.stalls, *unanswered))

    def is_own_failure(self, request_id: str) -> bool:
        return can_reopen(self.child.session, request_id)

    async def save(self, call: Call) -> Any:
        """For a host that keeps no sessions of sub-workflows itself."""
        return self._wire(call).dump_session(self.child.session, owed_from=None)

    async def restore(self, snapshot: Any, call: Call) -> None:
        await self.child.make_actors()
        self.child.replace(self._wire(call).load_session(snapshot))

    def _wire(self, call: Call) -> SessionWire:
        return SessionWire(self.child.engine.graph, call.stage.codec, call.stage.open_codec)

    def forget(self, request_id: str) -> None:
        request = self.child.session.requests.pop(request_id, None)
        if request is not None:
            self.child.actors[request.executor_id].forget(request_id)

    def close(self) -> None:
        self.child.release()


def refuse_deadline(request: Request, call: Call) -> None:
    """For a sub-workflow's request that leaves as a message, which the parent may answer in any way or never."""
    if request.deadline is not None:
        raise ValueError(
            f"A request of {request.executor_id!r} has a deadline, but leaves {call.turn.executor_id!r} as a message. "
            "Give the deadline to the parent's own request or port, or use propagate_request=True."
        )
