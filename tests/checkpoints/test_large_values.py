import json
import os

import pytest

from tests.checkpoints.stores import checkpoint, save_all
from twinflow._core.errors import WorkflowCheckpointException
from twinflow.checkpoints import DamagedCheckpointError, FileCheckpointStorage, WorkflowCheckpoint

NOTES = {f"note {number}": "x" * 500 for number in range(100)}
SAVED = [checkpoint(name, state={"notes": NOTES, "step": name, "again": NOTES}) for name in "abc"]


@pytest.fixture
async def store(tmp_path):
    store = FileCheckpointStorage(tmp_path)
    await save_all(store, *SAVED)
    return store


@pytest.fixture
def part(store, tmp_path):
    (path,) = tmp_path.glob("value.*")
    return path


async def test_a_large_value_that_does_not_change_is_not_written_again(store, tmp_path):
    assert await store.list_checkpoints() == SAVED
    assert (tmp_path / "c.json").stat().st_size < 1000
    with pytest.raises(WorkflowCheckpointException, match="Load it with FileCheckpointStorage"):
        WorkflowCheckpoint.from_dict(json.loads((tmp_path / "c.json").read_bytes()))


async def test_a_value_changed_in_place_is_noticed(store):
    changing = checkpoint("d", state={"notes": dict(NOTES)})
    await store.save(changing)
    changing.session["state"]["notes"]["more"] = 1
    await store.save(changing)
    assert await store.load("d") == changing


@pytest.mark.parametrize("index_lost", [False, True])
async def test_a_part_goes_with_the_last_checkpoint_that_uses_it(store, tmp_path, part, index_lost):
    if index_lost:
        (tmp_path / ".index").unlink()
    await store.delete("b")
    assert await store.load("c") == SAVED[2]
    await FileCheckpointStorage(tmp_path, keep_last=1).save(checkpoint("d"))
    assert not part.exists()


@pytest.mark.parametrize("content", [b'["y"]', b'["x', None])
async def test_a_damaged_part_is_named(store, part, content):
    part.unlink()
    if content:
        part.write_bytes(content)
    with pytest.raises(DamagedCheckpointError, match=part.name):
        await store.get_latest()


async def test_a_part_is_as_new_as_its_newest_user_and_is_put_back_if_lost(store, part):
    os.utime(part, (0, 0))
    await store.save(SAVED[2])
    assert part.stat().st_mtime > 0
    part.unlink()
    await store.save(SAVED[2])
    assert await store.list_checkpoints() == SAVED
