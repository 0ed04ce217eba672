"""A wrong port never passes and a right one never fails. Where the traces cannot tell, the session is not checked."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Never

import pydantic
import pytest
from agent_framework import Agent, tool
from attrs import evolve

from docs.examples.loans import loans
from tests.orchestrations.teams import OPTIONS
from tests.orchestrations.test_everywhere import builder_of, run
from tests.testing.test_replay_loans import EXAMPLE
from tests.testing.test_replay_mistakes import chain_of, giving, in_csharp, record, returning
from twinflow import Executor, WorkflowBuilder, WorkflowContext, dotnet, executor, handler, response_handler
from twinflow.checkpoints import InMemoryCheckpointStorage
from twinflow.testing import capture_spans, replay, replay_async, scripted_agent, scripted_manager
from twinflow.traces import diff, explain, extract_facts, read_spans
from twinflow.traces._status._agents import hosts_agent
from twinflow.traces._status._states import Survey


def verdict(comparison):
    return "alike" if comparison.alike else "differs" if comparison.divergences else "not checked"


async def judged(recorded, live, **options):
    spans = await in_csharp(lambda n: recorded, 1)
    return verdict((await replay_async(spans, giving(lambda n: live), **options)).comparison)


@dataclass
class Line:
    qty: int
    price: int = 3

    @property
    def total(self):
        return self.qty * self.price

    @property
    def unrecorded(self):
        raise SystemExit


class Order(pydantic.BaseModel):
    id: str = pydantic.Field(alias="OrderNumber")

    @pydantic.computed_field
    @property
    def size(self) -> int:
        return len(self.id)


@pytest.mark.parametrize(
    ("recorded", "live", "expected"),
    [
        ({"SKU-1": None, "SKU-2": 5}, {"SKU-2": 5}, "differs"),
        ({"SKU-2": 5}, {"SKU-1": None, "SKU-2": 5}, "differs"),
        ({"nuts": None}, {}, "differs"),
        ({}, {"nuts": None}, "not checked"),
        ({"Qty": 2, "Price": 3, "Note": None}, Line(2), "differs"),
        ({"Qty": 2}, Line(2, None), "alike"),
        ("2026-03-01T00:30:00.000Z", datetime(2026, 3, 1, 0, 30, tzinfo=UTC), "not checked"),
        ("2026-03-01T00:30:00.000Z", "2026-03-01T00:30:00Z", "differs"),
        ({"Name": "a", "Count": 1}, {"name": "a", "count": 1}, "not checked"),
        ("2026-03-01T00:30:00+01:00", datetime(2026, 2, 28, 23, 30, tzinfo=UTC), "alike"),
        ("2026-03-01T00:30:00+01:00", "2026-02-28T23:30:00+00:00", "not checked"),
        ("01:00:00", "1:00:00", "not checked"),
        ({"Qty": 2, "Price": 3, "Total": 6}, Line(2), "alike"),
        ({"Qty": 2, "Price": 3, "Total": 7}, Line(2), "differs"),
        ({"OrderNumber": "ab", "Size": 2}, Order(OrderNumber="ab"), "alike"),
        ({"OrderNumber": "ac", "Size": 2}, Order(OrderNumber="ab"), "differs"),
        (Decimal("0.0000033333333333333333333333"), Decimal(1) / 300000, "alike"),
        (Decimal("0.0033333333333333333333333000"), Decimal(1) / 300000 * 1000, "alike"),
        (Decimal("0.0000033333333333333333333333"), Decimal("0.00000333333333"), "differs"),
        (Decimal("0.0000033333333333333333333333"), Decimal(1) / 300001, "differs"),
    ],
)
async def test_a_value_is_judged_as_far_as_the_trace_can_tell(recorded, live, expected):
    assert await judged(recorded, live) == expected


async def test_an_input_with_an_alias_and_a_computed_property_is_read():
    spans = await in_csharp(lambda order: order["Size"], {"OrderNumber": "ab", "Size": 2})
    assert await replay_async(spans, giving(lambda order: order.size, Order))


async def test_an_enum_with_no_source_needs_its_numbers():
    risk, names = Enum("Risk", "LOW HIGH"), {"Risk": ["Low", "High"]}
    assert [await judged({"Risk": 1}, {"Risk": member}) for member in risk] == ["not checked"] * 2
    assert [await judged({"Risk": 1}, {"Risk": member}, enums=names) for member in risk] == ["differs", "alike"]
    result = await replay_async(await in_csharp(lambda n: n, 1), giving(lambda member: member, risk))
    assert "whether Risk counts from 0 or 1" in result.comparison.unchecked[0].reason


@cache
def referred_loan():
    """The build, and the spans of a session with a join, an agent and a port, in the order of their ends."""
    spans = sorted(read_spans(EXAMPLE / "traces"), key=lambda span: span.end_ns)
    own = [span for span in spans if span.trace_id == spans[-1].trace_id]
    first = extract_facts(spans).sessions[0].runs[0].trace_id
    return [span for span in spans if span.name == "workflow.build"], [s for s in spans if s.trace_id == first], own


def test_a_session_that_lost_spans_neither_differs_nor_passes_in_part():
    build, other, own = referred_loan()
    whole = [*build, *other, *own]
    for place, span in enumerate(own):
        lost = [*build, *other, *own[:place], *own[place + 1 :]]
        assert verdict(diff(lost, whole)) != "differs", span.name
        assert len(extract_facts(lost).sessions) == 2, span.name
    workflow = loans.build()
    for place in range(4, len(own) - 8, 11):
        for part in ([*build, *other, *own[:place]], [*other, *own[place:]]):
            assert verdict(replay(part, workflow).comparison) == "not checked", place


def test_a_stub_of_the_executor_that_asks_is_not_checked():
    build, _, own = referred_loan()
    result = replay([*build, *own], loans.build, stub=["underwriter"])
    assert (verdict(result.comparison), "Do not stub it" in str(result)) == ("not checked", True)


def test_an_agent_that_lacks_a_tool_which_it_called_differs(monkeypatch):
    build, _, own = referred_loan()
    monkeypatch.setattr(loans, "verify_employer", tool(lambda: "", name="other"))
    assert "called the tool 'verify_employer'" in str(replay([*build, *own], loans.build))


async def test_tools_are_named_as_unproven_whether_or_not_they_were_called():
    def build():
        tools = [tool(lambda: "Found.", name=name) for name in ("look", "spare")]
        return chain_of("python", scripted_agent("bot", {"calls": [("look", {})]}, "Hi.", tools=tools))

    result = await replay_async(await record(build, "go"), build)
    assert (result.passed, result.unrun_tools) == (True, (("bot", "look"), ("bot", "spare")))
    assert "Still unproven:\n  - The tool 'look' of the agent in 'bot' never ran" in str(result)


async def test_instructions_that_no_span_holds_are_named():
    spans = await record(lambda: chain_of("python", scripted_agent("bot", "Hi.")), "go")
    result = await replay_async(spans, chain_of("python", Agent(object(), "Changed.", name="bot")))
    assert result.comparison.not_compared[0].startswith("The instructions of the agent in 'bot'")


async def test_calls_of_one_handler_get_their_replies_by_their_prompts():
    def build(order, agent):
        @executor
        async def ask(n: int, ctx: WorkflowContext[Never, list[str]]) -> None:
            replies = {word: (await agent.run(word)).text for word in order}
            await ctx.yield_output([replies["a"], replies["b"]])

        return WorkflowBuilder(start_executor=ask).build()

    spans = await record(lambda: build("ab", scripted_agent("bot", "A", "B")), 1)
    (handling,) = (span for span in spans if span.name.startswith("executor.process"))
    for number, word in enumerate("ab", 1):
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "bot"}
        for key, role, text in (("input", "user", word), ("output", "assistant", word.upper())):
            attributes[f"gen_ai.{key}.messages"] = (
                f'[{{"role":"{role}","parts":[{{"type":"text","content":"{text}"}}]}}]'
            )
        ids = {"span_id": f"{number:016x}", "parent_id": handling.span_id}
        spans = [*spans, evolve(handling, name="invoke_agent bot", attributes=attributes, **ids)]
    result = await replay_async(spans, build("ba", Agent(object(), name="bot")))
    assert result.passed, str(result)


async def test_approvals_that_are_answered_in_the_watch_loop_replay():
    async def split(n: int, context: dotnet.IWorkflowContext) -> None:
        for line in range(n):
            await context.SendMessageAsync(f"line {line}")

    def build():
        start, port = (
            dotnet.BindAsExecutor(split, "split", sentMessageTypes=[str]),
            dotnet.RequestPort.Create(str, str, "ask"),
        )
        end = dotnet.BindAsExecutor(lambda text: text.upper(), "end", messageType=str, resultType=str)
        return dotnet.WorkflowBuilder(start).AddEdge(start, port).AddEdge(port, end).WithOutputFrom(end).Build()

    with capture_spans("dotnet", enable_sensitive_data=True) as capture:
        async with dotnet.InProcessExecution.RunStreamingAsync(build(), 3) as streaming:
            async for event in streaming.WatchStreamAsync():
                if isinstance(event, dotnet.RequestInfoEvent):
                    await streaming.SendResponseAsync(event.Request.CreateResponse(event.Request.Data))
    result = await replay_async(capture.spans, build)
    assert result.passed, str(result)


def dividing(dividend, outages=()):
    @executor
    async def take(n: int, ctx: WorkflowContext[int]) -> None:
        await ctx.send_message(n)

    @executor
    async def divide(n: int, ctx: WorkflowContext[Never, int]) -> None:
        if outages and outages.pop():
            raise ConnectionError
        await ctx.yield_output(dividend // n)

    return WorkflowBuilder(start_executor=take).add_edge(take, divide).build()


async def test_a_session_goes_on_after_a_failed_run():
    with capture_spans(enable_sensitive_data=True) as capture:
        session = dividing(10).session("chat")
        for attempt in (lambda: session.run(0), session.resume):
            with pytest.raises(ZeroDivisionError):
                await attempt()
        await session.run(5)
    assert [verdict((await replay_async(capture.spans, dividing(n))).comparison) for n in (10, 20)] == [
        "alike",
        "differs",
    ]


async def test_a_dotnet_port_of_a_session_that_went_on_after_a_failure_is_not_checked():
    with capture_spans(enable_sensitive_data=True) as capture:
        session = giving(lambda n: 10 // n).session("chat")
        with pytest.raises(ZeroDivisionError):
            await session.run(0)
        await session.run(5)
    assert verdict((await replay_async(capture.spans, returning(lambda n: 10 // n))).comparison) == "not checked"


async def test_an_outage_that_a_resume_got_past_is_no_difference():
    with capture_spans(enable_sensitive_data=True) as capture:
        session = dividing(10, [True]).session("chat")
        with pytest.raises(ConnectionError):
            await session.run(5)
        await session.resume()
    assert verdict((await replay_async(capture.spans, dividing(10))).comparison) == "not checked"
    assert await replay_async(capture.spans, dividing(10, [True]))


def asking(store=None, **options):
    class Ask(Executor):
        @handler
        async def ask(self, n: int, ctx: WorkflowContext) -> None:
            await ctx.request_info(n, bool, **options)

        @response_handler
        async def take(self, original_request: int, answer: bool, ctx: WorkflowContext[Never, bool]) -> None:
            await ctx.yield_output(answer)

    return WorkflowBuilder(start_executor=Ask("ask"), name="asking", checkpoint_storage=store).build()


async def test_a_default_is_not_called_a_persons_answer():
    with capture_spans() as capture:
        session = asking(timeout=0.001, default=False).session()
        await session.run(1)
        await asyncio.sleep(0.01)
        await session.resume()
    story = str(explain(capture.spans))
    assert ("Nobody answered 'ask' by the deadline" in story, "person" in story) == (True, False)


@pytest.mark.parametrize("how", ["in memory", "stored", "by another process", "dotnet"])
async def test_a_session_that_was_ended_no_longer_waits(how):
    def build():
        if how != "dotnet":
            return asking(store)
        return dotnet.WorkflowBuilder(dotnet.RequestPort.Create(int, bool, "ask")).Build()

    store = None if how == "in memory" else InMemoryCheckpointStorage()
    with capture_spans(enable_sensitive_data=True) as capture:
        if how == "dotnet":
            await (await dotnet.InProcessExecution.RunAsync(build(), 1)).EndAsync()
        else:
            await (session := build().session("order")).run(1)
            await (build().session("order") if how == "by another process" else session).end()
            await session.end()
    assert [run.outcome for run in capture.facts.runs] == ["waiting", "cancelled"]
    assert [account.outcome for account in explain(capture.spans).accounts] == ["cancelled"]
    result = await replay_async(capture.spans, build)
    assert result.passed, str(result)


@pytest.mark.parametrize(("api", "profile"), [("python", "python"), ("dotnet", "python"), ("dotnet", "dotnet")])
@pytest.mark.parametrize("pattern", OPTIONS)
async def test_a_teams_members_are_known_for_agents_and_it_never_differs_from_itself(pattern, api, profile):
    def build():
        replies = {"first": {"text": "One.", "handoff": "second" if pattern == "handoff" else None}, "second": "Two."}
        team = [scripted_agent(name, reply) for name, reply in replies.items()]
        builder = builder_of(pattern, api, *team, scripted_manager("first", "second"))
        return builder.build() if api == "python" else builder.Build()

    with capture_spans(profile, enable_sensitive_data=True) as capture:
        await run(build(), "Go.")
    (status,) = Survey(capture.spans).statuses
    members = [own[0] for name, own in status.scopes[0].handlings.items() if name.startswith(("first", "second"))]
    assert [hosts_agent(handling) for handling in members] == [True, True]
    result = await replay_async(capture.spans, build())
    assert not result.comparison.divergences, str(result)
    assert result.unrun_tools == ()
