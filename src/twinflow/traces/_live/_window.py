"""The latest spans, by trace. Receiving only files them here, so that it never waits for them to be understood."""

import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence

from attrs import define, field

from twinflow.traces._spans._span import Span

MAX_BYTES = 512 << 20
"""Spans with payloads can be large, so their size as it was received has a limit beside their number."""
_BUILD_CHARACTERS, _BUILDS_WITH_ONE_ID = 64 << 20, 20


@define
class _Trace:
    spans: deque[Span] = field(factory=deque)
    size: float = 0


class Window:
    """Safe to use from the thread that receives and the one that reads."""

    def __init__(self, keep: int) -> None:
        self.keep = keep
        self.received = self.dropped = 0
        self._size = 0.0
        self._traces: OrderedDict[str, _Trace] = OrderedDict()
        self._changed: dict[str, None] = {}
        self._gone: set[str] = set()
        self._taken: set[str] = set()
        self._builds = _Builds()
        self._lock = threading.Lock()

    def add(self, spans: Sequence[Span], size: int) -> None:
        """`size` is that of the request. Whole traces go when there is too much, the longest silent first."""
        share = size / len(spans) if spans else 0
        with self._lock:
            for span in spans:
                trace = self._traces.get(span.trace_id) or self._traces.setdefault(span.trace_id, _Trace())
                trace.spans.append(span)
                trace.size += share
                if "workflow.id" in span.attributes:
                    self._builds.note(span)
            for trace_id in dict.fromkeys(span.trace_id for span in spans):
                self._traces.move_to_end(trace_id)
                self._changed[trace_id] = self._changed.pop(trace_id, None)
            self.received += len(spans)
            self._size += share * len(spans)
            while self.received - self.dropped > self.keep or self._size > MAX_BYTES:
                self._drop_oldest()

    def _drop_oldest(self) -> None:
        trace_id, trace = next(iter(self._traces.items()))
        # The only trace is itself over the limit, so it loses its oldest span.
        if len(self._traces) == 1 and len(trace.spans) > 1:
            share = trace.size / len(trace.spans)
            trace.spans.popleft()
            trace.size, self._size, self.dropped = trace.size - share, self._size - share, self.dropped + 1
            return
        del self._traces[trace_id]
        self._changed.pop(trace_id, None)
        self._size, self.dropped = self._size - trace.size, self.dropped + len(trace.spans)
        if trace_id in self._taken:
            self._taken.remove(trace_id)
            self._gone.add(trace_id)

    def take_changes(self, most: int) -> tuple[set[str], set[str], int]:
        """The traces that grew last, up to about `most` spans; those that were dropped; and how many are left."""
        with self._lock:
            changed = set()
            while self._changed and most > 0:
                changed.add(trace_id := self._changed.popitem()[0])
                most -= len(self._traces[trace_id].spans)
            self._taken |= changed
            gone, self._gone = self._gone, set()
            return changed, gone, len(self._changed)

    def spans_of(self, trace_ids: Iterable[str]) -> list[Span]:
        with self._lock:
            return [span for key in trace_ids if key in self._traces for span in self._traces[key].spans]

    def builds_for(self, spans: Iterable[Span]) -> list[Span]:
        """A build is often in a trace of its own, which came long before. Real .NET names it after its start."""
        ids = {str(span.attributes.get(key)) for span in spans for key in ("workflow.id", "executor.id")}
        with self._lock:
            return self._builds.among(ids)


class _Builds:
    """Outlives the traces: a service builds its workflow once, and its graph is needed for as long as that runs."""

    def __init__(self) -> None:
        self._by_id: OrderedDict[str, list[Span]] = OrderedDict()
        self._latest: deque[Span] = deque(maxlen=_BUILDS_WITH_ONE_ID)
        self._characters = 0

    def note(self, span: Span) -> None:
        workflow_id = str(span.attributes["workflow.id"])
        if "workflow.definition" in span.attributes and span.status != "ERROR":
            same = self._by_id.setdefault(workflow_id, [])
            same.append(span)
            self._latest.append(span)
            self._characters += _weight([span]) - _weight(same[:-_BUILDS_WITH_ONE_ID])
            del same[:-_BUILDS_WITH_ONE_ID]
        if workflow_id in self._by_id:
            self._by_id.move_to_end(workflow_id)
        while self._characters > _BUILD_CHARACTERS:
            self._characters -= _weight(self._by_id.popitem(last=False)[1])

    def among(self, ids: Iterable[str]) -> list[Span]:
        """The latest are added for a run that has not ended, since only its run span will name its workflow."""
        return [*(span for workflow_id in ids for span in self._by_id.get(workflow_id, ())), *self._latest]


def _weight(builds: Iterable[Span]) -> int:
    return sum(1000 + len(str(build.attributes["workflow.definition"])) for build in builds)
