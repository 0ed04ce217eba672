"""Replay on a claims service that the loans one is not like: a loop, a sub-workflow, two questions, an inner agent."""

import asyncio
import json
import sys
from dataclasses import dataclass
from datetime import date, timedelta
from enum import Enum, IntEnum
from types import ModuleType
from typing import Never
from uuid import UUID, uuid4

import pytest
from agent_framework import Agent, Message
from attrs import evolve
from pydantic import BaseModel

from docs.examples.migration.orders import ScriptedClient
from tests.traces.recorded import real, recorded, scenarios
from twinflow import (
    AgentExecutor,
    Executor,
    InMemoryCheckpointStorage,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    dotnet,
    executor,
    handler,
    response_handler,
)
from twinflow.testing import build_workflow, capture_spans, play, replay, replay_async
from twinflow.traces import Span, TraceError, scaffold


class Urgency(IntEnum):
    LOW = 1
    HIGH = 5


class Peril(Enum):
    FIRE = "fire"
    FLOOD = "flood"


class Claim(BaseModel):
    key: UUID
    amount: int
    urgency: Urgency
    perils: frozenset[Peril]
    lost_on: date
    deadline: timedelta
    note: str | None = None


@dataclass
class Receipt:
    amount: int
    reference: str


CLAIMS = [
    Claim(
        key=uuid4(),
        amount=amount,
        urgency=Urgency.HIGH,
        perils={*Peril},
        lost_on=date(2026, 1, 2),
        deadline=timedelta(2, 3),
    )
    for amount in (40, 700)
]


def claims(paid, *, excess=10, storage=None, pause=0):
    @executor
    async def deduct(amount: int, ctx: WorkflowContext[Never, int]) -> None:
        await ctx.yield_output(amount - excess)

    @executor
    async def receive(claim: Claim, ctx: WorkflowContext[int]) -> None:
        await asyncio.sleep(pause)
        await ctx.send_message(claim.amount * claim.urgency // 5 + len(claim.perils) + claim.deadline.days)

    class Review(Executor):
        @handler
        async def ask(self, amount: int, ctx: WorkflowContext[int]) -> None:
            if amount < 100:
                await ctx.send_message(amount)
            else:
                await ctx.request_info(amount, int)
                await ctx.request_info(amount // 2, int)

        @response_handler
        async def take(self, original_request: int, share: int, ctx: WorkflowContext[int]) -> None:
            await ctx.send_message(original_request * share)

    @executor
    async def pay(amount: int, ctx: WorkflowContext[int, Receipt]) -> None:
        paid.append(amount)
        await ctx.yield_output(Receipt(amount, uuid4().hex))

    net, review = WorkflowExecutor(WorkflowBuilder(start_executor=deduct).build(), "net"), Review("review")
    builder = WorkflowBuilder(start_executor=receive, checkpoint_storage=storage, output_from=[pay])
    return builder.add_chain([receive, net, review]).add_edge(review, pay, lambda amount: amount > 0).build()


async def record(workflow, inputs, answers=(), profile="python", **options):
    with capture_spans(profile, enable_sensitive_data=True, **options) as capture:
        built = workflow()
        for message in inputs:
            played = await play(built, message, answers)
            assert played.error is None
    return capture.spans


@pytest.fixture
async def spans():
    return await record(lambda: claims([]), CLAIMS, [2, 3])


@pytest.mark.parametrize("profile", ["python", "python-1.26", "dotnet", "dotnet-1.17"])
async def test_our_own_traces_replay_under_any_profile(profile):
    spans = await record(lambda: claims([]), CLAIMS, [2, 3], profile)
    result = await replay_async(spans, claims(paid := []), ignore=["Reference"])
    assert result.passed, str(result)
    assert paid == [34, 1388, 1041]
    assert list(map(str, result.unreached)) == ["The condition of the edge from 'review' to 'pay' was never false."]
    wrong = await replay_async(spans, claims([], excess=11), ignore=["Reference"])
    assert wrong.comparison.divergences[0].b.endswith("that is 33")


async def test_a_generated_value_differs_until_it_is_ignored(spans):
    first = (await replay_async(spans, claims([]))).comparison.divergences[0]
    assert (first.topic, first.path, first.session) == ("output", "reference", 1)
    assert str(CLAIMS[0].key) in first.input


async def test_a_stub_does_not_run_and_is_listed_as_unproven(spans):
    result = await replay_async(spans, claims(paid := [], excess=99), stub=["pay", "deduct"])
    assert result.passed, str(result)
    assert paid == []
    assert {str(part) for part in result.unreached if part.kind == "stub"} == {
        "The executor 'pay' was a stub.",
        "In 'net': The executor 'deduct' was a stub.",
    }


@pytest.mark.parametrize(("stub", "cause"), [("pya", "no executor 'pya' to stub"), ("net", "is a sub-workflow")])
async def test_a_stub_that_cannot_be_one_is_refused_before_anything_runs(spans, stub, cause):
    with pytest.raises(TraceError, match=cause):
        await replay_async(spans, claims(paid := []), stub=[stub])
    assert paid == []


async def test_the_workflows_own_store_is_left_alone(spans):
    workflow = claims([], storage=(storage := InMemoryCheckpointStorage()))
    assert await replay_async(spans, workflow, ignore=["reference"])
    assert await storage.list_checkpoints(workflow_name=workflow.name) == []
    await workflow.run(CLAIMS[0])
    assert await storage.list_checkpoints(workflow_name=workflow.name) != []


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"max_payload_length": 50}, "the input was cut"),
        ({"redact": lambda kind, value: 1 / 0}, "the input was redacted"),
        (
            {"redact": lambda kind, v: v.model_copy(update={"note": "[redacted]"}) if isinstance(v, Claim) else v},
            "note in the input was redacted",
        ),
        (
            {"redact": lambda kind, v: {**dict(v), "urgency": 2} if isinstance(v, Claim) else v},
            "cannot take its type: urgency is 2",
        ),
        (
            {"redact": lambda kind, v: [Receipt(34, "***")] if "Receipt" in repr(v) else v},
            "reference in an output of 'pay' was redacted",
        ),
    ],
)
async def test_a_value_that_is_not_whole_is_named_and_its_session_is_not_passed(options, reason):
    result = await replay_async(await record(lambda: claims([]), CLAIMS[:1], **options), claims([]))
    assert not result.passed
    assert result.comparison.divergences == ()
    assert reason in result.comparison.unchecked[0].reason
    assert "The executor 'receive' never ran." in str(result)


def test_a_trace_without_payloads_says_how_to_record_one():
    with pytest.raises(TraceError, match="EnableSensitiveData"):
        replay(real("dotnet-chain-named"), claims([]))


async def test_a_session_that_hangs_or_loops_is_stopped(spans):
    hung = await replay_async(spans, claims([], pause=60), timeout=0.02)
    assert [found.b for found in hung.comparison.divergences] == ["the session was stopped after 0.02 s"] * 2

    def counting(limit):
        step = dotnet.BindAsExecutor(lambda n: n + 1, "count", messageType=int, resultType=int)
        return dotnet.WorkflowBuilder(step).AddEdge(step, step, lambda n: n != limit).Build()

    assert "A loop has no way out" in str(
        [
            d.reason
            for d in (await replay_async(await record(lambda: counting(3), [0]), counting(-1))).comparison.divergences
        ]
    )


async def test_what_a_dotnet_port_yields_is_compared_though_no_span_holds_it():
    @executor(id="a")
    async def original(n: int, ctx: WorkflowContext[Never, int]) -> None:
        await ctx.yield_output(n + 1)

    def port(amount):
        async def add(n: int, context: dotnet.IWorkflowContext) -> None:
            if amount:
                await context.YieldOutputAsync(n + amount)

        step = dotnet.BindAsExecutor(add, "a", outputTypes=[int])
        return dotnet.WorkflowBuilder(step).WithOutputFrom(step).Build()

    spans = await record(lambda: WorkflowBuilder(start_executor=original).build(), [11])
    assert await replay_async(spans, port(1))
    assert "'a' gave an output that is 10001" in str(await replay_async(spans, port(9990)))
    unseen = await replay_async(await record(lambda: port(1), [11]), port(1))
    assert "What 'a' yields: .NET traces hold only return values." in str(unseen)
    silent = await replay_async(await record(lambda: port(1), [11]), port(0))
    assert [part.kind for part in (*unseen.unreached, *silent.unreached)] == ["output"]


async def test_an_agent_inside_a_handler_gives_its_recorded_reply_and_calls_nothing():
    def asking(agent, prompt="Sum up {}"):
        @executor(id="a")
        async def ask(n: int, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output((await agent.run(prompt.format(n))).text if agent else "short")

        return WorkflowBuilder(start_executor=ask).build()

    def chat(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    spans = await record(lambda: asking(None), [7])
    handle = next(span for span in spans if span.name == "executor.process a")
    told = {"gen_ai.input.messages": chat("user", "Sum up 7"), "gen_ai.output.messages": chat("assistant", "short")}
    call = Span(handle.trace_id, "1" * 16, handle.span_id, handle.start_ns, handle.end_ns, name="invoke_agent")
    call = evolve(call, attributes={"gen_ai.operation.name": "invoke_agent", **told})
    agent, run = Agent(object()), Agent.run  # A client like this would fail on any call.

    assert await replay_async([*spans, call], asking(agent))
    assert 'has as prompt[0] "Sum 7"' in str(await replay_async([*spans, call], asking(agent, "Sum {}")))
    (unchecked,) = (await replay_async(spans, asking(agent))).comparison.unchecked
    assert "no reply of the agent in 'a'" in unchecked.reason
    assert Agent.run is run


@pytest.mark.parametrize("api", ["dotnet", "python"])
def test_a_real_dotnet_recording_replays_on_either_api(api):
    spans, port = recorded("diamond-sensitive", "dotnet-1.17"), build_workflow(scenarios()["diamond-sensitive"], api)
    result = replay(spans, port)
    assert (result.passed, result.comparison.divergences, result.comparison.unseen_outputs) == (False, (), ("d",))
    assert str(result).startswith("The outputs of 'd' could not be checked.")
    assert replay(spans, port, allow_unseen=["d"])


async def test_a_chat_of_two_agents_replays_across_apis_and_shows_what_each_is_told():
    def agents():
        return [Agent(ScriptedClient(), name=name) for name in ("triage", "answer")]

    def port(context_mode=None):
        first, second = (AgentExecutor(agent, context_mode=context_mode) for agent in agents())
        return WorkflowBuilder(start_executor=first, output_from=[second]).add_edge(first, second).build()

    with capture_spans("dotnet-1.17", enable_sensitive_data=True) as capture:
        first, second = agents()
        original = dotnet.WorkflowBuilder(first).AddEdge(first, second).WithOutputFrom(second).Build()
        async with dotnet.InProcessExecution.RunAsync(original, Message("user", ["help"])) as run:
            await run.ResumeAsync([Message("user", ["more"]), dotnet.TurnToken()])

    result = await replay_async(capture.spans, port)
    assert result.passed, str(result)
    assert "'answer' was given a turn whose prompt[0]" in str(await replay_async(capture.spans, port("last_agent")))


@pytest.mark.parametrize("api", ["dotnet", "python"])
async def test_the_draft_of_a_sub_workflow_that_asks_replays(api, monkeypatch):
    def original():
        def step(id, takes, function):
            return dotnet.BindAsExecutor(function, id, messageType=takes, resultType=object)

        inner, outer = (dotnet.RequestPort.Create(Receipt, bool, id) for id in ("inner", "outer"))
        check, judge = step("check", Receipt, lambda receipt: receipt), step("judge", bool, lambda answer: f"{answer}")
        child = dotnet.WorkflowBuilder(check).AddChain(check, [inner, judge]).WithOutputFrom(judge).Build()
        host, tell = child.BindAsExecutor("host"), step("tell", str, lambda text: text.upper())
        builder = dotnet.WorkflowBuilder(host).AddEdge(host, outer).AddEdge(outer, host).AddEdge(host, tell)
        return builder.WithOutputFrom(tell).Build()

    spans = await record(original, [Receipt(3, "r")], [True], "dotnet-1.17")
    monkeypatch.setitem(sys.modules, "draft", draft := ModuleType("draft"))
    exec(scaffold(spans, api), vars(draft))
    result = await replay_async(spans, draft.build, stub=["check", "judge", "tell"])
    assert result.passed, str(result)
