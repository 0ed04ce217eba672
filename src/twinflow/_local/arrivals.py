"""What a caller hands to a session."""

from typing import Any

from attrs import define

from twinflow._core.actor import Actor
from twinflow._core.annotations import describe, describe_all


@define
class Input:
    value: Any


@define
class Answer:
    request_id: str
    value: Any


@define
class Withdrawal:
    """The request will never be answered."""

    request_id: str


Arrival = Input | Answer | Withdrawal


def describe_wrong_input(executor_id: str, actor: Actor, value: object) -> str:
    given = type(value).__name__
    if given in map(describe, actor.accepted_types()):  # Another class of the same name.
        given = f"{type(value).__module__}.{given}"
    return (
        f"The start executor {executor_id!r} cannot handle an input of type {given}. "
        f"Pass {describe_all(actor.accepted_types())}, or add a handler for that type."
    )
