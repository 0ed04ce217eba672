"""The sessions in full, for the page: a record each, with its story, graphs, agents' replies and spans.

Spans repeat nearly all their text, so a record holds numbers into tables that all share. `archive.js` reads this.
"""

from collections.abc import Hashable
from functools import partial
from typing import Any

from twinflow.traces._explain import failed_build, story
from twinflow.traces._explain._speakers import handoff_after
from twinflow.traces._explain._timing import critical_path
from twinflow.traces._facts._model import Build, Handling, Message, Routing
from twinflow.traces._facts._type_names import bare
from twinflow.traces._spans._search import as_text
from twinflow.traces._spans._span import Attributes, Span, SpanKey
from twinflow.traces._spans._tree_order import in_tree_order
from twinflow.traces._stats._digest import Digest
from twinflow.traces._status._agents import hosts_agent, role_of
from twinflow.traces._status._routes import fate_of, is_loss, route_label, route_remark
from twinflow.traces._status._states import Path, SessionStatus, Survey
from twinflow.traces._view._diagram import Diagrams
from twinflow.traces._view._layout import Json

OTHERS = "others"
"""The key of the record that holds the spans of no session."""


class _Table(dict[Hashable, int]):
    """Numbers each new value."""

    def __missing__(self, value: Hashable) -> int:
        self[value] = number = len(self)
        return number


class Archive:
    def __init__(self, survey: Survey | None) -> None:
        readings = survey.facts.readings if survey else {}
        self._subjects = {reading.span.key: (reading.operation, node) for reading, node in readings.items()}
        self._texts, self._sets, self._looks, self._diagrams = _Table(), _Table(), _Table(), Diagrams()
        self._known_sets: dict[int, int] = {}
        self._records: dict[str, Json] = {}

    def add(self, owner: SessionStatus | Build, digest: Digest, spans: list[Span]) -> None:
        status = owner if isinstance(owner, SessionStatus) else None
        record, rows = self._record(spans, status)
        sentences = story(owner) if isinstance(owner, SessionStatus) else [failed_build(owner)]
        scopes = {path: number for number, path in enumerate(digest.scopes)}
        record["story"] = [(s.topic, self._texts[s.text], scopes.get(s.inside, 0), s.executor) for s in sentences]
        if status:
            record["graph"] = [
                self._diagrams.add(scope.path, digest.scopes[scope.path], partial(status.state_of, scope))
                for scope in status.scopes
            ]
            record["replies"] = [
                {
                    "row": rows[reply.span.key],
                    "speaker": reply.speaker,
                    "tools": [rows[tool.key] for tool in reply.tools],
                    "tokens": (reply.input_tokens, reply.output_tokens),
                    "handoff": handoff_after(status, reply),
                    "prompted": reply.is_nested or not (reply.handling is None or hosts_agent(reply.handling)),
                }
                for reply in status.replies
            ]
        self._records[digest.session.key] = record

    def add_others(self, spans: list[Span]) -> None:
        self._records[OTHERS] = self._record(spans, None)[0]

    def as_json(self) -> Json:
        tables = {"texts": list(self._texts), "sets": list(self._sets), "looks": list(self._looks)}
        return {"records": self._records, **tables, **self._diagrams.as_json()}

    def _record(self, spans: list[Span], status: SessionStatus | None) -> tuple[Json, dict[SpanKey, int]]:
        ordered = list(in_tree_order(spans))
        rows = {(span.trace_id, span.span_id): number for number, (span, _) in enumerate(ordered)}
        start = min([span.start_ns for span in spans])
        runs = status.session.runs if status and status.ending != "unfinished" else []
        critical = {handling for run in runs if status and run.handlings for handling in critical_path(status, run)}
        scopes = {scope.path: number for number, scope in enumerate(status.scopes)} if status else {}
        listed = []
        for (span, depth), key in zip(ordered, rows, strict=True):
            operation, node = self._subjects.get(key) or (role_of(span) or "other", None)
            look = (
                self._texts[span.name],
                operation,
                *self._remarks(span, node, status, scopes),
                node in critical,
                span.kind,
                self._set(span.emitter.resource),
            )
            row: list[Any] = [span.span_id, self._texts[span.trace_id], self._looks[look], self._set(span.attributes)]
            row += depth, span.start_ns - start, max(0, span.end_ns - span.start_ns)
            links = [rows.get(link.key, link.span_id) for link in span.links]
            if rare := self._rare(span, node, start, rows, is_root=depth == 0):
                row += links, rare
            elif links:
                row.append(links)
            listed.append(row)
        return {"began": start / 1e6, "rows": listed}, rows

    def _remarks(
        self, span: Span, node: object, status: SessionStatus | None, scopes: dict[Path, int]
    ) -> tuple[str | None, int, int, int | None, int]:
        """Its state; what sets it apart from the many that share its name; a remark; its executor and workflow."""
        state: str | None = None
        gist = remark = executor = None
        if isinstance(node, Routing):
            fate = "dropped" if is_loss(node) else fate_of(node)
            state = None if fate == "delivered" else fate
            gist, remark = route_label(node, "\N{RIGHTWARDS ARROW}"), state and route_remark(node)
        elif isinstance(node, Message):
            parts = [
                bare(node.type or ""),
                node.source and f"from {node.source}",
                node.named_target and f"to {node.named_target}",
            ]
            gist, executor = " ".join(filter(None, parts)), node.source
        elif isinstance(node, Handling) and status:
            executor, target = node.executor, status.handoff(node)
            gist = None if " " in span.name else executor
            remark = target and f"handed off to {target}"
            marks = {"failed": status.failed(node), "cancelled": node.cancelled, "asks": node.asked}
            marks |= {"listened": status.listened(node), "handoff": target, "answered": node.trigger == "response"}
            state = next((mark for mark, holds in marks.items() if holds), None)
        run = getattr(node, "run", None)
        return (
            "failed" if span.status == "ERROR" else state,
            self._texts[gist or ""],
            self._texts[remark or ""],
            None if executor is None else self._texts[executor],
            scopes.get(run.path, 0) if run else 0,
        )

    def _rare(self, span: Span, node: object, start: int, rows: dict[SpanKey, int], *, is_root: bool) -> Json:
        rare: Json = {}
        if span.status_message:
            rare["error"] = self._texts[span.status_message]
        if span.events:
            rare["events"] = [(self._texts[e.name], e.time_ns - start, self._set(e.attributes)) for e in span.events]
        if is_root and span.parent_id:
            rare["parent"] = span.parent_id
        if isinstance(node, Handling) and node.inputs_inferred and not span.links:
            origins = [message.span or (message.sender and message.sender.span) for message in node.inputs]
            rare["inferred"] = [rows[origin.key] for origin in origins if origin and origin.key in rows]
        return rare

    def _set(self, attributes: Attributes) -> int:
        """Keys and values in turn."""
        if (number := self._known_sets.get(id(attributes))) is None:
            texts = tuple([self._texts[text] for key, value in attributes.items() for text in (key, as_text(value))])
            self._known_sets[id(attributes)] = number = self._sets[texts]
        return number
