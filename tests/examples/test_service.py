"""The example service's quotes under load. It runs in this process, where its spans and memory can be seen."""

import asyncio
import gc
import json
import logging
import sys
from collections import Counter
from urllib.parse import parse_qsl, urlencode

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from docs.examples import service
from tests.examples.clients import QuoteClients, quote_fates
from tests.examples.partners import Carriers
from tests.observability.process import unconfigured
from tests.twins import other_tasks
from twinflow.observability import enable_instrumentation

REQUESTS, WARM_UP = 10_000, 1_000
OUTCOMES = {"served": "completed", "fails": "failed", "times-out": "cancelled", "hangs-up": "cancelled"}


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
async def get(provider, carriers, monkeypatch, tmp_path):
    """Calls the application as a server does. Sockets would take most of the time, and the workers' test has them."""
    monkeypatch.setenv("TWINFLOW_STORE", str(tmp_path / "service.db"))
    monkeypatch.setattr(service, "SWEEP_SECONDS", 3600)
    app, serving = service.create_app(carriers), set()

    async def get(path, query, headers):
        incoming, sent = asyncio.Queue(), []

        async def send(message):
            sent.append(message)

        scope = {"type": "http", "method": "GET", "path": path, "query_string": urlencode(query).encode()}
        scope |= {"headers": [(key.encode(), value.encode()) for key, value in headers.items()], "state": dict(state)}
        incoming.put_nowait({"type": "http.request"})
        serving.add(task := asyncio.create_task(app(scope, incoming.get, send)))
        task.add_done_callback(serving.remove)
        try:
            await asyncio.shield(task)
        finally:
            incoming.put_nowait({"type": "http.disconnect"})
        return sent[0]["status"], b"".join(message.get("body", b"") for message in sent)

    async with app.router.lifespan_context(app) as state:
        yield get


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


@pytest.mark.load
async def test_ten_thousand_requests_stay_apart_and_leave_nothing_behind(provider, carriers, get, caplog, monkeypatch):
    # Each failed run is logged, and pytest would keep every record.
    monkeypatch.setattr(logging.getLogger("twinflow"), "disabled", True)
    numbers = range(1, REQUESTS + 1)
    fates = quote_fates(numbers)
    provider.add_span_processor(auditor := Auditor(fates))
    tasks_before, blocks = other_tasks(), []

    for batch in (numbers[:WARM_UP], numbers[WARM_UP:]):
        await QuoteClients(get, fates, carriers).send(batch)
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
    ("query", "cause"),
    [
        ("", "destination"),
        ("destination=Oslo", "grams"),
        ("destination=Oslo&grams=x", "grams"),
        ("destination=a&grams=1&timeout_ms=nan", "timeout_ms"),
    ],
)
async def test_a_bad_query_is_refused(get, query, cause):
    status, body = await get("/quote", parse_qsl(query), {})
    assert status == 400
    assert cause in json.loads(body)["error"]
