"""The parts that tests play in another process."""

import asyncio
import json
import os
import random
import signal
import sys
import time

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.checkpoints.billing import APIS, JOB, finish
from tests.checkpoints.stores import open_store
from twinflow import AlreadyAnsweredError, InMemoryCheckpointStorage
from twinflow.profiles import PROFILES


def api_of_round(number):
    return list(APIS.values())[number % 2]


def span_recorder():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider.get_tracer("test"), exporter


def kill(kind, directory, rounds):
    """Fork a run for each round, and kill it a seeded time after it begins a seeded one of its saves."""
    chance, saves = random.Random(kind), {}
    for api in APIS.values():
        store = InMemoryCheckpointStorage()
        asyncio.run(finish(api, store, JOB))
        saves[api] = len(asyncio.run(store.list_checkpoint_ids()))
    for number in range(int(rounds)):
        api = api_of_round(number)
        fatal_save, delay, (read_end, write_end) = chance.randrange(saves[api]), chance.uniform(0, 0.002), os.pipe()
        if not (victim := os.fork()):
            _be_killed(api, open_store(kind, f"{directory}/{number}", keep_last=(None, 2)[number % 3 == 0]), write_end)
        os.close(write_end)
        for _ in range(fatal_save + 1):
            os.read(read_end, 1)
        time.sleep(delay)
        os.kill(victim, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1]) == -signal.SIGKILL
        os.close(read_end)


def _be_killed(api, store, pipe):
    save = store.save
    store.save = lambda checkpoint: os.write(pipe, b".") and save(checkpoint)
    try:
        asyncio.run(finish(api, store, JOB))
        time.sleep(10)
    finally:
        os._exit(1)


async def race(kind, directory):
    """Answer each checkpoint named on standard input, as soon as it is named."""
    store = open_store(kind, directory)
    print("ready", flush=True)
    for number, line in enumerate(sys.stdin):
        try:
            stop = await api_of_round(number)(store).answer(await store.load(line.strip()))
            print(*stop.outputs, flush=True)
        except AlreadyAnsweredError:
            print("refused", flush=True)


async def ask(directory):
    """Run to the pause under each API and profile, and print the spans."""
    spans = {}
    for name, api in APIS.items():
        for profile in PROFILES:
            tracer, exporter = span_recorder()
            await api(open_store("file", f"{directory}/{name}-{profile}"), profile=profile, tracer=tracer).start(JOB)
            spans[f"{name}-{profile}"] = {
                span.context.span_id: {"name": span.name, **span.attributes} for span in exporter.get_finished_spans()
            }
    print(json.dumps(spans))


if __name__ == "__main__":
    role = {"kill": kill, "race": race, "ask": ask}[sys.argv[1]]
    if (running := role(*sys.argv[2:])) is not None:
        asyncio.run(running)
