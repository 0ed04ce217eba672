"""Gathers, for each span, the facts that the target profile may ask for and that only other spans hold."""

from collections.abc import Hashable

from twinflow.profiles import Profile
from twinflow.traces._facts._assemble import GENERATED_NAME
from twinflow.traces._facts._model import Build, Facts, Handling, Message, Routing, Run, Session
from twinflow.traces._facts._vocabulary import Reading, Told
from twinflow.traces._spans._span import NO_ATTRIBUTES, Link, Span, SpanKey
from twinflow.traces._translate._definitions import dotnet_definition, group_id, python_definition
from twinflow.traces._translate._draft import Draft
from twinflow.traces._translate._report import Provenance, made_up_hex, made_up_id


class FactGatherer:
    def __init__(self, facts: Facts, target: Profile) -> None:
        self._runtime, self._names_sessions = target.runtime, bool(target.spans["run"].attribute("session.id"))
        self._told: dict[Build | Run, Told] = {
            node: reading.told for reading, node in facts.readings.items() if isinstance(node, Build | Run)
        }

    def gather(self, draft: Draft, reading: Reading, node: Build | Run | Handling | Message | Routing) -> None:
        match node:
            case Build():
                self._gather_build(draft, node, reading)
            case Run():
                self.gather_run(draft, node, reading)
            case Handling():
                _gather_handling(draft, node)
            case Message():
                draft.learn("message_type", node.type)
                draft.learn("source_id", node.source)
            case Routing():
                self._gather_routing(draft, node)

    def _gather_build(self, draft: Draft, build: Build, reading: Reading) -> None:
        if build.span.status == "ERROR":
            return
        self._gather_workflow(draft, self._workflow_id(build), build)
        if build.graph is None or reading.profile.runtime == self._runtime:
            return
        facts = draft.facts
        if self._runtime == "dotnet":
            facts["definition"] = dotnet_definition(build.graph)
        else:
            facts["definition"] = python_definition(
                build.graph, facts.get("workflow_id"), facts.get("workflow_label"), build.description
            )
            draft.provenances["definition"] = "inferred"

    def gather_run(self, draft: Draft, run: Run, reading: Reading | None = None) -> None:
        """For a run's span, or for the span of its session."""
        if reading and reading.above and reading.above.operation == "session":
            draft.learn("workflow_description", reading.above.told.get("workflow_description"))
        draft.learn("workflow_name", run.name)
        # Only its build says whether a real .NET workflow has a name, and nothing else says so of a nested one.
        knows_name = run.span is not None and not run.session.hides_failures
        self._gather_workflow(draft, self._workflow_id(run), run.build, knows_name=knows_name)
        draft.learn("start_id", run.graph.start if run.graph else _first_executor(run))
        if self._names_sessions:
            draft.learn("session_id", run.session.id)
            if draft.facts.get("session_id") is None:
                draft.learn("session_id", _session_id(run.session), "inferred")
        ends = {event.name.rpartition(".")[2] for event in draft.span.events} & {"completed", "error"}
        if not ends and "outcome" not in draft.facts:
            draft.provenances["events"] = "unknown"

    def _gather_workflow(
        self, draft: Draft, workflow_id: tuple[str | None, bool], build: Build | None, *, knows_name: bool = True
    ) -> None:
        draft.learn("workflow_id", workflow_id[0], "inferred" if workflow_id[1] else "derived")
        if build:
            draft.learn("start_id", build.graph.start if build.graph else None)
            draft.learn("workflow_name", build.name)
            draft.learn("workflow_description", build.description)
            draft.learn("workflow_label", self._told[build].get("workflow_label"))
        if name := draft.facts.get("workflow_name"):
            draft.facts["workflow_label"] = name
            if draft.source and draft.source.attribute("workflow.name") and "workflow.name" in draft.span.attributes:
                draft.provenances.pop("workflow_name", None)
        elif (build or knows_name) and draft.facts.get("workflow_label") is None:
            draft.learn("workflow_label", f"{GENERATED_NAME}{made_up_id(workflow_id[0], 'name')}", "inferred")

    def _workflow_id(self, node: Build | Run) -> tuple[str | None, bool]:
        """The id, and whether it is made up."""
        if known := self._told.get(node, {}).get("workflow_id"):
            return known, False
        if isinstance(node, Build):
            return made_up_id(node.span.key), True
        if node.build:
            return self._workflow_id(node.build)
        start = node.workflow_id or _first_executor(node)
        return made_up_id(node.span.emitter.service if node.span else node.path, start), True

    def _gather_routing(self, draft: Draft, routing: Routing) -> None:
        facts, message = draft.facts, routing.message
        draft.learn("verdict", routing.verdicts or None)
        facts.update(edge_kind=routing.kinds, verdict=routing.verdicts)
        draft.learn("source_id", routing.source or next((m.source for m in reversed(routing.released)), None))
        draft.learn("target_id", routing.target)
        draft.learn("named_target", message.named_target if message else None)
        if routing.kinds and "edge_id" not in facts and self._runtime == "python":
            place = routing.target if routing.is_external or routing.is_join else (routing.source, routing.target)
            kind = "multi_select" if "multi_select" in routing.kinds else min(routing.kinds)
            made = group_id(self._workflow_id(routing.run)[0], kind, routing.edge.place if routing.edge else place)
            draft.learn("edge_id", made, "inferred")
        if routing.verdicts == {"exception"} and routing.span.status != "ERROR":
            draft.provenances["status"] = "unknown"


def _gather_handling(draft: Draft, handling: Handling) -> None:
    draft.learn("executor_id", handling.executor)
    draft.learn("message_type", handling.message_type)
    draft.facts["message_kind"] = frozenset({"response" if handling.trigger == "response" else "standard"})
    if handling.trigger == "response":
        draft.learn("request_wait", handling.waited_seconds, "inferred")


def handling_links(handling: Handling) -> tuple[tuple[Link, ...], Provenance | None]:
    if handling.trigger != "message":
        return handling.span.links, None
    return _links(handling.span, handling.inputs, "inferred" if handling.inputs_inferred else "derived")


def routing_links(routing: Routing) -> tuple[tuple[Link, ...], Provenance | None]:
    if routing.is_external:
        return routing.span.links, None
    return _links(routing.span, routing.released or ([routing.message] if routing.message else []), "derived")


def _links(span: Span, messages: list[Message], how: Provenance) -> tuple[tuple[Link, ...], Provenance | None]:
    """The span's links, with one to the send of each message or, where that has no span, to its sender."""
    links = span.links
    if len(messages) == 1 and (send := messages[0].span):
        if not links:
            return (Link(send.trace_id, send.span_id, NO_ATTRIBUTES, send.flags & 0xFF),), how
        if len(links) == 1 and send.span_id == links[0].span_id:
            return links, None
    lacking: dict[SpanKey, Link] = {}
    linked = {(link.trace_id, link.span_id) for link in links} if links else ()
    for message in messages:
        origin = message.span or (message.sender.span if message.sender else None)
        if origin and (key := (origin.trace_id, origin.span_id)) not in linked:
            lacking[key] = Link(key[0], key[1], NO_ATTRIBUTES, origin.flags & 0xFF)
    if lacking:
        return (*lacking.values(), *links), how
    return links, None if links or "twinflow.sources" in span.attributes else "unknown"


def routing_likeness(node: Routing) -> Hashable:
    """All that `FactGatherer` takes from a routing. Spans with the same attributes and likeness share one form."""
    last = node.released[-1].source if node.released else None
    target = node.message.named_target if node.message else None
    return node.kinds, node.verdicts, node.source, node.target, last, target, node.edge, node.run.build or node.run


def _first_executor(run: Run) -> str | None:
    first = run if run.outer else run.session.runs[0]
    entered = (routing.target for routing in first.routings if routing.kinds == {"input"})
    return next(entered, None) or next((h.executor for h in first.handlings if h.trigger == "input"), None)


def _session_id(session: Session) -> str:
    return made_up_hex(next((run.span.key for run in session.runs if run.span), None), "session")
