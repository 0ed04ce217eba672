"""What the page shows: a chapter for each session, with its spans as rows."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from twinflow.traces._explain import account
from twinflow.traces._explain._timing import critical_path
from twinflow.traces._facts import Facts, Handling, Message, Routing, Run, Session
from twinflow.traces._readings import Reading
from twinflow.traces._scopes import scopes_of
from twinflow.traces._span import Attributes, Span, SpanKey
from twinflow.traces._view._diagram import diagram

Json = dict[str, Any]
_VALUE_LENGTH = 20_000


class Chapters:
    def __init__(self, spans: list[Span], facts: Facts) -> None:
        self._spans = {span.key: span for span in spans}
        self._facts = facts
        self._readings: dict[SpanKey, Reading] = {reading.span.key: reading for reading in facts.readings}
        self._places: dict[SpanKey, tuple[int, int]] = {}
        self._attribute_sets: dict[int, int] = {}
        self.attributes: list[list[tuple[str, str]]] = []
        """Rows refer to these by number, since spans share them."""

    def all(self) -> list[Json]:
        members: dict[Session | None, list[Span]] = {session: [] for session in self._facts.sessions}
        for span, session in self._owners():
            members.setdefault(session, []).append(span)
        ordered = {session: list(_in_tree_order(spans)) for session, spans in members.items() if spans}
        for chapter, rows in enumerate(ordered.values()):
            self._places.update({span.key: (chapter, row) for row, (span, _) in enumerate(rows)})
        return [self._chapter(session, rows) for session, rows in ordered.items()]

    def _owners(self) -> Iterator[tuple[Span, Session | None]]:
        """A span goes with its own session, or else with its parent's, or else with the first in its trace."""
        owners: dict[SpanKey | None, Session] = {}
        for reading, node in self._facts.readings.items():
            run = node if isinstance(node, Run) else getattr(node, "run", None)
            if run:
                owners[reading.span.key] = run.session
                if reading.above and reading.above.operation == "session":
                    owners.setdefault(reading.above.span.key, run.session)
        by_trace = {key[0]: session for key, session in reversed(owners.items()) if key}
        for span, _ in _in_tree_order(list(self._spans.values())):
            if session := owners.get(span.key) or owners.get(span.parent_key):
                owners[span.key] = session
            yield span, session or by_trace.get(span.trace_id)

    def _chapter(self, session: Session | None, rows: list[tuple[Span, int]]) -> Json:
        start = min(span.start_ns for span, _ in rows)
        began = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=start // 1000)
        chapter: Json = {"title": "Builds and other spans", "outcome": None, "sentences": [], "diagrams": []}
        critical: set[Handling] = set()
        if session:
            told, numbers = account(session), {span.key: row for row, (span, _) in enumerate(rows)}
            hidden = session.hides_failures and told.outcome == "completed"
            chapter = {
                "title": told.workflow or "Unnamed workflow",
                "outcome": "halted" if hidden else told.outcome or "unknown",
                "sentences": [(sentence.topic, sentence.text) for sentence in told.sentences],
                "diagrams": [diagram(session, scope, numbers) for scope in scopes_of(session)],
            }
            critical = {handling for run in session.runs if run.handlings for handling in critical_path(run)}
        chapter["began"] = f"{began:%Y-%m-%d %H:%M:%S} UTC"
        chapter["rows"] = [self._row(span, depth, start, critical) for span, depth in rows]
        return chapter

    def _row(self, span: Span, depth: int, start: int, critical: set[Handling]) -> Json:
        reading = self._readings.get(span.key)
        node = self._facts.readings[reading] if reading else None
        links = [self._places.get(link.key, link.span_id) for link in span.links]
        inferred = node.inputs if isinstance(node, Handling) and node.inputs_inferred else []
        origins = [message.span or (message.sender.span if message.sender else None) for message in inferred]
        row = {
            "name": span.name,
            "depth": depth,
            "start": (span.start_ns - start) / 1e6,
            "end": (max(span.start_ns, span.end_ns) - start) / 1e6,
            "operation": reading.operation if reading else "other",
            "state": _state(span, node),
            "gist": _gist(node),
            "critical": node in critical,
            "ids": span.key,
            "service": span.emitter.service,
            "error": span.status_message[:_VALUE_LENGTH],
            "attributes": self._attribute_set(span.attributes),
            "events": [(e.name, (e.time_ns - start) / 1e6, _pairs(e.attributes)) for e in span.events],
            "parent": self._places.get(span.parent_key) if span.parent_key else None,
            "links": links,
            "inferred": [self._places[origin.key] for origin in origins if origin and not links],
        }
        return {key: value for key, value in row.items() if value or key in ("start", "end", "depth", "attributes")}

    def _attribute_set(self, attributes: Attributes) -> int:
        if id(attributes) not in self._attribute_sets:
            self._attribute_sets[id(attributes)] = len(self.attributes)
            self.attributes.append(_pairs(attributes))
        return self._attribute_sets[id(attributes)]


def _in_tree_order(spans: list[Span]) -> Iterator[tuple[Span, int]]:
    """Each span with its depth, after its parent. A cycle of parents is entered at its earliest span."""
    keys = {span.key for span in spans}
    by_start = sorted(spans, key=lambda span: span.start_ns)
    children: dict[SpanKey | None, list[Span]] = defaultdict(list)
    for span in by_start:
        children[span.parent_key if span.parent_key in keys else None].append(span)
    for root in (*children[None], *by_start):
        stack = [(root, 0)]
        while stack:
            span, depth = stack.pop()
            if span.key in keys:
                keys.remove(span.key)
                yield span, depth
                stack.extend((child, depth + 1) for child in reversed(children.get(span.key, ())))


def _state(span: Span, node: object) -> str | None:
    if span.status == "ERROR" or (isinstance(node, Routing) and node.verdicts == {"exception"}):
        return "failed"
    if isinstance(node, Routing):
        return "dropped" if node.is_drop else "held" if node.verdicts == {"buffered"} else None
    return "cancelled" if isinstance(node, Handling) and node.cancelled else None


def _gist(node: object) -> str | None:
    """What sets a span apart from the many that share its name."""
    if isinstance(node, Routing):
        source = min(node.kinds) if node.is_external else node.source
        targets = node.reached or ([node.target] if node.target else node.edge.targets if node.edge else [])
        return f"{source or '?'} \N{RIGHTWARDS ARROW} {', '.join(targets[:4]) or '?'}{', ...' * (len(targets) > 4)}"
    if isinstance(node, Message) and node.source:
        return f"from {node.source}"
    return node.executor if isinstance(node, Handling) and " " not in node.span.name else None


def _pairs(attributes: Attributes) -> list[tuple[str, str]]:
    texts = (
        (key, v if isinstance(v, str) else json.dumps(v, default=repr, ensure_ascii=False))
        for key, v in attributes.items()
    )
    return [(key, text if len(text) <= _VALUE_LENGTH else f"{text[:_VALUE_LENGTH]}... (cut)") for key, text in texts]
