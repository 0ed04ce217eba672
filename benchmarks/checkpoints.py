"""What the stores cost as a session grows, and as they fill up.

python -m benchmarks checkpoints [--postgres DSN] [size] [latest] [conversation] [finished] [waiting]

On PostgreSQL each measurement makes a schema of its own, and drops it.
"""

import argparse
import asyncio
import contextlib
import gc
import hashlib
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import twinflow
from twinflow import Executor, Workflow, WorkflowBuilder, WorkflowCheckpoint, WorkflowContext, handler, response_handler

DSN_VARIABLE = "TWINFLOW_BENCHMARK_DSN"
STEPS = 10


@dataclass
class Row:
    number: int
    text: str


@dataclass
class Batch:
    rows: list[Row]
    steps_left: int


class Loop(Executor):
    """Its rows travel in the message, so every checkpoint has to encode them all."""

    @handler
    async def handle(self, batch: Batch, ctx: WorkflowContext[Batch]) -> None:
        if batch.steps_left:
            await ctx.send_message(Batch(batch.rows, batch.steps_left - 1))


class Chat(Executor):
    def __init__(self) -> None:
        super().__init__("chat")
        self.history: list[dict[str, str]] = []

    @handler
    async def reply(self, text: str, ctx: WorkflowContext[None, int]) -> None:
        self.history += [{"role": "user", "text": text}, {"role": "assistant", "text": text[::-1]}]
        await ctx.yield_output(len(self.history))


class Approval(Executor):
    @handler
    async def ask(self, amount: int, ctx: WorkflowContext) -> None:
        await ctx.request_info(amount, bool)

    @response_handler
    async def pay(self, amount: int, approved: bool, ctx: WorkflowContext[None, int]) -> None:
        await ctx.yield_output(amount)


def open_store(kind: str, directory: str) -> Any:
    match kind:
        case "memory":
            return twinflow.InMemoryCheckpointStorage()
        case "file":
            return twinflow.FileCheckpointStorage(directory)
        case "sqlite":
            return twinflow.SqliteCheckpointStorage(Path(directory, "checkpoints.db"))
    return twinflow.PostgresCheckpointStorage(os.environ[DSN_VARIABLE], schema=Path(directory).name)


@contextlib.contextmanager
def connect(kind: str, directory: str) -> Iterator[Any]:
    if kind == "sqlite":
        with contextlib.closing(sqlite3.connect(Path(directory, "checkpoints.db"), isolation_level=None)) as database:
            yield database
    else:
        import psycopg

        with psycopg.connect(os.environ[DSN_VARIABLE], autocommit=True) as database:
            database.execute(f"SET search_path = {Path(directory).name}")
            yield database


@contextlib.contextmanager
def place_for(kind: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="benchmark_") as directory:
        try:
            yield directory
        finally:
            if kind == "postgres":
                with connect(kind, directory) as database:
                    database.execute(f"DROP SCHEMA IF EXISTS {Path(directory).name} CASCADE")


def workflow_of(start: Executor, store: Any) -> Workflow:
    return WorkflowBuilder(name="w", start_executor=start, checkpoint_storage=store).build()


async def timed(call: Awaitable[object]) -> float:
    """In milliseconds."""
    started = time.perf_counter()
    await call
    return (time.perf_counter() - started) * 1e3


async def median_of(call: Callable[[], Awaitable[object]], times: int = 21) -> float:
    return statistics.median([await timed(call()) for _ in range(times)])


def row(*cells: object) -> None:
    texts = (f"{cell:.2f}" if type(cell) is float else f"{cell:,}" if type(cell) is int else cell for cell in cells)
    print(f"| {' | '.join(map(str, texts))} |", flush=True)


def heading(*cells: str) -> None:
    print(f"\n| {' | '.join(cells)} |\n{'|---' * len(cells)}|", flush=True)


def in_new_process(function: Callable[..., Awaitable[None]], *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", __spec__.name, "--call", function.__name__, *map(str, arguments)], check=True)


async def cost_of_checkpoint(kind: str, size: int) -> float:
    """The time that a store adds to a run, for each checkpoint that holds the rows."""
    rows, samples = [Row(number, f"{number:040d}") for number in range(size)], []

    async def time_run(store: Any) -> float:
        loop = Loop(id="loop")
        workflow = WorkflowBuilder(start_executor=loop, checkpoint_storage=store).add_edge(loop, loop).build()
        return await timed(workflow.run(Batch(rows, STEPS)))

    for _ in range(3):
        with place_for(kind) as directory:
            async with open_store(kind, directory) as store:
                assert await store.get_latest() is None
                samples.append((await time_run(store) - await time_run(None)) / (STEPS + 1))
    return statistics.median(samples)


async def size(kinds: list[str], _: argparse.Namespace) -> None:
    heading("dataclasses in the session", *(f"{kind}, ms" for kind in ["memory", *kinds]))
    for count in (10, 100, 1000, 10_000):
        row(count, *[await cost_of_checkpoint(kind, count) for kind in ["memory", *kinds]])


async def latest(kinds: list[str], options: argparse.Namespace) -> None:
    heading("store", "checkpoints of 10 kB", "latest in a new process, ms", "latest again, ms", "reading all, ms")
    for kind in kinds:
        for count in (100, options.checkpoints):
            with place_for(kind) as directory:
                async with open_store(kind, directory) as store:
                    for number in range(count):
                        session = {"state": {"notes": f"{number:010d}" * 1000}}
                        await store.save(
                            WorkflowCheckpoint(
                                "w", "graph", f"c{number}", session_id=f"s{number % 100}", session=session
                            )
                        )
                in_new_process(time_look_ups, kind, directory, count)


async def time_look_ups(kind: str, directory: str, count: str) -> None:
    store = open_store(kind, directory)
    first = await timed(store.get_latest(workflow_name="w"))
    again = await median_of(lambda: store.get_latest(workflow_name="w"))
    assert (await store.get_latest(workflow_name="w")).checkpoint_id == f"c{int(count) - 1}"
    row(kind, int(count), first, again, await timed(store.list_checkpoints(workflow_name="w")))


async def conversation(kinds: list[str], _: argparse.Namespace) -> None:
    """200 turns, each of which adds two messages of 1 kB to an executor's field."""
    heading("store", "turn 10, ms", "turn 200, ms", "stored, MB", "its checkpoints written whole, MB")
    for kind in kinds:
        with place_for(kind) as directory:
            async with open_store(kind, directory) as store:
                session = workflow_of(Chat(), store).session("s")
                texts = (hashlib.shake_128(bytes([turn])).hexdigest(500) for turn in range(200))
                times = [await timed(session.run(text)) for text in texts]
                whole = sum(len(str(each.to_dict())) for each in await store.list_checkpoints())
            stored = bytes_stored(kind, directory)
            row(kind, statistics.median(times[:20]), statistics.median(times[-20:]), stored / 1e6, whole / 1e6)


def bytes_stored(kind: str, directory: str) -> int:
    if kind == "file":
        return sum(path.stat().st_size for path in Path(directory).iterdir())
    with connect(kind, directory) as database:
        sums = (f"SELECT sum(length(document)) FROM twinflow_{table}" for table in ("checkpoints", "parts"))
        return sum(database.execute(query).fetchone()[0] for query in sums)


async def finished(kinds: list[str], options: argparse.Namespace) -> None:
    """Beside 100 sessions that wait. The finished ones are copies of a real one, with its last checkpoint."""
    heading("store", "finished sessions", "list 100 completed, ms", "list 100 waiting, ms", "answer, ms", "sweep, ms")
    for kind in (kind for kind in kinds if kind != "file"):
        async with contextlib.AsyncExitStack() as stack:
            workflows = {}
            for count in (1000, options.finished):
                directory = stack.enter_context(place_for(kind))
                store = await stack.enter_async_context(open_store(kind, directory))
                workflow = workflows[count] = workflow_of(Approval("approval"), store)
                await workflow.run(responses={await ask(workflow): True})
                copy_the_session(kind, directory, count - 1)
            # The two sizes take turns, so that whatever else the machine does falls on both.
            rounds = [[await time_operating(workflow) for workflow in workflows.values()] for _ in range(21)]
            for count, samples in zip(workflows, zip(*rounds, strict=True), strict=True):
                row(kind, count, *map(statistics.median, zip(*samples, strict=True)))


async def ask(workflow: Workflow) -> str:
    return (await workflow.run(1)).get_request_info_events()[0].request_id


async def time_operating(workflow: Workflow) -> list[float]:
    while len(waiting := await workflow.list_sessions(status="waiting")) < 100:
        await asyncio.gather(*(ask(workflow) for _ in range(100 - len(waiting))))
    return [
        await timed(workflow.list_sessions(status="completed")),
        await timed(workflow.list_sessions(status="waiting")),
        await timed(workflow.run(responses={waiting[0].requests[0].request_id: True})),
        await timed(workflow.sweep()),
    ]


def copy_the_session(kind: str, directory: str, times: int) -> None:
    """The ids are spread as random ones are."""
    with connect(kind, directory) as database:
        if kind == "sqlite":
            database.execute("PRAGMA cache_size = -500000")
        digits = "lower(hex(randomblob(16)))" if kind == "sqlite" else "md5(CAST(n AS text))"
        numbers = f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {times})"
        database.execute(f"CREATE TEMP TABLE copies AS {numbers} SELECT {digits} AS id FROM numbers ORDER BY 1")
        for table, columns, values in [
            ("answers", "answer, checkpoint_id, request_id", "'1:' || id, id, id"),
            ("checkpoints", "checkpoint_id, graph_signature_hash, document", "id, graph_signature_hash, document"),
            (
                "sessions",
                "checkpoint_id, status, updated_at, request_ids, journal_length",
                "id, status, updated_at, request_ids, 0",
            ),
        ]:
            last = " ORDER BY position DESC" if table == "checkpoints" else ""
            database.execute(
                f"INSERT INTO twinflow_{table} (workflow_name, session_id, {columns}) SELECT 'w', id, {values} "
                f"FROM (SELECT * FROM twinflow_{table}{last} LIMIT 1) AS model, copies"
            )
        if kind == "postgres":  # As autovacuum would have.
            database.execute("ANALYZE twinflow_answers, twinflow_checkpoints, twinflow_sessions")


async def waiting(kinds: list[str], options: argparse.Namespace) -> None:
    heading("store", "memory with 1,000 waiting sessions, MB", f"with {options.waiting:,}, MB")
    for kind in kinds:
        with place_for(kind) as directory:
            in_new_process(measure_memory, kind, directory, options.waiting)


async def measure_memory(kind: str, directory: str, count: str) -> None:
    """Resident memory, as Linux reports it."""
    async with open_store(kind, directory) as store:
        workflow, sizes = workflow_of(Approval("approval"), store), []
        for more in (1000, int(count) - 1000):
            for _ in range(more // 20):
                await asyncio.gather(*(ask(workflow) for _ in range(20)))
            gc.collect()
            sizes.append(resident_bytes() / 1e6)
    row(kind, *sizes)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def main() -> None:
    tables = {table.__name__: table for table in (size, latest, conversation, finished, waiting)}
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks checkpoints",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(tables)}; all by default")
    parser.add_argument("--postgres", metavar="DSN")
    parser.add_argument("--store", action="append", choices=["file", "sqlite", "postgres"], help="only this store")
    parser.add_argument("--checkpoints", type=int, default=10_000, help="how many the larger store holds")
    parser.add_argument("--finished", type=int, default=1_000_000, help="how many finished sessions it holds")
    parser.add_argument("--waiting", type=int, default=50_000, help="how many waiting sessions it holds")
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        asyncio.run(globals()[options.call[0]](*options.call[1:]))
        return
    if options.postgres:
        os.environ[DSN_VARIABLE] = options.postgres
    kinds = options.store or ["file", "sqlite", *["postgres"] * bool(options.postgres)]
    for name in options.tables or tables:
        asyncio.run(tables[name](kinds, options))


if __name__ == "__main__":
    main()
