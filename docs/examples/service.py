"""A web service that quotes shipping prices, and refunds lost parcels once a person approves.

    pip install starlette uvicorn uvloop
    uvicorn service:create_app --factory --workers 2
    curl "http://127.0.0.1:8000/quote?destination=Oslo&grams=1200"
    curl "http://127.0.0.1:8000/quote/stream?destination=Oslo&grams=1200"
    curl -X PUT "http://127.0.0.1:8000/refunds/order-7?cents=1290"
    curl "http://127.0.0.1:8000/refunds"
    curl -X POST "http://127.0.0.1:8000/refunds/order-7/approve"

TWINFLOW_STORE is a SQLite file (service.db by default) or a postgresql:// DSN.
Set OTEL_EXPORTER_OTLP_ENDPOINT to export its telemetry.
"""

import asyncio
import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, replace
from typing import Any, Never

from opentelemetry import propagate, trace
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import twinflow
from twinflow import Executor, Retry, Workflow, WorkflowBuilder, WorkflowContext, executor, handler, response_handler
from twinflow.observability import configure_otel_providers

CARRIERS = ("post", "courier")
QUOTE_SECONDS = 30
DECISION_SECONDS = 3 * 86_400
PAYMENT_SECONDS = 10
SWEEP_SECONDS = 2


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


@dataclass(frozen=True)
class Refund:
    order: str
    cents: int
    approved: bool = False


@dataclass(frozen=True)
class Claim:
    refund: Refund
    seconds_to_decide: float


class Partners:
    """Stands for the clients of other services. A call raises `ConnectionError` if its service is down."""

    async def price(self, carrier: str, parcel: Parcel) -> int:
        await asyncio.sleep(0.05 if carrier == "courier" else 0.2)
        return 900 + parcel.grams // 10 if carrier == "courier" else 400 + parcel.grams // 2

    async def pay(self, refund: Refund) -> str:
        # A call that is cut off before its result is recorded is made again, so the bank needs this key.
        logging.info("Paying %s with the idempotency key %s.", refund, twinflow.current_step_key())
        return f"receipt for {refund.order}"

    async def tell_customer(self, refund: Refund, receipt: str | None) -> None:
        logging.info("Telling the customer of %s, %s.", refund, receipt)


# A quote lives no longer than its request, so it needs no store.


@executor
async def receive(parcel: Parcel, ctx: WorkflowContext[Parcel]) -> None:
    ctx.set_state("parcel", parcel)  # State belongs to this session alone.
    await ctx.send_message(parcel)


class Carrier(Executor):
    def __init__(self, name: str, partners: Partners) -> None:
        super().__init__(name)
        self.partners = partners  # Passed in, so all sessions share it.

    @handler
    async def offer(self, parcel: Parcel, ctx: WorkflowContext[Offer, Offer]) -> None:
        offer = Offer(self.id, await self.partners.price(self.id, parcel))
        await ctx.yield_output(offer)
        await ctx.send_message(offer)


@executor
async def choose(offers: list[Offer], ctx: WorkflowContext[Never, Quote]) -> None:
    await ctx.yield_output(Quote(ctx.get_state("parcel"), min(offers, key=lambda offer: offer.cents)))


def build_quotes(partners: Partners) -> Workflow:
    carriers = [Carrier(name, partners) for name in CARRIERS]
    builder = WorkflowBuilder(
        name="quotes", start_executor=receive, output_from=[choose], intermediate_output_from=carriers, strict=True
    )
    return builder.add_fan_out_edges(receive, carriers).add_fan_in_edges(carriers, choose).build()


async def quote(request: Request) -> JSONResponse:
    parcel, seconds = read_quote(request)
    async with while_wanted(request, seconds):
        result = await request.state.quotes.run(parcel)
    return JSONResponse(asdict(result.get_outputs()[0]))


async def stream_quote(request: Request) -> ASGIApp:
    """A line of JSON for each offer as it comes, and then the quote or an error."""
    parcel, seconds = read_quote(request)

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        async def write(line: dict[str, Any]) -> None:
            await send({"type": "http.response.body", "body": json.dumps(line).encode() + b"\n", "more_body": True})

        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/jsonl")]})
        try:
            # Leaving the block, for whatever reason, cancels the run and waits until it has ended.
            async with while_wanted(request, seconds), request.state.quotes.run(parcel, stream=True) as events:
                async for event in events:
                    if event.type in ("intermediate", "output"):
                        await write(asdict(event.data))
        except (TimeoutError, ConnectionError) as error:
            await write(describe(error)[0])
        await send({"type": "http.response.body"})

    return respond


def read_quote(request: Request) -> tuple[Parcel, float]:
    if not (destination := request.query_params.get("destination")):
        raise HTTPException(400, "Give a destination.")
    seconds = read_number(request, "timeout_ms", QUOTE_SECONDS * 1000, required=False) / 1000
    return Parcel(destination, read_number(request, "grams", 10**6)), seconds


@asynccontextmanager
async def while_wanted(request: Request, seconds: float) -> AsyncIterator[None]:
    """Times out after those seconds, or as soon as the client hangs up. Starlette itself cancels nothing."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        if not deadline.expired():
            deadline.reschedule(0)

    async with asyncio.timeout(seconds) as deadline:
        watcher = asyncio.create_task(watch())
        try:
            yield
        finally:
            watcher.cancel()


# A refund waits for days, so it is a stored session, named for its order. Any worker can go on with it.


class Review(Executor):
    def __init__(self) -> None:
        super().__init__("review")
        self.has_asked = False  # Each session has its own, and it is saved with the session.

    @handler
    async def ask(self, claim: Claim, ctx: WorkflowContext) -> None:
        if not self.has_asked:  # A client may send its claim twice.
            self.has_asked = True
            await ctx.request_info(
                claim.refund, bool, request_id="approval", timeout=claim.seconds_to_decide, default=False
            )

    @response_handler
    async def decide(self, refund: Refund, approved: bool, ctx: WorkflowContext[Refund]) -> None:
        await ctx.send_message(replace(refund, approved=approved))


class Settle(Executor):
    def __init__(self, partners: Partners) -> None:
        super().__init__("settle")
        self.partners = partners

    @handler
    async def settle(self, refund: Refund, ctx: WorkflowContext[Never, dict[str, Any]]) -> None:
        # If telling the customer fails, the next attempt gets this receipt and does not pay again.
        receipt = await ctx.step("pay", self.partners.pay, refund) if refund.approved else None
        await ctx.step("tell", self.partners.tell_customer, refund, receipt)
        await ctx.yield_output(asdict(refund) | {"receipt": receipt})


def build_refunds(partners: Partners | None = None, store: twinflow.CheckpointStorage | None = None) -> Workflow:
    review, settle = Review(), Settle(partners or Partners())
    builder = WorkflowBuilder(name="refunds", start_executor=review, checkpoint_storage=store)
    retry = Retry(attempts=3, delay=0.1, on=(ConnectionError, TimeoutError))
    return builder.add_edge(review, settle).with_policy(settle, timeout=PAYMENT_SECONDS, retry=retry).build()


async def claim(request: Request) -> JSONResponse:
    seconds = read_number(request, "deadline_ms", DECISION_SECONDS * 1000, required=False) / 1000
    refund = Refund(request.path_params["order"], read_number(request, "cents", 10**6))
    result = await request.state.refunds.session(refund.order).run(Claim(refund, seconds))
    return JSONResponse({"status": result.outcome})


async def waiting(request: Request) -> JSONResponse:
    page = await request.state.refunds.list_sessions("waiting", after=request.query_params.get("after"))
    return JSONResponse([asdict(asked.data) for session in page for asked in session.requests])


async def decide(request: Request) -> JSONResponse:
    """It runs to its end even if the client hangs up: a sweep would leave a cancelled run for its caller to repeat."""
    session = request.state.refunds.session(request.path_params["order"])
    if await session.info() is None:
        raise HTTPException(404, "No refund was claimed for this order.")
    try:
        result = await session.run(responses={"approval": request.url.path.endswith("/approve")})
    except twinflow.AlreadyAnsweredError:
        raise HTTPException(409, "This refund has been decided, or is past its deadline.") from None
    return JSONResponse(result.get_outputs()[0])


async def keep_sweeping(refunds: Workflow, stopping: asyncio.Event) -> None:
    """Applies deadlines, and finishes what a dead worker left. Every worker may do so at once."""
    while not stopping.is_set():
        try:
            await refunds.sweep()
        except twinflow.WorkflowException:
            logging.exception("The store cannot be swept. The next sweep tries again.")
        with suppress(TimeoutError):
            async with asyncio.timeout(SWEEP_SECONDS):
                await stopping.wait()


# The application.


def read_number(request: Request, name: str, most: int, *, required: bool = True) -> int:
    text = request.query_params.get(name, "" if required else str(most))
    if not (text.isdecimal() and len(text) < 10 and 0 < int(text) <= most):
        raise HTTPException(400, f"Give {name} as a whole number from 1 to {most}.")
    return int(text)


def describe(error: Exception) -> tuple[dict[str, str], int]:
    if isinstance(error, HTTPException):
        return {"error": error.detail}, error.status_code
    return ({"error": "timed out"}, 504) if isinstance(error, TimeoutError) else ({"error": "a partner failed"}, 502)


async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse(*describe(error))


def traced(app: ASGIApp) -> ASGIApp:
    """A run's spans go under the span that is current when it starts."""
    tracer = trace.get_tracer("shipping")

    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        async def note_status(message: Message) -> None:
            if "status" in message:
                span.set_attribute("http.response.status_code", message["status"])
                span.set_status(trace.StatusCode.ERROR if message["status"] >= 500 else trace.StatusCode.UNSET)
            await send(message)

        if scope["type"] != "http":
            return await app(scope, receive, send)
        caller = propagate.extract(Headers(scope=scope))
        with tracer.start_as_current_span(scope["method"], caller, trace.SpanKind.SERVER) as span:
            return await app(scope, receive, note_status)

    return handle


def create_app(partners: Partners | None = None) -> Starlette:
    partners = partners or Partners()

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Workflow]]:
        if "OTEL_EXPORTER_OTLP_ENDPOINT" in os.environ:
            configure_otel_providers(service_name="shipping")
        place = os.environ.get("TWINFLOW_STORE", "service.db")
        open_store = twinflow.PostgresCheckpointStorage if "://" in place else twinflow.SqliteCheckpointStorage
        async with open_store(place) as store, asyncio.TaskGroup() as tasks:
            refunds, stopping = build_refunds(partners, store), asyncio.Event()
            tasks.create_task(keep_sweeping(refunds, stopping))
            yield {"quotes": build_quotes(partners), "refunds": refunds}
            stopping.set()  # A sweep that is under way is left to finish.

    routes = [
        Route("/quote", quote),
        Route("/quote/stream", stream_quote),
        Route("/refunds", waiting),
        Route("/refunds/{order}", claim, methods=["PUT"]),
        Route("/refunds/{order}/approve", decide, methods=["POST"]),
        Route("/refunds/{order}/decline", decide, methods=["POST"]),
    ]
    handlers = dict.fromkeys((HTTPException, TimeoutError, ConnectionError), refuse)
    return Starlette(routes=routes, middleware=[Middleware(traced)], exception_handlers=handlers, lifespan=lifespan)
