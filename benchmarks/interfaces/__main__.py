"""Each feature, small and large, through each interface, in each setting.

python -m benchmarks interfaces [--postgres DSN] [--temporal HOST:PORT] [settings...]

The interfaces take turns on workflows that are built once, and every result is checked. A figure is the median CPU time
of this process, which on Temporal is both client and worker. Where a run waits, wall time follows in brackets.
"""

import argparse
import asyncio
import gc
import logging
import os
import statistics
import subprocess
import sys
import time
from contextlib import AsyncExitStack, nullcontext
from functools import partial
from importlib import import_module

from benchmarks import checkpoints
from benchmarks.interfaces import callers
from benchmarks.interfaces.features import FEATURES, dotnet_workflow, input_of, python_workflow
from benchmarks.speed.timing import print_head, print_row
from benchmarks.speed.workloads import COUNTS, install_tracing
from tests.observability.process import environment_with
from tests.observability.receiver import Receiver
from twinflow.dotnet import CheckpointManager
from twinflow.observability import configure_otel_providers, flush_otel_providers
from twinflow.profiles import PROFILES

SETTINGS = {
    "off": ("In memory, with telemetry off", (4, 1000)),
    "traced": ("Traced by the application's own SDK provider", (4, 300)),
    "profiles": ("That, under each profile", (4, 300)),
    "exported": ("With all three signals sent over OTLP", (4, 1000)),
    "sqlite": ("With a SQLite store", (4, 100)),
    "postgres": ("With a PostgreSQL store", (4, 100)),
    "temporal": ("On Temporal", (4, 40)),
}
"""Each one's title, and its small and large size in steps."""
WAITING = ("sqlite", "postgres", "temporal")
INTERFACES = ("Python, awaited", "Python, streamed", ".NET, awaited", ".NET, streamed")
FEWEST_ROUNDS = 3


def local_calls(feature, size, store=None):
    python, dotnet = python_workflow(feature, size, store), dotnet_workflow(feature, size)
    manager = store and CheckpointManager.CreateJson(store)
    return [
        partial(callers.awaited, python),
        partial(callers.streamed, python),
        partial(callers.dotnet_awaited, dotnet, manager=manager),
        partial(callers.dotnet_streamed, dotnet, manager=manager),
    ]


async def calls_of(setting, feature, size, stack, options):
    """One for each column. `stack` holds what they need."""
    if setting == "profiles":
        return [partial(callers.awaited, python_workflow(feature, size, profile=name)) for name in PROFILES]
    if setting == "temporal":
        from twinflow.temporal import connect

        serving, server = import_module("benchmarks.temporal").serving, await connect(options.temporal)
        workflows = python_workflow(feature, size), dotnet_workflow(feature, size)
        clients = [await stack.enter_async_context(serving(server, each)) for each in workflows]
        return [partial(callers.on_temporal, each, streams=streams) for each in clients for streams in (False, True)]
    if setting in WAITING:
        place = stack.enter_context(checkpoints.place_for(setting))
        return local_calls(feature, size, await stack.enter_async_context(checkpoints.open_store(setting, place)))
    return local_calls(feature, size)


async def time_steps(call, feature, size, runs):
    """CPU and wall microseconds a step, with the flush of what is exported."""
    message, COUNTS.invocations = input_of(feature, size), 0
    gc.collect()
    began = time.process_time(), time.perf_counter()
    outputs = [await call(message) for _ in range(runs)]
    assert flush_otel_providers()
    spent = time.process_time() - began[0], time.perf_counter() - began[1]
    assert (outputs, COUNTS.invocations) == ([[1]] * runs, size * runs), (feature, call, outputs, COUNTS.invocations)
    return [seconds * 1e6 / (size * runs) for seconds in spent]


async def measure(setting, options):
    title, sizes = SETTINGS[setting]
    first, *others = PROFILES if setting == "profiles" else INTERFACES
    print_head(title, "feature", "steps", f"{first}, µs a step", *(f"{each}, times that" for each in others))
    for feature in options.feature or FEATURES:
        for size in sizes:
            async with AsyncExitStack() as stack:
                calls = await calls_of(setting, feature, size, stack, options)
                for call in calls:
                    await time_steps(call, feature, size, 1)
                rounds, deadline = [], time.perf_counter() + options.budget
                while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < deadline:
                    rounds.append([await time_steps(call, feature, size, sizes[-1] // size) for call in calls])
            cells = []
            for column in range(len(calls)):
                figures = [
                    statistics.median(each[column][clock] / (each[0][clock] if column else 1) for each in rounds)
                    for clock in range(1 + (setting in WAITING))
                ]
                cpu, *wall = (f"{each:.2f}" if column else f"{each:,.0f}" for each in figures)
                cells.append(f"{cpu} ({wall[0]})" if wall else cpu)
            print_row(f"`{feature}`", f"{size:,}", *cells)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks interfaces",
        description=__doc__,
        epilog="features:\n" + "\n".join(f"  {name:10}{what}" for name, what in FEATURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("settings", nargs="*", help=f"any of {', '.join(SETTINGS)} (default: all)")
    parser.add_argument("--postgres", metavar="DSN", help="each row makes a schema of its own there, and drops it")
    parser.add_argument("--temporal", metavar="HOST:PORT")
    parser.add_argument("--feature", action="append", choices=FEATURES, help="only this one")
    parser.add_argument("--budget", type=float, default=1, help="seconds to spend on each row, at least")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if unknown := set(options.settings) - set(SETTINGS):
        parser.error(f"unknown settings: {', '.join(sorted(unknown))}")
    if options.child:
        logging.getLogger().addHandler(logging.NullHandler())
        if options.child == "exported":
            configure_otel_providers()
        elif options.child in ("traced", "profiles"):
            install_tracing("twinflow", "traced")
        gc.collect()
        gc.freeze()
        asyncio.run(measure(options.child, options))
        return
    if options.postgres:
        os.environ[checkpoints.DSN_VARIABLE] = options.postgres
    for setting in options.settings or SETTINGS:
        if getattr(options, setting, True) is None:
            print(f"\n{SETTINGS[setting][0]}: skipped, since no server is named. Pass --{setting}.", flush=True)
            continue
        # A process can install its providers only once, so each setting gets its own.
        with Receiver("http/protobuf") if setting == "exported" else nullcontext() as receiver:
            command = [sys.executable, "-m", __package__, *sys.argv[1:], "--child", setting]
            subprocess.run(command, env=environment_with(receiver and receiver.environment), check=True)
            assert receiver is None or all(receiver.bodies.values()), "a signal was not exported"


main()
