"""Retries, time-outs, task queues, and workers that are missing or wrong."""

import asyncio
import time
from datetime import timedelta

import pytest
from temporalio.common import RetryPolicy

from tests.temporal.cluster import error_of, id_of
from tests.twins import Flow, output
from twinflow.temporal import DifferentGraphError, NoWorkerError, TemporalHostError, TurnPolicy, WorkerLostError
from twinflow.testing import SpanCapture
from twinflow.traces import check


def quick_retries(attempts, **options):
    return RetryPolicy(timedelta(milliseconds=10), 1.0, maximum_attempts=attempts, **options)


def failing(times, calls):
    async def act(number, ctx):
        calls.append(number)
        await ctx.output(len(calls))
        if len(calls) <= times:
            raise ConnectionError("try again")

    return act


async def test_a_retried_turn_shows_as_a_further_attempt_and_counts_once(cluster, api):
    capture = SpanCapture()
    workflow = Flow(api).step("b", failing(2, [])).chain("a", "b").build(provider=capture.tracer_provider, profile=api)
    result = await cluster.run(workflow, policies={"b": TurnPolicy(retry=quick_retries(3))})
    assert (result.outcome, result.outputs) == ("completed", [3])
    attempts = [(span.attributes.get("twinflow.attempt"), span.status) for span in capture.named("executor.process b")]
    assert attempts == [(None, "ERROR"), (2, "ERROR"), (3, "UNSET")]
    assert check(capture.spans).clean


@pytest.mark.parametrize(
    ("retry", "tries"), [(quick_retries(2), 2), (quick_retries(5, non_retryable_error_types=["OSError"]), 1)]
)
async def test_retries_end(cluster, retry, tries):
    calls = []
    with pytest.raises(ConnectionError, match="try again"):
        await cluster.run(Flow("python").step("a", failing(9, calls)).build(), policy=TurnPolicy(retry=retry))
    assert len(calls) == tries


async def test_a_time_out_names_the_executor(cluster, api):
    workflow = Flow(api).step("slow", lambda number, ctx: asyncio.sleep(60)).chain("a", "slow").build()
    error = await error_of(cluster.run(workflow, policies={"slow": TurnPolicy(timeout=0.1)}))
    assert isinstance(error, TimeoutError)
    assert "'slow'" in str(error)


async def test_a_failure_cancels_a_waiting_sibling_under_the_python_api(cluster):
    flow = Flow("python").step("bad", failing(1, [])).step("slow", lambda number, ctx: asyncio.sleep(600))
    with pytest.raises(ConnectionError):
        await cluster.run(flow.fan_out("a", ["slow", "bad"]).build(), policy=TurnPolicy(lost_after=3))


async def test_a_handler_that_blocks_the_event_loop_is_not_taken_for_lost(cluster):
    calls = []

    async def block(number, ctx):
        calls.append(number)
        time.sleep(4)  # noqa: ASYNC251

    await cluster.run(Flow("python").step("a", block).build(), policy=TurnPolicy(lost_after=2))
    assert calls == [1]


async def test_a_turn_that_keeps_losing_its_worker_fails_the_run(cluster):
    started = asyncio.Event()

    async def hang(number, ctx):
        started.set()
        await asyncio.Event().wait()

    workflow = Flow("python").step("a", hang).build()
    async with cluster.worker(workflow, shutdown_grace=0):
        run = await cluster.client(workflow, policy=TurnPolicy(max_lost=1)).start(1)
        await started.wait()
    async with cluster.worker(workflow):
        with pytest.raises(WorkerLostError, match="'a'"):
            await run.result()


async def test_an_executor_runs_on_its_own_queue_and_a_queue_with_no_worker_is_named(cluster):
    def build(name):
        return Flow("python").step("gpu", lambda number, ctx: ctx.output(name)).chain("a", "gpu").build()

    queue = f"{cluster.queue}-gpu"
    async with cluster.serving(build("ordinary"), policies={"gpu": TurnPolicy(task_queue=queue)}, patience=1) as client:
        run = await client.start(1)
        with pytest.raises(NoWorkerError, match=queue):
            await run.result()
        async with cluster.worker(build("special"), task_queue=queue):
            assert (await cluster.client(build("")).get(run.session_id).result()).outputs == ["special"]


@pytest.mark.load
async def test_no_worker_is_reported_and_nothing_is_lost(cluster):
    workflow = Flow("python").ask("ask").step("end", output).chain("a", "ask", "end").build()
    waiting = cluster.client(workflow, patience=0.5).get((await cluster.run(workflow)).session_id)
    fresh = await cluster.client(workflow, patience=0.5).start(1)
    answer = {id_of((await waiting.pending_requests())[0]): "yes"}
    # The default patience outlasts one long poll of the history.
    calls = fresh.result(), cluster.client(workflow).get(fresh.session_id).result(), waiting.respond(answer)
    errors = await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 50)
    assert [type(error) for error in errors] == [NoWorkerError] * 3
    assert all(cluster.queue in str(error) for error in errors)
    async with cluster.serving(workflow) as client:
        assert (await client.get(fresh.session_id).result()).outcome == "waiting"
        await error_of(client.get(waiting.session_id).respond(answer))  # The first call may have been taken by now.
        assert (await client.get(waiting.session_id).result()).outputs == ["yes"]


async def test_a_worker_with_a_different_graph_runs_nothing_and_is_reported(cluster):
    calls = []
    ours, theirs = (Flow("python").step(last, failing(0, calls)).chain("a", last).build() for last in ("b", "c"))
    async with cluster.worker(theirs):
        run = await cluster.client(ours, patience=0.5).start(1)
        with pytest.raises(DifferentGraphError, match=f"worker .* on the task queue '{cluster.queue}'"):
            await run.result()
    assert calls == []
    async with cluster.serving(ours) as client:
        assert (await client.get(run.session_id).result()).outputs == [1]
    with pytest.raises(DifferentGraphError, match="as it was built then"):
        await cluster.client(theirs).get(run.session_id).result()


async def test_a_worker_with_a_broken_telemetry_setting_is_reported(cluster, monkeypatch):
    workflow = Flow("python").step("a", output).build()
    monkeypatch.setenv("ENABLE_INSTRUMENTATION", "perhaps")
    with pytest.raises(TemporalHostError, match="ENABLE_INSTRUMENTATION"):
        await cluster.run(workflow, patience=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"retry": 3},
        {"retry": RetryPolicy(backoff_coefficient=0.5)},
        {"timeout": 0},
        {"lost_after": 1},
        {"task_queue": ""},
    ],
)
def test_a_bad_policy_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        TurnPolicy(**options)
