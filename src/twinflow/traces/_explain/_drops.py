"""The messages that an edge did not deliver."""

from collections import Counter
from collections.abc import Iterator

from twinflow.traces._facts import Routing
from twinflow.traces._scopes import Scope
from twinflow.traces._type_names import bare
from twinflow.traces._words import listed, quoted


def dropped_messages(scope: Scope) -> Iterator[str]:
    """One sentence for all the drops that read the same."""
    drops = Counter(
        _describe(routing)
        for routings in scope.routings.values()
        for routing in routings
        if routing.is_drop or routing.refused
    )
    for (kind, rest), count in drops.items():
        subject = f"A message{kind}" if count == 1 else f"{count:,} messages{kind}"
        yield f"{subject} {rest.replace('{was}', 'was' if count == 1 else 'were', 1)}{inside(scope)}."


def inside(scope: Scope) -> str:
    return f" (inside '{scope.path[-1]}')" if scope.path else ""


def _describe(routing: Routing) -> tuple[str, str]:
    message = routing.message
    kind = f" of type {bare(message.type)}" if message and message.type else ""
    origin = "from outside" if routing.is_external else f"from {quoted(routing.source)}"
    targets = routing.refused or (routing.edge.targets if routing.edge else [routing.target] if routing.target else [])
    way = f" on the way to {listed(targets)}" if targets else ""
    if message and message.is_wrapper:
        return kind, f"{origin} {{was}} dropped{way}, as is usual: a port sends that wrapper ahead of the answer"
    elsewhere = message and any(other.verdicts <= {"delivered", "buffered"} for other in message.routings)
    taken = "; other targets took it" if routing.reached else "; another edge took it" if elsewhere else ""
    return kind, f"{origin} {{was}} dropped{way}: {drop_reason(routing)}{taken}"


def drop_reason(routing: Routing) -> str:
    named = routing.message.named_target if routing.message else None
    condition = f" ({routing.edge.condition})" if routing.edge and routing.edge.condition else ""
    reasons = {
        "type_mismatch": "there is no handler for that type",
        "target_mismatch": f"it was addressed to {quoted(named) if named else 'another executor'}",
        "condition_false": f"the edge's condition{condition} was false",
        "none_selected": f"the selector{condition} chose nobody",
    }
    found = [reason for verdict, reason in reasons.items() if verdict in routing.verdicts]
    if len(found) > 1:
        return f"either {' or '.join(found)}, which the trace does not tell apart"
    if routing.verdicts == {"target_mismatch"} and routing.edge and named in routing.edge.targets:
        return f"it was addressed to {quoted(named)}, which the selector{condition} did not choose"
    return found[0] if found else reasons["type_mismatch"]
