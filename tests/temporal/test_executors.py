"""Executors' fields and state, when a session's turns meet different instances and an instance different sessions."""

import asyncio
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import twinflow
from tests.temporal.cluster import error_of, id_of
from tests.twins import Flow, output, run
from twinflow import dotnet


@dataclass
class Tally:
    turns: int = 0


class Ledger:
    """Undeclared, so no codec takes it."""

    def __init__(self, numbers=()):
        self.numbers = list(numbers)


class Collector(twinflow.Executor):
    def __init__(self):
        super().__init__("collect")
        self.numbers, self.tally, self.lock = [], Tally(), threading.Lock()

    @twinflow.handler
    async def take(self, number: int, ctx: twinflow.WorkflowContext[int, list]):
        self.numbers.append(number)
        await asyncio.sleep(0.01)
        self.tally.turns += 1
        await (ctx.send_message(number + 1) if self.tally.turns < 3 else ctx.yield_output(self.numbers))


class HookedCollector(twinflow.Executor):
    def __init__(self):
        super().__init__("collect")
        self.ledger = Ledger()

    @twinflow.handler
    async def take(self, number: int, ctx: twinflow.WorkflowContext[int, list]):
        numbers = self.ledger.numbers
        numbers.append(number)
        await (ctx.send_message(number + 1) if len(numbers) < 3 else ctx.yield_output(numbers))

    async def on_checkpoint_save(self):
        return {"numbers": self.ledger.numbers}

    async def on_checkpoint_restore(self, state):
        self.ledger.numbers = state["numbers"]


@dotnet.SendsMessage(int)
@dotnet.YieldsOutput(list)
class DotnetCollector(dotnet.Executor[int]):
    async def InitializeAsync(self, context):
        self.numbers, self.lock = [], threading.Lock()
        await context.QueueStateUpdateAsync("turns", 0)

    async def HandleAsync(self, message, context):
        self.numbers.append(message)
        turns = await context.ReadStateAsync("turns") + 1
        await context.QueueStateUpdateAsync("turns", turns)
        await (context.SendMessageAsync(message + 1) if turns < 3 else context.YieldOutputAsync(self.numbers))


@dotnet.SendsMessage(int)
@dotnet.YieldsOutput(list)
class DotnetHookedCollector(dotnet.Executor[int]):
    def __init__(self, id):
        super().__init__(id)
        self.ledger = Ledger()

    async def HandleAsync(self, message, context):
        numbers = self.ledger.numbers
        numbers.append(message)
        await (context.SendMessageAsync(message + 1) if len(numbers) < 3 else context.YieldOutputAsync(numbers))

    async def OnCheckpointingAsync(self, context):
        await context.QueueStateUpdateAsync("numbers", self.ledger.numbers)

    async def OnCheckpointRestoredAsync(self, context):
        self.ledger.numbers = await context.ReadStateAsync("numbers")


def python_loop(node):
    return twinflow.WorkflowBuilder(start_executor=node).add_edge(node, node).build()


def dotnet_loop(node):
    return dotnet.WorkflowBuilder(node).AddEdge(node, node).WithOutputFrom(node).Build()


LOOPS = {
    "instance": lambda: python_loop(Collector()),
    "factory": lambda: python_loop(Collector),
    "hooks": lambda: python_loop(HookedCollector()),
    "dotnet instance": lambda: dotnet_loop(DotnetCollector("collect")),
    "dotnet factory": lambda: dotnet_loop(dotnet.BindExecutor(lambda id, session: DotnetCollector(id), "collect")),
    "dotnet hooks": lambda: dotnet_loop(DotnetHookedCollector("collect")),
}


@pytest.mark.parametrize("build", LOOPS.values(), ids=LOOPS)
async def test_fields_follow_their_session_and_reach_no_other(cluster, build):
    assert (await run(build(), 10)).outputs == [[10, 11, 12]]
    async with cluster.serving(build()) as client, cluster.second_worker(build()):
        results = await asyncio.gather(*(client.run(first) for first in (10, 20, 30, 40)))
    assert [result.outputs for result in results] == [[[n, n + 1, n + 2]] for n in (10, 20, 30, 40)]


async def test_workers_of_one_process_may_share_an_instance(cluster):
    workflow = python_loop(HookedCollector())
    async with cluster.serving(workflow) as client, cluster.second_worker(workflow):
        results = await asyncio.gather(*map(client.run, (10, 20, 30)))
    results.append(await cluster.run(workflow, 40))
    assert [result.outputs for result in results] == [[[n, n + 1, n + 2]] for n in (10, 20, 30, 40)]


class Remembers(twinflow.Executor):
    """It sees each number in another turn of the executor that hosts its workflow."""

    def __init__(self):
        super().__init__("remember")
        self.total = 0

    @twinflow.handler
    async def add(self, number: int, ctx: twinflow.WorkflowContext[None, int]):
        self.total += number
        await ctx.yield_output(self.total)


class RemembersWithHooks(Remembers):
    async def on_checkpoint_save(self):
        return {"total": self.total}

    async def on_checkpoint_restore(self, state):
        self.total = state["total"]


@pytest.mark.parametrize(
    "inner", [Remembers, lambda: Remembers, RemembersWithHooks], ids=["instance", "factory", "hooks"]
)
async def test_fields_two_sub_workflows_down_are_kept(cluster, inner):
    def build():
        innermost = twinflow.WorkflowBuilder(start_executor=inner()).build()
        middle = twinflow.WorkflowExecutor(innermost, "middle", allow_direct_output=True)
        flow = Flow("python").nest("sub", twinflow.WorkflowBuilder(start_executor=middle).build()).step("end", output)
        return flow.edge("a", "sub").edge("sub", "a", lambda n: n < 20).edge("sub", "end", lambda n: n >= 20).build()

    async with cluster.serving(build()) as client:
        results = await asyncio.gather(client.run(3), client.run(7))
    assert [result.outputs for result in results] == [(await run(build(), n)).outputs for n in (3, 7)] == [[24], [28]]


async def test_a_sub_workflows_request_is_answered_on_a_new_worker(cluster):
    def build():
        inner = Flow("python").ask("ask").step("end", output, str).chain("a", "ask", "end").build()
        host = twinflow.WorkflowExecutor(inner, "sub", allow_direct_output=True, propagate_request=True)
        return twinflow.WorkflowBuilder(start_executor=host).build()

    session_id = (await cluster.run(build())).session_id
    async with cluster.serving(build()) as client:
        later = client.get(session_id)
        await later.respond({id_of((await later.pending_requests())[0]): "yes"})
        assert (await later.result()).outputs == ["yes"]


async def test_a_parent_answers_its_sub_workflows_request(cluster):
    async def answer(request, ctx):
        await ctx.send(request.create_response(f"yes to {request.source_event.data}"))

    inner = Flow("python").ask("ask").step("end", output, str).chain("a", "ask", "end").build()
    flow = Flow("python").nest("sub", inner).step("clerk", answer, twinflow.SubWorkflowRequestMessage)
    flow.step("end", output).chain("a", "sub", "clerk", "sub")
    workflow = flow.edge("sub", "end", lambda message: isinstance(message, str)).build()
    assert (await cluster.run(workflow)).outputs == ["yes to 1"]


async def test_a_dotnet_sub_workflows_request_leaves_through_a_port(cluster):
    def build():
        inner = Flow("dotnet").ask("ask").step("end", output, str).chain("a", "ask", "end").build()
        flow = Flow("dotnet").nest("sub", inner).ask("port").step("end", output, str)
        return flow.chain("a", "sub", "port", "sub", "end").build()

    async with cluster.serving(build()) as client:
        later = client.get((await client.run(1)).session_id)
        await later.respond((await later.pending_requests())[0].CreateResponse("yes"))
        assert (await later.result()).outputs == (await run(build(), 1, ["yes"])).outputs == ["yes"]


async def test_a_field_travels_if_it_is_data_and_is_named_if_it_is_not(cluster):
    class Keeps(twinflow.Executor):
        client = None

        @twinflow.handler
        async def keep(self, number: int, ctx: twinflow.WorkflowContext[str]):
            self.lines, self.client = SimpleNamespace(seen=[number]), threading.Lock()
            await ctx.send_message("again")

        @twinflow.handler
        async def show(self, word: str, ctx: twinflow.WorkflowContext[None, tuple]):
            await ctx.yield_output((self.lines.seen, self.client))

    keeper = Keeps("keeper")
    result = await cluster.run(twinflow.WorkflowBuilder(start_executor=keeper).add_edge(keeper, keeper).build())
    assert result.outputs == [([1], None)]
    assert ["'client' of 'keeper'" in event.data for event in result.events if event.type == "warning"] == [True]


async def test_scoped_state_that_is_changed_in_place_lasts_as_it_does_locally(cluster):
    async def append(number, ctx):
        numbers = await ctx.raw.ReadOrInitStateAsync("numbers", list)
        numbers.append(number)
        await (ctx.send(number + 1) if number < 3 else ctx.output(numbers))

    workflow = Flow("dotnet").step("a", append).edge("a", "a").build()
    assert (await cluster.run(workflow)).outputs == (await run(workflow)).outputs == [[1, 2, 3]]


async def test_a_sibling_never_reads_other_state_than_it_would_locally(cluster, api):
    written = asyncio.Event()

    async def write(number, ctx):
        await ctx.set("key", number)
        written.set()
        await ctx.send(number)

    async def read(number, ctx):
        await written.wait()
        await ctx.output(await ctx.get("key") or "nothing")

    flow = Flow(api).step("writer", write).step("sibling", read).step("next", read)
    workflow = flow.fan_out("a", ["writer", "sibling"]).edge("writer", "next").build()
    if api == "dotnet":
        assert (await cluster.run(workflow, 5)).outputs == (await run(workflow, 5)).outputs == ["nothing", 5]
    else:
        with pytest.raises(twinflow.WorkflowException, match="'sibling' read the state key 'key', which 'writer'"):
            await cluster.run(workflow, 5)


async def test_a_taken_join_is_released(cluster, api):
    flow = Flow(api).step("end", output).edge("a", "left").edge("a", "right", lambda number: False)
    assert (await cluster.run(flow.join(["left", "right"], "end", wait="taken").build())).outputs == [1]


async def test_a_strict_workflow_fails_on_a_lost_message(cluster, api):
    error = await error_of(cluster.run(Flow(api).step("a").build(strict=True)))
    assert isinstance(error, twinflow.WorkflowStrictException)


@pytest.mark.parametrize("deed", ["reads a setting", "reads a change", "writes"])
async def test_an_executor_that_uses_anothers_changing_fields_fails_by_name(cluster, deed):
    class Cart(twinflow.Executor):
        def __init__(self):
            super().__init__("cart")
            self.items = ["bag"]

        @twinflow.handler
        async def add(self, item: str, ctx: twinflow.WorkflowContext[str]) -> None:
            if deed == "reads a change":
                self.items.append(item)
            await ctx.send_message(item)

    @twinflow.executor
    async def checkout(item: str, ctx: twinflow.WorkflowContext[None, list]) -> None:
        if deed == "writes":
            cart.items.append(item)
        await ctx.yield_output(list(cart.items))

    workflow = twinflow.WorkflowBuilder(start_executor=(cart := Cart())).add_edge(cart, checkout).build()
    if deed == "reads a setting":
        assert (await cluster.run(workflow, "tea")).outputs == [["bag"]]
    else:
        with pytest.raises(twinflow.WorkflowException, match="'checkout' used the changing fields of 'cart'"):
            await cluster.run(workflow, "tea")
    assert cart.items == ["bag"]
