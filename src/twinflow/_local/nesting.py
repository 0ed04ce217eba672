"""A workflow as one executor of another. It runs until it halts, inside its host's turn."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from twinflow._core.actor import Actor
from twinflow._core.call import Call
from twinflow._core.events import EventSink
from twinflow._core.findings import Stall
from twinflow._core.session import Session
from twinflow._core.wire import Wire
from twinflow._local.arrivals import Answer, Arrival
from twinflow._local.engine import Engine
from twinflow._local.fields import save_fields
from twinflow._local.live import LiveSession
from twinflow._local.run import Run


class SubWorkflow(Actor):
    """Made for each session of the parent. The child's whole session is this executor's snapshot."""

    has_saved_fields = True

    def __init__(self, engine: Engine, session_id: str) -> None:
        self.child = LiveSession(engine, Session(engine.graph, session_id), kept_open=True)
        self._last_run: Run | None = None

    async def run_child(self, call: Call, events: EventSink, arrivals: Sequence[Arrival]) -> None:
        """Raises what the child failed with."""
        pending = self.child.session.requests
        answered = [pending[a.request_id] for a in arrivals if isinstance(a, Answer) and a.request_id in pending]
        while True:
            run = self._last_run = Run(self.child, events, host=call)
            run.run_arguments = call.stage.run_arguments
            try:
                halt = await run.execute(arrivals)
            except asyncio.CancelledError:
                # The parent may keep the interrupted answer and deliver it again.
                pending.update((request.id, request) for request in answered)
                raise
            if halt.failure is not None:
                raise halt.failure.error
            if not self.child.session.halt_requested:
                break
            call.turn.more().halts = True
            if not self.child.session.has_work:
                break
            arrivals = ()
        # A later message may still fill the child's join or answer its request, so the parent's halt reports these.
        unanswered = [Stall(request.executor_id, ()) for request in self.child.session.requests.values()]
        call.turn.more().stalls = tuple(stall.inside(call.turn.executor_id) for stall in (*halt.stalls, *unanswered))

    async def save(self, call: Call) -> Any:
        child, seats = self.child, self.child.engine.seats
        if self._last_run is not None:
            # The exclusive executors were saved when the child halted, and may serve another session by now.
            actors = self._last_run.actors.items()
            await save_fields(self._last_run, [k for k, a in actors if a.has_saved_fields and k not in seats])
        elif not child.was_loaded:
            return None
        return Wire(child.engine.graph, call.stage.codec).dump_session(child.session)

    async def restore(self, snapshot: Any, call: Call) -> None:
        engine = self.child.engine
        self.child.close()
        self.child = LiveSession(engine, Wire(engine.graph, call.stage.codec).load_session(snapshot), kept_open=True)
        self.child.was_loaded = True
        await self.child.make_actors()
        self._last_run = None

    def forget(self, request_id: str) -> None:
        request = self.child.session.requests.pop(request_id, None)
        if request is not None and self.child.actors is not None:
            self.child.actors[request.executor_id].forget(request_id)

    def close(self) -> None:
        self.child.close()
