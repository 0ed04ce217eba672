"""Works out what spans leave unsaid: which edge, which message, which release of a join, which superstep."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Mapping
from functools import lru_cache

from twinflow.profiles import EdgeKind, Verdict
from twinflow.traces._facts._graph import RecordedEdge, RecordedGraph
from twinflow.traces._facts._model import Handling, Message, Routing, Run, StalledJoin
from twinflow.traces._spans._span import Span, SpanKey

FAN_OUTS: frozenset[EdgeKind] = frozenset({"fan_out", "multi_select", "switch"})
_JOIN: frozenset[EdgeKind] = frozenset({"fan_in"})
_INPUT: frozenset[EdgeKind] = frozenset({"input"})
_RESPONSE: frozenset[EdgeKind] = frozenset({"response"})
_DELIVERED: frozenset[Verdict] = frozenset({"delivered"})


def set_aside_retries(run: Run, supersteps: Mapping[Handling, int]) -> None:
    """A turn that was tried again counts once, as its last attempt."""
    last: dict[tuple[str, int | None], int] = defaultdict(int)
    for handling in run.handlings:
        turn = handling.executor, supersteps.get(handling)
        last[turn] = max(last[turn], handling.attempt)
    run.retried = [h for h in run.handlings if h.attempt < last[h.executor, supersteps.get(h)]]
    replaced = set(run.retried)
    run.handlings = [handling for handling in run.handlings if handling not in replaced]
    run.messages = [message for message in run.messages if message.sender not in replaced]
    run.routings = [r for r in run.routings if not (r.message and r.message.sender in replaced)]
    run.nested = [nested for nested in run.nested if nested.parent not in replaced]
    for message in {message for handling in replaced for message in handling.inputs}:
        message.receivers = [handling for handling in message.receivers if handling not in replaced]


class Joins:
    """Replays the joins of one session."""

    def __init__(self) -> None:
        self._held: dict[Hashable, list[Routing]] = {}

    def held(self, routing: Routing) -> list[Routing]:
        return self._held.setdefault(self._key(routing), [])

    def release(self, routing: Routing) -> list[Message]:
        held = self._held.pop(self._key(routing), [])
        # The source that completes a join had nothing in it, so what else it sent in that instant came afterwards.
        later = [
            a for a in held if a.span.start_ns == routing.span.start_ns and a.source and a.source == routing.source
        ]
        if later:
            self._held[self._key(routing)], held = later, [arrival for arrival in held if arrival not in later]
        return [arrival.message for arrival in (*held, routing) if arrival.message]

    def stalled(self) -> list[StalledJoin]:
        stalled = []
        for held in filter(None, self._held.values()):
            arrived = dict.fromkeys(arrival.source for arrival in held)
            edge = held[0].edge
            missing = tuple(s for s in edge.sources if s not in arrived) if edge and None not in arrived else None
            stalled.append(StalledJoin(held[0].target, missing, tuple(source for source in arrived if source)))
        return stalled

    @staticmethod
    def _key(routing: Routing) -> Hashable:
        return routing.run.path, routing.edge or routing.edge_id or routing.target


def settle_routings(run: Run, linked: Mapping[Routing, list[Message]], joins: Joins, *, is_first: bool) -> None:
    taken: dict[tuple[Hashable, ...], int] = {}
    answered: set[str] | None = None
    lacks_targets = False
    for routing in run.routings:
        if routing.is_external:
            if routing.target is None and run.graph:
                routing.target = run.graph.entrances.get(routing.edge_id)
            if len(routing.kinds) > 1:
                if answered is None:
                    answered = {handling.executor for handling in run.handlings if handling.trigger == "response"}
                is_answer = routing.target in answered if run.handlings else not is_first and not run.outer
                is_answer = is_answer or bool(run.graph and routing.target != run.graph.start)
                routing.kinds = _RESPONSE if is_answer else _INPUT
            continue
        messages = linked[routing]
        if routing.message is None and len(messages) == 1:
            routing.source = routing.source or messages[0].source
        _find_edge(routing, taken)
        is_join, lacks_targets = routing.kinds == _JOIN, lacks_targets or routing.target is None
        if routing.message is None or (is_join and messages):
            routing.message = _own_message(routing, messages, joins)
        if message := routing.message:
            message.source = routing.source = message.source or routing.source
            message.routings.append(routing)
        if len(routing.verdicts) > 1:
            routing.verdicts = _narrow(routing)
        if is_join and routing.verdicts == {"buffered"}:
            joins.held(routing).append(routing)
        elif is_join and _releases(routing):
            replayed = joins.release(routing)
            routing.released = messages if len(messages) > 1 and len(messages) >= len(replayed) else replayed
    if lacks_targets:
        _find_targets_by_receivers(run)


def _releases(routing: Routing) -> bool:
    # Real .NET checks types on release, so there a type mismatch empties the join too.
    on_release = routing.run.session.engine == "dotnet" and routing.verdicts == {"type_mismatch"}
    return on_release or routing.verdicts == _DELIVERED or len(routing.span.links) > 1


def _find_edge(routing: Routing, taken: dict[tuple[Hashable, ...], int]) -> None:
    graph = routing.run.graph
    if graph is None:
        return
    edge = graph.edges_by_id.get(routing.edge_id)
    if edge is None:
        if not (fitting := _fitting_edges(graph, routing.source, routing.target, routing.kinds)):
            return
        edge = fitting[0]
        if len(fitting) > 1:  # A sender's edges are tried in the order in which they were added.
            turn = routing.message, routing.source, routing.target, routing.kinds
            taken[turn] = taken.get(turn, -1) + 1
            edge = fitting[taken[turn] % len(fitting)]
    routing.edge = edge
    if edge.kind not in FAN_OUTS:
        routing.target = edge.targets[0]
    elif edge.kind in routing.kinds and (edge.id or not edge.conditional):
        routing.kinds = frozenset({edge.kind})
    elif edge.conditional:
        routing.kinds = routing.kinds - {"fan_out"} or routing.kinds


@lru_cache(maxsize=4096)
def _fitting_edges(
    graph: RecordedGraph, source: str | None, target: str | None, kinds: frozenset[EdgeKind]
) -> list[RecordedEdge]:
    leaving, entering = graph.edges_from.get(source or "", []), graph.edges_into.get(target or "", [])
    nearby = min(leaving, entering, key=len) if source and target else leaving or entering
    fitting = (edge for edge in nearby if edge.kind in kinds and target in (None, edge.targets[0]))
    if kinds == _JOIN:  # A join can have very many sources, and a source few edges.
        return [edge for edge in fitting if not source or edge in leaving]
    return [edge for edge in fitting if edge.sources[0] == source]


def _own_message(routing: Routing, linked: list[Message], joins: Joins) -> Message | None:
    """Of all that a span links to, the message that it routes. A join released for want of senders has none."""
    if not linked or not routing.is_join or (len(linked) == 1 and routing.verdicts != _DELIVERED):
        return linked[0] if linked else None
    held = Counter(
        arrival.message.span.key if arrival.message and arrival.message.span else arrival.source
        for arrival in joins.held(routing)
    )
    # The send above it comes first, since what an earlier run left in a nested join is not known to be held.
    for message in sorted(linked, key=lambda message: message is not routing.message):
        key = message.span.key if message.span else message.source
        if not held[key]:
            return message
        held[key] -= 1
    return None


def _narrow(routing: Routing) -> frozenset[Verdict]:
    """Releases spell `none_selected` as some other drop, and the edge often tells which is meant."""
    verdicts = routing.verdicts
    if "none_selected" not in verdicts:
        return verdicts
    message = routing.message if routing.message and routing.message.span else None
    if not routing.kinds & {"multi_select", "switch"} or (message and message.named_target) or routing.refused:
        return verdicts - {"none_selected"}
    if "condition_false" in verdicts or ("target_mismatch" in verdicts and message):
        return frozenset({"none_selected"})
    return verdicts - {"none_selected"} if routing.kinds == {"switch"} else verdicts


def _find_targets_by_receivers(run: Run) -> None:
    """Python's edge spans name no target, so without a definition only the receivers show it."""
    learned: dict[str | None, str] = {}
    if not (unplaced := [r for r in run.routings if r.target is None and r.kinds in ({"direct"}, _JOIN)]):
        return
    handed_to: dict[frozenset[SpanKey], set[str]] = defaultdict(set)
    for handling in run.handlings:
        if len(handling.span.links) > 1:
            handed_to[_linked(handling.span)].add(handling.executor)
    for routing in unplaced:
        if len(routing.span.links) > 1 and len(targets := handed_to[_linked(routing.span)]) == 1:
            learned[routing.edge_id] = next(iter(targets))
        elif (message := routing.message) and routing.verdicts == _DELIVERED and routing.edge_id:
            carriers = [other for other in message.routings if not other.is_drop]
            if message.named_target or (len(carriers) == 1 and len(message.receivers) == 1):
                learned[routing.edge_id] = message.named_target or message.receivers[0].executor
    for routing in unplaced:
        routing.target = learned.get(routing.edge_id)


def settle_causes(run: Run) -> None:
    """Give each handling its cause. Real .NET links neither a join's target nor, with send spans off, anyone."""
    due: dict[str | None, list[tuple[Routing, Message | None]]] = defaultdict(list)
    lists: dict[frozenset[SpanKey], deque[Routing]] = defaultdict(deque)
    releases: dict[tuple[Hashable, str | None], Routing] = {}
    for routing in run.routings:
        if routing.verdicts != _DELIVERED:
            continue
        if routing.is_external:
            due[routing.target].append((routing, None))
        elif routing.released:
            for released in routing.released:
                releases[released, routing.target] = routing
            if routing.span.links:
                lists[_linked(routing.span)].append(routing)
            else:
                due[routing.target].extend((routing, message) for message in _by_source(routing.released))
        elif routing.message and routing.message.span is None and not routing.span.links:
            due[routing.target].append((routing, routing.message))
    uncaused: dict[str, list[Handling]] = defaultdict(list)
    for handling in run.handlings:
        if not handling.inputs:
            uncaused[handling.executor].append(handling)
        elif not handling.inputs[0].span and handling.span.links and lists[_linked(handling.span)]:
            # With send spans off, a list's links and sources name each sender once, however much it sent.
            handling.release = lists[_linked(handling.span)].popleft()
            if len(handling.release.released) > len(handling.inputs):
                handling.inputs = handling.release.released
        elif releases:
            handling.release = releases.get((handling.inputs[0], handling.executor))
    for executor, handlings in uncaused.items():
        if len(handlings) == len(due[executor]):
            for handling, (routing, message) in zip(handlings, due[executor], strict=True):
                _caused_by(handling, routing, message)
        else:
            _guess_causes(run, handlings, due[executor])
    _share_types(run)


def _linked(span: Span) -> frozenset[SpanKey]:
    return frozenset(link.key for link in span.links)


def _by_source(messages: list[Message]) -> list[Message]:
    """The order in which .NET hands over what a join held."""
    order = {source: place for place, source in enumerate(dict.fromkeys(message.source for message in messages))}
    return sorted(messages, key=lambda message: order[message.source])


def _caused_by(handling: Handling, routing: Routing, message: Message | None) -> None:
    if message is None:
        handling.trigger = handling.trigger or ("input" if "input" in routing.kinds else "response")
        return
    handling.trigger, handling.inputs, handling.inputs_inferred = "message", [message], True
    handling.release = routing if routing.is_join else None
    message.receivers.append(handling)


def _guess_causes(run: Run, handlings: list[Handling], due: list[tuple[Routing, Message | None]]) -> None:
    """Handlings and deliveries do not pair up, so name a sender only where no other is possible."""
    entering = run.graph.edges_into.get(handlings[0].executor, []) if run.graph else []
    senders = {source for edge in entering for source in edge.sources}
    inputs = sum(routing.kinds == {"input"} for routing, _ in due)
    for place, handling in enumerate(handlings):
        if handling.trigger:
            continue
        opens_run = handling is run.handlings[0] and (not run.graph or handling.executor == run.graph.start)
        # Our own spans name every sender, so there no sender means an input.
        if place < inputs or opens_run or run.session.engine == "twinflow":
            handling.trigger = "input"
        else:
            source = next(iter(senders)) if len(senders) == 1 else None
            handling.trigger, handling.inputs, handling.inputs_inferred = "message", [Message(None, source)], True


def _share_types(run: Run) -> None:
    """Real .NET names a message's type only where it is handled, and real Python only where it is sent."""
    # Of calls that start together and name no message, a coarse clock does not show which had which.
    types_at: dict[tuple[str, int], set[str | None]] = defaultdict(set)
    for handling in run.handlings if len({h.span.start_ns for h in run.handlings}) < len(run.handlings) else ():
        if handling.inputs_inferred:
            types_at[handling.executor, handling.span.start_ns].add(handling.message_type)
    for handling in run.handlings:
        if len(handling.inputs) > 1:
            handling.message_type = handling.message_type or "list"
        elif handling.inputs:
            message = handling.inputs[0]
            if message.type is None and handling.inputs_inferred:
                is_sure = not types_at or len(types_at[handling.executor, handling.span.start_ns]) == 1
                message.type = handling.message_type if is_sure else None
            elif message.type is None and not handling.release:
                message.type = handling.message_type
            handling.message_type = handling.message_type or message.type


def number_steps(run: Run, supersteps: Mapping[Handling, int]) -> None:
    first = min((supersteps[h] for h in run.handlings if h in supersteps), default=0) if supersteps else 0
    released_in: dict[Routing, int | None] = {}
    for handling in run.handlings:
        if handling in supersteps:
            handling.step = supersteps[handling] - first + 1
            continue
        if handling.release and handling.release not in released_in:
            released_in[handling.release] = sent_in(run, handling.release.released)
        before = released_in[handling.release] if handling.release else sent_in(run, handling.inputs)
        handling.step = None if before is None else before + 1


def sent_in(run: Run, messages: list[Message]) -> int | None:
    """The superstep in which the last of these was sent, or 0 for before this run."""
    last = 0
    for message in messages:
        if message.sender is None or (step := message.sender.step if message.run is run else 0) is None:
            return None
        if step > last:
            last = step
    return last
