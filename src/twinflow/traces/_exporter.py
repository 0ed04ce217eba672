"""Translates spans live, on their way to another exporter."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence

from attrs import define, field
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from twinflow.profiles import Profile
from twinflow.traces._graph import parse_definition
from twinflow.traces._sdk import from_sdk, to_sdk
from twinflow.traces._span import IS_REMOTE, Span, SpanKey
from twinflow.traces._translate import Translator
from twinflow.traces._vocabulary import as_profile, operation_of

_LOG = logging.getLogger("twinflow.traces")
_BUILDS_KEPT = 256
_BATCH = 512


@define
class _Held:
    """The spans of one trace that wait for those above them to end."""

    since: float
    spans: dict[SpanKey, tuple[Span, ReadableSpan]] = field(factory=dict)
    awaited: set[SpanKey] = field(factory=set)


class TranslatingExporter(SpanExporter):
    """Wraps an exporter, and hands it workflow spans under the profile `to`. Other spans go straight through.

    A run's spans are held until it ends, since each needs facts from the others. They go sooner, with whatever
    is known by then, when more than `max_spans` are held or when an export finds them `max_seconds` old.
    Every span that comes in goes out, once.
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
        self._held: OrderedDict[str, _Held] = OrderedDict()
        self._count = 0
        self._gone: OrderedDict[SpanKey, Span] = OrderedDict()
        """The latest spans that were let go, which later ones may link to or sit under."""
        self._builds: OrderedDict[str, tuple[Span, tuple[str, ...]]] = OrderedDict()
        self._build_of_edge: dict[str, str] = {}

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with self._lock:
            ready = [
                out for span, readable in zip(from_sdk(spans), spans, strict=True) for out in self._take(span, readable)
            ]
            now = time.monotonic()
            while self._held and now - next(iter(self._held.values())).since > self._max_seconds:
                ready.extend(self._release(next(iter(self._held)), keep_open_sends=True))
        return self._send(ready)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        sent = self._send_all() is SpanExportResult.SUCCESS
        return self._exporter.force_flush(timeout_millis) is not False and sent

    def shutdown(self) -> None:
        try:
            self._send_all()
        finally:
            self._exporter.shutdown()

    def _send_all(self) -> SpanExportResult:
        with self._lock:
            ready = [span for trace_id in list(self._held) for span in self._release(trace_id)]
        return self._send(ready)

    def _send(self, spans: list[ReadableSpan]) -> SpanExportResult:
        """In batches of the SDK's usual size, since back ends limit a request's."""
        results = [self._exporter.export(spans[start : start + _BATCH]) for start in range(0, len(spans), _BATCH)]
        return SpanExportResult.FAILURE if SpanExportResult.FAILURE in results else SpanExportResult.SUCCESS

    def _take(self, span: Span, readable: ReadableSpan) -> Iterator[ReadableSpan]:
        operation, held = operation_of(span), self._held.get(span.trace_id)
        was_awaited = held is not None and span.key in held.awaited
        if operation == "build":
            self._remember_build(span)
            yield from self._translate({span.key: (span, readable)})
        elif operation is None:
            yield readable
            if was_awaited:
                self._remember(span)
        else:
            held = held or self._held.setdefault(span.trace_id, _Held(time.monotonic()))
            if span.key in held.spans:
                yield held.spans[span.key][1]
            else:
                self._count += 1
            held.spans[span.key] = span, readable
        if held is None:
            return
        held.awaited.discard(span.key)
        # What is above a session, or above a run that has none, is the caller's and tells nothing.
        is_inner = operation in ("handle", "send", "route") or (operation == "run" and "session.id" in span.attributes)
        parent = span.parent_key if is_inner or (was_awaited and operation is None) else None
        if parent and parent not in held.spans and parent not in self._gone and not span.flags & IS_REMOTE:
            held.awaited.add(parent)
        if not held.awaited:
            yield from self._release(span.trace_id)
        while self._count > self._max_spans:
            yield from self._release(next(iter(self._held)))

    def _release(self, trace_id: str, *, keep_open_sends: bool = False) -> list[ReadableSpan]:
        held = self._held.pop(trace_id)
        if keep_open_sends:  # Only its executor's span, which is still open, says whose a Python send is.
            open_sends = [
                key for key, (s, _) in held.spans.items() if s.kind == "PRODUCER" and s.parent_key in held.awaited
            ]
            if open_sends:
                kept = {key: held.spans.pop(key) for key in open_sends}
                self._held[trace_id] = _Held(time.monotonic(), kept, held.awaited)
        self._count -= len(held.spans)
        translated = self._translate(held.spans)
        for span, _ in held.spans.values():
            self._remember(span)
        return translated

    def _translate(self, spans: dict[SpanKey, tuple[Span, ReadableSpan]]) -> list[ReadableSpan]:
        if not spans:
            return []
        own = [span for span, _ in spans.values()]
        try:
            translator = Translator([*self._context(own), *own], self._target, None, keep_folded=True)
            translator.translation()
            return [
                readable if result is span else to_sdk(result, readable)
                for key, (span, readable) in spans.items()
                for result in translator.results[key]
            ]
        except Exception:
            _LOG.exception("Could not translate %d spans, so they are exported as they are.", len(spans))
            return [readable for _, readable in spans.values()]

    def _context(self, spans: list[Span]) -> list[Span]:
        """The spans that have gone, and that these need: their builds, parents and sends."""
        found: dict[SpanKey, Span] = {}
        waiting = list(spans)
        for span in spans:
            attributes = span.attributes
            workflow_id = str(
                attributes.get("workflow.id") or self._build_of_edge.get(str(attributes.get("edge_group.id")))
            )
            if workflow_id in self._builds:
                self._builds.move_to_end(workflow_id)
                build = self._builds[workflow_id][0]
                found[build.key] = build
            for link in span.links:
                if link.key in self._gone and link.key not in found:
                    waiting.append(found.setdefault(link.key, self._gone[link.key]))
        while waiting:
            parent = waiting.pop().parent_key
            if parent and parent in self._gone and parent not in found:
                waiting.append(found.setdefault(parent, self._gone[parent]))
        return list(found.values())

    def _remember(self, span: Span) -> None:
        self._gone[span.key] = span
        if len(self._gone) > self._max_spans:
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
