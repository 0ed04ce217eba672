"""Members that the .NET API has because the C# has them, and that no other test reaches."""

import asyncio

import pytest
from agent_framework import Content, FunctionTool, Message

from twinflow import dotnet
from twinflow.dotnet import BindAsExecutor, InProcessExecution, RequestPort, WorkflowBuilder
from twinflow.testing import capture_spans, scripted_agent, scripted_manager


def of_type(kind, run):
    return [event for event in run.OutgoingEvents if isinstance(event, kind)]


class Double(dotnet.Executor[int, int]):
    async def HandleAsync(self, message, context):
        return message * 2


def asking():
    double, port = Double("double"), RequestPort.Create(int, bool, "ask")
    report = BindAsExecutor(lambda answer: str(answer), "report", messageType=bool, resultType=str)
    builder = WorkflowBuilder(double).AddEdge(double, port).AddEdge(port, report)
    return builder.WithOutputFrom(report).WithDescription("Asks.").Build()


def test_a_workflow_and_its_executors_describe_themselves():
    workflow = asking()
    binding, [edge] = workflow.ReflectExecutors()["double"], workflow.ReflectEdges()["double"]
    assert (workflow.Description, binding.ExecutorType, binding.IsPlaceholder) == ("Asks.", Double, False)
    assert (list(edge.Connection.SourceIds), list(edge.Connection.SinkIds)) == (["double"], ["ask"])
    double = Double("double", dotnet.ExecutorOptions(AutoYieldOutputHandlerResultObject=False), True)
    assert (double.IsCrossRunShareable, double.Options.AutoYieldOutputHandlerResultObject) == (True, False)
    protocol = Double("double").DescribeProtocol()
    assert (list(protocol.Sends), list(protocol.Yields), protocol.AcceptsAll) == ([int], [int], False)


async def test_a_checkpoint_resumes_as_a_stream(tmp_path):
    store = dotnet.FileSystemJsonCheckpointStore(tmp_path)
    manager = dotnet.CheckpointManager.CreateJson(store)
    async with InProcessExecution.OffThread.RunAsync(asking(), 4, manager) as run:
        assert run.IsCheckpointingEnabled
    store.Dispose()
    [session] = await asking().ListSessionsAsync(manager)
    assert session.UpdatedAt.tzinfo is not None

    outputs = []
    async with InProcessExecution.ResumeStreamingAsync(asking(), run.LastCheckpoint, manager) as resumed:
        async for event in resumed.WatchStreamAsync():
            if isinstance(event, dotnet.RequestInfoEvent):
                request = event.Request
                assert (request.PortInfo.RequestType, request.DataIs(int), request.DataIs(str)) == (int, True, False)
                assert (request.DataAs(int), request.DataAs(str)) == (8, None)
                await resumed.SendResponseAsync(request.CreateResponse(True))
            elif isinstance(event, dotnet.WorkflowOutputEvent):
                outputs.append((event.SourceId, event.IsType(str), event.AsType(str), event.AsType(int), [*event.Tags]))
    assert outputs == [("report", True, "True", None, [])]


async def test_a_stateful_executor_keeps_its_state_where_its_options_say():
    class Total(dotnet.StatefulExecutor[int, int, int]):
        async def HandleAsync(self, message, context):
            await self.QueueStateUpdateAsync(await self.ReadStateAsync(context) + message, context)
            return message

    async def read(message: int, context) -> tuple:
        total = await context.ReadStateAsync("sum", "shared")
        return total, context.ConcurrentRunsEnabled, "traceparent" in context.TraceContext

    total = Total("total", lambda: 10, dotnet.StatefulExecutorOptions(StateKey="sum", ScopeName="shared"))
    reader = BindAsExecutor(read, "read")
    workflow = WorkflowBuilder(total).AddEdge(total, reader).WithOutputFrom(reader).Build()
    with capture_spans():
        run = await InProcessExecution.RunAsync(workflow, 5)
    assert [event.Data for event in of_type(dotnet.WorkflowOutputEvent, run)] == [(15, True, True)]
    assert [event.CompletionInfo.StateUpdated for event in of_type(dotnet.SuperStepCompletedEvent, run)] == [
        True,
        False,
    ]


async def test_payloads_are_redacted_and_then_cut():
    options = dotnet.WorkflowTelemetryOptions(EnableSensitiveData=True, MaxPayloadLength=9, Redact=lambda *_: "x" * 99)
    with capture_spans() as capture:
        await InProcessExecution.RunAsync(WorkflowBuilder(Double("double")).WithOpenTelemetry(options).Build(), 4)
    assert capture.named("executor.process")[0].attributes["executor.input"] == '"xxxxxxxx[cut]'


async def test_a_sub_workflows_warning_names_it():
    double, deaf = Double("double"), BindAsExecutor(lambda text: text, "deaf", messageType=str)
    inner = WorkflowBuilder(double).AddEdge(double, deaf).Build().BindAsExecutor("inner")
    run = await InProcessExecution.RunAsync(WorkflowBuilder(inner).Build(), 4)
    assert [event.SubworkflowId for event in of_type(dotnet.SubworkflowWarningEvent, run)] == ["inner"]


@pytest.mark.parametrize("passes_token", [False, True])
async def test_chat_executors_follow_their_options(passes_token):
    turns = []

    class Note(dotnet.ChatProtocolExecutor):
        async def TakeTurnAsync(self, messages, context, emitEvents):
            turns.append((self.Id, [message.role for message in messages], emitEvents))

    start = dotnet.ChatForwardingExecutor("start", dotnet.ChatForwardingExecutorOptions(StringMessageChatRole="system"))
    first = Note("first", dotnet.ChatProtocolExecutorOptions(AutoSendTurnToken=passes_token))
    token = dotnet.TurnToken(emitEvents=True)
    workflow = WorkflowBuilder(start).AddChain(start, [first, Note("second")]).Build()
    async with InProcessExecution.RunStreamingAsync(workflow, "Be brief.") as run:
        await run.TrySendMessageAsync(token)
        await run.RunToCompletionAsync()
    assert turns == [("first", ["system"], token.EmitEvents), *[("second", [], True)] * passes_token]


async def test_an_agent_follows_its_options_and_forgets_when_told():
    agent = scripted_agent("writer", "Done.")
    options = dotnet.AIAgentHostOptions(EmitAgentUpdateEvents=True, ReassignOtherAgentsAsUsers=False)
    workflow = WorkflowBuilder(BindAsExecutor(agent, options=options)).Build()
    run = await InProcessExecution.RunAsync(workflow, Message("assistant", ["Hello"], author_name="other"))
    assert "".join(event.Update.text for event in of_type(dotnet.AgentResponseUpdateEvent, run)) == "Done."
    await run.ResumeAsync(dotnet.ResetChatSignal(), "Again", dotnet.TurnToken())
    prompts = [[(message.role, message.text) for message in call.messages] for call in agent.client.calls]
    assert prompts == [[("assistant", "Hello")], [("user", "Again")]]


async def test_an_executor_can_answer_an_agents_call():
    def look_up(call: Content) -> Content:
        return Content.from_function_result(call.call_id, result="in stock")

    agent = scripted_agent("clerk", {"calls": ["stock"]}, "We have it.", tools=[FunctionTool(name="stock")])
    clerk = BindAsExecutor(agent, options=dotnet.AIAgentHostOptions(InterceptUnterminatedFunctionCalls=True))
    tool = BindAsExecutor(look_up, "tool")
    workflow = WorkflowBuilder(clerk).AddEdge(clerk, tool).AddEdge(tool, clerk).WithOutputFrom(clerk).Build()
    run = await InProcessExecution.RunAsync(workflow, "Is there tea?")
    assert of_type(dotnet.RequestInfoEvent, run) == []
    assert [event.Response.messages[-1].text for event in of_type(dotnet.AgentResponseEvent, run)] == ["We have it."]


async def test_a_group_chat_obeys_a_manager_of_your_own():
    ann, bob, resets = scripted_agent("ann", "One."), scripted_agent("bob", "Two."), []

    class Backwards(dotnet.GroupChatManager):
        async def SelectNextAgentAsync(self, history):
            return [bob, ann][self.IterationCount]

        async def ShouldTerminateAsync(self, history):
            return history[-1].text == "One."

        def Reset(self):
            resets.append(self.IterationCount)

    workflow = dotnet.GroupChatWorkflowBuilder(lambda agents: Backwards()).AddParticipants(ann, bob).Build()
    run = await InProcessExecution.RunAsync(workflow, "Go.")
    assert [message.text for message in of_type(dotnet.WorkflowOutputEvent, run)[-1].Data] == ["Go.", "Two.", "One."]
    assert resets == [2]


async def test_a_magentic_manager_uses_each_prompt_that_is_given():
    prompts = dotnet.MagenticPromptOverrides(
        TaskLedgerFactsPrompt="facts?",
        TaskLedgerPlanPrompt="plan?",
        TaskLedgerFactsUpdatePrompt="new facts?",
        TaskLedgerPlanUpdatePrompt="new plan?",
        FinalAnswerPrompt="answer?",
    )
    lead = scripted_manager("ann")
    builder = dotnet.MagenticWorkflowBuilder(lead).AddParticipants(scripted_agent("ann", "One.")).WithMaxRounds(5)
    run = await InProcessExecution.RunAsync(builder.WithPromptOverrides(prompts).Build(), "Go.")
    for answer in (lambda review: review.Revise("Shorter."), lambda review: review.Approve()):
        request = of_type(dotnet.RequestInfoEvent, run)[-1].Request
        assert request.Data.CurrentProgress is None
        await run.ResumeAsync(request.CreateResponse(answer(request.Data)))

    asked = [call.messages[-1].text for call in lead.client.calls]
    assert [*asked[:4], asked[-1]] == ["facts?", "plan?", "new facts?", "new plan?", "answer?"]
    first, last = (event.ProgressLedger for event in of_type(dotnet.MagenticProgressLedgerUpdatedEvent, run))
    assert (first.IsRequestSatisfied, last.IsRequestSatisfied, first.InstructionOrQuestion) == (
        False,
        True,
        "Do step 1.",
    )
    assert (first.IsStarted, first.IsInLoop, first.IsProgressBeingMade) == (True, False, True)


async def test_overrides_may_call_their_base_as_csharp_does():
    class Count(dotnet.Executor[int, str]):
        total = 0

        def ConfigureProtocol(self, protocolBuilder):
            return super().ConfigureProtocol(protocolBuilder).SendsMessage(bytes)

        async def HandleAsync(self, message, context):
            self.total += message
            return f"{context.SessionId}: {self.total}"

        async def OnCheckpointingAsync(self, context):
            await context.QueueStateUpdateAsync("total", self.total)
            await super().OnCheckpointingAsync(context)

        async def OnCheckpointRestoredAsync(self, context):
            await super().OnCheckpointRestoredAsync(context)
            self.total = await context.ReadStateAsync("total")

    manager = dotnet.CheckpointManager.CreateInMemory()
    for total in 2, 4:
        workflow = WorkflowBuilder(count := Count("count")).WithOutputFrom(count).Build()
        async with InProcessExecution.RunAsync(workflow, 2, manager, "cart") as run:
            assert [event.Data for event in of_type(dotnet.WorkflowOutputEvent, run)] == [f"cart: {total}"]
    assert set(count.DescribeProtocol().Sends) == {str, bytes}


async def test_an_executor_that_lacks_its_method_is_told_which():
    class Unresettable(Double, dotnet.IResettableExecutor): ...

    class Mute(dotnet.ChatProtocolExecutor): ...

    run = await InProcessExecution.RunAsync(WorkflowBuilder(Unresettable("double")).Build(), 1)
    with pytest.raises(NotImplementedError, match=r"Unresettable .* needs a ResetAsync"):
        await run.DisposeAsync()
    async with InProcessExecution.RunAsync(WorkflowBuilder(Mute("mute")).Build(), [Message("user", ["Go."])]) as run:
        [failure] = of_type(dotnet.WorkflowErrorEvent, run)
    assert "Mute needs TakeTurnAsync" in str(failure.Exception.InnerException)


def test_an_invalid_operation_has_its_text_as_its_message():
    with pytest.raises(dotnet.InvalidOperationException) as caught:
        dotnet.ExternalRequest.Create(RequestPort.Create(int, bool, "ask"), "one")
    assert caught.value.Message == "Port 'ask' takes a request of type int, but got str."


def test_a_test_of_an_event_reader_can_make_the_engines_events():
    start = dotnet.SuperStepStartInfo(frozenset({"a"}), False)
    end = dotnet.SuperStepCompletionInfo(frozenset({"b"}), frozenset(), False, True, False, None)
    started, completed = dotnet.SuperStepStartedEvent(3, start), dotnet.SuperStepCompletedEvent(4, end)
    assert (started.StepNumber, started.StartInfo, completed.StepNumber, completed.CompletionInfo) == (3, start, 4, end)
    assert dotnet.SuperStepStartedEvent(0).StartInfo is dotnet.SuperStepCompletedEvent(0).CompletionInfo is None
    for kind in dotnet.ExecutorInvokedEvent, dotnet.ExecutorCompletedEvent:
        assert (kind("a", 1).ExecutorId, kind("a", 1).Data) == ("a", 1)


async def test_a_start_can_be_a_task_that_is_cancelled_and_says_when_it_was_not_awaited():
    starting = InProcessExecution.RunAsync(asking(), 1)
    with pytest.raises(AttributeError, match="no NewEvents yet"):
        _ = starting.NewEvents
    (task := asyncio.create_task(starting)).cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    (closed := InProcessExecution.RunAsync(asking(), 1)).close()
    with pytest.raises(RuntimeError, match="cannot reuse"):
        await closed


async def test_a_workflow_agents_approval_that_is_cancelled_counts_as_refused():
    paid = []
    pay = FunctionTool(name="pay", func=lambda: paid.append(1), approval_mode="always_require")
    ann = scripted_agent("ann", {"calls": [("pay", {})]}, "Not paid.", "Anything else?", tools=[pay])
    agent = WorkflowBuilder(ann).WithOutputFrom(ann).Build().AsAIAgent()
    [request] = (await agent.run("Pay.", session=(session := agent.create_session()))).user_input_requests
    await agent.workflow.cancel_pending_requests([request.id])
    reply = await agent.run("Hello.", session=session)
    assert (reply.text, reply.user_input_requests, paid) == ("Anything else?", [], [])
