import logging

import pytest
import structlog

from tests.observability.process import no_providers as no_providers
from tests.observability.process import run_python
from tests.observability.sdk_logs import logs
from tests.observability.signals import api as api
from tests.observability.signals import signals as signals
from tests.observability.workflows import chain, fail, finish, forward
from twinflow.observability import enable_instrumentation

WAITING_RUN = ["run.started", "request.asked", "run.ended"]


async def greet(value, ctx):
    ctx.logger.bind(order=7).info("hello %s", "there", name="Ada", items=[1, 2])


@pytest.fixture
def _structlog_defaults():
    yield
    structlog.reset_defaults()


@pytest.fixture
def twinflow_logger():
    logger = logging.getLogger("twinflow")
    yield logger
    logger.setLevel(logging.NOTSET)
    logger.handlers.clear()


def ids_of(span):
    return span.context.trace_id, span.context.span_id


async def test_a_request_and_its_answer(api, signals):
    enable_instrumentation()
    run = await api.run(chain(api, "ask", finish, name="orders"), "approve?")
    await run.answer("yes")
    records = signals.logs()
    assert [record.event_name for record in records] == [*WAITING_RUN, "run.started", "request.answered", "run.ended"]
    started, asked, waiting, _, answered, completed = records
    first_run = signals.spans("workflow.run")[0]
    session_id = first_run.attributes["twinflow.session.id"]
    assert {(x.attributes["workflow"], x.attributes["session_id"]) for x in records} == {("orders", session_id)}
    assert (started.trace_id, started.span_id) == (waiting.trace_id, waiting.span_id) == ids_of(first_run)
    assert (asked.trace_id, asked.span_id) == ids_of(signals.spans("executor.process a")[0])
    assert asked.attributes["executor_id"] == answered.attributes["executor_id"] == "a"
    assert asked.attributes["request_id"] == answered.attributes["request_id"]
    assert (waiting.attributes["outcome"], completed.attributes["outcome"]) == ("waiting", "completed")
    assert {record.severity_number for record in records} == {logs.SeverityNumber.INFO}


async def test_checkpoints(api, signals):
    enable_instrumentation()
    await api.run(chain(api, forward, finish), "x", checkpoints=True)
    saved = [record.attributes["checkpoint_id"] for record in signals.logs("checkpoint.saved")]
    assert len(set(saved)) == len(saved) >= 2
    assert signals.logs("run.ended")[0].attributes["checkpoint_id"] == saved[-1]


async def test_a_failure(api, signals):
    enable_instrumentation()
    await api.run(chain(api, forward, fail), "x")
    (failed,) = signals.logs("run.failed")
    assert failed.severity_number == logs.SeverityNumber.ERROR
    assert (failed.attributes["executor_id"], failed.attributes["exception.type"]) == ("b", "ValueError")
    assert signals.logs("run.ended")[0].attributes["outcome"] == "failed"


async def test_a_lost_message_and_a_stall(api, signals):
    async def send_to_left(value, ctx):
        await ctx.send(value, "left")
        await ctx.send(value, "lfet")

    enable_instrumentation()
    start, left, right, join = (
        api.step("start", send_to_left),
        *(api.step(id, forward) for id in ("left", "right", "join")),
    )
    await api.run(api.build(start, [(start, [left, right]), ([left, right], join)]), "x")
    (lost,), (stalled,) = signals.logs("message.lost"), signals.logs("join.stalled")
    assert [lost.attributes[key] for key in ("executor_id", "message_type", "reason", "target")] == [
        "start",
        "str",
        "unknown_target",
        "lfet",
    ]
    assert (stalled.attributes["executor_id"], stalled.attributes["missing"]) == ("join", ("right",))
    assert (lost.trace_id, lost.span_id) == ids_of(signals.spans("workflow.run")[0])
    assert lost.severity_number == stalled.severity_number == logs.SeverityNumber.WARN


async def test_a_handlers_record_reaches_logging_and_opentelemetry_once_each(api, signals, caplog):
    caplog.set_level(logging.INFO)
    enable_instrumentation()
    await api.run(chain(api, greet), "x")
    trace_id, span_id = ids_of(signals.spans("executor.process a")[0])
    assert [record.event for record in caplog.records] == [x.body for x in signals.logs()]
    _, shown, _ = caplog.records
    assert (shown.name, shown.order, shown.executor_id) == ("twinflow", 7, "a")
    assert (shown.trace_id, shown.span_id) == (f"{trace_id:032x}", f"{span_id:016x}")
    assert shown.getMessage().startswith("hello there executor_id=a order=7 name=Ada items=[1, 2] session_id=")
    (exported,) = signals.logs("hello there")
    assert (exported.trace_id, exported.span_id, exported.event_name) == (trace_id, span_id, None)
    assert dict(exported.attributes) == {
        "executor_id": "a",
        "order": 7,
        "name": "Ada",
        "items": "[1,2]",
        "session_id": shown.session_id,
    }


async def test_export_does_not_make_the_applications_log_noisier(api, signals, caplog):
    enable_instrumentation()
    await api.run(chain(api, greet), "x")
    assert (len(signals.logs()), caplog.records) == (3, [])


@pytest.mark.parametrize(("level", "bodies"), [("WARNING", []), ("DEBUG", ["run.started", "detail", "run.ended"])])
async def test_the_loggers_own_level_holds_for_export(api, signals, twinflow_logger, level, bodies):
    async def whisper(value, ctx):
        ctx.logger.debug("detail")

    twinflow_logger.setLevel(level)
    enable_instrumentation()
    await api.run(chain(api, whisper), "x")
    assert [record.body for record in signals.logs()] == bodies


async def test_with_telemetry_off_records_stay_local(api, signals, caplog):
    caplog.set_level(logging.INFO)
    await api.run(chain(api, greet), "x")
    await api.run(chain(api, forward), "x")
    assert [record.event for record in caplog.records] == ["hello there", "message.lost"]
    assert signals.logs() == []


@pytest.mark.usefixtures("_structlog_defaults")
async def test_the_applications_structlog_gets_each_record_once(api, signals, caplog):
    caplog.set_level(logging.INFO)
    structlog.configure(processors=[capture := structlog.testing.LogCapture()])
    enable_instrumentation()
    await api.run(chain(api, greet), "x")
    assert [entry["event"] for entry in capture.entries] == ["run.started", "hello there", "run.ended"]
    assert capture.entries[1].keys() >= {"order", "executor_id", "session_id", "trace_id", "span_id"}
    assert (len(signals.logs()), caplog.records) == (3, [])


@pytest.mark.usefixtures("_structlog_defaults")
@pytest.mark.parametrize("through_structlog", [False, True])
async def test_the_applications_own_bridge_is_not_doubled(api, signals, twinflow_logger, through_structlog):
    class Bridge(logging.Handler):
        __module__ = "opentelemetry.instrumentation.logging.handler"

        def emit(self, record):
            logs.get_logger(record.name).emit(body=record.event)

    if through_structlog:
        structlog.configure(
            processors=[lambda _, __, fields: {"msg": "", "extra": {"event": fields["event"]}}],
            logger_factory=logging.getLogger,
            wrapper_class=structlog.stdlib.BoundLogger,
        )
    twinflow_logger.addHandler(Bridge())
    enable_instrumentation()
    await api.run(chain(api, fail), "x")
    # The bridge sees only the error, because the root logger's level is WARNING.
    assert [(x.body, x.event_name) for x in signals.logs()] == [
        ("run.started", "run.started"),
        ("run.failed", None),
        ("run.ended", "run.ended"),
    ]


@pytest.mark.usefixtures("_structlog_defaults")
@pytest.mark.parametrize("through_structlog", [False, True])
@pytest.mark.parametrize(
    ("options", "card", "text"),
    [
        ({}, "4111", None),
        ({"enable_sensitive_data": True, "redact": lambda kind, value: value.replace("4111", "*")}, "*", "no *"),
    ],
    ids=["by default", "redacted"],
)
async def test_the_applications_own_bridge_gets_no_more_than_is_exported(
    api, signals, twinflow_logger, caplog, through_structlog, options, card, text
):
    bridged = []

    class Bridge(logging.Handler):
        __module__ = "opentelemetry.instrumentation.logging.handler"

        def emit(self, record):
            bridged.append(record)

    async def charge(value, ctx):
        try:
            raise ValueError(f"no {value}")
        except ValueError:
            ctx.logger.exception("refused", card=value)

    if through_structlog:
        structlog.configure([structlog.stdlib.render_to_log_kwargs], logger_factory=structlog.stdlib.LoggerFactory())
    twinflow_logger.addHandler(Bridge())
    enable_instrumentation(**options)
    await api.run(chain(api, charge), "4111")
    [record] = bridged
    fields = vars(record)
    assert (record.card, fields["exception.type"], fields.get("exception.message")) == (card, "ValueError", text)
    assert (record.exc_info, "no 4111" in repr(fields)) == (None, False)
    assert [each.body for each in signals.logs()] == ["run.started", "run.ended"]
    [shown] = caplog.records
    assert ("ValueError: no 4111" in caplog.text, shown.card) == (
        (False, card) if through_structlog else (True, "4111")
    )


async def test_a_broken_log_set_up_does_not_fail_the_run(api, signals, twinflow_logger):
    class Broken(logging.Handler):
        def handle(self, record):
            raise OSError

    twinflow_logger.setLevel("INFO")
    twinflow_logger.addHandler(Broken())
    enable_instrumentation()
    assert (await api.run(chain(api, finish), "x")).outputs == ["x"]
    assert len(signals.logs()) == 2


async def test_users_text_stays_on_one_line(api, caplog):
    async def shout(value, ctx):
        ctx.logger.warning(value, note=value, **{value: 1})

    await api.run(chain(api, shout), "100%s\nERROR \x1b[2J")
    assert caplog.messages[0].isprintable()


def test_an_application_that_configures_nothing_sees_warnings_on_stderr_only():
    done = run_python("""
        import asyncio, sys
        from twinflow import WorkflowBuilder, WorkflowContext, executor

        @executor
        async def start(text: str, ctx: WorkflowContext[str]) -> None:
            ctx.logger.info("quiet")
            await ctx.send_message(text)

        async def main():
            await WorkflowBuilder(start_executor=start).build().run("x")

        asyncio.run(main())
        assert "opentelemetry.trace" not in sys.modules
    """)
    assert done.stdout == ""
    (line,) = done.stderr.splitlines()
    assert line.startswith("message.lost detail=")
