"""Rewrites spans from one profile into another: names, values and the shape of the tree."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from attrs import evolve

from twinflow.profiles import Operation, Profile
from twinflow.traces._extract import extract_facts
from twinflow.traces._facts import Facts, Handling, Message, Routing, Run, Session
from twinflow.traces._memory import collector_paused
from twinflow.traces._readings import Reading
from twinflow.traces._span import IS_REMOTE, Emitter, Event, Span, SpanKey
from twinflow.traces._translate._draft import Draft
from twinflow.traces._translate._report import Remark, Standing, Translation, made_up_id, remarks
from twinflow.traces._translate._telling import Teller
from twinflow.traces._vocabulary import as_profile

__all__ = ["Remark", "Translation", "Translator", "translate"]

Place = tuple[str, str | None]
"""A trace id, and a parent in that trace."""

_KEPT_NAMES = {"session": "twinflow.session", "run": "twinflow.nested_run"}


def translate(spans: Iterable[Span], to: Profile | str, *, source: Profile | str | None = None) -> Translation:
    """The same spans under the profile `to`. Those that are not a workflow's pass through.

    Their own profile is detected, unless `source` names it. Raises `NoWorkflowSpansError` if there are none.
    """
    with collector_paused():
        return Translator(list(spans), as_profile(to), source, keep_folded=False).translation()


class Translator:
    """A span that the target has no place for is folded: its children move up.

    With `keep_folded` it stays as well, under a name of ours, for those who may already have sent its children.
    """

    def __init__(self, spans: list[Span], target: Profile, source: Profile | str | None, *, keep_folded: bool) -> None:
        self._spans = {span.key: span for span in spans}
        self._facts: Facts = extract_facts(self._spans.values(), source)
        self._target, self._keep_folded = target, keep_folded
        self._teller = Teller(self._facts, target.runtime)
        self._readings = {r: node for r, node in self._facts.readings.items() if r.profile.name != target.name}
        self._by_node = {node: reading for reading, node in self._facts.readings.items()}
        self._folded = {reading.span.key: reading for reading in self._readings if self._is_folded(reading)}
        self._counts: Counter[tuple[Standing, str, str]] = Counter()
        self._made_runs: dict[Run, Span] = {}
        self._emitters: dict[Emitter, Emitter] = {}
        self._added: dict[SpanKey, list[Span]] = defaultdict(list)
        self.results: dict[SpanKey, list[Span]] = {}
        """What became of each span, followed by those that were made up for it."""

    def translation(self) -> Translation:
        self._make_nested_runs()
        first_runs = {r.above: n for r, n in reversed(self._readings.items()) if isinstance(n, Run) and r.above}
        drafts: dict[SpanKey, Draft] = {}
        for reading, node in self._readings.items():
            if reading.span.key in self._folded:
                continue
            draft = drafts[reading.span.key] = self._draft(evolve(reading.span), reading.operation, reading)
            draft.source, draft.facts = reading.profile.spans.get(reading.operation), dict(reading.told)
            if node:
                self._teller.tell(draft, reading, node)
                self._move(draft, reading, node)
            elif reading in first_runs:
                self._teller.tell_run(draft, first_runs[reading])
        for session in self._facts.sessions if "session" in self._target.spans else ():
            self._make_sessions(session, drafts)
        for key, span in self._spans.items():
            if key in self._folded:
                became = self._fold(self._folded[key])
            else:
                became = [drafts[key].finish(self._counts) if key in drafts else span]
            self.results[key] = [self._unfolded(result) for result in (*became, *self._added.get(key, ()))]
        spans = [span for results in self.results.values() for span in results]
        hides = any(session.hides_failures for session in self._facts.sessions)
        sources = tuple(self._facts.profiles)
        return Translation(spans, sources, self._target.name, len(self._readings), remarks(self._counts), hides)

    def _is_folded(self, reading: Reading) -> bool:
        node = self._facts.readings[reading]
        is_nested_run = isinstance(node, Run) and node.outer and reading.profile.traces_nested_runs
        return reading.operation not in self._target.spans or bool(
            is_nested_run and not self._target.traces_nested_runs
        )

    def _fold(self, reading: Reading) -> list[Span]:
        if self._keep_folded:
            return [evolve(reading.span, name=_KEPT_NAMES[reading.operation])]
        self._counts["dropped", reading.span.name.partition(" ")[0], "span"] += 1
        return []

    def _unfolded(self, span: Span) -> Span:
        """The span, with a folded parent or link replaced by what remains above it."""
        if span.parent_key in self._folded:
            span = evolve(span, parent_id=self._remaining(span.parent_key))
        if any(link.key in self._folded for link in span.links):
            moved = [(link, self._remaining(link.key)) for link in span.links]
            span = evolve(span, links=tuple(evolve(link, span_id=kept) for link, kept in moved if kept))
        return span

    def _remaining(self, key: SpanKey | None) -> str | None:
        for _ in range(len(self._folded) + 1):  # Parents may form a cycle.
            if key not in self._folded:
                return key[1] if key else None
            key = self._spans[key].parent_key
        return None

    def _draft(self, span: Span, operation: Operation, reading: Reading) -> Draft:
        emitter = reading.span.emitter
        if emitter not in self._emitters:
            is_default = emitter.scope in ("", reading.profile.scope) and emitter.scope != self._target.scope
            self._emitters[emitter] = (
                evolve(emitter, scope=self._target.scope, scope_version="") if is_default else emitter
            )
        span.emitter = self._emitters[emitter]
        return Draft(span, None, self._target.spans[operation], reading.origin.name, {})

    def _move(self, draft: Draft, reading: Reading, node: object) -> None:
        span, place = draft.span, None
        if isinstance(node, Routing):
            place = self._place_of_routing(node, reading)
        elif isinstance(node, Handling) and node.run.span is None and node.run.outer:
            place = self._inside(node.run)
        elif isinstance(node, Message) and node.sender and reading.above and reading.above.span is not node.sender.span:
            place = node.sender.span.key
        # Nothing hangs on an edge span, so it alone can move to another trace.
        if place and (place[0] == span.trace_id or isinstance(node, Routing)):
            span.trace_id, span.parent_id = place
            if isinstance(node, Handling) and node.run.is_flat:
                draft.standings["parent"] = "inferred"

    def _place_of_routing(self, routing: Routing, reading: Reading) -> Place | None:
        message = routing.message or next(reversed(routing.released), None)
        if self._target.spans["route"].parent == "send" and message:
            origin = message.span or (message.sender.span if message.sender else None)
            # After a resume the send lies in an earlier trace, and the run keeps its spans in its own.
            if origin and (origin.trace_id == routing.span.trace_id or routing.run.top.span is None):
                return origin.key
        if place := self._inside(routing.run):
            return place
        top = reading  # No run span: go where the sender's spans are.
        while top.above and top.above.operation in ("send", "handle"):
            top = top.above
        return top.span.trace_id, top.span.parent_id

    def _inside(self, run: Run) -> Place | None:
        span = run.span or self._made_runs.get(run) or (run.host.span if run.host else None)
        return span.key if span else None

    def _make_nested_runs(self) -> None:
        if not self._target.traces_nested_runs:
            return
        for run in (run for session in self._facts.sessions for run in session.all_runs()):
            inside = [handling.span for handling in run.handlings] + [routing.span for routing in run.routings]
            if run.span or not run.host or not run.top.span or self._by_node[run.host] not in self._readings:
                continue
            host = run.host.span
            span_id = made_up_id(host.key, "run").hex[:16]
            start, end = (
                min((s.start_ns for s in inside), default=host.start_ns),
                max((s.end_ns for s in inside), default=host.end_ns),
            )
            span = Span(
                host.trace_id, span_id, host.span_id, start, end, flags=host.flags, trace_state=host.trace_state
            )
            draft = self._draft(span, "run", self._by_node[run.host])
            draft.standings["span"] = "inferred"
            if run.failure and run.failure.span.status == "ERROR":
                span.status, draft.facts["error_type"] = "ERROR", run.failure.error_type
            self._teller.tell_run(draft, run)
            self._made_runs[run] = span
            self._added[host.key].append(draft.finish(self._counts))

    def _make_sessions(self, session: Session, drafts: dict[SpanKey, Draft]) -> None:
        """One session span for the runs that share a trace and a caller."""
        groups: dict[Place, list[tuple[Run, Draft]]] = defaultdict(list)
        for run in session.runs:
            if run.span and run.span.key in drafts and "session" not in self._by_node[run].profile.spans:
                groups[run.span.trace_id, run.span.parent_id].append((run, drafts[run.span.key]))
        for place, runs in groups.items():
            (first, opening), (_, closing) = runs[0], runs[-1]
            start, last = opening.span, closing.span
            end = max(draft.span.end_ns for _, draft in runs)
            span_id = made_up_id(start.key, "session").hex[:16]
            span = Span(
                place[0], span_id, place[1], start.start_ns, end, flags=start.flags, trace_state=start.trace_state
            )
            draft = self._draft(span, "session", self._by_node[first])
            names, failed = draft.target.events, next((d for _, d in runs if d.span.status == "ERROR"), None)
            assert names is not None
            ending = Event(names.completed, end)
            if failed:
                span.status, draft.facts["error_type"] = "ERROR", failed.facts.get("error_type")
                ending = Event(
                    names.error, last.end_ns, {names.error_type_key: ""} if draft.facts["error_type"] else {}
                )
            span.events, draft.standings["span"] = (Event(names.started, start.start_ns), ending), "inferred"
            for fact in ("workflow_id", "workflow_name", "workflow_description", "session_id", "start_id"):
                draft.learn(fact, opening.facts.get(fact), opening.standings.get(fact, "derived"))
            for _, run_draft in runs:
                run_draft.span.parent_id = span_id
                run_draft.span.flags &= ~IS_REMOTE
            self._added[start.key].append(draft.finish(self._counts))
