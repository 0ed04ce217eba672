"""Which sibling gets how far before one fails is a matter of timing, and no difference."""

import asyncio

import pytest

from tests.testing.test_replay_doubts import verdict
from tests.testing.test_replay_mistakes import record
from tests.traces.recorded import changed, named, recorded, scenarios
from tests.traces.test_diff_losses import later, our_own
from twinflow import WorkflowBuilder, WorkflowContext, executor
from twinflow.testing import replay_async
from twinflow.traces import diff


def racing(failing, slow="", output=2):
    def sibling(name):
        async def step(n: int, ctx: WorkflowContext[int, int]) -> None:
            for _ in range(20 * (name == slow)):
                await asyncio.sleep(0)
            if name in failing:
                raise ValueError
            await ctx.send_message(n)
            await ctx.yield_output(output)

        return executor(step, id=name)

    first, *siblings = map(sibling, "abc")
    return WorkflowBuilder(start_executor=first).add_fan_out_edges(first, siblings[:: -1 if slow == "-" else 1]).build()


async def judged(one, other):
    spans = await record(lambda: racing(*one), 1)
    compared = diff(spans, await record(lambda: racing(*other), 1))
    return {verdict(compared), verdict((await replay_async(spans, racing(*other))).comparison)}


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (("b", "b"), ("b", "c"), "alike"),
        (("b", "c"), ("b", "b"), "alike"),
        (("bc",), ("bc", "-"), "alike"),
        (("bc", "b"), ("bc", "c"), "not checked"),
        (("b", "b"), ("c", "c"), "differs"),
        (("b", "b"), ("", "b"), "differs"),
        (("b", "b"), ("b", "b", 3), "differs"),
    ],
)
async def test_a_race_with_a_failure_is_told_from_a_mistake(one, other, expected):
    assert await judged(one, other) == {expected}


def test_a_sibling_that_real_python_stopped_is_known_by_its_end():
    whole = recorded("raise-beside-sibling", "python-1.26")
    (failed,) = named(whole, "executor.process b")

    # In the other, 'b' is stopped before it can fail, because 'c' fails first.
    other = changed(whole, "executor.process c", failed.attributes | {"executor.id": "c"}, status="ERROR")
    other = changed(other, "executor.process b", {"error.type": None}, status="UNSET", events=(), end_ns=10**6)
    assert verdict(diff(whole, other)) == "not checked"
    assert verdict(diff(whole, changed(other, "executor.process b", end_ns=failed.end_ns))) == "differs"


def test_sessions_without_inputs_are_paired_by_their_endings_too():
    failed, completed = (recorded(name, "python-1.26") for name in ("raise-beside-sibling", "fan-out"))
    ours = [our_own(scenarios()[name], "python", "dotnet") for name in ("fan-out", "raise-beside-sibling")]
    result = diff([*failed, *later(completed)], [*ours[0], *ours[1]])
    assert result.alike, str(result)
