"""The unit of work: one executor's inbox for one superstep, and what came of it. It is data only."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, Final

from attrs import Factory, define

from twinflow._core.findings import Failure, Loss, Stall
from twinflow._core.messages import Message, Request
from twinflow._core.unfinished import Owed
from twinflow._core.usage import Tally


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
    """Those of the sub-workflow that this executor stands for, as it last halted."""
    halts: bool = False
    failure: Failure | None = None
    owed: list[Owed] = Factory(list)
    """Its outputs and requests, if the session may have to tell of them again."""


@define(eq=False, weakref_slot=False)
class Turn:
    executor_id: str
    step: int
    inbox: list[Message]
    sends: list[Message]
    writes: Writes | None = None
    extras: Extras | None = None
    is_finished: bool = False
    """Kept only where the superstep may be cut short and taken up again."""
    steps: dict[str, Any] | None = None
    """What its recorded steps came to, which outlasts an attempt. Only lists and texts are saved."""
    usage: Tally | None = None
    """Its tokens, on a host that plays it apart from the session."""
    earlier: int = 0
    """How many of its messages came before `inbox`, on a host that plays a turn in parts."""

    def forget_attempt(self) -> None:
        self.sends, self.writes, self.extras = [], None, None

    def more(self) -> Extras:
        if self.extras is None:
            self.extras = Extras([], [], [])
        return self.extras

    @property
    def failure(self) -> Failure | None:
        return None if self.extras is None else self.extras.failure


LEFT = "\0left"
"""The key among a turn's steps of those that were recorded for an answer which has since been replaced."""
NOTE = "\0subject"
"""After a step's key, it gives the key of the note of what the step works on."""
FIRST_STEP = "\0\0first"
"""After a message's id, the key among a failed turn's steps of the superstep that their idempotency keys stem from."""


def left_in(turn: Turn) -> dict[str, Any]:
    left: dict[str, Any] = turn.steps[LEFT][0] if turn.steps and LEFT in turn.steps else {}
    return left


def recorded_names(keys: Iterable[str]) -> list[str]:
    """Those of the steps that have records or notes under these keys. A step's key ends with its name and a number."""
    split = (key.removesuffix(NOTE).split("\0") for key in keys)
    return sorted({parts[-2] for parts in split if len(parts) > 2 and parts[-1][-1:].isdigit()})


def with_note(key: str, steps: dict[str, Any]) -> list[str]:
    """The keys to save for a step: its own, and that of its note if it has one."""
    return [key, key + NOTE] if key + NOTE in steps else [key]
