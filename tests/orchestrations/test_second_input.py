"""A .NET team has one conversation, whenever the caller's next input comes and whatever it repeats."""

import asyncio

import pytest
from agent_framework import Content, FunctionTool, Message, agent_middleware, tool

from tests.agents import scripted
from tests.agents.test_workflow_agent import ask, chain, either_way, texts
from tests.orchestrations.test_dotnet_api import of_type
from twinflow import dotnet
from twinflow.dotnet import AgentWorkflowBuilder as Teams
from twinflow.orchestrations import HandoffBuilder
from twinflow.testing import scripted_agent, scripted_manager


@tool(approval_mode="always_require")
async def pay():
    return "paid"


def team(pattern, ann, bob):
    if pattern == "handoff":
        return Teams.CreateHandoffBuilderWith(ann).WithHandoff(ann, bob).Build()
    if pattern == "group_chat":
        builder = Teams.CreateGroupChatBuilderWith(
            lambda agents: dotnet.RoundRobinGroupChatManager(agents, MaximumIterationCount=2)
        )
        return builder.AddParticipants(ann, bob).Build()
    if pattern == "magentic":
        lead = scripted_manager("ann", "bob", {"done": True}, "ann", "bob")
        return Teams.CreateMagenticBuilderWith(lead).AddParticipants(ann, bob).RequirePlanSignoff(False).Build()
    return (Teams.BuildSequential if pattern == "sequential" else Teams.BuildConcurrent)([ann, bob])


def first(pattern, **arguments):
    passes = {"handoff": "bob"} if pattern == "handoff" else {}
    return scripted_agent("ann", *({"text": f"A{n}", **passes} for n in (1, 2, 3)), **arguments)


def heard(agent):
    return texts(agent.client.calls[-1].messages)


def outputs(events):
    assert of_type(events, dotnet.WorkflowErrorEvent) == []
    return [texts(event.Data) for event in of_type(events, dotnet.WorkflowOutputEvent)]


async def send(run, *inputs):
    for given in inputs:
        await run.TrySendMessageAsync(given)
        await run.TrySendMessageAsync(dotnet.TurnToken())


async def watch(run):
    return [event async for event in run.WatchStreamAsync(blockOnPendingRequest=False)]


@pytest.mark.parametrize("pattern", ["handoff", "group_chat", "concurrent", "magentic"])
async def test_inputs_that_come_during_a_turn_make_the_next_one(pattern):
    began, may_go_on = asyncio.Event(), asyncio.Event()

    @agent_middleware
    async def slow(context, call_next):
        began.set()
        await may_go_on.wait()
        await call_next()

    ann, bob = first(pattern), scripted_agent("bob", "B1", "B2")
    ann.middleware = [slow]
    async with dotnet.InProcessExecution.OpenStreamingAsync(team(pattern, ann, bob)) as run:
        await send(run, "Q1")
        await began.wait()
        await send(run, "Q2", "Q3")
        may_go_on.set()
        assert len(outputs(await watch(run))) == 2
    wanted = {"concurrent": ["Q1", "B1", "Q2", "Q3"], "magentic": ["A1", "B1", "A2"]}
    said = [text for text in heard(bob) if len(text) == 2]
    assert said == wanted.get(pattern, ["Q1", "A1", "B1", "Q2", "Q3", "A2"])


@pytest.mark.parametrize("with_the_answer", [False, True])
async def test_an_input_waits_for_a_handoffs_paused_turn(with_the_answer):
    ann, bob = first("handoff"), scripted_agent("bob", {"calls": ["pay"]}, "B1", "B2", tools=[pay])
    async with dotnet.InProcessExecution.RunAsync(team("handoff", ann, bob), "Q1") as run:
        [asked] = of_type(run.NewEvents, dotnet.RequestInfoEvent)
        answer = asked.Request.CreateResponse(asked.Request.Data.to_function_approval_response(True))
        if with_the_answer:
            await run.ResumeAsync(answer, "Q2", dotnet.TurnToken())
        else:
            await run.ResumeAsync("Q2", dotnet.TurnToken())
            await run.ResumeAsync(answer)
    second = ["Q2", "A2", "B2"] if with_the_answer else ["Q2", "B2"]
    assert outputs(run.NewEvents) == [["Q1", "A1", "B1"], ["Q1", "A1", "B1", *second]]
    assert heard(bob) == ["Q1", "A1", "B1", *second[:-1]]


@pytest.mark.parametrize("pattern", ["handoff", "group_chat", "sequential"])
@pytest.mark.parametrize("keeps_ids", [False, True])
async def test_a_caller_may_send_the_output_back_with_its_next_words(pattern, keeps_ids):
    ann, bob, conversation = first(pattern), scripted_agent("bob", "B1", "B2", "B3"), []
    async with dotnet.InProcessExecution.OpenStreamingAsync(team(pattern, ann, bob)) as run:
        for _ in range(3):
            await send(run, [*conversation, Message("user", ["More."])])
            [output] = of_type(await watch(run), dotnet.WorkflowOutputEvent)
            conversation = output.Data if keeps_ids else [Message(m.role, [m.text]) for m in output.Data if m.text]
    whole = ["More.", "A1", "B1", "More.", "A2", "B2", "More.", "A3", "B3"]
    assert (heard(ann), heard(bob), texts(conversation)) == (whole[:-2], whole[:-1], whole)


async def test_a_python_handoff_hears_the_same_words_again():
    ann = scripted_agent("ann", {"text": "A1", "handoff": "bob"}, "A2")
    bob = scripted_agent("bob", "B1", {"text": "B2", "handoff": "ann"})
    agent = HandoffBuilder(participants=[ann, bob]).with_start_agent(ann).build().as_agent()
    session = agent.create_session()
    for _ in range(2):
        await agent.run("Yes.", session=session)
    assert heard(ann) == ["Yes.", "A1", "B1", "Yes.", "B2"]


@either_way
async def test_a_caller_that_sends_the_whole_thread_may_answer_its_own_tools_call(api, stream):
    locate = FunctionTool(name="locate", description="The caller runs it.", func=None, input_model={"type": "object"})
    agent = chain(api, scripted.scripted_agent("ann", scripted.calling("locate"), tools=[locate]))
    session, thread = agent.create_session(), [Message("user", ["Where?"])]
    reply = await ask(agent, thread, stream, session=session)
    thread += [*reply.messages, Message("tool", [Content.from_function_result("call-locate", result="Oslo")])]
    assert (await ask(agent, thread, stream, session=session)).text == "got Oslo"
