"""A web service that quotes shipping prices. One workflow, built once, serves all requests.

    pip install aiohttp
    python service.py 8080
    curl "http://127.0.0.1:8080/quote?destination=Oslo&grams=1200"
    curl "http://127.0.0.1:8080/quote/stream?destination=Oslo&grams=1200"

Set OTEL_EXPORTER_OTLP_ENDPOINT to export its telemetry.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from typing import Any, Never

from aiohttp import web
from aiohttp.typedefs import Handler
from opentelemetry import propagate, trace

from twinflow import Executor, Workflow, WorkflowBuilder, WorkflowContext, executor, handler
from twinflow.observability import configure_otel_providers

CARRIERS = ("post", "courier")
MAX_SECONDS = 30.0
WORKFLOW = web.AppKey("workflow", Workflow)
tracer = trace.get_tracer("quotes")


@dataclass(frozen=True)
class Parcel:
    destination: str
    grams: int


@dataclass(frozen=True)
class Offer:
    carrier: str
    cents: int


@dataclass(frozen=True)
class Quote:
    parcel: Parcel
    best: Offer


class CarrierError(Exception):
    """A carrier gave no price."""


AskPrice = Callable[[str, Parcel], Awaitable[int]]


@executor
async def receive(parcel: Parcel, ctx: WorkflowContext[Parcel]) -> None:
    ctx.set_state("parcel", parcel)  # State belongs to this run alone.
    await ctx.send_message(parcel)


class Carrier(Executor):
    def __init__(self, name: str, ask_price: AskPrice) -> None:
        # Its fields hold nothing about a run, so one instance can serve many at once.
        super().__init__(id=name, shareable=True)
        self._ask_price = ask_price

    @handler
    async def offer(self, parcel: Parcel, ctx: WorkflowContext[Offer, Offer]) -> None:
        offer = Offer(self.id, await self._ask_price(self.id, parcel))
        await ctx.yield_output(offer)
        await ctx.send_message(offer)


@executor
async def choose(offers: list[Offer], ctx: WorkflowContext[Never, Quote]) -> None:
    await ctx.yield_output(Quote(ctx.get_state("parcel"), min(offers, key=lambda offer: offer.cents)))


def build_workflow(ask_price: AskPrice) -> Workflow:
    carriers = [Carrier(name, ask_price) for name in CARRIERS]
    return (
        WorkflowBuilder(
            name="quotes", start_executor=receive, output_from=[choose], intermediate_output_from=carriers, strict=True
        )
        .add_fan_out_edges(receive, carriers)
        .add_fan_in_edges(carriers, choose)
        .build()
    )


async def quote(request: web.Request) -> web.Response:
    parcel, seconds = read_query(request)
    try:
        async with asyncio.timeout(seconds):
            result = await request.app[WORKFLOW].run(parcel)
    except (TimeoutError, CarrierError) as error:
        return web.json_response(describe(error), status=504 if isinstance(error, TimeoutError) else 502)
    return web.json_response(asdict(result.get_outputs()[0]))


async def stream_quote(request: web.Request) -> web.StreamResponse:
    """A line of JSON for each offer as it comes, and then the quote or an error."""
    parcel, seconds = read_query(request)
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    await response.prepare(request)

    async def write(line: dict[str, Any]) -> None:
        await response.write(json.dumps(line).encode() + b"\n")

    try:
        # Leaving the block, for whatever reason, cancels the run and waits until it has ended.
        async with asyncio.timeout(seconds), request.app[WORKFLOW].run(parcel, stream=True) as events:
            async for event in events:
                if event.type in ("intermediate", "output"):
                    await write(asdict(event.data))
    except (TimeoutError, CarrierError) as error:
        await write(describe(error))
    return response


def read_query(request: web.Request) -> tuple[Parcel, float]:
    try:
        parcel = Parcel(request.query["destination"], int(request.query["grams"]))
        seconds = float(request.query.get("timeout", MAX_SECONDS))
        if parcel.grams > 0 and 0 < seconds <= MAX_SECONDS:
            return parcel, seconds
    except (KeyError, ValueError):
        pass
    raise web.HTTPBadRequest(text=f"Give a destination, grams above 0, and any timeout up to {MAX_SECONDS:g} seconds.")


def describe(error: Exception) -> dict[str, str]:
    return {"error": "timed out" if isinstance(error, TimeoutError) else "a carrier failed"}


@web.middleware
async def trace_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    """A run's spans go under the span that is current when it starts."""
    route = request.match_info.route.resource
    name = f"{request.method} {route.canonical}" if route else request.method
    with tracer.start_as_current_span(name, propagate.extract(request.headers), trace.SpanKind.SERVER) as span:
        try:
            response = await handler(request)
        except web.HTTPClientError as refusal:  # The caller's fault, so the span is not marked as failed.
            response = web.json_response({"error": refusal.text}, status=refusal.status)
        span.set_attribute("http.response.status_code", response.status)
        if response.status >= 500:
            span.set_status(trace.StatusCode.ERROR)
        return response


async def start_service(ask_price: AskPrice, port: int) -> web.AppRunner:
    app = web.Application(middlewares=[trace_request])
    app[WORKFLOW] = build_workflow(ask_price)
    app.add_routes([web.get("/quote", quote), web.get("/quote/stream", stream_quote)])
    # With handler_cancellation, a client that hangs up cancels its handler, and so its run.
    runner = web.AppRunner(app, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    return runner


async def ask_price_list(carrier: str, parcel: Parcel) -> int:
    """Stands for a call to the carrier's own service."""
    await asyncio.sleep(0.05 if carrier == "courier" else 0.2)
    return 900 + parcel.grams // 10 if carrier == "courier" else 400 + parcel.grams // 2


async def main(port: int = 8080) -> None:
    configure_otel_providers(service_name="quotes")
    runner = await start_service(ask_price_list, port)
    print(f"Serving on http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
