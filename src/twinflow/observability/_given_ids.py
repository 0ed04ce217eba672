"""Settles a span's ids and sampling apart from making it. An SDK tracer does both at once.

A quick span that turns out to need the SDK is made this way, and so is a span that ends in another process.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.trace import SpanLimits, SpanProcessor, Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision, Sampler, SamplingResult
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, TraceFlags, get_current_span

from twinflow.observability._environment import read_text

MAX_LINKS = 50_000
"""A fan-in has one link for each message. This many still fit in one gRPC message."""


def span_limits() -> SpanLimits:
    return SpanLimits(max_links=None if read_text("OTEL_SPAN_LINK_COUNT_LIMIT") else MAX_LINKS)


def settle(
    tracer: Tracer, name: str, parent: Context | None, kind: SpanKind, attributes: Any, links: Sequence[Link]
) -> tuple[SpanContext, Mapping[str, Any]]:
    """The context that `tracer` would give this span, and the attributes that its sampler returns."""
    above, ids = get_current_span(parent).get_span_context(), tracer.id_generator
    if above.is_valid:
        trace_id, is_random = above.trace_id, above.trace_flags.random_trace_id
    else:
        trace_id, is_random = ids.generate_trace_id(), ids.is_trace_id_random()
    result = tracer.sampler.should_sample(parent, trace_id, name, kind, attributes, links)
    flags = (
        TraceFlags.SAMPLED * (result.decision is Decision.RECORD_AND_SAMPLE) | TraceFlags.RANDOM_TRACE_ID * is_random
    )
    context = SpanContext(trace_id, ids.generate_span_id(), False, TraceFlags(flags), result.trace_state)
    return context, result.attributes or {}


def start_as(context: SpanContext, tracer: Tracer, *arguments: Any, exports: bool = True) -> Span:
    """A span of `tracer`, but with that context. `arguments` are those of `start_span`."""
    twin: Any = copy(tracer)  # It keeps the tracer's limits, which no public name gives.
    twin.sampler = twin.id_generator = _Given(context)
    if not exports:
        twin.span_processor = SpanProcessor()
    span: Span = twin.start_span(*arguments)
    return span


class _Given(IdGenerator, Sampler):
    def __init__(self, context: SpanContext) -> None:
        self._context = context

    def generate_span_id(self) -> int:
        return self._context.span_id

    def generate_trace_id(self) -> int:
        return self._context.trace_id

    def is_trace_id_random(self) -> bool:
        return self._context.trace_flags.random_trace_id

    def should_sample(
        self,
        parent_context: Any,
        trace_id: int,
        name: str,
        kind: Any = None,
        attributes: Any = None,
        *_: Any,
        **__: Any,
    ) -> SamplingResult:
        decision = Decision.RECORD_AND_SAMPLE if self._context.trace_flags.sampled else Decision.DROP
        return SamplingResult(decision, attributes, self._context.trace_state)

    def get_description(self) -> str:
        return "Given"
