"""The file store's directory as crashes and people leave it."""

import asyncio
import errno
import os
import shutil
from pathlib import Path

import pytest

from tests.checkpoints.stores import answers_to, checkpoint, latest_id, save_all
from twinflow import WorkflowBuilder, WorkflowContext, executor
from twinflow._core.errors import WorkflowCheckpointException
from twinflow.checkpoints import (
    CheckpointEncodingError,
    DamagedCheckpointError,
    FileCheckpointStorage,
    _directory,
    _disk,
    _file,
)


def as_new_process(directory, **options):
    _file._directory_at.cache_clear()
    return FileCheckpointStorage(directory, **options)


@pytest.fixture
async def store(tmp_path):
    store = FileCheckpointStorage(tmp_path)
    asked, answered = checkpoint("c", asks=["r"]), checkpoint("b", after="c", answers=["1:r"])
    await save_all(store, asked, answered, checkpoint("a", after="b"))
    return store


async def assert_intact(store):
    assert await latest_id(store) == "a"
    assert await store.list_checkpoint_ids() == ["c", "b", "a"]
    assert await answers_to(store, "r") == ["1:r"]


async def test_the_latest_is_found_by_reading_one_checkpoint(store, tmp_path, monkeypatch):
    read, read_bytes = [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read.append(path.name) or read_bytes(path))
    assert await latest_id(as_new_process(tmp_path)) == "a"
    assert read == ["a.json"]


async def test_processes_see_each_others_changes(store, tmp_path):
    await as_new_process(tmp_path, keep_last=2).save(checkpoint("d", asks=["q"]))
    assert [each.checkpoint_id for each in await store.find_sessions("q", workflow_name="w")] == ["d"]
    assert await store.list_checkpoint_ids() == ["a", "d"]


async def test_whatever_the_index_loses_is_found_in_the_files(store, tmp_path):
    index = tmp_path / ".index"
    whole = index.read_bytes()
    line_ends = [place + 1 for place, byte in enumerate(whole) if byte == 10]
    cuts = [whole[:size] for size in (*range(0, len(whole), 37), *line_ends, len(whole) - 1)]
    for damaged in (*cuts, whole.replace(b'"b"', b'"x"'), b"\0" * 99, whole.replace(b"\n", b"\r\n")):
        index.write_bytes(damaged)
        await assert_intact(as_new_process(tmp_path))
    index.unlink()
    await assert_intact(store)


@pytest.mark.parametrize("renamed", [False, True])
async def test_an_answer_is_claimed_exactly_when_its_file_is_in_place(store, tmp_path, monkeypatch, renamed):
    def die(*_):
        raise RuntimeError("killed")

    with monkeypatch.context() as patch:
        patch.setattr(*((_directory, "sync_directory") if renamed else (os, "replace")), die)
        with pytest.raises(RuntimeError, match="killed"):
            await as_new_process(tmp_path).save(checkpoint("first", after="a", answers=["2:q"]))
    assert await answers_to(store, "q") == ["2:q"] * renamed
    assert await store.list_checkpoint_ids() == ["c", "b", "a", *["first"] * renamed]


@pytest.mark.parametrize("module", [_disk, _directory], ids=["checkpoint", "index"])
async def test_a_full_disk_is_named_and_the_store_stays_readable(store, tmp_path, monkeypatch, module):
    def fill_up(file, data):
        file.write(data[:5])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(module, "write_all", fill_up)
    with pytest.raises(WorkflowCheckpointException, match=r"Cannot save checkpoint 'd'.*No space left"):
        await store.save(checkpoint("d"))
    monkeypatch.setattr(_disk, "write_all", fill_up)
    await assert_intact(store)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:99])])
@pytest.mark.parametrize("reopened", [False, True])
async def test_latest_stops_at_a_damaged_checkpoint_until_it_is_deleted(store, tmp_path, damage, reopened):
    damage(tmp_path / "a.json")
    store = as_new_process(tmp_path) if reopened else store
    with pytest.raises(DamagedCheckpointError, match=r"a\.json is damaged"):
        await store.get_latest(session_id="s")
    with pytest.raises(WorkflowCheckpointException, match="'a'"):
        await store.list_checkpoints()
    assert await store.delete("a")
    assert await latest_id(store) == "b"


async def test_a_damaged_file_that_the_index_does_not_know_may_be_any_sessions_latest(store, tmp_path):
    (tmp_path / "a.json").write_bytes(b"")
    (tmp_path / ".index").unlink()
    with pytest.raises(DamagedCheckpointError, match=r"a\.json"):
        await store.get_latest()
    await store.delete("a")
    assert await latest_id(store) == "b"


async def test_a_file_under_another_checkpoints_name_is_refused(store, tmp_path):
    shutil.copy(tmp_path / "c.json", tmp_path / "a.json")
    with pytest.raises(DamagedCheckpointError, match="holds checkpoint 'c' instead"):
        await store.get_latest()


async def test_other_files_in_the_directory_are_left_alone(store, tmp_path):
    (tmp_path / "settings.json").write_text("[1]")
    (tmp_path / "upstream.json").write_text('{"version": "1.0", "pending_request_info_events": {}}')
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "._a.json").write_bytes(b"\0\5")
    shutil.copy(tmp_path / "c.json", tmp_path / "c - Copy.json")
    await assert_intact(as_new_process(tmp_path))
    with pytest.raises(WorkflowCheckpointException, match="Agent Framework wrote it"):
        await store.load("upstream")


async def test_an_old_file_brought_back_does_not_become_the_latest(store, tmp_path):
    backup = (tmp_path / "c.json").read_bytes()
    await store.delete("c")
    (tmp_path / "c.json").write_bytes(backup)
    await assert_intact(as_new_process(tmp_path))


@pytest.mark.parametrize("clear", [shutil.rmtree, lambda root: [path.unlink() for path in root.glob("*.json")]])
async def test_a_directory_that_was_cleared_by_hand_is_empty(store, tmp_path, clear):
    clear(tmp_path)
    assert await store.get_latest() is None
    assert await store.save(checkpoint("d", answers=["1:r"])) == await latest_id(store)


async def test_the_index_stays_small_and_keeps_pruned_answers(store, tmp_path, monkeypatch):
    monkeypatch.setattr(_directory, "_SPARE_LINES", 10)
    await save_all(as_new_process(tmp_path, keep_last=1), *(checkpoint(f"n{number}") for number in range(40)))
    assert len((tmp_path / ".index").read_bytes().splitlines()) < 20
    assert [path.name for path in tmp_path.glob("*.json")] == ["n39.json"]
    assert await answers_to(store, "r") == ["1:r"]


async def test_a_held_lock_blocks_the_save_but_not_the_event_loop(store, tmp_path, monkeypatch):
    with _disk.locked(str(tmp_path / ".lock")):
        saving = asyncio.ensure_future(store.save(checkpoint("d")))
        await asyncio.sleep(0.05)
        assert not saving.done()
    assert await saving == "d"
    monkeypatch.setattr(_disk, "LOCK_TIMEOUT", 0.01)
    with _disk.locked(str(tmp_path / ".lock")), pytest.raises(WorkflowCheckpointException, match="held its lock"):
        await store.save(checkpoint("e"))


async def test_a_save_flushes_the_file_before_its_rename_and_the_directory_after(store, monkeypatch):
    calls = []

    def record(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))

    record(os, "fsync")
    record(os, "replace")
    record(_directory, "sync_directory")
    await store.save(checkpoint("d"))
    assert calls[:3] == ["fsync", "replace", "sync_directory"]


class Allowed:
    pass


@pytest.mark.parametrize("allowed", [[f"{__name__}:Allowed", "absent:Type"], [Allowed]])
async def test_a_stores_allowed_types_apply_to_that_store_alone(tmp_path, allowed):
    @executor
    async def keep(word: str, ctx: WorkflowContext[None, bool]) -> None:
        await ctx.yield_output(type(ctx.get_state("kept")) is Allowed)
        ctx.set_state("kept", Allowed())

    def run_on(store):
        return WorkflowBuilder(name="w", start_executor=keep).build().session("s").run("x", checkpoint_storage=store)

    store = FileCheckpointStorage(tmp_path / "a", allowed_checkpoint_types=allowed)
    assert [(await run_on(store)).get_outputs() for _ in "12"] == [[False], [True]]
    assert type((await store.get_latest()).state["kept"]) is Allowed
    for other in "a", "b":
        with pytest.raises(CheckpointEncodingError, match="Allowed"):
            await run_on(FileCheckpointStorage(tmp_path / other))
    with pytest.raises(WorkflowCheckpointException, match="module:ClassName"):
        FileCheckpointStorage(tmp_path, allowed_checkpoint_types=["Allowed"])
