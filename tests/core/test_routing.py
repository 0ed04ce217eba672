"""Edges, loops, state and mishaps, under both APIs."""

import asyncio

import pytest

from tests.twins import Flow, output, run
from twinflow import WorkflowStrictException


def tagged(tag):
    async def act(message, ctx):
        await ctx.output((tag, message))

    return act


def sends(*values, target=None):
    async def act(message, ctx):
        for value in values:
            await ctx.send(value, target)

    return act


def sinks(api, ids="bcd", **accepts):
    flow = Flow(api)
    for id in ids:
        flow.step(id, tagged(id), accepts.get(id, object))
    return flow


async def test_a_condition_decides_whether_a_message_passes(api):
    workflow = sinks(api, "b").edge("a", "b", lambda n: n > 1).build()
    assert (await run(workflow, 2)).outputs == [("b", 2)]
    dropped = await run(workflow, 1)
    assert (dropped.outputs, dropped.warnings, dropped.outcome) == ([], [], "completed")


async def test_a_fan_out_reaches_each_target_that_takes_the_type(api):
    ran = await sinks(api, c=str).fan_out("a", "bcd").run(1)
    assert (ran.outputs, ran.warnings) == ([("b", 1), ("d", 1)], [])


async def test_a_selector_chooses_targets_and_repeats_count_once(api):
    assert (await sinks(api).select("a", "bcd", lambda n: "dbd").run(1)).outputs == [("d", 1), ("b", 1)]


@pytest.mark.parametrize(("value", "winner"), [(1, "b"), (7, "c"), (99, "d")])
async def test_a_switch_takes_the_first_case_that_holds(api, value, winner):
    flow = sinks(api).switch("a", [(lambda n: n < 5, "b"), (lambda n: n < 10, "c")], "d")
    assert (await flow.run(value)).outputs == [(winner, value)]


async def test_a_targeted_send_reaches_only_its_target(api):
    ran = await sinks(api).step("a", sends(5, target="c")).fan_out("a", "bc").edge("a", "d").run()
    assert (ran.outputs, ran.warnings) == ([("c", 5)], [])


async def test_a_loop_runs_until_it_stops_sending(api):
    async def count(n, ctx):
        await (ctx.send(n + 1) if n < 500 else ctx.output(n))

    assert (await Flow(api).step("a", count).edge("a", "a").run(0)).outputs == [500]


async def test_receivers_start_in_the_order_of_their_first_message(api):
    async def scatter(message, ctx):
        for target in "dbcb":
            await ctx.send(target, target)

    ran = await sinks(api).step("a", scatter).fan_out("a", "bcd").run()
    assert [tag for tag, _ in ran.outputs] == ["d", "b", "b", "c"]


async def test_a_join_waits_for_its_slower_branch_and_then_starts_anew(api):
    flow = Flow(api).step("a", sends(1)).step("b", sends(10, 11)).step("c2", sends(20)).step("d", output)
    ran = await flow.fan_out("a", "bc").edge("c", "c2").join(["b", "c2"], "d").run()
    assert (ran.outputs, ran.outcome) == ([10, 11, 20], "completed")


async def test_the_order_of_a_join_is_declared_in_python_and_by_arrival_in_dotnet(api):
    flow = Flow(api).step("b", sends("b")).step("c", sends("c")).step("d", output)
    ran = await flow.fan_out("a", "bc").join("cb", "d").run()
    assert ran.outputs == {"python": ["c", "b"], "dotnet": ["b", "c"]}[api]


async def test_an_ill_typed_message_is_an_arrival_only_in_dotnet(api):
    flow = Flow(api).step("c", sends("text")).step("d", output, int).fan_out("a", "bc").join("bc", "d")
    ran = await flow.run(1)
    assert (ran.outputs, ran.outcome) == {"python": ([], "stalled"), "dotnet": ([1], "completed")}[api]
    assert "of type str from 'c' was lost" in ran.warnings[0]


async def test_the_condition_comes_before_the_type_only_in_dotnet(api):
    asked = []
    await sinks(api, "b", b=str).edge("a", "b", asked.append).run(1)
    assert asked == {"python": [], "dotnet": [1]}[api]


async def test_a_sibling_sees_a_write_at_once_only_in_python(api):
    async def write(message, ctx):
        await ctx.set("k", 9)
        await ctx.output(await ctx.get("k"))
        await ctx.send(0)

    async def read(message, ctx):
        await ctx.output(await ctx.get("k") or "unset")

    ran = await Flow(api).step("b", write).step("c", read).step("d", read).fan_out("a", "bc").edge("b", "d").run()
    assert ran.outputs == {"python": [9, 9, 9], "dotnet": [9, "unset", 9]}[api]


async def test_two_writers_conflict_in_dotnet_and_the_last_in_time_wins_in_python(api):
    async def slow(message, ctx):
        await asyncio.sleep(0)
        await ctx.set("k", "slow")
        await ctx.send(0)

    async def quick(message, ctx):
        await ctx.set("k", "quick")

    async def read(message, ctx):
        await ctx.output(await ctx.get("k"))

    ran = await Flow(api).step("b", slow).step("c", quick).step("d", read).fan_out("a", "bc").edge("b", "d").run()
    if api == "python":
        assert ran.outputs == ["slow"]
    else:
        assert ran.outputs == []
        assert "'b' and 'c' both wrote the key 'k'" in str(ran.error)


async def test_state_and_half_filled_joins_do_not_reach_the_next_run(api):
    async def remember(message, ctx):
        await ctx.output(("before", await ctx.get("k")))
        await ctx.set("k", message)
        await ctx.send(message, message)

    workflow = Flow(api).step("a", remember).step("d", output).fan_out("a", "bc").join("bc", "d").build()
    for branch in "bc":
        ran = await run(workflow, branch)
        assert (ran.outputs, ran.outcome) == ([("before", None)], "stalled")


def stalling(api):
    return Flow(api).step("d", output).edge("a", "b").edge("a", "c", lambda n: False).join("bc", "d")


async def test_a_half_filled_join_is_named_with_its_missing_sources(api, caplog):
    ran = await stalling(api).run()
    assert ran.outcome == "stalled"
    assert len(ran.warnings) == 1
    assert "join into 'd' is stalled: it still waits for 'c'" in ran.warnings[0]
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "'d'" in caplog.text
    assert "'c'" in caplog.text


LOSSES = {
    "no outgoing edge": lambda api: Flow(api).step("a", sends(1)),
    "named target 'bb'": lambda api: sinks(api, "b").step("a", sends(1, target="bb")).edge("a", "b"),
    "type mismatch": lambda api: sinks(api, "b", b=str).edge("a", "b"),
}


@pytest.mark.parametrize("reason", LOSSES)
async def test_a_lost_message_is_named_with_its_sender_type_and_reason(api, reason, caplog):
    ran = await LOSSES[reason](api).run(1)
    [warning] = ran.warnings
    assert "of type int from 'a' was lost" in warning
    assert reason in warning
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@pytest.mark.parametrize("flow", [stalling, *LOSSES.values()])
async def test_strict_fails_the_run_instead(api, flow):
    ran = await flow(api).run(1, strict=True)
    assert ran.outcome == "failed"
    assert isinstance(ran.error, WorkflowStrictException)


async def test_ordinary_routing_warns_of_nothing(api, caplog):
    flow = sinks(api, "bcde", b=str).ask("ask").edge("a", "b").edge("a", "ask").step("f", output, str)
    flow.edge("a", "c", lambda n: False).select("a", "de", lambda n: "").edge("ask", "f")
    ran = await flow.run(1, ["yes"], strict=True)
    assert (ran.outputs, ran.warnings, ran.outcome, caplog.records) == (["yes"], [], "completed", [])


async def test_a_run_with_a_pending_request_is_waiting_and_not_stalled(api):
    flow = Flow(api).ask("ask").step("d", output).fan_out("a", ["ask", "b"]).join(["ask", "b"], "d")
    ran = await flow.run(1, strict=True)
    assert (ran.outcome, ran.warnings) == ("waiting", [])


async def test_a_sub_workflow_runs_until_it_halts_within_one_turn(api):
    inner = Flow(api, "x").step("z", output).chain("x", "y", "z").build()
    flow = sinks(api, "cd").nest("sub", inner).fan_out("a", ["sub", "b"]).edge("sub", "c").edge("b", "d")
    assert (await flow.run(1)).outputs == [("c", 1), ("d", 1)]


async def test_a_sub_workflow_has_state_of_its_own_that_lasts_for_the_parent_session(api):
    async def count(message, ctx):
        seen = (await ctx.get("k") or 0) + 1
        await ctx.set("k", seen)
        await ctx.output(seen)

    async def start(message, ctx):
        await ctx.set("k", 100)
        await sends(0, 0)(message, ctx)

    inner = Flow(api, "x").step("x", count).build()
    workflow = Flow(api).step("a", start).nest("sub", inner).step("b", output).chain("a", "sub", "b").build()
    assert [(await run(workflow)).outputs for _ in range(2)] == [[1, 2], [1, 2]]


async def test_the_mishaps_of_a_sub_workflow_reach_the_caller_once(api, caplog):
    ran = await Flow(api, "sub").nest("sub", stalling(api).build()).run(1)
    assert ran.outcome == "stalled"
    assert ["join into 'sub/d'" in warning for warning in ran.warnings] == [True]
    lost = await Flow(api, "sub").nest("sub", LOSSES["no outgoing edge"](api).build()).run(1)
    assert ["from 'sub/a' was lost" in warning for warning in lost.warnings] == [True]
    assert len(caplog.records) == 2


async def test_a_later_message_may_fill_the_join_of_a_sub_workflow(api):
    async def to_branch(message, ctx):
        await ctx.send(message, message)

    inner = Flow(api).step("a", to_branch).step("d", output).fan_out("a", "bc").join("bc", "d").build()
    flow = Flow(api, "s").step("s", sends("b", "c")).nest("sub", inner).step("t", output).chain("s", "sub", "t")
    ran = await flow.run(strict=True)
    assert (ran.outputs, ran.outcome) == (["b", "c"], "completed")


async def test_nesting_is_refused_past_its_limit(api):
    workflow = Flow(api).step("a", output).build()
    for _ in range(32):
        workflow = Flow(api).nest("a", workflow).step("b", output).edge("a", "b").build()
    assert (await run(workflow, 7)).outputs == [7]
    with pytest.raises(ValueError, match="over 32 deep"):
        Flow(api).nest("a", workflow)
