"""What is particular to the PostgreSQL store: connections, leases by the clock, and a server that goes away."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from datetime import timedelta

import psycopg
import pytest
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from tests.checkpoints.postgres import Relay, free_port, own_server
from tests.checkpoints.stores import checkpoint, latest_id, open_store, postgres_dsn, schema_for
from twinflow import PostgresCheckpointStorage, WorkflowBuilder, WorkflowCheckpointException, WorkflowContext, executor
from twinflow.checkpoints import Lease, LeaseLostError, SessionUpdate


@pytest.fixture
def schema(tmp_path):
    return schema_for(tmp_path)


@pytest.fixture
async def store(tmp_path):
    async with open_store("postgres", tmp_path) as store:
        yield store


@pytest.fixture
def database():
    with psycopg.connect(postgres_dsn(), autocommit=True) as connection:
        yield connection


@pytest.fixture
def relay():
    with contextlib.closing(Relay(postgres_dsn())) as relay:
        yield relay


@pytest.fixture(scope="module")
def server():
    with own_server() as server:
        yield server


def countdown(store, at_each=lambda number: None):
    @executor
    async def count(number: int, ctx: WorkflowContext[int, str]) -> None:
        at_each(number)
        await (ctx.send_message(number - 1) if number else ctx.yield_output("done"))

    return WorkflowBuilder(name="w", start_executor=count, checkpoint_storage=store).add_edge(count, count).build()


async def test_replicas_that_start_at_once_make_the_tables_once(tmp_path, schema, database):
    stores = [open_store("postgres", tmp_path) for _ in range(6)]
    await asyncio.gather(*(store.save(checkpoint(f"c{at}", f"s{at}")) for at, store in enumerate(stores)))
    assert len(await stores[0].list_checkpoint_ids()) == 6
    assert database.execute(f"SELECT version FROM {schema}.twinflow_schema").fetchall() == [(1,)]
    await asyncio.gather(*(store.close() for store in stores))


async def test_a_newer_schema_is_refused(store, tmp_path, schema, database):
    database.execute(f"UPDATE {schema}.twinflow_schema SET version = 2")
    with pytest.raises(WorkflowCheckpointException, match=r"schema version 2.*Upgrade"):
        await open_store("postgres", tmp_path).__aenter__()


async def test_a_schemas_name_stays_a_name(database):
    name = f'a"; ?$1 %s twinflow_{os.urandom(4).hex()}'
    try:
        async with PostgresCheckpointStorage(postgres_dsn(), schema=name) as store:
            assert (await countdown(store).run(2)).get_outputs() == ["done"]
    finally:
        database.execute(psycopg.sql.SQL("DROP SCHEMA {} CASCADE").format(psycopg.sql.Identifier(name)))


async def test_an_id_too_long_to_index_is_refused_by_name(store):
    with pytest.raises(WorkflowCheckpointException, match=r"session's id.*longer"):
        await countdown(store).session(os.urandom(3000).hex()).run(1)
    assert await store.list_sessions() == []


def test_one_store_serves_successive_loops_and_a_forked_child(tmp_path):
    store = open_store("postgres", tmp_path)
    workflow = countdown(store)
    assert [asyncio.run(workflow.session("s").run(1)).get_outputs() for _ in range(2)] == [["done"]] * 2
    if not (child := os.fork()):
        try:
            outputs = asyncio.run(workflow.session("s").run(1)).get_outputs()
            asyncio.run(store.close())
            os._exit(outputs != ["done"])
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert asyncio.run(workflow.session("s").run(1)).get_outputs() == ["done"]
    assert len(asyncio.run(store.list_checkpoint_ids())) == 4 * 3
    asyncio.run(store.close())


async def test_a_closed_store_leaves_no_thread_or_connection(schema, database):
    threads, dsn = set(threading.enumerate()), psycopg.conninfo.make_conninfo(postgres_dsn(), application_name=schema)
    async with PostgresCheckpointStorage(dsn, schema=schema, lease_seconds=0.4) as store:
        await asyncio.gather(*(countdown(store, lambda _: time.sleep(0.02)).run(1) for _ in range(8)))
    assert set(threading.enumerate()) <= threads
    query, deadline = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s", time.monotonic() + 10
    while database.execute(query, [schema]).fetchall():
        assert time.monotonic() < deadline


@pytest.mark.parametrize("kind", ["dsn", "pool", "async pool"])
async def test_a_handler_that_blocks_the_loop_keeps_its_session(kind, store, schema):
    rivals = []

    def block(number):
        time.sleep(1.5)
        rival = threading.Thread(target=lambda: rivals.append(asyncio.run(store.acquire(Lease("w", "s")))))
        rival.start()
        rival.join()

    async with contextlib.AsyncExitStack() as stack:
        source, kwargs = postgres_dsn(), {"row_factory": dict_row, "prepare_threshold": 0}
        options = {"min_size": 1, "open": False, "kwargs": kwargs}
        if kind == "pool":
            source = stack.enter_context(ConnectionPool(source, **options))
        elif kind == "async pool":
            source = await stack.enter_async_context(AsyncConnectionPool(source, **options))
        mine = await stack.enter_async_context(PostgresCheckpointStorage(source, schema=schema, lease_seconds=1))
        assert (await countdown(mine, block).session("s").run(0)).get_outputs() == ["done"]
        assert await mine.prune(timedelta(0)) == 1
    assert rivals == [None]


async def test_the_applications_pool_is_left_as_it_was(schema):
    async with AsyncConnectionPool(postgres_dsn(), min_size=1, open=False) as pool:
        async with PostgresCheckpointStorage(pool, schema=schema, keep_last=1) as store:
            await asyncio.gather(*(countdown(store).run(2) for _ in range(4)))
            assert await store.prune(timedelta(0)) == 4
        async with pool.connection() as connection:
            assert not connection.autocommit
            assert schema not in (await (await connection.execute("SHOW search_path")).fetchone())[0]
    with pytest.raises(WorkflowCheckpointException, match="closed"):
        await store.get_latest()
    await store.close()


PAUSED = """
import asyncio, os, signal, sys
from tests.checkpoints.stores import open_store
from tests.checkpoints.test_postgres import countdown

store = open_store("postgres", sys.argv[1], lease_seconds=0.5)
workflow = countdown(store, lambda number: number == 2 and os.kill(os.getpid(), signal.SIGSTOP))
try:
    asyncio.run(workflow.session("s").run(3))
except Exception as error:
    print(type(error).__name__)
"""


async def test_a_runner_that_was_paused_past_its_turn_writes_nothing(store, tmp_path):
    with subprocess.Popen([sys.executable, "-c", PAUSED, tmp_path], stdout=subprocess.PIPE, text=True) as paused:  # noqa: ASYNC220
        try:
            os.waitpid(paused.pid, os.WUNTRACED)  # noqa: ASYNC222
            assert (await countdown(store).session("s").resume()).get_outputs() == ["done"]
            before = await store.read_session("w", "s"), await store.list_checkpoint_ids()
        finally:
            paused.send_signal(signal.SIGCONT)
        assert paused.stdout.read() == "LeaseLostError\n"
    assert (await store.read_session("w", "s"), await store.list_checkpoint_ids()) == before


async def test_a_step_takes_one_round_trip(relay, schema):
    async with PostgresCheckpointStorage(relay.dsn, schema=schema, lease_seconds=1000) as store:
        session, counts = countdown(store).session("s"), []
        for steps in 5, 5, 25:
            before = relay.round_trips
            await session.run(steps)
            counts.append(relay.round_trips - before)
    assert counts[2] - counts[1] in range(18, 21)


@pytest.mark.parametrize("loses", ["request", "reply"])
@pytest.mark.parametrize("opens", [False, True])
@pytest.mark.parametrize("state", [{}, {"notes": "x" * 9000}], ids=["alone", "with parts"])
async def test_a_last_write_that_is_cut_off_is_made_once(relay, store, schema, loses, opens, state):
    def go_on():
        update = SessionUpdate(Lease("w", "s"), "failed", opens=True, releases=True)
        with contextlib.suppress(LeaseLostError):
            asyncio.run(store.save(checkpoint("theirs", update=update)))

    async with PostgresCheckpointStorage(relay.dsn, schema=schema) as cut_off:
        await cut_off.save(checkpoint("seen", "other", state=state))
        lease = Lease("w", "s")
        if not opens:
            await cut_off.acquire(lease)
        relay.cut(b"COMMIT\0" if state else b"mine", loses, go_on if loses == "reply" else lambda: None)
        update = SessionUpdate(lease, "waiting", opens=opens, releases=True)
        await cut_off.save(checkpoint("mine", state=state, update=update))
    assert relay.has_cut
    expected = ["mine", "theirs"] if loses == "reply" else ["mine"]
    assert await store.list_checkpoint_ids(session_id="s") == expected
    assert (await store.read_session("w", "s")).record.checkpoint_id == expected[-1]
    assert (await store.load("mine")).session["state"] == state


async def test_a_retry_does_not_take_an_earlier_release_for_its_own(relay, schema):
    async with PostgresCheckpointStorage(relay.dsn, schema=schema) as store:
        await store.update(SessionUpdate(lease := Lease("w", "s"), "waiting", opens=True, releases=True))
        relay.cut(b"failed", "request")
        with pytest.raises(LeaseLostError):
            await store.update(SessionUpdate(lease, "failed", releases=True))
    assert relay.has_cut


async def test_a_write_that_fails_still_releases(store, schema, database):
    await store.acquire(lease := Lease("w", "s"))
    database.execute(f"ALTER TABLE {schema}.twinflow_sessions ADD CHECK (false)")
    with pytest.raises(WorkflowCheckpointException, match=r"Cannot save checkpoint 'a'.*check constraint"):
        await store.save(checkpoint("a", update=SessionUpdate(lease, "completed", releases=True)))
    assert await latest_id(store) is None
    assert await store.acquire(Lease("w", "s")) is not None


async def test_a_run_outlasts_a_crash_of_the_server_that_is_longer_than_its_lease(server):
    played = []

    def crash_once(number):
        played.append(number)
        if number == 2:
            server.crash()
            threading.Timer(0.5, server.start).start()

    async with PostgresCheckpointStorage(server.dsn, lease_seconds=0.2) as store:
        assert (await countdown(store, crash_once).session("outlasts").run(4)).get_outputs() == ["done"]
        assert [each.iteration_count for each in await store.list_checkpoints(session_id="outlasts")] == [*range(6)]
    assert played == [4, 3, 2, 1, 0]


async def test_a_restart_gives_a_runner_whose_lease_ran_out_meanwhile_time_to_come_back(server):
    async with PostgresCheckpointStorage(server.dsn, lease_seconds=3600) as store:
        await store.acquire(lease := Lease("w", "back"))
        with psycopg.connect(server.dsn) as database:
            database.execute("UPDATE twinflow_leases SET expires_at = pg_postmaster_start_time() - interval '1 s'")
        assert await store.acquire(Lease("w", "back")) is None
        await store.update(SessionUpdate(lease, None, releases=True))


async def test_a_server_that_stays_down_is_a_clear_error_and_the_call_can_be_repeated(server, caplog):
    played = []

    def crash_once(number):
        played.append(number)
        if played == [3, 2]:
            server.crash()

    dsn = server.dsn.replace("postgres@", "postgres:hunter2@")
    async with PostgresCheckpointStorage(dsn, lease_seconds=0.2, retry_seconds=0.3) as store:
        session = countdown(store, crash_once).session("repeated")
        with caplog.at_level(logging.DEBUG), pytest.raises(WorkflowCheckpointException, match=store.location) as error:
            await session.run(3)
        server.start()
        assert (await session.run(3)).get_outputs() == ["done"]
    assert played in ([3, 2, 1, 0], [3, 2, 2, 1, 0])
    assert "Cannot renew" in caplog.text
    assert "hunter2" not in caplog.text + "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize(
    ("dsn", "reason"),
    [
        ("postgresql://ann:hunter2@127.0.0.1:{}/shop", "ann@127.0.0.1"),
        (" postgres://ann@127.0.0.1:{}/shop?password=hunter2&sslpassword=hunter2\n", "ann@127.0.0.1"),
        ("host=127.0.0.1 port={} user=ann password='hunter2 hunter2'", "ann@127.0.0.1"),
        ("host=127.0.0.1 port={} password=a hunter2", "malformed"),
        ("postgresql://ann:a@hunter2@127.0.0.1:{}/shop", "malformed"),
        ("postgresql://ann:hunter2/hunter2@127.0.0.1:{}/shop", "malformed"),
        ("postgresql://ann:12/hunter2@127.0.0.1:{}/shop", "malformed"),
        ("postgresql://ann:hunter2%@127.0.0.1:{}/shop", "malformed"),
        ("postgresql+psycopg://ann:hunter2@127.0.0.1:{}/shop", "malformed"),
        ("postgresql://ann:hunter2@[::1:{}/shop", "malformed"),
    ],
)
async def test_no_password_is_shown(dsn, reason, caplog):
    shown = []
    with caplog.at_level(logging.DEBUG), pytest.raises(WorkflowCheckpointException, match=reason) as caught:  # noqa: PT012
        store = PostgresCheckpointStorage(dsn.format(free_port()))
        shown += [repr(store), store.location]
        await store.__aenter__()
    error = caught.value
    while error is not None:
        shown.append(repr(error))
        error = error.__cause__ or error.__context__
    assert "hunter2" not in " ".join([*shown, caplog.text])


@pytest.mark.parametrize(
    "options", [{"dsn": None}, {"schema": ""}, {"schema": "s" * 64}, {"lease_seconds": 0}, {"retry_seconds": "5"}]
)
def test_a_bad_option_is_refused(options):
    with pytest.raises(WorkflowCheckpointException, match=f"(?i){next(iter(options))}"):
        PostgresCheckpointStorage(**{"dsn": "host=127.0.0.1"} | options)
