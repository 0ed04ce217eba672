"""The message that tells an agent to speak."""

from attrs import field, frozen

from twinflow._core.actor import Actor
from twinflow._telemetry.type_names import FRAMEWORK, clr_name


@clr_name(f"{FRAMEWORK}.TurnToken")
@frozen
class TurnToken:
    """An agent gathers chat messages until it gets this. With `emitEvents`, it streams its reply as events."""

    EmitEvents: bool | None = field(default=None, alias="emitEvents")


def opening_inputs(start: Actor, message: object) -> list[object]:
    """What `RunAsync` sends: the input, and a turn token after it if the start executor waits for one."""
    waits = TurnToken in start.accepted_types() and not isinstance(message, TurnToken)
    return [message, TurnToken(emitEvents=True)] if waits else [message]
