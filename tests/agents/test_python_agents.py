"""Agents under the Python API, beside upstream's own AgentExecutor where the two should agree."""

import asyncio
import json
import subprocess
import sys

import agent_framework
import pytest
from agent_framework import AgentResponse, AgentResponseUpdate, Content, FunctionTool, Message, tool

import twinflow
from tests.agents.scripted import calling, scripted_agent
from tests.twins import Flow
from twinflow import AgentExecutor, FileCheckpointStorage, WorkflowBuilder


@tool(approval_mode="always_require")
def pay() -> str:
    return "paid"


@tool(approval_mode="always_require")
def ship() -> str:
    return "shipped"


def told(value):
    match value:
        case list():
            return [told(item) for item in value]
        case Message() | AgentResponseUpdate():
            return type(value).__name__, value.role, [(content.type, content.text) for content in value.contents]
        case AgentResponse():
            return told(value.messages)
        case Content():
            return value.type
    if hasattr(value, "full_conversation"):
        return value.executor_id, told(value.agent_response), told(value.full_conversation)
    return value


def last_words(value):
    """After a pause, upstream's reply lacks what came before it. Ours ends as theirs does."""
    if isinstance(value, list):
        return [last_words(item) for item in value]
    reply = getattr(value, "agent_response", value)
    return told(reply.messages[-1] if isinstance(reply, AgentResponse) else value)


async def play(workflow, log, stream, message=None, **arguments):
    running = workflow.run(message, stream=stream, **arguments)
    events = [event async for event in running] if stream else await running
    tell = last_words if "responses" in arguments else told
    log += [(e.type, e.executor_id, tell(e.data)) for e in events if e.type not in ("executor_invoked", "request_info")]
    return [event for event in events if event.type == "request_info"]


def chain(**options):
    async def scenario(module, log, stream):
        first, second = scripted_agent("first"), scripted_agent("second")
        builder = module.WorkflowBuilder(start_executor=first).add_edge(first, module.AgentExecutor(second, **options))
        await play(builder.build(), log, stream, ["one", Message("user", ["two"])])
        log.append(told(second.client.calls))

    return scenario


async def approvals(module, log, stream):
    agent = scripted_agent(reply=calling("pay", "ship"), tools=[pay, ship])
    workflow = module.WorkflowBuilder(start_executor=agent, output_from=[agent]).build()
    requests = await play(workflow, log, stream, "go")
    for request, approved in zip(reversed(requests), (False, True), strict=True):
        answer = request.data.to_function_approval_response(approved)
        await play(workflow, log, stream, responses={request.request_id: answer})
    log.append(told(agent.client.calls))


async def tool_run_by_the_caller(module, log, stream):
    outside = FunctionTool(name="outside", description="", func=None, input_model={"type": "object", "properties": {}})
    workflow = module.WorkflowBuilder(start_executor=scripted_agent(reply=calling("outside"), tools=[outside])).build()
    [request] = await play(workflow, log, stream, "go")
    answer = Content.from_function_result(request.data.call_id, result="done")
    await play(workflow, log, stream, responses={request.request_id: answer})


SCENARIOS = [
    chain(),
    chain(context_mode="last_agent"),
    chain(context_mode="custom", context_filter=lambda messages: messages[:1]),
    chain(ensure_trailing_user_turn=True),
    approvals,
    tool_run_by_the_caller,
]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_events_and_prompts_are_upstreams(scenario, stream):
    ours, theirs = [], []
    await scenario(twinflow, ours, stream)
    await scenario(agent_framework, theirs, stream)
    assert ours == theirs
    assert "output" in {entry[0] for entry in ours if isinstance(entry, tuple)}


async def test_each_session_has_its_own_conversation_which_starts_from_the_given_one():
    agent = scripted_agent()
    history = agent.create_session()
    await agent.run("earlier", session=history)
    workflow = WorkflowBuilder(start_executor=AgentExecutor(agent, session=history), strict=True).build()
    results = await asyncio.gather(workflow.run("tea"), workflow.run("milk"))
    assert [result.get_outputs()[0].text for result in results] == [
        f"heard earlier|heard earlier|{order}" for order in ("tea", "milk")
    ]
    async with WorkflowBuilder(start_executor=scripted_agent).build().session() as session:
        await session.run(twinflow.AgentExecutorRequest([Message("user", ["one"])], should_respond=False))
        await session.run("two")
        assert (await session.run("three")).get_outputs()[0].text == "heard one|two|heard one|two|three"


async def test_a_cancelled_approval_is_a_refusal():
    workflow = WorkflowBuilder(start_executor=scripted_agent(reply=calling("pay"), tools=[pay])).build()
    [request] = (await workflow.run("go")).get_request_info_events()
    result = await workflow.cancel_pending_requests([request.request_id])
    assert "rejected" in result.get_outputs()[0].text
    assert (result.outcome, result.get_warnings()) == ("completed", [])


@pytest.mark.parametrize("stream", [False, True])
async def test_an_agent_goes_on_after_a_run_is_cancelled_in_an_approved_tool_that_never_ends(stream, monkeypatch):
    monkeypatch.setattr("twinflow._agents.running._GRACE_SECONDS", 0)
    paying = asyncio.Event()

    @tool(approval_mode="always_require")
    async def pay_slowly() -> str:
        paying.set()
        return await asyncio.Future()

    agent = scripted_agent(reply=calling("pay_slowly"), tools=[pay_slowly])
    workflow = WorkflowBuilder(start_executor=agent).build()
    async with workflow.session() as session:
        [request] = (await session.run("go")).get_request_info_events()
        run = session.run(
            responses={request.request_id: request.data.to_function_approval_response(True)}, stream=stream
        )
        answering = asyncio.ensure_future(run.get_final_response() if stream else run)
        await paying.wait()
        answering.cancel()
        await asyncio.wait([answering])
        agent.client.reply = lambda messages: "still here"
        assert answering.cancelled()
        assert [output.text for output in (await session.run("hello")).get_outputs()] == ["still here"] * 2


async def test_run_arguments_reach_their_agent_and_last_over_an_approval():
    seen = []

    @tool(approval_mode="always_require")
    def whoami(ctx: agent_framework.FunctionInvocationContext) -> str:
        seen.append(ctx.kwargs.get("user"))
        return "ok"

    for keywords in (
        {"user": "ada"},
        {"bot": {"user": "bob"}},
        {"__global__": {"user": "cy"}, "bot": {"tenant": 1}},
        twinflow.WorkflowInvocationKwargs({"user": "all"}, {"bot": {"user": "di"}}),
    ):
        workflow = WorkflowBuilder(start_executor=scripted_agent(reply=calling("whoami"))).build()
        result = await workflow.run("go", tools=[whoami], function_invocation_kwargs=keywords)
        [request] = result.get_request_info_events()
        await workflow.run(responses={request.request_id: request.data.to_function_approval_response(True)})
    assert seen == ["ada", "bob", "cy", "di"]


async def test_an_agent_in_a_sub_workflow_gives_its_whole_reply_to_a_streamed_parent():
    inner = WorkflowBuilder(start_executor=scripted_agent()).build()
    workflow = WorkflowBuilder(start_executor=twinflow.WorkflowExecutor(inner, "sub", allow_direct_output=True)).build()
    result = await workflow.run("hi", stream=True).get_final_response()
    assert [reply.text for reply in result.get_outputs()] == ["heard hi"]


async def test_a_request_that_went_down_with_a_failed_run_counts_as_refused():
    async def fail_once_asked(text, ctx):
        while text == "fail":
            await asyncio.sleep(0)
            if workflow.status is twinflow.WorkflowRunState.IN_PROGRESS_PENDING_REQUESTS:
                raise KeyError

    flow = Flow("python").node("bot", scripted_agent(reply=calling("pay"), tools=[pay])).step("b", fail_once_asked)
    workflow = flow.fan_out("a", ["bot", "b"]).build()
    async with workflow.session() as session:
        with pytest.raises(KeyError):
            await session.run("fail")
        assert "rejected" in (await session.run("well?")).get_outputs()[0].text


def paying(directory):
    agent, after = scripted_agent(reply=calling("pay", "ship"), tools=[pay, ship]), scripted_agent("after")
    storage = FileCheckpointStorage(directory)
    return WorkflowBuilder(start_executor=agent, checkpoint_storage=storage).add_edge(agent, after).build(), agent


async def approve_one(directory, checkpoint_id):
    workflow, agent = paying(directory)
    request = (await workflow.run(checkpoint_id=checkpoint_id)).get_request_info_events()[0]
    result = await workflow.run(responses={request.request_id: request.data.to_function_approval_response(True)})
    prompts = [[message.text for message in call][:1] for call in agent.client.calls]
    print(json.dumps([result.checkpoint_id, [output.text for output in result.get_outputs()][:1], prompts]))


async def test_the_conversation_and_its_approvals_survive_into_other_processes(tmp_path):
    checkpoint_id = (await paying(tmp_path)[0].run("go")).checkpoint_id
    code = f"import asyncio, sys; from {__name__} import approve_one; asyncio.run(approve_one(*sys.argv[1:]))"
    for expected in ([[], []], [["got paid|shipped"], [["go"]]]):
        printed = await asyncio.to_thread(
            subprocess.check_output, [sys.executable, "-c", code, tmp_path, checkpoint_id]
        )
        checkpoint_id, *seen = json.loads(printed)
        assert seen == expected


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"takes an agent_framework\.Agent"):
        AgentExecutor("bot")
    with pytest.raises(ValueError, match="needs a context_filter"):
        AgentExecutor(scripted_agent(), context_mode="custom")


def test_the_extra_is_named_when_it_is_missing_and_is_not_needed_otherwise():
    code = "import sys; sys.modules['agent_framework'] = None\nfrom twinflow import *; from twinflow.dotnet import *\n"
    subprocess.run([sys.executable, "-c", code], check=True)
    failed = subprocess.run([sys.executable, "-c", code + "from twinflow import AgentExecutor"], capture_output=True)
    assert b'pip install ".[agents]"' in failed.stderr
