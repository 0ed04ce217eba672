import hashlib
import json
import operator
import os
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.checkpoints.stores import SUPPLIED, checkpoint, open_store, save_all
from twinflow import Executor, InMemoryCheckpointStorage, WorkflowBuilder, WorkflowContext, handler
from twinflow._core.errors import WorkflowCheckpointException
from twinflow.checkpoints import DamagedCheckpointError, FileCheckpointStorage, WorkflowCheckpoint
from twinflow.checkpoints._large_values import LargeValues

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


async def test_a_part_that_format_1_referred_to_is_read(tmp_path):
    text = json.dumps(NOTES, separators=(",", ":"))
    (tmp_path / (name := f"value.{hashlib.sha256(text.encode()).hexdigest()}.json")).write_text(text)
    old = checkpoint("a", state={"notes": {"$type": "$file", "value": name}}, version="1.0")
    (tmp_path / "a.json").write_text(json.dumps(old.to_dict()))
    assert (await FileCheckpointStorage(tmp_path).get_latest()).session["state"] == {"notes": NOTES}


TEXTS = st.builds(operator.mul, st.text(min_size=1, max_size=3), st.sampled_from([1, 300, 5000, 24_000]))
VALUES = st.recursive(
    st.one_of(
        st.none(),
        TEXTS,
        st.builds(operator.mul, st.lists(st.sampled_from(["", "é" * 99]), max_size=3), st.sampled_from([1, 200])),
    ),
    lambda values: st.lists(values, max_size=20) | st.dictionaries(st.sampled_from("abc"), values),
    max_leaves=20,
)


@given(st.lists(VALUES, min_size=1, max_size=3))
def test_any_value_comes_back_from_its_parts(values):
    large_values = LargeValues()
    for count in 1, 1, 2, 3, 3, 3:
        value = values[:count]
        session = {"state": {"k": value}, "held": value, "requests": {"r": {"asked_at": 1, "data": value}}}
        shared, parts = large_values.split(session, "s")
        assert json.dumps(LargeValues().join(json.loads(json.dumps(shared)), parts, "It")) == json.dumps(session)


def said(turn):
    return {"role": "user", "text": hashlib.shake_128(bytes([turn])).hexdigest(1000)}


class InState(Executor):
    @handler
    async def hear(self, turn: int, ctx: WorkflowContext[None, int]) -> None:
        ctx.set_state("history", history := [*ctx.get_state("history", []), said(turn)])
        await ctx.yield_output(len(history))


class InFields(Executor):
    def __init__(self, id):
        super().__init__(id)
        self.threads = {("ann", 1): {"topic": "tea", "messages": []}}

    @handler
    async def hear(self, turn: int, ctx: WorkflowContext[None, int]) -> None:
        (history := self.threads["ann", 1]["messages"]).append(said(turn))
        await ctx.yield_output(len(history))


class InSnapshots(InFields):
    async def on_checkpoint_save(self):
        return {"threads": self.threads}

    async def on_checkpoint_restore(self, state):
        self.threads = state["threads"]


async def kept_in(store):
    """The bytes of all documents, and of all parts."""
    if isinstance(store, FileCheckpointStorage):
        parts = sum(path.stat().st_size for path in store.storage_path.glob("value.*"))
        return sum(path.stat().st_size for path in store.storage_path.glob("*.json")) - parts, parts
    if isinstance(store, InMemoryCheckpointStorage):
        return sum(map(len, store._bodies.values())), sum(map(len, store._parts.values()))
    query = "SELECT coalesce(sum(length(document)), 0) FROM twinflow_{}"
    return await store._do("measure", lambda: tuple(store._one(query.format(of)) for of in ("checkpoints", "parts")))


@pytest.mark.parametrize("kind", SUPPLIED)
@pytest.mark.parametrize("keeper", [InState, InFields, InSnapshots])
async def test_a_history_is_not_written_again_and_its_parts_go_when_nothing_uses_them(keeper, kind, tmp_path):
    async with open_store(kind, tmp_path) as store:

        async def say(turn):
            """Each turn is on a replica that knows nothing of the others."""
            store._large_values = LargeValues()
            workflow = WorkflowBuilder(name="w", start_executor=keeper("chat"), checkpoint_storage=store).build()
            assert (await workflow.session("s").run(turn)).get_outputs() == [turn + 1]

        for turn in range(turns := 50):
            await say(turn)
        history, checkpoints = turns * 2000, await store.list_checkpoint_ids()
        assert sum(await kept_in(store)) < len(checkpoints) * history / 2 / 4

        await store.delete(checkpoints[-3])
        store.keep_last = 1
        await say(turns)
        assert history * 0.8 < (await kept_in(store))[1] < history * 1.1
        await say(turns + 1)
        assert await store.prune(timedelta(0)) == 1
        assert await kept_in(store) == (0, 0)


@pytest.mark.parametrize("kind", SUPPLIED)
async def test_deleting_the_last_user_of_a_part_frees_it(kind, tmp_path):
    async with open_store(kind, tmp_path) as store:
        await save_all(store, *SAVED, checkpoint("d"))
        await store.delete("b")
        assert await store.load("c") == SAVED[2]
        await store.delete("c")
        assert await store.load("a") == SAVED[0]
        await store.delete("a")
        assert (await kept_in(store))[1] == 0
