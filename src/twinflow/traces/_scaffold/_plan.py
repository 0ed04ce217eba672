"""What the traces show of each executor, in the terms of the API that the module is written for."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from attrs import define, field

from twinflow.traces._errors import TraceError
from twinflow.traces._facts._generated_ids import with_generated_ids
from twinflow.traces._facts._graph import RecordedEdge, RecordedGraph
from twinflow.traces._facts._model import Facts, Handling, Session
from twinflow.traces._facts._type_names import AGENT_HOSTS, FLAT_HOST, RESPONSE_WRAPPER, TURN_TOKEN, bare
from twinflow.traces._scaffold._shapes import Shapes, Slot
from twinflow.traces._scaffold._tools import Tool, ToolFinder
from twinflow.traces._values._replies import RecordedReplies, RecordedReply
from twinflow.traces._values._transcript import Api, Payload, transcribe
from twinflow.traces._words import listed

Path = tuple[str, ...]
_MAX_SESSIONS = 2000
"""More would show little more of the types."""


@define(eq=False)
class ExecutorPlan:
    id: str
    type_name: str
    kind: Literal["executor", "port", "agent", "workflow"]
    takes: Slot = field(factory=Slot)
    gathers: Slot = field(factory=Slot)
    """What a join hands it, under the Python API."""
    answers: Slot = field(factory=Slot)
    sends: Slot = field(factory=Slot)
    returns: Slot = field(factory=Slot)
    yields: Slot = field(factory=Slot)
    asks: bool = False
    relays: bool = False
    """Whether it is the port at which a sub-workflow asks."""
    forwards: bool | None = None
    reply: RecordedReply | None = None
    tools: dict[str, Tool] = field(factory=dict)
    child: "WorkflowPlan | None" = None


@define(eq=False)
class WorkflowPlan:
    graph: RecordedGraph
    name: str | None
    steps: dict[str, ExecutorPlan] = field(factory=dict)
    most_receivers: dict[RecordedEdge, int] = field(factory=dict)

    def is_switch(self, edge: RecordedEdge) -> bool:
        """A .NET trace does not tell a switch from a selector, so one that always chose one target is taken for it."""
        guessed = self.graph.runtime == "dotnet" and edge.conditional and self.most_receivers.get(edge) == 1
        return len(edge.targets) > 1 and (edge.kind == "switch" or guessed)

    def gives_outputs(self, executor: str) -> bool:
        return self.graph.all_give_outputs or executor in (*self.graph.outputs, *self.graph.intermediates)


class Planner:
    def __init__(self, facts: Facts, replies: RecordedReplies, shapes: Shapes, api: Api) -> None:
        self._facts, self._replies, self._shapes, self._api = facts, replies, shapes, api
        self._tools = ToolFinder(facts)
        self._names: dict[Path, str | None] = {}

    def plan(self, wanted: str | None) -> WorkflowPlan:
        graph, name, sessions = self._chosen(wanted)
        sessions = sessions[:: len(sessions) // _MAX_SESSIONS + 1]
        graphs = {run.path: run.graph for session in sessions for run in session.all_runs() if run.graph}
        self._names = {run.path: run.name for session in sessions for run in session.all_runs()}
        plans: dict[Path, WorkflowPlan] = {}
        top = self._outline(graph, name, (), graphs, plans)
        ids = with_generated_ids(self._facts, (executor for plan in plans.values() for executor in plan.steps), {})
        transcripts = [transcribe([session]) for session in sessions]
        for entry in (entry for transcript in transcripts for entry in transcript.entries):
            self._shapes.learn(_type_name(entry), entry.value)
        for session, transcript in zip(sessions, transcripts, strict=True):
            entries: dict[Handling | None, list[Payload]] = defaultdict(list)
            for entry in transcript.entries:
                entries[entry.handling].append(entry)
            for run in session.all_runs():
                for handling in run.handlings:
                    executor = ids.get(handling.executor, handling.executor)
                    if (plan := plans.get(run.path)) and executor in plan.steps:
                        self._observe(plan, plan.steps[executor], handling, entries[handling], transcript.api)
        for plan in reversed(plans.values()):
            self._connect(plan)
        return top

    def _chosen(self, wanted: str | None) -> tuple[RecordedGraph, str | None, list[Session]]:
        """The latest build of the one workflow that ran, or of that which is asked for."""
        found: dict[str, tuple[RecordedGraph, str | None, list[Session]]] = {}
        for session in self._facts.sessions:
            if graph := (run := session.runs[0]).graph:
                sessions = found[label][2] if (label := run.name or graph.start) in found else []
                sessions.append(session)
                found[label] = graph, run.name, sessions
        if not found:  # A workflow is built after those that are nested in it.
            found = {b.name or b.graph.start: (b.graph, b.name, []) for b in self._facts.builds[-1:] if b.graph}
        if not found:
            raise TraceError(
                "The traces hold no whole workflow.definition. Add the workflow.build span, which is often in a trace "
                "of its own from start-up. Application Insights cuts a long one, so take that from another exporter."
            )
        if wanted not in found and (wanted or len(found) > 1):
            raise TraceError(f"The traces are of the workflows {listed(found)}. Choose one with --workflow.")
        return found[wanted] if wanted else next(iter(found.values()))

    def _outline(
        self,
        graph: RecordedGraph,
        name: str | None,
        path: Path,
        graphs: dict[Path, RecordedGraph],
        plans: dict[Path, WorkflowPlan],
    ) -> WorkflowPlan:
        plan = plans[path] = WorkflowPlan(graph, name)
        for executor in dict.fromkeys([graph.start, *graph.executors, *_ends(graph)]):
            type_name = graph.executors.get(executor, "")
            step = plan.steps[executor] = ExecutorPlan(executor, type_name, "executor")
            child = graph.nested.get(executor) or graphs.get((*path, executor))
            if child is None and bare(type_name) == FLAT_HOST:
                child = self._only_other_build(graphs, plans)
            if child:
                name = self._names.get((*path, executor))
                step.kind, step.child = "workflow", self._outline(child, name, (*path, executor), graphs, plans)
            elif executor in graph.ports:
                step.kind = "port"
            elif bare(type_name) in AGENT_HOSTS:
                # Python's agent executor takes no join's list, so there it needs a handler of the user's.
                is_joined = any(edge.kind == "fan_in" for edge in graph.edges_into.get(executor, ()))
                step.kind = "executor" if is_joined and self._api == "python" else "agent"
        return plan

    def _only_other_build(
        self, graphs: dict[Path, RecordedGraph], plans: dict[Path, WorkflowPlan]
    ) -> RecordedGraph | None:
        """.NET does not say which sub-workflow an executor holds. If that never ran, it is the one build left."""
        placed = {*graphs.values(), *(plan.graph for plan in plans.values())}
        others = {build.graph for build in self._facts.builds if build.graph and build.graph not in placed}
        return others.pop() if len(others) == 1 else None

    def _observe(
        self,
        plan: WorkflowPlan,
        step: ExecutorPlan,
        handling: Handling,
        entries: list[Payload],
        recorded_api: Api | None,
    ) -> None:
        is_python = self._api == "python"
        step.asks |= bool(handling.asked) or handling.trigger == "response"
        replies = list(self._replies.of([handling]))
        step.reply = step.reply or next(iter(replies), None)
        self._tools.add(step.tools, handling, replies)
        if handling.is_agent and len(handling.sent) > 1:
            step.forwards = step.forwards or any(message.is_forwarded for message in handling.sent)
        for routing in (routing for message in handling.sent for routing in message.routings):
            if routing.edge and routing.message:
                reached = {receiver.executor for receiver in routing.message.receivers} & {*routing.edge.targets}
                plan.most_receivers[routing.edge] = max(len(reached), plan.most_receivers.get(routing.edge, 0))
        is_joined = handling.release is not None or len(handling.inputs) > 1
        into = (
            step.answers if handling.trigger == "response" else step.gathers if is_joined and is_python else step.takes
        )
        from_agent = any(message.sender and message.sender.is_agent for message in handling.inputs)
        if bare(handling.message_type or "") == TURN_TOKEN:
            step.takes.kinds.update({} if is_python else {TURN_TOKEN: None})
        elif from_agent and is_python:
            into.kinds["AgentExecutorResponse"] = None
        elif handling.input is None and handling.trigger != "response" and step.kind != "port":
            for name in [m.type for m in handling.inputs] if is_joined else [handling.message_type]:
                self._shapes.name_only(into, name)
        for entry in entries:
            if entry.role in ("input", "answer", "received") and not (from_agent and is_python):
                self._shapes.observe(into, entry.value, f"{step.id} input", _type_name(entry))
            elif entry.role == "output":
                self._observe_result(step.yields, step.id, entry)
            elif entry.role == "sent":
                self._observe_sent(step, handling, entry, recorded_api)
        for message in handling.sent:
            if message.is_turn_token:
                step.sends.kinds.update({} if is_python else {TURN_TOKEN: None})
            elif message.content is None and message.routings and not message.is_wrapper:
                self._shapes.name_only(step.sends, message.type)

    def _observe_sent(self, step: ExecutorPlan, handling: Handling, entry: Payload, recorded_api: Api | None) -> None:
        if self._api == "dotnet":
            slot = step.returns if recorded_api == "dotnet" and entry.text == handling.output else step.sends
        elif any(message.routings or message.receivers for message in handling.sent):
            slot = step.sends
        else:
            return
        self._observe_result(slot, step.id, entry)

    def _observe_result(self, slot: Slot, executor: str, entry: Payload) -> None:
        name = _type_name(entry) or self._shapes.type_name_of(entry.value)
        self._shapes.observe(slot, entry.value, f"{executor} output", name)

    def _connect(self, plan: WorkflowPlan) -> None:
        """Give types to what no input reached, so that each edge has one that both its ends know."""
        for executor, (request, response) in plan.graph.port_types.items():
            if port := plan.steps.get(executor):
                for slot, type_name in ((port.takes, request), (port.answers, response)):
                    if not slot:
                        self._shapes.name_only(slot, type_name)
        for step in plan.steps.values():
            if step.kind == "port":
                step.sends = step.answers
                step.relays = any(self._asks_through(plan.steps[s], step, plan) for s in _sources(plan.graph, step.id))
            elif step.kind == "agent" and self._api == "python":
                step.sends, step.takes = Slot({"AgentExecutorResponse": None}), Slot({"Message": None})
        for edge in plan.graph.edges:
            for source, target in ((plan.steps[s], plan.steps[t]) for s in edge.sources for t in edge.targets):
                if (
                    self._api == "python"
                    and "workflow" in (source.kind, target.kind)
                    and (source.relays or target.relays)
                ):
                    continue
                into = target.gathers if edge.kind == "fan_in" and self._api == "python" else target.takes
                if not into:
                    into.add(source.sends or source.returns or Slot({"Any": None}))
                elif not (source.sends or source.returns):
                    source.sends.add(into)
                elif self._api == "python" and not self._overlap(source.sends, into):
                    # The Python API refuses such an edge when it builds.
                    widened, by = (source.sends, into) if source.kind == "executor" else (into, source.sends)
                    widened.add(by)

    @staticmethod
    def _asks_through(parent: ExecutorPlan, port: ExecutorPlan, plan: WorkflowPlan) -> bool:
        return bool(parent.child and parent.child.graph.ports) and port.id in _sources(plan.graph, parent.id)

    def _overlap(self, sent: Slot, taken: Slot) -> bool:
        one, other = ({*self._shapes.options(slot, imports=False)} for slot in (sent, taken))
        return bool(one & other) or "Any" in one | other


def _sources(graph: RecordedGraph, executor: str) -> list[str]:
    return [source for edge in graph.edges_into.get(executor, ()) for source in edge.sources]


def _ends(graph: RecordedGraph) -> Iterator[str]:
    return (executor for edge in graph.edges for executor in (*edge.sources, *edge.targets))


def _type_name(entry: Payload) -> str | None:
    """The recorded name of the value's type, if the span has it for this value alone."""
    if (handling := entry.handling) is None or entry.text is None:
        return None
    if entry.role in ("sent", "output"):
        name = next((message.type for message in handling.sent if message.content == entry.text), None)
    else:
        name = handling.message_type
    if bare(name or "") != RESPONSE_WRAPPER:
        return name
    graph = handling.run.graph
    return graph.port_types[handling.executor][1] if graph and handling.executor in graph.port_types else None
