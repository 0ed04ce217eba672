import asyncio
from dataclasses import dataclass
from decimal import Decimal
from itertools import count

import pytest
from hypothesis import strategies as st

from tests.testing.examples import chain, direct, output, scenario, send, step
from twinflow import WorkflowBuilder, WorkflowContext, WorkflowEvent, dotnet, executor
from twinflow._telemetry.step_spans import StepSpans
from twinflow.testing import (
    ParityError,
    assert_alike,
    assert_alike_async,
    assert_same_facts,
    assert_same_facts_async,
    build_workflow,
)

NUMBERS = st.integers(0, 1000)


def ask(name="ask"):
    return {"id": name, "kind": "request", "request": "int", "response": "int"}


def alike(original, rewrite, **arguments):
    arguments = {"inputs": NUMBERS, "max_examples": 15, **arguments}
    return assert_alike(lambda: build_workflow(original, "dotnet"), build_workflow(rewrite, "python"), **arguments)


def report(original, rewrite, **arguments):
    with pytest.raises(ParityError) as raised:
        alike(original, rewrite, **arguments)
    return str(raised.value)


def approval(*last_actions):
    executors = [step("a", send()), ask(), step("z", *last_actions)]
    return scenario(executors, [direct("a", "ask"), direct("ask", "z")])


def function_workflow(function):
    @executor(id="a")
    async def only(message: object, ctx: WorkflowContext[None, object]) -> None:
        await ctx.yield_output(function(message))

    return WorkflowBuilder(start_executor=only).build()


def test_a_true_rewrite_passes_and_the_verdict_says_how_much_was_compared():
    verdict = alike(approval(output()), approval(output()), inputs=[1, 2], answers=lambda request: request + 1)
    assert (verdict.inputs, verdict.answers, verdict.failures) == (2, 2, 0)
    assert verdict.facts > 10
    assert str(verdict).startswith("The .NET workflow and the Python workflow behave alike on 2 inputs (2 answers, ")


def test_a_difference_in_outputs_shrinks_to_its_boundary():
    text = report(scenario([step("a", output())]), scenario([step("a", output(**{"if": {"lt": 137}}))]))
    assert text.splitlines() == [
        "The .NET workflow and the Python workflow differ on the input 137.",
        "Output only in the .NET workflow: 137",
    ]


@pytest.mark.parametrize("inputs", [NUMBERS, [0]])
def test_a_difference_after_an_answer_shrinks_the_answer_too(inputs):
    text = report(approval(output()), approval(output(**{"if": {"lt": 42}})), inputs=inputs, answers=NUMBERS)
    assert "on the input 0.\nAnswer to 0: 42\nOutput only in the .NET workflow: 42" in text


def test_a_different_question_is_a_difference():
    rewrite = approval(output())
    rewrite["workflow"]["executors"][0]["actions"] = [send({"add": 1})]
    assert "Request only in the Python workflow: 1" in report(approval(output()), rewrite)


def test_requests_that_come_in_another_order_get_the_same_answers():
    def asking(*amounts):
        executors = [step("a", *(send({"add": amount}) for amount in amounts)), ask(), step("z", output())]
        return scenario(executors, [direct("a", "ask"), direct("ask", "z")])

    arguments = {"inputs": [0], "answers": lambda request: request * 10}
    assert alike(asking(1, 2), asking(2, 1), compare_payloads=False, **arguments).answers == 2
    assert "come in another order" in report(asking(1, 2), asking(2, 1), **arguments)


def test_a_workflow_that_asks_for_ever_is_left_waiting():
    looping = scenario([step("a", send()), ask()], [direct("a", "ask"), direct("ask", "a")])
    assert alike(looping, looping, inputs=[0], answers=lambda request: 1).answers == 50


def test_the_same_outputs_by_another_path_differ_only_in_their_traces():
    shortcut = scenario([step("a", output({"add": 1}))])
    assert "Only in the .NET workflow, 'b' ran on a message from 'a'" in report(chain(), shortcut)
    assert alike(chain(), shortcut, compare_traces=False).facts == 0


def test_executors_and_values_can_have_other_names_and_forms():
    original = build_workflow(scenario([step("first", output({"add": 1}))]), "dotnet")
    rewrite = function_workflow(lambda text: str(int(text) + 1))
    assert assert_alike(original, rewrite, inputs=[1, 9], translate=str, rename={"first": "a"}).inputs == 2
    with pytest.raises(ParityError, match="'first' ran"):
        assert_alike(original, rewrite, inputs=[1], translate=str)


def test_a_failure_on_one_side_is_a_difference_and_on_both_is_none():
    failing = scenario([step("a", {"do": "raise", "message": "boom", "if": {"ge": 7}})])
    text = report(failing, scenario([step("a")]))
    assert "input 7.\nOutcome: failed (InvalidOperationException('boom')) in the .NET workflow, but completed" in text
    assert alike(failing, failing, inputs=[1, 7]).failures == 1


def test_a_check_that_compared_nothing_does_not_pass():
    assert "Every run failed" in report(chain(), chain(), inputs=["of the wrong type"])
    with pytest.raises(ValueError, match="inputs is empty"):
        alike(chain(), chain(), inputs=[])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": "text"}, r"For one input, pass \['text'\]"),
        ({"answers": [True]}, "answers takes a Hypothesis strategy or a function"),
        ({"answer": st.none()}, "Unknown argument 'answer'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(TypeError, match=message):
        alike(chain(), chain(), **arguments)


def test_a_builder_is_not_a_workflow():
    with pytest.raises(TypeError, match="Pass a built workflow"):
        assert_same_facts(lambda: "builder", inputs=[1])


def test_each_side_gets_its_own_copy_of_the_input():
    inputs = [[1, 2]]
    assert assert_same_facts(function_workflow(list.pop), inputs=inputs).inputs == 1
    assert inputs == [[1, 2]]


def test_outputs_need_not_be_hashable():
    original = build_workflow(scenario([step("a", output())]), "dotnet")
    with pytest.raises(ParityError, match=r"in the .NET workflow: \[1\]\nOutput only in the Python workflow: \[1, 1\]"):
        assert_alike(original, function_workflow(lambda items: items * 2), inputs=[1], translate=lambda value: [value])


def test_a_workflow_that_never_does_the_same_twice_is_reported():
    counter = count()
    with pytest.raises(ParityError, match="Output only in the dotnet profile"):
        assert_same_facts(function_workflow(lambda message: next(counter)), inputs=NUMBERS)


def test_a_profile_that_tells_another_story_is_reported(monkeypatch):
    workflow, routed = build_workflow(chain(), "dotnet"), StepSpans.routed
    assert assert_same_facts(workflow, inputs=[1], profiles=("dotnet-1.17", "python-classic")).facts > 0

    def wrong_under_dotnet(self, message, route, verdict, released=()):
        is_wrong = self._emitter.profile.name == "dotnet" and message.source is not None
        routed(self, message, route, "type_mismatch" if is_wrong else verdict, released)

    monkeypatch.setattr(StepSpans, "routed", wrong_under_dotnet)
    with pytest.raises(ParityError, match=r"In the dotnet profile, the edge from 'a' to 'b' dropped a message"):
        assert_same_facts(workflow, inputs=[1])


async def test_the_checks_work_inside_an_async_test():
    loops = set()
    watcher = function_workflow(lambda message: loops.add(asyncio.get_running_loop()) or message)
    original = build_workflow(scenario([step("a", output())]), "dotnet")
    assert (await assert_alike_async(original, watcher, inputs=NUMBERS, max_examples=5)).inputs == 5
    assert (await assert_same_facts_async(watcher, inputs=[1])).inputs == 1
    assert loops == {asyncio.get_running_loop()}
    assert assert_alike(original, watcher, inputs=NUMBERS, max_examples=5).inputs == 5
    with pytest.raises(ParityError, match="on the input 0"):
        await assert_alike_async(original, function_workflow(str), inputs=NUMBERS)


@dataclass
class Refund:
    ReturnId: str
    Amount: float


@dataclass
class PythonRefund:
    return_id: str
    amount: Decimal


class Progress(dotnet.WorkflowEvent): ...


def refunds(*, amount=Decimal("1.50"), progress="half", key="r"):
    @dotnet.SendsMessage(Refund)
    class Start(dotnet.Executor[int]):
        async def HandleAsync(self, message, context):
            await context.AddEventAsync(Progress("half"))
            await context.SendMessageAsync(Refund("r", 1.5))

    @executor(id="start")
    async def start(message: int, ctx: WorkflowContext[PythonRefund]) -> None:
        await ctx.add_event(WorkflowEvent("progress", progress))
        await ctx.send_message(PythonRefund(key, amount))

    @executor(id="end")
    async def end(message: PythonRefund, ctx: WorkflowContext[None, str]) -> None:
        await ctx.yield_output("done")

    first, last = Start("start"), dotnet.BindAsExecutor(lambda _: "done", "end", messageType=Refund, resultType=str)
    original = dotnet.WorkflowBuilder(first).AddEdge(first, last).WithOutputFrom(last).Build()
    return original, WorkflowBuilder(start_executor=start).add_edge(start, end).build()


def test_payloads_and_custom_events_are_compared_whatever_their_spelling():
    assert assert_alike(*refunds(), inputs=[1]).inputs == 1
    with pytest.raises(ParityError, match=r"'start' sent a message whose Amount is 1\.51"):
        assert_alike(*refunds(amount=Decimal("1.51")), inputs=[1])
    with pytest.raises(ParityError, match="Event only in the Python workflow: 'all'"):
        assert_alike(*refunds(progress="all"), inputs=[1])
    assert assert_alike(*refunds(key="other"), inputs=[1], ignore=["return_id"]).inputs == 1
    assert assert_alike(*refunds(key="other"), inputs=[1], compare_payloads=False).inputs == 1
