"""What a step costs beside a bare Temporal activity, what a second worker gains, and two runs past Temporal's limits.

python -m benchmarks temporal HOST:PORT [step] [state] [scaling] [loop] [fan-out]

It exits with 1 if a step costs more than 1.5 times a bare activity, or two workers are not 1.5 times as quick as one.
"""

import argparse
import asyncio
import multiprocessing
import os
import statistics
import sys
import time
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from temporalio import activity, workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from twinflow import FunctionExecutor, WorkflowBuilder, WorkflowContext
from twinflow.temporal import WorkflowClient, WorkflowWorker, connect

STEPS, ROUNDS, TARGET = 150, 5, 1.5
BRANCHES, BRANCH_WORK = 24, 6_000_000


@activity.defn
async def count_down(number: int) -> int:
    return number - 1


@workflow.defn
class Bare:
    @workflow.run
    async def run(self, number: int) -> int:
        while number:
            number = await workflow.execute_activity(count_down, number, start_to_close_timeout=timedelta(minutes=1))
        return number


def build_loop(*, traced=False, state_bytes=0):
    async def step(number: int, ctx: WorkflowContext[int, str]) -> None:
        if state_bytes and not ctx.state.has("filled"):
            ctx.set_state("filled", True)
            ctx.set_state("ballast", os.urandom(state_bytes // 2).hex())
        await (ctx.send_message(number - 1) if number > 1 else ctx.yield_output("done"))

    node = FunctionExecutor(step)
    builder = WorkflowBuilder(max_iterations=10**6, start_executor=node).add_edge(node, node)
    if traced:
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(InMemorySpanExporter()))
        builder.with_open_telemetry(profile="python", tracer=provider)
    return builder.build()


def build_fan_out(width):
    async def split(work: int, ctx: WorkflowContext[int]) -> None:
        await ctx.send_message(work)

    async def burn(work: int, ctx: WorkflowContext[int]) -> None:
        await ctx.send_message(1 + sum(number & 0 for number in range(work)))

    async def gather(ones: list[int], ctx: WorkflowContext[None, int]) -> None:
        await ctx.yield_output(sum(ones))

    start, branches = FunctionExecutor(split), [FunctionExecutor(burn, f"burn{place}") for place in range(width)]
    builder = WorkflowBuilder(start_executor=start).add_fan_out_edges(start, branches)
    return builder.add_fan_in_edges(branches, FunctionExecutor(gather)).build()


@asynccontextmanager
async def serving(server, built):
    queue = uuid.uuid4().hex
    async with WorkflowWorker(server, built, task_queue=queue):
        yield WorkflowClient(server, built, task_queue=queue)


async def timed(work):
    began = time.perf_counter()
    result = await work
    return time.perf_counter() - began, result


async def time_run(client, message, expected):
    seconds, result = await timed(client.run(message))
    assert result.outputs == [expected], result.outputs
    return seconds


async def compare_steps(server, variants):
    """Milliseconds a step, from start to result. The contenders take turns, so a busy machine slows all alike."""
    queue = uuid.uuid4().hex
    bare = Worker(
        server, task_queue=queue, workflows=[Bare], activities=[count_down], workflow_runner=UnsandboxedWorkflowRunner()
    )
    times = {name: [] for name in ("bare activity", *variants)}
    async with bare:
        for _ in range(ROUNDS):
            seconds, _ = await timed(server.execute_workflow(Bare.run, STEPS, id=uuid.uuid4().hex, task_queue=queue))
            times["bare activity"].append(seconds)
            for name, options in variants.items():
                async with serving(server, build_loop(**options)) as client:
                    times[name].append(await time_run(client, STEPS, "done"))
    ratios = {}
    for name, seconds in times.items():
        ratios[name] = statistics.median(a / b for a, b in zip(seconds, times["bare activity"], strict=True))
        print(f"{name:24}{statistics.median(seconds) / STEPS * 1000:6.1f} ms a step {ratios[name]:6.2f}x")
    return max(ratios.values()) <= TARGET


async def step(server):
    return await compare_steps(server, {"telemetry off": {}, "traced": {"traced": True}})


async def state(server):
    return await compare_steps(
        server, {"10 kB of state": {"state_bytes": 10**4}, "1 MB of state": {"state_bytes": 10**6}}
    )


def serve_fan_out(address, queue, ready):
    async def serve():
        server = await connect(address)
        async with WorkflowWorker(server, build_fan_out(BRANCHES), task_queue=queue, max_concurrent_turns=2) as worker:
            ready.release()
            await worker.wait()

    asyncio.run(serve())


async def scaling(server):
    context = multiprocessing.get_context("spawn")
    queues, ready = {1: uuid.uuid4().hex, 2: uuid.uuid4().hex}, context.Semaphore(0)
    address = server.service_client.config.target_host
    workers = [
        context.Process(target=serve_fan_out, args=(address, queue, ready), daemon=True)
        for count, queue in queues.items()
        for _ in range(count)
    ]
    times = {count: [] for count in queues}
    try:
        for worker in workers:
            worker.start()
        assert all(ready.acquire(timeout=60) for _ in workers), "a worker did not start"
        for _ in range(3):
            for count, queue in queues.items():
                client = WorkflowClient(server, build_fan_out(BRANCHES), task_queue=queue)
                times[count].append(await time_run(client, BRANCH_WORK, BRANCHES))
    finally:
        for worker in workers:
            worker.kill()
    one, two = map(statistics.median, times.values())
    print(f"{BRANCHES} CPU-bound branches: {one:.1f} s on one worker, {two:.1f} s on two: {one / two:.2f}x")
    return one / two >= TARGET


async def past_limits(server, title, built, message, expected):
    async with serving(server, built) as client:
        seconds, result = await timed(client.run(message))
    executions = [each async for each in server.list_workflows(f"WorkflowId = '{result.session_id}'")]
    longest = max(each.history_length for each in executions)
    print(f"{title}: {seconds:.0f} s, {len(executions)} executions, the longest of {longest:,} events")
    return result.outputs == [expected]


async def loop(server):
    return await past_limits(server, "a loop of 10,000 steps", build_loop(), 10_000, "done")


async def fan_out(server):
    return await past_limits(server, "a fan-out of 3,000", build_fan_out(3000), 0, 3000)


PARTS = {"step": step, "state": state, "scaling": scaling, "loop": loop, "fan-out": fan_out}


async def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks temporal", description=__doc__)
    parser.add_argument("address")
    parser.add_argument("parts", nargs="*", default=["step", "scaling"], help=f"any of {', '.join(PARTS)}")
    arguments = parser.parse_args()
    server = await connect(arguments.address)
    return all([await PARTS[part](server) for part in arguments.parts])


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(main()) else 1)
