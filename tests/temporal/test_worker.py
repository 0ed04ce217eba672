import asyncio

import pytest

from tests.twins import Flow, output
from twinflow import FunctionExecutor, WorkflowBuilder, WorkflowContext, executor
from twinflow.testing import SpanCapture


async def test_a_worker_that_is_run_serves_until_it_is_cancelled(cluster):
    workflow = Flow("python").step("a", output).build()
    serving = asyncio.create_task(cluster.worker(workflow).run())
    assert (await cluster.client(workflow).run(1)).outputs == [1]
    assert not serving.done()
    serving.cancel()
    with pytest.raises(asyncio.CancelledError):
        await serving


async def test_a_turn_can_list_and_clear_the_state(cluster):
    @executor
    async def fill(number: int, ctx: WorkflowContext[int]) -> None:
        ctx.set_state("kept", number)
        await ctx.send_message(number)

    async def empty(number: int, ctx: WorkflowContext[int, dict]) -> None:
        await ctx.yield_output(ctx.state.export_state())
        ctx.state.clear()
        if number:
            await ctx.send_message(0)

    first, second = FunctionExecutor(empty, "first"), FunctionExecutor(empty, "second")
    workflow = WorkflowBuilder(start_executor=fill).add_chain([fill, first, second]).build()
    assert (await cluster.run(workflow, 5)).outputs == [{"kept": 5}, {}]


async def test_the_span_that_releases_a_dotnet_join_names_the_target_that_drops_its_message(cluster):
    capture = SpanCapture()
    flow = Flow("dotnet").step("end", output, str).fan_out("a", ["left", "right"]).join(["left", "right"], "end")
    await cluster.run(flow.build(provider=capture.tracer_provider, profile="dotnet"))
    dropped = [span.attributes.get("twinflow.dropped_targets") for span in capture.named("edge_group.process")]
    assert [list(each) for each in dropped if each] == [["end"], ["end"]]
