"""What the engine asks of an executor. Each API adapts its own executor classes to this."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from twinflow._core.call import Call
    from twinflow._core.messages import Request


class Actor(ABC):
    __slots__ = ()

    accepts: Callable[[Any], object]
    """True, in the loose sense, for a value that it has a handler for."""

    executor: Any = None
    """The user's object, if the actor stands for one that has fields of its own."""
    has_turn_hooks = False
    has_saved_fields = False
    is_resettable = False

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
        """The executor's own fields, if `has_saved_fields`."""

    async def restore(self, snapshot: Any, call: Call) -> None: ...

    async def reset(self) -> None:
        """Another session is about to use this actor, or the last one has ended."""

    async def withdraw(self, request_id: str, call: Call) -> None:
        """The caller cancelled a request that this actor made."""

    def forget(self, request_id: str) -> None:
        """A request of this actor was dropped with the run that made it."""

    def close(self) -> None:
        """The session that this actor was made for has ended."""
