"""Sees every span of this process, for the commands that run someone else's code.

A global provider can be installed only once, and that right belongs to the code that is run. So the tap installs no
tracer provider: it listens to each one that is made, and stands in for the global one for as long as there is none.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, Tracer, TracerProvider

from twinflow._telemetry.providers import is_stand_in
from twinflow.observability._configure import _lock, _providers
from twinflow.observability._destinations import SpanDestination
from twinflow.observability._environment import is_sdk_disabled, read_text
from twinflow.observability._given_ids import MAX_LINKS
from twinflow.observability._otlp import SIGNALS, OtlpArguments
from twinflow.observability._outlets import standard_outlets
from twinflow.observability._resource import create_resource
from twinflow.profiles import PROFILES

_BUILD_SPANS = frozenset(profile.spans["build"].name for profile in PROFILES.values())


class SpanTap(SpanProcessor):
    """Shows a tool every span of the process, whichever tracer provider the code that it runs may install.

    It also exports where the `OTEL_*` variables say. It patches the SDK for as long as the process lasts, so it is for
    commands such as `twinflow run`. In a test, use `twinflow.testing.capture_spans`.

    Args:
        started: Called with each span as it starts.

    Raises:
        ValueError: An environment variable is malformed.
        ModuleNotFoundError: The `otlp` extra is needed, and is not installed.
    """

    def __init__(self, started: Callable[[ReadableSpan], None]) -> None:
        self._started = started
        self._resource = create_resource()
        signals = () if is_sdk_disabled() else SIGNALS
        outlets = _providers().prepare(each for signal in signals for each in standard_outlets(signal, OtlpArguments()))
        self._put_off = [(outlet, exporter) for outlet, exporter in outlets if outlet.signal != "traces"]
        self._exports_spans = len(self._put_off) < len(outlets)

        # The SDK's default of 128 would cut the links of a wide fan-in, whoever makes the provider.
        os.environ["OTEL_SPAN_LINK_COUNT_LIMIT"] = read_text("OTEL_SPAN_LINK_COUNT_LIMIT") or str(MAX_LINKS)
        self._listen_to_new_providers()
        fallback = TracerProvider(resource=self._resource, shutdown_on_exit=False)
        for outlet, exporter in outlets:
            if outlet.signal == "traces":
                fallback.add_span_processor(destination := SpanDestination(exporter, outlet.label))
                _providers().watch(destination)
        _stand_in_for_the_global_provider(fallback)

    @property
    def left_export_to_application(self) -> bool:
        """Whether there is an endpoint for spans, but the application has taken over with a provider of its own."""
        return self._exports_spans and _providers().is_applications("traces")

    def on_start(self, span: ReadableSpan, parent_context: Context | None = None) -> None:
        """Called by the SDK for each span."""
        self._started(span)
        if self._put_off and span.name not in _BUILD_SPANS:
            self._export_metrics_and_logs()

    def _export_metrics_and_logs(self) -> None:
        """Put off until work begins: by then, an application that sets up providers of its own has done so."""
        with _lock:
            put_off, self._put_off = self._put_off, []
            for outlet, exporter in [each for each in put_off if not _providers().is_installed(each[0].signal)]:
                _providers().add(outlet, exporter, self._resource, ())

    def _listen_to_new_providers(self) -> None:
        initialize = TracerProvider.__init__

        @functools.wraps(initialize)
        def initialize_and_listen(provider: TracerProvider, *arguments: Any, **keywords: Any) -> None:
            initialize(provider, *arguments, **keywords)
            provider.add_span_processor(self)

        TracerProvider.__init__ = initialize_and_listen  # type: ignore[assignment,method-assign]


def _stand_in_for_the_global_provider(fallback: TracerProvider) -> None:
    get_tracer = trace.ProxyTracerProvider.get_tracer

    @functools.wraps(get_tracer)
    def get_recording_tracer(proxy: trace.ProxyTracerProvider, *arguments: Any, **keywords: Any) -> trace.Tracer:
        return _EarlyTracer(get_tracer(proxy, *arguments, **keywords), fallback.get_tracer(*arguments, **keywords))

    trace.ProxyTracerProvider.get_tracer = get_recording_tracer  # type: ignore[assignment,method-assign]


class _EarlyTracer(trace.Tracer):
    """As the API's proxy, it switches to the global provider once there is one. Unlike that, it records until then."""

    def __init__(self, proxy: trace.Tracer, fallback: trace.Tracer) -> None:
        self._proxy = proxy
        self._fallback = fallback

    @property
    def tracer(self) -> trace.Tracer:
        return self._fallback if is_stand_in(trace.get_tracer_provider()) else self._proxy

    def start_span(self, *arguments: Any, **keywords: Any) -> trace.Span:
        return self.tracer.start_span(*arguments, **keywords)

    # The SDK's calls `start_span` on each entry, so a function that was decorated on import switches too.
    start_as_current_span: Any = Tracer.start_as_current_span
