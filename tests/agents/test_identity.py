"""Which messages are the same, and whose history is whose."""

import agent_framework
import pytest
from agent_framework import Content, Message, tool

import twinflow
from tests.agents.scripted import calling, scripted_agent
from tests.agents.test_python_agents import pay
from twinflow import (
    AgentExecutor,
    AgentExecutorRequest,
    AgentExecutorResponse,
    WorkflowBuilder,
    WorkflowContext,
)


def heard_last(agent):
    return [message.text for message in agent.client.calls[-1]]


def says(name, **arguments):
    return scripted_agent(name, lambda messages: f"{name} {len(messages)}", **arguments)


def relay(id):
    async def pass_on(text: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(text)

    return twinflow.FunctionExecutor(pass_on, id)


def approved(result):
    return {e.request_id: e.data.to_function_approval_response(True) for e in result.get_request_info_events()}


@pytest.mark.filterwarnings("ignore:.*experimental")
async def test_sessions_from_one_seed_share_no_history_that_is_kept_by_id(tmp_path):
    agent = says("a", context_providers=[agent_framework.FileHistoryProvider(tmp_path)])
    await agent.run("seed", session=(seed := agent.create_session()))
    workflow = WorkflowBuilder(start_executor=AgentExecutor(agent, session=seed)).build()
    for text in "a secret", "hello":
        await workflow.run(text)
    assert heard_last(agent) == ["seed", "a 1", "hello"]
    with pytest.raises(ValueError, match="every run would write into it"):
        AgentExecutor(agent, session=agent.get_session("conv_1"))


@pytest.mark.parametrize("joins", [False, True])
async def test_an_uneven_diamond_says_the_question_once(joins):
    start, extra, a, b, c = relay("start"), relay("extra"), says("a"), says("b"), says("c")
    builder = WorkflowBuilder(start_executor=start).add_edge(start, a).add_chain([start, extra, b])
    await (builder.add_fan_in_edges([a, b], c) if joins else builder.add_edge(a, c).add_edge(b, c)).build().run("Q")
    assert [text for text in heard_last(c) if not text.startswith("c")] == ["Q", "a 1", "b 1"]


@pytest.mark.parametrize("keeps_ids", [False, True])
async def test_a_coordinator_may_send_its_whole_history_each_time(keeps_ids):
    class Boss(twinflow.Executor):
        history = ()

        @twinflow.handler
        async def ask(self, given: str | AgentExecutorResponse, ctx: WorkflowContext[AgentExecutorRequest]) -> None:
            said = [] if isinstance(given, str) else given.agent_response.messages
            self.history += (*(m if keeps_ids else Message(m.role, [m.text]) for m in said), Message("user", ["more"]))
            if len(self.history) < 7:
                await ctx.send_message(AgentExecutorRequest(list(self.history)))

    agent, boss = says("a"), Boss("boss")
    await WorkflowBuilder(start_executor=boss).add_edge(boss, agent).add_edge(agent, boss).build().run("go")
    assert list(map(len, agent.client.calls)) == [1, 3, 5]


async def test_a_message_with_the_same_id_and_another_picture_is_new():
    session = WorkflowBuilder(start_executor=(agent := says("a"))).build().session()
    for data in b"1", b"2":
        await session.run(Message("user", ["This?", Content.from_data(data, "image/png")], message_id="m"))
    assert heard_last(agent) == ["This?", "a 1", "This?"]


async def test_each_message_during_a_pause_gets_its_own_turn():
    agent = scripted_agent(reply=calling("pay"), tools=[pay])
    session = WorkflowBuilder(start_executor=agent).build().session()
    answers = approved(await session.run("one"))
    for text in "two", "three":
        await session.run(text)
    assert len((await session.run(responses=answers)).get_outputs()) == 3


async def test_what_an_approved_tool_wrote_to_the_session_survives_a_retry():
    failures, seen = [ConnectionError()], []

    @tool(approval_mode="always_require")
    def charge(ctx: agent_framework.FunctionInvocationContext) -> str:
        ctx.session.state["receipt"] = "R1"
        return "done"

    class Look(agent_framework.ContextProvider):
        async def after_run(self, *, session, **_):
            seen.append(session.state.get("receipt"))

    def reply(messages):
        if messages[-1].role == "tool" and failures:
            raise failures.pop()
        return calling("charge")(messages)

    agent = scripted_agent(reply=reply, tools=[charge], context_providers=[Look("look")])
    workflow = WorkflowBuilder(start_executor=agent).build()
    answers = approved(await workflow.run("go"))
    with pytest.raises(ConnectionError):
        await workflow.run(responses=answers)
    await workflow.run(responses=answers)
    assert seen == [None, "R1"]
