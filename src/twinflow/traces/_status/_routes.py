"""What became of a message on an edge. `explain`, `view` and the tree of `run` all take their words from here."""

from collections.abc import Sequence
from typing import Literal

from twinflow.traces._facts._model import Routing
from twinflow.traces._words import quoted, some

Fate = Literal["delivered", "held", "dropped", "passed", "failed"]
"""`passed` is a message that was never meant for this edge. The runtimes report it as dropped, but nothing is lost."""

_DELIVERED, _BUFFERED, _EXCEPTION = frozenset({"delivered"}), frozenset({"buffered"}), frozenset({"exception"})
_MISADDRESSED = frozenset({"target_mismatch"})


def fate_of(routing: Routing) -> Fate:
    verdicts, message = routing.verdicts, routing.message
    if verdicts == _DELIVERED:
        return "delivered"
    if verdicts == _BUFFERED:
        return "held"
    if verdicts == _EXCEPTION:
        return "failed"
    if not routing.is_drop:
        return "delivered"
    if message and (message.is_wrapper or (verdicts == _MISADDRESSED and was_taken(routing))):
        return "passed"
    return "dropped"


def is_loss(routing: Routing) -> bool:
    """Whether some target of the edge did not get a message that was meant for it."""
    if routing.refused:
        return not (routing.message and routing.message.is_wrapper)
    return routing.verdicts != _DELIVERED and fate_of(routing) == "dropped"


def was_taken(routing: Routing) -> bool:
    """Whether any edge took the message."""
    message = routing.message
    if message is None:
        return False
    return bool(message.receivers) or any(other.verdicts in (_DELIVERED, _BUFFERED) for other in message.routings)


def targets_of(routing: Routing) -> Sequence[str]:
    """Those whom the fate applies to. Of a fan-out that delivered, only those known to have got the message."""
    if routing.reached or routing.target:
        return routing.reached or (routing.target or "",)
    edge, message = routing.edge, routing.message
    if edge is None or routing.verdicts != _DELIVERED:
        return edge.targets if edge else ()
    if message and message.named_target:
        return (message.named_target,)
    if message and message.receivers:
        receivers = {handling.executor for handling in message.receivers}
        return [target for target in edge.targets if target in receivers]
    return () if edge.conditional else edge.targets


def route_label(routing: Routing, arrow: str) -> str:
    source = "/".join(sorted(routing.kinds)) if routing.is_external else routing.source or "?"
    return f"{source} {arrow} {some(targets_of(routing) or '?')}"


def route_remark(routing: Routing) -> str | None:
    """What there is to say beside the label, unless the message simply arrived."""
    fate, message = fate_of(routing), routing.message
    if fate == "passed":
        if message and message.is_wrapper:
            return "not meant for it: a port sends this wrapper ahead of the answer"
        return f"not meant for it: {drop_reason(routing)}"
    if fate == "dropped":
        return f"dropped: {drop_reason(routing)}"
    if is_loss(routing):
        return f"dropped for {some(routing.refused or ())}: {drop_reason(routing)}"
    return {"held": "held by the join", "failed": "its condition or selector raised"}.get(fate)


def drop_reason(routing: Routing) -> str:
    named = routing.message.named_target if routing.message else None
    function = routing.edge.condition if routing.edge else None
    condition = "" if function in (None, "<lambda>") else f" ({function})"
    reasons = {
        "type_mismatch": "there is no handler for that type",
        "target_mismatch": f"it was addressed to {quoted(named) if named else 'another executor'}",
        "condition_false": f"the edge's condition{condition} was false",
        "none_selected": f"the selector{condition} chose nobody",
    }
    found = [reason for verdict, reason in reasons.items() if verdict in routing.verdicts]
    if len(found) > 1:
        return f"either {' or '.join(found)}, which the trace does not tell apart"
    if routing.verdicts == _MISADDRESSED and routing.edge and named in routing.edge.targets:
        return f"it was addressed to {quoted(named)}, which the selector{condition} did not choose"
    return found[0] if found else reasons["type_mismatch"]
