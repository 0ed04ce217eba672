"""Spans in memory, with the global provider left alone."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

from attrs import evolve
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Sampler

from twinflow._telemetry.settings import OVERRIDE, OptionKeywords, Settings, WorkflowTelemetryOptions, choose_profile
from twinflow.traces import Facts, Span, extract_facts, from_sdk


class CaptureOptions(OptionKeywords, total=False):
    """The fields of `WorkflowTelemetryOptions`, as keyword arguments."""

    enable_sensitive_data: bool


class _StartOrder(SpanProcessor):
    """An exporter would see only the spans that end."""

    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def on_start(self, span: ReadableSpan, parent_context: Context | None = None) -> None:
        self.spans.append(span)


class _OwnIds(IdGenerator):
    """The SDK draws on the global `random`, which Hypothesis seeds alike for every example, so its ids would repeat."""

    def generate_span_id(self) -> int:
        return 1 + secrets.randbelow(2**64 - 1)

    def generate_trace_id(self) -> int:
        return 1 + secrets.randbelow(2**128 - 1)


class SpanCapture:
    """Keeps spans in memory, in the order of their starts. `capture_spans` makes one for you.

    Args:
        sampler: Decides which spans are recorded. By default, all are.

    Attributes:
        tracer_provider: The provider whose spans are kept. It is not the global one.
    """

    def __init__(self, sampler: Sampler = ALWAYS_ON) -> None:
        self._started = _StartOrder()
        self.tracer_provider = TracerProvider(
            sampler, Resource.get_empty(), shutdown_on_exit=False, id_generator=_OwnIds()
        )
        self.tracer_provider.add_span_processor(self._started)

    @property
    def started(self) -> list[Span]:
        """Every span, whether or not it has ended."""
        # The Temporal host makes a run's span late, with its true start time.
        return from_sdk(sorted(self._started.spans, key=lambda span: span.start_time or 0))

    @property
    def spans(self) -> list[Span]:
        """The spans that have ended."""
        return from_sdk(span for span in self._started.spans if span.end_time is not None)

    @property
    def unended(self) -> list[Span]:
        """The spans that are still open."""
        return from_sdk(span for span in self._started.spans if span.end_time is None)

    @property
    def facts(self) -> Facts:
        """What the spans say happened, in no profile's words."""
        return extract_facts(self.spans)

    def named(self, name: str) -> list[Span]:
        """The ended spans of that name. `executor.process` also finds `executor.process validate`."""
        return [span for span in self.spans if span.name == name or span.name.startswith(f"{name} ")]

    def clear(self) -> None:
        """Forget the spans so far."""
        self._started.spans.clear()


@contextmanager
def capture_spans(
    profile: str | None = None, *, spans_only: bool = False, **options: Unpack[CaptureOptions]
) -> Iterator[SpanCapture]:
    """Trace every workflow that is built or started in this block, or in a task that it starts, into memory.

    A workflow keeps its own profile and options, or the global ones, except for those given here.
    One whose telemetry is off is traced as `enable_instrumentation()` would trace it.

    Args:
        profile: The name of the vocabulary for spans.
        spans_only: Whether to keep the workflows' metrics and log records from the global providers too.
        **options: Fields of `WorkflowTelemetryOptions`.

    Yields:
        The capture, which can be read after the block too.

    Raises:
        ValueError: The profile is unknown, or an option has a bad value.
    """
    capture = SpanCapture()
    fallback = Settings(
        choose_profile(profile, "python"), WorkflowTelemetryOptions(**options), capture.tracer_provider, spans_only
    )

    def redirect(own: Settings | None) -> Settings:
        if own is None:
            return fallback
        chosen = own.profile if profile is None else fallback.profile
        return Settings(chosen, evolve(own.options, **options), capture.tracer_provider, spans_only)

    token = OVERRIDE.set(redirect)
    try:
        yield capture
    finally:
        OVERRIDE.reset(token)
