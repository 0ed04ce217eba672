"""What can go wrong in a run: its failure, and the mishaps that upstream passes over in silence."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from attrs import define, evolve, frozen

Outcome = Literal["completed", "waiting", "stalled", "cancelled", "failed"]
LossReason = Literal["no_edge", "unknown_target", "type_mismatch", "no_response_handler"]

_EXPLANATIONS: dict[LossReason, str] = {
    "no_edge": "the sender has no outgoing edge. Add one, or yield the value as an output",
    "unknown_target": "no edge leads from the sender to the named target {target!r}. Check its spelling",
    "type_mismatch": "type mismatch: no executor that it was routed to handles that type. Add a handler for it",
    "no_response_handler": "type mismatch: the asker has no response handler for it. Add one",
}


@frozen
class Loss:
    """A message that no executor could take."""

    source: str
    message_type: str
    reason: LossReason
    target: str | None = None

    def inside(self, child_id: str) -> Loss:
        return evolve(self, source=f"{child_id}/{self.source}")

    def __str__(self) -> str:
        what = (
            "An answer of type {} to {!r}" if self.reason == "no_response_handler" else "A message of type {} from {!r}"
        )
        why = _EXPLANATIONS[self.reason].format(target=self.target)
        return f"{what.format(self.message_type, self.source)} was lost: {why}."


@frozen
class Stall:
    """A join that holds messages when nothing is left to run. With nobody `missing`: a sub-workflow that still asks."""

    target: str
    missing: tuple[str, ...]

    def inside(self, child_id: str) -> Stall:
        return Stall(f"{child_id}/{self.target}", tuple(f"{child_id}/{source}" for source in self.missing))

    def __str__(self) -> str:
        if not self.missing:
            return f"The request of {self.target!r} was never answered. Route its sub-workflow's requests to an answer."
        return (
            f"The join into {self.target!r} is stalled: it still waits for {', '.join(map(repr, self.missing))}. "
            "If a branch may be skipped, give the join wait='taken'."
        )


Mishap = Loss | Stall


@frozen
class Notice:
    """Something else that the caller should know, such as a field that could not be brought back."""

    text: str

    def __str__(self) -> str:
        return self.text

    @classmethod
    def of_left_steps(cls, work: str, names: Iterable[str]) -> Notice:
        return cls(f"{work} had run these steps, which are not undone: {', '.join(map(repr, sorted(names)))}.")


@frozen
class Failure:
    """`message_type` is set when a handler raised, and not the engine or a predicate outside a handler."""

    error: Exception
    executor_id: str | None = None
    message_type: str | None = None
    answer: str | None = None
    """The id of the request, if the handler was that of its answer."""


@define
class Halt:
    """How a run ended."""

    outcome: Outcome
    stalls: tuple[Stall, ...] = ()
    failure: Failure | None = None
