"""What every supplied store does alike."""

import asyncio
import gc
import multiprocessing
import os
import stat
import sys
import threading
from datetime import date, timedelta

import pytest

from tests.checkpoints.stores import ON_DISK, SHARED, SUPPLIED, answers_to, checkpoint, latest_id, open_store, save_all
from tests.twins import Flow
from twinflow._core.errors import WorkflowCheckpointException
from twinflow.checkpoints import (
    CheckpointEncodingError,
    CheckpointNotFoundError,
    Lease,
    SessionUpdate,
    WorkflowCheckpoint,
    _ledger,
    _sql,
    session_storage,
)


@pytest.fixture(params=SUPPLIED)
def store(request, tmp_path):
    return open_store(request.param, tmp_path)


@pytest.fixture(params=[*SUPPLIED, "own"])
def any_store(request, tmp_path):
    return session_storage(open_store(request.param, tmp_path))


async def test_a_checkpoint_is_saved_loaded_and_deleted(store):
    saved = WorkflowCheckpoint("w", "graph", metadata={"due": date(2026, 1, 2), 1: (2,)})
    assert await store.save(saved) == saved.checkpoint_id
    assert await store.load(saved.checkpoint_id) == saved
    assert [await store.delete(saved.checkpoint_id) for _ in range(2)] == [True, False]
    assert await store.get_latest() is None
    with pytest.raises(CheckpointNotFoundError, match=saved.checkpoint_id):
        await store.load(saved.checkpoint_id)


async def test_order_is_that_of_saving_whatever_the_clock_says(store):
    await save_all(
        store,
        checkpoint("d", "one", timestamp="2030"),
        checkpoint("c", "two"),
        checkpoint("b", "one"),
        checkpoint("a", "one", workflow="other", timestamp="1999"),
    )
    assert await store.list_checkpoint_ids() == ["d", "c", "b", "a"]
    assert [each.checkpoint_id for each in await store.list_checkpoints(session_id="one")] == ["d", "b", "a"]
    assert await latest_id(store) == "a"
    assert await latest_id(store, workflow_name="w") == "b"
    assert await latest_id(store, workflow_name="w", session_id="two") == "c"
    assert await latest_id(store, workflow_name="other", session_id="two") is None


async def test_saving_again_replaces_a_checkpoint_in_its_place(store):
    await save_all(store, checkpoint("a", asks=["r"]), checkpoint("b"), checkpoint("a", metadata={"seen": True}))
    assert [each.metadata for each in await store.list_checkpoints()] == [{"seen": True}, {}]
    await store.save(checkpoint("a", "moved"))
    assert await store.list_checkpoint_ids(session_id="s") == ["b"]


@pytest.mark.parametrize("kind", SUPPLIED)
async def test_keep_last_counts_each_session_of_each_workflow(kind, tmp_path):
    store = open_store(kind, tmp_path, keep_last=2)
    await save_all(store, checkpoint("x", "other"), checkpoint("y", workflow="v"), *map(checkpoint, "abcd"))
    assert await store.list_checkpoint_ids() == ["x", "y", "c", "d"]
    with pytest.raises(CheckpointNotFoundError):
        await store.load("b")


@pytest.mark.parametrize("kind", SUPPLIED)
@pytest.mark.parametrize("keep_last", [0, -1, "3", True])
def test_a_bad_keep_last_is_refused(kind, keep_last, tmp_path):
    with pytest.raises(WorkflowCheckpointException, match="keep_last"):
        open_store(kind, tmp_path, keep_last=keep_last)


async def test_any_text_is_an_id_and_none_names_a_path(store, tmp_path):
    ids = ["../out", str(tmp_path / "out"), "..\\out", "..", "nul", "a", "A", "a\0b", "é\n' --", "x" * 5000, ".index"]
    await save_all(store, *(checkpoint(text, text) for text in ids))
    assert [await latest_id(store, session_id=text) for text in ids] == ids
    assert {path.name for path in tmp_path.iterdir()} <= {"store"}
    (tmp_path / "beside.json").write_text("{}")
    assert not await store.delete("../beside")
    with pytest.raises(CheckpointNotFoundError):
        await store.load("../beside")


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (checkpoint("b", state={"k": object()}), "cannot be written as JSON"),
        (checkpoint("b", "\ud800"), "surrogates"),
        (checkpoint("b", metadata={"k": threading.Lock()}), r"metadata\['k'\]"),
        (checkpoint("b", version="3.0"), "version"),
        (checkpoint("b", 7), "session_id must be a str"),
        (checkpoint(""), "checkpoint_id is empty"),
    ],
)
async def test_a_checkpoint_that_cannot_be_written_changes_nothing(store, bad, reason):
    await store.save(checkpoint("a"))
    with pytest.raises(CheckpointEncodingError, match=reason):
        await store.save(bad)
    assert await store.list_checkpoint_ids() == ["a"]


async def test_a_checkpoint_given_for_its_id_is_refused(store):
    with pytest.raises(WorkflowCheckpointException, match="Pass the checkpoint's checkpoint_id"):
        await store.load(checkpoint("a"))


@pytest.mark.parametrize("kind", SUPPLIED)
async def test_an_answer_is_remembered_until_its_session_has_no_checkpoint(kind, tmp_path):
    store = open_store(kind, tmp_path, keep_last=1)
    await save_all(store, checkpoint("a", asks=["r"]), checkpoint("b", answers=["1:r"]), checkpoint("c"))
    assert await answers_to(store, "r") == ["1:r"]
    await store.delete("c")
    assert await answers_to(store, "r") == []


async def test_only_a_sessions_latest_checkpoint_can_be_waiting(any_store):
    await save_all(
        any_store,
        checkpoint("z-answered", "one", asks=["r"]),
        checkpoint("y", "one", after="z-answered"),
        checkpoint("x", "two", asks=["r"]),
        checkpoint("waiting", "two", after="x", asks=["q", "r"]),
        checkpoint("other-workflow", "three", asks=["r"], workflow="v"),
    )
    assert [each.checkpoint_id for each in await any_store.find_sessions("r", workflow_name="w")] == ["waiting"]
    assert (await any_store.read_session("w", "one")).checkpoint.checkpoint_id == "y"
    assert (await any_store.read_session("w", "four")).checkpoint is None


@pytest.mark.parametrize("kind", ON_DISK)
async def test_a_cancelled_save_is_whole_or_absent(kind, tmp_path):
    store = open_store(kind, tmp_path)
    for number in range(20):
        saving = asyncio.ensure_future(store.save(checkpoint(f"c{number}", state={"k": "x" * 100_000})))
        await asyncio.sleep(number / 10_000)
        saving.cancel()
    await store.save(checkpoint("last"))
    *earlier, last = await store.list_checkpoints()
    assert last.checkpoint_id == "last"
    assert all(len(each.session["state"]["k"]) == 100_000 for each in earlier)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no mode bits")
@pytest.mark.parametrize("kind", ON_DISK)
async def test_only_the_owner_can_read_a_store(kind, tmp_path):
    store = open_store(kind, tmp_path)
    await store.save(checkpoint("a"))
    modes = {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o700), (False, 0o600)}


@pytest.mark.parametrize("kind", ON_DISK)
async def test_a_file_in_place_of_the_directory_is_named(kind, tmp_path):
    (tmp_path / "store").touch()
    with pytest.raises(WorkflowCheckpointException, match="store"):
        await open_store(kind, tmp_path).save(checkpoint("a"))


async def test_a_stores_thread_ends_with_it(tmp_path):
    before, store = set(threading.enumerate()), open_store("sqlite", tmp_path)
    await store.save(checkpoint("a"))
    (thread,) = set(threading.enumerate()) - before
    del store
    gc.collect()
    await asyncio.to_thread(thread.join, 10)
    assert not thread.is_alive()


@pytest.mark.skipif(sys.platform != "linux", reason="counts the open files in /proc")
@pytest.mark.parametrize("kind", ON_DISK)
async def test_a_closed_store_leaves_no_thread_or_open_file(kind, tmp_path):
    gc.collect()
    threads, files = set(threading.enumerate()), len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    async with open_store(kind, tmp_path) as store:
        await Flow("python").ask("a").build().run(1, checkpoint_storage=store)
    assert set(threading.enumerate()) <= threads
    assert len(os.listdir("/proc/self/fd")) <= files  # noqa: PTH208
    assert not list(tmp_path.rglob("*running"))


@pytest.mark.parametrize("kind", SHARED)
async def test_a_store_that_may_not_be_made_is_only_opened(kind, tmp_path):
    for _ in range(2):
        with pytest.raises(WorkflowCheckpointException, match="no twinflow store"):
            await open_store(kind, tmp_path, create=False).list_sessions()
    assert not (tmp_path / "store").exists()
    await open_store(kind, tmp_path).save(checkpoint("a"))
    assert await latest_id(open_store(kind, tmp_path, create=False)) == "a"


async def test_prune_goes_through_more_sessions_than_it_takes_at_once(store, monkeypatch):
    for module in _sql, _ledger:
        monkeypatch.setattr(module, "_PRUNED_AT_ONCE", 2)
    await save_all(store, *(checkpoint(name, name, workflow="vw"[at % 2]) for at, name in enumerate("abcdefg")))
    await store.save(checkpoint("h", "h", asks=["r"]))
    assert await store.prune(timedelta(days=1)) == 7
    assert await store.list_checkpoint_ids() == ["h"]


@pytest.mark.parametrize("older_than", [30, timedelta(days=-1)])
async def test_a_bad_age_is_refused(store, older_than):
    with pytest.raises(WorkflowCheckpointException, match="older_than"):
        await store.prune(older_than)


@pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to a descriptor")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", ON_DISK)
async def test_reading_the_lock_file_as_a_backup_would_frees_no_session(kind, tmp_path):
    store = open_store(kind, tmp_path)
    await store.update(SessionUpdate(lease := Lease("w", "s"), "running", opens=True))
    (path,) = tmp_path.rglob("*running")
    path.read_bytes()

    def look():
        assert [each.status for each in asyncio.run(store.list_sessions())] == ["running"]
        assert asyncio.run(store.acquire(Lease("w", "s"))) is None

    (other := multiprocessing.get_context("fork").Process(target=look)).start()
    other.join()
    assert other.exitcode == 0
    await store.update(SessionUpdate(lease, None, releases=True))
