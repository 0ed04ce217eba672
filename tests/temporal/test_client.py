import asyncio
from dataclasses import dataclass

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.converter import DataConverter, PayloadCodec

import twinflow
from tests.temporal.cluster import Cluster, error_of, id_of
from tests.twins import Flow, output
from twinflow import dotnet, temporal
from twinflow.temporal import (
    RequestNotPendingError,
    ServerError,
    SessionNotFoundError,
    TemporalHostError,
    WorkflowClient,
    connect,
)


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


@dataclass
class Order:
    number: int
    lines: dict[str, float]


class Progress(twinflow.WorkflowEvent):
    def __init__(self, share):
        super().__init__("progress", share)


class Noted(dotnet.WorkflowEvent): ...


def approval(api):
    return Flow(api).ask("ask").step("end", output, str).chain("a", "ask", "end").build()


def test_exports():
    assert sorted(temporal.__all__) == sorted(name for name in vars(temporal) if name[0].isupper() or name == "connect")


async def test_python_events_are_those_of_a_local_stream(cluster):
    @twinflow.executor
    async def take(order: Order, ctx: twinflow.WorkflowContext[Order, Order]):
        await ctx.add_event(Progress(0.5))
        await ctx.yield_output(order)
        await ctx.send_message(order)

    workflow, order = twinflow.WorkflowBuilder(start_executor=take).build(), Order(1, {"z": 1e-9, "a": 2.0})
    local = [event async for event in workflow.run(order, stream=True)]
    async with cluster.serving(workflow) as client:
        remote = [event async for event in (await client.start(order)).events()]
    assert list(map(repr, remote)) == list(map(repr, local))
    assert {"warning", "progress"} <= {event.type for event in remote}


async def test_dotnet_events_are_those_of_a_local_run(cluster):
    async def note(number, ctx):
        await ctx.raw.AddEventAsync(Noted(number))
        await ctx.set("seen", number)
        await ctx.send(number)

    def facts(event):
        return repr(event), getattr(event, "StartInfo", None), getattr(event, "CompletionInfo", None)

    workflow = Flow("dotnet").step("a", note).step("b", output).chain("a", "b").build()
    async with dotnet.InProcessExecution.RunAsync(workflow, 1) as local:
        expected = list(map(facts, local.NewEvents))
    assert list(map(facts, (await cluster.run(workflow)).events)) == expected


async def test_a_handlers_exception_comes_back_as_itself_and_is_not_retried(cluster, api):
    calls = []

    async def decline(number, ctx):
        calls.append(number)
        raise Declined(code=51)

    error = await error_of(cluster.run(Flow(api).step("a", decline).build()))
    assert (type(error), str(error), error.code, calls) == (Declined, "declined with 51", 51, [1])
    assert "in decline" in str(error.__cause__)


async def test_of_two_answers_at_once_one_is_taken(cluster, api):
    async with cluster.serving(approval(api)) as client:
        run = await client.start(1)
        assert (await run.result()).outcome == "waiting"
        (request,) = await run.pending_requests()
        with pytest.raises((ValueError, dotnet.InvalidOperationException), match="str"):
            await run.respond({id_of(request): 5})
        answers = ["yes", "no", "maybe"]
        tries = (client.get(run.session_id).respond({id_of(request): answer}) for answer in answers)
        results = await asyncio.gather(*tries, return_exceptions=True)
        assert sum(isinstance(result, RequestNotPendingError) for result in results) == 2
        assert (await run.result()).outputs == [answers[results.index(None)]]
        assert await run.pending_requests() == []


async def test_a_request_can_be_answered_while_a_sibling_still_runs(cluster, api):
    answered = asyncio.Event()

    async def wait(number, ctx):
        await answered.wait()

    flow = Flow(api).ask("ask").step("slow", wait).step("end", output, str)
    async with cluster.serving(flow.fan_out("a", ["slow", "ask"]).edge("ask", "end").build()) as client:
        run = await client.start(1)
        async for event in run.events():
            if isinstance(event, dotnet.RequestInfoEvent):
                await run.respond(event.Request.CreateResponse("yes"))
                answered.set()
            elif getattr(event, "type", None) == "request_info":
                await run.respond({event.request_id: "yes"})
                answered.set()
        result = await run.result()
    assert (result.outcome, result.outputs) == ("completed", ["yes"])


async def test_cancelling_stops_a_running_handler(cluster, api):
    started, stopped = asyncio.Event(), asyncio.Event()

    async def hang(number, ctx):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with cluster.serving(Flow(api).step("a", hang).build(), policy=temporal.TurnPolicy(lost_after=3)) as client:
        run = await client.start(1)
        await started.wait()
        await run.cancel()
        assert (await run.result()).outcome == "cancelled"
        assert stopped.is_set()


async def test_cancelling_a_waiting_session_ends_its_requests(cluster):
    async with cluster.serving(approval("python")) as client:
        run = client.get((await client.run(1)).session_id)
        (request,) = await run.pending_requests()
        await run.cancel()
        assert await run.pending_requests() == []
        assert (await run.result()).outcome == "cancelled"
        with pytest.raises(RequestNotPendingError):
            await run.respond({request.request_id: "late"})


async def test_a_session_cancelled_before_any_worker_came_runs_nothing(cluster):
    workflow = Flow("python").step("a", output).build()
    run = await cluster.client(workflow).start(1)
    await run.cancel()
    async with cluster.worker(workflow):
        result = await run.result()
    assert (result.outcome, result.events) == ("cancelled", [])


async def test_a_halted_run_can_be_resumed(cluster):
    async def halt(number, ctx):
        await ctx.send(number)
        await ctx.raw.RequestHaltAsync()

    async with cluster.serving(Flow("dotnet").step("a", halt).step("b", output).chain("a", "b").build()) as client:
        first = await client.run(1)
        assert (first.outcome, first.outputs) == ("waiting", [])
        run = client.get(first.session_id)
        await run.resume()
        assert (await run.result()).outputs == [1]
        with pytest.raises(TemporalHostError, match="has ended"):
            await run.resume()


async def test_session_ids(cluster):
    async with cluster.serving(approval("python")) as client:
        result = await client.run(1, session_id=f"order/{cluster.queue} é")
        with pytest.raises(TemporalHostError, match="has been used"):
            await client.start(2, session_id=result.session_id)
        await client.get(result.session_id).cancel()
        assert (await client.get(result.session_id).result()).outcome == "cancelled"
        with pytest.raises(TemporalHostError, match="has been used"):
            await client.start(2, session_id=result.session_id)
        with pytest.raises(SessionNotFoundError, match="never-started"):
            await client.get("never-started").result()


async def test_a_terminated_session_is_a_failure(cluster):
    run = await cluster.client(approval("python")).start(1)
    await cluster.server.get_workflow_handle(run.session_id).terminate(reason="by an operator")
    with pytest.raises(TemporalHostError, match="by an operator"):
        await run.result()


async def test_a_payload_codec_covers_all_user_data(address):
    class Reverse(PayloadCodec):
        async def encode(self, payloads):
            return [Payload(metadata={"encoding": b"reversed"}, data=p.SerializeToString()[::-1]) for p in payloads]

        async def decode(self, payloads):
            return [Payload.FromString(payload.data[::-1]) for payload in payloads]

    async def leak(text, ctx):
        raise ValueError(text)

    cluster = Cluster(await connect(address, data_converter=DataConverter(payload_codec=Reverse())))
    workflow = Flow("python").ask("ask", str).step("end", leak).chain("a", "ask", "end").build()
    async with cluster.serving(workflow) as client:
        run = client.get((await client.run("hush-hush")).session_id)
        await run.respond({id_of((await run.pending_requests())[0]): "hush-hush"})
        with pytest.raises(ValueError, match="hush-hush"):
            await run.result()
    (events,) = await cluster.executions(run.session_id)
    assert b"hush-hush" not in b"".join(event.SerializeToString() for event in events)


async def test_an_unreachable_server_is_named(closed_address):
    with pytest.raises(ServerError, match=f"Cannot reach a Temporal server at '{closed_address}'"):
        await connect(closed_address)
    with pytest.raises(ServerError, match="TEMPORAL_ADDRESS"):
        await connect()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policies": {"typo": temporal.TurnPolicy()}}, "'typo', which is not the id of an executor"),
        ({"max_parallel_turns": 2001}, "max_parallel_turns"),
        ({"continue_after": 10**5}, "continue_after"),
        ({"patience": 0}, "patience"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        WorkflowClient(None, approval("python"), **options)
