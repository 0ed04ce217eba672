"""Each session has its own executors: what is copied, what is shared, and what is saved."""

import asyncio
import copy
import io
import queue
import sys
from array import array
from collections import Counter, OrderedDict, UserDict, defaultdict, deque
from dataclasses import dataclass, field
from functools import lru_cache, partial, partialmethod
from types import SimpleNamespace
from typing import Any, NamedTuple

import attrs
import pydantic
import pytest

from tests.twins import Flow, run
from twinflow import (
    Executor,
    InMemoryCheckpointStorage,
    WorkflowBuilder,
    WorkflowContext,
    dotnet,
    handler,
    response_handler,
)
from twinflow._local import cache


class Holder(Executor):
    """Does `act(self, word)` for each word, asks, and yields `show(self)` once it is answered."""

    def __init__(self, set_up, act, show, *given):
        super().__init__("holder")
        self.act, self.show = act, show
        set_up(self, *given)

    @handler
    async def take(self, word: str, ctx: WorkflowContext) -> None:
        self.act(self, word)
        await ctx.request_info(word, bool, request_id=word)

    @response_handler
    async def give(self, word: str, answer: bool, ctx: WorkflowContext[None, Any]) -> None:
        await ctx.yield_output(self.show(self))


def build(executor, storage=None):
    return WorkflowBuilder(name="w", start_executor=executor, checkpoint_storage=storage).build()


async def shown(workflow, word):
    [output] = (await workflow.run(responses={word: True})).get_outputs()
    return output


class Plain:
    def __init__(self):
        self.words = []


class Slotted:
    __slots__ = ("words",)

    def __init__(self):
        self.words = []


@dataclass(frozen=True)
class Record:
    words: list = field(default_factory=list)


@attrs.define
class Attrs:
    words: list = attrs.Factory(list)


class Model(pydantic.BaseModel):
    words: list = []


class Row(NamedTuple):
    words: list


DATA = {
    "list": (list, lambda data: data),
    "deque": (lambda: deque(maxlen=5), lambda data: data),
    "defaultdict": (lambda: defaultdict(list), lambda data: data["k"]),
    "factory": (lambda: defaultdict(list), lambda data: data["k"]),
    "user dict": (lambda: UserDict(k=[]), lambda data: data["k"]),
    "array": (lambda: {"letters": array("u" if sys.version_info < (3, 13) else "w")}, lambda data: data["letters"]),
    "ordered": (lambda: OrderedDict(k=[]), lambda data: data["k"]),
    "tuple": (lambda: (1, ([],)), lambda data: data[1][0]),
    "namespace": (lambda: SimpleNamespace(words=[]), lambda data: data.words),
    "row": (lambda: Row([]), lambda data: data.words),
    **{cls.__name__: (cls, lambda data: data.words) for cls in (Plain, Slotted, Record, Attrs, Model)},
}


def holding(make, words_of):
    return Holder(
        lambda self: setattr(self, "data", make()),
        lambda self, word: words_of(self.data).append(word),
        lambda self: list(words_of(self.data)),
    )


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.parametrize("restarts", [False, True])
async def test_data_that_the_executor_made_belongs_to_each_session(kind, restarts):
    storage = InMemoryCheckpointStorage() if restarts else None
    workflow = build(holding(*DATA[kind]), storage)
    for word in "abc":
        await workflow.run(word)
    if restarts:
        workflow = build(holding(*DATA[kind]), storage)
    assert [await shown(workflow, word) for word in "bac"] == [["b"], ["a"], ["c"]]


async def test_counters_and_buffers_are_copied_whole():
    def act(self, word):
        self.counts[word] += 1
        self.text.write(word)

    def set_up(self):
        self.counts, self.text = Counter(start=2), io.StringIO()

    workflow = build(Holder(set_up, act, lambda self: (dict(self.counts), self.text.getvalue())))
    await workflow.run("a")
    await workflow.run("b")
    assert await shown(workflow, "b") == ({"start": 2, "b": 1}, "b")


class Client:
    def __init__(self):
        self.requests, self.words = queue.Queue(), []

    def serve(self):
        self.words.append(self.requests.get())


@pytest.mark.parametrize("restarts", [False, True])
async def test_what_the_constructor_was_given_and_what_is_not_data_are_shared_and_never_saved(restarts):
    results, services = [], SimpleNamespace(repository=Plain())
    storage = InMemoryCheckpointStorage() if restarts else None

    def set_up(self, results, services):
        self.own = {"results": results, "repository": services.repository, "client": Client(), "words": []}

    def act(self, word):
        for words in self.own["results"], self.own["repository"].words, self.own["words"]:
            words.append(word)

    def made():
        return Holder(set_up, act, lambda self: self.own, results, services)

    workflow = build(holder := made(), storage)
    await workflow.run("a")
    await workflow.run("b")
    if restarts:
        workflow = build(holder := made(), storage)
    own = await shown(workflow, "b")
    assert own["results"] is results
    assert own["repository"] is services.repository
    assert own["client"] is holder.own["client"]
    assert (results, services.repository.words, own["words"]) == (["a", "b"], ["a", "b"], ["b"])


async def test_an_outer_variable_that_the_constructor_names_is_shared():
    log = []

    class Logs(Executor):
        def __init__(self):
            super().__init__("logs")
            self.log = log

        @handler
        async def take(self, word: str, ctx: WorkflowContext) -> None:
            self.log.append(word)

    workflow = build(Logs())
    for word in "ab":
        await workflow.run(word)
    assert log == ["a", "b"]


class Toolbox(Client):
    def __init__(self, tools):
        super().__init__()
        self.options = {"tools": tools}


@pytest.mark.parametrize(
    "callback_of",
    [
        lambda self: self.words.append,
        lambda self: lambda word: self.words.append(word),
        lambda self: partial(Remembers.remember, self),
        lambda self: self.remember,
        lambda self: lru_cache(self.remember),
        lambda self: lambda word, me=self: me.remember(word),
    ],
)
@pytest.mark.parametrize("reloads", [False, True])
async def test_a_callback_reaches_its_own_sessions_fields_even_from_inside_a_client(callback_of, reloads, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHED", 0)

    def set_up(self):
        self.words = []
        self.toolbox = Toolbox([callback_of(self)])

    holder = Remembers(set_up, lambda self, word: self.toolbox.options["tools"][0](word), lambda self: self.words)
    workflow = build(holder, InMemoryCheckpointStorage() if reloads else None)
    for word in "abcABC":
        await workflow.session(word.lower()).run(word)
    assert [await shown(workflow, word) for word in "abc"] == [["a", "A"], ["b", "B"], ["c", "C"]]


class Remembers(Holder):
    def remember(self, word):
        self.words.append(word)


async def test_the_first_session_works_on_the_instance_and_what_the_caller_sets_holds_for_later_ones():
    def set_up(self):
        self.words, self.blocked, self.rate = [], set(), 1

    holder = Holder(set_up, lambda self, word: self.words.append(word), lambda s: (s.words, s.blocked, s.rate))
    workflow = build(holder)
    await workflow.run("a")
    assert holder.words == ["a"]
    holder.rate = 2
    holder.blocked.add("mallory")
    await workflow.run("b")
    assert await shown(workflow, "b") == (["b"], {"mallory"}, 2)


class Coupon(Executor):
    code = None

    @handler
    async def take(self, code: str, ctx: WorkflowContext[None, Any]) -> None:
        await ctx.yield_output((self.code, getattr(self, "rate", None)))
        self.code = code


async def test_an_executor_that_starts_with_no_fields_keeps_sessions_apart_and_takes_what_the_caller_sets():
    workflow = build(coupon := Coupon("coupon"))
    assert [(await workflow.run(code)).get_outputs() for code in "ab"] == [[(None, None)]] * 2
    coupon.rate = 3
    assert (await workflow.run("c")).get_outputs() == [(None, 3)]
    assert (await build(copy.copy(coupon)).run("d")).get_outputs() == [("a", 3)]


async def test_a_shareable_executor_is_neither_copied_nor_saved():
    storage, holder = InMemoryCheckpointStorage(), holding(*DATA["list"])
    holder.shareable = True
    workflow = build(holder, storage)
    await workflow.run("a")
    await workflow.run("b")
    assert await shown(workflow, "a") == ["a", "b"]
    assert not any("fields" in each.session for each in await storage.list_checkpoints())


async def test_a_field_that_cannot_be_saved_lasts_in_its_process_and_is_named_in_another(monkeypatch, caplog):
    monkeypatch.setattr(cache, "MAX_CACHED", 0)
    storage = InMemoryCheckpointStorage()

    def made():
        return Holder(
            lambda self: setattr(self, "client", None),
            lambda self, word: setattr(self, "client", Client()),
            lambda self: type(self.client).__name__,
        )

    workflow = build(made(), storage)
    await workflow.run("a")
    await workflow.run("b")
    assert "'client'" in caplog.text
    assert await shown(workflow, "a") == "Client"
    elsewhere = await build(made(), storage).run(responses={"b": True})
    assert elsewhere.get_outputs() == ["NoneType"]
    assert ["'client' of 'holder'" in warning for warning in elsewhere.get_warnings()] == [True]


@pytest.mark.parametrize("stored", [False, True])
async def test_hooks_decide_what_is_saved_and_run_only_for_checkpoints(stored):
    calls, storage = [], InMemoryCheckpointStorage() if stored else None

    class Hooked(Holder):
        async def on_checkpoint_save(self):
            calls.append("save")
            return {"length": len(self.secret)}

        async def on_checkpoint_restore(self, state):
            calls.append("restore")

    workflow = build(
        Hooked(lambda s: setattr(s, "secret", ""), lambda s, _: setattr(s, "secret", "hunter2"), str), storage
    )
    await workflow.run("a")
    await workflow.run("b")
    await shown(workflow, "a")
    saved = await storage.list_checkpoints() if stored else []
    assert calls == ["save"] * len(saved)
    assert "hunter2" not in str([each.to_dict() for each in saved])


async def test_one_sub_workflow_serves_two_hosts_at_once(api):
    both = asyncio.Barrier(2)

    async def meet(message, ctx):
        await both.wait()
        await ctx.output(message)

    async def output(message, ctx):
        await ctx.output(message)

    inner = Flow(api, "x").step("x", meet, shareable=False).build()
    flow = Flow(api).nest("b", inner).nest("c", inner).step("d", output).fan_out("a", "bc").join("bc", "d")
    assert (await flow.run(1)).outputs == [1, 1]


class Basket(dotnet.Executor):
    def __init__(self):
        super().__init__("a")
        self.items = ["from the constructor"]

    def ConfigureProtocol(self, protocolBuilder):
        protocolBuilder.RouteBuilder.AddHandler(self.add, str, tuple)
        return protocolBuilder

    async def InitializeAsync(self, context):
        self.items = []

    def add(self, item):
        self.items.append(item)
        return tuple(self.items)


async def test_a_dotnet_handler_that_is_registered_in_code_works_on_its_own_runs_fields():
    workflow = Flow("dotnet").node("a", Basket()).build()
    assert [(await run(workflow, item)).outputs for item in ("tea", "milk")] == [[("tea",)], [("milk",)]]


async def test_setting_a_dotnet_executor_up_again_in_another_process_does_not_wipe_its_fields():
    manager = dotnet.CheckpointManager.CreateInMemory()
    for item in "tea", "milk":
        workflow = Flow("dotnet").node("a", Basket()).build()
        async with dotnet.InProcessExecution.RunAsync(workflow, item, manager, "cart") as handle:
            outputs = [event.Data for event in handle.NewEvents if isinstance(event, dotnet.WorkflowOutputEvent)]
    assert outputs == [("tea", "milk")]


def remember(executor, word):
    executor.word = word


class Bare(Executor):
    def note(self, word):
        return self.id

    @handler
    async def take(self, word: str, ctx: WorkflowContext[None, Any]) -> None:
        try:
            await ctx.yield_output(self.word)
        except AttributeError:
            await ctx.yield_output(None)
        self.note(word)


class ThroughSuper(Bare):
    def note(self, word):
        super().__setattr__("word", word)


WAYS_TO_A_FIELD = {
    "helper": remember,
    "passed on": lambda self, word: remember(self, word),
    "dictionary": lambda self, word: self.__dict__.update(word=word),
    "closure": lambda self, word: [remember(self, each) for each in [word]],
    "wrapper": lambda *arguments: remember(*arguments),
    "descriptor": partialmethod(remember),
    "super": None,
}


@pytest.mark.parametrize("way", WAYS_TO_A_FIELD)
async def test_an_executor_with_no_fields_is_copied_if_its_code_could_give_it_one(way):
    cls = ThroughSuper if way == "super" else type("Noting", (Bare,), {"note": WAYS_TO_A_FIELD[way]})
    workflow = build(cls("bare"))
    assert [(await workflow.run(word)).get_outputs() for word in "abc"] == [[None]] * 3


async def test_an_executor_that_cannot_have_fields_is_shared_until_something_else_gives_it_one():
    class Appends(Executor):
        @handler
        async def take(self, word: str, ctx: WorkflowContext[None, Any]) -> None:
            if word != "first":
                self.words.append(word)
            await ctx.yield_output(self.take if word == "first" else list(self.words))

    workflow = build(appends := Appends("appends"))
    [method] = (await workflow.session("a").run("first")).get_outputs()
    assert method.__self__ is appends
    appends.words = []
    assert [(await workflow.session(word).run(word)).get_outputs()[0] for word in "ab"] == [["a"], ["b"]]


async def test_a_field_that_one_executor_gives_another_belongs_to_the_session():
    class Sets(Executor):
        def __init__(self, other):
            super().__init__("sets")
            self.other = other

        @handler
        async def take(self, word: str, ctx: WorkflowContext[str]) -> None:
            if word == "secret":
                self.other.word = word
            await ctx.send_message(word)

    sets = Sets(bare := type("Told", (Bare,), {"word": None})("bare"))
    workflow = WorkflowBuilder(start_executor=sets).add_edge(sets, bare).build()
    outputs = [(await workflow.run(word)).get_outputs() for word in ("plain", "secret", "plain")]
    assert outputs == [[None], ["secret"], [None]]


async def test_an_object_that_fields_hold_in_several_places_is_still_one_after_a_restart():
    def set_up(self):
        self.desks, self.orders, self.by_word, self.queue = [Plain(), Plain()], [], {}, []

    def act(self, word):
        if word not in self.by_word:
            self.orders.append(order := Record())
            self.by_word[word], self.desk = order, self.desks[1]
            self.queue.append((1, order))
        else:
            self.by_word[word].words.append("paid")
            self.desk.words.append(word)

    def show(self):
        return [order.words for order in self.orders], [order.words for _, order in self.queue], self.desks[1].words

    store = InMemoryCheckpointStorage()
    for word in "aba":
        await (workflow := build(Holder(set_up, act, show), store)).session("s").run(word)
        seen = await shown(workflow, word)
    assert seen == ([["paid"], []], [["paid"], []], ["a"])
