"""The unit of work: one executor's inbox for one superstep, and what came of it. It is data only."""

from enum import Enum
from typing import Any, Final

from attrs import define

from twinflow._core.findings import Failure, Loss, Stall
from twinflow._core.messages import Message, Request


class _Deleted(Enum):
    DELETED = "deleted"


DELETED: Final = _Deleted.DELETED
Writes = dict[tuple[str, str], Any]
"""New values, or DELETED, by scope and key."""


@define(weakref_slot=False)
class Extras:
    """The parts of an outcome that most turns do not have."""

    requests: list[Request]
    withdrawn: list[str]
    """Ids of this executor's earlier requests that need no answer any more."""
    losses: list[Loss]
    stalls: tuple[Stall, ...] | None = None
    """Those of the sub-workflow that this executor hosts, as it last halted."""
    halts: bool = False
    failure: Failure | None = None


@define(eq=False, weakref_slot=False)
class Turn:
    executor_id: str
    step: int
    inbox: list[Message]
    sends: list[Message]
    writes: Writes | None = None
    extras: Extras | None = None
    handled: int = 0
    """How much of the inbox is done with, should the turn be interrupted."""

    def more(self) -> Extras:
        if self.extras is None:
            self.extras = Extras([], [], [])
        return self.extras

    @property
    def failure(self) -> Failure | None:
        return None if self.extras is None else self.extras.failure
