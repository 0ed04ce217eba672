"""The spans of each message: handled, sent and routed. This is the hot path of a traced run."""

from collections.abc import Sequence
from types import GenericAlias
from typing import Any

from opentelemetry.context import Context, attach
from opentelemetry.trace import Link, NonRecordingSpan, Span, get_current_span, set_span_in_context

from twinflow._core.call import Call
from twinflow._core.graph import Graph
from twinflow._core.messages import Message, Origin, Request, Route, Verdict
from twinflow._telemetry.definitions import GroupIds
from twinflow._telemetry.emitter import Emitter
from twinflow._telemetry.origins import link_to, origin_of
from twinflow.profiles import Fact


class StepSpans:
    """`call.observed` holds the executor's span, the context with that span, and the ids of the call's requests."""

    def __init__(self, emitter: Emitter, graph: Graph, context: Context, private: frozenset[str]) -> None:
        options, spellers = emitter.options, emitter.spellers
        self._emitter = emitter
        self._nodes = graph.nodes
        self._joins_gather = graph.rules.joins_gather
        self._retried = {id for id, policy in graph.policies.items() if policy.retry} if graph.policies else ()
        self._context = context
        self._private = private
        self._payloads = emitter.payloads
        self._handle = None if options.disable_executor_process else spellers["handle"]
        self._send = None if options.disable_message_send else spellers["send"]
        self._route = None if options.disable_edge_group_process else spellers["route"]
        self._handle_types = spellers["handle"].common("executor_type", "message_type", "message_kind")
        self._send_type = spellers["send"].common("message_type")
        self._route_verdict = spellers["route"].common("edge_kind", "verdict")
        self._group_ids = GroupIds(graph) if "edge_id" in spellers["route"].uses else None
        self._routes_under_sends = spellers["route"].shape.parent == "send"
        self._spells_static_types = emitter.profile.runtime == "dotnet"
        self._open: dict[Call, Span] = {}

    def handling(self, call: Call, value: Any) -> None:
        if self._handle is None:
            return
        message, turn = call.message, call.turn
        known = self._handle_types(
            self._nodes[turn.executor_id].executor_type,
            _static_type(value, message) if self._spells_static_types else type(value),
            "standard" if message.answers is None else "response",
        )
        facts: dict[Fact, Any] = {"executor_id": turn.executor_id, "superstep": turn.step}
        links: Sequence[Link] = () if message.origin is None else (link_to(message.origin),)
        if message.source is not None:
            facts["sources"] = (message.source,)
        elif message.parts is not None:
            links, facts["sources"] = _links(message.parts, self._send is None), tuple(message.sources)
        if message.answers is not None:
            facts["request_id"], facts["request_wait"] = message.answers.id, message.waited
        if call.stage.attempt > 1 or turn.executor_id in self._retried:
            facts["attempt"] = call.stage.attempt
        if self._payloads is not None and (
            not self._private or self._private.isdisjoint([turn.executor_id, *message.sources])
        ):
            facts["input"] = self._payloads.json("input", value)
        span = self._emitter.start(self._handle, facts, self._context, links, known)
        context = set_span_in_context(span, self._context)
        attach(context)
        self._open[call] = span
        call.observed = (span, context, [])

    def handled(self, call: Call, result: Any, error: BaseException | None) -> None:
        if self._handle is None or self._open.pop(call, None) is None:
            return
        span, _, asked = call.observed
        emitter, executor_id = self._emitter, call.turn.executor_id
        if asked:
            first = asked[0] if call.message.answers is None else None
            emitter.add(span, self._handle, {"requests_asked": tuple(asked), "request_id": first})
        if self._payloads is not None and executor_id not in self._private:
            output = call.stage.actors[executor_id].reported_output(result, call)
            if output is not None:
                emitter.add(span, self._handle, {"output": self._payloads.json("output", output)})
        if isinstance(error, Exception):
            emitter.mark_failed(span, self._handle, error, private=executor_id in self._private)
        elif error is not None:
            emitter.add(span, self._handle, {"outcome": "cancelled"})
        emitter.end(span)

    def sending(self, call: Call, message: Message) -> Span | None:
        if self._send is None:
            message.origin = None if call.observed is None else origin_of(call.observed[0])
            return None
        value = message.value
        known = self._send_type(_static_type(value, message) if self._spells_static_types else type(value))
        facts: dict[Fact, Any] = {"source_id": message.source, "named_target": message.target}
        if self._payloads is not None and message.source not in self._private:
            facts["content"] = self._payloads.json("content", value)
        parent = self._context if call.observed is None else call.observed[1]
        span = self._emitter.start(self._send, facts, parent, (), known)
        origin = message.origin = origin_of(span)
        if origin is not None and self._routes_under_sends:
            origin.send = span
        return span

    def sent(self, call: Call, token: Span | None, error: BaseException | None) -> None:
        if token is not None:
            if isinstance(error, Exception) and self._send is not None:
                self._emitter.mark_failed(token, self._send, error, private=call.turn.executor_id in self._private)
            self._emitter.end(token)

    def asked(self, call: Call, request: Request) -> None:
        asker = get_current_span(self._context) if call.observed is None else call.observed[0]
        request.origin = origin_of(asker)
        if call.observed is not None:
            call.observed[2].append(request.id)

    def routed(self, message: Message, route: Route, verdict: Verdict, released: Sequence[Message] = ()) -> None:
        if self._route is None:
            return
        edge, origin = route.edge, message.origin
        facts: dict[Fact, Any] = {"endpoints": (edge, message)}
        if self._group_ids is not None:
            facts["edge_id"] = self._group_ids.of(edge)
        if len(edge.targets) > 1:
            facts["targets"], facts["dropped_targets"] = route.targets or None, route.refused or None
        elif route.refused and edge.kind == "fan_in" and not self._joins_gather:
            facts["dropped_targets"] = route.refused  # A .NET join holds it now, and drops it on release.
        parent = self._context
        links: Sequence[Link] = ()
        if origin is not None and message.source is not None:
            links = _links([*released, message], self._send is None) if released else (link_to(origin),)
            if self._routes_under_sends:
                parent = self._below(origin)
        span = self._emitter.start(self._route, facts, parent, links, self._route_verdict(edge.kind, verdict))
        if route.error is not None:
            self._emitter.mark_failed(span, self._route, route.error, private=message.source in self._private)
        self._emitter.end(span)

    def _below(self, origin: Origin) -> Context:
        """The send as a parent, unless it belongs to an earlier trace: a resumed run keeps its spans in its own."""
        link = link_to(origin)
        if link.send is not None:
            return set_span_in_context(link.send, self._context)
        send = link.context
        if isinstance(origin, str):
            here = get_current_span(self._context).get_span_context()
            if here.is_valid and here.trace_id != send.trace_id:
                return self._context
        return set_span_in_context(NonRecordingSpan(send), self._context) if send.is_valid else self._context

    def abandon(self) -> None:
        while self._open and self._handle is not None:
            _, span = self._open.popitem()
            self._emitter.add(span, self._handle, {"outcome": "cancelled"})
            self._emitter.end(span)


def _links(messages: Sequence[Message], origins_repeat: bool) -> list[Link]:
    """One link to each send. With send spans disabled, several messages may have the same span as their origin."""
    origins = dict.fromkeys([message.origin for message in messages if message.origin is not None])
    links: list[Link] = list(map(link_to, origins))
    return list({link.context.span_id: link for link in links}.values()) if origins_repeat else links


def _static_type(value: Any, message: Message) -> Any:
    """As C# sees it: the type that the sender declared, and a list with the type of its items."""
    if message.declared_type is not None:
        return message.declared_type
    if type(value) is list and len(item_types := set(map(type, value))) == 1:
        return GenericAlias(list, tuple(item_types))
    return type(value)
