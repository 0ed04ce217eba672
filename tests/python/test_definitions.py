"""Executors, handlers and graphs under the Python API, and the errors that bad ones get."""

from __future__ import annotations

import json
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Never, TypeVar

import pytest

from twinflow import (
    Case,
    Default,
    EdgeDuplicationError,
    Executor,
    FunctionExecutor,
    GraphConnectivityError,
    TypeCompatibilityError,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowEvent,
    WorkflowValidationError,
    executor,
    handler,
)

if TYPE_CHECKING:
    from decimal import Decimal

T = TypeVar("T")


class Relay(Executor):
    @handler
    async def relay(self, n: int, ctx: WorkflowContext[int, int]) -> None:
        await ctx.yield_output(n)
        if n < 3:
            await ctx.send_message(n + 1)


class Early(Executor):
    @handler
    async def take(self, message: DefinedLater | list[DefinedLater], ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(type(message).__name__)


class DefinedLater: ...


async def outputs(start, message):
    return (await WorkflowBuilder(start_executor=start).build().run(message)).get_outputs()


async def test_postponed_annotations_may_name_later_classes_unions_and_generics():
    assert await outputs(Early("a"), [DefinedLater()]) == ["list"]
    assert Early("a").workflow_output_types == [str]


async def test_postponed_annotations_may_name_local_classes():
    def define():
        @dataclass
        class Order: ...

        class Take(Executor):
            @handler
            async def take(self, order: Order, ctx: WorkflowContext[Never, Order]) -> None:
                await ctx.yield_output(order)

        return Order, Take

    order_class, take = define()
    assert await outputs(take("a"), order_class()) == [order_class()]


def test_a_subclass_binds_the_type_variables_of_its_base():
    class Collect(Executor, Generic[T]):
        @handler
        async def take(self, items: list[T], ctx: WorkflowContext[T]) -> None: ...

    class CollectText(Collect[str]): ...

    assert (CollectText("a").input_types, CollectText("a").output_types) == ([list[str]], [str])
    assert Collect("a").can_handle([1])
    assert not CollectText("a").can_handle([1])


async def test_the_most_specific_handler_wins_and_not_the_first_by_name():
    class Sorter(Executor):
        @handler
        async def a_anything(self, message: object, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output("object")

        @handler
        async def z_number(self, message: int, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output("int")

    assert [await outputs(Sorter("a"), message) for message in (True, "x")] == [["int"], ["object"]]


async def test_a_plain_function_runs_in_a_worker_thread_and_its_result_is_ignored():
    threads = []

    @executor(id="sync")
    def note(n: int):
        threads.append(threading.current_thread())
        return n

    assert (await outputs(note, 1), note.id) == ([], "sync")
    assert threads != [threading.current_thread()]
    assert len(threads) == 1


def test_types_given_to_the_decorator_win_over_annotations():
    async def untyped(message, ctx): ...

    made = FunctionExecutor(untyped, input="int | str", output=float, workflow_output=bytes)
    assert (made.id, made.input_types, made.output_types) == ("untyped", [int | str], [float])


async def no_context(self, n: int): ...


async def no_annotation(self, n, ctx: WorkflowContext): ...


async def wrong_context(self, n: int, ctx: dict): ...


def not_async(self, n: int, ctx: WorkflowContext): ...


async def unimported(self, n: Decimal, ctx: WorkflowContext): ...


async def generator(self, n: int, ctx: WorkflowContext):
    yield n


async def not_a_type(self, n: 5, ctx: WorkflowContext): ...


@pytest.mark.parametrize(
    ("method", "remedy"),
    [
        (no_context, r"must take \(self, message, ctx\)"),
        (no_annotation, "'n' .* has no type annotation"),
        (wrong_context, "annotated dict. Use twinflow's WorkflowContext"),
        (not_async, "async def"),
        (unimported, "not under TYPE_CHECKING"),
        (generator, "ctx.yield_output"),
        (not_a_type, "is not a type"),
    ],
)
def test_a_bad_handler_is_named_with_its_place_and_the_remedy(method, remedy):
    with pytest.raises(ValueError, match=remedy) as raised:
        type("Bad", (Executor,), {"take": handler(method)})("a")
    assert f"{method.__name__} ({__file__}:" in str(raised.value)


def test_bad_executors():
    class Twice(Relay):
        @handler
        async def again(self, n: int, ctx: WorkflowContext) -> None: ...

    class Forgetful(Relay):
        def __init__(self): ...

    with pytest.raises(ValueError, match="no handlers"):
        Executor("a")
    with pytest.raises(ValueError, match="two handlers for int: again and relay"):
        Twice("a")
    with pytest.raises(ValueError, match="non-empty string"):
        Relay("")
    with pytest.raises(ValueError, match=r"super\(\).__init__"):
        WorkflowBuilder(start_executor=Forgetful())
    with pytest.raises(TypeError, match="@executor"):
        WorkflowBuilder(start_executor=no_context)


@executor
async def text(message: str, ctx: WorkflowContext[str]) -> None: ...


A, B, C = Relay("a"), Relay("b"), Relay("c")


@pytest.mark.parametrize(
    ("wire", "error", "cause"),
    [
        (lambda b: b.add_edge(A, Relay("a")), ValueError, "Two different executors have the id 'a'"),
        (lambda b: b.add_fan_out_edges(A, [B]), ValueError, "at least two targets"),
        (lambda b: b.add_fan_in_edges([A], B), ValueError, "at least two sources"),
        (lambda b: b.add_chain([A]), ValueError, "at least two members"),
        (lambda b: b.add_switch_case_edge_group(A, [Case(bool, B), Case(bool, C)]), ValueError, "one Default"),
        (lambda b: b.add_edge(A, B, True), TypeError, "condition must be a function"),
        (lambda b: b.add_edge(A, B, bool).add_fan_out_edges(A, [B, C]), EdgeDuplicationError, "a->b"),
        (lambda b: b.add_edge(A, text), TypeCompatibilityError, "carries int, and the target handles str"),
        (lambda b: b.add_edge(A, B).add_fan_in_edges([A, B], C), TypeCompatibilityError, r"carries list\[int\]"),
        (lambda b: b.add_edge(B, C), GraphConnectivityError, r"^\[GRAPH_CONNECTIVITY\].*'b', 'c'"),
    ],
)
def test_a_bad_graph_is_refused_with_its_cause(wire, error, cause):
    with pytest.raises(error, match=cause):
        wire(WorkflowBuilder(start_executor=A)).build()


@pytest.mark.parametrize(
    ("designation", "final", "intermediate"),
    [
        ({}, [1, 2, 3], []),
        ({"output_from": [C]}, [3], []),
        ({"output_executors": [C]}, [3], []),
        ({"output_from": "all"}, [1, 2, 3], []),
        ({"output_from": [C], "intermediate_output_from": [A]}, [3], [1]),
        ({"output_from": [C], "intermediate_output_from": "all_other"}, [3], [1, 2]),
    ],
)
async def test_output_designation(designation, final, intermediate):
    result = await WorkflowBuilder(start_executor=A, **designation).add_chain([A, B, C]).build().run(1)
    assert (result.get_outputs(), result.get_intermediate_outputs()) == (final, intermediate)


@pytest.mark.parametrize(
    ("start", "designation", "cause"),
    [
        (A, {"output_from": []}, "is empty"),
        (A, {"output_from": [A, A]}, "twice"),
        (A, {"output_from": [A], "intermediate_output_from": [A]}, "twice"),
        (A, {"output_from": [B]}, "not in the graph"),
        (text, {"output_from": [text]}, "declares nothing to yield"),
    ],
)
def test_a_bad_designation(start, designation, cause):
    with pytest.raises(WorkflowValidationError, match=cause):
        WorkflowBuilder(start_executor=start, **designation).build()


async def test_predicates_may_be_async_and_a_default_is_last_wherever_it_is_listed():
    async def is_two(n):
        return n == 2

    workflow = WorkflowBuilder(start_executor=A).add_switch_case_edge_group(A, [Default(C), Case(is_two, B)]).build()
    for message, winner in ((1, "b"), (2, "c")):
        assert [e.executor_id for e in await workflow.run(message) if e.type == "output"] == ["a", winner]


@pytest.mark.parametrize(("selection", "cause"), [(["x"], "chose 'x'"), ("b", "returned a str"), (None, "NoneType")])
async def test_a_selector_that_misbehaves_fails_the_run(selection, cause):
    builder = WorkflowBuilder(start_executor=A).add_multi_selection_edge_group(A, [B, C], lambda n, ids: selection)
    with pytest.raises((RuntimeError, TypeError), match=cause):
        await builder.build().run(1)


async def test_a_handler_adds_its_own_events_but_not_the_engines():
    @executor
    async def chatty(n: int, ctx: WorkflowContext) -> None:
        await ctx.add_event(WorkflowEvent("progress", 0.5))
        await ctx.add_event(WorkflowEvent("output", "forged"))

    result = await WorkflowBuilder(start_executor=chatty).build().run(1)
    assert [event.data for event in result if event.type == "progress"] == [0.5]
    assert result.get_outputs() == []
    assert "'chatty' added an event of type 'output'" in result.get_warnings()[0]


def test_a_workflow_describes_itself():
    workflow = WorkflowBuilder(7, "shop", start_executor=A, output_from=[B]).add_edge(A, B).build()
    assert (workflow.name, workflow.max_iterations, workflow.input_types) == ("shop", 7, [int])
    assert (workflow.get_executors_list(), workflow.get_output_executors()) == ([A, B], [B])
    assert json.loads(workflow.to_json())["executors"] == {id: {"id": id, "type": "Relay"} for id in "ab"}
    other = WorkflowBuilder(start_executor=A).add_edge(A, B, bool).build()
    assert workflow.graph_signature_hash != other.graph_signature_hash


async def test_a_return_value_that_was_meant_to_go_on_is_pointed_out_once(caplog):
    @executor
    async def habit(n: int, ctx: WorkflowContext[int]):
        return n

    await WorkflowBuilder(start_executor=habit).build().run(1)
    assert caplog.records == []
    workflow = WorkflowBuilder(start_executor=habit).add_edge(habit, B).build()
    assert [(await workflow.run(1)).get_outputs() for _ in range(2)] == [[], []]
    assert ["ctx.send_message" in message for message in caplog.messages] == [True]


async def test_an_executor_in_place_of_its_id_and_a_path_in_place_of_a_store():
    @executor
    async def aim(n: int, ctx: WorkflowContext[int]):
        await ctx.send_message(n, B)

    with pytest.raises(TypeError, match=r"id, as a string, and not Relay\('b'\)"):
        await WorkflowBuilder(start_executor=aim).add_edge(aim, B).build().run(1)
    with pytest.raises(TypeError, match="FileCheckpointStorage"):
        WorkflowBuilder(start_executor=A, checkpoint_storage="checkpoints")


async def test_a_function_that_raises_stop_iteration_fails_the_run():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await outputs(FunctionExecutor(lambda items: next(iter(items)), input=list), [])


def test_factories_that_are_dropped_at_once_are_not_mixed_up():
    builder = WorkflowBuilder(start_executor=A).add_edge(A, B).add_edge(B, C)
    builder.add_edge(C, lambda: A).add_edge(C, lambda: B)
    assert [edge["targets"] for edge in builder.build().graph_signature["edges"][2:]] == [["a"], ["b"]]
