"""Translates spans live, on their way to another exporter."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence

from attrs import define, field
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from twinflow.profiles import Profile
from twinflow.traces._facts._graph import parse_definition
from twinflow.traces._facts._vocabulary import as_profile, operation_of
from twinflow.traces._spans._sdk import from_sdk, to_sdk
from twinflow.traces._spans._span import IS_REMOTE, Span, SpanKey
from twinflow.traces._translate import Translator

_LOG = logging.getLogger("twinflow.traces")
_BUILDS_KEPT = 256
_BATCH = 512

Pair = tuple[Span, ReadableSpan]


@define
class _HeldTrace:
    """The spans of one trace that wait for those above them to end."""

    since: float
    spans: dict[SpanKey, Pair] = field(factory=dict)
    awaited: set[SpanKey] = field(factory=set)


class TranslatingExporter(SpanExporter):
    """Wraps an exporter, and hands it workflow spans under the profile `to`. Other spans go straight through.

    A run's spans are held until it ends, since each needs facts from the others. They go sooner, with whatever
    is known by then, when more than `max_spans` are held or when an export finds them `max_seconds` old.
    Every span that comes in goes out, once.

    Args:
        exporter: Gets the translated spans, and is flushed and shut down with this one.
        to: The profile, or its name.
        max_spans: The most that are held.
        max_seconds: How long they are held.

    Raises:
        ValueError: There is no such profile, or a limit is out of range.

    Example:
        ```python
        provider.add_span_processor(BatchSpanProcessor(TranslatingExporter(OTLPSpanExporter(), "dotnet")))
        ```
    """

    def __init__(
        self, exporter: SpanExporter, to: Profile | str, *, max_spans: int = 10_000, max_seconds: float = 30
    ) -> None:
        if max_spans < 1 or max_seconds < 0:
            raise ValueError(
                f"max_spans must be 1 or more and max_seconds 0 or more, not {max_spans} and {max_seconds}."
            )
        self._exporter, self._target = exporter, as_profile(to)
        self._max_spans, self._max_seconds = max_spans, max_seconds
        self._lock = threading.Lock()
        self._held: OrderedDict[str, _HeldTrace] = OrderedDict()
        self._count = 0
        self._gone: OrderedDict[SpanKey, Span] = OrderedDict()
        """The latest spans that were let go, which later ones may link to or sit under."""
        self._builds: OrderedDict[str, tuple[Span, tuple[str, ...]]] = OrderedDict()
        self._build_of_edge: dict[str, str] = {}
        self._untouched: list[ReadableSpan] = []
        self._ready: list[list[Pair]] = []
        self._context: dict[SpanKey, Span] = {}
        """These three are what goes out next: as it came, translated, and what the translation needs besides."""

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """Take these spans, and pass on all whose runs have ended. It fails if the wrapped exporter does."""
        with self._lock:
            for span, readable in zip(from_sdk(spans), spans, strict=True):
                self._take(span, readable)
            now = time.monotonic()
            while self._held and now - next(iter(self._held.values())).since > self._max_seconds:
                self._release(next(iter(self._held)), keep_open_sends=True)
            ready = self._outgoing()
        return self._send(ready)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Pass on all that is held and flush the wrapped exporter. True if both succeed."""
        sent = self._send_all() is SpanExportResult.SUCCESS
        return self._exporter.force_flush(timeout_millis) is not False and sent

    def shutdown(self) -> None:
        """Pass on all that is held, and shut the wrapped exporter down."""
        try:
            self._send_all()
        finally:
            self._exporter.shutdown()

    def _send_all(self) -> SpanExportResult:
        with self._lock:
            for trace_id in list(self._held):
                self._release(trace_id)
            ready = self._outgoing()
        return self._send(ready)

    def _send(self, spans: list[ReadableSpan]) -> SpanExportResult:
        """In batches of the SDK's usual size, since back ends limit a request's."""
        results = [self._exporter.export(spans[start : start + _BATCH]) for start in range(0, len(spans), _BATCH)]
        return SpanExportResult.FAILURE if SpanExportResult.FAILURE in results else SpanExportResult.SUCCESS

    def _take(self, span: Span, readable: ReadableSpan) -> None:
        key, operation, held = (span.trace_id, span.span_id), operation_of(span), self._held.get(span.trace_id)
        was_awaited = held is not None and key in held.awaited
        if operation == "build":
            self._remember_build(span)
            self._ready.append([(span, readable)])
        elif operation is None:
            self._untouched.append(readable)
            if was_awaited:
                self._remember({key: span})
        else:
            held = held or self._held.setdefault(span.trace_id, _HeldTrace(time.monotonic()))
            if key in held.spans:
                self._untouched.append(held.spans[key][1])
            else:
                self._count += 1
            held.spans[key] = span, readable
        if held is None:
            return
        held.awaited.discard(key)
        # What is above a session, or above a run that has none, is the caller's and tells nothing.
        is_inner = operation in ("handle", "send", "route") or (operation == "run" and "session.id" in span.attributes)
        parent = span.parent_key if is_inner or (was_awaited and operation is None) else None
        if parent and parent not in held.spans and parent not in self._gone and not span.flags & IS_REMOTE:
            held.awaited.add(parent)
        if not held.awaited:
            self._release(span.trace_id)
        while self._count > self._max_spans:
            self._release(next(iter(self._held)))

    def _release(self, trace_id: str, *, keep_open_sends: bool = False) -> None:
        held = self._held.pop(trace_id)
        if keep_open_sends:  # Only its executor's span, which is still open, says whose a Python send is.
            open_sends = [
                key for key, (s, _) in held.spans.items() if s.kind == "PRODUCER" and s.parent_key in held.awaited
            ]
            if open_sends:
                kept = {key: held.spans.pop(key) for key in open_sends}
                self._held[trace_id] = _HeldTrace(time.monotonic(), kept, held.awaited)
        self._count -= len(held.spans)
        self._context |= self._context_of(held.spans)
        self._ready.append(list(held.spans.values()))
        # Nothing links to an edge's span or lies under it.
        self._remember({key: span for key, (span, _) in held.spans.items() if "edge_group.type" not in span.attributes})

    def _outgoing(self) -> list[ReadableSpan]:
        """All that is ready is translated at once, since one run is much like the next."""
        untouched, ready, context = self._untouched, self._ready, list(self._context.values())
        self._untouched, self._ready, self._context = [], [], {}
        return untouched + self._translate([group for group in ready if group], context)

    def _translate(self, groups: list[list[Pair]], context: list[Span]) -> list[ReadableSpan]:
        if not (pairs := [pair for group in groups for pair in group]):
            return []
        try:
            translator = Translator([*context, *(span for span, _ in pairs)], self._target, None, is_live=True)
            translator.translate()
            return [
                readable if result is span else to_sdk(result, readable, span)
                for span, readable in pairs
                for result in translator.results((span,))
            ]
        except Exception:
            if len(groups) > 1:  # One run's fault must not keep the others from being translated.
                return [readable for group in groups for readable in self._translate([group], context)]
            _LOG.exception("Could not translate %d spans, so they are exported as they are.", len(pairs))
            return [readable for _, readable in pairs]

    def _context_of(self, spans: dict[SpanKey, Pair]) -> dict[SpanKey, Span]:
        """The spans that have gone, and that these need: their builds, parents and sends."""
        waiting: list[SpanKey | None] = []
        workflow_ids = set()
        for span, _ in spans.values():
            attributes = span.attributes
            if "workflow.id" in attributes:
                workflow_ids.add(str(attributes["workflow.id"]))
            elif "edge_group.id" in attributes:
                workflow_ids.add(self._build_of_edge.get(str(attributes["edge_group.id"]), ""))
            waiting.append((span.trace_id, span.parent_id or ""))
            for link in span.links:
                waiting.append((link.trace_id, link.span_id))
        found: dict[SpanKey, Span] = {}
        for workflow_id in workflow_ids & self._builds.keys():
            self._builds.move_to_end(workflow_id)
            build = self._builds[workflow_id][0]
            found[build.key] = build
        while waiting:
            if (key := waiting.pop()) and key in self._gone and key not in found:
                found[key] = self._gone[key]
                waiting.append(found[key].parent_key)
        return found

    def _remember(self, spans: dict[SpanKey, Span]) -> None:
        self._gone.update(spans)
        while len(self._gone) > self._max_spans:
            self._gone.popitem(last=False)

    def _remember_build(self, span: Span) -> None:
        graph = parse_definition(str(span.attributes.get("workflow.definition")))
        if graph is None:
            return
        workflow_id, edges = str(span.attributes.get("workflow.id")), tuple(map(str, graph.edges_by_id))
        self._builds[workflow_id] = span, edges
        self._build_of_edge.update(dict.fromkeys(edges, workflow_id))
        if len(self._builds) > _BUILDS_KEPT:
            for edge in self._builds.popitem(last=False)[1][1]:
                self._build_of_edge.pop(edge, None)
