"""What travels between executors, and what the edges decided about it."""

from __future__ import annotations

from typing import Any, Literal

from attrs import define

from twinflow._core.graph import Edge

Verdict = Literal[
    "delivered", "buffered", "type_mismatch", "target_mismatch", "condition_false", "none_selected", "exception"
]

Origin = object
"""Where a message or request came from, as the observer marked it. Stored, it is its `str()`."""


@define(eq=False, weakref_slot=False)
class Route:
    """One edge's verdict on one message. For a join, `buffered` means that it arrives there."""

    edge: Edge
    verdict: Verdict
    targets: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()
    """Chosen, but with no handler for the message."""
    error: Exception | None = None
    reported: bool = False
    """It took effect inside the send, so the session neither reports it nor raises its error."""


@define(eq=False, weakref_slot=False)
class Request:
    """A question to the world outside the workflow."""

    id: str
    executor_id: str
    data: Any
    response_type: Any
    step: int
    asked_at: float
    origin: Origin | None = None
    deadline: float | None = None
    """In seconds since the epoch."""
    default: tuple[Any, ...] = ()
    """Its answer after the deadline, if it has one."""


@define(eq=False, weakref_slot=False)
class Message:
    """A value on its way. One from outside has no source, and one that a join gathered has `parts` and no value."""

    value: Any
    source: str | None
    target: str | None
    routes: list[Route]
    origin: Origin | None = None
    declared_type: type | None = None
    parts: list[Message] | None = None
    answers: Request | None = None
    waited: float | None = None
    """Seconds between the request and this answer."""
    withdraws: bool = False
    """The request in `answers` was cancelled, so there is no value."""
    joined_in: int = 0
    """The superstep in which it last arrived at a join."""

    @property
    def sources(self) -> list[str]:
        """Who sent it, each once."""
        if self.parts is None:
            return [] if self.source is None else [self.source]
        return list(dict.fromkeys(part.source for part in self.parts if part.source is not None))
