"""Providers are installed once for each process, so a test needs either a new process or one that looks new."""

import atexit
import contextlib
import os
import subprocess
import sys
import textwrap
from unittest import mock

import pytest
from opentelemetry import metrics, trace
from opentelemetry.util._once import Once

from tests.observability.receiver import Receiver
from tests.observability.sdk_logs import logs
from twinflow.observability import _configure

SETTINGS = ("OTEL_", "ENABLE_", "TWINFLOW_PROFILE", "VS_CODE_EXTENSION_PORT")


def environment_with(settings):
    return {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)} | (settings or {})


def run_python(source, environment=None, *, status=0):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=environment_with(environment),
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == status, done.stderr
    return done


@contextlib.contextmanager
def listening(protocol, **options):
    """A receiver that outlives this process's providers, whose last export comes as they shut down."""
    with Receiver(protocol, **options) as receiver:
        try:
            yield receiver
        finally:
            _configure._providers().shut_down()


@contextlib.contextmanager
def unconfigured():
    """The state of a process that has not configured OpenTelemetry. What is installed inside is shut down after."""
    with pytest.MonkeyPatch.context() as patch, mock.patch.dict(os.environ):
        for name in [name for name in os.environ if name.startswith(SETTINGS)]:
            del os.environ[name]
        for module, name in ((trace, "TRACER"), (metrics._internal, "METER"), (logs._internal, "LOGGER")):
            patch.setattr(module, f"_{name}_PROVIDER", None)
            patch.setattr(module, f"_{name}_PROVIDER_SET_ONCE", Once())
        # The API's stand-ins remember the first provider that they see.
        patch.setattr(trace, "_PROXY_TRACER_PROVIDER", trace.ProxyTracerProvider())
        patch.setattr(metrics._internal, "_PROXY_METER_PROVIDER", metrics._internal._ProxyMeterProvider())
        _configure._providers.cache_clear()
        try:
            yield
        finally:
            providers = _configure._providers()
            providers.shut_down()
            atexit.unregister(providers.flush_at_exit)
            _configure._providers.cache_clear()


@pytest.fixture
def no_providers():
    with unconfigured():
        yield
