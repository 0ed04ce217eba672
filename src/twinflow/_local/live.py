"""A session in this process: its state and its own executors."""

from __future__ import annotations

from collections.abc import Iterator
from inspect import isawaitable
from typing import TYPE_CHECKING

from twinflow._core.actor import Actor
from twinflow._core.observer import SessionObserver
from twinflow._core.patterns import Pattern
from twinflow._core.session import Session
from twinflow._local.engine import Engine
from twinflow._local.lifecycle import State

if TYPE_CHECKING:
    from twinflow._local.turnstile import Ticket

Key = tuple[str | None, str]
"""A store's location, or None, and a session's id."""


class Actors(dict[str, Actor]):
    """A session's actors. One whose executor is a pattern gets its own when it is first asked for."""

    __slots__ = ("engine", "shown")

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.shared_actors)
        self.engine = engine
        self.shown: list[tuple[Pattern, object, object]] = []
        """Where this is the first session: the pattern, its instance, and the executor which that shows."""

    def __missing__(self, executor_id: str) -> Actor:
        original = self.engine.patterns[executor_id]
        if len(original.executor.__dict__) <= original.bare_size:
            self[executor_id] = original
            return original
        return self._make_own(executor_id, original)

    def never_shared(self, executor_id: str) -> Actor:
        """For an executor that other code holds, and so may give a field."""
        actor = self[executor_id]
        return actor if actor.origin is None else self._make_own(executor_id, actor)

    def _make_own(self, executor_id: str, original: Actor) -> Actor:
        own = self[executor_id] = original.for_session(may_show=True)
        assert own.pattern is not None
        if own.executor.__dict__ is original.executor.__dict__:
            self.shown.append((own.pattern, original.executor, own.executor))
        if own.pattern.holds_objects:
            own.link_to_siblings(self)
        return own

    def note_resumption(self) -> None:
        if len(self) > len(self.engine.shared_actors):
            # The caller may have given a bare executor a field since.
            for key in [key for key, actor in self.items() if actor.bare_size]:
                del self[key]
        for pattern, instance, first in self.shown:
            pattern.resume(instance, first)

    def note_pause(self) -> None:
        for pattern, instance, first in self.shown:
            pattern.pause(instance, first)


class LiveSession:
    """With a store, whose `location` it then has, this is only a cache of it."""

    state: State = "new"
    """Written by `Sessions` alone."""
    moved_at = 0.0
    is_left_to_sweep = False
    is_named = False
    """It lasts from message to message, and not only while it waits for an answer."""
    is_held = False
    """Its caller holds it, and closes it."""
    observer: SessionObserver | None = None
    ticket: Ticket | None = None
    """That of its first run, which takes one only once other calls can find the session."""
    hooked: list[str] | None = None
    """The executors that have checkpoint hooks."""
    store: object = None
    """Held so that its location, which may be made of its address, cannot pass to another store."""
    version: object = None
    """What the store held when this last agreed with it."""
    needs_restore = False
    """The session has been loaded, and its executors have yet to get their fields."""

    def __init__(self, engine: Engine, session_id: str, location: str | None = None) -> None:
        self.engine = engine
        self.session = Session(engine.graph, session_id)
        self.location = location
        self.actors = Actors(engine)
        self.has_actors = not engine.made_per_session
        self.children: dict[str, LiveSession] = {}
        self.initialized: set[str] = set()

    def __del__(self) -> None:
        self.end_observation()  # A session that nobody closed must not keep its span open.

    @property
    def key(self) -> Key:
        return self.location, self.session.id

    async def make_actors(self) -> None:
        """Call the factories, once."""
        for node in () if self.has_actors else self.engine.made_per_session:
            if node.id not in self.actors and node.factory is not None:
                made = node.factory(self.session.id)
                actor = made if isinstance(made, Actor) or not isawaitable(made) else await made
                self.actors[node.id] = actor
                if node.child is not None:
                    self.children[node.id] = actor.child  # type: ignore[attr-defined]
        self.has_actors = True

    def describer(self, executor_id: str) -> Actor:
        """An actor that tells which types the executor takes. Asking for it makes no executor."""
        return self.engine.graph.nodes[executor_id].actor or self.actors[executor_id]

    def replace(self, session: Session) -> None:
        """Go on from another state, keeping what only this process has: run arguments that could not be saved."""
        earlier, self.session, self.needs_restore = self.session, session, True
        if earlier.arguments_id == session.arguments_id:
            session.arguments |= {k: v for k, v in earlier.arguments.items() if k in session.missing_arguments}
            session.missing_arguments = tuple(k for k in session.missing_arguments if k not in session.arguments)
        for host, child in self.children.items():
            child.replace(session.children.get(host) or Session(child.engine.graph, session.id))

    def own_actors(self) -> Iterator[Actor]:
        """Those that have fields of their own, in sub-workflows too."""
        yield from (actor for actor in self.actors.values() if actor.fields is not None)
        for child in self.children.values():
            yield from child.own_actors()

    def is_due(self, now: float) -> bool:
        """Whether a sweep has something to do, for a session that has no store."""
        return self.is_left_to_sweep or (self.state == "waiting" and bool(self.session.overdue(now)))

    def note_resumption(self) -> None:
        """Until `note_pause`, the builder's instances that show this session have the same fields as its executors."""
        self.actors.note_resumption()
        for child in self.children.values():
            child.note_resumption()

    def note_pause(self) -> None:
        self.actors.note_pause()
        for child in self.children.values():
            child.note_pause()

    async def reset_executors(self) -> None:
        """Call the reset hooks of a closed session's own executors, once."""
        actors, self.actors = self.actors, Actors(self.engine)
        if resettable := [actor for actor in actors.values() if actor.pattern is not None and actor.is_resettable]:
            actors.note_resumption()
            try:
                for actor in resettable:
                    await actor.reset()
            finally:
                actors.note_pause()

    def end_observation(self) -> None:
        if (observer := self.observer) is not None:
            self.observer = None
            observer.closed()

    def release(self) -> None:
        """Tell the actors and the observer that the session has left memory."""
        for node in self.engine.made_per_session:
            if node.id in self.actors:
                self.actors[node.id].close()
        self.end_observation()
