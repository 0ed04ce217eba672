"""A session's facts gathered by workflow: the outermost one, and each that is nested in it."""

from collections import defaultdict

from attrs import define, field

from twinflow.traces._facts._graph import RecordedGraph
from twinflow.traces._facts._model import Handling, Message, Routing, Session


@define(eq=False)
class Scope:
    path: tuple[str, ...]
    graph: RecordedGraph | None = None
    handlings: dict[str, list[Handling]] = field(factory=lambda: defaultdict(list))
    """By executor. The other two are by sender."""
    messages: dict[str | None, list[Message]] = field(factory=lambda: defaultdict(list))
    routings: dict[str | None, list[Routing]] = field(factory=lambda: defaultdict(list))


def scopes_of(session: Session) -> list[Scope]:
    scopes: dict[tuple[str, ...], Scope] = {}
    for run in session.all_runs():
        scope = scopes.setdefault(run.path, Scope(run.path))
        scope.graph = scope.graph or run.graph
        for handling in run.handlings:
            scope.handlings[handling.executor].append(handling)
        for message in run.messages:
            scope.messages[message.source].append(message)
        for routing in run.routings:
            scope.routings[routing.source].append(routing)
    return list(scopes.values())
