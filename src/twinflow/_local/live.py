"""A session in this process: its state and its own executors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from inspect import isawaitable
from typing import TYPE_CHECKING, Any

from twinflow._core.actor import Actor
from twinflow._core.data import set_attributes
from twinflow._core.fields import Fields
from twinflow._core.observer import SessionObserver
from twinflow._core.patterns import Pattern
from twinflow._core.session import Session
from twinflow._core.stand_ins import FINDERS
from twinflow._local.engine import Engine
from twinflow._local.lifecycle import State

if TYPE_CHECKING:
    from twinflow._local.turnstile import Ticket

Key = tuple[str | None, str]
"""A store's location, or None, and a session's id."""


class Actors(dict[str, Actor]):
    """A session's actors. One whose executor is a pattern gets its own when it is first asked for."""

    __slots__ = ("engine", "nested", "on_found")

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine.shared_actors)
        self.engine = engine
        self.nested: dict[str, Actors] = {}
        """Those of its sub-workflows."""
        self.on_found: Callable[[tuple[str, ...], Fields], None] | None = None

    def __missing__(self, executor_id: str) -> Actor:
        actor = self.engine.patterns[executor_id]
        own = self[executor_id] = actor if self.engine.is_bare(executor_id) else actor.for_session(may_show=True)
        for name, lender, lenders_name in self.engine.borrowed.get(executor_id, ()):
            set_attributes(own.executor, {name: getattr(self[lender].executor, lenders_name)})
        return own

    def find(self, pattern: Pattern) -> Any:
        """The session's executor for a builder's instance, or None."""
        if (found := self._search(pattern)) is None:
            return None
        path, actor = found
        if self.on_found is not None and actor.fields is not None:
            self.on_found(path, actor.fields)
        return actor.executor

    def holds(self, pattern: Pattern) -> bool:
        actor = self.engine.patterns.get(pattern.executor_id or "")
        return (actor is not None and actor.origin is pattern) or any(a.holds(pattern) for a in self.nested.values())

    def _search(self, pattern: Pattern) -> tuple[tuple[str, ...], Actor] | None:
        key = pattern.executor_id or ""
        if key in self.engine.patterns and self.engine.patterns[key].origin is pattern:
            if self[key].fields is None:  # It was bare when this run began.
                del self[key]
            return (key,), self[key]
        inner = ((each, found) for each, actors in self.nested.items() if (found := actors._search(pattern)))
        return next((((each, *path), actor) for each, (path, actor) in inner), None)

    def follow_patterns(self) -> None:
        """Take what the caller has set on the builder's instances since the session last ran."""
        for key, actor in list(self.items()):
            if actor.fields is not None and key in self.engine.patterns:
                actor.fields.follow_pattern(self.engine.patterns[key].executor)
            elif actor.origin is not None:
                del self[key]


class LiveSession:
    """With a store, whose `location` it then has, this is only a cache of it."""

    state: State = "new"
    """Written by `Sessions` alone."""
    moved_at = 0.0
    has_run = is_left_to_sweep = False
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
                    self.actors.nested[node.id] = (child := self.children[node.id]).actors
                    if any(each.child is not None for each in child.engine.made_per_session):
                        await child.make_actors()  # Or the executors further down could not be found.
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
        for child_id, child in self.children.items():
            child.replace(session.children.get(child_id) or Session(child.engine.graph, session.id))

    def own_actors(self) -> Iterator[Actor]:
        """Those that have fields of their own, in sub-workflows too."""
        yield from (actor for actor in self.actors.values() if actor.fields is not None)
        for child in self.children.values():
            yield from child.own_actors()

    def is_due(self, now: float) -> bool:
        """Whether a sweep has something to do, for a session that has no store."""
        return self.is_left_to_sweep or (self.state == "waiting" and bool(self.session.overdue(now)))

    async def reset_executors(self) -> None:
        """Call the reset hooks of a closed session's own executors, once."""
        actors, self.actors = self.actors, Actors(self.engine)
        if resettable := [actor for actor in actors.values() if actor.fields is not None and actor.is_resettable]:
            token = FINDERS.set((actors.find, *FINDERS.get()))
            try:
                for actor in resettable:
                    await actor.reset()
            finally:
                FINDERS.reset(token)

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
