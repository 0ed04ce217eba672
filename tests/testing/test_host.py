import threading

import pytest

from tests.testing.examples import direct, fan, output, scenario, send, step
from twinflow import WorkflowBuilder, WorkflowContext, executor
from twinflow.testing import build_workflow, ordered_turns, play, shuffled_turns

both_apis = pytest.mark.parametrize("api", ["dotnet", "python"])


async def outputs(example, api, host):
    with host:
        return (await play(build_workflow(example, api), 1)).outputs


@both_apis
async def test_seeds_reach_every_order_and_each_repeats_its_own(api):
    orders = [tuple(await outputs(fan(), api, shuffled_turns(seed))) for seed in [*range(30), 7]]
    assert len(set(orders)) == 6
    assert orders[-1] == orders[7]
    assert (await play(build_workflow(fan(), api), 1)).outputs == ["x", "y", "z"]


@both_apis
async def test_the_commit_follows_the_order_too(api):
    executors = [step("a", send()), step("x", send({"const": 1})), step("y", send({"const": 2})), step("z", output())]
    edges = [{"kind": "fan_out", "from": "a", "to": ["x", "y"]}, direct("x", "z"), direct("y", "z")]
    example = scenario(executors, edges)
    assert {tuple(await outputs(example, api, shuffled_turns(seed))) for seed in range(10)} == {(1, 2), (2, 1)}
    assert await outputs(example, api, ordered_turns(["a", "y", "x"])) == [2, 1]
    assert await outputs(example, api, ordered_turns(["a", "y", "x", ("z", "x"), ("z", "y")])) == [1, 2]


@both_apis
async def test_an_order_holds_for_handlers_that_suspend_and_what_it_omits_comes_last(api):
    assert await outputs(fan({"do": "pause", "ticks": 2}), api, ordered_turns("azx")) == ["z", "x", "y"]


@both_apis
async def test_an_order_can_interleave_two_inboxes(api):
    example = fan()
    example["workflow"]["executors"][0]["actions"].append(send())
    assert await outputs(example, api, ordered_turns("azyxxyz")) == list("zyxxyz")


@pytest.mark.parametrize(("api", "expected"), [("dotnet", ["z", "y"]), ("python", ["z"])])
async def test_after_a_failure_only_python_cancels_what_the_order_omits(api, expected):
    example = fan()
    example["workflow"]["executors"][1]["actions"] = [{"do": "raise", "message": "boom"}]
    assert await outputs(example, api, ordered_turns("axz")) == expected


def relay(value):
    @executor
    async def first(message: int, ctx: WorkflowContext[object]) -> None:
        await ctx.send_message(value)

    @executor
    async def second(message: object, ctx: WorkflowContext[None, object]) -> None:
        await ctx.yield_output(message)

    return WorkflowBuilder(start_executor=first).add_edge(first, second).build()


@pytest.mark.parametrize("host", [shuffled_turns, lambda: ordered_turns([])])
async def test_messages_really_pass_through_json(host):
    value = {"numbers": (1, 2.5), "nested": [{1: b"x"}]}
    with host():
        (copy,) = (await play(relay(value), 1)).outputs
        locked = await play(relay(threading.Lock()), 1)
    assert copy == value
    assert copy is not value
    assert "Cannot save" in str(locked.error)
    assert (await play(relay(threading.Lock()), 1)).error is None
