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

from tests.local.test_fields import Client, Holder, build, shown
from twinflow import (
    Executor,
    FunctionExecutor,
    InMemoryCheckpointStorage,
    Retry,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowException,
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


class InThread(Checkout):
    def render(self):
        return list(self.carts[0].items)

    @handler
    async def show(self, item: str, ctx: WorkflowContext[None, list]) -> None:
        await ctx.yield_output(await asyncio.get_running_loop().run_in_executor(None, self.render))


class Bill(Executor):
    def __init__(self, items):
        super().__init__("bill")
        self.items = items

    @handler
    async def show(self, item: str, ctx: WorkflowContext[None, list]) -> None:
        await ctx.yield_output(list(self.items))


def in_a_pool(cart):
    async def checkout(item: str, ctx: WorkflowContext[None, list]) -> None:
        await ctx.yield_output(await asyncio.get_running_loop().run_in_executor(None, lambda: list(cart.items)))

    return FunctionExecutor(checkout)


async def test_a_pools_job_that_could_be_for_either_of_two_sessions_is_refused():
    workflow = WorkflowBuilder(start_executor=(cart := Cart())).add_edge(cart, in_a_pool(cart)).build()
    other = asyncio.create_task(workflow.run(go_on := asyncio.Event()))
    await asyncio.sleep(0)
    asking = WorkflowBuilder(start_executor=(job := in_a_pool(cart))).add_edge(job, cart).build()
    with pytest.raises(WorkflowException, match="to_thread"):
        await asking.run("milk")
    go_on.set()
    await other


HOLDERS = {
    "pool": in_a_pool,
    "plain thread": lambda cart: InThread([cart]),
    "its list": lambda cart: Bill(cart.items),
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


async def test_a_failed_turn_does_not_undo_what_its_sibling_did_to_a_third_executor():
    outages, has_written = [OSError()], asyncio.Event()

    async def split(item: str, ctx: WorkflowContext[str]) -> None:
        await ctx.send_message(item)

    async def slow(item: str, ctx: WorkflowContext[str]) -> None:
        rate = cart.rate
        await has_written.wait()
        if outages:
            raise outages.pop()
        await ctx.send_message(f"at {rate}")

    async def fast(item: str, ctx: WorkflowContext) -> None:
        cart.items.append(item)
        has_written.set()

    first, *workers = map(FunctionExecutor, (split, slow, fast))
    builder = (
        WorkflowBuilder(start_executor=first).add_fan_out_edges(first, workers).add_edge(workers[0], cart := Cart())
    )
    result = await builder.with_policy(retry=Retry(2, delay=0)).build().run("gum")
    assert result.get_outputs() == [(1, ["gum", "at 1"])]


@pytest.mark.parametrize("depth", [1, 2])
async def test_what_a_parent_does_to_a_sub_workflows_executor_is_the_sessions_and_is_saved(depth):
    store = InMemoryCheckpointStorage()

    def replica():
        async def slip_in(item: str, ctx: WorkflowContext[str]) -> None:
            cart.items.append(item)
            if item == "last":
                await ctx.send_message("paid")

        first, inner = FunctionExecutor(slip_in), (cart := Cart())
        for level in range(depth):
            inner = WorkflowExecutor(build(inner), f"level {level}", allow_direct_output=True)
        return WorkflowBuilder(start_executor=first, checkpoint_storage=store).add_edge(first, inner).build()

    await (workflow := replica()).session("ann").run("pills")
    assert await say(workflow, "bob", "last") == (1, ["last", "paid"])
    assert await say(replica(), "ann", "last") == (1, ["pills", "last", "paid"])


async def test_the_caller_can_signal_the_first_session_as_it_runs():
    class Poller(Executor):
        def __init__(self):
            super().__init__("poller")
            self.inbox, self.is_running = [], False

        @handler
        async def poll(self, word: str, ctx: WorkflowContext[None, list]) -> None:
            self.is_running = True
            while self.is_running:  # noqa: ASYNC110
                await asyncio.sleep(0)
            await ctx.yield_output(self.inbox)

    running = asyncio.create_task(say(build(poller := Poller()), "first", "go"))
    while not poller.is_running:  # noqa: ASYNC110
        await asyncio.sleep(0)
    poller.inbox.append("hello")
    poller.is_running = False
    assert await running == ["hello"]


class Positive:
    def __get__(self, instance, owner):
        return self if instance is None else instance.__dict__["rate"]

    def __set__(self, instance, value):
        instance.__dict__["rate"] = abs(value)


@pytest.mark.parametrize("cls", [Cart, type("Checked", (Cart,), {"rate": Positive()})])
async def test_a_setting_that_goes_through_the_instances_dictionary_counts(cls):
    workflow = build(cart := cls())
    for rate in 2, 3:
        vars(cart).update(rate=rate)
        assert await say(workflow, f"updated {rate}", "a") == (rate, ["a"])
        cart.rate = 10 * rate
        assert await say(workflow, f"assigned {rate}", "a") == (10 * rate, ["a"])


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
    assert (cart.__class__, repr(cart), cart.items) == (cls, f"{cls.__name__}('cart')", ["a"])
    for twin in copy.copy(cart), copy.deepcopy(cart), pickle.loads(pickle.dumps(cart)):
        assert (type(twin), twin.items) == (cls, ["a"])
    assert type(type(cart)()) is cls
    with mock.patch.object(cart, "rate", 5):
        assert await say(workflow, "patched", "b") == (5, ["b"])
    assert await say(workflow, "restored", "c") == (1, ["c"])


async def test_a_registry_of_subclasses_hears_nothing_of_it():
    registered = []

    class Registry:
        def __init_subclass__(cls, name):
            super().__init_subclass__()
            registered.append(name)

    class Plugin(Registry, Slotted, name="cart"):
        pass

    await build(Plugin()).run("a")

    class Later(Plugin, name="later"):
        pass

    assert registered == ["cart", "later"]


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


@pytest.mark.parametrize("is_given", [False, True])
async def test_a_client_that_the_executor_made_is_named_once_a_run_has_changed_it(is_given, caplog):
    def set_up(self, given=None):
        self.basket = given or Client()

    workflow = build(Holder(set_up, lambda self, word: self.basket.words.append(word), None, *[Client()] * is_given))
    for word in "abc":
        await workflow.run(word)
    assert caplog.text.count("The field 'basket' of 'holder' has a Client") == (0 if is_given else 1)
