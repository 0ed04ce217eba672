"""Executors and builders under the .NET API."""

from __future__ import annotations

from dataclasses import dataclass

import pytest

from tests.twins import run
from twinflow.dotnet import (
    AggregatingExecutor,
    BindAsExecutor,
    BindExecutor,
    Executor,
    ExecutorCompletedEvent,
    ExecutorOptions,
    InProcessExecution,
    InvalidOperationException,
    IResettableExecutor,
    IWorkflowContext,
    MessageHandler,
    OutputTag,
    RequestPort,
    SendsMessage,
    StatefulExecutor,
    WorkflowBuilder,
    WorkflowOutputEvent,
    YieldsOutput,
)


class Upper(Executor[str, str]):
    async def HandleAsync(self, message, context):
        return message.upper()


def echo(id):
    return BindAsExecutor(lambda message: (id, message), id, messageType=object)


def alone(node):
    return WorkflowBuilder(node).WithOutputFrom(node).Build()


async def test_a_return_value_is_sent_and_then_yielded_after_the_completed_event():
    upper, last = Upper("upper"), echo("last")
    workflow = WorkflowBuilder(upper).AddEdge(upper, last).WithOutputFrom(upper, last).Build()
    async with InProcessExecution.RunAsync(workflow, "hi") as handle:
        told = [
            (type(e), e.Data) for e in handle.NewEvents if isinstance(e, ExecutorCompletedEvent | WorkflowOutputEvent)
        ]
    assert told == [
        (kind, data) for data in ("HI", ("last", "HI")) for kind in (ExecutorCompletedEvent, WorkflowOutputEvent)
    ]


@pytest.mark.parametrize(
    ("options", "outputs"),
    [
        (ExecutorOptions(AutoSendMessageHandlerResultObject=False), ["HI"]),
        (ExecutorOptions(AutoYieldOutputHandlerResultObject=False), [("last", "HI")]),
    ],
)
async def test_each_use_of_a_return_value_can_be_turned_off(options, outputs):
    upper, last = Upper("upper", options), echo("last")
    ran = await run(WorkflowBuilder(upper).AddEdge(upper, last).WithOutputFrom(upper, last).Build(), "hi")
    assert ran.outputs == outputs


async def test_only_named_executors_yield_and_a_final_return_value_is_no_lost_message():
    ran = await run(WorkflowBuilder(Upper("upper")).Build(strict=True), "hi")
    assert (ran.outputs, ran.warnings, ran.outcome) == ([], [], "completed")


async def test_intermediate_outputs_are_tagged():
    upper = Upper("upper")
    workflow = WorkflowBuilder(upper).WithOutputFrom(upper, OutputTag.Intermediate).Build()
    async with InProcessExecution.RunAsync(workflow, "hi") as handle:
        [event] = [event for event in handle.NewEvents if isinstance(event, WorkflowOutputEvent)]
    assert (event.IsIntermediate(), event.Is(str), event.As(str), event.As(int)) == (True, True, "HI", None)


async def test_message_handlers_may_be_sync_and_lookup_goes_up_the_bases():
    @dataclass
    class Order: ...

    class RushOrder(Order): ...

    class Desk(Executor):
        @MessageHandler
        def on_anything(self, message: object, context: IWorkflowContext) -> str:
            return "anything"

        @MessageHandler(Yield=[str])
        async def on_order(self, order: Order, context: IWorkflowContext) -> None:
            await context.YieldOutputAsync("order")

    workflow = alone(Desk("desk"))
    assert [(await run(workflow, message)).outputs for message in (RushOrder(), 1)] == [["order"], ["anything"]]


async def test_a_protocol_may_be_configured_in_code():
    class Configured(Executor):
        def ConfigureProtocol(self, protocolBuilder):
            def routes(routeBuilder):
                routeBuilder.AddHandler(lambda n, context: context.YieldOutputAsync(float(n)), int).AddCatchAll(repr)

            return protocolBuilder.ConfigureRoutes(routes).YieldsOutput(float)

    workflow = alone(Configured("a"))
    assert [(await run(workflow, message)).outputs for message in (1, "x")] == [[1.0], ["'x'"]]
    assert (await workflow.DescribeProtocolAsync()).Accepts == (int, object)


@pytest.mark.parametrize(
    ("method", "remedy"), [("SendMessageAsync", "SendsMessage"), ("YieldOutputAsync", "YieldsOutput")]
)
async def test_an_undeclared_type_throws_in_the_handler(method, remedy):
    @SendsMessage(int)
    @YieldsOutput(int)
    class Careless(Executor[int]):
        async def HandleAsync(self, message, context):
            await getattr(context, method)("text")

    ran = await run(alone(Careless("a")), 1)
    assert isinstance(ran.error, InvalidOperationException)
    assert f"Put @{remedy}(str) on" in str(ran.error)


async def test_a_predicate_raises_inside_the_send_where_the_handler_can_catch_it():
    @SendsMessage(int)
    async def careful(n: int, context: IWorkflowContext) -> None:
        with pytest.raises(ZeroDivisionError):
            await context.SendMessageAsync(0)

    a, before, after = BindAsExecutor(careful, "a"), echo("before"), echo("after")
    builder = WorkflowBuilder(a).AddEdge(a, before).AddEdge(a, echo("b"), lambda n: 1 / n).AddEdge(a, after)
    ran = await run(builder.WithOutputFrom(before, after).Build(), 1)
    assert (ran.outputs, ran.outcome) == ([("before", 0)], "completed")


async def test_a_typed_predicate_gets_the_default_value_in_place_of_another_type():
    seen = []

    def for_lists(message: list) -> bool:
        seen.append(message)
        return False

    upper = Upper("upper")
    builder = WorkflowBuilder(upper).AddEdge(upper, echo("b"), for_lists)
    await run(builder.AddEdge(upper, echo("c"), seen.append, messageType=int).Build(), "hi")
    assert seen == [None, 0]


async def test_the_extension_methods_add_edges():
    upper, (b, c, d, e, f) = Upper("upper"), map(echo, "bcdef")
    builder = WorkflowBuilder(upper).ForwardMessage(str, upper, [b, c], str.isupper).ForwardExcept(str, upper, d)
    builder.AddChain(b, [e, f]).AddSwitch(c, lambda switch: switch.AddCase(lambda message: False, d))
    ran = await run(builder.WithOutputFrom([c, d, f]).Build(strict=True), "hi")
    assert ran.outputs == [("c", "HI"), ("f", ("e", ("b", "HI")))]


async def test_an_external_call_comes_back_to_its_source():
    class Caller(Executor):
        @MessageHandler(Send=int)
        async def start(self, n: int, context: IWorkflowContext) -> None:
            await context.SendMessageAsync(n)

        @MessageHandler(Yield=str)
        async def finish(self, answer: str, context: IWorkflowContext) -> None:
            await context.YieldOutputAsync(answer)

    caller = Caller("caller")
    workflow = WorkflowBuilder(caller).AddExternalCall(int, str, caller, "port").WithOutputFrom(caller).Build()
    assert (await run(workflow, 1, ["yes"])).outputs == ["yes"]
    assert workflow.ReflectPorts()["port"].ResponseType is str


async def test_a_repeated_edge_is_a_build_error_unless_it_is_idempotent():
    a, b = Upper("a"), echo("b")
    with pytest.raises(InvalidOperationException, match=r"'a' to 'b' was added twice.*idempotent"):
        WorkflowBuilder(a).AddEdge(a, b).AddEdge(a, b).Build()
    workflow = WorkflowBuilder(a).AddEdge(a, b).AddEdge(a, b, idempotent=True).WithOutputFrom(b).Build()
    assert (await run(workflow, "x")).outputs == [("b", "X")]


def test_a_label_may_stand_where_the_condition_would():
    a = Upper("a")
    workflow = WorkflowBuilder(a).AddEdge(a, echo("b"), "one").AddFanOutEdge(a, [echo("c")], "all").Build()
    assert [(edge.Label, edge.HasCondition) for edge in workflow.ReflectEdges()["a"]] == [
        ("one", False),
        ("all", False),
    ]


async def test_a_placeholder_is_bound_later():
    builder = WorkflowBuilder("a").AddEdge("a", "b").WithOutputFrom("b").BindExecutor(Upper("a"))
    with pytest.raises(InvalidOperationException, match=r"unbound.*'b'"):
        builder.Build()
    assert (await run(builder.BindExecutor(echo("b")).Build(), "x")).outputs == [("b", "X")]


def test_bad_graphs_and_executors():
    class Untyped(Executor):
        async def HandleAsync(self, message, context): ...

    class WithToken(Executor[int]):
        async def HandleAsync(self, message, context, cancellationToken): ...

    orphaned = WorkflowBuilder(Upper("a")).AddEdge(echo("x"), echo("y"))
    assert orphaned.Build(validateOrphans=False).StartExecutorId == "a"
    for attempt, error, cause in [
        (orphaned.Build, InvalidOperationException, "unreachable.*'x', 'y'"),
        (lambda: WorkflowBuilder(Upper("a")).AddEdge(Upper("a"), "b"), InvalidOperationException, "Two different"),
        (lambda: WorkflowBuilder(Executor("a")), ValueError, "no handlers"),
        (lambda: WorkflowBuilder(Untyped("a")), ValueError, "no type annotation"),
        (lambda: WorkflowBuilder(WithToken("a")), ValueError, "no cancellation token"),
        (lambda: WorkflowBuilder(str.upper), TypeError, "BindAsExecutor"),
        (lambda: BindAsExecutor(lambda message: 1, "a"), ValueError, "no type annotation"),
        (lambda: WorkflowBuilder("a").AddFanOutEdge("a", []), ValueError, "empty"),
        (lambda: WorkflowBuilder("a").AddFanInBarrierEdge(["a", "a"], "b"), ValueError, "listed twice"),
        (lambda: RequestPort.Create("port", int, str), TypeError, r"Create\(Order, bool, "),
    ]:
        with pytest.raises(error, match=cause):
            attempt()


async def test_state_is_private_unless_its_scope_is_named():
    async def write(n: int, context: IWorkflowContext) -> int:
        for scope in (None, "team", "cleared"):
            await context.QueueStateUpdateAsync("k", n, scope)
        await context.QueueClearScopeAsync("cleared")
        await context.InvokeWithStateAsync(lambda total, _: total + 1, "k", scopeName="team")
        return n

    async def read(n: int, context: IWorkflowContext) -> tuple:
        values = [await context.ReadStateAsync("k", scope) for scope in (None, "team", "cleared")]
        return *values, await context.ReadOrInitStateAsync("new", list), await context.ReadStateKeysAsync("team")

    a, b = BindAsExecutor(write, "a"), BindAsExecutor(read, "b")
    ran = await run(WorkflowBuilder(a).AddEdge(a, b).WithOutputFrom(b).Build(), 5)
    assert ran.outputs == [(None, 6, None, [], {"k"})]


async def test_stateful_and_aggregating_executors_keep_their_state_in_the_run():
    class Total(StatefulExecutor[int, int, int]):
        async def HandleAsync(self, message, context):
            await self.InvokeWithStateAsync(lambda total, _: total + message, context)
            return await self.ReadStateAsync(context)

    for node in (Total("a", int), AggregatingExecutor("a", lambda total, n: (total or 0) + n, messageType=int)):
        workflow = alone(node)
        for _ in range(2):
            async with InProcessExecution.RunAsync(workflow, 1) as handle:
                await handle.ResumeAsync([2, 3])
                assert [e.Data for e in handle.OutgoingEvents if isinstance(e, WorkflowOutputEvent)] == [1, 3, 6]


async def test_hooks_run_around_each_superstep_and_a_reset_follows_the_run():
    calls = []

    def note(name):
        async def hook(self, *arguments):
            calls.append(name)

        return hook

    class Hooked(Executor[int], IResettableExecutor):
        InitializeAsync, ResetAsync, HandleAsync = (
            note("init"),
            note("reset"),
            lambda self, message: calls.append(message),
        )
        OnMessageDeliveryStartingAsync, OnMessageDeliveryFinishedAsync = note("("), note(")")

    async with InProcessExecution.RunAsync(alone(Hooked("a")), 1) as handle:
        await handle.ResumeAsync(2, 3)
    assert calls == ["init", "(", 1, ")", "(", 2, 3, ")", "reset"]


async def test_a_factory_is_called_for_each_run_with_its_session():
    calls = []

    async def make(id, sessionId):
        calls.append((id, sessionId))
        return Upper(id)

    workflow = alone(BindExecutor(make, "upper"))
    for session in ("one", "two"):
        async with InProcessExecution.RunAsync(workflow, "hi", sessionId=session) as handle:
            assert (handle.SessionId, handle.Outcome) == (session, "completed")
    assert calls == [("upper", "one"), ("upper", "two")]


async def test_a_type_in_place_of_a_state_key_and_a_result_of_the_wrong_type_fail_the_run():
    async def read(n: int, context: IWorkflowContext) -> None:
        await context.ReadStateAsync(int, "k")

    def miscount(n: int) -> str:
        return n

    assert "Leave out C#'s type" in str((await run(alone(BindAsExecutor(read, "a")), 1)).error)
    assert "'a' returned a value of type int" in str((await run(alone(BindAsExecutor(miscount, "a")), 1)).error)


async def test_an_int_returned_for_a_float_is_converted():
    [result] = (await run(alone(BindAsExecutor(abs, "a", messageType=int, resultType=float)), -1)).outputs
    assert (result, type(result)) == (1.0, float)


async def test_a_yield_that_nobody_can_see_is_pointed_out(caplog):
    @YieldsOutput(int)
    async def speak(n: int, context: IWorkflowContext) -> None:
        await context.YieldOutputAsync(n)

    assert (await run(WorkflowBuilder(BindAsExecutor(speak, "a")).Build(), 1)).warnings == []
    assert "Add WithOutputFrom" in caplog.text
