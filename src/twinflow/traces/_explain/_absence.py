"""Why an executor did not run."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from twinflow.traces._facts._graph import RecordedEdge
from twinflow.traces._facts._model import Routing
from twinflow.traces._facts._outcomes import failure_in
from twinflow.traces._status._routes import drop_reason, fate_of
from twinflow.traces._status._scopes import Scope
from twinflow.traces._status._states import SessionStatus
from twinflow.traces._words import counted, inside, listed, quoted

_REASONS = 4
_HINDRANCES = {
    "failed": "failed",
    "cancelled": "was cancelled",
    "listened": "only listened",
    "waiting": "is waiting, since a request inside it is open",
    "stuck": "has a stuck join inside",
}


class _Split(NamedTuple):
    """Whom a fan-out reached, worked out once for its many targets."""

    reached: set[str]
    refused: set[str]
    chosen: str


def _rarest_first(reasons: list[tuple[str, str]]) -> Iterator[str]:
    """Of many sources' reasons, the one that differs is the news, and those that read alike are told once."""
    alike = defaultdict(list)
    for source, reason in dict.fromkeys(reasons):
        alike[reason.replace(f"'{source}'", "")].append(reason)
    for same in sorted(alike.values(), key=len):
        yield from same if len(same) < 3 else [f"{same[0]} (and likewise {len(same) - 1:,} others)"]


class Absences:
    def __init__(self, status: SessionStatus, scope: Scope) -> None:
        self._status, self._session, self._scope = status, status.session, scope
        self._stalled = status.joins.get(scope.path, {})
        self._distinct: dict[tuple[str, RecordedEdge], list[Routing]] = {}
        self._splits: dict[Routing, _Split] = {}
        self._has_routings = any(scope.routings.values())
        self._can_tell = status.can_tell_idle(scope)

    @cached_property
    def executors(self) -> Collection[str]:
        scope = self._scope
        targets = (routing.target for routings in scope.routings.values() for routing in routings)
        seen = [*scope.handlings, *scope.messages, *scope.routings, *targets]
        return dict.fromkeys(filter(None, [*(scope.graph.executors if scope.graph else ()), *seen]))

    def of_all(self) -> Iterator[tuple[str, str]]:
        """Each executor that did not run, with the sentence that says why."""
        if self._scope.graph and self._can_tell:
            for executor in self._scope.graph.executors:
                if executor not in self._scope.handlings and executor in self._ahead:
                    yield executor, self._sentence(executor)[0]

    @cached_property
    def _ahead(self) -> Collection[str]:
        """Those that could have run in this trace. After a resume, the others may have run before it."""
        graph = self._scope.graph
        if graph is None or self._scope.path or not self._session.is_resumed:
            return self.executors
        waiting = [source for source in (*self._scope.handlings, *self._scope.routings) if source]
        ahead = set(self._scope.handlings)
        while waiting:
            targets = {target for edge in graph.edges_from.get(waiting.pop(), ()) for target in edge.targets} - ahead
            ahead |= targets
            waiting.extend(targets)
        return ahead

    def why(self, executor: str) -> Iterator[str]:
        """The reason, then the reasons behind that one, back to the first cause."""
        if handlings := self._scope.handlings.get(executor):
            handlings = [handling for handling in handlings if not self._status.listened(handling)]
            if not handlings:
                yield f"'{executor}' only listened{inside(self._scope.path)}: it was never asked to speak."
                return
            senders = [message.source for handling in handlings for message in handling.inputs]
            triggers = {handling.trigger for handling in handlings}
            causes = ["the input"] * ("input" in triggers) + ["an answer"] * ("response" in triggers)
            causes += [f"messages from {listed(senders)}"] if senders else []
            times = counted(len(handlings), "time")
            yield f"'{executor}' did run{inside(self._scope.path)}: {times}, on {' and '.join(causes)}."
            if handlings[-1].failed:
                failure = failure_in("executor", executor, handlings[-1].span, handlings[-1].run)
                yield f"It raised {failure.error_type or 'an exception'}{f' ({failure.text})' * bool(failure.text)}."
            return
        if self._status.ending == "unfinished":
            subject = f"'{executor}'{inside(self._scope.path)}"
            if (self._scope.path, executor) in self._status.under_way:
                yield f"{subject} was given a message, and has not finished with it."
            else:
                yield f"{subject} has no span yet, and the run has not finished."
            return
        if not self._can_tell:
            yield f"The trace has no executor spans, so it cannot say whether '{executor}' ran."
            return
        waiting, seen = deque([executor]), {executor}
        while waiting:
            sentence, idle = self._sentence(waiting.popleft())
            yield sentence
            waiting.extend(source for source in idle if source not in seen)
            seen.update(idle)

    def _sentence(self, executor: str) -> tuple[str, list[str]]:
        """Why it did not run, and those of its sources that are to blame because they did not run either."""
        graph, subject = self._scope.graph, f"'{executor}' did not run{inside(self._scope.path)}"
        if graph is None:
            return f"{subject}: {self._without_definition(executor)}.", []
        reasons: list[str] = []
        by_source: list[tuple[str, str]] = []
        idle: list[str] = []
        if executor not in self._ahead:
            return f"{subject} in this trace, which begins after the input. It may have run before.", []
        if executor == graph.start:
            reasons.append("it did not take the input")
        for edge in graph.edges_into.get(executor, ()):
            sources = edge.sources
            if edge.kind == "fan_in" and (join := self._stalled.get(executor)) and join.missing:
                sources = tuple(source for source in join.missing if source in graph.executors)
                reasons.append(f"its join still waits for {listed(sources)}")
            idle.extend(source for source in sources if source not in self._scope.handlings)
            by_source += [(s, self._reason(s, edge, executor)) for s in sources if s in self._scope.handlings]
        reasons += _rarest_first(by_source)
        if idle:
            reasons.append(f"{listed(idle)} did not run")
        reasons = list(dict.fromkeys(reasons)) or ["no edge leads to it"]
        more = f"; and {len(reasons) - _REASONS:,} more reasons" if len(reasons) > _REASONS else ""
        return f"{subject}: {'; '.join(reasons[:_REASONS])}{more}.", idle

    def _without_definition(self, executor: str) -> str:
        if join := self._stalled.get(executor):
            return f"its join still waits for {listed(join.missing) if join.missing else 'a source'}"
        routings = (routing for sent in self._scope.routings.values() for routing in sent)
        if drop := next((routing for routing in routings if routing.target == executor and routing.is_drop), None):
            return f"a message from {quoted(drop.source)} was dropped, because {drop_reason(drop)}"
        return "the trace cannot say why, or whether it exists, since it has no workflow.definition for this run"

    def _reason(self, source: str, edge: RecordedEdge, executor: str) -> str:
        """Why a source that ran got nothing through this edge."""
        routings = self._routings(source, edge)
        for routing in routings:
            if routing.verdicts == {"exception"}:
                return f"the condition on the edge from '{source}' raised an exception"
            got_through = executor in self._split(routing, edge).reached or len(edge.targets) == 1
            if got_through and routing.verdicts == {"delivered"}:
                return f"a message from '{source}' was on its way, but {self._interruption()}"
        if routings:
            return "; ".join(dict.fromkeys(self._passed_by(routing, edge, source, executor) for routing in routings))
        kind, path = self._status.state_of(self._scope, source).kind, self._scope.path
        if kind == "waiting" and (path, source) in self._status.waits:
            return f"'{source}' is waiting for {self._status.waits[path, source]}"
        if kind in _HINDRANCES and (kind not in ("waiting", "stuck") or self._scope.handlings[source][-1].nested):
            return f"'{source}' {_HINDRANCES[kind]}"
        if self._scope.handlings[source][-1].asked or kind == "unanswered":
            return f"'{source}' asked, and got no answer"
        if self._scope.messages.get(source):
            unrouted = (
                self._interruption() if self._has_routings else "the trace has no edge spans to say where it went"
            )
            return f"'{source}' sent a message, but {unrouted}"
        if not self._has_routings and not self._scope.messages:
            return f"'{source}' ran, and the trace has no send or edge spans to say what it sent"
        may_be_cut = self._status.survey.facts.may_be_cut_in(self._scope.handlings[source][-1].span)
        cut = ", unless the export was cut off while it ran" * may_be_cut
        if self._session.engine == "twinflow":
            return f"'{source}' ran but sent nothing{cut}"
        if self._status.ending == "cancelled":
            return f"the run was cancelled before '{source}' sent anything"
        unseen = "failed" if self._session.hides_failures else "is waiting for an answer"
        return f"'{source}' ran but sent nothing" + f", or {unseen}" * (self._status.ending != "failed") + cut

    def _routings(self, source: str, edge: RecordedEdge) -> list[Routing]:
        """One for each different thing that the edge did, since a loop can repeat them very often."""
        if (source, edge) not in self._distinct:
            distinct = {
                (r.verdicts, r.reached, r.refused, r.message and r.message.named_target): r
                for r in self._scope.routings.get(source, ())
                if r.edge is edge and not (r.message and r.message.is_wrapper)
            }
            self._distinct[source, edge] = list(distinct.values())
        return self._distinct[source, edge]

    def _passed_by(self, routing: Routing, edge: RecordedEdge, source: str, executor: str) -> str:
        message, split = routing.message, self._split(routing, edge)
        if fate_of(routing) == "dropped" or executor in split.refused:
            return f"a message from '{source}' was dropped, because {drop_reason(routing)}"
        if routing.verdicts == {"buffered"}:
            return f"its join held a message from '{source}'"
        if fate_of(routing) == "passed" or (message and message.named_target not in (None, executor)):
            named = message.named_target if message else None
            return f"'{source}' addressed its message to {quoted(named) if named else 'another executor'}"
        if not split.chosen and not (message and message.span is None):
            return f"the edge from '{source}' delivered a message, but {self._interruption()}"
        others = split.chosen or "another target"
        if edge.kind == "switch":
            return f"the switch from '{source}' chose {others}"
        if not edge.conditional:
            return f"the fan-out from '{source}' reached only {others}, so '{executor}' has no handler for that type"
        unsure = "" if routing.reached else f", or '{executor}' has no handler for that type"
        return f"the switch or selector from '{source}' chose {others}{unsure}"

    def _split(self, routing: Routing, edge: RecordedEdge) -> _Split:
        if routing not in self._splits:
            receivers = {handling.executor for handling in routing.message.receivers} if routing.message else set()
            chosen = routing.reached or [target for target in edge.targets if target in receivers]
            self._splits[routing] = _Split(set(routing.reached or ()), set(routing.refused or ()), listed(chosen))
        return self._splits[routing]

    def _interruption(self) -> str:
        if self._status.ending in ("failed", "cancelled"):
            return f"the run {'failed' if self._status.ending == 'failed' else 'was cancelled'} first"
        if self._session.hides_failures:
            return "the run ended first, which on .NET means that it failed or was cancelled"
        return "the run halted first, or the trace is incomplete"
