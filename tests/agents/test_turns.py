"""One turn of an agent, across pauses and failures."""

import agent_framework
import pytest
from agent_framework import AgentResponse, Content, Message, tool

import twinflow
from tests.agents.scripted import calling, scripted_agent
from tests.agents.test_python_agents import pay
from twinflow import AgentExecutor, Retry, WorkflowBuilder


def flaky_payer(ran, raises=False):
    failures = [ConnectionError()]

    @tool(approval_mode="always_require")
    def charge() -> str:
        ran.append("charged")
        if raises:
            raise TimeoutError
        return "done"

    def reply(messages):
        if messages[-1].role == "tool" and failures:
            raise failures.pop()
        return calling("charge")(messages)

    return scripted_agent(reply=reply, model="m", tools=[charge])


def answer(request, approves=True):
    return {request.request_id: request.data.to_function_approval_response(approves)}


@pytest.mark.parametrize("raises", [False, True])
async def test_a_policys_retry_does_not_repeat_an_approved_tool(raises):
    builder = WorkflowBuilder(start_executor=flaky_payer(ran := [], raises))
    workflow = builder.with_policy(retry=Retry(attempts=2, delay=0)).build()
    [request] = (await workflow.run("go")).get_request_info_events()
    result = await workflow.run(responses=answer(request))
    assert (ran, result.outcome, result.session_usage.input_tokens) == (["charged"], "completed", 20)


async def test_an_approval_that_was_acted_on_cannot_be_taken_back():
    workflow = WorkflowBuilder(start_executor=flaky_payer(ran := [])).build()
    [request] = (await workflow.run("go")).get_request_info_events()
    with pytest.raises(ConnectionError):
        await workflow.run(responses=answer(request))
    with pytest.raises(twinflow.AlreadyAnsweredError):
        await workflow.run(responses=answer(request, approves=False))
    assert ((await workflow.run(responses=answer(request))).get_outputs()[0].text, ran) == ("got done", ["charged"])


async def test_a_filter_that_parts_a_result_from_its_call_loses_the_result():
    checker = scripted_agent("checker")
    last_two = AgentExecutor(checker, context_mode="custom", context_filter=lambda messages: messages[-2:])
    payer = scripted_agent(reply=calling("pay"), tools=[pay])
    workflow = WorkflowBuilder(start_executor=payer).add_edge(payer, last_two).build()
    await workflow.run(responses=answer(*(await workflow.run("go")).get_request_info_events()))
    assert [message.text for message in checker.client.calls[0]] == ["got paid"]


async def test_a_user_may_say_the_same_thing_again():
    agent, yes = scripted_agent(reply=lambda _: "yes"), Message("user", ["yes"])
    session = WorkflowBuilder(start_executor=agent).build().session()
    for message in yes, [yes, yes]:
        await session.run(message)
    assert [message.role for message in agent.client.calls[-1]] == ["user", "assistant", "user", "user"]


class Forgetful(agent_framework.BaseAgent):
    """It keeps no history, and takes no more arguments than it must."""

    def __init__(self, *replies):
        super().__init__(name="forgetful")
        self.replies, self.prompts = list(replies), []

    async def run(self, messages, *, stream=False, session=None):
        self.prompts.append(messages)
        return AgentResponse(messages=[Message("assistant", self.replies.pop(0) if self.replies else ["ok"])])


async def test_an_agent_with_no_history_is_given_the_whole_conversation():
    first, second = Forgetful(), scripted_agent()
    builder = WorkflowBuilder(start_executor=first).add_edge(first, second)
    await builder.add_edge(second, first, lambda _: len(first.prompts) < 3).build().run("go", client_kwargs={"a": 1})
    assert list(map(len, first.prompts)) == [1, 3, 5]


@pytest.mark.parametrize("cancels", [False, True])
async def test_a_computer_call_has_a_tools_result_or_is_left_out(cancels):
    agent = Forgetful([Content("computer_tool_call", id="r", call_id="c", user_input_request=True)])
    workflow = WorkflowBuilder(start_executor=agent).build()
    await workflow.run("go")
    if cancels:
        await workflow.cancel_pending_requests(["r"])
    else:
        await workflow.run(responses={"r": Content("computer_tool_result", call_id="c")})
    told = [(message.role, content.type) for message in agent.prompts[-1] for content in message.contents]
    assert told == ([("user", "text"), ("user", "text")] if cancels else [("tool", "computer_tool_result")])


@pytest.mark.filterwarnings("ignore:.*experimental")
@pytest.mark.parametrize("with_a_tool", [False, True])
async def test_a_cancelled_computer_call_leaves_the_rest_of_the_history(with_a_tool):
    def reply(messages):
        calls = [Content.from_computer_tool_call(id="r", call_id="c", actions=[{"type": "screenshot"}])]
        calls += [Content.from_function_call("d", "look", arguments="{}")] * with_a_tool
        return calls if messages[-1].text == "click" else f"reply {len(agent.client.calls)}"

    agent = scripted_agent(reply=reply, tools=[tool(lambda: "seen", name="look")])
    session = WorkflowBuilder(start_executor=agent).build().session()
    await session.run("hello")
    await session.cancel_pending_requests(
        [e.request_id for e in (await session.run("click")).get_request_info_events()]
    )
    await session.run("bye")
    heard = [content.text or content.type for message in agent.client.calls[-1] for content in message.contents]
    looked = ["function_call", "function_result"] * with_a_tool
    assert heard == ["hello", "reply 1", "click", *looked, "The request was cancelled.", "reply 3", "bye"]
