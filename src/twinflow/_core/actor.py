"""What the engine asks of an executor. Each API adapts its own executor classes to this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from twinflow._core.data import PATTERN, set_attributes
from twinflow._core.fields import Fields
from twinflow._core.patterns import Pattern, fields_of
from twinflow._core.relinking import executors_behind, relinked

if TYPE_CHECKING:
    from twinflow._core.call import Call
    from twinflow._core.messages import Request


class Actor(ABC):
    accepts: Callable[[Any], object]
    """True, in the loose sense, for a value that it has a handler for."""

    executor: Any = None
    """The user's object, if the actor stands for one."""
    pattern: Pattern | None = None
    """Set if the executor belongs to one session."""
    origin: Pattern | None = None
    """Set if the executor is a pattern."""
    bare_size = 0
    """A pattern with no more attributes than this has no fields and cannot gain any, so all sessions can share it."""
    _fields: Fields | None = None
    has_turn_hooks = False
    has_checkpoint_hooks = False
    saves_before_first_turn = True
    """Whether its checkpoint hook is called even if it has had no message."""
    is_resettable = False
    takes_withdrawals = False
    """Whether it gets a turn when a request of its own is cancelled."""

    def acting_for(self, executor: Any) -> Actor:
        """An actor like this one, for a session's own executor."""
        raise NotImplementedError

    def for_session(self, may_show: bool) -> Actor:
        """The actor of one more session, with this one's executor as the pattern, which `may_show` that session."""
        pattern = self.origin
        assert pattern is not None
        own = self.acting_for(pattern.take(self.executor, may_show))
        own.pattern = pattern
        return own

    def link_to_siblings(self, actors: Mapping[str, Actor]) -> None:
        """A field that holds another executor of the graph, or a method of one, is to lead to this session's."""
        fields = fields_of(self.executor)
        holders = {name: held for name, value in fields.items() if (held := executors_behind([value]))}
        for name, held in holders.items():
            if siblings := own_executors(held, actors):
                set_attributes(self.executor, {name: relinked(fields[name], siblings, ())})

    def owning_fields(self) -> Actor:
        """For an actor whose executor a factory has made for one session."""
        self.pattern = Pattern.of(self.executor)
        return self

    @property
    def fields(self) -> Fields | None:
        if self._fields is None and self.pattern is not None:
            self._fields = Fields(self.executor, self.pattern)
        return self._fields

    @abstractmethod
    def handle(self, value: Any, call: Call) -> Awaitable[Any]: ...

    @abstractmethod
    def accepted_types(self) -> tuple[Any, ...]: ...

    def discards(self, value: Any) -> bool:
        """Whether it accepts the value only to ignore it, as a request port does with all but its requests."""
        return False

    def expects_answer(self, request: Request) -> bool:
        """Whether some answer to the request would have a handler."""
        return True

    def accepts_answer(self, request: Request, value: Any) -> bool:
        return True

    def use_result(self, result: Any, call: Call) -> Awaitable[None] | None:
        """Act on what a handler returned, if that was not None."""
        return None

    def reported_output(self, result: Any, call: Call) -> Any:
        """What telemetry shows as the handler's output."""
        return result

    async def initialize(self, call: Call) -> None:
        """One-time set-up. The other hooks see to it themselves; a host that needs it apart calls this first."""

    async def before_turn(self, call: Call) -> None:
        """Called around each turn, if `has_turn_hooks`."""

    async def after_turn(self, call: Call) -> None: ...

    async def save(self, call: Call) -> Any:
        """What the executor's hook wants saved, if `has_checkpoint_hooks`."""

    async def restore(self, snapshot: Any, call: Call) -> None: ...

    async def reset(self) -> None:
        """The caller has disposed of the session."""

    def is_own_failure(self, request_id: str) -> bool:
        """Whether a failure in handling this answer was that of the answer's own handler."""
        return True

    def forget(self, request_id: str) -> None:
        """A request of this actor was dropped with the run that made it."""

    def close(self) -> None:
        """The session that this actor was made for has ended."""


def own_executors(instances: Iterable[Any], actors: Mapping[str, Actor]) -> dict[int, Any]:
    """A session's own executor for each of these instances that is a pattern in its graph, by the instance's id."""
    found, find = {}, getattr(actors, "never_shared", actors.__getitem__)
    for instance in instances:
        pattern = vars(instance).get(PATTERN)
        try:
            actor = find((pattern and pattern.executor_id) or "")
        except KeyError:  # It is not of this graph.
            continue
        if actor.pattern is pattern and vars(actor.executor) is not vars(instance):
            found[id(instance)] = actor.executor
    return found
