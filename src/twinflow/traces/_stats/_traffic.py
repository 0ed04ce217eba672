"""How many messages met each fate between each pair of executors."""

from collections import Counter
from collections.abc import Iterator

from twinflow.traces._status._routes import fate_of, is_loss, targets_of
from twinflow.traces._status._scopes import Scope
from twinflow.traces._status._states import SessionStatus

Traffic = Counter[tuple[str, str, str]]
"""By source, target and fate. Beside an edge's fates, `heard` went to an agent that only listened, and `handoff`
passed the conversation on."""


def traffic_in(status: SessionStatus, scope: Scope) -> Traffic:
    waiting = ((target, sources) for (path, target), sources in status.under_way.items() if path == scope.path)
    under_way = ((source, target, "delivered") for target, sources in waiting for source in sources if source)
    return Counter([*_received(status, scope), *_routed(scope), *under_way])


def _received(status: SessionStatus, scope: Scope) -> Iterator[tuple[str, str, str]]:
    for executor, handlings in scope.handlings.items():
        for handling in handlings:
            listened = status.listened(handling)
            for message in handling.inputs:
                if message.source:
                    is_handoff = status.replies and message.sender and status.handoff(message.sender) == executor
                    yield message.source, executor, "heard" if listened else "handoff" if is_handoff else "delivered"


def _routed(scope: Scope) -> Iterator[tuple[str, str, str]]:
    """What the receivers do not show: all that did not arrive, and with executor spans off, the rest too."""
    routings = [routing for sent in scope.routings.values() for routing in sent]
    released = {message for routing in routings for message in routing.released}
    for routing in routings:
        if not (source := routing.source) or routing.is_external:
            continue
        fate = fate_of(routing)
        if fate == "held" and routing.message in released:
            fate = "delivered"
        if fate != "passed" and (fate != "delivered" or not scope.handlings):
            yield from ((source, target, fate) for target in targets_of(routing))
        if routing.refused and fate != "dropped" and is_loss(routing):
            yield from ((source, target, "dropped") for target in routing.refused)
