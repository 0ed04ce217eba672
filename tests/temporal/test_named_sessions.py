"""Sessions that take further messages, cancelled requests, and agents' run arguments."""

import asyncio
import threading
from contextlib import suppress

import pytest
from agent_framework import FunctionInvocationContext, tool

import twinflow
from tests.agents.scripted import calling, scripted_agent
from tests.local.replaced import ANSWERS, WITH_LOST_REPLIES, paying
from tests.temporal.cluster import error_of, id_of, until
from tests.temporal.test_operating import step
from tests.twins import Flow, output
from twinflow.temporal import PayloadError, RequestNotPendingError, TemporalHostError


async def add(number, ctx):
    await ctx.set("total", total := (await ctx.get("total") or 0) + number)
    await ctx.output(total)


async def test_messages_take_their_turns_and_each_caller_gets_its_own_result(cluster, api):
    async with cluster.serving(Flow(api).step("a", add, int).build(), continue_after=20) as client:
        session = client.session(cluster.queue)
        results = await asyncio.gather(*(client.session(cluster.queue).run(number) for number in (1, 10, 100)))
        totals = [result.outputs[0] for result in results]
        assert max(totals) == 111
        assert [str(total).zfill(3)[place] for total, place in zip(totals, (2, 1, 0), strict=True)] == ["1"] * 3
        assert len(set(totals)) == 3
        with pytest.raises((TypeError, RuntimeError), match="cannot handle"):
            await session.run("text")
        assert (await session.run(1000)).outputs == [1111]
        assert len(await cluster.executions(session.session_id)) > 1
        with pytest.raises(TemporalHostError, match="has been used"):
            await client.start(1, session_id=session.session_id)
        await session.end()
        with pytest.raises(TemporalHostError, match="has ended"):
            await session.run(1)


async def test_a_session_for_one_message_refuses_another(cluster):
    async with cluster.serving(Flow("python").ask("ask").chain("a", "ask").build()) as client:
        session = client.session((await client.run(1)).session_id)
        with pytest.raises(TemporalHostError, match="started for one message"):
            await session.run(2)
        await session.end()


async def test_the_same_message_finishes_failed_work_and_another_drops_it(cluster, api):
    played, outages = [], []

    async def charge(number):
        played.append(f"charge {number}")

    async def pay(number, ctx):
        await step(ctx, "charge", charge, number)
        if outages:
            await until(lambda: f"sibling {number}" in played)
            raise outages.pop()
        await ctx.output(number)

    async def sibling(number, ctx):
        played.append(f"sibling {number}")
        await ctx.output(-number)

    flow = Flow(api).step("pay", pay).step("sibling", sibling).fan_out("a", ["pay", "sibling"])
    async with cluster.serving(flow.build(), continue_after=20) as client:
        session = client.session(cluster.queue)
        for failing, following in (1, 1), (2, 3):
            outages.append(ConnectionError())
            assert isinstance(await error_of(session.run(failing)), ConnectionError)
            outputs = (await session.run(following)).outputs
            # Under the .NET API the failed run's result had the sibling's output.
            assert set(outputs) == ({1} if (api, following) == ("dotnet", 1) else {following, -following})
            assert len(outputs) == len(set(outputs))
        await session.end()
    assert sorted(played) == [f"{deed} {number}" for deed in ("charge", "sibling") for number in (1, 2, 3)]


async def test_work_that_recorded_too_much_to_keep_is_not_resumed_and_gives_way_to_another_message(cluster):
    charged = []

    async def charge(size):
        charged.append(size)
        return "x" * size

    async def pay(size, ctx):
        await step(ctx, "charge", charge, size)
        if len(charged) == 1:
            raise ConnectionError
        await ctx.output(size)

    async with cluster.serving(Flow("python").step("a", pay).build()) as client:
        session = client.session(cluster.queue)
        assert isinstance(await error_of(session.run(600_000)), ConnectionError)
        for _ in range(2):
            error = await error_of(session.run(600_000))
            assert (type(error), "would repeat its steps" in str(error)) == (PayloadError, True)
        assert (await session.run(1)).outputs == [1]
        await session.end()
    assert charged == [600_000, 1]


async def test_a_new_message_does_not_lose_an_answer_whose_work_failed(cluster):
    outages = [ConnectionError(), ConnectionError()]

    async def confirm(answer, ctx):
        await ctx.output("confirmed")
        await ctx.send(answer)

    async def end(answer, ctx):
        if outages:
            raise outages.pop()
        await ctx.output(answer)

    flow = Flow("python").ask("ask").step("confirm", confirm).step("end", end)
    async with cluster.serving(flow.chain("a", "ask", "confirm", "end").build()) as client:
        session = client.session(cluster.queue)
        await session.run(1)
        await session.respond({(request_id := id_of((await session.pending_requests())[0])): "yes"})
        with pytest.raises(ConnectionError):
            await session.result()
        with pytest.raises(TemporalHostError, match="Call resume"):
            await session.run(2)
        with pytest.raises(TemporalHostError, match="once resume"):
            await session.respond({request_id: "no"})
        await session.resume()
        with pytest.raises(ConnectionError):
            await session.result()
        await session.respond({request_id: "yes"})
        assert (await session.result()).outputs == ["confirmed", "yes"]
        await session.end()


async def test_an_answer_whose_handler_failed_can_be_repeated_or_replaced(cluster, api):
    charged = []

    async def charge(answer):
        charged.append(answer)

    async def take(answer, ctx):
        await step(ctx, "charge", charge, answer)
        if answer == "too much":
            raise ValueError(answer)
        await ctx.output(answer)

    class Asker(twinflow.Executor):
        @twinflow.handler
        async def ask(self, number: int, ctx: twinflow.WorkflowContext) -> None:
            await ctx.request_info(number, str)

        @twinflow.response_handler
        async def answered(self, number: int, answer: str, ctx: twinflow.WorkflowContext[None, str]) -> None:
            await ctx.step("charge", charge, answer)
            if answer == "too much":
                raise ValueError(answer)
            await ctx.yield_output(answer)

    if api == "python":
        workflow = twinflow.WorkflowBuilder(start_executor=Asker("asker")).build()
    else:
        workflow = Flow(api).ask("ask").step("take", take, str).chain("a", "ask", "take").build()
    async with cluster.serving(workflow, continue_after=10) as client:
        session = client.session(cluster.queue)
        await session.run(1)
        request_id = id_of((await session.pending_requests())[0])
        for _ in range(2):
            await session.respond({request_id: "too much"})
            assert isinstance(await error_of(session.result()), ValueError)
        await session.respond({request_id: "enough"})
        assert ((await session.result()).outputs, charged) == (["enough"], ["too much", "enough"])
        with pytest.raises(RequestNotPendingError):
            await session.respond({request_id: "more"})
        await session.end()


async def test_cancelling_the_request_of_a_failed_answer_frees_its_session(cluster):
    class Asker(twinflow.Executor):
        @twinflow.handler
        async def ask(self, words: list, ctx: twinflow.WorkflowContext) -> None:
            for word in words:
                await ctx.request_info(word, int, request_id=word)

        @twinflow.response_handler
        async def answered(self, word: str, number: int, ctx: twinflow.WorkflowContext[None, float]) -> None:
            await ctx.yield_output(1 / number)

    async with cluster.serving(twinflow.WorkflowBuilder(start_executor=Asker("asker")).build()) as client:
        session = client.session(cluster.queue)
        await session.run(["a", "b"])
        await session.respond({"a": 0})
        assert isinstance(await error_of(session.result()), ZeroDivisionError)
        await session.cancel_pending_requests(["a"])
        await session.respond({"b": 2})
        assert (await session.result()).outputs == [0.5]
        await session.end()


async def test_requests_can_be_cancelled(cluster, api):
    workflow = Flow(api).ask("one").ask("two").fan_out("a", ["one", "two"]).build()
    async with cluster.serving(workflow) as client:
        run = client.get((await client.run(1)).session_id)
        one, two = map(id_of, await run.pending_requests())
        await run.cancel_pending_requests([one, "unknown"])
        assert (await run.result()).outcome == "waiting"
        assert list(map(id_of, await run.pending_requests())) == [two]
        await run.cancel_pending_requests([one, two])
        assert ((await run.result()).outcome, await run.is_open()) == ("cancelled", False)


async def test_an_agent_gets_its_run_arguments_and_hears_of_a_cancelled_approval(cluster):
    seen = []

    @tool(approval_mode="always_require")
    def whoami(ctx: FunctionInvocationContext) -> str:
        """Tells."""
        seen.append(ctx.kwargs["user"])
        return "told"

    def build():
        return twinflow.WorkflowBuilder(start_executor=scripted_agent(reply=calling("whoami"))).build()

    local = build()
    (asked,) = (await local.run("go", tools=[whoami])).get_request_info_events()
    refused = [reply.text for reply in (await local.cancel_pending_requests([asked.request_id])).get_outputs()]
    keywords = twinflow.WorkflowInvocationKwargs({"user": "all"}, {"bot": {"user": "di"}})
    async with cluster.worker(build(), tools=[whoami]):
        client = cluster.client(build(), continue_after=10)
        run = client.get((await client.run("go", tools=[whoami], function_invocation_kwargs=keywords)).session_id)
        (request,) = await run.pending_requests()
        await run.respond({request.request_id: request.data.to_function_approval_response(True)})
        assert ([reply.text for reply in (await run.result()).outputs], seen) == (["got told"], ["di"])

        run = client.get((await client.run("go", tools=[whoami])).session_id)
        await run.cancel_pending_requests(map(id_of, await run.pending_requests()))
        assert [reply.text for reply in (await run.result()).outputs] == refused != []

        with pytest.raises(ValueError, match="the tool 'output', which this worker does not have"):
            await client.run("go", tools=[output])
        with pytest.raises(PayloadError, match="client_kwargs= must be data"):
            await client.run("go", client_kwargs={"lock": threading.Lock()})


@pytest.mark.parametrize(("api", "depth"), [("python", 0), ("python", 2), ("function", 0), ("dotnet", 0)])
async def test_an_answer_repeats_no_step_of_the_one_that_it_replaces(cluster, api, depth):
    async with cluster.serving(paying(api, paid := [], depth), continue_after=10) as client:
        session = client.session(cluster.queue)
        await session.run(1)
        request_id = id_of((await session.pending_requests())[0])
        for answer in ANSWERS[:-1]:
            await session.respond({request_id: answer})
            assert isinstance(await error_of(session.result()), ValueError)
        await session.respond({request_id: ANSWERS[-1]})
        assert ((await session.result()).outputs, paid) == (["receipt 500"], [500, 300])
        await session.end()


@pytest.mark.parametrize(("api", "depth"), [("python", 0), ("python", 2), ("function", 0), ("dotnet", 0)])
async def test_a_step_that_raised_keeps_its_key_when_its_answer_is_replaced(cluster, api, depth):
    async with cluster.serving(paying(api, [], depth, keys := [])) as client:
        session = client.session(cluster.queue)
        await session.run(1)
        request_id = id_of((await session.pending_requests())[0])
        for answer in WITH_LOST_REPLIES:
            await session.respond({request_id: answer})
            with suppress(ConnectionError):
                await session.result()
        assert keys[0] == keys[2] != keys[1]
        await session.end()
