"""A workflow for worker processes to serve. Each writes its spans, and what it has started, under $SHOP_DIR."""

import asyncio
import os
from pathlib import Path

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from tests.twins import Flow, output
from twinflow.traces import from_sdk, write_otlp_json_lines


class FileExporter(SpanExporter):
    def export(self, spans):
        with Path(os.environ["SHOP_DIR"], f"{os.getpid()}.jsonl").open("ab") as file:
            write_otlp_json_lines(from_sdk(spans), file)
        return SpanExportResult.SUCCESS


async def count(number, ctx):
    await ctx.set("total", (await ctx.get("total") or 0) + number)
    await ctx.send(number - 1)


def charge(directory):
    with Path(directory, "charges").open("a") as file:
        file.write("charged\n")


async def pack(number, ctx):
    if directory := os.environ.get("SHOP_DIR"):
        await (ctx.raw.step if hasattr(ctx.raw, "step") else ctx.raw.StepAsync)("charge", charge, directory)
        Path(directory, f"packing.{os.getpid()}").touch()  # noqa: ASYNC240
        while not Path(directory, "go").exists():  # noqa: ASYNC110, ASYNC240
            await asyncio.sleep(0.02)
    await ctx.send(await ctx.get("total"))


def build(api, provider):
    flow = Flow(api, "count", name="shop").step("count", count, int).step("pack", pack, int)
    flow.ask("approve", int, str).step("ship", output, str)
    flow.edge("count", "count", lambda number: number > 0).edge("count", "pack", lambda number: number == 0)
    return flow.chain("pack", "approve", "ship").build(provider=provider, profile=api)


def served():
    provider = TracerProvider(shutdown_on_exit=False)
    # No timer comes to the rescue: a span leaves only if the worker flushes it.
    provider.add_span_processor(BatchSpanProcessor(FileExporter(), schedule_delay_millis=3_600_000))
    return build(os.environ["SHOP_API"], provider)


untraced = build("python", None)
not_a_workflow = 7
