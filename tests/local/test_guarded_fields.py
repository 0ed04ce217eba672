"""An object with a lock is a session's own data if its executor made it, and everyone's service if not."""

import asyncio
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
