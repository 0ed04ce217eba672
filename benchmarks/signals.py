"""What each signal costs, from the first step of a run to the last byte exported.

python -m benchmarks signals [set-ups...]

Each set-up runs in a process of its own, and a receiver in another. Times are medians of CPU time in all threads.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import statistics
import time
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider, sampling
from opentelemetry.sdk.trace.export import SpanExporter

from tests.observability.receiver import Receiver
from tests.observability.sdk_logs import log_export
from twinflow import WorkflowBuilder, WorkflowContext, executor
from twinflow.observability import configure_otel_providers, flush_otel_providers

REPEATS, STEPS, REQUESTS, HOPS, BURST_STEPS = 5, 1000, 200, 20, 40_000


class Discard:
    def export(self, batch):
        pass

    def force_flush(self, timeout_millis=0):
        return True

    def shutdown(self, timeout_millis=0):
        pass


class DiscardSpans(Discard, SpanExporter):
    pass


class DiscardLogs(Discard, log_export.LogRecordExporter):
    pass


# The first four sample no trace.
SET_UPS = {
    "off": None,
    "unsampled": {},
    "metrics": {"exporters": [InMemoryMetricReader]},
    "logs": {"exporters": [DiscardLogs]},
    "traces": {"exporters": [DiscardSpans]},
    "sensitive": {"exporters": [DiscardSpans], "enable_sensitive_data": True},
    "redacted": {"exporters": [DiscardSpans], "enable_sensitive_data": True, "redact": lambda kind, value: value},
    "http": {"otlp_protocol": "http/protobuf"},
    "grpc": {"otlp_protocol": "grpc"},
    "http-sensitive": {"otlp_protocol": "http/protobuf", "enable_sensitive_data": True},
}


@executor
async def loop(message: tuple[int, Any], ctx: WorkflowContext[tuple[int, Any], str]) -> None:
    steps, payload = message
    await (ctx.send_message((steps - 1, payload)) if steps > 1 else ctx.yield_output("done"))


@executor
async def first(number: int, ctx: WorkflowContext[int]) -> None:
    await ctx.send_message(number + 1)


@executor
async def second(number: int, ctx: WorkflowContext[int]) -> None:
    await ctx.send_message(number + 1)


@executor
async def third(number: int, ctx: WorkflowContext[None, int]) -> None:
    await ctx.yield_output(number)


async def run_loop(steps: int, payload: Any = None) -> None:
    workflow = WorkflowBuilder(start_executor=loop, max_iterations=steps).add_edge(loop, loop).build()
    assert (await workflow.run((steps, payload))).get_outputs() == ["done"]


async def serve_requests() -> None:
    for number in range(REQUESTS):
        workflow = WorkflowBuilder(start_executor=first, name="orders").add_chain([first, second, third]).build()
        assert (await workflow.run(number)).get_outputs() == [number + 2]


def rows(count: int) -> list[dict[str, Any]]:
    """About 100 bytes of JSON each."""
    return [{"id": row, "text": f"{row:040d}", "score": row / 4, "tags": ["red", "new"]} for row in range(count)]


async def microseconds(count: int, work, *arguments) -> float:
    samples = []
    for _ in range(REPEATS):
        began = time.process_time()
        await work(*arguments)
        assert flush_otel_providers()
        samples.append((time.process_time() - began) / count * 1e6)
    return statistics.median(samples)


async def measure(name: str, endpoint: str | None) -> None:
    small, large = rows(10), rows(10_000)
    if (settings := SET_UPS[name]) is not None:
        exporters = [make() for make in settings.get("exporters", ())]
        if not endpoint and DiscardSpans not in map(type, exporters):
            trace.set_tracer_provider(TracerProvider(sampling.ALWAYS_OFF))
        configure_otel_providers(**{**settings, "exporters": exporters}, otlp_endpoint=endpoint)
    times = [
        await microseconds(STEPS, run_loop, STEPS),
        await microseconds(REQUESTS, serve_requests),
        await microseconds(STEPS, run_loop, STEPS, small),
        await microseconds(HOPS, run_loop, HOPS, large),
    ]
    print(f"| {name} | " + " | ".join(f"{each:,.0f}" for each in times) + " |", flush=True)


async def burst(protocol: str, endpoint: str) -> None:
    configure_otel_providers(otlp_endpoint=endpoint, otlp_protocol=protocol)
    began = time.perf_counter()
    await run_loop(BURST_STEPS)
    print(f"run {time.perf_counter() - began:.1f} s, ", end="", flush=True)


def run_async(function, *arguments) -> None:
    asyncio.run(function(*arguments))


def in_new_process(function, *arguments) -> None:
    # A spawned process ends through the interpreter's own exit, which flushes.
    process = multiprocessing.get_context("spawn").Process(target=run_async, args=(function, *arguments))
    process.start()
    process.join()
    assert process.exitcode == 0


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks signals", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="set-up", help=f"any of {', '.join(SET_UPS)}, burst (default: all)")
    names = parser.parse_args().names or [*SET_UPS, "burst"]
    if unknown := set(names) - {*SET_UPS, "burst"}:
        parser.error(f"unknown set-ups: {', '.join(sorted(unknown))}")
    for name in [name for name in os.environ if name.startswith(("OTEL_", "ENABLE_"))]:
        del os.environ[name]

    print("| set-up | us a step | us to build and run 3 steps | us a step of 1 kB | us a step of 1 MB |")
    print("|---|--:|--:|--:|--:|", flush=True)
    for name in filter(SET_UPS.__contains__, names):
        protocol = (SET_UPS[name] or {}).get("otlp_protocol")
        with Receiver(protocol) if protocol else contextlib.nullcontext() as receiver:
            in_new_process(measure, name, receiver and receiver.endpoint)
    if "burst" in names:
        for protocol, mood in (("http/protobuf", "healthy"), ("grpc", "healthy"), ("http/protobuf", "hanging")):
            with Receiver(protocol, mood) as receiver:
                print(f"{3 * BURST_STEPS + 1:,} spans, {mood} {protocol}: ", end="", flush=True)
                began = time.perf_counter()
                in_new_process(burst, protocol, receiver.endpoint)
                print(f"process {time.perf_counter() - began:.1f} s, {len(receiver.spans):,} received", flush=True)


if __name__ == "__main__":
    main()
