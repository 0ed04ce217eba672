"""An object with a lock is a session's own data if its executor made it, and everyone's service if not."""

import asyncio
import csv
import io
import sqlite3
import sys
import threading
from dataclasses import dataclass, field

import pytest

from tests.local.test_fields import build
from twinflow import Executor, InMemoryCheckpointStorage, Retry, WorkflowBuilder, WorkflowContext, handler


class Basket:
    def __init__(self, guard=threading.Lock):
        self.guard, self.items = guard(), []


class Batch:
    def __init__(self):
        self.items = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        return None


KINDS = {"basket": Basket}


class Report:
    def __init__(self):
        self.text = io.StringIO()
        self.rows = csv.writer(self.text)

    @property
    def items(self):
        return self

    def append(self, item):
        self.rows.writerow([item])

    def __iter__(self):
        return iter(self.text.getvalue().split())


class Trolley:
    def __init__(self):
        self.basket = Basket()

    @property
    def items(self):
        return self.basket.items


class Cart(Executor):
    """Its first attempt at each item fails after it has put the item in."""

    def __init__(self, make, outages=None):
        super().__init__("cart")
        self.make, self.outages = make, outages
        self.basket = make()

    @handler
    async def add(self, item: str, ctx: WorkflowContext[None, list]) -> None:
        self.basket.items.append(item)
        if self.outages is not None and item not in self.outages:
            self.outages.add(item)
            raise ConnectionError
        await ctx.yield_output(list(self.basket.items))


class Emptied(Cart):
    def __init__(self, make, outages=None):
        super().__init__(lambda: None, outages)

    @handler
    async def add(self, item: str, ctx: WorkflowContext[None, list]) -> None:
        self.basket = self.basket or Basket()
        await super().add(item, ctx)


CARTS = {
    "lock": (Cart, Basket),
    "asyncio lock": (Cart, lambda: Basket(asyncio.Lock)),
    "semaphore": (Cart, lambda: Basket(asyncio.Semaphore)),
    "queue that it only fills": (Cart, lambda: Basket(asyncio.Queue)),
    "from a registry": (Cart, lambda: KINDS["basket"]()),
    "with a writer": (Cart, Report),
    "file": (Cart, lambda: Basket(lambda: sys.__stderr__)),
    "database": (Cart, lambda: Basket(lambda: sqlite3.Connection.__new__(sqlite3.Connection))),
    "context manager": (Cart, Batch),
    "inside another": (Cart, Trolley),
    "made by a handler": (Emptied, None),
}


@pytest.mark.parametrize(("cls", "make"), CARTS.values(), ids=CARTS)
@pytest.mark.parametrize("restarts", [False, True])
async def test_what_the_executor_made_is_each_sessions_own_and_is_undone_and_saved(cls, make, restarts, caplog):
    store, outages, outputs = InMemoryCheckpointStorage() if restarts else None, set(), []

    def replica():
        builder = WorkflowBuilder(start_executor=cls(make, outages), checkpoint_storage=store)
        return builder.with_policy(retry=Retry(2, delay=0)).build()

    workflow = replica()
    for who, item in ("ann", "tea"), ("bob", "milk"), ("ann", "jam"), ("bob", "rye"):
        outputs += (await workflow.session(who).run(item)).get_outputs()
        workflow = replica() if restarts and len(outputs) > 1 else workflow
    assert outputs == [["tea"], ["milk"], ["tea", "jam"], ["milk", "rye"]]
    assert "field" not in caplog.text


async def test_a_dataclass_executor_may_make_it_with_a_default_factory():
    @dataclass(eq=False)
    class Declared(Cart):
        basket: Basket = field(default_factory=Basket)
        outages = None

        def __post_init__(self):
            Executor.__init__(self, "cart")

    workflow = build(Declared())
    assert [(await workflow.run(item)).get_outputs() for item in "ab"] == [[["a"]], [["b"]]]


class Ledger:
    def __init__(self):
        self.lock, self.items = threading.Lock(), []


class Container:
    def __init__(self):
        self._made = {}

    def resolve(self, cls):
        return self._made.setdefault(cls, cls())


@pytest.mark.parametrize("way", ["set by the caller", "container", "getter in a handler"])
async def test_a_service_that_it_did_not_make_is_shared_and_never_rolled_back(way):
    container, outages = Container(), set()

    class Resolves(Cart):
        def __init__(self):
            super().__init__(lambda: None, outages)
            self.basket = container.resolve(Ledger)

    class Lazy(Cart):
        @handler
        async def add(self, item: str, ctx: WorkflowContext[None, list]) -> None:
            self.basket = container.resolve(Ledger)
            await super().add(item, ctx)

    cart = Resolves() if way == "container" else (Lazy if "handler" in way else Cart)(lambda: None, outages)
    if way == "set by the caller":
        cart.basket = container.resolve(Ledger)
    workflow = WorkflowBuilder(start_executor=cart).with_policy(retry=Retry(2, delay=0)).build()
    for who, item in "xa", "yb", "yc":
        await workflow.session(who).run(item)
    assert container.resolve(Ledger).items == list("aabbcc")


class Singleton(type):
    made = {}  # noqa: RUF012

    def __call__(cls):
        return cls.made.setdefault(cls, super().__call__())


@pytest.mark.parametrize("guard", [threading.Lock, list])
async def test_a_singleton_is_shared_though_the_constructor_calls_its_class(guard):
    class Stock(Basket, metaclass=Singleton):
        def __init__(self):
            super().__init__(guard)

    class Shop(Cart):
        def __init__(self):
            super().__init__(lambda: None)
            self.basket = Stock()

    workflow = build(Shop())
    for item in "abc":
        await workflow.run(item)
    assert Stock().items == list("abc")


@pytest.mark.parametrize("guard", [threading.Lock, list])
async def test_a_pool_of_connections_is_shared_so_that_none_is_lent_twice(guard):
    class Pool(Basket):
        def __init__(self):
            super().__init__(guard)
            self.idle = [sqlite3.Connection.__new__(sqlite3.Connection)]

    workflow = build(Cart(Pool))
    assert [(await workflow.run(item)).get_outputs() for item in "ab"] == [[["a"]], [["a", "b"]]]


async def test_a_log_that_opens_its_file_again_is_shared(tmp_path):
    class Log:
        def __init__(self):
            self.file = (tmp_path / "log").open("a")

        @property
        def items(self):
            return self

        def append(self, item):
            self.file.write(item)
            self.file.close()
            self.file = (tmp_path / "log").open("a")

        def __iter__(self):
            return iter((tmp_path / "log").read_text())

    workflow = build(cart := Cart(Log))
    assert [(await workflow.run(item)).get_outputs() for item in "ab"] == [[["a"]], [["a", "b"]]]
    cart.basket.file.close()


@pytest.mark.parametrize("guard", [threading.Lock, list])
async def test_only_what_has_changed_in_an_object_is_saved_so_a_key_is_neither_stored_nor_stale(guard):
    class Crm(Basket):
        def __init__(self, key):
            super().__init__(guard)
            self.key, self.headers = key, {"Authorization": key}

    class Calls(Cart):
        @handler
        async def add(self, item: str, ctx: WorkflowContext[None, tuple]) -> None:
            self.basket.items.append(item)
            await ctx.yield_output((self.basket.items, self.basket.key == self.basket.headers["Authorization"] == item))

    store = InMemoryCheckpointStorage()
    await build(Calls(lambda: Crm("secret")), store).session("s").run("a")
    assert "secret" not in str([each.to_dict() for each in await store.list_checkpoints()])
    result = await build(Calls(lambda: Crm("new")), store).session("s").run("new")
    assert result.get_outputs() == [(["a", "new"], True)]
