"""What a caller leaves behind when it goes away is neither lost, nor done twice, nor given to another."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.local.test_apart import asking, data_of, requests_of
from tests.local.test_fields import Client, Holder, build, shown
from twinflow import (
    AlreadyAnsweredError,
    Executor,
    InMemoryCheckpointStorage,
    Retry,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowException,
    dotnet,
    executor,
    handler,
    response_handler,
)
from twinflow._local import cache

Execution = dotnet.InProcessExecution


async def test_a_step_whose_thread_outlives_its_run_is_not_repeated_by_another_replica():
    paid, has_begun, go_on, store = [], threading.Event(), threading.Event(), InMemoryCheckpointStorage()

    def pay(cents):
        has_begun.set()
        go_on.wait()
        paid.append(cents)
        return "receipt"

    @executor
    async def till(cents: int, ctx: WorkflowContext[None, str]) -> None:
        await ctx.yield_output(await ctx.step("pay", pay, cents))

    running = asyncio.create_task(build(till, store).session("s").run(5))
    await asyncio.to_thread(has_begun.wait)
    running.cancel()
    await asyncio.wait([running])
    repeating = asyncio.create_task(build(till, store).session("s").run(5))
    await asyncio.sleep(0.01)
    go_on.set()
    assert ((await repeating).get_outputs(), paid) == (["receipt"], [5])


async def test_a_step_that_outlives_its_time_out_is_recorded_before_its_event_loop_ends():
    paid, has_begun, go_on, store = [], threading.Event(), threading.Event(), InMemoryCheckpointStorage()

    def pay():
        has_begun.set()
        go_on.wait()
        paid.append(5)

    @executor
    async def till(cents: int, ctx: WorkflowContext) -> None:
        await ctx.step("pay", pay)

    async def give_up():
        running = asyncio.create_task(build(till, store).session("s").run(5))
        await asyncio.to_thread(has_begun.wait)
        running.cancel()
        await asyncio.wait([running])
        threading.Timer(0.02, go_on.set).start()

    await asyncio.to_thread(asyncio.run, give_up())
    await build(till, store).session("s").resume()
    assert paid == [5]


def test_a_step_that_was_still_waiting_for_a_thread_never_begins_once_its_run_is_cancelled():
    paid, go_on = [], threading.Event()

    @executor
    async def till(cents: int, ctx: WorkflowContext) -> None:
        await ctx.step("pay", paid.append, cents)

    async def give_up():
        (loop := asyncio.get_running_loop()).set_default_executor(ThreadPoolExecutor(1))
        loop.run_in_executor(None, go_on.wait)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(build(till).session("s").run(5), 0.01)
        go_on.set()

    asyncio.run(give_up())
    assert paid == []


@pytest.mark.parametrize("what", ["step", "deadline"])
async def test_another_call_never_undoes_a_failed_answer_that_has_paid_or_that_beat_a_deadline(what):
    paid, outages = [], [OSError("mail"), OSError("mail")]

    class Approver(Executor):
        @handler
        async def ask(self, word: str, ctx: WorkflowContext) -> None:
            deadline = {"timeout": 3600, "default": False} if what == "deadline" else {}
            await ctx.request_info(word, bool, request_id=word, **deadline)

        @response_handler
        async def take(self, word: str, approved: bool, ctx: WorkflowContext[None, bool]) -> None:
            if what == "step":
                await ctx.step("pay", paid.append, word)
            if outages:
                raise outages.pop()
            await ctx.yield_output(approved)

    session = build(Approver("approver")).session("s")
    await session.run("a")
    for call in {"responses": {"a": True}}, {"message": "b"}:
        with pytest.raises(OSError, match="mail"):
            await session.run(**call)
    assert ((await session.resume()).get_outputs(), paid) == ([True], ["a"] if what == "step" else [])


@pytest.mark.parametrize("pays", [False, True])
async def test_a_message_that_keeps_failing_holds_up_an_answer_only_if_it_has_run_a_step(pays):
    @executor
    async def first(word: str, ctx: WorkflowContext[str]) -> None:
        if pays:
            await ctx.step("pay", len, word)
        await ctx.send_message(word)

    def session():
        asker = Holder(lambda self: None, lambda self, word: None, lambda self: "answered")
        return (
            WorkflowBuilder(start_executor=first, checkpoint_storage=store).add_edge(first, asker).build().session("s")
        )

    store = InMemoryCheckpointStorage()
    await session().run("q")
    with pytest.raises(ValueError, match="already pending"):
        await session().run("q")
    if pays:
        with pytest.raises(ValueError, match="earlier call's unfinished work"):
            await session().run(responses={"q": True})
    else:
        assert (await session().run(responses={"q": True})).get_outputs() == ["answered"]


async def test_an_answer_to_a_session_that_does_not_exist_says_so():
    workflow = build(Holder(lambda self: None, None, None), InMemoryCheckpointStorage())
    with pytest.raises(RuntimeError, match="no session 'typo'"):
        await workflow.session("typo").run(responses={"q": True})


async def test_a_default_whose_handler_failed_is_not_replaced_by_a_late_answer():
    class Asker(Executor):
        @handler
        async def ask(self, word: str, ctx: WorkflowContext) -> None:
            await ctx.request_info(word, int, request_id=word, timeout=0.001, default=0)

        @response_handler
        async def take(self, word: str, answer: int, ctx: WorkflowContext) -> None:
            raise OSError(answer)

    workflow = build(Asker("asker"))
    await workflow.run("q")
    await asyncio.sleep(0.01)
    assert [result.outcome for result in await workflow.sweep()] == ["failed"]
    with pytest.raises(AlreadyAnsweredError, match="deadline"):
        await workflow.run(responses={"q": 9})


@pytest.mark.parametrize("environment", [Execution.Default, Execution.Lockstep])
async def test_what_was_sent_just_before_the_run_was_disposed_is_kept(environment):
    taken, manager = [], dotnet.CheckpointManager.CreateInMemory()
    async with environment.OpenStreamingAsync(asking(taken), manager, "s") as run:
        for word in "ab":
            await run.TrySendMessageAsync(word)
        for number, request in enumerate(requests_of([event async for event in run.WatchStreamAsync(False)])):
            await run.SendResponseAsync(request.CreateResponse(number))
        await run.TrySendMessageAsync("c")
    resumed = await Execution.ResumeSessionAsync(asking(taken), "s", manager)
    assert (taken, [request.Data for request in requests_of(resumed.NewEvents)]) == ([0, 1], ["c"])


@pytest.mark.parametrize("reads", [False, True])
async def test_a_session_owes_the_outputs_that_its_disposed_run_never_showed(reads):
    def shouting():
        shout = dotnet.BindAsExecutor(str.upper, "shout", messageType=str, resultType=str)
        return dotnet.WorkflowBuilder(shout).WithOutputFrom(shout).Build()

    manager, seen = dotnet.CheckpointManager.CreateInMemory(), []
    async with Execution.RunStreamingAsync(shouting(), "hi", manager, "s") as run:
        while await run.GetStatusAsync() is dotnet.RunStatus.Running:  # noqa: ASYNC110
            await asyncio.sleep(0)
        if reads:
            seen += [event async for event in run.WatchStreamAsync()]
    seen += (await Execution.ResumeSessionAsync(shouting(), "s", manager)).NewEvents
    assert data_of(seen) == ["HI"]


async def test_a_stream_that_times_out_while_it_waits_for_its_turn_changes_nothing():
    heard, go_on, manager = [], asyncio.Event(), dotnet.CheckpointManager.CreateInMemory()

    async def listen(word: str, context):
        heard.append(word)
        await go_on.wait()

    workflow = dotnet.WorkflowBuilder(dotnet.BindAsExecutor(listen, "listen")).Build()
    async with Execution.RunStreamingAsync(workflow, "first", manager, "s") as first:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01), Execution.RunStreamingAsync(workflow, "second", manager, "s") as second:
                await second.RunToCompletionAsync()
        go_on.set()
        await first.RunToCompletionAsync()
    await Execution.ResumeSessionAsync(workflow, "s", manager)
    assert heard == ["first"]


async def test_resuming_a_session_that_the_store_lacks_is_refused():
    with pytest.raises(dotnet.InvalidOperationException, match="no session 'typo'"):
        await Execution.ResumeSessionAsync(asking([]), "typo", dotnet.CheckpointManager.CreateInMemory())


@pytest.mark.parametrize("store", [None, InMemoryCheckpointStorage()])
async def test_the_next_sweep_returns_what_a_cancelled_one_had_finished(store):
    quick_is_done, may_finish = asyncio.Event(), []

    class Asker(Executor):
        @handler
        async def ask(self, word: str, ctx: WorkflowContext) -> None:
            await ctx.request_info(word, int, timeout=0.001, default=3)

        @response_handler
        async def take(self, word: str, answer: int, ctx: WorkflowContext[None, str]) -> None:
            while word == "slow" and not may_finish:
                if (await workflow.session("quick").info()).status == "completed":
                    quick_is_done.set()
                await asyncio.sleep(0.001)
            await ctx.yield_output(word)

    workflow = build(Asker("asker"), store)
    for word in "quick", "slow":
        await workflow.session(word).run(word)
    await asyncio.sleep(0.01)
    sweeping = asyncio.create_task(workflow.sweep())
    await quick_is_done.wait()
    sweeping.cancel()
    await asyncio.wait([sweeping])
    may_finish.append(True)
    workflow = workflow if store is None else build(Asker("asker"), store)
    assert sorted(result.get_outputs() for result in await workflow.sweep()) == [["quick"], ["slow"]]
    assert await workflow.sweep() == []


def counter(store, outages=()):
    @executor
    async def count(number: int, ctx: WorkflowContext[int, int]) -> None:
        if number in outages:
            raise OSError(number)
        await ctx.yield_output(number)
        if number % 10 < 2:
            await ctx.send_message(number + 1)

    return WorkflowBuilder(start_executor=count, checkpoint_storage=store).add_edge(count, count).build().session("s")


async def first_output(stream):
    async for event in stream:
        if event.type == "output":
            return event.data
    return None


async def test_a_stream_that_was_left_never_reads_on_into_another_calls_work():
    session = counter(InMemoryCheckpointStorage(), outages=[11])
    stream = session.run(0, stream=True)
    assert await first_output(stream) == 0
    with pytest.raises(OSError, match="11"):
        await session.run(10)
    with pytest.raises(WorkflowException, match="another call has gone on"):
        await first_output(stream)


@pytest.mark.parametrize("store", [None, InMemoryCheckpointStorage()])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_stream_whose_event_loop_was_closed_lets_go_of_its_session(store):
    session, loop = counter(store), asyncio.new_event_loop()
    stream = session.run(0, stream=True)
    loop.run_until_complete(first_output(stream))
    loop.close()
    assert asyncio.run(session.resume()).get_outputs() == [1, 2]


@pytest.mark.parametrize("how", ["close", "evict"])
async def test_run_arguments_that_cannot_be_saved_outlast_the_sessions_memory(how, monkeypatch):
    class Tools(Holder):
        @response_handler
        async def give(self, word: str, answer: bool, ctx: WorkflowContext[None, list]) -> None:
            await ctx.yield_output(ctx.get_runtime_tools())

    monkeypatch.setattr(cache, "MAX_CACHED", 0 if how == "evict" else 10)
    workflow = build(Tools(lambda self: None, lambda self, word: None, None), InMemoryCheckpointStorage())
    async with workflow.session("s") as session:
        await session.run("q", tools=[len])
    assert await shown(workflow, "q") == [len]


async def test_only_so_many_sessions_stay_in_memory_for_a_field_that_cannot_be_saved(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHED", 0)
    monkeypatch.setattr(cache, "MAX_KEPT", 1)
    holder = Holder(lambda s: None, lambda s, word: setattr(s, "client", Client()), lambda s: hasattr(s, "client"))
    workflow = build(holder, InMemoryCheckpointStorage())
    for word in "ab":
        await workflow.run(word)
    assert await shown(workflow, "b") is True
    dropped = await workflow.run(responses={"a": True})
    assert (dropped.get_outputs(), "'client'" in dropped.get_warnings()[0]) == ([False], True)


async def test_a_failed_attempts_change_to_a_message_is_undone_though_part_of_it_cannot_be_copied():
    outages = [OSError()]

    @executor
    async def add(job: dict, ctx: WorkflowContext) -> None:
        job["count"] += 1
        if outages:
            raise outages.pop()
        job["client"].words.append(job["count"])

    workflow = WorkflowBuilder(start_executor=add).with_policy(retry=Retry(2, delay=0)).build()
    await workflow.run({"count": 0, "client": (client := Client())})
    assert client.words == [1]


async def test_an_equal_answer_is_a_repeat_whatever_the_order_of_its_parts():
    outages = [OSError()]

    class Asker(Executor):
        @handler
        async def ask(self, word: str, ctx: WorkflowContext) -> None:
            await ctx.request_info(word, dict, request_id=word)

        @response_handler
        async def take(self, word: str, answer: dict, ctx: WorkflowContext[str]) -> None:
            await ctx.send_message(word)

    @executor
    async def end(word: str, ctx: WorkflowContext[None, str]) -> None:
        if outages:
            raise outages.pop()
        await ctx.yield_output(word)

    workflow = WorkflowBuilder(start_executor=(asker := Asker("asker"))).add_edge(asker, end).build()
    await workflow.run("q")
    with pytest.raises(OSError):  # noqa: PT011
        await workflow.run(responses={"q": {"a": 1, 2: {3, 11.0, 19}}})
    assert (await workflow.run(responses={"q": {2: {19, 11.0, 3}, "a": 1}})).get_outputs() == ["q"]


def test_a_session_id_that_is_no_text_is_refused_by_name():
    with pytest.raises(ValueError, match="surrogate"):
        build(Holder(lambda self: None, None, None)).session("\ud800")
