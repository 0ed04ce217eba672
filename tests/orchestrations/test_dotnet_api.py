"""The options, hooks and refusals of the .NET builders. compat/agents holds what .NET was recorded to do."""

from functools import partial

import pytest
from agent_framework import Message, tool

from twinflow import dotnet
from twinflow.dotnet import AgentWorkflowBuilder as Teams
from twinflow.testing import scripted_agent, scripted_manager


@pytest.fixture
def ann():
    return scripted_agent("ann", "Ann one.", "Ann two.")


@pytest.fixture
def bob():
    return scripted_agent("bob", "Bob one.", "Bob two.")


def heard(agent):
    return [message.text for message in agent.client.calls[-1].messages]


async def events_of(workflow, *turns):
    events = []
    async with dotnet.InProcessExecution.OpenStreamingAsync(workflow) as run:
        for turn in turns or ["Go."]:
            await run.TrySendMessageAsync(turn)
            await run.TrySendMessageAsync(dotnet.TurnToken())
            events += [event async for event in run.WatchStreamAsync(blockOnPendingRequest=False)]
    return events


def of_type(events, cls):
    return [event for event in events if type(event) is cls]


async def output_of(workflow, *turns):
    return [message.text for message in of_type(await events_of(workflow, *turns), dotnet.WorkflowOutputEvent)[-1].Data]


async def failure_of(workflow):
    [event] = of_type(await events_of(workflow), dotnet.WorkflowErrorEvent)
    return str(event.Exception.InnerException)


def test_bad_input_is_refused_by_name(ann, bob):
    invalid, twin = dotnet.InvalidOperationException, scripted_agent("ann", "Hi.")
    for build, error, words in [
        (Teams.BuildSequential, ValueError, "at least one agent"),
        (lambda: Teams.BuildConcurrent([]), ValueError, "at least one agent"),
        (Teams.CreateGroupChatBuilderWith(dotnet.RoundRobinGroupChatManager).Build, ValueError, "at least one agent"),
        (Teams.CreateMagenticBuilderWith(ann).Build, invalid, "at least one member"),
        (lambda: Teams.BuildSequential(ann, ann), ValueError, "Duplicate participant name 'ann'"),
        (lambda: dotnet.HandoffWorkflowBuilder(ann).WithHandoff(ann, twin), ValueError, "Duplicate"),
        (lambda: dotnet.HandoffWorkflowBuilder(ann).WithHandoffs(ann, [bob, bob]), invalid, "declared twice"),
        (dotnet.HandoffWorkflowBuilder(ann).WithAutonomousMode(agents=[bob]).Build, invalid, "'bob'"),
        (dotnet.SequentialWorkflowBuilder(ann).WithOutputFrom(bob).Build, invalid, "'bob' is not a participant"),
        (lambda: dotnet.ConcurrentWorkflowBuilder(ann, 7), TypeError, "Expected an agent"),
        (lambda: dotnet.RoundRobinGroupChatManager([ann], MaximumIterationCount=0), ValueError, "at least 1"),
        (dotnet.MagenticWorkflowBuilder(ann).AddParticipants(bob).WithMaxStalls(-1).Build, ValueError, "stalls"),
    ]:
        with pytest.raises(error, match=words):
            build()


async def test_the_overloads_of_the_csharp(ann, bob):
    chain = Teams.BuildSequential("chain", True, ann, bob)
    assert (chain.Name, await output_of(chain), heard(bob)) == ("chain", ["Bob one."], ["Ann one."])
    both = Teams.BuildConcurrent("both", [ann, bob], lambda turns: turns[1])
    assert (both.Name, await output_of(both, "A string.")) == ("both", ["A string.", "Bob two."])


async def test_naming_an_agent_adds_its_replies_to_the_final_output(ann, bob):
    builder = Teams.CreateSequentialBuilderWith(ann, bob).WithOutputFrom(ann).WithIntermediateOutputFrom([bob])
    events = await events_of(builder.WithDescription("Two.").Build())
    replies = [(event.Response.text, event.IsIntermediate()) for event in of_type(events, dotnet.AgentResponseEvent)]
    assert replies == [("Ann one.", False), ("Bob one.", True)]
    assert len(of_type(events, dotnet.WorkflowOutputEvent)) == 1


async def test_a_cycle_of_handoffs_has_a_bound():
    ping, pong = scripted_agent("ping", {"handoff": "pong"}), scripted_agent("pong", "Hm.", {"handoff": "ping"})
    builder = Teams.CreateHandoffBuilderWith(ping).AddParticipants(pong).WithAutonomousMode().WithMaxHandoffs(3)
    assert "handed off 3 times" in await failure_of(builder.Build())


@pytest.mark.parametrize(
    ("behavior", "calls"), [("None_", ["look", "handoff_to_1"]), ("HandoffOnly", ["look"]), ("All", [])]
)
async def test_which_calls_the_next_agent_is_shown(behavior, calls, bob):
    async def look():
        return "seen"

    triage = scripted_agent("triage", {"calls": ["look"]}, {"handoff": "bob"}, tools=[look])
    builder = (
        Teams.CreateHandoffBuilderWith(triage).WithHandoffs([triage], bob, "For Bob.").WithHandoffInstructions("Pass.")
    )
    await output_of(builder.WithToolCallFilteringBehavior(dotnet.HandoffToolCallFilteringBehavior[behavior]).Build())
    assert [c.name for m in bob.client.calls[0].messages for c in m.contents if c.type == "function_call"] == calls
    first = triage.client.calls[0]
    assert (first.instructions, first.tools[0].description) == ("Pass.", "For Bob.")
    assert first.tools[0].name == f"{dotnet.HandoffWorkflowBuilder.FunctionPrefix}1"


async def test_the_next_message_may_return_to_the_last_speaker(bob):
    triage = scripted_agent("triage", {"handoff": "bob"})
    builder = Teams.CreateHandoffBuilderWith(triage).WithHandoff(triage, bob).EnableReturnToPrevious()
    events = await events_of(builder.EmitAgentResponseEvents().EmitAgentResponseUpdateEvents().Build(), "Go.", "More.")
    assert [event.ExecutorId for event in of_type(events, dotnet.AgentResponseEvent)] == ["triage", "bob", "bob"]
    assert "".join(e.Update.text for e in of_type(events, dotnet.AgentResponseUpdateEvent)) == "Bob one.Bob two."


async def test_a_condition_ends_autonomous_work(ann):
    builder = Teams.CreateHandoffBuilderWith(ann).WithAutonomousMode(0, "No.", None, {"ann": 9}, {"ann": "More."})
    builder.WithTerminationCondition(lambda messages: messages[-1].text == "Ann two.")
    assert await output_of(builder.Build()) == ["Go.", "Ann one.", "More.", "Ann two."]


async def test_a_manager_may_filter_what_is_passed_on_and_end_the_chat(ann, bob):
    class Shouting(dotnet.RoundRobinGroupChatManager):
        async def UpdateHistoryAsync(self, history):
            return [Message(message.role, [message.text.upper()]) for message in history]

    def new_manager(agents):
        return Shouting(agents, lambda manager, history, token: manager.IterationCount == 2)

    workflow = Teams.CreateGroupChatBuilderWith(new_manager).AddParticipants(ann, bob).Build()
    assert (await output_of(workflow), heard(bob)) == (["Go.", "Ann one.", "Bob one."], ["GO.", "ANN ONE."])


async def test_a_repeated_speaker_ends_the_chat_with_a_warning_and_a_stranger_fails_it(ann, bob):
    alone = Teams.CreateGroupChatBuilderWith(dotnet.RoundRobinGroupChatManager).AddParticipants(ann).Build()
    [warning] = of_type(await events_of(alone), dotnet.WorkflowWarningEvent)
    assert "'ann' twice running" in warning.Data
    wrong = Teams.CreateGroupChatBuilderWith(lambda _: dotnet.RoundRobinGroupChatManager([bob])).AddParticipants(ann)
    assert "unknown participant 'bob'" in await failure_of(wrong.Build())


async def test_a_plan_waits_for_review_by_default_in_the_prompts_and_language_given(ann):
    lead = scripted_manager("ann")
    builder = Teams.CreateMagenticBuilderWith(lead).AddParticipants(ann).WithResponseLanguage("French")
    with pytest.raises(ValueError, match="schema"):
        builder.WithPromptOverrides(dotnet.MagenticPromptOverrides(ProgressLedgerPrompt="Well?"))
    builder.WithPromptOverrides(dotnet.MagenticPromptOverrides(TaskLedgerFullPrompt="{task} {facts} {plan}"))
    events = await events_of(builder.Build())
    [created], [asked] = of_type(events, dotnet.MagenticPlanCreatedEvent), of_type(events, dotnet.RequestInfoEvent)
    assert created.FullTaskLedger.text == asked.Request.Data.Plan.text == "Go. Manager note 1. Manager note 2."
    assert (asked.Request.PortInfo.PortId, asked.Request.Data.IsStalled) == ("RequestPlanReview", False)
    assert "French" in heard(lead)[-1]


@pytest.mark.parametrize(
    ("lead", "warning", "ledgers"),
    [
        (lambda: scripted_agent("lead", "All is well."), "no progress ledger", []),
        (lambda: scripted_manager({"speaker": "cyd"}), "not in the team", ["cyd"]),
    ],
)
async def test_a_managers_mistake_gives_a_warning_and_an_output(lead, warning, ledgers, ann):
    builder = Teams.CreateMagenticBuilderWith(lead()).AddParticipants(ann).RequirePlanSignoff(False).WithMaxResets(1)
    events = await events_of(builder.Build())
    assert [warning in event.Data for event in of_type(events, dotnet.WorkflowWarningEvent)] == [True]
    assert [e.ProgressLedger.NextSpeaker for e in of_type(events, dotnet.MagenticProgressLedgerUpdatedEvent)] == ledgers
    assert len(of_type(events, dotnet.MagenticReplannedEvent)) == 1 - len(ledgers)
    assert len(of_type(events, dotnet.WorkflowOutputEvent)) == 1


async def test_a_barrier_between_agents_waits_for_whole_turns_beside_an_ordinary_edge(ann, bob):
    start, cyd, dee = scripted_agent("start", "Begin."), scripted_agent("cyd", "Cyd."), scripted_agent("dee", "Dee.")
    builder = dotnet.WorkflowBuilder(start).AddFanOutEdge(start, [ann, bob]).AddFanInBarrierEdge([ann, bob], cyd)
    events = await events_of(builder.AddEdge(ann, dee).Build(strict=True))
    assert of_type(events, dotnet.WorkflowErrorEvent) == []
    assert (len(cyd.client.calls), heard(cyd)) == (1, ["Go.", "Begin.", "Ann one.", "Bob one."])
    assert heard(dee) == ["Go.", "Begin.", "Ann one."]


@pytest.mark.parametrize("pattern", ["handoff", "group_chat"])
async def test_a_message_that_comes_during_an_approval_is_answered_after_it(pattern, bob):
    @tool(approval_mode="always_require")
    async def pay():
        return "paid"

    payer = scripted_agent("payer", {"calls": ["pay"]}, "Paid.", "Noted.", tools=[pay])
    once = partial(dotnet.RoundRobinGroupChatManager, MaximumIterationCount=1)
    builder = Teams.CreateHandoffBuilderWith(payer) if pattern == "handoff" else Teams.CreateGroupChatBuilderWith(once)
    async with dotnet.InProcessExecution.RunAsync(builder.AddParticipants(payer, bob).Build(), "Pay.") as run:
        [asked] = of_type(run.NewEvents, dotnet.RequestInfoEvent)
        await run.ResumeAsync("Quickly.", dotnet.TurnToken())
        await run.ResumeAsync(asked.Request.CreateResponse(asked.Request.Data.to_function_approval_response(True)))
        outputs = of_type(run.NewEvents, dotnet.WorkflowOutputEvent)
    assert [text for text in heard(payer) if text] == ["Pay.", "Paid.", "Quickly."]
    assert (len(outputs), outputs[-1].Data[-1].text) == (2, "Noted.")
