"""How a session stands, and each executor in it. `explain`, `stats`, `view` and the tree of `run` all ask here."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Literal, NamedTuple, get_args

from twinflow.profiles import Profile
from twinflow.traces._facts._extract import extract_facts
from twinflow.traces._facts._model import Build, Failure, Handling, Run, Session, StalledJoin
from twinflow.traces._facts._outcomes import failure_in
from twinflow.traces._spans._span import Span, SpanKey
from twinflow.traces._spans._tree_order import in_tree_order
from twinflow.traces._status._agents import TracedAgentCall, find_replies, hosts_agent, part_of
from twinflow.traces._status._routes import fate_of
from twinflow.traces._status._scopes import Scope, scopes_of
from twinflow.traces._status._unfinished import under_way
from twinflow.traces._words import counted

Path = tuple[str, ...]
"""The ids of the executors that a sub-workflow is nested in, outermost first."""

Ending = Literal["failed", "stalled", "cancelled", "waiting", "unfinished", "unknown", "halted", "completed"]
ENDINGS: tuple[Ending, ...] = get_args(Ending)
"""The worst first. A run that `halted` came to rest, and its trace gives cause to doubt that it completed."""

Kind = Literal["failed", "stuck", "unanswered", "cancelled", "waiting", "busy", "ran", "listened", "idle", "unknown"]
Awaited = Literal["an answer", "a tool's approval", "its user's reply", "a review of its plan"]
_WAITING: dict[Awaited, str] = {
    "an answer": "awaits an answer",
    "a tool's approval": "awaits approval",
    "its user's reply": "awaits its user",
    "a review of its plan": "awaits a review",
}
_MAX_ABOVE = 50


class ExecutorState(NamedTuple):
    kind: Kind
    label: str


_UNANSWERED = ExecutorState("unanswered", "got no answer")
"""Its request was cancelled, or nobody can be asked."""


class Survey:
    """The facts of a trace, with how each of its sessions stands."""

    def __init__(self, spans: Iterable[Span], profile: Profile | str | None = None) -> None:
        self.spans = spans if isinstance(spans, list) else list(spans)
        self.facts = extract_facts(self.spans, profile)
        replies = find_replies(self.spans, self.facts)
        self.statuses = [SessionStatus(session, replies.get(session, ()), self) for session in self.facts.sessions]

    @property
    def failed_builds(self) -> list[Build]:
        return [build for build in self.facts.builds if build.span.status == "ERROR"]

    @cached_property
    def by_key(self) -> dict[SpanKey, Span]:
        return {span.key: span for span in self.spans}

    @cached_property
    def errors(self) -> dict[SpanKey, dict[SpanKey, Span]]:
        """For each span, those at or below it that failed or recorded an exception."""
        errors: dict[SpanKey, dict[SpanKey, Span]] = {}
        for span in self.spans:
            if span.status == "ERROR" or (span.events and any(event.name == "exception" for event in span.events)):
                for key in self.lineage(span):
                    errors.setdefault(key, {})[span.key] = span
        return errors

    def lineage(self, span: Span | None) -> Iterator[SpanKey]:
        """The span's key, and then its ancestors'."""
        for _ in range(_MAX_ABOVE):
            if span is None:
                return
            yield span.key
            span = self.by_key.get(span.parent_key) if span.parent_key else None

    @cached_property
    def members(self) -> "dict[SessionStatus | Build | None, list[Span]]":
        """The spans of each session and each failed build, and under None all the others.

        A span goes with its own session, or else with its parent's, or else with the first in its trace.
        """
        statuses = {status.session: status for status in self.statuses}
        owners: dict[SpanKey | None, SessionStatus | Build] = {build.span.key: build for build in self.failed_builds}
        for reading, node in self.facts.readings.items():
            if run := node if isinstance(node, Run) else getattr(node, "run", None):
                owners[reading.span.key] = statuses[run.session]
                if reading.above and reading.above.operation == "session":
                    owners.setdefault(reading.above.span.key, statuses[run.session])
        by_trace = {key[0]: owner for key, owner in reversed(owners.items()) if key}
        members: dict[SessionStatus | Build | None, list[Span]] = {build: [] for build in self.failed_builds}
        members.update({status: [] for status in self.statuses})
        for key, span in self.by_key.items():
            if key in owners:
                members[owners[key]].append(span)
        for span, _ in in_tree_order([span for key, span in self.by_key.items() if key not in owners]):
            if owner := owners.get(span.parent_key):
                owners[span.key] = owner
            members.setdefault(owner or by_trace.get(span.trace_id), []).append(span)
        return members


class SessionStatus:
    """How one session stands at the end of its trace."""

    def __init__(self, session: Session, replies: Sequence[TracedAgentCall], survey: Survey) -> None:
        self.session, self.replies, self.survey = session, replies, survey
        self.last = last = session.runs[-1]
        self.scopes = scopes_of(session)
        self._replies: dict[Handling | None, list[TracedAgentCall]] = {}
        for reply in replies:
            self._replies.setdefault(reply.handling, []).append(reply)
        self.listenings = self._find_listenings()
        self.failure = self.failure_of(last)
        self.waits: dict[tuple[Path, str], Awaited] = {}
        """Who has a request open, and for what."""
        if not self.failure and last.outcome != "cancelled":
            self._find_waits()
        self.silent_ends = self._find_silent_ends()
        """Executors that may have asked: real Python shows nothing of a request, but the message stops there."""
        self.ending = self._ending()
        self.joins = self._place_joins() if last.stalled else {}
        """The half-filled joins of each workflow."""
        self.under_way = under_way(self.last, self.scopes, survey.by_key) if self.ending == "unfinished" else {}
        """Who was given a message and has not finished with it, and who sent those messages."""

    def ending_of(self, run: Run) -> Ending:
        if run is self.last:
            return self.ending
        if self.failure_of(run):
            return "failed"
        if run.outcome == "completed" and run.outer and self.waits and run.top is self.last:
            return "waiting" if self._waits_in(run.path) else "completed"
        return "halted" if run.outcome == "completed" and self.session.hides_failures else run.outcome or "unknown"

    def failure_of(self, run: Run) -> Failure | None:
        if run.failure or not (self.replies and self.session.hides_failures):
            return run.failure
        # Real .NET marks no workflow span, but an agent's executor does not catch what its agent raises.
        for reply in self.replies:
            if reply.run.top is run and reply.handling and self.failed(reply.handling):
                return failure_in("executor", reply.handling.executor, reply.span, run)
        return None

    def replies_in(self, handling: Handling) -> Sequence[TracedAgentCall]:
        return self._replies.get(handling, ())

    def failed(self, handling: Handling) -> bool:
        if handling.failed or not (self.replies and self.session.hides_failures and hosts_agent(handling)):
            return handling.failed
        return any(reply.failed and not reply.is_nested for reply in self.replies_in(handling))

    def listened(self, handling: Handling) -> bool:
        """Whether an agent was only told what others had said, with no call of its model."""
        return handling in self.listenings

    def handoff(self, handling: Handling) -> str | None:
        """The executor to which an agent handed the conversation."""
        for message in reversed(handling.sent) if part_of(handling) == "handoff" else ():
            speakers = (h.executor for h in message.receivers if part_of(h) == "handoff" and not self.listened(h))
            if target := message.named_target or next(speakers, None):
                return target
        return None

    def state_of(self, scope: Scope, executor: str) -> ExecutorState:
        handlings, inner = scope.handlings.get(executor, ()), (*scope.path, executor)
        is_stalled = self.ending == "stalled"
        if (scope.path, executor) in self.under_way:
            return ExecutorState("busy", "has not finished")
        if any(map(self.failed, handlings)):
            return ExecutorState("failed", "failed")
        if any(handling.cancelled for handling in handlings):
            return ExecutorState("cancelled", "cancelled")
        if awaited := self.waits.get((scope.path, executor)):
            return _UNANSWERED if is_stalled else ExecutorState("waiting", _WAITING[awaited])
        if executor in self.joins.get(scope.path, ()):
            return (
                ExecutorState("stuck", "join is stuck") if is_stalled else ExecutorState("waiting", "join half filled")
            )
        if is_stalled and any(path[: len(inner)] == inner for path in self.joins):
            return ExecutorState("stuck", "stuck inside")
        if self._waits_in(inner):
            return _UNANSWERED if is_stalled else ExecutorState("waiting", "waits inside")
        if not handlings:
            if self.ending == "unfinished":
                return ExecutorState("idle", "no span yet")
            return (
                ExecutorState("idle", "did not run")
                if self.can_tell_idle(scope)
                else ExecutorState("unknown", "not traced")
            )
        work = [handling for handling in handlings if not self.listened(handling)]
        if not work:
            return ExecutorState("listened", "only listened")
        spoken = sum(not reply.is_nested for handling in work for reply in self.replies_in(handling))
        verb, count = ("spoke", spoken) if spoken and hosts_agent(work[0]) else ("ran", len(work))
        return ExecutorState("ran", verb if count == 1 else f"{verb} {counted(count, 'time')}")

    def can_tell_idle(self, scope: Scope) -> bool:
        """With no executor spans nobody is known to have been idle, unless nothing at all was handled."""
        return bool(scope.handlings) or (self.ending == "failed" and not scope.routings and not scope.messages)

    def _waits_in(self, inner: Path) -> bool:
        return any(path[: len(inner)] == inner for path, _ in self.waits)

    def _find_listenings(self) -> set[Handling]:
        agents = [own for scope in self.scopes for own in scope.handlings.values() if hosts_agent(own[0])]
        if not agents or not (self.replies or any(scope.messages for scope in self.scopes)):
            return set()
        quiet = (h for own in agents for h in own if not (h.sent or h.asked or h in self._replies))
        return {h for h in quiet if not (h.failed or h.cancelled or h.trigger == "response")}

    def _find_waits(self) -> None:
        last = self.last
        if last.outcome != "completed":
            latest = {run.path: run for run in self.session.all_runs()}
            self.waits = {(path, executor): "an answer" for path, run in latest.items() for executor in run.waiting_on}
            # A sub-workflow's executor only passes on the request of the workflow inside it.
            for parent in {(path[:depth], path[depth]) for path, _ in self.waits for depth in range(len(path))}:
                self.waits.pop(parent, None)
        if not self.replies:
            return
        is_recorded = self.session.engine == "twinflow"
        for scope in self.scopes:
            for executor, handlings in scope.handlings.items():
                latest_work = next((h for h in reversed(handlings) if not self.listened(h)), None)
                awaited = latest_work and self._awaited_by(latest_work)
                if awaited and ((scope.path, executor) in self.waits or not is_recorded):
                    self.waits[scope.path, executor] = awaited

    def _awaited_by(self, handling: Handling) -> Awaited | None:
        """Upstream records no agent's request, but an agent that asks leaves out what it would send next."""
        if part_of(handling) == "reviewer" and handling.trigger != "response":
            return "an answer"
        replies = [reply for reply in self.replies_in(handling) if not reply.is_nested]
        if not replies or replies[-1].failed:
            return None
        if part_of(handling) == "planner":
            has_only_planned = len(replies) == len(self.replies) == 2 and handling.trigger != "response"
            return "a review of its plan" if has_only_planned and self._sends_are_traced and not handling.sent else None
        if not hosts_agent(handling) or self.handoff(handling):
            return None
        if self.session.hides_failures or not self._sends_are_traced:
            return (
                "a tool's approval" if replies[-1].ends_in_tool_call and not self._may_hide_handoff(handling) else None
            )
        if not any(message.span and message.span.start_ns >= replies[-1].span.start_ns for message in handling.sent):
            return "a tool's approval"
        return "its user's reply" if part_of(handling) == "handoff" and not replies[-1].ends_in_tool_call else None

    def _may_hide_handoff(self, handling: Handling) -> bool:
        return part_of(handling) == "handoff" and not self._sends_are_traced

    @cached_property
    def _sends_are_traced(self) -> bool:
        """A session that halts before its first send has none, but then it has no edge between executors either."""
        if any(scope.messages for scope in self.scopes):
            return True
        return sum(len(run.handlings) for run in self.session.all_runs()) == 1

    def _ending(self) -> Ending:
        last = self.last
        if self.failure:
            return "failed"
        if last.outcome is None:
            spans = [handling.span for handling in last.handlings] or [routing.span for routing in last.routings]
            awaits_parent = spans and spans[0].parent_key and spans[0].parent_key not in self.survey.by_key
            return "unfinished" if awaits_parent else "unknown"
        if self.waits and self.session.engine != "twinflow":
            return "waiting"
        if last.outcome == "completed" and (self.session.hides_failures or self.silent_ends):
            return "halted"
        return last.outcome

    def _find_silent_ends(self) -> list[str]:
        if "waiting" not in self.last.possible_outcomes or self.session.hides_failures:
            return []
        return [
            executor
            for scope in self.scopes
            for executor, handlings in scope.handlings.items()
            if not (handlings[-1].sent or handlings[-1].nested)
            and (scope.graph and executor in scope.graph.edges_from)
            and not _has_finished(handlings[-1])
        ]

    def _place_joins(self) -> dict[Path, dict[str | None, StalledJoin]]:
        """A run lists its sub-workflows' joins too: ours as `sub-workflow/target`, and upstream's by target."""
        held = {scope.path: _held(scope) for scope in self.scopes}
        joins: dict[Path, dict[str | None, StalledJoin]] = {}
        for join in self.last.stalled:
            path, prefix = self._home_of(join, held, joins)
            target = join.target and join.target.removeprefix(prefix)
            missing = join.missing and tuple(source.removeprefix(prefix) for source in join.missing)
            arrived = join.arrived or tuple(held[path].get(target, ()))
            joins.setdefault(path, {})[target] = StalledJoin(target, missing, arrived)
        return joins

    @staticmethod
    def _home_of(
        join: StalledJoin,
        held: dict[Path, dict[str | None, list[str]]],
        placed: dict[Path, dict[str | None, StalledJoin]],
    ) -> tuple[Path, str]:
        for path, targets in held.items():
            if join.target in targets and join.target not in placed.get(path, ()):
                return path, ""
        prefixes = {path: "".join(f"{parent}/" for parent in path) for path in held}
        path = max((path for path in held if (join.target or "").startswith(prefixes[path])), key=len)
        return path, prefixes[path]


def _has_finished(handling: Handling) -> bool:
    """An orchestration's executor that falls silent is done, but a plan that was just revised may be up for review."""
    part = part_of(handling)
    return part is not None and not (part == "planner" and handling.trigger == "response")


def _held(scope: Scope) -> dict[str | None, list[str]]:
    """For each join that still holds messages, who sent them."""
    arrivals = [routing for sent in scope.routings.values() for routing in sent if routing.is_join]
    held: dict[str | None, list[str]] = {}
    for routing in sorted(arrivals, key=lambda routing: routing.span.start_ns):
        if fate_of(routing) == "held":
            held.setdefault(routing.target, []).extend(filter(None, [routing.source]))
        elif routing.released or fate_of(routing) == "delivered":
            held.pop(routing.target, None)
    return held
