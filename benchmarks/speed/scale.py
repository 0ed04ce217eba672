"""How time grows with the size of a graph, and memory with the length of a stream or of a service's life."""

import gc
import tracemalloc
from functools import partial

from benchmarks.interfaces.callers import awaited, dotnet_awaited
from benchmarks.interfaces.features import dotnet_workflow, python_workflow
from benchmarks.speed.timing import interleave, print_head, print_row
from benchmarks.speed.workloads import Trial
from twinflow.dotnet import InProcessExecution

SIZES = (100, 1_000, 10_000)
COUNTS = (10_000, 100_000)


def building(build, shape, size):
    async def run():
        return build(shape, size) is not None

    return lambda _: Trial(run, True, 0)


def running(build, run, shape, size):
    return lambda _: Trial(partial(run, build(shape, size), size), [1], size)


async def read_python_stream(steps):
    async for _ in python_workflow("loop", steps).run(steps, stream=True):
        pass


async def read_dotnet_stream(steps):
    async with InProcessExecution.RunStreamingAsync(dotnet_workflow("loop", steps), steps) as run:
        async for _ in run.WatchStreamAsync():
            pass


async def run_short_sessions(sessions):
    workflow = python_workflow("chain", 2)
    for _ in range(sessions):
        await awaited(workflow, 2)


async def growth(budget, only):
    print_head("Microseconds an executor", "work", *(f"{size:,} executors" for size in SIZES))
    rows = {}
    for api, build, run in ("Python", python_workflow, awaited), (".NET", dotnet_workflow, dotnet_awaited):
        for shape in ("chain", "join"):
            rows[f"{api} build, {shape}"] = partial(building, build, shape)
            rows[f"{api} run, {shape}"] = partial(running, build, run, shape)
    for name, make in rows.items():
        seconds, _ = await interleave({size: make(size) for size in SIZES}, budget / 4)
        print_row(name, *(f"{seconds[size] / size * 1e6:.1f}" for size in SIZES))

    print_head("Peak memory, kB", "work", *(f"{count:,} steps or sessions" for count in COUNTS))
    for work in (read_python_stream, read_dotnet_stream, run_short_sessions):
        peaks = []
        for count in COUNTS:
            gc.collect()
            tracemalloc.start()
            await work(count)
            peaks.append(tracemalloc.get_traced_memory()[1] // 1024)
            tracemalloc.stop()
        print_row(work.__name__.replace("_", " "), *peaks)
