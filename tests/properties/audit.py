"""Holds spans against what the handlers saw and what the oracle decides. It uses no profile data or trace reader."""

import json
from collections import Counter, defaultdict

from tests.properties.oracle import Oracle, listed, targets_of, type_name
from tests.properties.runs import kind
from twinflow.testing._script import encode

CLR_NAMES = {"int": "System.Int32", "str": "System.String", "Order": "Scenarios.Order"}
EDGE_TYPES = {
    "direct": ("SingleEdgeGroup", "DirectEdgeRunner"),
    "fan_out": ("FanOutEdgeGroup", "FanOutEdgeRunner"),
    "multi_select": ("FanOutEdgeGroup", "FanOutEdgeRunner"),
    "switch": ("SwitchCaseEdgeGroup", "FanOutEdgeRunner"),
    "fan_in": ("FanInEdgeGroup", "FanInEdgeRunner"),
}
STATUSES = {
    "delivered": "delivered",
    "buffered": "buffered",
    "exception": "exception",
    "type_mismatch": "dropped type mismatch",
    "target_mismatch": "dropped target mismatch",
    "condition_false": "dropped condition false",
    "none_selected": "dropped condition false",
}
PYTHON_RELEASE = {"condition_false": "dropped condition evaluated to false", "none_selected": "dropped type mismatch"}
RELEASE_STATUSES = {
    "dotnet-1.17": {"none_selected": "dropped target mismatch"},
    "python-1.23": PYTHON_RELEASE,
    "python-1.26": PYTHON_RELEASE,
}


class Audit:
    """Of a run that has all its spans, and its payloads."""

    def __init__(self, played):
        self.run = played
        self.oracle = Oracle(played.scenario, played.api)
        self.is_dotnet = played.profile.startswith("dotnet")
        self.failed = played.played.error is not None
        self.by_id = {span.span_id: span for span in played.spans}
        self.children = defaultdict(list)
        for span in played.spans:
            self.children[span.parent_id].append(span)
        self.values = {}
        """Of each send that the journal knows, by its span's id."""
        self.decisions = {}
        self.due = Counter()
        """Pairs of a send and an executor that must handle it."""

    def check(self):
        self.check_parents()
        self.check_handlers()
        self.check_edges()
        self.check_receivers()
        self.check_endings()
        assert self.run.of_kind("executor")[0].attributes["twinflow.superstep"] == 1

    def spelled(self, value):
        return CLR_NAMES[type_name(value)] if self.is_dotnet else type_name(value)

    def payload(self, span, key):
        return json.loads(span.attributes[key if self.is_dotnet else f"twinflow.{key}"])

    def linked(self, span):
        return [self.by_id[link.span_id] for link in span.links]

    def executor_above(self, span):
        return self.by_id[span.parent_id].attributes["executor.id"]

    def is_gathered(self, span):
        return isinstance(self.payload(span, "executor.input"), list)

    def check_parents(self):
        for span in self.run.spans:
            parent = self.by_id.get(span.parent_id)
            above = parent and kind(parent)
            assert span.kind == ("PRODUCER" if kind(span) == "send" else "INTERNAL")
            match kind(span):
                case "build" | "session":
                    assert above is None
                case "run":
                    assert above in (("session",) if self.is_dotnet else (None, "executor"))
                case "send" | "user":
                    assert above == "executor"
                case "edge" if self.is_dotnet and span.attributes["edge_group.type"] != "ResponseEdgeRunner":
                    assert above == "send"
                    assert parent in self.linked(span)
                case "edge":
                    assert above == "run" or (self.is_dotnet and above == "executor")
                case "executor" if host := self.oracle.hosts.get(span.attributes["executor.id"]):
                    assert self.executor_above(span if self.is_dotnet else parent) == host
                case "executor":
                    assert above == "run"

    def check_handlers(self):
        visits = self.run.journal.visits
        spans = [s for s in self.run.of_kind("executor") if self.oracle.keeps_a_journal(s.attributes["executor.id"])]
        assert [(s.span_id, s.attributes["executor.id"]) for s in spans] == [(v.span_id, v.executor) for v in visits]
        for visit, span in zip(visits, spans, strict=True):
            assert listed_values(self.payload(span, "executor.input")) == [encode(value) for value in visit.received]
            assert span.attributes.get("twinflow.outcome") == ("cancelled" if visit.ending == "cancelled" else None)
            if self.run.profile not in ("python-1.23", "python-1.26") and not self.is_gathered(span):
                assert span.attributes["message.type"] == self.spelled(visit.received[0])
            sends = [child for child in self.children[span.span_id] if kind(child) == "send"]
            for send, (value, named) in zip(sends, visit.sent, strict=True):
                target_key = "message.target_id" if self.is_dotnet else "message.destination_executor_id"
                assert send.attributes["message.type"] == self.spelled(value)
                assert send.attributes.get(target_key) == named
                assert self.payload(send, "message.content") == encode(value)
                self.values[send.span_id] = value
                # The Python API routes nothing for a handler that did not return.
                is_routed = self.run.api == "dotnet" or visit.ending == "returned"
                self.decisions[send.span_id] = self.oracle.decisions(visit.executor, value, named) if is_routed else []
            raised_in_send = self.run.api == "dotnet" and any(
                decision.verdict == "exception" for send in sends for decision in self.decisions[send.span_id]
            )
            assert (span.status == "ERROR") == (visit.ending == "raised" or raised_in_send)

    def edge_spans_by_send(self):
        """A span that releases a join links to several sends, and its own is the one that the join had not seen."""
        found, seen = defaultdict(list), set()
        for span in self.run.of_kind("edge"):
            links = [(span.attributes.get("edge_group.id"), link.span_id) for link in span.links]
            if links:
                (own,) = [span.parent_id] if self.is_dotnet else [link[1] for link in links if link not in seen]
                found[own].append(span)
                seen.update(links)
        return found

    def check_edges(self):
        arrivals, edge_spans = {}, self.edge_spans_by_send()
        for send_id in self.values:
            spans = edge_spans[send_id]
            for is_join in (False, True):
                told = [span for span in spans if ("FanIn" in span.attributes["edge_group.type"]) == is_join]
                due = [d for d in self.decisions[send_id] if (d.edge["kind"] == "fan_in") == is_join]
                assert len(told) == len(due) or (self.failed and len(told) < len(due))
                if is_join and self.run.api == "dotnet":
                    due.sort(key=lambda decision: decision.verdict == "arrives")  # Arrivals wait for the commit.
                for span, decision in zip(told, due, strict=False):
                    assert span.attributes["edge_group.type"] == EDGE_TYPES[decision.edge["kind"]][self.is_dotnet]
                    self.check_ends(span, decision.edge, self.by_id[send_id])
                    if decision.verdict == "arrives":
                        arrivals[span.span_id] = send_id, decision
                    else:
                        self.check_verdict(span, decision.verdict, [send_id])
                        self.due.update((send_id, target) for target in decision.reached)
                        if len(targets_of(decision.edge)) > 1:
                            assert span.attributes.get("twinflow.targets", ()) == decision.reached
        self.check_joins(arrivals)

    def check_ends(self, span, edge, send):
        source, target = self.executor_above(send), send.attributes.get("message.destination_executor_id")
        if self.is_dotnet:
            assert send.attributes["message.source_id"] == source
            source = None if edge["kind"] == "fan_in" else source
            target = edge["to"] if edge["kind"] in ("direct", "fan_in") else None
        assert (span.attributes.get("message.source_id"), span.attributes.get("message.target_id")) == (source, target)

    def check_joins(self, arrivals):
        held = defaultdict(list)
        for span in self.run.of_kind("edge"):
            send_id, decision = arrivals.get(span.span_id, (None, None))
            if decision is None or not self.is_journaled(decision.edge):
                continue
            target = decision.edge["to"]
            held[target].append((send_id, self.executor_above(self.by_id[send_id]), bool(decision.reached)))
            if {source for _, source, _ in held[target]} != set(decision.edge["from"]):
                self.check_verdict(span, "buffered", [send_id])
                continue
            released = [send for send, _, is_usable in held.pop(target) if is_usable]
            self.check_verdict(span, "delivered" if released else "type_mismatch", {*released, send_id})
            self.due.update((send, target) for send in released)

    def is_journaled(self, edge):
        return all(map(self.oracle.keeps_a_journal, listed(edge["from"])))

    def check_verdict(self, span, verdict, sends):
        respelled = RELEASE_STATUSES.get(self.run.profile, {})
        assert span.attributes["edge_group.delivery_status"] == (STATUSES | respelled)[verdict]
        delivered = verdict == "delivered" or (verdict == "buffered" and respelled is PYTHON_RELEASE)
        assert span.attributes["edge_group.delivered"] is delivered
        assert (span.status == "ERROR") == (verdict == "exception")
        assert sorted(link.span_id for link in span.links) == sorted(sends)

    def check_receivers(self):
        received = {visit.span_id: visit.received for visit in self.run.journal.visits}
        unsure = {edge["to"] for edge in self.oracle.edges if edge["kind"] == "fan_in" and not self.is_journaled(edge)}
        handled = Counter()
        for span in self.run.of_kind("executor"):
            executor_id, causes = span.attributes["executor.id"], self.linked(span)
            if "twinflow.request.wait_seconds" in span.attributes:
                (asker,) = causes
                assert span.attributes["twinflow.request.id"] in asker.attributes["twinflow.request.asked"]
            elif not causes:
                assert executor_id in self.oracle.starts
                assert self.children[span.parent_id].index(span) == 1  # It follows its input's edge span.
            else:
                assert {kind(cause) for cause in causes} == {"send"}
                assert span.attributes["twinflow.sources"] == tuple(dict.fromkeys(map(self.executor_above, causes)))
                steps = [self.by_id[cause.parent_id].attributes["twinflow.superstep"] for cause in causes]
                assert span.attributes["twinflow.superstep"] > max(steps)
                if span.span_id in received:
                    sent = [self.payload(cause, "message.content") for cause in causes]
                    assert sent == [encode(value) for value in received[span.span_id]]
                if executor_id not in unsure:
                    handled.update((cause.span_id, executor_id) for cause in causes if cause.span_id in self.values)
        assert handled <= self.due if self.failed else handled == self.due

    def check_endings(self):
        last = [span for span in self.run.of_kind("run") if self.is_dotnet or span.parent_id is None][-1]
        assert last.attributes["twinflow.outcome"] == self.run.played.outcome
        for span in [*self.run.of_kind("session"), last]:
            prefix = "session" if kind(span) == "session" else "workflow"
            ending = ["error"] * self.failed + ["completed"] * (not self.failed or self.run.profile == "dotnet-1.17")
            events = [event.name for event in span.events if event.name != "exception"]
            assert events == [f"{prefix}.{name}" for name in ("started", *ending)]
            assert span.status == ("ERROR" if self.failed else "UNSET")
        for span in self.run.spans:
            assert ("error.type" in span.attributes) == (span.status == "ERROR")
            assert self.failed or span.status == "UNSET"


def listed_values(payload):
    return payload if isinstance(payload, list) else [payload]
