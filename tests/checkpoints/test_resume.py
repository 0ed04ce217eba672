"""Stopping and resuming, under both APIs."""

import asyncio
import tempfile
from decimal import Decimal

import attrs
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tests.checkpoints.billing import APIS, JOB, Job, Part, bill, finish
from tests.checkpoints.stores import ON_DISK, SUPPLIED, OwnStore, fill_up_after, open_store
from twinflow import AlreadyAnsweredError, InMemoryCheckpointStorage, WorkflowCheckpointException
from twinflow.checkpoints import DamagedCheckpointError

JOBS = st.lists(st.decimals(0, 99, places=2), max_size=3).map(lambda prices: Job(tuple(prices)))


@pytest.fixture(params=APIS)
def api(request):
    return APIS[request.param]


@pytest.mark.parametrize("kind", ["memory", *ON_DISK])  # It makes hundreds of stores, and a schema is slow to make.
@pytest.mark.parametrize("name", APIS)
def test_stopping_at_any_superstep_and_resuming_gives_the_outputs_of_a_straight_run(name, kind):
    api = APIS[name]

    async def check(directory, job, approved):
        straight = InMemoryCheckpointStorage()
        outputs = await finish(api, straight, job, approved)
        assert outputs == [*(f"lap {lap + 1}" for lap in range(len(job.prices))), bill(job, approved)]
        checkpoints = await straight.list_checkpoints()
        for saves in range(len(checkpoints)):
            store, seen = open_store(kind, f"{directory}/{saves}"), []
            make_room = fill_up_after(store, saves)
            with pytest.raises(WorkflowCheckpointException, match="No space left on device"):
                await finish(api, store, job, approved, seen)
            make_room()
            assert len(await store.list_checkpoint_ids()) == saves
            await finish(api, store, job, approved, seen)
            # With no checkpoint at all there is nothing to resume, so a second session is started.
            assert (seen if saves else seen[-len(outputs) :]) == outputs
            if kind == "sqlite":
                await store.close()

    @settings(max_examples=settings().max_examples // (10 if kind == "memory" else 20), deadline=None)
    @example(JOB, True)
    @given(JOBS, st.booleans())
    def holds(job, approved):
        with tempfile.TemporaryDirectory() as directory:
            asyncio.run(check(directory, job, approved))

    holds()


@pytest.fixture
async def store(api):
    """Holds a session that waits for its approval."""
    store = InMemoryCheckpointStorage()
    await api(store).start(JOB)
    return store


async def test_a_resume_keeps_the_session_and_raises_its_request_again(api, store):
    waiting = await store.get_latest()
    stop = await api(store).resume(waiting)
    assert (stop.session_id, stop.requests) == (waiting.session_id, [Part("items2", Decimal("3.30"))])
    await api(store).answer(waiting)
    checkpoints = await store.list_checkpoints()
    assert {(each.workflow_name, each.session_id) for each in checkpoints} == {(waiting.workflow_name, stop.session_id)}
    assert [each.previous_checkpoint_id for each in checkpoints] == [None, *(await store.list_checkpoint_ids())[:-1]]


async def test_an_answer_applies_once_unless_it_is_replayed(api, store):
    waiting = await store.get_latest()
    assert (await api(store).answer(waiting, True)).outputs == [bill(JOB, True)]
    saved = await store.list_checkpoint_ids()
    with pytest.raises(AlreadyAnsweredError, match=f"Resume from checkpoint '{saved[-1]}'"):
        await api(store).answer(waiting, False)
    assert await store.list_checkpoint_ids() == saved
    assert (await api(store).answer(waiting, False, replay=True)).outputs == [bill(JOB, False)]


async def test_a_users_own_store_resumes_and_answers_once(api):
    store = OwnStore()
    await api(store).start(JOB)
    waiting = await store.load(list(store.rows)[-1])
    assert (await api(store).answer(waiting)).outputs == [bill(JOB)]
    with pytest.raises(AlreadyAnsweredError):
        await api(store).answer(waiting)


@pytest.mark.parametrize("kind", SUPPLIED)
async def test_keeping_one_checkpoint_is_enough_to_finish(api, kind, tmp_path):
    store = open_store(kind, tmp_path, keep_last=1)
    assert (await finish(api, store, JOB))[-1] == bill(JOB)
    assert len(await store.list_checkpoint_ids()) == 1


async def test_a_change_to_the_graph_of_even_a_sub_workflow_is_refused(api, store):
    saved = await store.list_checkpoint_ids()
    with pytest.raises(WorkflowCheckpointException, match="different graph"):
        await api(store, changed=True).answer(await store.get_latest())
    assert await store.list_checkpoint_ids() == saved


async def test_a_damaged_checkpoint_is_refused_and_nothing_runs(api, tmp_path):
    store = open_store("file", tmp_path)
    await api(store).start(JOB)
    waiting, saved = await store.get_latest(), await store.list_checkpoint_ids()
    path = store.storage_path / f"{waiting.checkpoint_id}.json"
    path.write_bytes(path.read_bytes().replace(b"3.30", b"9.30"))
    with pytest.raises(DamagedCheckpointError, match="checksum"):
        await api(store).answer(waiting)
    assert await store.list_checkpoint_ids() == saved


@pytest.mark.parametrize("change", [{"joins": [{"edge": 99, "arrivals": []}]}, {"held": None}, {"state": []}])
async def test_a_session_that_was_put_together_by_hand_is_refused(api, store, change):
    waiting = await store.get_latest()
    await store.save(attrs.evolve(waiting, session=waiting.session | change))
    with pytest.raises(DamagedCheckpointError, match="does not hold a session"):
        await api(store).resume(waiting)
