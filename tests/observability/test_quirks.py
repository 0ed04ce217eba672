"""No provider's quirk fails a run."""

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.trace import TracerProvider

from tests.observability.sdk_logs import logs
from tests.observability.signals import Signals
from tests.observability.workflows import chain, fail, forward
from twinflow._telemetry.application_log import log_failure
from twinflow.observability import enable_instrumentation
from twinflow.testing import capture_spans


class Quirky:
    """Wraps a provider and all that it hands out. Nothing can be hashed, and the method `broken` raises."""

    __hash__ = None

    def __init__(self, wrapped, broken):
        self._wrapped, self._broken = wrapped, broken

    def __getattr__(self, name):
        method = getattr(self._wrapped, name)

        def call(*arguments, **keywords):
            if name == self._broken:
                raise RuntimeError("a quirk")
            result = method(*arguments, **keywords)
            if name == "start_span":
                return QuirkySpan(result, self._broken)
            return (
                Quirky(result, self._broken) if name.startswith(("create_", "get_tr", "get_me", "get_lo")) else result
            )

        return call


class QuirkySpan(Quirky):
    pass


trace.Span.register(QuirkySpan)

METHODS = [
    *(
        "get_tracer",
        "start_span",
        "get_span_context",
        "is_recording",
        "add_event",
        "set_attributes",
        "set_status",
        "end",
    ),
    *("get_meter", "create_histogram", "create_observable_counter", "record", "get_logger"),
]


@pytest.mark.parametrize("broken", [None, "emit", *METHODS])
async def test_a_run_ends_as_it_would_with_no_telemetry(api, broken, monkeypatch, caplog):
    signals = Signals()
    for module, kind in ((trace, "tracer"), (metrics, "meter"), (logs, "logger")):
        quirky = Quirky(getattr(module, f"get_{kind}_provider")(), broken)
        monkeypatch.setattr(module, f"get_{kind}_provider", lambda quirky=quirky: quirky)
    log_failure.cache_clear()
    enable_instrumentation(profile=api.name)
    run = await api.run(chain(api, forward, "ask", fail), "why?")
    await run.answer("this")
    assert "cannot take this" in str(run.error)
    assert ("telemetry.failed" in caplog.text) is (broken is not None)
    if broken is None:
        assert signals.spans("executor.process")
        assert len(signals.logs("run.failed")) == 1
        assert signals.counts("twinflow.runs") == {(): 2}


async def test_a_disabled_sdk_provider_of_the_application_is_harmless(api, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    Signals()
    assert isinstance(trace.get_tracer_provider(), TracerProvider)
    enable_instrumentation()
    assert "cannot take x" in str((await api.run(chain(api, forward, fail), "x")).error)


async def test_a_capture_of_spans_only_leaves_the_global_providers_alone(api):
    signals = Signals()
    enable_instrumentation()
    with capture_spans(spans_only=True) as capture:
        await api.run(chain(api, forward, fail), "x")
    assert capture.named("executor.process")
    assert signals.text() == ""
