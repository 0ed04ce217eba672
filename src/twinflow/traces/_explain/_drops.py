"""The messages that an edge did not deliver."""

from collections import Counter
from collections.abc import Iterator

from twinflow.traces._facts._model import Routing
from twinflow.traces._facts._type_names import bare
from twinflow.traces._status._routes import drop_reason, is_loss, targets_of, was_taken
from twinflow.traces._status._scopes import Scope
from twinflow.traces._words import inside, listed, quoted


def dropped_messages(scope: Scope) -> Iterator[str]:
    """One sentence for all the drops that read the same."""
    lost = [routing for routings in scope.routings.values() for routing in routings if is_loss(routing)]
    for (kind, rest), count in Counter(map(_describe, lost)).items() if lost else ():
        subject = f"A message{kind}" if count == 1 else f"{count:,} messages{kind}"
        yield f"{subject} {rest.replace('{was}', 'was' if count == 1 else 'were', 1)}{inside(scope.path)}."


def _describe(routing: Routing) -> tuple[str, str]:
    message = routing.message
    kind = f" of type {bare(message.type)}" if message and message.type else ""
    origin = "from outside" if routing.is_external else f"from {quoted(routing.source)}"
    targets = routing.refused or targets_of(routing)
    way = f" on the way to {listed(targets)}" if targets else ""
    taken = "; other targets took it" if routing.reached else "; another edge took it" if was_taken(routing) else ""
    return kind, f"{origin} {{was}} dropped{way}: {drop_reason(routing)}{taken}"
