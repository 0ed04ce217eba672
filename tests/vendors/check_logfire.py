import re
from collections import Counter
from pathlib import Path

import pytest

from tests.observability.receiver import Receiver, attributes_of
from tests.vendors.offline import LOGS_AN_EXCEPTION, ON_TEMPORAL, ORDERS, run_offline

MANUAL = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
(SET_UP,) = [block for block in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "logfire" in block]


@pytest.fixture
def receiver():
    with Receiver("http/protobuf") as receiver:
        yield receiver


each_bridge = pytest.mark.parametrize(
    "logging",
    [
        "",
        "import logging; logging.basicConfig(level='INFO', handlers=[logfire.LogfireLoggingHandler()])",
        "import structlog; structlog.configure([logfire.StructlogProcessor(), structlog.processors.JSONRenderer()])",
        """
        import logging, structlog
        logging.basicConfig(level="INFO", handlers=[logfire.LogfireLoggingHandler()])
        structlog.configure([structlog.stdlib.render_to_log_kwargs], logger_factory=structlog.stdlib.LoggerFactory())
        """,
    ],
    ids=["no bridge", "logging", "structlog", "structlog over logging"],
)


@each_bridge
def test_no_bridge_gets_an_exceptions_text(receiver, logging):
    run_offline(SET_UP, logging, LOGS_AN_EXCEPTION, environment=receiver.environment)
    assert [each in receiver.exported_bytes for each in (b"refused", b"ValueError", b"card-4111")] == [
        True,
        True,
        False,
    ]


@each_bridge
def test_every_signal_arrives_once(receiver, logging):
    done = run_offline(SET_UP, logging, ORDERS, environment=receiver.environment)
    assert "telemetry." not in done.stderr
    # Logfire's bridges turn a log record into a span.
    texts = [span.name for span in receiver.spans] + [log.body.string_value for log in receiver.logs]
    counts = Counter(text.partition(" ")[0] for text in texts)
    assert [counts[name] for name in ("workflow.run", "run.started", "run.failed", "run.ended")] == [2] * 4
    assert counts["executor.process"] == 4
    assert sum(point.as_int for point in receiver.metrics["twinflow.runs"].sum.data_points) == 2
    assert b"Scrubbed" not in b"".join(
        span.SerializeToString() for span in receiver.spans if span.name == "workflow.run"
    )


def test_a_session_on_temporal_is_one_trace(receiver):
    run_offline(SET_UP, ON_TEMPORAL, environment=receiver.environment | {"TWINFLOW_PROFILE": "dotnet"})
    spans = [span for span in receiver.spans if span.name != "workflow.build"]
    ids = {span.span_id for span in spans}
    assert len({span.trace_id for span in spans}) == 1
    assert [span.name for span in spans if span.parent_span_id not in ids] == ["workflow.session"]
    assert [attributes_of(span)["twinflow.outcome"] for span in spans if span.name == "workflow_invoke"] == [
        "completed"
    ]
    assert sum(span.name.startswith("executor.process") for span in spans) == 3
