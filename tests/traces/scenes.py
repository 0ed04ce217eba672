"""Real traces for the tests of `explain`, `stats` and `view`: upstream's agents, and twinflow's own runs."""

import asyncio
import logging
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache, wraps
from itertools import count

from attrs import evolve

from tests.traces.recorded import TRACES
from tests.twins import Flow, output, run
from twinflow import WorkflowExecutor
from twinflow.testing import capture_spans
from twinflow.traces import read_spans


def agents(name):
    """What `compat/record_agent_traces.py` recorded of upstream's orchestrations."""
    return read_spans(TRACES / "agents" / f"{name}.pb.gz")


def scene(play):
    """Gives the spans of a coroutine. It runs in a thread, since Playwright has an event loop in this one."""

    def record(api, profile):
        with capture_spans(profile or api, enable_sensitive_data=True) as capture:
            asyncio.run(play(api))
        return capture.spans

    @cache
    @wraps(play)
    def spans(api="python", profile=None):
        logging.disable(logging.ERROR)
        try:
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(record, api, profile).result()
        finally:
            logging.disable(logging.NOTSET)

    return spans


@scene
async def approval(api):
    await Flow(api).ask("approve").fan_out("a", ["price", "approve"]).join(["price", "approve"], "ship").run()


@scene
async def cancelled(api):
    entered = asyncio.Event()

    async def hang(message, ctx):
        entered.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(Flow(api).step("b", hang).chain("a", "b", "c").run())
    await entered.wait()
    running.cancel()
    await asyncio.wait([running])


@scene
async def given_up(api):
    workflow = Flow(api).ask("approve").fan_out("a", ["price", "approve"]).join(["price", "approve"], "ship").build()
    [request] = (await workflow.run(1)).get_request_info_events()
    await workflow.cancel_pending_requests([request.request_id])


@scene
async def failure_beside_a_request(api):
    async def fail(message, ctx):
        raise OSError

    flow = Flow(api).ask("approve").step("book", fail).fan_out("a", ["price", "approve"])
    await flow.edge("approve", "ship").edge("price", "book").run()


@scene
async def namesakes(api):
    """Three graphs with one name. The first is built twice."""
    for steps in ("abc", "xby", "abc", "ac"):
        await Flow(api, steps[0], name="orders").chain(*steps).run()


def hung(spans, executor):
    """What was exported while an executor was still at work."""
    busy = next(span for span in spans if span.name == f"executor.process {executor}")
    runs = {busy.parent_id, *(span.parent_id for span in spans if span.span_id == busy.parent_id)}
    steps = [span for span in spans if span.name.startswith("executor.process") and span.start_ns < busy.start_ns]
    kept = {span.span_id for span in steps}
    return [
        span for span in spans if span.span_id not in runs and (span.start_ns < busy.start_ns or span.parent_id in kept)
    ]


@scene
async def nested_stall(api):
    """Both workflows have a 'c' and a 'd', which stay idle for different reasons."""
    inner = Flow(api, name="inner").edge("a", "b").edge("a", "c", lambda n: False).join(["b", "c"], "d")
    await Flow(api, name="outer").nest("sub", inner.build()).chain("a", "sub", "c", "d").run()


@scene
async def nested_wait(api):
    inner = Flow(api, name="inner").ask("c").chain("a", "c", "d").build()
    outer = Flow(api, name="outer").node("sub", WorkflowExecutor(inner, "sub", propagate_request=True))
    await outer.chain("a", "c", "sub", "d").run()


@scene
async def loop(api):
    async def revise(n, ctx):
        await ctx.send(n + 1)

    flow = Flow(api, "draft", name="editorial").step("review", revise).step("publish", output)
    flow.fan_out("draft", ["spelling", "facts", "tone"]).edge("facts", "review")
    await flow.edge("review", "draft", lambda n: n < 4).edge("review", "publish", lambda n: n >= 4).run()


@scene
async def wide(api):
    """260 executors."""

    async def fail(message, ctx):
        raise TimeoutError("shard 171 did not answer")

    shards = [f"shard_{number:03}" for number in range(258)]
    flow = Flow(api, "split", name="map_reduce").step("shard_171", fail).step("merge", output)
    await flow.fan_out("split", shards).join(shards, "merge").run()


@scene
async def shared_error_handler(api):
    steps = [f"step_{number}" for number in range(100)]
    flow = Flow(api, steps[0]).chain(*steps)
    for step in steps:
        flow.edge(step, "on_error", lambda n: False)
    await flow.run()


LONG_NAMES = [
    "validate_the_customers_shipping_address_against_the_postal_register_for_germany",
    "validate_the_customers_shipping_address_against_the_postal_register_for_austria",
    "注文の内容と在庫の数を確認して倉庫に引き当てを依頼する処理その一",
    "注文の内容と在庫の数を確認して倉庫に引き当てを依頼する処理その二",
    "W" * 40,
    "x" * 400 + "1" + "x" * 400,
    "x" * 400 + "2" + "x" * 400,
]


@scene
async def long_names(api):
    await Flow(api).fan_out("a", LONG_NAMES).run()


FAILING, SLOW, LARGE = (41, 187, 260), 99, (10, 150, 222, 280)


@scene
async def _orders(api):
    async def charge(order, ctx):
        if order["number"] in FAILING[:2]:
            raise ConnectionError(f"the payment gateway refused card {order['number']}")
        await ctx.send(order)

    async def stock(order, ctx):
        if order["number"] == FAILING[2]:
            raise KeyError("SKU-9")
        await ctx.send(order)

    flow = Flow(api, "validate", name="orders").step("charge", charge).step("check_stock", stock).step("ship", output)
    flow.ask("approve", dict).edge("validate", "check_stock").edge("charge", "ship")
    workflow = flow.switch("check_stock", [(lambda order: order["total"] > 1000, "approve")], "charge").build()
    for number in range(300):
        total = 5000 if number in LARGE else 19.5
        await run(workflow, {"number": number, "customer": f"Zoë O'Neil {number}", "total": total})


@cache
def orders(api="python"):
    """300 sessions over some 50 minutes: 3 fail, 4 wait for an approval, and one is slow."""
    spans, chance = _orders(api), random.Random(0)
    traces = dict.fromkeys(span.trace_id for span in sorted(spans, key=lambda span: span.start_ns))
    delays = {trace: int((number + chance.random()) * 10**10) for number, trace in enumerate(traces)}
    # Only the order of the real times is kept, so that a busy machine makes no other session slow.
    times = {time for span in spans for time in (span.start_ns, span.end_ns, *(e.time_ns for e in span.events))}
    even = dict(zip(sorted(times), count(min(times), 20_000)))
    slow = next(span for span in spans if span.name.endswith(" charge") and f"Neil {SLOW}" in str(span.attributes))

    def retimed(span):
        def at(time):
            is_after_slow = span.trace_id == slow.trace_id and time >= slow.end_ns
            return even[time] + delays[span.trace_id] + 250 * 10**6 * is_after_slow

        events = tuple(evolve(event, time_ns=at(event.time_ns)) for event in span.events)
        return evolve(span, start_ns=at(span.start_ns), end_ns=at(span.end_ns), events=events)

    return list(map(retimed, spans))


def delayed(span, by):
    events = tuple(evolve(event, time_ns=event.time_ns + by) for event in span.events)
    return evolve(span, start_ns=span.start_ns + by, end_ns=span.end_ns + by, events=events)
