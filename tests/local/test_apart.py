"""Sessions stay apart when work outlives its run, ids are used again, and callers overlap."""

import asyncio
import threading
from functools import cache, lru_cache
from types import SimpleNamespace
from typing import Any

import pytest

from tests.local.test_fields import Holder, build, shown
from twinflow import (
    AlreadyAnsweredError,
    Executor,
    FunctionExecutor,
    InMemoryCheckpointStorage,
    Retry,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    dotnet,
    executor,
    handler,
    response_handler,
)
from twinflow.checkpoints import ChangedGraphError

Execution = dotnet.InProcessExecution


class Profiles(Executor):
    def __init__(self, go_on):
        super().__init__("profiles")
        self.go_on, self.profile, self.papers, self.rate = go_on, None, [], 1
        self.fetcher, self.terms = self.fetch, []

    def fetch(self, name):
        self.go_on.wait()
        self.profile = name
        self.papers.append(name)

    @handler
    async def greet(self, name: str, ctx: WorkflowContext[None, Any]) -> None:
        await ctx.yield_output((self.profile, self.papers + self.terms, self.rate))
        await ctx.yield_output(asyncio.get_running_loop().run_in_executor(None, self.fetcher, name))


@pytest.mark.parametrize("sets_before", [False, True])
async def test_what_the_first_sessions_background_work_writes_reaches_no_other_session(sets_before):
    go_on = threading.Event()
    workflow = build(profiles := Profiles(go_on))
    _, fetching = (await workflow.run("ann")).get_outputs()
    if sets_before:
        profiles.rate = 2
    go_on.set()
    await fetching
    profiles.rate = 2
    profiles.terms.append("terms")
    seen, fetching = (await workflow.run("bob")).get_outputs()
    await fetching
    assert seen == (None, ["terms"], 2)


async def test_editing_an_output_of_the_first_session_changes_no_other():
    workflow = build(Holder(lambda self: setattr(self, "page", {}), lambda self, word: None, lambda self: self.page))
    await workflow.run("ann")
    (await shown(workflow, "ann"))["user"] = "ann"
    await workflow.run("bob")
    assert await shown(workflow, "bob") == {}


async def test_the_caller_may_set_a_field_to_what_the_first_session_left_in_it():
    workflow = build(gate := Gate("gate"))
    await workflow.run("admin")
    assert gate.is_open
    gate.is_open = True
    await workflow.run("peek")
    assert PEEKED.pop() is True


async def test_the_instance_shows_the_first_session_as_it_runs_and_passes_on_what_the_caller_sets():
    def set_up(self):
        self.words, self.blocked, self.rate = [], set(), 1

    def act(self, word):
        self.words.append(word)
        during.append(list(holder.words))

    during, holder = [], Holder(set_up, act, lambda self: (self.words, self.blocked, self.rate))
    workflow, words = build(holder), holder.words
    await workflow.session("first").run("a")
    holder.rate = 2
    holder.blocked.add("eve")
    await workflow.session("first").run("b")
    holder.blocked.add("mallory")
    await workflow.run("c")
    assert (during[:2], words, holder.words) == ([["a"], ["a", "b"]], ["a", "b"], ["a", "b"])
    assert await shown(workflow, "c") == (["c"], {"eve", "mallory"}, 2)
    assert await shown(workflow, "a") == (["a", "b"], {"eve", "mallory"}, 2)


PEEKED = []


class Gate(Executor):
    is_open = False

    def allows(self, name):
        return self.is_open

    @handler
    async def check(self, name: str, ctx: WorkflowContext[str]) -> None:
        if name == "peek":
            PEEKED.append(self.is_open)
        self.is_open = name == "admin"
        await ctx.send_message(name)


@executor
async def enter(name: str, ctx: WorkflowContext[None, str]) -> None:
    await ctx.yield_output(name)


def is_gate_open():
    return any(GATE.is_open for _ in "x")


GATE = None
CONDITIONS = {
    "method": lambda gate: gate.allows,
    "closure": lambda gate: lambda name: gate.is_open,
    "default": lambda gate: lambda name, own=gate: own.is_open,
    "global": lambda gate: lambda name: GATE.is_open and len(name),
    "helper": lambda gate: lambda name: is_gate_open(),
}


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
async def test_a_condition_looks_at_its_own_sessions_executor(condition, monkeypatch):
    monkeypatch.setitem(globals(), "GATE", gate := Gate("gate"))
    workflow = WorkflowBuilder(start_executor=gate).add_edge(gate, enter, condition(gate)).build()
    outputs = [(await workflow.run(name)).get_outputs() for name in ("admin", "guest", "admin")]
    assert outputs == [["admin"], [], ["admin"]]


@pytest.mark.parametrize("store", [None, InMemoryCheckpointStorage()])
async def test_an_executor_that_holds_another_sees_its_own_sessions(store):
    class Report(Executor):
        def __init__(self, gate):
            super().__init__("report")
            self.gate, self.allows = gate, gate.allows

        @handler
        async def tell(self, name: str, ctx: WorkflowContext[None, Any]) -> None:
            await ctx.yield_output((self.gate.is_open, self.allows(name)))

    gate = Gate("gate")
    workflow = WorkflowBuilder(start_executor=gate, checkpoint_storage=store).add_edge(gate, Report(gate)).build()
    outputs = [(await workflow.run(name)).get_outputs() for name in ("admin", "guest", "admin")]
    assert outputs == [[(True, True)], [(False, False)], [(True, True)]]


class Table:
    def __init__(self):
        self.rows = []

    def append(self, row):
        self.rows.append(row)

    def __iter__(self):
        return iter(self.rows)


@pytest.mark.parametrize("way", ["attribute", "getter", "cached", "bounded", "registry"])
async def test_what_the_constructor_finds_by_name_is_shared(way):
    application, rows, registry = SimpleNamespace(state=SimpleNamespace(rows=[])), [], {"rows": Table()}
    find = {
        "attribute": lambda: application.state.rows,
        "getter": lambda: rows,
        "cached": cache(list),
        "bounded": lru_cache(list),
        "registry": lambda: registry["rows"],
    }[way]

    class Writer(Executor):
        def __init__(self):
            super().__init__("writer")
            self.rows = find()

        @handler
        async def write(self, row: str, ctx: WorkflowContext) -> None:
            self.rows.append(row)

    workflow = build(Writer())
    for row in "abc":
        await workflow.run(row)
    assert list(find()) == ["a", "b", "c"]


async def test_nothing_unsaved_of_an_ended_session_passes_to_the_next_of_that_id():
    def log_in(self, name):
        self.user = getattr(self, "user", lambda: name)

    store = InMemoryCheckpointStorage()
    one, two = (build(Holder(lambda self: None, log_in, lambda self: hasattr(self, "user")), store) for _ in "12")
    await one.session("s").run("ann", tools=[len])
    await two.session("s").end()
    await two.session("s").run("bob", tools=[min])
    with pytest.raises(ValueError, match="tools="):
        await shown(one, "bob")
    assert (await one.run(responses={"bob": True}, tools=[min])).get_outputs() == [False]


async def test_closing_a_handle_leaves_another_callers_stream_running():
    @executor
    async def echo(word: str, ctx: WorkflowContext[None, str]) -> None:
        await asyncio.sleep(0.01)
        await ctx.yield_output(word)

    async def endpoint(word):
        async with workflow.session("s") as session:
            return [event.data async for event in session.run(word, stream=True) if event.type == "output"]

    workflow = build(echo)
    assert await asyncio.gather(endpoint("a"), endpoint("b")) == [["a"], ["b"]]


async def test_a_sweep_that_is_cut_short_leaves_its_work_to_the_next():
    has_begun = asyncio.Event()

    class Asker(Executor):
        @handler
        async def ask(self, word: str, ctx: WorkflowContext) -> None:
            await ctx.request_info(word, int, timeout=0.001, default=3)

        @response_handler
        async def take(self, word: str, answer: int, ctx: WorkflowContext[None, int]) -> None:
            if not has_begun.is_set():
                has_begun.set()
                await asyncio.Event().wait()
            await ctx.yield_output(answer)

    workflow = build(Asker("asker"))
    await workflow.run("q")
    await asyncio.sleep(0.01)
    sweeping = asyncio.create_task(workflow.sweep())
    await has_begun.wait()
    sweeping.cancel()
    await asyncio.wait([sweeping])
    assert [result.get_outputs() for result in await workflow.sweep()] == [[3]]


async def test_a_failed_turns_change_to_state_is_undone_though_a_sibling_read_it():
    outages = [OSError()]

    async def start(number: int, context):
        await context.QueueStateUpdateAsync("list", [], scopeName="all")
        await context.SendMessageAsync(number)

    async def append(number: int, context):
        (numbers := await context.ReadStateAsync("list", scopeName="all")).append(number)
        await context.QueueStateUpdateAsync("list", numbers, scopeName="all")
        await asyncio.sleep(0.01)
        if outages:
            raise outages.pop()
        await context.YieldOutputAsync(str(numbers))

    async def read(number: int, context):
        await context.ReadStateAsync("list", scopeName="all")

    first = dotnet.BindAsExecutor(start, "start", sentMessageTypes=[int])
    writer = dotnet.BindAsExecutor(append, "append", outputTypes=[str])
    builder = dotnet.WorkflowBuilder(first).AddFanOutEdge(first, [writer, dotnet.BindAsExecutor(read, "read")])
    run = await Execution.RunAsync(builder.WithOutputFrom(writer).WithPolicy(retry=Retry(2, delay=0)).Build(), 1)
    assert data_of(run.NewEvents) == ["[1]"]


def data_of(events):
    return [event.Data for event in events if isinstance(event, dotnet.WorkflowOutputEvent)]


def requests_of(events):
    return [event.Request for event in events if isinstance(event, dotnet.RequestInfoEvent)]


def asking(taken, outages=(), **deadline):
    """A port, and a handler of its answers that fails once for each of `outages`."""

    async def take(answer: int, context):
        await asyncio.sleep(0.02)
        if outages:
            raise outages.pop()
        taken.append(answer)

    port = dotnet.RequestPort.Create(str, int, "ask", **deadline)
    return dotnet.WorkflowBuilder(port).WithName("w").AddEdge(port, dotnet.BindAsExecutor(take, "take")).Build()


async def test_a_run_finishes_what_another_replica_left():
    taken, manager = [], dotnet.CheckpointManager.CreateInMemory()
    stale = await Execution.RunAsync(asking(taken), "q", manager, "s")
    other = await Execution.ResumeSessionAsync(asking(taken, [OSError()]), "s", manager)
    await other.ResumeAsync(requests_of(other.NewEvents)[0].CreateResponse(1))
    await stale.ResumeAsync()
    assert taken == [1]


async def test_a_response_that_arrives_while_another_fails_is_not_lost():
    taken = []
    run = await Execution.OpenStreamingAsync(asking(taken, [OSError()]))
    for word in "ab":
        await run.TrySendMessageAsync(word)
    first, second = requests_of([event async for event in run.WatchStreamAsync(False)])
    await run.SendResponseAsync(first.CreateResponse(1))
    async for event in run.WatchStreamAsync(False):
        if second and isinstance(event, dotnet.ExecutorInvokedEvent) and event.ExecutorId == "take":
            await run.SendResponseAsync(second.CreateResponse(2))
            second = None
    assert taken == [1, 2]


async def test_a_late_response_is_refused_and_the_watch_goes_on_to_the_default():
    taken = []
    run = await Execution.RunStreamingAsync(asking(taken, timeout=0.001, default=7), "q")
    async for event in run.WatchStreamAsync():
        for request in requests_of([event]):
            await asyncio.sleep(0.01)
            with pytest.raises(AlreadyAnsweredError, match="deadline"):
                await run.SendResponseAsync(request.CreateResponse(1))
    assert taken == [7]


async def test_a_replica_notices_that_another_has_failed_further_on_in_the_same_superstep():
    played, outages = [], ["second", "first"]

    def stage(name):
        async def play(word: str, ctx: WorkflowContext[str]) -> None:
            if outages[-1:] == [name]:
                raise OSError(outages.pop())
            played.append(name)
            await ctx.send_message(word)

        return FunctionExecutor(play, id=name)

    def replica():
        first = stage("first")
        inner = WorkflowBuilder(start_executor=first).add_edge(first, stage("second")).build()
        return build(WorkflowExecutor(inner, "inner"), store).session("s")

    store = InMemoryCheckpointStorage()
    one, two = replica(), replica()
    with pytest.raises(OSError, match="first"):
        await one.run("go")
    with pytest.raises(OSError, match="second"):
        await two.resume()
    await one.resume()
    assert played == ["first", "second"]


async def test_a_changed_graph_refuses_an_answer_that_it_would_drop():
    store = InMemoryCheckpointStorage()
    before = build(Holder(lambda self: None, lambda self, word: None, lambda self: "answered"), store)
    await before.run("q")
    after = WorkflowBuilder(name="w", start_executor=Gate("holder"), checkpoint_storage=store, allow_changed_graph=True)
    with pytest.raises(ChangedGraphError, match="no handler"):
        await shown(after.build(), "q")
    assert await shown(before, "q") == "answered"


async def test_a_reader_that_leaves_during_the_last_write_is_not_told_again():
    store, is_writing = InMemoryCheckpointStorage(), asyncio.Event()
    update = store.update

    async def stall_once(change):
        if change.status == "completed" and not is_writing.is_set():
            is_writing.set()
            await asyncio.Event().wait()
        await update(change)

    store.update = stall_once
    async with build(enter, store).session("s").run("ann", stream=True) as stream:
        async for event in stream:
            if event.type == "output":
                await is_writing.wait()
                break
    assert (await build(enter, store).session("s").resume()).get_outputs() == []
