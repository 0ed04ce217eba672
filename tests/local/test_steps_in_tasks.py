"""A step in a task that the handler starts runs once and keeps its own result, whatever the timing of a retry."""

import asyncio
import itertools
import random
import time
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath
from uuid import uuid4

import pytest

from tests.checkpoints.stores import open_store
from tests.local.test_recovery import replicas
from tests.twins import Flow
from twinflow import InMemoryCheckpointStorage, Retry, WorkflowException, current_step_key, step, workflow

ITEMS = ("tea", "milk", "jam", "rye", "ale")


class Shop:
    """Its pauses differ in each attempt, and the first attempts fail at one of their payments or at their end."""

    def __init__(self, seed):
        self.random, self.paid, self.keys, self.attempt = random.Random(seed), [], {}, 0

    def begin(self):
        self.attempt += 1
        self.payments_left = self.random.randint(0, len(ITEMS)) if self.attempt < 3 else len(ITEMS)

    async def pause(self):
        for _ in range(self.random.choice([0, 0, 3, 40])):
            await asyncio.sleep(0)

    async def pay(self, item, *_):
        self.keys.setdefault(item, set()).add(current_step_key())
        await self.pause()
        self.payments_left -= 1
        if self.payments_left < 0:
            raise ConnectionError
        self.paid.append(item)
        return item.upper()


async def all_of(coroutines):
    """Each task ends before a failure is passed on, so that no payment is cut off from its record."""
    results = await asyncio.gather(*coroutines, return_exceptions=True)
    for error in (each for each in results if isinstance(each, Exception)):
        raise error
    return results


async def with_fresh_step_arguments(ctx, shop, items):
    async def buy(item):
        await shop.pause()
        return await ctx.step("pay", shop.pay, item, uuid4().hex, shop.attempt)

    return await all_of(map(buy, items))


async def with_fresh_task_arguments(ctx, shop, items):
    async def buy(item, trace_id, started):
        await shop.pause()
        return await ctx.step("pay", shop.pay, item, trace_id)

    started = time.time()
    return await all_of(buy(item, uuid4(), started) for item in items)


async def with_no_task_arguments(ctx, shop, items):
    receipts = []
    for item in items:

        async def buy():
            return await ctx.step("pay", shop.pay, item, uuid4().hex)  # noqa: B023

        receipts.append(await asyncio.create_task(buy()))
    return receipts


async def with_closures(ctx, shop, items):
    def buyer(item):
        async def buy():
            await shop.pause()
            return await ctx.step("pay", lambda: shop.pay(item))

        return buy

    return await all_of(buyer(item)() for item in items)


async def in_another_order(ctx, shop, items):
    async def buy(item, receipts):
        receipts[item] = await ctx.step("pay", partial(shop.pay, item), time.time())

    receipts = {}
    await all_of(buy(item, receipts) for item in shop.random.sample(items, len(items)))
    return [receipts[item] for item in items]


async def with_only_the_unpaid(ctx, shop, items):
    async def buy(item):
        assert await ctx.step("pay", shop.pay, item) == item.upper()

    await all_of(buy(item) for item in items if item not in shop.paid)
    return [item.upper() for item in items]


async def through_a_limiter(ctx, shop, items):
    async def limited(work):
        await shop.pause()
        async with limit:
            return await asyncio.wait_for(work, 60)

    async def buy(item):
        return await ctx.step("pay", shop.pay, item, uuid4())

    limit = asyncio.Semaphore(2)
    return await all_of(limited(buy(item)) for item in items)


async def by_workers(ctx, shop, items, names, more=lambda name: ()):
    async def work(name):
        for item in queue:
            await shop.pause()
            receipts[item] = await ctx.step("pay", shop.pay, item, *more(name))

    queue, receipts = iter(items), {}
    await all_of(map(work, names))
    return [receipts[item] for item in items]


async def with_temporary_files(ctx, shop, items):
    async def upload(path):
        await shop.pause()
        return await ctx.step("pay", lambda path: shop.pay(path.name), path)

    directory = PurePath("tmp", uuid4().hex[:8])
    return await all_of(upload(directory / item) for item in items)


async def as_they_come(ctx, shop, items):
    order = shop.random.sample(items, len(items))
    receipts = dict(zip(order, await all_of([ctx.step("pay", shop.pay, item) for item in order]), strict=True))
    return [receipts[item] for item in items]


class Supplier:
    def __init__(self, shop, item):
        self.shop, self.item, self.lock = shop, item, asyncio.Lock()

    async def order(self, cents):
        return await self.shop.pay(self.item)


async def by_clients(ctx, shop, items):
    async def buy(supplier):
        await shop.pause()
        return await ctx.step("pay", supplier.order, 500)

    return await all_of(buy(Supplier(shop, item)) for item in items)


@dataclass
class Order:
    id: int
    status: str = "new"


async def with_records_that_change(ctx, shop, items):
    async def buy(order):
        await shop.pause()
        order.status = "paying"
        return await ctx.step("pay", lambda number: shop.pay(items[number]), order.id)

    return await all_of(buy(Order(number)) for number in range(len(items)))


async def with_a_step_that_takes_nothing(ctx, shop, items):
    async def buy(item):
        await shop.pause()
        token = await ctx.step("token", new_token, "hex")
        receipt, used = await ctx.step("pay", pay, item, token)
        assert used == token
        return receipt

    async def new_token(kind):
        return uuid4().hex

    async def pay(item, token):
        return await shop.pay(item), token

    return await all_of(map(buy, items))


WAYS = {
    **{each.__name__: each for each in (with_fresh_step_arguments, with_fresh_task_arguments, with_no_task_arguments)},
    **{each.__name__: each for each in (with_closures, in_another_order, with_only_the_unpaid, through_a_limiter)},
    **{each.__name__: each for each in (by_clients, with_records_that_change, with_a_step_that_takes_nothing)},
    **{each.__name__: each for each in (with_temporary_files, as_they_come)},
    "by equal workers": partial(by_workers, names=[None] * 3),
    "by named workers": partial(by_workers, names=["a", "b", "c"]),
    "by workers with new ids": partial(by_workers, names=["a", "b", "c"], more=lambda name: [uuid4()]),
    "by workers that sign": partial(by_workers, names=["a", "b", "c"], more=lambda name: [name]),
}


def acting(way, shop):
    async def act(items, ctx):
        shop.begin()
        receipts = await way(ctx.raw, shop, items)
        if shop.attempt < 3:
            raise ConnectionError
        await ctx.output(receipts)

    return act


def check(shop, outputs):
    assert (outputs, sorted(shop.paid)) == ([[item.upper() for item in ITEMS]], sorted(ITEMS))
    assert [len(keys) for keys in shop.keys.values()] == [1] * len(ITEMS)
    assert len(set(itertools.chain(*shop.keys.values()))) == len(ITEMS)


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


async def test_a_wrong_guess_fails_the_turn_even_if_it_is_caught_and_the_next_attempt_is_right():
    tea, milk = uuid4().hex, uuid4().hex
    orders, paid = [[tea], [milk, tea], [milk, tea]], []

    async def pay(item, cents):
        paid.append(item)
        return item.upper()

    async def act(message, ctx):
        async def buy(item):
            return await ctx.raw.step("pay", pay, item, 500)

        receipts = [await asyncio.gather(buy(item), return_exceptions=True) for item in orders.pop(0)]
        if len(receipts) == 1:
            raise ConnectionError
        await ctx.output(receipts)

    store = InMemoryCheckpointStorage()
    session = replicas(store, lambda: Flow("python", name="w").step("a", act).build().session("s"))
    with pytest.raises(ConnectionError):
        await session().run(1, checkpoint_storage=store)
    with pytest.raises(WorkflowException, match="came in another order"):
        await session().resume(checkpoint_storage=store)
    assert (await session().resume(checkpoint_storage=store)).get_outputs() == [[[milk.upper()], [tea.upper()]]]
    assert paid == [tea, milk]


@pytest.mark.parametrize("again", ["policy", "this process", "another process"])
async def test_a_step_that_gather_left_running_is_waited_for_and_not_started_again(again):
    started, outages, store = [], [ConnectionError()], InMemoryCheckpointStorage()

    async def pay():
        started.append("pay")
        await asyncio.sleep(0.05)
        return "receipt"

    async def mail():
        if outages:
            raise outages.pop()

    async def act(message, ctx):
        await ctx.output((await asyncio.gather(ctx.raw.step("pay", pay), ctx.raw.step("mail", mail)))[0])

    flow = Flow("python", name="w").step("a", act)
    built = (flow.policy(retry=Retry(2, delay=0)) if again == "policy" else flow).build()
    if again != "policy":
        with pytest.raises(ConnectionError):
            await built.session("s").run(1, checkpoint_storage=store)
    built = flow.build() if again == "another process" else built
    assert (await built.session("s").run(1, checkpoint_storage=store)).get_outputs() == ["receipt"]
    assert started == ["pay"]


async def test_tasks_that_nothing_lasting_tells_apart_are_refused_and_repeat_nothing():
    sent, moods = [], ["Dear", "Hello"]

    async def act(names, ctx):
        async def send(text):
            return await ctx.raw.step("send", sent.append, text)

        mood = moods.pop()
        await asyncio.gather(*(send(f"{mood} {name}") for name in names), return_exceptions=True)
        if moods:
            raise ConnectionError

    flow = Flow("python").step("a", act).policy(retry=Retry(2, delay=0))
    with pytest.raises(WorkflowException, match="not known which have run"):
        await flow.build().run(("ann", "bob"))
    assert sorted(sent) == ["Hello ann", "Hello bob"]


async def test_a_functions_workers_may_share_out_a_queue_in_another_way_in_a_replay():
    shop = Shop(0)
    shop.payments_left = 2 * len(ITEMS)

    @step
    async def pay(item):
        return await shop.pay(item)

    @workflow
    async def buy(items, ctx):
        async def work(name, queue):
            while not queue.empty():
                await pay(queue.get_nowait())

        queue = asyncio.Queue()
        for item in items:
            queue.put_nowait(item)
        await asyncio.gather(*(work(name, queue) for name in "abc"))
        await ctx.request_info("done?", bool, request_id="done")

    built = buy.build()
    await built.run(ITEMS)
    await built.run(responses={"done": True})
    assert sorted(shop.paid) == sorted(ITEMS)
