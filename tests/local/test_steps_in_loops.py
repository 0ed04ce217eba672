"""A step that is called in a loop runs once for each item and keeps its own result, or the turn fails and says why."""

import asyncio
import random
import sqlite3
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from inspect import currentframe
from uuid import UUID, uuid4

import pytest

from tests.checkpoints.stores import open_store
from tests.local.test_recovery import replicas
from tests.local.test_steps_in_tasks import ITEMS, Shop, Supplier, acting, all_of, check
from tests.twins import Flow
from twinflow import Retry, WorkflowException, step, workflow
from twinflow._local.matching.loops import loop_items

IDS = {item: UUID(int=random.Random(item).getrandbits(128)) for item in ITEMS}
NAMES = {value: item for item, value in IDS.items()}


@dataclass
class Payment:
    item: str
    key: UUID = field(default_factory=uuid4)
    at: datetime = field(default_factory=partial(datetime.now, UTC))


def shuffled(shop, items):
    return shop.random.sample(items, len(items))


def in_a_loop(call, order=shuffled):
    async def way(ctx, shop, items):
        receipts = {}
        for item in order(shop, items):
            receipts[item] = await call(ctx, shop, item)
        return [receipts[item] for item in items]

    return way


async def by_ids_from_a_database(ctx, shop, items):
    ids = [IDS[item] for item in shuffled(shop, items)]
    receipts = {NAMES[each]: await ctx.step("pay", lambda id, key: shop.pay(NAMES[id]), each, uuid4()) for each in ids}
    return [receipts[item] for item in items]


async def by_small_ids(ctx, shop, items):
    receipts = {}
    for number in shuffled(shop, range(len(items))):
        receipts[items[number]] = await ctx.step("pay", lambda number, key: shop.pay(items[number]), number, uuid4())
    return [receipts[item] for item in items]


async def by_position(ctx, shop, items):
    order, receipts = shuffled(shop, items), {}
    for position in range(len(order)):
        receipts[order[position]] = await ctx.step("pay", shop.pay, order[position], uuid4())
    return [receipts[item] for item in items]


async def until_none_is_left(ctx, shop, items):
    left, receipts, run_id = shuffled(shop, items), {}, uuid4().hex

    async def pay(item, run_id):
        return await shop.pay(item), run_id

    while left:
        item = left.pop()
        receipts[item] = await ctx.step("pay", pay, item, run_id)
    return [receipts[item][0] for item in items]


async def as_quotes_arrive(ctx, shop, items):
    async def quote(item):
        await shop.pause()
        return item

    receipts, total = {}, 0
    for arrival in asyncio.as_completed([asyncio.create_task(quote(item)) for item in items]):
        item = await arrival
        total += len(item)
        receipts[item] = await ctx.step("pay", shop.pay, item, total, uuid4())
    return [receipts[item] for item in items]


async def gathered(ctx, shop, items):
    order = shuffled(shop, items)
    steps = [ctx.step("pay", shop.pay, item, f"{item} at {datetime.now(UTC)}") for item in order]
    receipts = dict(zip(order, await all_of(steps), strict=True))
    return [receipts[item] for item in items]


async def with_suppliers(ctx, shop, items):
    suppliers = [Supplier(shop, item) for item in shuffled(shop, items)]
    receipts = {supplier.item: await ctx.step("pay", supplier.order, 500) for supplier in suppliers}
    return [receipts[item] for item in items]


async def skipping_the_paid(ctx, shop, items):
    for item in items:
        if item not in shop.paid:
            assert await ctx.step("pay", shop.pay, item, uuid4()) == item.upper()
    return [item.upper() for item in items]


async def in_a_conversation(ctx, shop, items):
    history, receipts = [], []
    while len(history) < len(items):
        history.append({"id": str(uuid4()), "text": items[len(history)]})
        receipts.append(await ctx.step("pay", lambda history: shop.pay(history[-1]["text"]), history))
        history = list(history)
    return receipts


WAYS = {
    "with a new id": in_a_loop(lambda ctx, shop, item: ctx.step("pay", shop.pay, item, uuid4())),
    "with a new record": in_a_loop(lambda ctx, shop, item: ctx.step("pay", lambda p: shop.pay(p.item), Payment(item))),
    "with a new text": in_a_loop(
        lambda ctx, shop, item: ctx.step("pay", lambda _: shop.pay(item), str(shop.attempt) * 3)
    ),
    **{each.__name__: each for each in (by_ids_from_a_database, by_small_ids, by_position, until_none_is_left)},
    **{each.__name__: each for each in (as_quotes_arrive, gathered, with_suppliers, skipping_the_paid)},
    "in a conversation": in_a_conversation,
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
async def test_each_is_paid_once_under_one_key_through_retries(way):
    for seed in range(30):
        flow = Flow("python").step("a", acting(way, shop := Shop(seed))).policy(retry=Retry(3, delay=0))
        check(shop, (await flow.build().run(ITEMS)).get_outputs())


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
async def test_each_is_paid_once_under_one_key_in_other_processes(way, tmp_path):
    store, act = open_store("own", tmp_path), acting(way, shop := Shop(1))
    session = replicas(store, lambda: Flow("python", name="w").step("a", act).build().session("s"))
    for _ in range(2):
        with pytest.raises(ConnectionError):
            await session().run(ITEMS, checkpoint_storage=store)
    check(shop, (await session().resume(checkpoint_storage=store)).get_outputs())


@pytest.mark.parametrize("orders", [["a-1", "a-2"], [uuid4(), uuid4()]], ids=["names", "uuids"])
@pytest.mark.parametrize("form", ["for", "while", "comprehension"])
async def test_an_item_never_gets_the_receipt_of_one_that_a_query_no_longer_returns(orders, form):
    paid = []

    async def pay(order):
        paid.append(order)
        return order

    def unpaid():
        return [each for each in orders if each not in paid][:1] if len(paid) == attempts else []

    async def act(message, ctx):
        nonlocal attempts
        attempts += 1
        if form == "for":
            for order in unpaid():
                await ctx.raw.step("pay", pay, order)
        elif form == "while":
            while unpaid():
                await ctx.raw.step("pay", pay, unpaid()[0])
        else:
            [await ctx.raw.step("pay", pay, order) for order in unpaid()]
        raise ConnectionError

    attempts = -1
    with pytest.raises(WorkflowException, match="not known which have run"):
        await Flow("python").step("a", act).policy(retry=Retry(2, delay=0)).build().run(0)
    assert paid == orders[:1]


async def test_calls_in_no_loop_go_by_their_order_whatever_their_arguments_become():
    sent, moods = [], ["Dear", "Hello"]

    async def act(name, ctx):
        mood = moods.pop()
        try:
            first = await ctx.raw.step("send", lambda text: sent.append(text) or text, f"{mood} {name}")
        finally:
            await asyncio.sleep(0)
        second = await ctx.raw.step("send", lambda text: sent.append(text) or text, f"{mood} again")
        if moods:
            raise ConnectionError
        await ctx.output([first, second])

    result = await Flow("python").step("a", act).policy(retry=Retry(2, delay=0)).build().run("ann")
    assert result.get_outputs() == [sent] == [["Hello ann", "Hello again"]]


async def test_two_functions_under_one_name_keep_their_own_results_and_so_do_two_texts():
    async def double(number):
        return 2 * number

    async def square(number):
        return number**2

    async def echo(number, text):
        return text

    async def act(number, ctx):
        async def one():
            await asyncio.sleep(0.01 * len(attempts))
            return await ctx.raw.step("say", echo, number, "one")

        async def two():
            return await ctx.raw.step("say", echo, number, "two") if attempts else None

        functions = [square, double] if attempts else [double, square]
        results = {each.__name__: await ctx.raw.step("work", each, number) for each in functions}
        said = await asyncio.gather(one(), two())
        attempts.append(1)
        if len(attempts) == 1:
            raise ConnectionError
        await ctx.output((results, said))

    attempts = []
    result = await Flow("python").step("a", act).policy(retry=Retry(2, delay=0)).build().run(5)
    assert result.get_outputs() == [({"double": 10, "square": 25}, ["one", "two"])]


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("kind", [Payment, lambda item: (item, uuid4()), lambda item: IDS[item]])
@pytest.mark.parametrize("stored", [False, True])
async def test_a_functions_steps_are_matched_in_the_same_way(together, kind, stored, tmp_path):
    paid, orders = [], [ITEMS, ITEMS[::-1]]

    @step
    async def pay(payment):
        paid.append(getattr(payment, "item", None) or NAMES.get(payment) or payment[0])
        return paid[-1].upper()

    @workflow
    async def buy(_, ctx):
        order = orders.pop()
        if together:
            receipts = await asyncio.gather(*(pay(kind(item)) for item in order))
        else:
            receipts = [await pay(kind(item)) for item in order]
        await ctx.request_info("done?", bool, request_id="done")
        return receipts

    built = buy.build(checkpoint_storage=open_store("own", tmp_path) if stored else None)
    await built.run(0)
    assert (await built.run(responses={"done": True})).get_outputs() == [[item.upper() for item in ITEMS]]
    assert sorted(paid) == sorted(ITEMS)


async def test_a_step_may_be_a_partial_or_a_closure():
    async def greet(name):
        return f"Hello {name}"

    def greeter(name):
        async def greet():
            return f"Hi {name}"

        return step(greet)

    names = [["ann", "bob"], ["bob", "ann"]]

    @workflow
    async def both(_, ctx):
        order = names.pop()
        said = await asyncio.gather(*(step(partial(greet, name))() for name in order))
        said += await asyncio.gather(*(greeter(name)() for name in order))
        await ctx.request_info("done?", bool, request_id="done")
        return said

    await (built := both.build()).run(0)
    assert (await built.run(responses={"done": True})).get_outputs() == [["Hello ann", "Hello bob", "Hi ann", "Hi bob"]]


async def test_loops_are_told_from_other_jumps():
    def here():
        frames = [frame := currentframe().f_back]
        frames += [frame.f_back] * frame.f_code.co_name.startswith("<")
        items = loop_items(frames)
        return None if items is None else sorted(items.values())

    async def numbers():
        yield 7

    seen = [here()]
    try:
        await asyncio.sleep(0)
        raise KeyError
    except KeyError:
        seen.append(here())
    async with asyncio.Lock():
        seen.append(here())
    for outer in [1]:  # noqa: B007
        for first, second in [(2, 3)]:  # noqa: B007
            seen.append(here())
        try:
            raise KeyError
        except KeyError:
            seen.append(here())
        async for number in numbers():  # noqa: B007
            seen.append(here())
    while len(seen) < 7:
        seen.append(here())
    seen += [here() for each in [4]]
    for each in [5, 6]:
        if each == 5:
            seen.append(here())
            break
    seen.append(here())
    assert seen == [None, None, None, [1, 2, 3], [1], [1, 7], [], [4], [5], None]


async def by_index(step, unpaid):
    rows = unpaid()
    for index in range(len(rows)):
        await step(rows[index])


async def until_no_id_is_left(step, unpaid):
    while unpaid():
        await step(IDS[unpaid()[0]], 100)


async def until_no_row_is_left(step, unpaid):
    while rows := [{"id": IDS[item], "currency": "EUR"} for item in unpaid()]:
        await step(rows[0]["id"], rows[0]["currency"])


async def by_rows_of_sqlite(step, unpaid):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        for row in [database.execute("select ?", [item]).fetchone() for item in unpaid()]:
            await step(row)


@pytest.mark.parametrize("way", [by_index, until_no_id_is_left, until_no_row_is_left, by_rows_of_sqlite])
async def test_a_loop_that_hides_its_item_is_refused_too_when_its_query_returns_less(way):
    paid, outages = [], [ConnectionError()]

    async def pay(row, *_):
        if len(paid) == 1 and outages:
            raise outages.pop()
        paid.append(row[0] if isinstance(row, sqlite3.Row) else NAMES.get(row, row))

    async def act(_, ctx):
        await way(partial(ctx.raw.step, "pay", pay), lambda: [item for item in ITEMS if item not in paid])

    with pytest.raises(WorkflowException, match="not known which have run"):
        await Flow("python").step("a", act).policy(retry=Retry(4, delay=0)).build().run(0)
    assert paid == list(ITEMS[:2])


@pytest.mark.parametrize("ids", [[1, 2, 3], ["a", "b", "c"], [uuid4(), uuid4()]], ids=["numbers", "texts", "uuids"])
@pytest.mark.parametrize("together", [False, True])
async def test_an_id_in_the_name_holds_when_the_row_has_changed(ids, together):
    paid, outages = [], [ConnectionError()]

    async def pay(row):
        paid.append(row["id"])
        return row["id"]

    async def act(_, ctx):
        rows = [{"id": each, "status": "paid" if each in paid else "open"} for each in ids]
        if together:
            receipts = await asyncio.gather(*[ctx.raw.step(f"pay {row['id']}", pay, row) for row in rows])
        else:
            receipts = [await ctx.raw.step(f"pay {row['id']}", pay, row) for row in rows]
        if outages:
            raise outages.pop()
        await ctx.output(receipts)

    result = await Flow("python").step("a", act).policy(retry=Retry(2, delay=0)).build().run(0)
    assert result.get_outputs() == [paid] == [ids]
