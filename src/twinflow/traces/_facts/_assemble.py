"""Turns spans into runs, handlings, messages and routings, by their parents and links."""

from collections import defaultdict, deque
from typing import Any, NamedTuple, Self

from twinflow.profiles import EdgeKind, Verdict
from twinflow.traces._errors import TraceError
from twinflow.traces._facts._graph import parse_definition
from twinflow.traces._facts._model import Build, Handling, Message, Routing, Run
from twinflow.traces._facts._type_names import FLAT_HOST, RESPONSE_WRAPPER, bare
from twinflow.traces._facts._vocabulary import INFERRED, Reading, marked
from twinflow.traces._spans._span import SpanKey

_STATUS_KEY = "edge_group.delivery_status"
_OUR_OWN = frozenset({"outcome", "attempt", "requests_asked", "request_id", "request_wait"})
_RESPONSE = frozenset({"response"})
_NO_MESSAGES: list[Message] = []
_LOOK_BACK = 50
_COARSE_NS = 1_000_000
"""Some formats keep only milliseconds."""
MAX_NESTING = 200
GENERATED_NAME = "WorkflowBuilder-"
Node = Build | Run | Handling | Message | Routing


class Assembly:
    def __init__(self, readings: list[Reading], by_key: dict[SpanKey, Reading]) -> None:
        self.nodes: dict[Reading, Node | None] = {reading: _linkable(reading) for reading in readings}
        self.builds: list[Build] = []
        self.runs: dict[Run, Reading] = {}
        """Every run, with its own reading or else the first one in it."""
        self.linked: dict[Routing, list[Message]] = {}
        self._by_key = by_key
        self._routes: dict[int, _RouteFacts] = {}
        self._by_trace: dict[str, list[Run]] = defaultdict(list)
        self._spanless: dict[str, Run] = {}
        self._latest_spanless: Run | None = None
        self._under_absent: dict[SpanKey | None, Run] = {}
        """The latest run with no span, by the parent of its steps, which may be its own span that has yet to end."""
        self._idle_parents: dict[Run, deque[Handling]] = defaultdict(deque)
        self._expecting: dict[tuple[Run, str | None], Run] = {}
        add = {"build": self._build, "run": self._run, "handle": self._handle, "send": self._send, "route": self._route}
        for reading in readings:
            if reading.operation in add:
                add[reading.operation](reading)

    def _build(self, reading: Reading) -> None:
        told = reading.told
        graph = parse_definition(told["definition"]) if "definition" in told else None
        build = Build(reading.span, _workflow_id(reading), _name(reading), told.get("workflow_description"), graph)
        self.nodes[reading] = build
        self.builds.append(build)

    def _run(self, reading: Reading) -> None:
        session = reading.above if reading.above and reading.above.operation == "session" else None
        above = self._above(session or reading)
        self.nodes[reading] = self._add_run(
            reading,
            Run(
                reading.span,
                outer=above if isinstance(above, Run) else getattr(above, "run", None),
                parent=above if isinstance(above, Handling) else None,
                workflow_id=_workflow_id(reading),
                name=_name(reading) or (_name(session) if session else None),
            ),
        )

    def _handle(self, reading: Reading) -> None:
        handling, told = self.nodes[reading], reading.told
        assert isinstance(handling, Handling)
        if "request_wait" in told or told.get("message_kind") == _RESPONSE:
            handling.trigger = "response"
            askers = (self.nodes[linked] for linked in self._links(reading))
            handling.asker = next((asker for asker in askers if isinstance(asker, Handling)), None)
        elif inputs := self._inputs(reading):
            handling.trigger, handling.inputs = "message", inputs
        elif bare(handling.message_type or "") == RESPONSE_WRAPPER:
            handling.trigger = "response"
        cause = None
        for message in handling.inputs:
            message.receivers.append(handling)
            cause = cause or message.run
        run = self.nodes[reading.above] if reading.above else None
        if not isinstance(run, Run) or self._idle_parents:
            begins = told.get("superstep") == 1 and not handling.inputs
            run = self._container(reading, cause, begins=begins, after_input=handling.executor)
            if cause is None and not run.outer:
                run = self._expecting.get((run, handling.executor), run)
        handling.run = run
        run.handlings.append(handling)
        if bare(handling.executor_type or "") == FLAT_HOST and "superstep" not in told and not handling.nested:
            self._idle_parents[run.top].append(handling)

    def _inputs(self, reading: Reading) -> list[Message]:
        linked, sources = self._linked_messages(reading), reading.told.get("sources")
        if len(linked) == len(reading.span.links if sources is None else sources):
            return linked
        if sources is None:
            return linked + [Message(None) for _ in range(len(reading.span.links) - len(linked))]
        # Links can be lost to a limit, a back end or the file's start, and then only the attribute names the sender.
        known = defaultdict[str | None, deque[Message]](deque)
        for message in linked:
            known[message.source].append(message)
        inputs = [known[source].popleft() if known[source] else Message(None, source) for source in sources]
        return linked if len(linked) >= len(inputs) else inputs

    def _send(self, reading: Reading) -> None:
        message, above = self.nodes[reading], self._above(reading)
        assert isinstance(message, Message)
        if isinstance(above, Handling):
            sender: Handling | None = above
            # Real .NET puts a nested workflow's output under the inner executor, though the outer one sends it.
            while sender and message.source not in (None, sender.executor):
                sender = sender.run.parent
            if sender:
                message.sender, message.source, message.run = sender, sender.executor, sender.run
                sender.sent.append(message)
        message.run = message.run or self._container(reading, None)
        message.run.messages.append(message)

    def _route(self, reading: Reading) -> None:
        told, span = reading.told, reading.span
        if id(told) not in self._routes:
            self._routes[id(told)] = _RouteFacts.of(reading)
        kinds, verdicts, external, inline, source, target, details = self._routes[id(told)]
        above = self.nodes[reading.above] if reading.above else None
        linked = self._linked_messages(reading) if span.links and not external else _NO_MESSAGES
        own = None
        if inline and isinstance(above, Message):
            own = above
        elif inline and isinstance(above, Handling) and source in (None, above.executor):
            own = Message(None, above.executor, above, run=getattr(above, "run", None))
        if own and own.run:
            run = own.run
        elif isinstance(above, Run) and not self._idle_parents:
            run = above
        else:
            cause = next((message.run for message in linked if message.run), None)
            run = self._container(reading, cause, begins=external and ("input" in kinds or self._opens_run(reading)))
        if self._idle_parents:
            if kinds == {"input"} and (parent := self._idle_parent(run.top)):
                run = self._add_run(reading, Run(None, outer=parent.run, parent=parent, is_flat=True))
            if target:
                self._expecting[run.top, target] = run
        routing = Routing(span, run, kinds, verdicts, source or (own.source if own else None), target, own, *details)
        self.nodes[reading], self.linked[routing] = routing, linked
        run.routings.append(routing)

    def _opens_run(self, reading: Reading) -> bool:
        """Whether an answer comes under another parent than the steps so far of a trace that lacks its run spans."""
        return reading.span.trace_id in self._spanless and reading.span.parent_key not in self._under_absent

    def _idle_parent(self, top: Run) -> Handling | None:
        parents = self._idle_parents.get(top, deque())
        while parents:
            if not (parent := parents.popleft()).nested:
                return parent
        return None

    def _container(
        self, reading: Reading, cause: Run | None, *, begins: bool = False, after_input: str | None = None
    ) -> Run:
        """The run that a span belongs to. One is made up where run spans are off or were not exported."""
        above = self._above(reading)
        if isinstance(above, Run):
            return cause if cause and cause.is_flat and cause.top is above else above
        if isinstance(above, Handling):
            return (
                above.nested[-1] if above.nested else self._add_run(reading, Run(None, outer=above.run, parent=above))
            )
        if isinstance(above, Message | Routing) and above.run:
            return above.run
        if cause and cause.span is None:
            return cause
        parent = reading.span.parent_key
        if reading.operation != "handle" and not begins and (home := self._home_of_orphan(reading)):
            return home
        run = self._under_absent.get(parent) or self._spanless.get(reading.span.trace_id) or self._latest_spanless
        if run and after_input and not run.handlings:
            begins = False
        if run is None or (begins and not self._idle_parents.get(run.top)):
            run = self._latest_spanless = self._add_run(reading, Run(None))
        self._spanless[reading.span.trace_id] = run
        if parent:
            self._under_absent[parent] = run
        return run

    def _home_of_orphan(self, reading: Reading) -> Run | None:
        """The run that had begun and not ended, unless the span may belong to one that is still in flight."""
        span = reading.span
        if reading.above or not span.parent_key or span.trace_id in self._spanless:
            return None
        recent = reversed(self._by_trace.get(span.trace_id, [])[-_LOOK_BACK:])
        # An answer may follow its request's run at once, and then begins the next.
        slack = 0 if reading.told.get("edge_kind") == _RESPONSE else _COARSE_NS
        return next((run for run in recent if run.span and span.end_ns <= run.span.end_ns + slack), None)

    def _add_run(self, reading: Reading, run: Run) -> Run:
        if len(run.path) > MAX_NESTING:
            raise TraceError(f"Span {reading.span.span_id} is in workflows nested over {MAX_NESTING} deep, the limit.")
        self.runs[run] = reading
        self._by_trace[reading.span.trace_id].append(run)
        return run

    def _above(self, reading: Reading) -> Node | None:
        above = self.nodes[reading.above] if reading.above else None
        # In a damaged trace a span can come before its parent, which then has no run yet.
        return None if isinstance(above, Handling) and not hasattr(above, "run") else above

    def _links(self, reading: Reading) -> list[Reading]:
        return [linked for link in reading.span.links if (linked := self._by_key.get(link.key))]

    def _linked_messages(self, reading: Reading) -> list[Message]:
        messages = []
        for link in reading.span.links:
            linked = self._by_key.get((link.trace_id, link.span_id))
            node = self.nodes[linked] if linked else None
            if isinstance(node, Message):
                messages.append(node)
            elif isinstance(node, Handling):  # With send spans off, links point at the sender.
                messages.append(Message(None, node.executor, node, run=getattr(node, "run", None)))
        return messages


class _RouteFacts(NamedTuple):
    """What an edge span tells by itself, worked out once for all that have the same attributes."""

    kinds: frozenset[EdgeKind]
    verdicts: frozenset[Verdict]
    is_external: bool
    is_inline: bool
    """Whether it lies under its message's send."""
    source: str | None
    target: str | None
    details: tuple[Any, ...]
    """The fields of `Routing` from `edge_id` to `refused`."""

    @classmethod
    def of(cls, reading: Reading) -> Self:
        told = reading.told
        kinds: frozenset[EdgeKind] = told.get("edge_kind", frozenset())
        verdicts: frozenset[Verdict] = told.get("verdict", frozenset())
        if not verdicts and kinds == {"fan_in"}:
            verdicts = frozenset({"delivered"})  # Real .NET gives no status to the span that releases a join.
        if _STATUS_KEY in marked(reading.span.attributes, INFERRED):
            verdicts |= {"none_selected"}  # The release that was translated spells it like this other drop.
        external = bool(kinds) and kinds <= {"input", "response"}
        inline = reading.profile.spans["route"].parent == "send" and not external
        details = told.get("edge_id"), None, told.get("targets"), told.get("dropped_targets")
        return cls(kinds, verdicts, external, inline, told.get("source_id"), told.get("target_id"), details)


def _linkable(reading: Reading) -> Handling | Message | None:
    """These are made first, since with a coarse clock a link can point at a span that sorts later."""
    get = reading.told.get
    if reading.operation == "send":
        message = Message(reading.span, get("source_id"), None, get("message_type"), get("named_target"))
        message.content, message.target_is_lost = get("content"), "message.target_id" in get("lost", ())
        return message
    if reading.operation != "handle":
        return None
    executor = get("executor_id") or reading.span.name.partition(" ")[2]
    handling = Handling(reading.span, executor, get("executor_type"), get("message_type"))
    handling.input, handling.output = get("input"), get("output")
    if not _OUR_OWN.isdisjoint(reading.told):
        handling.cancelled, handling.attempt = get("outcome") == "cancelled", get("attempt", 1)
        handling.asked, handling.request_id = get("requests_asked", ()), get("request_id")
        handling.waited_seconds = get("request_wait")
    return handling


def _workflow_id(reading: Reading) -> str | None:
    return reading.told.get("workflow_id") or reading.told.get("start_id")


def _name(reading: Reading) -> str | None:
    name: str | None = reading.told.get("workflow_name") or reading.told.get("workflow_label")
    return None if name is None or name.startswith(GENERATED_NAME) else name
