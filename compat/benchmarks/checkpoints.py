"""What a checkpoint costs as its session grows, and what finding the latest costs as its store grows.

python compat/benchmarks/checkpoints.py [--checkpoints 10000]
"""

import argparse
import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from twinflow import (
    Executor,
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    SqliteCheckpointStorage,
    WorkflowBuilder,
    WorkflowCheckpoint,
    WorkflowContext,
    handler,
)

Store = FileCheckpointStorage | InMemoryCheckpointStorage | SqliteCheckpointStorage
STORES: dict[str, Callable[[str], Store]] = {
    "memory": lambda _: InMemoryCheckpointStorage(),
    "file": FileCheckpointStorage,
    "sqlite": lambda directory: SqliteCheckpointStorage(Path(directory, "checkpoints.db")),
}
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


async def close(store: Store) -> None:
    if isinstance(store, SqliteCheckpointStorage):
        await store.close()


async def time_run(rows: list[Row], store: Store | None) -> float:
    loop = Loop(id="loop")
    workflow = WorkflowBuilder(start_executor=loop, checkpoint_storage=store).add_edge(loop, loop).build()
    started = time.perf_counter()
    await workflow.run(Batch(rows, STEPS))
    return time.perf_counter() - started


async def cost_of_checkpoint(kind: str, size: int) -> float:
    """The time that a store adds to a run, for each checkpoint that holds the rows."""
    rows, samples = [Row(number, f"{number:040d}") for number in range(size)], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as directory:
            store = STORES[kind](directory)
            assert await store.get_latest() is None
            samples.append((await time_run(rows, store) - await time_run(rows, None)) / (STEPS + 1))
            await close(store)
    return statistics.median(samples)


async def fill(kind: str, directory: str, count: int) -> None:
    store = STORES[kind](directory)
    for number in range(count):
        session = {"state": {"notes": f"{number:010000d}"}}
        await store.save(WorkflowCheckpoint("w", "graph", f"c{number}", session_id=f"s{number % 100}", session=session))
    await close(store)


async def time_look_ups(kind: str, directory: str, count: int) -> None:
    store, samples = STORES[kind](directory), []
    for _ in range(21):
        started = time.perf_counter()
        latest = await store.get_latest(workflow_name="w")
        samples.append(time.perf_counter() - started)
        assert latest is not None
        assert latest.checkpoint_id == f"c{count - 1}"
    started = time.perf_counter()
    assert len(await store.list_checkpoints(workflow_name="w")) == count
    times = samples[0], statistics.median(samples[1:]), time.perf_counter() - started
    print(f"| {kind} | {count:,} | {' | '.join(f'{seconds * 1e3:.1f}' for seconds in times)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--checkpoints", type=int, default=10_000, help="how many the larger store holds")
    parser.add_argument("--look-up", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.look_up:
        asyncio.run(time_look_ups(*arguments.look_up, count=arguments.checkpoints))
        return

    print(f"| dataclasses in the session | {' | '.join(f'{kind}, ms' for kind in STORES)} |\n|---|---|---|---|")
    for size in (10, 100, 1000, 10_000):
        costs = [asyncio.run(cost_of_checkpoint(kind, size)) for kind in STORES]
        print(f"| {size:,} | {' | '.join(f'{seconds * 1e3:.2f}' for seconds in costs)} |")

    print("\n| store | checkpoints of 10 kB | latest in a new process, ms | latest again, ms | reading all, ms |")
    print("|---|---|---|---|---|", flush=True)
    for kind in ("file", "sqlite"):
        for count in (100, arguments.checkpoints):
            with tempfile.TemporaryDirectory() as directory:
                asyncio.run(fill(kind, directory, count))
                command = [sys.executable, __file__, "--look-up", kind, directory, "--checkpoints", str(count)]
                subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
