"""The example service under load, on a loopback port of the test's own."""

import asyncio
import gc
import json
import logging
import random
import sys
from collections import Counter

import aiohttp
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from docs.examples import service
from tests.observability.process import unconfigured
from tests.twins import other_tasks
from twinflow.observability import enable_instrumentation

REQUESTS, WARM_UP, CLIENTS = 10_000, 1_000, 50
FATES = {"served": 76, "fails": 8, "times-out": 8, "hangs-up": 8}
OUTCOMES = {"served": "completed", "fails": "failed", "times-out": "cancelled", "hangs-up": "cancelled"}


class Carriers:
    """A parcel's weight is the number of its request, and its destination says what is to become of it."""

    def __init__(self):
        self.asked = {}
        self.busy = 0
        self.most_busy = 0

    async def ask_price(self, carrier, parcel):
        trace.get_current_span().set_attribute("grams", parcel.grams)
        self.busy += 1
        self.most_busy = max(self.most_busy, self.busy)
        try:
            for _ in range(parcel.grams % 3):
                await asyncio.sleep(0)
            if parcel.destination == "fails" and carrier == "courier":
                raise service.CarrierError
            if parcel.destination != "served" and carrier == "post":
                if parcel.grams in self.asked:
                    self.asked.pop(parcel.grams).set()
                await asyncio.Event().wait()
            return price(carrier, parcel.grams)
        finally:
            self.busy -= 1


def price(carrier, grams):
    return grams * (3 if carrier == "post" else 2)


class Auditor(SpanProcessor):
    """Judges each request's spans when its own span ends, and keeps only counts. A trace id is a request's number."""

    def __init__(self, fates):
        self.fates = fates
        self.open = 0
        self.ended = {}
        self.faults = []
        self.outcomes = Counter()

    def on_start(self, span, parent_context=None):
        self.open += 1

    def on_end(self, span):
        self.open -= 1
        number = span.context.trace_id
        if span.kind is trace.SpanKind.SERVER:
            try:
                self.judge(number, span, self.ended.pop(number, []))
            except (AssertionError, ValueError) as fault:  # The engine would swallow it.
                self.faults.append((number, fault))
        elif span.name != "workflow.build":
            self.ended.setdefault(number, []).append(span)

    def judge(self, number, request, spans):
        [run] = [span for span in spans if span.name == "workflow.run"]
        assert run.parent.span_id == request.context.span_id
        own = {span.context.span_id for span in spans}
        assert all(span.parent.span_id in own for span in spans if span is not run)
        assert all(link.context.span_id in own for span in spans for link in span.links)
        handled = {s.attributes["executor.id"]: s for s in spans if s.name.startswith("executor.process")}
        assert all(handled[carrier].attributes["grams"] == number for carrier in handled.keys() & service.CARRIERS)
        if self.fates[number] == "served":
            assert handled.keys() == {"receive", "post", "courier", "choose"}
        self.outcomes[self.fates[number], run.attributes["twinflow.outcome"]] += 1


class Load:
    def __init__(self, http, carriers, fates):
        self.http, self.carriers, self.fates = http, carriers, fates

    async def send(self, numbers):
        waiting = iter(numbers)

        async def client():
            for number in waiting:
                await self.check(number, self.fates[number], streamed=number % 2 == 0)

        async with asyncio.TaskGroup() as clients:
            for _ in range(CLIENTS):
                clients.create_task(client())

    async def check(self, number, fate, streamed):
        if fate == "hangs-up":
            asked = self.carriers.asked[number] = asyncio.Event()
            request = asyncio.create_task(self.get(number, fate, streamed))
            await asked.wait()
            request.cancel()
            with pytest.raises(asyncio.CancelledError):
                await request
            return
        status, (*offers, last) = await self.get(number, fate, streamed)
        assert status == (200 if streamed else {"served": 200, "fails": 502, "times-out": 504}[fate])
        assert all(offer["cents"] == price(offer["carrier"], number) for offer in offers)
        if fate == "served":
            assert len(offers) == (2 if streamed else 0)
            best = {"carrier": "courier", "cents": 2 * number}
            assert last == {"parcel": {"destination": fate, "grams": number}, "best": best}
        else:
            assert last == {"error": "a carrier failed" if fate == "fails" else "timed out"}

    async def get(self, number, fate, streamed):
        query = {"destination": fate, "grams": number} | ({"timeout": 0.02} if fate == "times-out" else {})
        headers = {"traceparent": f"00-{number:032x}-{1:016x}-01"}
        async with self.http.get("/quote/stream" if streamed else "/quote", params=query, headers=headers) as response:
            return response.status, [json.loads(line) for line in (await response.read()).splitlines()]


@pytest.fixture
def provider():
    with unconfigured():
        trace.set_tracer_provider(provider := TracerProvider(shutdown_on_exit=False))
        enable_instrumentation()
        yield provider


@pytest.fixture
def carriers():
    return Carriers()


@pytest.fixture
async def url(provider, carriers, monkeypatch):
    monkeypatch.setattr(service, "tracer", provider.get_tracer("quotes"))
    runner = await service.start_service(carriers.ask_price, 0)
    yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    await runner.cleanup()


async def blocks_at_rest(tasks_before):
    """The memory in use once the server has noticed the last hang-ups, and its tasks have ended."""
    if left := other_tasks() - tasks_before:
        _, left = await asyncio.wait(left, timeout=10)
    assert not left
    # The loop keeps cancelled timers, with their contexts, until it has over a hundred of them.
    for _ in range(200):
        asyncio.get_running_loop().call_later(60, print).cancel()
    await asyncio.sleep(0)
    gc.collect()
    sys._clear_type_cache()  # It keeps up to 4,096 attribute names alive.
    return sys.getallocatedblocks()


async def test_ten_thousand_requests_stay_apart_and_leave_nothing_behind(provider, carriers, url, caplog, monkeypatch):
    # Each failed run is logged, and pytest would keep every record.
    monkeypatch.setattr(logging.getLogger("twinflow"), "disabled", True)
    numbers = range(1, REQUESTS + 1)
    fates = dict(zip(numbers, random.Random(0).choices(list(FATES), list(FATES.values()), k=REQUESTS), strict=True))
    provider.add_span_processor(auditor := Auditor(fates))
    tasks_before, blocks = other_tasks(), []

    for batch in (numbers[:WARM_UP], numbers[WARM_UP:]):
        async with aiohttp.ClientSession(url) as http:
            await Load(http, carriers, fates).send(batch)
        blocks.append(await blocks_at_rest(tasks_before))

    assert auditor.faults == []
    assert auditor.outcomes == Counter((fate, OUTCOMES[fate]) for fate in fates.values())
    assert (auditor.open, auditor.ended) == (0, {})
    assert carriers.busy == 0
    assert carriers.most_busy > 2 * len(service.CARRIERS), "the runs never overlapped"
    assert [record.getMessage() for record in caplog.records] == []
    assert not [each for each in gc.get_objects() if type(each) in (service.Parcel, service.Offer)]
    # One object kept for each request of the rarest fate would be 720.
    assert blocks[1] - blocks[0] < 500


@pytest.mark.parametrize(
    "query", ["", "destination=Oslo", "destination=Oslo&grams=x", "destination=a&grams=1&timeout=nan"]
)
async def test_a_bad_query_is_refused(url, query):
    async with aiohttp.request("GET", f"{url}/quote?{query}") as response:
        assert response.status == 400
        assert "destination" in (await response.json())["error"]
