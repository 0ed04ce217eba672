"""For every test: a clean global switch, seeded properties and no silent skips in CI. It also collects the docs."""

import atexit
import os
import shutil
import signal
import tempfile

import pytest
from hypothesis import HealthCheck, settings
from sybil import Sybil
from sybil.parsers.markdown import PythonCodeBlockParser, SkipParser

from twinflow._telemetry.settings import GLOBAL

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=1500, derandomize=False)
settings.load_profile("quick")
# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Many tests start Python. Where writing bytecode is switched off, each start would compile all that it imports.
if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
    os.environ["PYTHONPYCACHEPREFIX"] = tempfile.mkdtemp(prefix="twinflow-bytecode-")
    atexit.register(shutil.rmtree, os.environ["PYTHONPYCACHEPREFIX"], ignore_errors=True)


@pytest.fixture(autouse=True)
def clean_global_switch(monkeypatch):
    for name in ("ENABLE_INSTRUMENTATION", "ENABLE_SENSITIVE_DATA", "TWINFLOW_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    GLOBAL.reset()
    yield
    GLOBAL.reset()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and item.path.suffix == ".py":
        report.outcome = "failed"
        report.longrepr = f"CI must run every test, but this one was skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="module")
def page_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("page"))
        yield


pytest_collect_file = Sybil(
    parsers=[PythonCodeBlockParser(), SkipParser()], patterns=["*.md"], fixtures=["page_directory"]
).pytest()
