"""Ports that are wrong in ways that are easily passed, and right in ways that are easily faulted."""

import asyncio
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, Flag, IntEnum, auto
from pathlib import Path
from typing import Any, Never

import pytest
from agent_framework import Agent, tool
from attrs import evolve

from tests.agents.scripted import calling, scripted_agent
from twinflow import (
    AgentExecutor,
    Executor,
    Retry,
    WorkflowBuilder,
    WorkflowContext,
    dotnet,
    executor,
    handler,
    response_handler,
    testing,
)
from twinflow.testing import ParityError, assert_alike, capture_spans, play, replay_async
from twinflow.traces import diff


class Size(Enum):
    SMALL = auto()
    LARGE = auto()


class Rank(IntEnum):
    LOW = 1
    HIGH = 2


class Colour(Enum):
    RED = "r"
    BLUE = "b"


class Access(Flag):
    READ = auto()
    WRITE = auto()


@dataclass
class Parcel:
    size: Size
    rank: Rank


def giving(function, takes=Any):
    async def step(message, ctx):
        await ctx.yield_output(function(message))

    step.__annotations__ = {"message": takes, "ctx": WorkflowContext[Never, Any]}
    return WorkflowBuilder(start_executor=executor(step, id="a")).build()


def returning(function):
    step = dotnet.BindAsExecutor(function, "a", messageType=object, resultType=object)
    return dotnet.WorkflowBuilder(step).WithOutputFrom(step).Build()


async def record(build, *inputs, answers=(), profile="python"):
    with capture_spans(profile, enable_sensitive_data=True) as capture:
        workflow = build()
        for message in inputs:
            await play(workflow, message, answers)
    return capture.spans


async def in_csharp(function, *inputs):
    """Without what only twinflow adds, the spans are those of real .NET."""
    spans = await record(lambda: returning(function), *inputs, profile="dotnet-1.17")

    def is_real(span, key):
        return not key.startswith("twinflow.") and (span.name, key) != ("message.send", "message.type")

    return [evolve(s, links=(), attributes={k: v for k, v in s.attributes.items() if is_real(s, k)}) for s in spans]


async def test_auto_counts_from_0_for_csharp_and_written_numbers_stay():
    def original(parcel):
        return {"IsLarge": parcel["Size"] == 1, "IsHigh": parcel["Rank"] == 2, "Next": 1 - parcel["Size"]}

    def port(parcel):
        other = Size.SMALL if parcel.size is Size.LARGE else Size.LARGE
        return {"is_large": parcel.size is Size.LARGE, "is_high": parcel.rank is Rank.HIGH, "next": other}

    spans = await in_csharp(original, {"Size": 0, "Rank": 1}, {"Size": 1, "Rank": 2})
    result = await replay_async(spans, giving(port, Parcel), fields=["IsLarge"])
    assert result.passed, str(result)
    wrong = await replay_async(spans, giving(lambda parcel: port(parcel) | {"next": Size.SMALL}, Parcel))
    assert [found.path for found in wrong.comparison.divergences] == ["Next"]
    own = await record(lambda: giving(port, Parcel), Parcel(Size.SMALL, Rank.LOW), Parcel(Size.LARGE, Rank.HIGH))
    assert await replay_async(own, giving(port, Parcel))


async def test_the_users_order_of_an_enum_holds_for_inputs_too():
    spans = await in_csharp(lambda parcel: parcel["Size"] == 0, {"Size": 0, "Rank": 1})
    port = giving(lambda parcel: parcel.size is Size.LARGE, Parcel)
    assert not await replay_async(spans, port)
    assert await replay_async(spans, port, enums={"Size": ["Large", "Small"]})


@pytest.mark.parametrize(
    ("recorded", "right", "wrong"),
    [
        ({"Colour": 1}, {"Colour": Colour.BLUE}, {"Colour": Colour.RED}),
        ({"Colour": 1}, {"Colour": Colour.BLUE}, {"Colour": "b"}),
        ({"Rank": "High"}, {"Rank": Rank.HIGH}, {"Rank": Rank.LOW}),
        ({"Large": 3}, {Size.LARGE: 3}, {Size.SMALL: 3}),
        (3, Access.READ | Access.WRITE, Access.READ),
        ([1, 0], {Colour.RED, Colour.BLUE}, {Colour.RED}),
        ([Decimal("10.0"), 9, 1], {1, 9, 10}, [1, 9, 10]),
    ],
)
async def test_enums_and_sets_are_known_wherever_they_are(recorded, right, wrong):
    spans = await in_csharp(lambda n: recorded, 1)
    result = await replay_async(spans, giving(lambda n: right))
    assert result.passed, str(result)
    assert not await replay_async(spans, giving(lambda n: wrong))


@pytest.mark.parametrize(("one", "other"), [({"total": 5}, {"total": "unknown"}), (Rank.LOW, Size.SMALL)])
def test_assert_alike_takes_no_number_for_a_name_and_no_member_for_another(one, other):
    with pytest.raises(ParityError):
        assert_alike(returning(lambda n: one), giving(lambda n: other), inputs=[1])


def test_assert_alike_compares_what_was_given_before_both_failed():
    async def original(n: int, context: dotnet.IWorkflowContext) -> None:
        await context.YieldOutputAsync(n + 1)
        if n:
            raise ValueError

    def port(more):
        @executor(id="a")
        async def step(n: int, ctx: WorkflowContext[Never, int]) -> None:
            await ctx.yield_output(n + (more if n else 1))
            if n:
                raise ValueError

        return WorkflowBuilder(start_executor=step).build()

    step = dotnet.BindAsExecutor(original, "a", outputTypes=[int])
    workflow = dotnet.WorkflowBuilder(step).WithOutputFrom(step).Build()
    assert assert_alike(workflow, port(1), inputs=[0, 11]).failures == 1
    with pytest.raises(ParityError, match="10001"):
        assert_alike(workflow, port(9990), inputs=[0, 11])


def raising(error):
    def fail(message):
        raise error

    return giving(fail)


@pytest.mark.parametrize(
    ("recorded", "live", "passes"),
    [
        (ValueError("a"), ValueError("b"), True),
        (ValueError(), KeyError(), False),
        (dotnet.InvalidOperationException("a"), ValueError(), True),
        (dotnet.InvalidOperationException("a"), NotImplementedError(), False),
    ],
)
async def test_a_port_that_fails_in_another_way_does_not_pass(recorded, live, passes):
    spans = await record(lambda: raising(recorded), 1)
    assert (await replay_async(spans, raising(live))).passed is passes


async def test_a_message_of_another_class_with_the_same_fields_does_not_pass():
    @dataclass
    class Approved:
        id: int

    @dataclass
    class Refused:
        id: int

    @dataclass
    class Accepted:
        id: int

    def build(good):
        @executor
        async def judge(n: int, ctx: WorkflowContext[Any]) -> None:
            await ctx.send_message((good if n else Refused)(n))

        @executor
        async def notify(verdict: Any, ctx: WorkflowContext) -> None: ...

        return WorkflowBuilder(start_executor=judge).add_edge(judge, notify).build()

    spans = await record(lambda: build(Approved), 0, 1)
    assert await replay_async(spans, build(Accepted))
    assert not await replay_async(spans, build(Refused))


def paying(charged, outages):
    async def charge(cents):
        charged.append(cents)
        return f"receipt {cents}"

    class Pay(Executor):
        def __init__(self):
            super().__init__("pay")
            self.paid = []

        @handler
        async def pay(self, cents: int, ctx: WorkflowContext[Never, list[str]]) -> None:
            self.paid.append(await ctx.step("charge", charge, cents))
            if cents < 0 or (outages and outages.pop()):
                raise ConnectionError
            await ctx.yield_output(self.paid)

    return WorkflowBuilder(start_executor=Pay()).with_policy(timeout=30, retry=Retry(attempts=3, delay=0)).build()


@pytest.mark.parametrize("profile", ["python", "dotnet-1.17"])
async def test_retries_steps_and_the_fields_of_each_session_replay(profile):
    spans = await record(lambda: paying([], [True, True]), 5, -1, 7, profile=profile)
    for outages in ([], [True]):
        result = await replay_async(spans, paying(charged := [], outages))
        assert result.passed, str(result)
        assert charged == [5, -1, 7]
    result = await replay_async(spans, paying(charged := [], []), stub=["pay"])
    assert (result.passed, charged) == (True, []), str(result)


async def test_the_default_of_a_request_that_ran_out_of_time_replays():
    seconds = 0.001

    class Ask(Executor):
        @handler
        async def ask(self, n: int, ctx: WorkflowContext) -> None:
            await ctx.request_info(n, bool, timeout=seconds, default=False)

        @response_handler
        async def take(self, original_request: int, answer: bool, ctx: WorkflowContext[Never, bool]) -> None:
            await ctx.yield_output(answer)

    def build():
        return WorkflowBuilder(start_executor=Ask("ask")).build()

    with capture_spans(enable_sensitive_data=True) as capture:
        session = build().session()
        await session.run(1)
        await asyncio.sleep(0.01)
        await session.resume()
    seconds = 60
    result = await replay_async(capture.spans, build)
    assert result.passed, str(result)


def refund_tool(ran, mode="always_require"):
    @tool(approval_mode=mode)
    def refund() -> str:
        """Pays an order back."""
        ran.append("refund")
        return "ok"

    return refund


def chain_of(api, *agents):
    if api == "dotnet":
        first, *rest = (dotnet.BindAsExecutor(agent) for agent in agents)
        builder = dotnet.WorkflowBuilder(first)
        return (builder.AddChain(first, rest).WithOutputFrom(*rest) if rest else builder.WithOutputFrom(first)).Build()
    first, *rest = map(AgentExecutor, agents)
    builder = WorkflowBuilder(start_executor=first, output_from=rest or [first])
    return (builder.add_chain([first, *rest]) if rest else builder).build()


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("port", ["dotnet", "python"])
@pytest.mark.parametrize("api", ["dotnet", "python"])
async def test_an_agents_approvals_replay_and_no_tool_runs(api, port, approved):
    with capture_spans(api, enable_sensitive_data=True) as capture:
        workflow = chain_of(api, scripted_agent(reply=calling("refund"), tools=[refund_tool([])]))
        if api == "python":
            (asked,) = (await (session := workflow.session()).run("go")).get_request_info_events()
            await session.run(responses={asked.request_id: asked.data.to_function_approval_response(approved)})
        else:
            async with dotnet.InProcessExecution.RunAsync(workflow, "go") as run:
                (asked,) = (event.Request for event in run.NewEvents if isinstance(event, dotnet.RequestInfoEvent))
                await run.ResumeAsync([asked.CreateResponse(asked.Data.to_function_approval_response(approved))])

    def build(mode):
        return chain_of(port, Agent(object(), name="bot", tools=[refund_tool(ran, mode)]))

    ran = []
    result = await replay_async(capture.spans, build("always_require"))
    assert (result.passed, ran) == (True, []), str(result)
    assert "the tool 'refund' of the agent in 'bot' needs none" in str(
        await replay_async(capture.spans, build("never_require"))
    )


@pytest.mark.parametrize("api", ["dotnet", "python"])
async def test_an_approval_in_real_dotnet_replays(api):
    """The spans are a recording of .NET 1.17 that had no payloads. Those were modelled on its classes."""
    trace = Path(__file__).with_name("approval.modelled.jsonl")
    agents = [Agent(object(), name=f"{name}_{name}", tools=[refund_tool([])]) for name in ("ann", "payer", "bob")]
    result = await replay_async(trace, chain_of(api, *agents))
    assert result.passed, str(result)


@pytest.mark.parametrize("name", ["Loan writer", None])
async def test_diff_pairs_an_agent_with_a_generated_id_under_either_profile(name):
    def build(reply="Yes."):
        return WorkflowBuilder(start_executor=Agent(testing.scripted_agent("a", reply).client, name=name)).build()

    plain, spelled = [await record(build, "Well?", profile=profile) for profile in ("python", "dotnet")]
    for result in (diff(plain, spelled), diff(spelled, plain)):
        assert result.behaved_alike, str(result)
    assert diff(plain, await record(lambda: build("No."), "Well?", profile="dotnet")).divergences
