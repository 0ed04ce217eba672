"""The telemetry set-up that `run` and `demo` share."""

import time
from collections import deque

from opentelemetry.sdk.trace import ReadableSpan

from twinflow.cli._trace_options import BadInput
from twinflow.observability import SpanTap, enable_instrumentation
from twinflow.traces import Span, from_sdk

WHY_NO_SPANS = "OTEL_SDK_DISABLED and OTEL_TRACES_SAMPLER can turn spans off."
_RECENT, _BATCH = 4096, 64


class SpanKeeper:
    """Turns tracing on, and keeps every span of the process.

    An SDK span takes several times the memory of a plain one, and the garbage collector's pauses over many of them
    would show up as slow handlers. So all but the recent ones are converted, a few at a time.
    """

    def __init__(self) -> None:
        self._recent: deque[ReadableSpan] = deque()
        self._lasting: list[ReadableSpan] = []
        self._converted: list[Span] = []
        try:
            enable_instrumentation()
            self.tap = SpanTap(self._keep)
        except (ValueError, ModuleNotFoundError) as error:
            raise BadInput(str(error)) from None

    def take(self) -> tuple[list[Span], list[Span]]:
        """The spans since the last call, and those among them that are still open, which are cut off here."""
        live, converted = [*self._lasting, *self._recent.copy()], self._converted
        self._recent, self._lasting, self._converted = deque(), [], []
        spans, now = from_sdk(live), time.time_ns()
        unended = [span for span, original in zip(spans, live, strict=True) if original.end_time is None]
        for span in unended:
            span.end_ns = now
        return converted + spans, unended

    def _keep(self, started: ReadableSpan) -> None:
        recent = self._recent
        recent.append(started)
        if len(recent) > _RECENT:
            ended: list[ReadableSpan] = []
            for _ in range(_BATCH):
                span = recent.popleft()
                (self._lasting if span.end_time is None else ended).append(span)
            self._converted.extend(from_sdk(ended))
