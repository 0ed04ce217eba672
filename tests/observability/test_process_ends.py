"""SIGTERM and fork, in real processes."""

import signal
import socket
import subprocess
import sys
import textwrap

import pytest
import requests

from tests.observability.process import environment_with, run_python
from tests.observability.receiver import attributes_of

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has neither SIGTERM nor fork.")

SHOP = """
import asyncio, os, signal, sys
from twinflow import WorkflowBuilder, WorkflowContext, executor
from twinflow.observability import configure_otel_providers, flush_otel_providers

@executor
async def work(seconds: float, ctx: WorkflowContext) -> None:
    if seconds:
        os.kill(os.getpid(), signal.SIGTERM)
        # In steps, since a signal that comes just as a wait begins is handled only when that wait ends.
        for _ in range(round(seconds * 100)):
            await asyncio.sleep(0.01)

async def order(seconds=0.0):
    await WorkflowBuilder(start_executor=work, name="orders").build().run(seconds)

async def app(scope, receive, send):
    await order(0.3 if scope["path"] == "/last" else 0.0)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})
"""
NEVER_ON_ITS_OWN = {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_BLRP_SCHEDULE_DELAY": "600000"}


def run_shop(source, receiver, status=0):
    return run_python(SHOP + textwrap.dedent(source), receiver.environment | NEVER_ON_ITS_OWN, status=status)


def outcomes(receiver):
    return [attributes_of(span)["twinflow.outcome"] for span in receiver.spans if span.name == "workflow.run"]


@pytest.mark.parametrize(
    "command",
    [
        ["-m", "uvicorn", "shop:app", "--lifespan", "off", "--fd"],
        ["-c", "import shop, sys, uvicorn; uvicorn.run(shop.app, lifespan='off', fd=int(sys.argv[1]))"],
    ],
    ids=["configured under uvicorn's handler", "configured before it"],
)
def test_uvicorns_graceful_stop_loses_nothing(http_receiver, tmp_path, command):
    (tmp_path / "shop.py").write_text(SHOP + "configure_otel_providers()")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = subprocess.Popen(
            [sys.executable, *command, str(listener.fileno())],
            cwd=tmp_path,
            env=environment_with(http_receiver.environment | NEVER_ON_ITS_OWN),
            pass_fds=[listener.fileno()],
        )
        try:
            # The last request is still being served when the signal comes.
            for path in [""] * 9 + ["last"]:
                assert requests.get(f"http://127.0.0.1:{listener.getsockname()[1]}/{path}", timeout=30).ok
            assert server.wait(30) == -signal.SIGTERM
        finally:
            server.kill()
    assert outcomes(http_receiver) == ["completed"] * 10
    assert (len(http_receiver.spans), len(http_receiver.logs)) == (40, 20)
    assert [point.as_int for _, point in http_receiver.points("twinflow.runs")] == [10]


def test_a_script_dies_of_sigterm_once_its_unfinished_run_is_exported(receiver):
    done = run_shop("configure_otel_providers(); asyncio.run(order(60.0)); print('went on')", receiver, -signal.SIGTERM)
    assert (done.stdout, done.stderr, outcomes(receiver)) == ("", "", ["cancelled"])
    ((_, runs),), (started, ended) = receiver.points("twinflow.runs"), receiver.logs
    assert (runs.as_int, attributes_of(runs)["twinflow.outcome"]) == (1, "cancelled")
    assert (ended.event_name, ended.span_id) == ("run.ended", started.span_id)


@pytest.mark.parametrize("interrupted", ["ExportQueue.put", "HistogramStore.record", "QuickSpan.end"])
def test_sigterm_in_the_middle_of_recording_loses_nothing(http_receiver, interrupted):
    source = f"""
        def interrupt(frame, event, _):
            if event == "c_return" and frame.f_code.co_qualname == {interrupted!r}:
                if frame.f_code.co_name != "record" or "series" in frame.f_locals:
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGTERM)

        @executor
        async def count(number: int, ctx: WorkflowContext[int]) -> None:
            await ctx.send_message(number + 1)
            print(number, flush=True)
            if number == 3:
                sys.setprofile(interrupt)
            await asyncio.sleep(0.002)

        configure_otel_providers()
        asyncio.run(WorkflowBuilder(start_executor=count, max_iterations=10**6).add_edge(count, count).build().run(1))
    """
    done = run_shop(source, http_receiver, -signal.SIGTERM)
    assert (done.stderr, outcomes(http_receiver)) == ("", ["cancelled"])
    handled = [attributes_of(span) for span in http_receiver.spans if span.name.startswith("executor")]
    finished = [each for each in handled if "twinflow.outcome" not in each]
    assert len(finished) <= int(done.stdout.split()[-1]) <= len(handled)
    assert [point.count for _, point in http_receiver.points("twinflow.executor.duration")] == [len(finished)]


@pytest.mark.parametrize("configured_in", ["parent", "worker"])
def test_workers_that_multiprocessing_forks_lose_nothing(http_receiver, configured_in):
    source = f"""
        import multiprocessing

        def serve(_):
            {"configure_otel_providers()" if configured_in == "worker" else ""}
            asyncio.run(order())

        {"configure_otel_providers()" if configured_in == "parent" else ""}
        forking = multiprocessing.get_context("fork")
        (worker := forking.Process(target=serve, args=[0])).start()
        worker.join()
        with forking.Pool(2) as pool:
            pool.map(serve, range(4))
    """
    assert (run_shop(source, http_receiver).stderr, outcomes(http_receiver)) == ("", ["completed"] * 5)
    assert sum(point.as_int for _, point in http_receiver.points("twinflow.runs")) == 5


def test_sigterm_ends_a_daemon_that_has_closed_every_file(http_receiver):
    source = "configure_otel_providers(); os.closerange(3, 1000); signal.raise_signal(signal.SIGTERM); signal.pause()"
    run_shop(source, http_receiver, -signal.SIGTERM)


def test_an_event_loops_own_signals_still_reach_it(http_receiver):
    source = """
        async def serve():
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, (reloaded := asyncio.Event()).set)
            configure_otel_providers()
            signal.raise_signal(signal.SIGHUP)
            await reloaded.wait()
            await order(600.0)

        asyncio.run(serve())
    """
    assert (run_shop(source, http_receiver, -signal.SIGTERM).stderr, outcomes(http_receiver)) == ("", ["cancelled"])


def test_sigterm_ends_a_process_whose_last_export_never_returns(http_receiver):
    source = """
        import threading
        from opentelemetry import metrics
        from twinflow.observability import _sigterm

        _sigterm.GATHER_SECONDS = _sigterm.DELIVER_SECONDS = 0.1
        configure_otel_providers()
        metrics.get_meter("shop").create_observable_gauge("stuck", [lambda _: threading.Event().wait()])
        asyncio.run(order(600.0))
    """
    run_shop(source, http_receiver, -signal.SIGTERM)


def test_sigterm_while_exit_waits_for_an_exporter_lets_it_finish_and_a_second_one_ends_the_process(http_receiver):
    source = """
        import threading
        from opentelemetry.sdk.trace.export import SpanExporter
        from twinflow.observability import _queue

        class Slow(SpanExporter):
            def export(self, spans):
                os.kill(os.getpid(), signal.SIGTERM)
                while signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
                    threading.Event().wait(0.01)
                os.write(1, b"exported")

            def shutdown(self):
                os.kill(os.getpid(), signal.SIGTERM)
                threading.Event().wait()

        _queue.EXIT_ABSENT_SECONDS = 60
        configure_otel_providers(exporters=[Slow()])
        asyncio.run(order())
    """
    done = run_shop(source, http_receiver, -signal.SIGTERM)
    assert (done.stdout, done.stderr) == ("exported", "")


def test_sigterm_straight_after_a_fork_ends_the_child_and_only_the_child(http_receiver):
    source = """
        os.register_at_fork(after_in_child=lambda: os.kill(os.getpid(), signal.SIGTERM))
        configure_otel_providers()
        if not (child := os.fork()):
            asyncio.run(asyncio.sleep(600))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        asyncio.run(order())
    """
    assert (run_shop(source, http_receiver).stdout, outcomes(http_receiver)) == ("-15\n", ["completed"])


@pytest.mark.parametrize("configured", ["first", "last"])
def test_a_handler_that_puts_the_default_back_for_a_second_signal_is_left_to_finish(http_receiver, configured):
    source = f"""
        {"configure_otel_providers()" if configured == "first" else ""}
        earlier = signal.signal(signal.SIGTERM, lambda *_: signal.signal(signal.SIGTERM, earlier))
        configure_otel_providers()
        asyncio.run(order(0.5))
    """
    run_shop(source, http_receiver)
    assert outcomes(http_receiver) == ["completed"]


@pytest.mark.parametrize(
    "program",
    [
        "in_thread(configure_otel_providers); asyncio.run(order(600.0))",
        "signal.signal(15, stop_as_uvicorn); in_thread(configure_otel_providers); asyncio.run(order(600.0))",
    ],
    ids=["over the default", "under a server's handler"],
)
def test_sigterm_flushes_providers_that_another_thread_configured(http_receiver, program):
    source = f"""
        import threading

        def in_thread(work):
            (thread := threading.Thread(target=work)).start()
            thread.join()

        def stop_as_uvicorn(*_):
            asyncio.get_running_loop().call_soon_threadsafe(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            asyncio.get_running_loop().call_soon_threadsafe(signal.raise_signal, signal.SIGTERM)

        {program}
    """
    assert (run_shop(source, http_receiver, -signal.SIGTERM).stderr, outcomes(http_receiver)) == ("", ["cancelled"])


@pytest.mark.parametrize("start", ["main()", "(p := get_context('spawn').Process(target=main)).start(); p.join()"])
def test_what_an_earlier_exit_hook_records_arrives(http_receiver, tmp_path, start):
    main = """
        import atexit

        def main():
            atexit.register(lambda: asyncio.run(order()))
            configure_otel_providers()
            asyncio.run(order())
    """
    (tmp_path / "shop.py").write_text(SHOP + textwrap.dedent(main))
    source = f"""
        from multiprocessing import get_context

        sys.path.append({str(tmp_path)!r})
        from shop import main
        {start}
    """
    assert (run_shop(source, http_receiver).stderr, outcomes(http_receiver)) == ("", ["completed"] * 2)
    assert (len(http_receiver.logs), [point.as_int for _, point in http_receiver.points("twinflow.runs")]) == (
        4,
        [1, 2],
    )


@pytest.mark.parametrize(("seconds", "status"), [(0.0, 0), (600.0, -signal.SIGTERM)], ids=["exit", "SIGTERM"])
def test_a_processor_that_the_application_adds_to_our_provider_is_flushed(http_receiver, seconds, status):
    source = f"""
        from opentelemetry import trace
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        configure_otel_providers()
        trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(ConsoleSpanExporter()))
        asyncio.run(order({seconds}))
    """
    assert run_shop(source, http_receiver, status).stdout.count('"name": "workflow.run"') == 1


def test_sigterm_flushes_the_applications_provider_too(http_receiver):
    source = """
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider, export

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
        configure_otel_providers()
        asyncio.run(order(60.0))
    """
    run_shop(source, http_receiver, -signal.SIGTERM)
    assert outcomes(http_receiver) == ["cancelled"]


def test_a_forked_child_reports_only_its_own_counts(receiver):
    source = """
        from opentelemetry import metrics

        configure_otel_providers()
        sales = metrics.get_meter("shop").create_counter("sales")
        for _ in range(3):
            asyncio.run(order())
            sales.add(1)
        flush_otel_providers()
        if child := os.fork():
            sys.exit(os.waitpid(child, 0)[1])
        asyncio.run(order())
        sales.add(1)
    """
    run_shop(source, receiver)
    assert len(outcomes(receiver)) == 4
    for name in ("twinflow.runs", "twinflow.executor.duration", "sales"):
        latest = {resource.get("service.instance.id"): point for resource, point in receiver.points(name)}
        assert sorted(getattr(point, "count", 0) or point.as_int for point in latest.values()) == [1, 3], name


def test_under_the_applications_provider_a_child_counts_in_series_of_its_own(http_receiver):
    source = """
        from opentelemetry import metrics
        from opentelemetry.sdk.metrics import MeterProvider, ObservableCounter, export
        from twinflow.observability import enable_instrumentation

        reader = export.InMemoryMetricReader({ObservableCounter: export.AggregationTemporality.DELTA})
        metrics.set_meter_provider(MeterProvider([reader]))
        enable_instrumentation()

        def report(runs):
            for _ in range(runs):
                asyncio.run(order())
            found = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
            (counter,) = [metric for metric in found if metric.name == "twinflow.runs"]
            print([point.value for point in counter.data.data_points], flush=True)

        report(3)
        os.waitpid(child, 0) if (child := os.fork()) else report(1)
    """
    assert run_shop(source, http_receiver).stdout.split() == ["[3]", "[1]"]
