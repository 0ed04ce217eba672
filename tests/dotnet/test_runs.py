"""Run and StreamingRun."""

import asyncio

import pytest

from tests.twins import Flow, other_tasks, output, run, settle
from twinflow.dotnet import (
    Executor,
    ExecutorFailedEvent,
    ExecutorInvokedEvent,
    ExternalResponse,
    InProcessExecution,
    InvalidOperationException,
    IResettableExecutor,
    MessageHandler,
    RequestInfoEvent,
    RequestPort,
    RunStatus,
    SubworkflowErrorEvent,
    SuperStepCompletedEvent,
    SuperStepStartedEvent,
    TargetInvocationException,
    WorkflowBuilder,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    WorkflowStartedEvent,
    WorkflowWarningEvent,
)

STARTS = [InProcessExecution.RunStreamingAsync, InProcessExecution.Lockstep.RunStreamingAsync]


def of(kind, events):
    return [event for event in events if isinstance(event, kind)]


def outputs(events):
    return [event.Data for event in of(WorkflowOutputEvent, events)]


async def watch(handle, blocks=False):
    async with asyncio.timeout(5):
        return [event async for event in handle.WatchStreamAsync(blocks)]


def asking():
    return Flow("dotnet").ask("ask").step("b", output, str).chain("a", "ask", "b").build()


def counter(seen, until=10**9, halt_at=None):
    async def count(n, ctx):
        seen.append(n)
        await ctx.output(n)
        if n == halt_at:
            await ctx.raw.RequestHaltAsync()
        if n < until:
            await ctx.send(n + 1)

    return Flow("dotnet").step("a", count, int).edge("a", "a").build()


async def fail(message, ctx):
    raise KeyError("boom")


@pytest.mark.parametrize("start", STARTS)
async def test_a_streamed_run_has_the_events_of_an_awaited_one(start):
    async with InProcessExecution.RunAsync(counter([], 2), 1) as awaited, start(counter([], 2), 1) as streamed:
        names = [type(event).__name__.removesuffix("Event") for event in await watch(streamed, blocks=True)]
        assert names == [type(event).__name__.removesuffix("Event") for event in awaited.NewEvents]
        assert (awaited.NewEventCount, await streamed.GetStatusAsync()) == (0, RunStatus.Idle)
    step = ["SuperStepStarted", "ExecutorInvoked", "WorkflowOutput", "ExecutorCompleted", "SuperStepCompleted"]
    assert names == ["WorkflowStarted", *step, *step]
    assert (await streamed.GetStatusAsync(), other_tasks()) == (RunStatus.Ended, set())


async def test_step_events_say_who_sent_and_who_ran():
    async with InProcessExecution.RunAsync(asking(), 1) as handle:
        started, completed = (
            of(kind, handle.OutgoingEvents) for kind in (SuperStepStartedEvent, SuperStepCompletedEvent)
        )
    told = [(e.StepNumber, e.StartInfo.SendingExecutors, e.StartInfo.HasExternalMessages) for e in started]
    assert told == [(0, set(), True), (1, {"a"}, False)]
    infos = [event.CompletionInfo for event in completed]
    told = [(i.ActivatedExecutors, i.InstantiatedExecutors, i.HasPendingMessages, i.HasPendingRequests) for i in infos]
    assert told == [({"a"}, {"a"}, True, False), ({"ask"}, {"ask"}, False, True)]


@pytest.mark.parametrize("start", STARTS)
async def test_a_failure_is_an_event_and_ends_the_run(start):
    async with start(Flow("dotnet").step("a", fail).build(), 1) as handle:
        *_, failed, error = await watch(handle, blocks=True)
        assert (await handle.GetStatusAsync(), await handle.TrySendMessageAsync(1)) == (RunStatus.Ended, False)
    assert (type(failed), type(error), type(error.Exception)) == (
        ExecutorFailedEvent,
        WorkflowErrorEvent,
        TargetInvocationException,
    )
    assert error.Exception.InnerException is failed.Data


@pytest.mark.parametrize("start", [InProcessExecution.RunAsync, *STARTS])
async def test_an_input_of_the_wrong_type_is_an_error_that_names_both_types(start):
    with pytest.raises(TypeError, match=r"input of type str\. Pass int"):
        await start(counter([]), "one")


async def test_an_idle_run_takes_more_input_and_explains_what_it_cannot_take():
    async with InProcessExecution.OpenStreamingAsync(counter([], 0)) as handle:
        assert await handle.GetStatusAsync() is RunStatus.NotStarted
        assert [await handle.TrySendMessageAsync(message) for message in (1, "two", 3)] == [True, False, True]
        events = await watch(handle)
    assert outputs(events) == [1, 3]
    assert "input of type str" in of(WorkflowWarningEvent, events)[0].Data


@pytest.mark.parametrize("start", STARTS)
async def test_a_request_is_answered_from_inside_the_watch(start):
    seen = []
    async with start(asking(), 1) as handle, asyncio.timeout(5):
        async for event in handle.WatchStreamAsync():
            seen.append(event)
            if isinstance(event, RequestInfoEvent):
                assert (event.Request.TryGetDataAs(int), event.Request.PortInfo.PortId) == (1, "ask")
                await handle.SendResponseAsync(event.Request.CreateResponse("yes"))
    assert outputs(seen) == ["yes"]


async def test_a_response_to_an_idle_workflow_starts_a_new_invocation_however_early_it_comes():
    seen = []

    async def linger(message, ctx):
        await settle()

    flow = (
        Flow("dotnet").ask("ask").step("b", output, str).step("c", linger).fan_out("a", ["ask", "c"]).edge("ask", "b")
    )
    async with InProcessExecution.RunStreamingAsync(flow.build(), 1) as handle:
        async for event in handle.WatchStreamAsync():
            seen.append(event)
            if isinstance(event, RequestInfoEvent):
                assert await handle.GetStatusAsync() is RunStatus.Running
                await handle.SendResponseAsync(event.Request.CreateResponse("yes"))
    assert (len(of(WorkflowStartedEvent, seen)), outputs(seen)) == (2, ["yes"])


async def test_run_to_completion_sends_what_its_callback_returns():
    seen = []

    def respond(event):
        seen.append(event)
        return event.Request.CreateResponse("yes") if isinstance(event, RequestInfoEvent) else None

    async with InProcessExecution.RunStreamingAsync(asking(), 1) as handle:
        await handle.RunToCompletionAsync(respond)
    assert outputs(seen) == ["yes"]


async def test_a_bad_response_is_refused_and_the_request_stays_pending():
    async with InProcessExecution.RunAsync(asking(), 1) as handle:
        request = of(RequestInfoEvent, handle.NewEvents)[0].Request
        good = request.CreateResponse("yes")
        for responses, cause in [
            ([ExternalResponse(request.PortInfo, request.RequestId, 5)], "type str, but got int"),
            ([ExternalResponse(request.PortInfo, "other", "yes")], "No request with the id 'other'"),
            ([good, good], "answer one request"),
        ]:
            with pytest.raises(InvalidOperationException, match=cause):
                await handle.ResumeAsync(responses)
        assert await handle.GetStatusAsync() is RunStatus.PendingRequests
        await handle.ResumeAsync([good])
        assert outputs(handle.NewEvents) == ["yes"]
        with pytest.raises(InvalidOperationException, match="Answer each request once"):
            await handle.ResumeAsync([good])


async def test_a_port_that_gets_something_else_than_its_request_warns():
    ran = await run(asking(), "not an int")
    assert (ran.requests, ["type str from 'a' was lost" in warning for warning in ran.warnings]) == ([], [True])


async def test_an_untyped_condition_that_trips_over_a_ports_wrapper_is_told_the_remedy():
    ran = await Flow("dotnet").ask("a").edge("a", "b", lambda answer: answer.isupper()).run(1, ["yes"])
    assert "messageType=" in str(ran.error)


async def test_a_halt_stops_the_run_after_its_superstep_and_it_can_go_on():
    seen = []
    async with InProcessExecution.RunAsync(counter(seen, 4, halt_at=2), 1) as handle:
        assert (seen, handle.Outcome) == ([1, 2], "waiting")
        await handle.ResumeAsync()
        assert (seen, handle.Outcome) == ([1, 2, 3, 4], "completed")


@pytest.mark.parametrize("start", STARTS)
async def test_a_new_watch_goes_on_after_a_halt(start):
    seen = []
    async with start(counter(seen, 4, halt_at=2), 1) as handle:
        await settle()
        assert outputs(await watch(handle, blocks=True)) == [1, 2]
        await settle()
        assert seen == [1, 2]
        assert outputs(await watch(handle, blocks=True)) == [3, 4]


@pytest.mark.parametrize(("start", "lead"), [(STARTS[0], 1100), (STARTS[1], 0)])
async def test_a_run_waits_for_a_slow_watcher(start, lead):
    seen = []
    async with start(counter(seen), 1) as handle:
        async for event in handle.WatchStreamAsync():
            if isinstance(event, WorkflowOutputEvent):
                await asyncio.sleep(0.05)
                assert len(seen) <= 1 + lead
                break
    assert other_tasks() == set()


async def test_there_is_one_watcher_at_a_time_and_the_next_picks_up_where_it_left():
    async with InProcessExecution.RunStreamingAsync(counter([], 3), 1) as handle:
        async for event in handle.WatchStreamAsync():
            with pytest.raises(InvalidOperationException, match="one watcher"):
                handle.WatchStreamAsync()
            if isinstance(event, WorkflowOutputEvent):
                break
        assert outputs(await watch(handle)) == [2, 3]


async def test_cancelling_ends_the_run_and_its_watch():
    async def hang(message, ctx):
        await ctx.raw.AddEventAsync(WorkflowEvent("hanging"))
        await asyncio.Event().wait()

    workflow = Flow("dotnet").step("a", hang, shareable=False).build()
    for _ in range(2):
        async with InProcessExecution.RunStreamingAsync(workflow, 1) as handle, asyncio.timeout(5):
            async for event in handle.WatchStreamAsync():
                if event.Data == "hanging":
                    await handle.CancelRunAsync()
        assert (handle.Outcome, other_tasks()) == ("cancelled", set())
        async with InProcessExecution.RunStreamingAsync(workflow, 1):
            pass


async def test_a_waiting_run_does_not_keep_the_workflow_busy_and_gets_its_fields_back():
    class Clerk(Executor):
        order = None

        @MessageHandler(Send=int)
        async def take(self, order: int, context) -> None:
            self.order = [order]
            await context.SendMessageAsync(order)

        @MessageHandler(Yield=tuple)
        async def finish(self, answer: str, context) -> None:
            await context.YieldOutputAsync((*self.order, answer))

        async def OnCheckpointingAsync(self, context):
            await context.QueueStateUpdateAsync("order", self.order)

        async def OnCheckpointRestoredAsync(self, context):
            self.order = await context.ReadStateAsync("order")

    clerk = Clerk("clerk")
    workflow = WorkflowBuilder(clerk).AddExternalCall(int, str, clerk, "ask").WithOutputFrom(clerk).Build()
    async with InProcessExecution.RunAsync(workflow, 1) as first, InProcessExecution.RunAsync(workflow, 2) as second:
        for handle, order in ((first, 1), (second, 2)):
            await handle.ResumeAsync([of(RequestInfoEvent, handle.NewEvents)[0].Request.CreateResponse("yes")])
            assert outputs(handle.NewEvents) == [(order, "yes")]


async def test_a_reset_for_another_run_does_not_empty_the_lists_of_a_waiting_one():
    class Basket(Executor, IResettableExecutor):
        def __init__(self):
            super().__init__("a")
            self.items = []

        @MessageHandler
        def add(self, item: int) -> int:
            self.items.append(item)
            return sum(self.items)

        async def ResetAsync(self):
            self.items.clear()

    workflow = Flow("dotnet").node("a", Basket()).build()
    async with InProcessExecution.RunAsync(workflow, 1) as first:
        assert (await run(workflow, 10)).outputs == [10]
        await first.ResumeAsync(2)
        assert outputs(first.OutgoingEvents) == [1, 3]


async def test_a_sub_workflow_passes_up_its_executors_events_and_its_failure():
    inner = Flow("dotnet", "x").step("y", fail).edge("x", "y").build()
    async with InProcessExecution.RunAsync(Flow("dotnet").nest("a", inner).build(), 1) as handle:
        events = handle.NewEvents
    assert [event.ExecutorId for event in of(ExecutorInvokedEvent, events)] == ["a", "x", "y"]
    assert len(of(SuperStepStartedEvent, events)) == 1
    [error] = of(WorkflowErrorEvent, events)
    assert (type(error), error.SubworkflowId, type(error.Exception)) == (SubworkflowErrorEvent, "a", KeyError)


async def test_a_sub_workflows_request_goes_out_through_a_port_of_the_parent():
    sub, port = asking().BindAsExecutor("sub"), RequestPort.Create(int, str, "outer")
    workflow = WorkflowBuilder(sub).AddEdge(sub, port).AddEdge(port, sub).WithOutputFrom(sub).Build(strict=True)
    ran = await run(workflow, 1, ["yes"])
    assert (ran.outputs, ran.outcome) == (["yes"], "completed")
    unwired = await run(WorkflowBuilder(sub).Build(), 1)
    assert "ExternalRequest from 'sub' was lost" in unwired.warnings[0]
