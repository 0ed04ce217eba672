"""Rewrites spans from one profile into another: names, values and the shape of the tree."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from attrs import evolve

from twinflow.profiles import Operation, Profile
from twinflow.traces._facts._extract import facts_of
from twinflow.traces._facts._model import Build, Facts, Handling, Message, Routing, Run, Session
from twinflow.traces._facts._readings import each_once
from twinflow.traces._facts._vocabulary import Reading, as_profile
from twinflow.traces._spans._span import IS_REMOTE, Attributes, Emitter, Event, Kind, Link, Span, SpanKey
from twinflow.traces._translate._draft import Draft
from twinflow.traces._translate._gathering import FactGatherer, handling_links, routing_likeness, routing_links
from twinflow.traces._translate._report import Remark, SpanForm, Translation, made_up_hex, remarks

__all__ = ["Remark", "Translation", "Translator", "translate"]

Place = tuple[str, str | None]
"""A trace id, and a parent in that trace."""

_STEPS = (Handling, Message, Routing)
_KEPT_NAMES = {"session": "twinflow.session", "run": "twinflow.nested_run"}


def translate(spans: Iterable[Span], to: Profile | str, *, source: Profile | str | None = None) -> Translation:
    """Rewrite spans under another profile: their names, their values and the shape of their tree.

    Args:
        spans: Those that are not a workflow's pass through. None is changed.
        to: The profile to write, or its name.
        source: The profile that they have. By default it is detected.

    Raises:
        NoWorkflowSpansError: None of the spans is a workflow's.
    """
    return Translator(list(spans), as_profile(to), source, is_live=False).translation()


class Translator:
    """A span that the target has no place for is folded: its children move up.

    If it `is_live`, the span stays as well, under a name of ours, since its children may have been sent already. Runs
    are then not joined into sessions by guesswork, so that the result does not depend on how they were batched.
    """

    def __init__(self, spans: list[Span], target: Profile, source: Profile | str | None, *, is_live: bool) -> None:
        self._spans = each_once(spans)
        self._facts: Facts = facts_of(self._spans, source, guesses_sessions=not is_live, with_steps=False)
        self._target, self._keep_folded = target, is_live
        self._gatherer = FactGatherer(self._facts, target)
        self._readings = self._facts.readings
        if target.name in self._facts.profiles:
            self._readings = {r: node for r, node in self._readings.items() if r.profile.name != target.name}
        outer = [reading for reading in self._facts.readings if reading.operation in ("session", "run")]
        self._by_node = {self._facts.readings[reading]: reading for reading in outer}
        self._folded = {
            reading.span.key: reading for reading in outer if reading in self._readings and self._is_folded(reading)
        }
        self._folded_ids = {span_id for _, span_id in self._folded}
        self._routes_under_sends = target.spans["route"].parent == "send"
        self._forms: list[SpanForm] = []
        self._shared: dict[Hashable, tuple[SpanForm, Emitter]] = {}
        self._plain_runs: dict[Hashable, tuple[SpanForm, Emitter, list[str]]] = {}
        """Each with the keys that hold the session's id."""
        self._made_runs: dict[Run, Span] = {}
        self._emitters: dict[Emitter, Emitter] = {}
        self._became: dict[int, Span | None] = {}
        """By the id of the span as it was. `_added` has those that were made up for it."""
        self._added: dict[int, list[Span]] = defaultdict(list)

    def translate(self) -> None:
        self._make_nested_runs()
        first_runs = {self._by_node[run].above: run for run in reversed(self._facts.runs) if run in self._by_node}
        drafts: dict[SpanKey, Draft] = {}
        became, step = self._became, self._step
        for reading, node in self._readings.items():
            if isinstance(node, _STEPS):
                became[id(reading.span)] = step(reading, node)
            elif reading.span.key in self._folded:
                kept = evolve(reading.span, name=_KEPT_NAMES[reading.operation]) if self._keep_folded else None
                self._became[id(reading.span)] = kept
            elif isinstance(node, Run) and (shared := self._plain_run(reading, node)):
                became[id(reading.span)] = shared
            else:
                draft = drafts[reading.span.key] = self._gathered_draft(reading, node)
                if node is None and reading in first_runs:
                    self._gatherer.gather_run(draft, first_runs[reading])
        for session in self._facts.sessions if "session" in self._target.spans else ():
            self._make_sessions(session, drafts)
        for key, draft in drafts.items():
            self._became[id(self._spans[key])] = draft.finish(self._forms)

    def translation(self) -> Translation:
        self.translate()
        dropped = Counter(r.span.name.partition(" ")[0] for r in self._folded.values() if not self._keep_folded)
        hides = any(session.hides_failures for session in self._facts.sessions)
        spans, sources = self.results(self._spans.values()), tuple(self._facts.profiles)
        return Translation(spans, sources, self._target.name, len(self._readings), remarks(self._forms, dropped), hides)

    def results(self, spans: Iterable[Span]) -> list[Span]:
        """What became of each span, followed by those that were made up for it. Call `translate` first."""
        results: list[Span] = []
        became, added, folded = self._became.get, self._added, self._folded_ids
        for span in spans:
            if result := became(key := id(span), span):
                results.append(result)
            if key in added:
                results += added[key]
        if folded:
            touched = [place for place, span in enumerate(results) if span.parent_id in folded]
            touched += [place for place, span in enumerate(results) for link in span.links if link.span_id in folded]
            for place in set(touched):
                results[place] = self._unfolded(results[place])
        return results

    def _step(self, reading: Reading, node: Handling | Message | Routing) -> Span:
        """Nearly all spans are of these three kinds, and most are like an earlier one, so they share its form."""
        span, provenance, is_moved = reading.span, None, False
        links, place = span.links, None
        # Each key holds all that `FactGatherer` takes from that kind of node.
        if type(node) is Routing:  # Nothing hangs on an edge span, so it alone can move to another trace.
            links, provenance = routing_links(node)
            place = self._place_of_routing(node, reading)
            key: Hashable = id(reading.told), provenance, routing_likeness(node)
        elif type(node) is Handling:
            links, provenance = handling_links(node)
            run = node.run
            if run.span is None and run.outer and (inside := self._inside(run)) and inside[0] == span.trace_id:
                place, is_moved = inside, run.is_flat
            told = id(reading.told)
            key = told, provenance, is_moved, node.executor, node.message_type, node.trigger, node.waited_seconds
        else:
            assert isinstance(node, Message)
            sender = node.sender.span if node.sender else None
            if sender and reading.above and reading.above.span is not sender and sender.trace_id == span.trace_id:
                place = sender.key
            key = id(reading.told), node.type, node.source
        if shared := self._shared.get(key):
            form, emitter = shared
            form.uses += 1
        else:
            draft = self._gathered_draft(reading, node)
            draft.provenances |= {"links": provenance} if provenance else {}
            draft.provenances |= {"parent": "inferred"} if is_moved else {}
            form, emitter = self._shared[key] = draft.form(), draft.span.emitter
            self._forms.append(form)
        return _copy(
            span, place or (span.trace_id, span.parent_id), links, emitter, form.name, form.attributes, form.shape.kind
        )

    def _plain_run(self, reading: Reading, run: Run) -> Span | None:
        """Most runs differ from an earlier one only in their session's id, and share its form. None for any other."""
        span, told, session_id = reading.span, reading.told, reading.told.get("session_id")
        has_stopped = span.status == "ERROR" or "error_type" in told or told.get("outcome") == "cancelled"
        is_text = all(type(value) is str for value in span.attributes.values())
        # Where the target has session spans, they are made from the drafts of their runs.
        if has_stopped or "session" in self._target.spans or not (is_text and run.build and run.graph):
            return None
        attributes = tuple([pair if pair[1] != session_id else pair[0] for pair in span.attributes.items()])
        above = reading.above.told.get("workflow_description") if reading.above else None
        events = tuple([event.name for event in span.events])
        key = attributes, events, span.emitter, run.build, run.graph, run.name, run.session.engine, above
        if key not in self._plain_runs:
            draft = self._gathered_draft(reading, run)
            self._forms.append(form := evolve(draft.form(), uses=0))
            id_keys = [name for name, value in form.attributes.items() if value == session_id]
            self._plain_runs[key] = form, draft.span.emitter, id_keys
        form, emitter, id_keys = self._plain_runs[key]
        form.uses += 1
        own = {**form.attributes, **dict.fromkeys(id_keys, session_id)} if id_keys else form.attributes
        return _copy(span, (span.trace_id, span.parent_id), span.links, emitter, form.name, own, form.shape.kind)

    def _gathered_draft(self, reading: Reading, node: Build | Run | Handling | Message | Routing | None) -> Draft:
        span = reading.span
        span = _copy(
            span, (span.trace_id, span.parent_id), span.links, span.emitter, span.name, span.attributes, span.kind
        )
        draft = self._draft(span, reading.operation, reading)
        draft.source, draft.facts = reading.profile.spans.get(reading.operation), dict(reading.told)
        if node:
            self._gatherer.gather(draft, reading, node)
        return draft

    def _is_folded(self, reading: Reading) -> bool:
        node = self._facts.readings[reading]
        is_nested_run = isinstance(node, Run) and node.outer and reading.profile.traces_nested_runs
        return reading.operation not in self._target.spans or bool(
            is_nested_run and not self._target.traces_nested_runs
        )

    def _unfolded(self, span: Span) -> Span:
        """The span, with a folded parent or link replaced by what remains above it."""
        parent, links = self._remaining(span.parent_key), span.links
        if any(link.span_id in self._folded_ids for link in links):
            moved = [(link, self._remaining(link.key)) for link in links]
            links = tuple(evolve(link, span_id=kept) for link, kept in moved if kept)
        return _copy(span, (span.trace_id, parent), links, span.emitter, span.name, span.attributes, span.kind)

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

    def _place_of_routing(self, routing: Routing, reading: Reading) -> Place | None:
        if self._routes_under_sends and (message := routing.message or next(reversed(routing.released), None)):
            origin = message.span or (message.sender.span if message.sender else None)
            # After a resume the send lies in an earlier trace, and the run keeps its spans in its own.
            if origin and (origin.trace_id == routing.span.trace_id or routing.run.top.span is None):
                return origin.key
        if span := routing.run.span:
            return span.trace_id, span.span_id
        if place := self._inside(routing.run):
            return place
        top = reading  # No run span: go where the sender's spans are.
        while top.above and top.above.operation in ("send", "handle"):
            top = top.above
        return top.span.trace_id, top.span.parent_id

    def _inside(self, run: Run) -> Place | None:
        span = run.span or self._made_runs.get(run) or (run.parent.span if run.parent else None)
        return span.key if span else None

    def _make_nested_runs(self) -> None:
        if not self._target.traces_nested_runs:
            return
        if runs := [run for top in self._facts.runs if top.nested for run in top.with_nested()]:
            self._by_node.update(zip(self._facts.readings.values(), self._facts.readings, strict=True))
        for run in runs:
            if run.span or not run.parent or not run.top.span or self._by_node[run.parent] not in self._readings:
                continue
            inside = [handling.span for handling in run.handlings] + [routing.span for routing in run.routings]
            parent = run.parent.span
            span_id = made_up_hex(parent.key, "run")[:16]
            start, end = (
                min((s.start_ns for s in inside), default=parent.start_ns),
                max((s.end_ns for s in inside), default=parent.end_ns),
            )
            span = Span(
                parent.trace_id, span_id, parent.span_id, start, end, flags=parent.flags, trace_state=parent.trace_state
            )
            draft = self._draft(span, "run", self._by_node[run.parent])
            draft.provenances["span"] = "inferred"
            if run.failure and run.failure.span.status == "ERROR":
                span.status, draft.facts["error_type"] = "ERROR", run.failure.error_type
            self._gatherer.gather_run(draft, run)
            self._made_runs[run] = span
            self._added[id(parent)].append(draft.finish(self._forms))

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
            span_id = made_up_hex(start.key, "session span")[:16]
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
            span.events, draft.provenances["span"] = (Event(names.started, start.start_ns), ending), "inferred"
            for fact in ("workflow_id", "workflow_name", "workflow_description", "session_id", "start_id"):
                draft.learn(fact, opening.facts.get(fact), opening.provenances.get(fact, "derived"))
            for _, run_draft in runs:
                run_draft.span.parent_id = span_id
                run_draft.span.flags &= ~IS_REMOTE
            self._added[id(first.span)].append(draft.finish(self._forms))


def _copy(
    span: Span, place: Place, links: tuple[Link, ...], emitter: Emitter, name: str, attributes: Attributes, kind: Kind
) -> Span:
    """`evolve` takes several times as long."""
    return Span(
        place[0],
        span.span_id,
        place[1],
        span.start_ns,
        span.end_ns,
        links,
        emitter,
        name,
        attributes,
        kind,
        span.events,
        span.status,
        span.status_message,
        span.flags,
        span.trace_state,
        span.dropped,
    )
