import asyncio
import contextlib
import re
import sqlite3
import threading

import pytest

from tests.checkpoints.stores import checkpoint, latest_id, save_all
from twinflow._core.errors import WorkflowCheckpointException
from twinflow.checkpoints import DamagedCheckpointError, Lease, LeaseLostError, SessionUpdate, SqliteCheckpointStorage


@pytest.fixture
async def store(tmp_path):
    async with SqliteCheckpointStorage(tmp_path / "a #1?.db") as store:
        await save_all(store, checkpoint("a"), checkpoint("b", asks=["r"]))
        yield store


@pytest.fixture
def database(store):
    with contextlib.closing(sqlite3.connect(store.path, isolation_level=None)) as connection:
        yield connection


async def test_latest_stops_at_a_damaged_checkpoint_until_it_is_deleted(store, database):
    database.execute("UPDATE twinflow_checkpoints SET document = replace(document, '2026', '2027') WHERE position = 2")
    with pytest.raises(DamagedCheckpointError, match=r"'b'.*checksum"):
        await store.get_latest()
    await store.delete("b")
    assert await latest_id(store) == "a"


async def test_no_look_up_scans_a_table(store, database):
    statements = []
    await store._worker.run(lambda: store._database._connections[0].set_trace_callback(statements.append))
    store.keep_last = 2
    await store.save(checkpoint("c", asks=["q"], answers=["1:r"]))
    await store.find_sessions("q", workflow_name="w")
    await store.find_answers("r", workflow_name="w", session_id=None)
    await store.list_sessions(workflow_name="w")
    await store.find_due("w", 0)
    for selection in ({"workflow_name": "w"}, {"session_id": "s"}, {"workflow_name": "w", "session_id": "s"}):
        await store.get_latest(**selection)
    plans = [row[3] for statement in statements for row in database.execute(f"EXPLAIN QUERY PLAN {statement}")]
    assert len(plans) > 10
    assert [plan for plan in plans if re.match(r"SCAN (twinflow|session)", plan)] == []


async def test_a_locked_database_blocks_the_save_but_not_the_event_loop(store, database):
    database.execute("BEGIN IMMEDIATE")
    saving = asyncio.ensure_future(store.save(checkpoint("c")))
    await asyncio.sleep(0.05)
    assert not saving.done()
    database.execute("COMMIT")
    assert await saving == "c"


async def test_a_full_database_is_named_and_claims_no_answer(store):
    await store._worker.run(lambda: store._execute("PRAGMA max_page_count = 1"))
    with pytest.raises(WorkflowCheckpointException, match="disk is full"):
        await store.save(checkpoint("c", answers=["1:r"], state={"k": "x" * 100_000}))
    assert await latest_id(store) == "b"
    assert await store.save(checkpoint("d", answers=["1:r"])) == "d"


async def test_a_newer_schema_is_refused(store, database):
    database.execute("UPDATE twinflow_schema SET version = 3")
    await store.close()
    with pytest.raises(WorkflowCheckpointException, match=r"schema version 3.*Upgrade"):
        await store.get_latest()


async def test_a_file_that_is_no_database_is_refused_and_kept(tmp_path):
    (path := tmp_path / "notes.txt").write_text("notes " * 100)
    with pytest.raises(WorkflowCheckpointException, match=r"notes\.txt: file is not a database"):
        await SqliteCheckpointStorage(path).save(checkpoint("a"))
    assert path.read_text() == "notes " * 100


def test_a_database_in_memory_is_refused():
    with pytest.raises(WorkflowCheckpointException, match="InMemoryCheckpointStorage"):
        SqliteCheckpointStorage(":memory:")


@pytest.mark.parametrize("damage", ["UPDATE twinflow_schema SET version = 3", "DROP TABLE twinflow_checkpoints"])
async def test_close_lets_go_of_the_file_while_an_error_is_still_held(tmp_path, damage):
    async with SqliteCheckpointStorage(tmp_path / "store.db") as store:
        await store.get_latest()
    with contextlib.closing(sqlite3.connect(store.path, isolation_level=None)) as connection:
        connection.execute(damage)
    async with store:
        with pytest.raises(WorkflowCheckpointException) as held:
            await store.get_latest()
    assert "store.db" in str(held.value)
    # SQLite removes its log when the last connection closes.
    assert [path.name for path in tmp_path.iterdir()] == ["store.db"]


@pytest.mark.parametrize(
    ("index", "selection"),
    [
        ("twinflow_by_workflow_and_session", {"workflow_name": "w", "session_id": "s"}),
        ("twinflow_sessions", {"workflow_name": "w", "session_id": "s"}),
        ("twinflow_by_workflow", {"workflow_name": "w"}),
        ("twinflow_by_workflow_and_session", {"session_id": "s"}),
        ("twinflow_checkpoints", {}),
    ],
)
async def test_an_index_that_has_lost_its_last_entry_is_noticed(store, index, selection):
    await store.close()
    with contextlib.closing(sqlite3.connect(store.path)) as connection:
        [(page,)] = connection.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [index])
        [(size,)] = connection.execute("PRAGMA page_size")
    data = bytearray(store.path.read_bytes())
    data[(page - 1) * size + 4] -= 1  # The number of cells.
    store.path.write_bytes(data)
    with pytest.raises(WorkflowCheckpointException, match=r"damaged|malformed"):
        await store.get_latest(**selection)


async def test_writes_that_gather_share_a_commit_and_one_that_fails_takes_no_other_with_it(store, database):
    statements = []
    await store._worker.run(lambda: store._database._connections[0].set_trace_callback(statements.append))

    async def gather(*checkpoints):
        gate = threading.Event()
        store._worker.run(gate.wait)
        saving = asyncio.gather(*map(store.save, checkpoints), return_exceptions=True)
        await asyncio.sleep(0)
        gate.set()
        return await saving

    assert await gather(*(checkpoint(name, name) for name in "cde")) == ["c", "d", "e"]
    assert statements.count("COMMIT") == 1
    unheld = checkpoint("g", "g", update=SessionUpdate(Lease("w", "g"), "running"))
    first, refused, last = await gather(checkpoint("f", "f"), unheld, checkpoint("h", "h"))
    assert (first, type(refused), last) == ("f", LeaseLostError, "h")
    assert await store.list_checkpoint_ids() == [*"abcdefh"]
    last = SessionUpdate(lease := Lease("w", "t"), "waiting", opens=True, releases=True)
    late = checkpoint("j", "t", update=SessionUpdate(lease, "running"))
    assert type((await gather(checkpoint("i", "t", update=last), late))[1]) is LeaseLostError


async def test_another_programs_database_is_left_alone_if_no_store_may_be_made(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(WorkflowCheckpointException, match="no twinflow store"):
        await SqliteCheckpointStorage(path, create=False).list_sessions()
    assert path.read_bytes() == before
