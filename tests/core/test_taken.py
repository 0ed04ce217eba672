"""Joins with wait="taken"."""

from itertools import product

import pytest

from tests.twins import Flow, output


def mark(name):
    async def act(message, ctx):
        await ctx.send(name)

    return act


def never(message):
    return False


def branches(api):
    return Flow(api).step("b", mark("b")).step("c", mark("c")).step("d", output)


async def test_it_goes_on_without_a_branch_that_was_not_taken(api):
    ran = await branches(api).edge("a", "b").edge("a", "c", never).join("bc", "d", "taken").run(strict=True)
    assert (ran.outputs, ran.outcome) == (["b"], "completed")


async def test_it_does_not_fire_with_no_message(api):
    ran = await branches(api).edge("a", "b", never).edge("a", "c", never).join("bc", "d", "taken").run(strict=True)
    assert (ran.outputs, ran.outcome) == ([], "completed")


def logged(order, name):
    async def act(message, ctx):
        order.append(name)
        await ctx.send(name)

    return act


async def test_it_waits_for_a_longer_branch_that_was_taken(api):
    order = []
    flow = Flow(api).step("c", logged(order, "c")).step("d", logged(order, "d")).step("e", output)
    await flow.edge("a", "b").chain("a", "x", "y", "z", "c").join("bc", "d", "taken").edge("d", "e").run(strict=True)
    assert order == ["c", "d", "d"]


async def test_it_does_not_wait_for_unrelated_work(api):
    order = []
    flow = Flow(api).step("d", logged(order, "d")).step("z", logged(order, "z")).step("e", output).step("f", output)
    flow.edge("a", "b").edge("a", "c", never).join("bc", "d", "taken").edge("d", "e")
    await flow.chain("a", "w", "x", "y", "z", "f").run(strict=True)
    assert order == ["d", "z"]


async def test_it_waits_for_a_branch_behind_a_pending_request(api):
    flow = branches(api).step("c", mark("c"), str).ask("ask").edge("a", "b").chain("a", "ask", "c")
    flow.join("bc", "d", "taken")
    assert (await flow.run(1)).outputs == []
    assert (await flow.run(1, ["yes"])).outputs == ["b", "c"]


async def test_it_does_not_wait_for_a_source_behind_a_join_that_cannot_fire(api):
    flow = branches(api).edge("a", "b").chain("a", "p0", "p1", "p2", "p").edge("a", "q", never)
    ran = await flow.join("pq", "c").join("bc", "d", "taken").run()
    assert (ran.outputs, ran.outcome) == (["b"], "stalled")


async def test_it_fires_once_in_each_round_of_a_loop(api):
    async def again(n, ctx):
        await ctx.output(n)
        if n < 4:
            await ctx.send(n + 1)

    flow = Flow(api).step("d", again).edge("a", "b", lambda n: n % 2 == 0).edge("a", "c", lambda n: n % 2 == 1)
    ran = await flow.join("bc", "d", "taken").edge("d", "a").run(0, strict=True)
    assert (ran.outputs, ran.outcome) == ([0, 1, 2, 3, 4], "completed")


@pytest.mark.parametrize(("downstream_first", "in_loop"), list(product([False, True], repeat=2)))
async def test_the_second_of_two_joins_waits_for_the_first(api, downstream_first, in_loop):
    order = []
    flow = Flow(api).step("m", logged(order, "m")).step("z", logged(order, "z")).step("end", output)
    flow.fan_out("a", ["side", "b"]).edge("a", "c", never).edge("z", "end")
    joins = [("bc", "m"), (["side", "m"], "z")]
    for sources, target in reversed(joins) if downstream_first else joins:
        flow.join(sources, target, "taken")
    if in_loop:
        flow.edge("z", "a", never)
    assert (await flow.run(strict=True)).outcome == "completed"
    assert order == ["m", "z", "z"]


def test_an_unknown_way_to_wait_is_refused(api):
    with pytest.raises(ValueError, match=r"'all'.*'taken'.*'any'"):
        Flow(api).fan_out("a", "bc").join("bc", "d", "any").build()
