"""The checks between spans: parents and links.

A span that was switched off leaves no mark, so a kind of span counts as off where a trace has none of it.
"""

from collections import Counter, defaultdict
from functools import cached_property
from math import inf

from twinflow.profiles import Operation
from twinflow.traces._check._alike import Alike
from twinflow.traces._check._findings import Findings
from twinflow.traces._spans._span import Span, SpanKey


class Tree:
    def __init__(self, spans: dict[SpanKey, Span], alikes: list[Alike], findings: Findings) -> None:
        self._spans, self._alikes, self._findings = spans, alikes, findings
        self._kinds = {(span.trace_id, span.span_id): alike for alike in alikes for span in alike.spans}
        self._operations = {alike.operation for alike in alikes}
        self._nearest: dict[SpanKey, SpanKey | None] = {}
        self._traces: dict[Operation, set[str]] = {}

    def check(self, others: list[Span]) -> None:
        for span in others:
            self._above(span)
        for alike in self._alikes:
            self._check_parents(alike)
            if alike.failed:
                self._check_failure_rises(alike)
            if alike.shape.links_to_sends:
                self._check_links(alike)
            if alike.may_be_functional and "workflow.id" not in alike.unknown:
                graphs = [span for span in alike.spans if span.key in self._parents_of_steps]
                self._findings.add("missing-attribute", f"{alike.shape.name} lacks workflow.id.", graphs)
        self._check_unlinked_handlings()

    def _check_parents(self, alike: Alike) -> None:
        kinds, name = self._kinds, alike.shape.name
        expected = "run" if alike.is_external else alike.shape.parent
        for span in alike.spans:
            if span.parent_id is None and expected is None:
                continue
            parent = kinds.get((span.trace_id, span.parent_id or ""))
            if parent is not None and parent.operation == expected:
                continue
            if span.parent_key and span.parent_key not in self._spans:
                if expected is None:
                    self._add("outside-parent", f"The caller's span above {name} is not in the input.", span)
                else:
                    self._add("missing-parent", f"The parent of {name} is missing, or has not ended yet.", span)
                continue
            above = self._above(span)
            found = kinds[above].operation if above else None
            if found != expected and not self._may_sit(span, alike, expected, above):
                where = f"under {kinds[above].shape.name}" if above else "under no workflow span"
                should = f"under {alike.profile.spans[expected].name}" if expected else "under the caller's span"
                self._add("wrong-parent", f"{name} is {where}, and belongs {should}.", span)

    def _may_sit(self, span: Span, alike: Alike, expected: Operation | None, above: SpanKey | None) -> bool:
        found = self._kinds[above].operation if above else None
        if found in ("send", "route", "build", "session"):
            return False
        if expected in (None, "session"):
            return expected is None
        if not self._is_in_trace(expected, span):
            return not (alike.operation == "handle" and above and self._is_sender(above, span))
        if expected == "run":  # A nested run may have no span of its own, and then sits under its executor.
            spanless = not alike.profile.traces_nested_runs
            return spanless and found == "handle" and not (above and self._is_sender(above, span))
        if expected == "send":  # After a resume, the send is in an earlier trace or was never traced.
            linked_here = any(link.trace_id == span.trace_id and link.key != above for link in span.links)
            return not linked_here and bool(span.links or not self._sender_is_traced(span, alike))
        return False

    def _is_sender(self, handling: SpanKey, span: Span) -> bool:
        linked = [self._spans[link.key] for link in span.links if link.key in self._kinds]
        return any(self._kinds[other.key].operation == "send" and self._above(other) == handling for other in linked)

    def _above(self, span: Span) -> SpanKey | None:
        """The nearest workflow span above. Every cycle has a span that is out of place, so all are met here."""
        path: dict[SpanKey, None] = {}
        key: SpanKey | None = span.key
        while key and key in self._spans and key not in self._nearest:
            if key in path:
                cycle = list(path)[list(path).index(key) :]
                self._findings.add("parent-cycle", "A span is its own ancestor.", [self._spans[k] for k in cycle])
                break
            path[key] = None
            key = self._spans[key].parent_key
        for below in reversed(path):
            parent = self._spans[below].parent_key
            self._nearest[below] = parent if parent is None or parent in self._kinds else self._nearest.get(parent)
        return self._nearest[span.key]

    def _check_failure_rises(self, alike: Alike) -> None:
        for span in alike.spans if alike.operation in ("handle", "run") else ():
            above = self._kinds.get(self._above(span) or ("", ""))
            if above is None or above.operation != alike.shape.parent or above.failed:
                continue
            if self._has_recovered(span, above):
                continue
            if above.told.get("outcome") != "cancelled" and span.trace_id not in self._retried_traces:
                message = f"{alike.shape.name} failed, but the {above.shape.name} above it has no ERROR status."
                self._add("unmarked-failure", message, span)

    def _has_recovered(self, span: Span, above: Alike) -> bool:
        """A run that takes up failed work may see it fail again, set it aside and go on."""
        key, events = self._above(span), above.shape.events
        return bool(key and events and any(event.name == events.recovered for event in self._spans[key].events))

    def _check_links(self, alike: Alike) -> None:
        kinds, name, told = self._kinds, alike.shape.name, alike.told
        is_route, least = alike.operation == "route", self._fewest_links(alike)
        is_answer = "request_wait" in told or told.get("message_kind") == {"response"}
        under_own_send = is_route and alike.shape.parent == "send"
        for span in alike.spans:
            links = span.links
            if len(links) < least and self._lacks_links(span, alike):
                self._add("missing-link", self._missing_link(alike, len(links)), span)
            for link in links:
                target = kinds.get((link.trace_id, link.span_id))
                if target is None:
                    self._check_stray_link(span, link.key, name)
                elif target.operation != "send" and not is_answer and not self._stands_for_send(link.key):
                    self._add("wrong-link", f"{name} links to {target.shape.name}, and not to a send.", span)
            if under_own_send and links and links[-1].span_id != span.parent_id:
                parent = kinds.get(span.parent_key or ("", ""))
                if parent and parent.operation == "send" and all(link.span_id != span.parent_id for link in links):
                    self._add("wrong-link", f"{name} does not link to the send above it.", span)

    def _fewest_links(self, alike: Alike) -> int:
        gaps = alike.profile.gaps
        if "links" in alike.unknown:
            return 0
        if alike.operation == "handle":
            return len(set(alike.told.get("sources", ())))
        if alike.is_external or "route_links" in gaps:
            return 0
        releases = alike.is_join and alike.told.get("verdict") == {"delivered"}
        return 2 if releases and "join_route_links" not in gaps else 1

    def _lacks_links(self, span: Span, alike: Alike) -> bool:
        if span.dropped[2]:
            return False
        if alike.operation == "route" and span.links:
            # A join may release just one message: if it waits only for the branches taken, or drops the others.
            return self._unreleased_since.get((span.trace_id, _join(alike)), inf) <= span.start_ns
        return self._sender_is_traced(span, alike)

    @staticmethod
    def _missing_link(alike: Alike, links: int) -> str:
        if links:
            return f"{alike.shape.name} after a fan-in does not link to every message that was handed over."
        return f"{alike.shape.name} has no link to the send of its message."

    def _check_stray_link(self, span: Span, target: SpanKey, name: str) -> None:
        if target in self._spans:
            self._add("wrong-link", f"{name} links to a span that is not a workflow's.", span)
        elif target[0] == span.trace_id or not target[0].strip("0"):
            self._add("dangling-link", f"{name} links to a span that is missing.", span)
        else:
            self._add("outside-link", f"{name} links into a trace that is not in the input, as after a resume.", span)

    def _stands_for_send(self, target: SpanKey) -> bool:
        return self._kinds[target].operation == "handle" and target not in self._sending_handlings

    def _check_unlinked_handlings(self) -> None:
        """Upstream does not say whose message it handles, but only inputs and responses come without a send."""
        entries: Counter[str | None] = Counter()
        unlinked: dict[str | None, list[tuple[Alike, Span]]] = defaultdict(list)
        joined = set()
        for alike in self._alikes:
            if alike.is_external:
                entries[alike.told.get("target_id")] += len(alike.spans)
            elif alike.is_join:
                joined.add(alike.told.get("target_id"))
            elif alike.operation == "handle" and "superstep" not in alike.told and "links" not in alike.unknown:
                unlinked[alike.told.get("executor_id")].extend((alike, s) for s in alike.spans if not s.links)
        for executor, handlings in unlinked.items() if entries and None not in entries else ():
            for alike, span in handlings[entries[executor] :]:
                excused = (
                    executor in joined or "send" not in self._operations or span.trace_id not in self._traces_with_input
                )
                if not (excused and "join_handle_links" in alike.profile.gaps):
                    self._add("missing-link", self._missing_link(alike, 0), span)

    def _sender_is_traced(self, span: Span, alike: Alike) -> bool:
        """A message from a checkpoint that was taken with telemetry off has no span to link to."""
        senders = self._senders.get(span.trace_id, set())
        if not (sources := alike.told.get("sources") or list(filter(None, [alike.told.get("source_id")]))):
            return bool(senders) and span.trace_id in self._traces_with_input
        return senders == {None} or senders.issuperset(sources)

    def _is_in_trace(self, operation: Operation, span: Span) -> bool:
        if operation not in self._traces:
            spans = (s for alike in self._alikes if alike.operation == operation for s in alike.spans)
            self._traces[operation] = {s.trace_id for s in spans}
        return span.trace_id in self._traces[operation]

    @cached_property
    def _senders(self) -> dict[str, set[str | None]]:
        senders = defaultdict(set)
        for alike in self._alikes:
            for span in alike.spans if alike.operation in ("handle", "send") else ():
                senders[span.trace_id].add(alike.told.get("executor_id") or alike.told.get("source_id"))
        return senders

    @cached_property
    def _parents_of_steps(self) -> set[SpanKey | None]:
        return {s.parent_key for alike in self._alikes if alike.operation in ("handle", "route") for s in alike.spans}

    @cached_property
    def _sending_handlings(self) -> set[SpanKey | None]:
        return {span.parent_key for alike in self._alikes if alike.operation == "send" for span in alike.spans}

    @cached_property
    def _unreleased_since(self) -> dict[tuple[str, str | None], int]:
        """For each join, when it first held a usable message that no release links to."""
        held: dict[tuple[str, str | None, SpanKey], int] = {}
        released: set[tuple[str, str | None, SpanKey]] = set()
        for alike in (alike for alike in self._alikes if alike.is_join):
            links = {(s.trace_id, _join(alike), link.key): s.start_ns for s in alike.spans for link in s.links}
            if alike.told.get("verdict") == {"delivered"}:
                released.update(links)
            elif alike.told.get("verdict") == {"buffered"} and not alike.told.get("dropped_targets"):
                held |= links
        return {key[:2]: held[key] for key in sorted(held.keys() - released, key=held.__getitem__, reverse=True)}

    @cached_property
    def _traces_with_input(self) -> set[str]:
        """The others were resumed."""
        inputs = (alike for alike in self._alikes if "input" in alike.told.get("edge_kind", ()))
        return {span.trace_id for alike in inputs for span in alike.spans}

    @cached_property
    def _retried_traces(self) -> set[str]:
        return {span.trace_id for alike in self._alikes if "attempt" in alike.told for span in alike.spans}

    def _add(self, finding_id: str, message: str, span: Span) -> None:
        self._findings.add(finding_id, message, [span])


def _join(alike: Alike) -> str | None:
    name: str | None = alike.told.get("edge_id") or alike.told.get("target_id")
    return name
