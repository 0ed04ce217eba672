"""Real processes on one store, killed at seeded moments."""

import asyncio
import multiprocessing
import random
import signal
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from tests.checkpoints import workers
from tests.checkpoints.postgres import own_server
from tests.checkpoints.stores import SHARED, postgres_dsn
from tests.checkpoints.workers import open_store
from tests.twins import Flow, output

ROOT = Path(__file__).parents[2]
TRIPS = {"sqlite": 1000, "file": 100, "postgres": 200}
KILLS = 12
CRASHES_AFTER = (3, 8)
"""The kills after which a PostgreSQL server crashes too."""

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and SIGKILL")


def start(*arguments):
    return subprocess.Popen([sys.executable, "-m", "tests.checkpoints.workers", *map(str, arguments)], cwd=ROOT)


def lines_of(folder):
    return [line.split() for line in (folder / "log").read_text().splitlines()]


async def finished_turns(store):
    """The approvals whose turn the store shows as finished: their bookings are sent, at the join, or past it."""
    finished = set()
    for record in await store.list_sessions(workflow_name="trips", limit=10**6):
        if record.status != "waiting" or len(record.request_ids) < 2:
            session = (await store.read_session(*record.key)).checkpoint.session
            text = str([session["held"], session["joins"], session["state"]])
            finished |= {f"{record.id}/{name}" for name in workers.APPROVERS if f"{name} {record.id}" in text}
    return finished


@pytest.fixture
def server(kind, monkeypatch):
    if kind != "postgres":
        yield None
        return
    postgres_dsn()
    with own_server() as server:
        monkeypatch.setenv("TWINFLOW_TEST_POSTGRES_DSN", server.dsn)
        yield server


@pytest.mark.parametrize("kind", TRIPS)
@pytest.mark.load
async def test_four_workers_that_are_killed_lose_no_approval_and_repeat_no_finished_turn(kind, server, tmp_path):
    trips, chance = TRIPS[kind], random.Random(kind)
    (tmp_path / "log").touch()
    async with open_store(kind, tmp_path) as store, asyncio.timeout(280):
        workflow = workers.build(store, tmp_path)
        await asyncio.gather(*(workflow.session(f"trip{n}").run(f"trip{n}") for n in range(trips)))
        running = [start(kind, tmp_path, number, trips) for number in range(workers.WORKERS)]
        killed, known_finished = set(), []
        try:
            for progress in sorted(chance.sample(range(3 * trips), KILLS)):
                while (tmp_path / "log").read_bytes().count(b"\n") < progress:
                    assert not any(process.poll() for process in running)
                    await asyncio.sleep(0.005)
                victim = running[number := chance.randrange(workers.WORKERS)]
                victim.kill()
                victim.wait()
                killed.add(str(victim.pid))
                known_finished.append((await finished_turns(store), len(lines_of(tmp_path))))
                if server is not None and len(killed) in CRASHES_AFTER:
                    server.crash()
                    server.start()
                running[number] = start(kind, tmp_path, number, trips)
            assert [await asyncio.to_thread(process.wait) for process in running] == [0] * workers.WORKERS
        finally:
            for process in running:
                process.kill()
        for n in range(trips):
            stored = await store.read_session("trips", f"trip{n}")
            assert stored.record.status == "completed"
            assert stored.checkpoint.session["state"] == {"bookings": [f"flight trip{n}", f"hotel trip{n}"]}

    lines, attempts = lines_of(tmp_path), defaultdict(list)
    for process, what, request_id in lines:
        if what == "began":
            attempts[request_id].append(process)
    assert len(attempts) == 2 * trips
    # A turn is begun again only after the process that was playing it has been killed.
    assert all(killed.issuperset(processes[:-1]) for processes in attempts.values())
    for finished, then in known_finished:
        assert finished.isdisjoint(request_id for _, what, request_id in lines[then:] if what == "began")


@pytest.mark.parametrize("kind", SHARED)
async def test_a_payment_in_a_step_is_made_once_through_a_failure_a_retry_and_a_kill(kind, tmp_path):
    async with open_store(kind, tmp_path) as store, asyncio.timeout(60):
        assert start(kind, tmp_path).wait() == -signal.SIGKILL
        while kind == "postgres" and await store.list_sessions(status="running"):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        workflow = workers.paying(store, tmp_path, [])
        assert [each.status for each in await workflow.list_sessions()] == ["interrupted"]
        assert [result.get_outputs() for result in await workflow.sweep()] == [["receipt"]]
        assert await workflow.sweep() == []
    assert [what for _, what, _ in lines_of(tmp_path)] == ["paid"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("kind", SHARED)
async def test_children_forked_during_saves_use_the_parents_store_and_keep_what_they_save(kind, tmp_path):
    store, fork = open_store(kind, tmp_path), multiprocessing.get_context("fork")
    workflow, closed = Flow("python", name="w").step("a", output).build(), fork.Event()

    async def serve():
        while True:
            await workflow.session("shared").run("parent", checkpoint_storage=store)

    def child(name):
        asyncio.run(workflow.session("shared").run(name, checkpoint_storage=store))
        closed.wait()
        asyncio.run(workflow.session(name).run(name, checkpoint_storage=store))

    serving, children = asyncio.create_task(serve()), []
    for number in range(5):
        await asyncio.sleep(0.01)
        children.append(fork.Process(target=child, args=(f"child{number}",), daemon=True))
        children[-1].start()
    serving.cancel()
    await asyncio.wait([serving])
    await store.close()
    closed.set()
    for process in children:
        await asyncio.to_thread(process.join, 100)
    assert [process.exitcode for process in children] == [0] * 5
    async with store:
        assert len(await store.list_sessions(workflow_name="w", status="completed")) >= 5
