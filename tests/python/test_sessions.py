"""Sessions, requests and shared executors under the Python API."""

import asyncio
import gc
import json
import weakref
from dataclasses import dataclass
from typing import Any, Never

import pytest

from tests.twins import Flow, output, settle
from twinflow import (
    AlreadyAnsweredError,
    Executor,
    InMemoryCheckpointStorage,
    SubWorkflowRequestMessage,
    SubWorkflowResponseMessage,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    WorkflowRunState,
    executor,
    handler,
    response_handler,
)


@dataclass
class Decision:
    approved: bool
    limit: float = 0.0


class Approve(Executor):
    """Keeps the order in a field while it waits, as upstream's samples do."""

    def __init__(self, id="approve", request_id=None):
        super().__init__(id)
        self.request_id, self.orders = request_id, []

    @handler
    async def ask(self, order: str, ctx: WorkflowContext) -> None:
        self.orders[:] = [order]
        ctx.set_state("order", order)
        await ctx.request_info(order, Decision, request_id=self.request_id)

    @response_handler
    async def decided(self, order: str, decision: Decision, ctx: WorkflowContext[Never, Any]) -> None:
        await ctx.yield_output((order, ctx.get_state("order"), *self.orders, decision))

    async def on_checkpoint_save(self):
        return {"orders": self.orders}

    async def on_checkpoint_restore(self, state):
        self.orders = state["orders"]


def approval(**arguments):
    return WorkflowBuilder(start_executor=Approve(**arguments)).build()


def request_id(result):
    [request] = result.get_request_info_events()
    return request.request_id


YES = Decision(True)


async def test_a_response_finds_the_session_that_asked_with_its_state_and_fields():
    workflow = approval()
    first, second = await workflow.run("tea"), await workflow.run("milk")
    assert (first.outcome, first.get_final_state()) == ("waiting", WorkflowRunState.IDLE_WITH_PENDING_REQUESTS)
    for asked, order in ((first, "tea"), (second, "milk")):
        result = await workflow.run(responses={request_id(asked): YES})
        assert (result.get_outputs(), result.session_id) == ([(order, order, order, YES)], asked.session_id)


async def test_a_bad_response_is_refused_and_the_request_stays_pending():
    workflow = approval()
    with pytest.raises(RuntimeError, match="no pending requests"):
        await workflow.run(responses={"r": YES})
    asked = request_id(await workflow.run("tea"))
    for responses, cause in [
        ({"other": YES}, "No request with the id 'other'"),
        ({asked: YES, "other": YES}, "No request with the id 'other'"),
        ({asked: "yes"}, "not a valid Decision: found str"),
        ({asked: {"approved": "no"}}, "found str where bool belongs"),
        ({asked: {"aproved": True}}, "aproved"),
    ]:
        with pytest.raises(ValueError, match=cause):
            await workflow.run(responses=responses)
    [(*_, decision)] = (await workflow.run(responses={asked: {"approved": True, "limit": 5}})).get_outputs()
    assert (decision, type(decision.limit)) == (Decision(True, 5.0), float)
    with pytest.raises(AlreadyAnsweredError, match="already answered or cancelled"):
        await workflow.run(responses={asked: YES})


async def test_an_answer_to_an_unknown_session_does_not_name_anyone_elses():
    workflow = approval()
    asked = request_id(await workflow.session("ann").run("tea"))
    with pytest.raises(RuntimeError, match="no session 'typo'") as raised:
        await workflow.session("typo").run(responses={asked: YES})
    assert "'ann'" not in str(raised.value)


async def test_responses_that_span_sessions_are_refused():
    workflow = approval()
    responses = {request_id(await workflow.run(order)): YES for order in ("tea", "milk")}
    with pytest.raises(ValueError, match=r"span the sessions.*workflow\.session\(id\)"):
        await workflow.run(responses=responses)


async def test_a_request_id_that_two_sessions_hold_is_answered_through_a_session():
    workflow = approval(request_id="ok?")
    tea, _ = await workflow.run("tea"), await workflow.run("milk")
    with pytest.raises(ValueError, match=r"several sessions.*workflow\.session\(id\)"):
        await workflow.run(responses={"ok?": YES})
    assert (await workflow.session(tea.session_id).run(responses={"ok?": YES})).get_outputs()[0][0] == "tea"
    assert (await workflow.run(responses={"ok?": YES})).get_outputs()[0][0] == "milk"


async def test_the_checkpoint_of_a_pause_can_be_looked_up_as_soon_as_it_is_saved():
    workflow = WorkflowBuilder(start_executor=Approve(request_id="ok?"), checkpoint_storage=InMemoryCheckpointStorage())
    workflow = workflow.build()
    assert await workflow.resolve_pause_checkpoint_id(["ok?"]) is None
    result = await workflow.run("tea")
    assert await workflow.resolve_pause_checkpoint_id(["ok?"]) == result.checkpoint_id
    assert workflow.get_last_checkpoint_id() == result.checkpoint_id is not None
    assert await workflow.resolve_pause_checkpoint_id(["ok?", "other"]) is None


async def test_a_cancelled_request_ends_its_session():
    workflow = approval()
    asked = request_id(await workflow.run("tea"))
    assert (await workflow.cancel_pending_requests([asked, "unknown"])).outcome == "cancelled"
    with pytest.raises(AlreadyAnsweredError, match="already answered or cancelled"):
        await workflow.run(responses={asked: YES})


async def test_cancelling_a_request_frees_a_join_that_waited_for_it():
    flow = Flow("python").ask("ask").step("d", output).fan_out("a", ["ask", "b"]).join(["ask", "b"], "d", "taken")
    workflow = flow.build()
    assert (await workflow.cancel_pending_requests([request_id(await workflow.run(1))])).get_outputs() == [1]


@pytest.mark.parametrize("suspends", [False, True])
async def test_a_reader_may_stop_at_the_request_and_answer_it(suspends):
    class Slow(Approve):
        @handler
        async def ask(self, order: str, ctx: WorkflowContext) -> None:
            await super().ask(order, ctx)
            if suspends:
                await asyncio.sleep(0.01)

    workflow = WorkflowBuilder(start_executor=Slow()).build()
    async for event in workflow.run("tea", stream=True):
        if event.type == "request_info":
            break
    assert (await workflow.run(responses={event.request_id: YES})).get_outputs() == [("tea", "tea", "tea", YES)]


async def test_an_answer_with_no_response_handler_is_foreseen_and_then_lost(caplog):
    @executor
    async def ask(n: int, ctx: WorkflowContext) -> None:
        await ctx.request_info(n, str)

    workflow = WorkflowBuilder(start_executor=ask).build()
    await approval().run("tea")
    assert caplog.records == []
    asked = request_id(await workflow.run(1))
    assert "Add a @response_handler" in caplog.text
    [warning] = (await workflow.run(responses={asked: "yes"})).get_warnings()
    assert "answer of type str to 'ask' was lost" in warning


async def test_the_iteration_limit_counts_from_each_response():
    class Again(Executor):
        @handler
        async def ask(self, n: int, ctx: WorkflowContext) -> None:
            await ctx.request_info(n, int)

        @response_handler
        async def answered(self, asked: int, n: int, ctx: WorkflowContext[int]) -> None:
            await ctx.send_message(n)

    again = Again("again")
    workflow = WorkflowBuilder(2, start_executor=again).add_edge(again, again).build()
    result = await workflow.run(0)
    for n in range(10):
        result = await workflow.run(responses={request_id(result): n})
    assert result.outcome == "waiting"


async def tally(n, ctx):
    await ctx.set("total", (await ctx.get("total") or 0) + n)
    await ctx.output(await ctx.get("total"))
    if n == 13:
        raise KeyError


async def test_the_state_of_an_explicit_session_lasts_until_it_is_closed():
    workflow = Flow("python").step("a", tally).build()
    async with workflow.session("cart") as cart:
        assert [(await cart.run(n)).get_outputs() for n in (1, 2)] == [[1], [3]]
        assert (await workflow.run(5)).get_outputs() == [5]
        with pytest.raises(KeyError):
            await cart.run(13)
        assert (await workflow.session("cart").run(4)).get_outputs() == [7]
    assert (await workflow.session("cart").run(1)).get_outputs() == [1]


async def test_one_session_runs_one_thing_at_a_time():
    release, begun = asyncio.Event(), []

    async def hold(message, ctx):
        begun.append(message)
        await release.wait()

    session = Flow("python").step("a", hold).build().session("cart")
    first = asyncio.create_task(session.run(1))
    await asyncio.sleep(0)
    second = asyncio.create_task(session.run(2))
    await settle()
    assert begun == [1]
    release.set()
    assert [(await each).outcome for each in (first, second)] == ["completed"] * 2
    assert begun == [1, 2]


async def test_a_finished_session_leaves_nothing_behind():
    class Order(str): ...

    workflow, order = approval(request_id="ok?"), Order("tea")
    alive = weakref.ref(order)
    for each in "the first session works on the instance itself", order:
        await workflow.run(each)
        await workflow.run(responses={"ok?": YES})
    del each
    del order
    gc.collect()
    assert alive() is None


async def test_a_factory_is_called_once_a_session_and_lets_runs_overlap():
    made = []

    class Count(Executor):
        seen = 0

        @handler
        async def count(self, n: int, ctx: WorkflowContext[int, int]) -> None:
            self.seen += 1
            await asyncio.sleep(0)
            await (ctx.send_message(n - 1) if n > 1 else ctx.yield_output(self.seen))

    def make():
        made.append(Count("count"))
        return made[-1]

    workflow = WorkflowBuilder(start_executor=make, output_from=[make]).add_edge(make, make).build()
    results = await asyncio.gather(*(workflow.run(n) for n in (3, 5, 2)))
    assert ([result.get_outputs() for result in results], len(made)) == ([[3], [5], [2]], 3)


async def test_a_factory_that_hands_out_one_instance_is_refused():
    shared = Approve()
    workflow = WorkflowBuilder(start_executor=lambda: shared).build()
    await workflow.run("tea")
    with pytest.raises(ValueError, match="same instance twice"):
        await workflow.run("milk")


async def test_a_sub_workflows_request_is_a_message_that_the_parent_answers():
    @executor
    async def boss(request: SubWorkflowRequestMessage, ctx: WorkflowContext[SubWorkflowResponseMessage]) -> None:
        with pytest.raises(TypeError, match="Decision"):
            request.create_response("yes")
        await ctx.send_message(request.create_response(YES), request.executor_id)

    sub = WorkflowExecutor(approval(), "sub", allow_direct_output=True)
    result = await WorkflowBuilder(start_executor=sub).add_edge(sub, boss).add_edge(boss, sub).build().run("tea")
    assert (result.get_outputs(), result.outcome) == ([("tea", "tea", "tea", YES)], "completed")
    assert "approve" not in {event.executor_id for event in result}


async def test_a_propagated_request_is_the_parents_own_and_sessions_stay_apart():
    sub = WorkflowExecutor(approval(), "sub", allow_direct_output=True, propagate_request=True)
    workflow = WorkflowBuilder(start_executor=sub).build()
    tea, milk, water = [await workflow.run(order) for order in ("tea", "milk", "water")]
    assert tea.get_request_info_events()[0].source_executor_id == "sub"
    assert (await workflow.cancel_pending_requests([request_id(water)])).outcome == "cancelled"
    for asked, order in ((tea, "tea"), (milk, "milk")):
        assert (await workflow.run(responses={request_id(asked): YES})).get_outputs() == [(order, order, order, YES)]


async def test_a_request_event_can_be_sent_to_a_user_interface_as_json():
    [event] = (await approval(request_id="ok?").run("tea")).get_request_info_events()
    assert json.loads(json.dumps(event.to_dict())) == {
        "type": "request_info",
        "data": "tea",
        "request_id": "ok?",
        "source_executor_id": "approve",
        "request_type": "builtins.str",
        "response_type": f"{__name__}.Decision",
    }
