"""Retries, deadlines and resumed work show in spans, metrics and logs."""

import asyncio

import pytest

from tests.observability.process import no_providers as no_providers
from tests.observability.signals import api as api
from tests.observability.signals import signals as signals
from tests.observability.workflows import chain, fail, finish, forward
from twinflow import Executor, Retry, WorkflowBuilder, WorkflowContext, dotnet, handler, response_handler
from twinflow.observability import enable_instrumentation
from twinflow.profiles import PROFILES
from twinflow.traces import check, from_sdk

KIND = "twinflow.recovery.kind"
RUNS = tuple({profile.spans["run"].name for profile in PROFILES.values()})


def flaky(*mishaps):
    left = list(mishaps)

    async def behave(value, ctx):
        await (left.pop(0) if left else finish)(value, ctx)

    return behave


async def hang(value, ctx):
    await asyncio.Event().wait()


def recoveries(spans):
    events = [event for span in spans for event in span.events if event.name == "twinflow.recovered"]
    return [(event.attributes[KIND], event.attributes.get("executor.id")) for event in events]


def violations(signals):
    return check(from_sdk(signals.spans())).violations


class Approval(Executor):
    def __init__(self, timeout=None):
        super().__init__("approval")
        self.timeout = timeout

    @handler
    async def ask(self, question: str, ctx: WorkflowContext) -> None:
        await ctx.request_info(question, bool, request_id=question, timeout=self.timeout)
        await ctx.request_info("anything else?", bool, request_id="more")

    @response_handler
    async def decide(self, question: str, approved: bool, ctx: WorkflowContext[None, str]) -> None:
        if approved:
            raise ConnectionError


@pytest.mark.parametrize("profile", PROFILES)
async def test_each_attempt_has_its_span_and_each_retry_is_told(api, signals, profile):
    policy = {"timeout": 0.2, "retry": Retry(attempts=3, delay=0)}
    run = await api.run(chain(api, flaky(fail, hang), name="orders", policy=policy, profile=profile), "secret")
    assert run.outputs == ["secret"]
    attempts = signals.spans("executor.process")
    assert [(span.attributes["twinflow.attempt"], span.status.is_ok) for span in attempts] == [
        (1, False),
        (2, False),
        (3, True),
    ]
    assert attempts[1].attributes["error.type"].startswith(("Timeout", "System.Timeout"))
    [span] = signals.spans(*RUNS)
    assert span.status.is_ok
    assert recoveries([span]) == [("retry", "a")] * 2
    counts = signals.counts("twinflow.recoveries", "gen_ai.workflow.name", KIND, "executor.id")
    assert counts == {("orders", "retry", "a"): 2}
    first, second = signals.logs("turn.retried")
    assert first.attributes["detail"].startswith("Attempt 1 failed with ValueError.")
    assert second.attributes["detail"].startswith("Attempt 2 failed with TimeoutError.")
    assert (first.severity_text, first.span_id) == ("WARN", attempts[0].context.span_id)
    assert "secret" not in signals.text()
    assert not violations(signals)


async def test_a_time_out_with_no_retry_fails_its_span_and_the_run(api, signals):
    enable_instrumentation()
    run = await api.run(chain(api, hang, policy={"timeout": 0.01}), "x")
    assert run.error is not None
    assert [span.status.is_ok for span in signals.spans("executor.process", *RUNS)] == [False, False]
    assert signals.counts("twinflow.executor.duration", "error.type") == {("TimeoutError",): 1}
    assert signals.counts("twinflow.recoveries") == {}
    assert not violations(signals)


@pytest.mark.parametrize("profile", ["python", "dotnet"])
async def test_a_retry_in_a_sub_workflow_is_told_once(api, signals, profile):
    inner = chain(api, forward, flaky(fail), policy={"retry": Retry(delay=0)}, profile=profile)
    await api.run(api.build(api.nested("host", inner), profile=profile), "x")
    assert recoveries(signals.spans()) == [("retry", "b")]
    assert signals.counts("twinflow.recoveries", KIND) == {("retry",): 1}
    assert not violations(signals)


async def test_a_deadline_under_the_python_api(signals):
    enable_instrumentation()
    workflow = WorkflowBuilder(start_executor=Approval(timeout=0.001)).build()
    await workflow.run("refund?")
    await asyncio.sleep(0.01)
    await workflow.sweep()
    assert recoveries(signals.spans(*RUNS)[1:]) == [("deadline", "approval")]
    assert signals.counts("twinflow.recoveries", KIND, "executor.id") == {("deadline", "approval"): 1}
    [record] = signals.logs("request.expired")
    assert record.attributes["detail"] == "Request 'refund?' is past its deadline, and is cancelled."
    assert not violations(signals)


async def test_a_deadline_under_the_dotnet_api(signals):
    port = dotnet.RequestPort.Create(str, bool, "approval", timeout=0.001, default=False)
    workflow = dotnet.WorkflowBuilder(port).WithOpenTelemetry().Build()
    async with dotnet.InProcessExecution.RunAsync(workflow, "refund?") as run:
        await asyncio.sleep(0.01)
        await run.ResumeAsync()
    assert recoveries(signals.spans(*RUNS)) == [("deadline", "approval")]
    [record] = signals.logs("request.expired")
    assert record.attributes["detail"].endswith("takes its default.")
    assert not violations(signals)


async def test_resumed_work(api, signals):
    enable_instrumentation()
    workflow = chain(api, forward, flaky(fail), **({"profile": "python"} if api.name == "dotnet" else {}))
    if api.name == "python":
        with pytest.raises(ValueError, match="cannot take"):
            await workflow.session("s").run("x")
        await workflow.session("s").resume()
    else:
        async with dotnet.InProcessExecution.RunAsync(workflow, "x", dotnet.CheckpointManager.CreateInMemory()) as run:
            await run.ResumeAsync()
    assert [recoveries([span]) for span in signals.spans(*RUNS)] == [[], [("resume", None)]]
    assert signals.counts("twinflow.recoveries", KIND, "executor.id") == {("resume", None): 1}
    assert len(signals.logs("run.resumed")) == 1
    assert not violations(signals)


async def test_a_run_that_sets_failed_work_aside_has_a_sound_trace(signals):
    enable_instrumentation()
    workflow = WorkflowBuilder(start_executor=Approval()).build()
    await workflow.run("refund?")
    with pytest.raises(ConnectionError):
        await workflow.run(responses={"refund?": True})
    assert (await workflow.run(responses={"more": False})).outcome == "waiting"
    assert [span.status.is_ok for span in signals.spans(*RUNS)] == [True, False, True]
    assert not violations(signals)
