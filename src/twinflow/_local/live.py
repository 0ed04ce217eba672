"""A session in this process: its state, its executors and its observer."""

from __future__ import annotations

from collections.abc import Mapping
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from twinflow._core.actor import Actor
from twinflow._core.errors import WorkflowException
from twinflow._core.observer import SessionObserver
from twinflow._core.session import Session
from twinflow._local.arrivals import Arrival
from twinflow._local.engine import Engine
from twinflow._local.seats import Tenant

if TYPE_CHECKING:
    from twinflow._local.checkpointing import Checkpointer
    from twinflow._local.run import Run


class LiveSession:
    """Unless it is `kept_open`, it ends when a run leaves it with no pending request."""

    def __init__(self, engine: Engine, session: Session, *, kept_open: bool) -> None:
        self.engine = engine
        self.session = session
        self.kept_open = kept_open
        self.tenant = Tenant()
        self.actors: Mapping[str, Actor] | None = None if engine.made_per_session else engine.actors
        self.initialized: set[str] = set()
        self.arrivals: list[Arrival] = []
        self.checkpointer: Checkpointer | None = None
        self.observer: SessionObserver | None = None
        self.running: Run | None = None
        self.run_arguments: Mapping[str, Any] | None = None
        """What the caller last passed for the agents. It holds for the answers to their requests too."""
        self.was_loaded = False
        """It came from a checkpoint, and its executors have yet to get their fields back."""
        self.is_returning = False
        """It has yet to take the place, on the seats, of the session that it was before it was stored."""
        self.is_closed = False

    def __del__(self) -> None:
        # A run that nobody disposed, or a waiting session whose workflow is gone.
        if not self.is_closed:
            self._leave_seats()
            self.end_observation()

    def _leave_seats(self) -> None:
        if self.is_returning:
            return
        stored_as = None if self.checkpointer is None else self.session.id
        self.tenant.leave(stored_as, is_waiting=bool(self.session.requests))

    async def make_actors(self) -> Mapping[str, Actor]:
        if self.actors is None:
            actors = dict(self.engine.actors)
            for node in self.engine.made_per_session:
                assert node.factory is not None
                made = node.factory(self.session.id)
                actors[node.id] = made if isinstance(made, Actor) or not isawaitable(made) else await made
            self.actors = actors
        return self.actors

    def blocker(self) -> Run | None:
        return self.running or self.engine.holder

    def refuse_if_busy(self) -> None:
        blocker = self.blocker()
        if blocker is None or (blocker.feed is not None and blocker.feed.is_abandoned()):
            return
        if blocker.live is not self:
            raise self.engine.busy_error()
        raise WorkflowException(
            f"Session {self.session.id!r} is already running. Wait for that run, or read or close its stream, first."
        )

    async def make_way(self) -> None:
        """Stop a stream that its reader has left, if that is all that keeps this session from running."""
        while (blocker := self.blocker()) is not None:
            self.refuse_if_busy()
            assert blocker.feed is not None
            await blocker.feed.stop()
            blocker.release()

    def begin_observation(self, *, nested: bool) -> None:
        self.observer = self.engine.telemetry.open_session(self.engine.graph, self.session.id, nested)

    def end_observation(self) -> None:
        observer, self.observer = self.observer, None
        if observer is not None:
            observer.closed()

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        self._leave_seats()
        if self.actors is not None:
            for node in self.engine.made_per_session:
                self.actors[node.id].close()
        if self.observer is not None:
            self.end_observation()

    async def reset_executors(self) -> None:
        """Reset the instances that still hold this session's fields."""
        for seat in self.engine.seats_with_hooks.values():
            if seat.tenant is self.tenant and seat.actor.is_resettable and self.engine.holder is None:
                await seat.clear()
