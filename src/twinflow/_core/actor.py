"""What the engine asks of an executor. Each API adapts its own executor classes to this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from twinflow._core.fields import Fields
from twinflow._core.patterns import Pattern

if TYPE_CHECKING:
    from twinflow._core.call import Call
    from twinflow._core.messages import Request
    from twinflow._core.turn import Turn


class Actor(ABC):
    accepts: Callable[[Any], object]
    """True, in the loose sense, for a value that it has a handler for."""

    executor: Any = None
    """The user's object, if the actor stands for one."""
    fields: Fields | None = None
    """Set if the executor belongs to one session."""
    origin: Pattern | None = None
    """Set if the executor is a pattern."""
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
        executor, baseline, revision = pattern.take(self.executor, may_show)
        own = self.acting_for(executor)
        own.fields = Fields(executor, pattern, baseline, revision)
        return own

    def owning_fields(self) -> Actor:
        """For an actor whose executor a factory has made for one session."""
        self.fields = Fields(self.executor, Pattern.of(self.executor))
        return self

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

    def only_listened(self, turn: Turn) -> bool:
        """Whether the turn ran no user code, so that playing it again after a crash is cheaper than journaling it."""
        return False

    def is_own_failure(self, request_id: str) -> bool:
        """Whether a failure in handling this answer was that of the answer's own handler."""
        return True

    def forget(self, request_id: str) -> None:
        """A request of this actor was dropped with the run that made it."""

    def close(self) -> None:
        """The session that this actor was made for has ended."""
