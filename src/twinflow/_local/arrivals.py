"""What a caller hands to a session."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import define

from twinflow._core.actor import Actor
from twinflow._core.annotations import describe, describe_all
from twinflow._core.findings import Outcome
from twinflow._core.messages import Request
from twinflow._core.unfinished import Owed

if TYPE_CHECKING:
    from twinflow._core.session import Session
    from twinflow.checkpoints import WorkflowCheckpoint


@define
class Input:
    value: Any
    is_taken: bool = False


@define
class Answer:
    request_id: str
    value: Any


@define
class Withdrawal:
    """The request will never be answered."""

    request_id: str


Arrival = Input | Answer | Withdrawal


@define(weakref_slot=False)
class Command:
    """One call on a session. With no arrivals, it only finishes what is left."""

    arrivals: Sequence[Arrival] = ()
    checkpoint: WorkflowCheckpoint | None = None
    """Where to go on from, in place of the session's latest state."""
    compose: Callable[[Session], Sequence[Arrival]] | None = None
    """For a call whose meaning depends on what the session waits for: gives `arrivals`, once it is loaded."""
    on_rest: Callable[[Session], None] | None = None
    """Called when the work is done, or a stream's reader may take it for done, before the checkpoint of that."""
    retells_whole: bool = False
    """The outputs are pieces of one reply, which the session owes until the call ends or its reader is at a request."""
    replay: bool = False
    arguments: Mapping[str, Any] | None = None
    convert: Callable[[Request, Any], Any] | None = None
    """Gives an answer the type that its request asks for, or raises."""
    late: list[Arrival] | None = None
    """What the caller sends while the run goes on. The run takes it from here, between supersteps."""
    unseen_after: tuple[Outcome, ...] = ("failed", "cancelled")
    """For a run that is awaited: the outcomes after which its caller gets none of its events."""
    may_be_left: bool = False
    """The caller may see a request, leave the run, and come back with the answer."""
    shows_requests: bool = False
    """Raise every pending request again, as naming a checkpoint does."""
    is_sweep: bool = False
    """It waits for no other runner, and goes on only if the last one died or a deadline is due."""
    only_work: str | None = None
    """It is refused unless this is still the session's unfinished work."""
    only_takes: bool = False
    """Save the arrivals, and leave their work to a later call."""
    gives_back: Sequence[Owed] = ()
    """With `only_takes`: outputs that never reached the caller, which the session then owes again."""
    told: list[Owed] | None = None
    """The run adds the outputs that its session no longer owes, for a caller that may have to give them back."""
    is_first: bool = False
    """The session's id has just been made up, so no store knows it."""


def describe_wrong_input(executor_id: str, actor: Actor, value: object) -> str:
    given = type(value).__name__
    if given in map(describe, actor.accepted_types()):  # Another class of the same name.
        given = f"{type(value).__module__}.{given}"
    return (
        f"The start executor {executor_id!r} cannot handle an input of type {given}. "
        f"Pass {describe_all(actor.accepted_types())}, or add a handler for that type."
    )
