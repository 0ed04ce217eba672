"""What a step costs as a service runs it, with every signal sent over OTLP, beside upstream sending its spans.

python -m benchmarks exported [--rounds 5]

The set-ups take turns, each in a process of its own, against a receiver on loopback. A time is the least CPU time of
any round, in all of that process's threads, with the last flush. Every set-up must deliver the same number of spans.
"""

import argparse
import asyncio
import gc
import importlib
import logging
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from benchmarks.speed import workloads
from tests.observability.process import environment_with
from tests.observability.receiver import Receiver

SIZES = {"chain": (50, 30), "loop": (1500, 1), "fan": (100, 15), "per_request": (300, 1), "payload": (10, 150)}
SIZES |= {"new_dicts": (10, 150), "new_objects": (10, 150)}
"""Each workload's size, and how many times it runs. Ten rows of `payload` are 1 kB."""
SET_UPS = {
    "upstream": ("agent_framework", "http/protobuf", {}),
    "HTTP": ("twinflow", "http/protobuf", {}),
    "gRPC": ("twinflow", "grpc", {}),
    "sensitive": ("twinflow", "http/protobuf", {"ENABLE_SENSITIVE_DATA": "true"}),
}


@dataclass
class Row:
    id: int
    text: str
    score: float
    tags: list[str]


def define_renewing(af: Any, make_row: Callable[..., Any]) -> Callable[[Path, int], workloads.Trial]:
    """A chain of ten steps, each of which sends rows that it has just made."""

    class Renew(af.Executor):
        @af.handler
        async def handle(self, rows: list, ctx: af.WorkflowContext[list, int]) -> None:
            if self.id == "9":
                await ctx.yield_output(len(rows))
            else:
                await ctx.send_message([make_row(**row) for row in workloads.records(len(rows))["rows"]])

    def workload(_: Path, size: int) -> workloads.Trial:
        steps = [Renew(id=str(number)) for number in range(10)]
        workflow = af.WorkflowBuilder(start_executor=steps[0], output_from=steps[-1:]).add_chain(steps).build()

        async def run() -> list[int]:
            return (await workflow.run([None] * size)).get_outputs()

        return workloads.Trial(run, [size], len(steps))

    return workload


def start_export(module: str) -> Callable[[], bool]:
    """Returns the flush. Upstream's workflows emit only spans, so it gets only those, with a queue that loses none."""
    observability = importlib.import_module(f"{module}.observability")
    if module == "twinflow":
        observability.configure_otel_providers()
        return observability.flush_otel_providers
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=100_000))
    observability.enable_instrumentation()
    return provider.force_flush


async def microseconds_a_step(module: str, name: str) -> float:
    logging.getLogger().addHandler(logging.NullHandler())
    flush = start_export(module)
    af = importlib.import_module(module)
    renewing = {"new_dicts": define_renewing(af, dict), "new_objects": define_renewing(af, Row)}
    workload = (workloads.define_workloads(af) | renewing)[name]
    size, repeats = SIZES[name]
    warm_up, *trials = (workload(Path(), each) for each in [10, *[size] * repeats])
    await warm_up.run()
    flush()
    gc.collect()
    gc.freeze()
    began = time.process_time()
    for trial in trials:
        assert await trial.run() == trial.expected
    assert flush()
    return (time.process_time() - began) * 1e6 / sum(trial.invocations for trial in trials)


def measure(set_up: str, name: str) -> tuple[float, int]:
    module, protocol, variables = SET_UPS[set_up]
    with Receiver(protocol) as receiver:
        command = [sys.executable, "-m", __spec__.name, "--child", module, name]
        printed = subprocess.check_output(command, env=environment_with(receiver.environment | variables))
    return float(printed), len(receiver.spans)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks exported", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(asyncio.run(microseconds_a_step(*arguments.child)))
        return
    os.environ["GRPC_VERBOSITY"] = "ERROR"
    print("| workload | upstream, us | twinflow, us | ratio | gRPC over HTTP | sensitive data over none |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in SIZES:
        rounds = [[measure(set_up, name) for set_up in SET_UPS] for _ in range(arguments.rounds)]
        counts = {count for each in rounds for _, count in each}
        assert len(counts) == 1, f"{name}: the receiver counted {counts} spans"
        theirs, ours, grpc, sensitive = (min(column)[0] for column in zip(*rounds, strict=True))
        cells = f"{theirs:.0f} | {ours:.0f} | {theirs / ours:.1f} | {grpc / ours:.2f} | {sensitive / ours:.2f}"
        print(f"| `{name}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
