"""A builder's instance is each session's own executor to code in that session, and the pattern to the caller."""

import asyncio
import copy
import csv
import io
import pickle
from email.message import EmailMessage
from typing import Any
from unittest import mock
from xml.etree import ElementTree

import pytest

from tests.local.test_fields import Holder, build, shown
from twinflow import (
    Executor,
    FunctionExecutor,
    InMemoryCheckpointStorage,
    Retry,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    handler,
)


class Cart(Executor):
    def __init__(self, rate=1):
        super().__init__("cart")
        self.rate, self.items = rate, []

    @handler
    async def add(self, item: Any, ctx: WorkflowContext[str, Any]) -> None:
        if isinstance(item, asyncio.Event):
            await item.wait()
        self.items.append(str(item))
        await ctx.yield_output((self.rate, list(self.items)))


class Passing(Cart):
    @handler
    async def add(self, item: Any, ctx: WorkflowContext[str]) -> None:
        self.items.append(item)
        await ctx.send_message(item)


class Checkout(Executor):
    def __init__(self, carts):
        super().__init__("checkout")
        self.carts = carts

    @handler
    async def show(self, item: str, ctx: WorkflowContext[None, list]) -> None:
        await ctx.yield_output(list(self.carts[0].items))


def closing_over(cart):
    async def checkout(item: str, ctx: WorkflowContext[None, list]) -> None:
        await ctx.yield_output(await asyncio.to_thread(lambda: list(cart.items)))

    return FunctionExecutor(checkout)


HOLDERS = {
    "list": lambda cart: Checkout([cart]),
    "factory": lambda cart: lambda: Checkout({0: cart}),
    "sub-workflow": lambda cart: WorkflowExecutor(build(Checkout([cart])), "inner", allow_direct_output=True),
    "closure": closing_over,
}


@pytest.mark.parametrize("holder", HOLDERS)
async def test_whatever_holds_the_instance_sees_its_own_sessions_executor(holder):
    workflow = WorkflowBuilder(start_executor=(cart := Passing())).add_edge(cart, HOLDERS[holder](cart)).build()
    assert [(await workflow.run(item)).get_outputs() for item in ("pills", "milk")] == [[["pills"]], [["milk"]]]
    assert cart.items == ["pills"]


async def test_what_one_executor_does_to_anothers_fields_is_saved_and_undone_with_its_turn():
    outages, store = [OSError()], InMemoryCheckpointStorage()

    def replica():
        async def slip_in(item: str, ctx: WorkflowContext[str]) -> None:
            cart.items.append(item)
            if outages:
                raise outages.pop()
            if item == "last":
                await ctx.send_message("paid")

        first, cart = FunctionExecutor(slip_in), Cart()
        builder = WorkflowBuilder(start_executor=first, checkpoint_storage=store).add_edge(first, cart)
        return builder.with_policy(retry=Retry(2, delay=0)).build().session("s")

    await replica().run("gum")
    assert (await replica().run("last")).get_outputs() == [(1, ["gum", "last", "paid"])]


async def say(workflow, who, item):
    [output] = (await workflow.session(who).run(item)).get_outputs()
    return output


async def test_a_setting_reaches_every_stored_session_alike_and_is_the_data_of_none():
    store = InMemoryCheckpointStorage()
    workflow, other = build(cart := Cart(), store), build(Cart(2), store)
    for who in "first", "cached", "closed":
        await say(workflow, who, "a")
    await workflow.session("closed").close()
    cart.rate, cart.items = 2, []
    assert (cart.rate, cart.items) == (2, [])
    for replica, rate, items in (workflow, 2, "ab"), (other, 2, "abc"), (workflow, 2, "abcd"):
        for who in "first", "cached", "closed":
            assert await say(replica, who, items[-1]) == (rate, list(items))
    assert (cart.rate, cart.items) == (2, list("abcd"))
    assert (await say(build(Cart(3), store), "first", "e"))[0] == 3


async def test_a_setting_that_is_made_while_the_first_session_runs_holds():
    workflow, go_on = build(cart := Cart()), asyncio.Event()
    running = asyncio.create_task(say(workflow, "first", go_on))
    await asyncio.sleep(0)
    cart.rate = 2
    go_on.set()
    assert ((await running)[0], await say(workflow, "next", "a")) == (2, (2, ["a"]))


class Slotted(Cart):
    __slots__ = ("items",)


@pytest.mark.parametrize("cls", [Cart, Slotted])
async def test_the_instance_still_behaves_as_one_of_its_class(cls):
    workflow = build(cart := cls())
    await workflow.run("a")
    assert (cart.__class__, repr(cart), vars(cart)["items"]) == (cls, f"{cls.__name__}('cart')", ["a"])
    for twin in copy.copy(cart), copy.deepcopy(cart), pickle.loads(pickle.dumps(cart)):
        assert (type(twin), twin.items) == (cls, ["a"])
    assert type(type(cart)()) is cls
    with mock.patch.object(cart, "rate", 5):
        assert await say(workflow, "patched", "b") == (5, ["b"])
    assert await say(workflow, "restored", "c") == (1, ["c"])


async def test_a_registry_of_subclasses_hears_nothing_of_it():
    registered = []

    class Plugin(Cart):
        def __init_subclass__(cls):
            registered.append(cls)

    await build(Plugin()).run("a")
    assert registered == []


def with_a_report(self):
    self.text = io.StringIO()
    self.rows = csv.DictWriter(self.text, ["word"], delimiter=";")


def with_an_invoice(self):
    self.root = ElementTree.Element("invoice")
    self.lines = ElementTree.SubElement(self.root, "lines")


DOCUMENTS = {
    "csv": (with_a_report, lambda s, word: s.rows.writerow({"word": word}), lambda s: s.text.getvalue().split()),
    "xml": (
        with_an_invoice,
        lambda self, word: ElementTree.SubElement(self.lines, word),
        lambda self: [line.tag for line in self.root[0]],
    ),
    "email": (
        lambda self: setattr(self, "mail", EmailMessage()),
        lambda self, word: self.mail.add_attachment(word),
        lambda self: [part.get_content().strip() for part in self.mail.iter_attachments()],
    ),
}


@pytest.mark.parametrize("kind", DOCUMENTS)
async def test_a_document_of_the_standard_library_is_data(kind):
    workflow = build(Holder(*DOCUMENTS[kind]))
    for word in "abc":
        await workflow.run(word)
    assert [await shown(workflow, word) for word in "abc"] == [["a"], ["b"], ["c"]]
