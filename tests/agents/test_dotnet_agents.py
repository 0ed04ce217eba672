"""Agents under the .NET API."""

import asyncio
import re

from agent_framework import Message

from tests.agents.scripted import calling, scripted_agent
from tests.agents.test_python_agents import pay, ship
from twinflow.dotnet import (
    AgentResponseEvent,
    AgentResponseUpdateEvent,
    AIAgentHostOptions,
    BindAsExecutor,
    ChatProtocolExecutor,
    CheckpointManager,
    FileSystemJsonCheckpointStore,
    InProcessExecution,
    RequestInfoEvent,
    TurnToken,
    WorkflowBuilder,
    WorkflowOutputEvent,
    YieldsOutput,
)
from twinflow.testing import capture_spans, replay_async


@YieldsOutput(list[str])
class Transcript(ChatProtocolExecutor):
    async def TakeTurnAsync(self, messages, context, emitEvents):
        await context.YieldOutputAsync([message.text for message in messages if message.text])


def of(kind, events):
    return [event for event in events if type(event) is kind]


def transcribed(*agents):
    transcript = Transcript("transcript", declareCrossRunShareable=True)
    builder = WorkflowBuilder(agents[0]).AddChain(agents[0], [*agents[1:], transcript])
    return builder.WithOutputFrom(transcript).Build(strict=True)


async def test_run_async_sends_the_token_and_each_agent_passes_it_on():
    second = scripted_agent("second")
    async with InProcessExecution.RunAsync(transcribed(scripted_agent("first"), second), "hi") as run:
        events = run.NewEvents
    assert [event.Data for event in of(WorkflowOutputEvent, events)] == [["hi", "heard hi", "heard hi|heard hi"]]
    assert [message.role for message in second.client.calls[0]] == ["user", "user"]
    first_said = [event.Update.text for event in of(AgentResponseUpdateEvent, events) if event.ExecutorId == "first"]
    assert "".join(first_said) == "heard hi"


async def test_a_streaming_caller_sends_the_token_itself():
    agent = scripted_agent()
    workflow = WorkflowBuilder(agent).WithOutputFrom(agent).Build(strict=True)
    async with InProcessExecution.RunStreamingAsync(workflow, Message("user", ["one"])) as run:
        assert of(AgentResponseEvent, [event async for event in run.WatchStreamAsync()]) == []
        for message in ("two", TurnToken()):
            assert await run.TrySendMessageAsync(message)
        events = [event async for event in run.WatchStreamAsync()]
    assert [event.Response.text for event in of(AgentResponseEvent, events)] == ["heard one|two"]
    assert of(AgentResponseUpdateEvent, events) == []


async def test_a_forgotten_token_is_pointed_out(caplog):
    async with InProcessExecution.RunAsync(WorkflowBuilder(scripted_agent()).Build(), "hi"):
        pass
    assert "TurnToken" not in caplog.text
    async with InProcessExecution.RunStreamingAsync(WorkflowBuilder(scripted_agent()).Build(), "hi") as run:
        await run.RunToCompletionAsync()
    assert "Send it a TurnToken" in caplog.text


async def test_options_and_overlapping_runs():
    options = AIAgentHostOptions(EmitAgentResponseEvents=True, ForwardIncomingMessages=False)
    workflow = transcribed(BindAsExecutor(scripted_agent(), "renamed", options))
    runs = await asyncio.gather(*(InProcessExecution.RunAsync(workflow, order) for order in ("tea", "milk")))
    for run, order in zip(runs, ("tea", "milk"), strict=True):
        async with run:
            assert [event.Data for event in of(WorkflowOutputEvent, run.OutgoingEvents)] == [[f"heard {order}"]]
            assert [event.ExecutorId for event in of(AgentResponseEvent, run.OutgoingEvents)] == ["renamed"]


async def test_approvals_are_requests_and_the_turn_goes_on_from_a_checkpoint(tmp_path):
    def build():
        return transcribed(scripted_agent(reply=calling("pay", "ship"), tools=[pay, ship]))

    manager = CheckpointManager.CreateJson(FileSystemJsonCheckpointStore(tmp_path))
    async with InProcessExecution.RunAsync(build(), "go", manager) as run:
        assert (run.Outcome, of(WorkflowOutputEvent, run.NewEvents)) == ("waiting", [])
    async with InProcessExecution.ResumeAsync(build(), run.LastCheckpoint, manager) as resumed:
        for event in of(RequestInfoEvent, resumed.NewEvents):
            await resumed.ResumeAsync(
                [event.Request.CreateResponse(event.Request.Data.to_function_approval_response(True))]
            )
        assert [event.Data for event in of(WorkflowOutputEvent, resumed.NewEvents)] == [["go", "got paid|shipped"]]


def without_payloads(span):
    return [value for key, value in span.attributes.items() if not key.endswith(("input", "output", "content"))]


async def test_under_the_dotnet_profile_an_agent_has_dotnets_id_everywhere():
    with capture_spans("dotnet", enable_sensitive_data=True) as capture:
        workflow = transcribed(scripted_agent("Code Reviewer", id="v-1.2"), scripted_agent("second"))
        async with InProcessExecution.RunAsync(workflow, "hi"):
            pass
    spans = [span for span in capture.spans if "gen_ai.operation.name" not in span.attributes]
    first, second, last = dict.fromkeys(s.attributes["executor.id"] for s in spans if "executor.id" in s.attributes)
    assert (first, last) == ("Code_Reviewer_v_1_2", "transcript")
    assert re.fullmatch("second_[0-9a-f]{32}", second)
    assert [span.name for span in spans if "Code Reviewer" in f"{span.name} {without_payloads(span)}"] == []
    replayed = await replay_async(capture.spans, workflow, allow_unseen=["transcript"])
    assert replayed.passed, str(replayed)
