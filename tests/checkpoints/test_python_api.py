"""What only the Python API does with a store."""

import threading
from decimal import Decimal
from typing import Any, Never

import pytest

from tests.checkpoints.billing import FEE, JOB, Job, Part, PythonApi, bill
from tests.checkpoints.stores import fill_up_after
from twinflow import (
    AlreadyAnsweredError,
    Executor,
    InMemoryCheckpointStorage,
    SubWorkflowRequestMessage,
    SubWorkflowResponseMessage,
    WorkflowBuilder,
    WorkflowCheckpointException,
    WorkflowContext,
    WorkflowExecutor,
    handler,
    response_handler,
)
from twinflow._local import cache


class Poll(Executor):
    """Asks one question for each word, with the word as its id."""

    @handler
    async def ask(self, words: str, ctx: WorkflowContext) -> None:
        for word in words.split():
            await ctx.request_info(word, int, request_id=word)

    @response_handler
    async def count(self, word: str, votes: int, ctx: WorkflowContext[Never, int]) -> None:
        ctx.set_state("votes", ctx.get_state("votes", 0) + votes)
        await ctx.yield_output(ctx.get_state("votes"))


@pytest.fixture
def store():
    return InMemoryCheckpointStorage()


def poll(store):
    return WorkflowBuilder(name="poll", start_executor=Poll(id="poll"), checkpoint_storage=store).build()


async def test_a_checkpoint_shows_its_state_messages_and_requests(store):
    await PythonApi(store).start(JOB)
    first, _, midway, *_, waiting = await store.list_checkpoints()
    assert [(message.data, message.source_id) for message in first.messages[""]] == [(JOB, "")]
    assert midway.state == {"sum": Decimal("1.10")}
    sent = {sender: [message.data for message in messages] for sender, messages in midway.messages.items()}
    assert sent == {"fee": [FEE], "lap": [Job(JOB.prices[1:])]}
    (request,) = waiting.pending_request_info_events.values()
    assert (request.source_executor_id, request.request_type, request.response_type) == ("check", Part, bool)


async def test_only_so_many_waiting_sessions_stay_in_memory_and_the_rest_load_when_answered(store, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHED", 2)
    workflow = poll(store)
    session_ids = [(await workflow.run(f"a{number} b{number}")).session_id for number in range(6)]
    assert [key for _, key in workflow._runner.sessions._known] == session_ids[-2:]
    for prefix, times in ("a", 1), ("b", 2):
        results = [await workflow.run(responses={f"{prefix}{number}": number}) for number in range(6)]
        assert [result.session_id for result in results] == session_ids
        assert [result.get_outputs() for result in results] == [[times * number] for number in range(6)]


async def test_a_session_in_memory_takes_in_what_another_process_has_answered(store):
    here, there = poll(store), poll(store)
    await here.run("a b")
    await there.run(responses={"a": 1})
    with pytest.raises(AlreadyAnsweredError):
        await here.run(responses={"a": 10})
    assert (await here.run(responses={"b": 2})).get_outputs() == [3]


async def test_two_answers_from_one_checkpoint_do_not_lose_each_other(store):
    asked = (await poll(store).run("a b")).checkpoint_id
    await poll(store).run(checkpoint_id=asked, responses={"a": 1})
    with pytest.raises(AlreadyAnsweredError) as refusal:
        await poll(store).run(checkpoint_id=asked, responses={"b": 2})
    assert (await poll(store).run(checkpoint_id=refusal.value.checkpoint_id, responses={"b": 2})).get_outputs() == [3]


async def test_a_cancelled_request_cannot_be_answered(store):
    asked = (await poll(store).run("a")).checkpoint_id
    await poll(store).cancel_pending_requests(["a"])
    with pytest.raises(AlreadyAnsweredError, match="answered or cancelled"):
        await poll(store).run(checkpoint_id=asked, responses={"a": 1})


async def test_a_session_id_and_request_id_may_be_used_again_once_it_has_ended(store):
    for votes in 1, 2:
        session = poll(store).session("weekly")
        await session.run("a")
        assert (await session.run(responses={"a": votes})).get_outputs() == [votes]
        await session.end()


@pytest.mark.parametrize("saves", [0, 1])
async def test_after_a_failed_save_a_session_goes_on_from_its_store(store, saves):
    workflow = poll(store)
    await workflow.run("a b")
    make_room = fill_up_after(store, saves)
    with pytest.raises(WorkflowCheckpointException, match="No space left"):
        await workflow.run(responses={"a": 1})
    make_room()
    assert (await workflow.run(responses={"b": 2})).get_outputs() == [[2], [1, 3]][saves]


async def test_a_half_filled_join_outlasts_an_answer_that_could_not_be_saved(store):
    api = PythonApi(store)
    await api.start(JOB)
    responses = dict.fromkeys((await store.get_latest()).request_ids, True)
    make_room = fill_up_after(store, 0)
    with pytest.raises(WorkflowCheckpointException, match="No space left"):
        await api.workflow.run(responses=responses)
    make_room()
    assert (await api.workflow.run(responses=responses)).get_outputs() == [bill(JOB)]


async def test_an_open_session_goes_on_in_another_process_from_its_checkpoint(store):
    here, there = poll(store).session("weekly"), poll(store).session("weekly")
    await here.run("a")
    await there.run(checkpoint_id=(await here.run(responses={"a": 1})).checkpoint_id)
    await there.run("b")
    assert (await there.run(responses={"b": 2})).get_outputs() == [3]


class Clerk(Executor):
    @handler
    async def vote(self, request: SubWorkflowRequestMessage, ctx: WorkflowContext[SubWorkflowResponseMessage]) -> None:
        await ctx.send_message(request.create_response(len(request.source_event.data)))


async def test_a_sub_workflows_request_and_response_survive_as_messages(store):
    def build():
        child, clerk = WorkflowExecutor(poll(None), id="child", allow_direct_output=True), Clerk(id="clerk")
        builder = WorkflowBuilder(start_executor=child, checkpoint_storage=store)
        return builder.add_edge(child, clerk).add_edge(clerk, child).build()

    assert (await build().run("four")).get_outputs() == [4]
    *unfinished, _ = await store.list_checkpoint_ids()
    assert [(await build().run(checkpoint_id=each)).get_outputs() for each in unfinished] == [[4]] * 3


class Hoarder(Executor):
    def __init__(self):
        super().__init__(id="hoarder")
        self.fields = {}

    @handler
    async def keep_a_lock(self, place: str, ctx: WorkflowContext[Any]) -> None:
        held = {"guard": threading.Lock()}
        if place == "state":
            ctx.set_state("hoard", held)
        elif place == "message":
            await ctx.send_message(held)
        elif place == "request":
            await ctx.request_info(held, bool)
        else:
            self.fields = held

    async def on_checkpoint_save(self):
        return self.fields


@pytest.mark.parametrize("place", ["state", "message", "request", "fields"])
async def test_a_value_that_cannot_be_encoded_fails_the_run_and_is_named(store, place):
    hoarder = Hoarder()
    workflow = WorkflowBuilder(start_executor=hoarder, checkpoint_storage=store).add_edge(hoarder, hoarder).build()
    with pytest.raises(WorkflowCheckpointException, match=rf"{place}.*'hoard.*guard.*_thread:lock"):
        await workflow.run(place)
    assert [each.iteration_count for each in await store.list_checkpoints()] == [0]
