"""`@workflow` and `@step`."""

import asyncio
import threading
from contextlib import nullcontext, suppress
from dataclasses import dataclass

import pytest
from agent_framework import Content

import twinflow
from tests.agents.crowd import all_at_once
from twinflow import (
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    Retry,
    RunContext,
    WorkflowBuilder,
    WorkflowEvent,
    WorkflowException,
    WorkflowExecutor,
    current_step_key,
    get_run_context,
    step,
    workflow,
)
from twinflow._python.functional import pausing
from twinflow.testing import capture_spans

either_way = pytest.mark.parametrize("stream", [False, True], ids=["awaited", "streamed"])


@dataclass
class Draft:
    text: str


@pytest.fixture
def ran():
    return []


@pytest.fixture
def write(ran):
    @step
    async def write(topic: str) -> Draft:
        ran.append(topic)
        await asyncio.sleep(0)
        return Draft(f"on {topic}")

    return write


@pytest.fixture(params=["memory", "restarts"])
def built(request, tmp_path):
    """Gives the workflow for the next call. With restarts, that is a new one on the same files."""
    kept = {}

    def built(definition):
        if request.param == "restarts":
            return definition.build(checkpoint_storage=FileCheckpointStorage(tmp_path))
        return kept.setdefault(definition, definition.build())

    return built


async def go(runnable, stream=False, **arguments):
    running = runnable.run(stream=stream, **arguments)
    return await (running.get_final_response() if stream else running)


def asked(result):
    return {event.request_id: event.data for event in result.get_request_info_events()}


def story(events):
    return [(event.type, event.executor_id or (event.state and event.state.value)) for event in events]


async def test_events_are_upstreams_and_a_replayed_step_is_bypassed(write, ran):
    @workflow
    async def essay(topic: str, ctx: RunContext) -> str:
        draft = await write(topic)
        return f"{draft.text}: {await ctx.request_info(draft, str)}"

    flow = essay.build()
    assert story([event async for event in flow.run("tea", stream=True)]) == [
        ("started", None),
        ("status", "IN_PROGRESS"),
        ("executor_invoked", "write"),
        ("executor_completed", "write"),
        ("request_info", None),
        ("status", "IN_PROGRESS_PENDING_REQUESTS"),
        ("status", "IDLE_WITH_PENDING_REQUESTS"),
    ]
    result = await flow.run(responses={"auto::0": "good"})
    assert story(result) == [("executor_bypassed", "write"), ("output", "essay")]
    assert ([event.data for event in result], ran) == ([Draft("on tea"), "on tea: good"], ["tea"])


async def test_a_stream_shows_a_step_while_the_function_runs(write):
    seen = asyncio.Event()

    @workflow
    async def slow(topic: str, ctx) -> None:
        await write(topic)
        await ctx.add_event(WorkflowEvent("progress", ctx.is_streaming()))
        await seen.wait()

    async for event in slow.run("tea", stream=True):
        if event.type == "progress" and event.data:
            seen.set()
    assert seen.is_set()


@either_way
@pytest.mark.parametrize("repeats", [False, True])
async def test_earlier_answers_are_remembered_and_may_be_repeated(built, stream, repeats):
    @workflow
    async def form(_: str, ctx: RunContext) -> list:
        ctx.set_state("seen", [*ctx.get_state("seen", []), "pass"])
        return [await ctx.request_info("name", str), await ctx.request_info("draft", Draft), len(ctx.get_state("seen"))]

    assert asked(await go(built(form), stream, message="go")) == {"auto::0": "name"}
    assert asked(await go(built(form), stream, responses={"auto::0": "Ann"})) == {"auto::1": "draft"}
    responses = ({"auto::0": "Ann"} if repeats else {}) | {"auto::1": {"text": "hi"}}
    assert (await go(built(form), stream, responses=responses)).get_outputs() == [["Ann", Draft("hi"), 3]]


async def with_task_group(*branches):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(branch) for branch in branches]
    return [task.result() for task in tasks]


async def with_exceptions(*branches):
    return await asyncio.gather(*branches, return_exceptions=True)


@pytest.mark.parametrize("together", [asyncio.gather, with_task_group, with_exceptions])
async def test_concurrent_requests_come_together_and_each_gets_its_own_answer(built, together, ran):
    @step
    async def prepare(name: str) -> None:
        ran.append(name)
        if name == "a":  # So b asks first, and in a replay second.
            await b_is_ready.wait()

    b_is_ready = asyncio.Event()

    async def branch(name):
        await prepare(name)
        b_is_ready.set()
        return name, await get_run_context().request_info("approve?", str)

    @workflow
    async def both(_: str) -> list:
        results = await together(branch("a"), branch("b"))
        ran.append("after")
        return results

    assert list(asked(await built(both).run("go"))) == ["auto::0", "auto::1"]
    assert list(asked(await built(both).run(responses={"auto::0": "for b"}))) == ["auto::1"]
    result = await built(both).run(responses={"auto::1": "for a"})
    assert (result.get_outputs(), ran) == ([[("a", "for a"), ("b", "for b")]], ["a", "b", "after"])


@pytest.mark.parametrize("together", [asyncio.gather, with_task_group, with_exceptions])
async def test_a_request_that_holds_a_lock_lets_go_of_it(together, monkeypatch, ran):
    monkeypatch.setattr(pausing, "PATIENCE_SECONDS", 0.01)
    lock = asyncio.Lock()

    @step
    async def review(name: str, ctx: RunContext) -> str:
        async with lock:
            return name if name == "c" else await ctx.request_info(name, str, request_id=name)

    @workflow
    async def all_three(_: str) -> list:
        results = await together(*map(review, "abc"))
        ran.append(results)
        return results

    flow = all_three.build()
    assert (list(asked(await flow.run("go"))), ran) == (["a", "b"], [])
    assert (await flow.run(responses={"a": "1", "b": "2"})).get_outputs() == [["1", "2", "c"]]


@pytest.mark.parametrize("together", [asyncio.gather, with_task_group, with_exceptions])
@pytest.mark.parametrize("patience", [0, 60])
async def test_branches_that_work_in_no_step_reach_their_requests(together, patience, monkeypatch, ran):
    monkeypatch.setattr(pausing, "PATIENCE_SECONDS", patience)

    async def branch(number):
        for _ in range(100 * number):
            await asyncio.sleep(0)
        return number if number == 3 else await asyncio.wait_for(get_run_context().request_info(number, int), 60)

    async def pair(*numbers):
        return await together(*map(branch, numbers))

    @workflow
    async def four(_: str) -> list:
        ran.append(await together(pair(0, 1), pair(2, 3)))
        return ran

    questions = asked(await four.run("go"))
    assert (list(questions.values()), ran, asyncio.get_running_loop().get_task_factory()) == ([0, 1, 2], [], None)
    assert (await four.run(responses=questions)).get_outputs() == [[[[0, 1], [2, 3]]]]


async def test_a_branch_that_waits_for_the_answer_does_not_hold_up_the_pause(monkeypatch):
    monkeypatch.setattr(pausing, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(pausing, "LAST_SECONDS", 0)

    @workflow
    async def relay(_: str, ctx: RunContext) -> int:
        answers = asyncio.Queue()

        async def ask():
            answers.put_nowait(await ctx.request_info("n", int))

        return (await asyncio.gather(ask(), answers.get()))[1]

    await relay.run("go")
    assert (await relay.run(responses={"auto::0": 2})).get_outputs() == [2]


async def test_a_request_that_the_function_gives_up_is_never_made(write):
    @step
    async def give_up() -> None:
        asking = asyncio.create_task(get_run_context().request_info("n", int))
        await asyncio.sleep(0)
        asking.cancel()

    @workflow
    async def hasty(topic: str) -> str:
        await give_up()
        return (await write(topic)).text

    result = await hasty.run("tea")
    assert (result.get_outputs(), asked(result)) == (["on tea"], {})


async def test_the_first_answer_may_win_a_race(built):
    @workflow
    async def race(_: str, ctx: RunContext) -> str:
        tasks = [asyncio.create_task(ctx.request_info(name, str, request_id=name)) for name in "ab"]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()

    await built(race).run("go")
    result = await built(race).run(responses={"b": "first"})
    assert (result.get_outputs(), result.outcome) == (["first"], "completed")


async def test_one_id_may_be_asked_again_in_a_loop(built, write, ran):
    @workflow
    async def until_liked(topic: str, ctx: RunContext) -> int:
        while not await ctx.request_info(await write(topic), bool, request_id="like"):
            pass
        return len(ran)

    await built(until_liked).run("tea")
    await built(until_liked).run(responses={"like": False})
    assert (await built(until_liked).run(responses={"like": True})).get_outputs() == [2]


@either_way
async def test_after_a_failure_finished_steps_and_their_state_are_kept(built, stream, ran):
    failures = [ConnectionError()]

    @step
    async def charge(ctx: RunContext) -> None:
        ran.append(current_step_key())
        ctx.set_state("receipt", "R1")

    @step
    async def ship() -> None:
        if failures:
            raise failures.pop()

    @workflow
    async def order(_: str, ctx: RunContext) -> str:
        await charge()
        await ship()
        return ctx.get_state("receipt")

    with pytest.raises(ConnectionError):
        await go(built(order).session("s"), stream, message="go")
    assert ((await built(order).session("s").resume()).get_outputs(), len(ran)) == (["R1"], 1)


async def test_a_caught_error_is_met_again_by_a_replay(built, ran):
    @step
    async def charge() -> str:
        ran.append("tried")
        raise ConnectionError("down")

    @workflow
    async def order(_: str, ctx: RunContext) -> str:
        try:
            return await charge()
        except ConnectionError as error:
            return f"{error}: {await ctx.request_info('pay by hand', str)}"

    await built(order).run("go")
    assert ((await built(order).run(responses={"auto::0": "done"})).get_outputs(), ran) == (["down: done"], ["tried"])


async def test_a_policy_retries_the_function_and_not_its_steps(write, ran):
    @workflow
    async def flaky(topic: str) -> str:
        draft = await write(topic)
        ran.append("attempt")
        return draft.text if ran.count("attempt") > 1 else {}["down"]

    assert (await flaky.build(retry=Retry(attempts=2, delay=0)).run("tea")).get_outputs() == ["on tea"]
    assert ran == ["tea", "attempt", "attempt"]


async def test_a_replay_gets_copies_and_inner_steps_are_not_mixed_up_with_outer_ones(built, ran):
    @step
    async def number() -> list:
        ran.append(len(ran))
        return ran[-1:]

    @step
    async def outer() -> list:
        return await number()

    @workflow
    async def numbers(given: list, ctx: RunContext) -> list:
        results = [await outer(), await number(), given]
        for each in results:
            each.append("x")
        await ctx.request_info("go on?", bool)
        return results

    await built(numbers).run([7])
    assert (await built(numbers).run(responses={"auto::0": True})).get_outputs() == [[[0, "x"], [1, "x"], [7, "x"]]]


async def test_each_step_has_a_checkpoint_to_go_back_to(write, ran):
    @workflow
    async def two(topic: str) -> str:
        return (await write((await write(topic)).text)).text

    flow = two.build(checkpoint_storage=(store := InMemoryCheckpointStorage()))
    await flow.run("tea")
    first, _, last = await store.list_checkpoints(workflow_name="two")
    assert ((await flow.run(checkpoint_id=last.checkpoint_id)).get_outputs(), len(ran)) == (["on on tea"], 2)
    assert (await flow.run(checkpoint_id=first.checkpoint_id)).get_outputs() == ["on on tea"]
    assert ran == ["tea", "on tea", "on tea"]


async def test_many_concurrent_steps_are_saved_and_not_run_again(write, ran, tmp_path):
    failures = [ConnectionError()]

    @workflow
    async def many(count: int) -> int:
        drafts = await asyncio.gather(*(write(str(number)) for number in range(count)))
        if failures:
            raise failures.pop()
        return len({draft.text for draft in drafts})

    def session():
        return many.build(checkpoint_storage=twinflow.SqliteCheckpointStorage(tmp_path / "db")).session("s")

    with pytest.raises(ConnectionError):
        await session().run(80)
    assert ((await session().resume()).get_outputs(), len(ran)) == ([80], 80)


@pytest.mark.parametrize("allowed", [False, True])
async def test_changed_code_is_refused_unless_allowed(allowed):
    @workflow(name="w")
    async def before(_: str, ctx: RunContext) -> int:
        return await ctx.request_info("n", int) + 1

    @workflow(name="w")
    async def after(_: str, ctx: RunContext) -> int:
        return await ctx.request_info("n", int) - 1

    await before.build(checkpoint_storage=(store := InMemoryCheckpointStorage())).run("go")
    running = after.build(checkpoint_storage=store, allow_changed_graph=allowed).run(responses={"auto::0": 5})
    if allowed:
        assert (await running).get_outputs() == [4]
    else:
        with pytest.raises(ValueError, match="has changed"):
            await running
        assert (await before.build(checkpoint_storage=store).run(responses={"auto::0": 5})).get_outputs() == [6]


@pytest.mark.parametrize(
    ("replay_key", "refusal"),
    [(None, "Give the step a replay_key"), (lambda _: "same", "duplicate"), (lambda _: "", "non-empty")],
)
async def test_calls_that_a_replay_could_mix_up_are_refused(replay_key, refusal):
    @step(replay_key=replay_key)
    async def use(client: object) -> None: ...

    @workflow
    async def both(_: str) -> None:
        await asyncio.gather(use(threading.Lock()), use(threading.Lock()))

    with pytest.raises(ValueError, match=refusal):
        await both.run("go")


async def test_mistakes_are_named():
    with pytest.raises(TypeError, match="async"):
        step(lambda: None)

    async def two(a, b): ...

    with pytest.raises(ValueError, match="a, b"):
        workflow(two)
    with pytest.raises(ValueError, match="underscore"):
        RunContext("test").set_state("_mine", 1)

    @workflow
    async def ask(_: str, ctx: RunContext) -> int:
        return await ctx.request_info("n", int)

    with pytest.raises(ValueError, match="no pending requests"):
        await ask.run(responses={"auto::0": 1})
    first, _ = await ask.run("one"), await ask.run("two")
    with pytest.raises(ValueError, match="several sessions"):
        await ask.run(responses={"auto::0": 1})
    assert (first.outcome, get_run_context()) == ("waiting", None)


async def test_a_step_gets_the_context_wherever_it_declares_it_and_is_a_plain_call_outside():
    @step(name="renamed")
    async def label(run: RunContext, text: str, *, mark: str = "") -> str:
        return f"{run.workflow_name} {run.run_kwargs} {text}{mark}"

    @workflow(description="Labels.")
    async def labels(ctx, text: str) -> list:
        return [await label(text), await label(ctx, text, mark="!"), ctx.session_id]

    result = await labels.run("a", tenant=1)
    assert result.get_outputs() == [["labels {'tenant': 1} a", "labels {'tenant': 1} a!", result.session_id]]
    assert (await label(RunContext("test"), "b"), label.name, labels.description) == ("test {} b", "renamed", "Labels.")


async def test_a_cancelled_request_ends_the_function(built):
    @workflow
    async def two(_: str, ctx: RunContext) -> list:
        return await asyncio.gather(ctx.request_info("a", str), ctx.request_info("b", str))

    await built(two).session("s").run("go")
    assert (await built(two).cancel_pending_requests(["auto::0"])).get_outputs() == []
    assert (await built(two).session("s").info()).requests == []


async def test_a_cancelled_run_leaves_no_task_behind():
    started = asyncio.Event()

    @step
    async def forever() -> None:
        started.set()
        await asyncio.Future()

    @workflow
    async def stuck(_: str) -> None:
        await asyncio.gather(forever(), forever())

    before, task = asyncio.all_tasks(), asyncio.create_task(stuck.run("go"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), asyncio.all_tasks()) == (True, before)


@either_way
async def test_it_nests_in_a_graph_and_keeps_two_messages_apart(stream, write, ran, tmp_path):
    @workflow
    async def essay(topic: str, ctx: RunContext) -> str:
        return f"{topic}: {await ctx.request_info(await write(topic), str)}"

    @twinflow.executor
    async def split(topics: str, ctx: twinflow.WorkflowContext[str]) -> None:
        for topic in topics.split():
            await ctx.send_message(topic)

    def outer():
        host = WorkflowExecutor(essay.build(), "essays", allow_direct_output=True, propagate_request=True)
        builder = WorkflowBuilder(name="o", start_executor=split, checkpoint_storage=FileCheckpointStorage(tmp_path))
        return builder.add_edge(split, host).build()

    questions = asked(await go(outer(), stream, message="tea jam"))
    result = await go(outer(), stream, responses={key: draft.text.upper() for key, draft in questions.items()})
    assert (result.get_outputs(), ran) == (["tea: ON TEA", "jam: ON JAM"], ["tea", "jam"])


@pytest.mark.parametrize("is_sensitive", [False, True])
async def test_each_step_has_a_span_below_its_caller(write, is_sensitive):
    @step
    async def outer(topic: str) -> None:
        await write(topic)
        raise KeyError("secret")

    @workflow
    async def essay(topic: str) -> None:
        await outer(topic)

    with capture_spans(enable_sensitive_data=is_sensitive) as capture, pytest.raises(KeyError):
        await essay.run("tea")
    spans = {span.name: span for span in capture.spans}
    assert spans["step write"].parent_id == spans["step outer"].span_id
    assert spans["step outer"].parent_id == spans["executor.process essay"].span_id
    assert spans["step outer"].attributes["error.type"] == "KeyError"
    assert ("secret" in repr(spans["step outer"]), "on tea" in repr(spans["step write"])) == (is_sensitive,) * 2


@either_way
@pytest.mark.parametrize("way", ["responses", "approval", "result"])
async def test_as_an_agent_its_requests_are_approvals(stream, way, write):
    @workflow
    async def essay(topic: str, ctx: RunContext) -> str:
        return f"{topic} {await ctx.request_info(await write(topic), bool)}"

    agent = essay.as_agent()
    [request] = (await go(agent, stream, messages="tea")).user_input_requests
    assert request.function_call.arguments == {"request_id": "auto::0", "data": {"text": "on tea"}}
    assert (agent.name, agent.pending_requests["auto::0"].data) == ("essay", Draft("on tea"))
    answer = {
        "responses": {"responses": {request.id: True}},
        "approval": {"messages": request.to_function_approval_response(True)},
        "result": {"messages": Content.from_function_result(request.id, result=True)},
    }
    assert ((await go(agent, stream, **answer[way])).text, agent.pending_requests) == ("tea True", {})


async def test_its_agent_is_a_step_of_a_graph(tmp_path):
    @workflow
    async def ask(messages: list, ctx: RunContext) -> str:
        return f"{messages[-1].text} {await ctx.request_info('n?', int)}"

    def outer():
        store = FileCheckpointStorage(tmp_path)
        return WorkflowBuilder(name="o", start_executor=ask.build().as_agent(), checkpoint_storage=store).build()

    [(key, call)] = asked(await outer().run("got")).items()
    result = await outer().run(responses={key: Content.from_function_result(call.call_id, result=3)})
    assert result.get_outputs()[0].text == "got 3"


@pytest.mark.load
async def test_a_thousand_sessions_at_once(write, ran):
    @workflow
    async def essay(topic: str, ctx: RunContext) -> str:
        return f"{(await write(topic)).text} {await ctx.request_info(topic, int)}"

    flow = essay.build()

    async def one(number):
        session = flow.session((await go(flow, number % 2, message=str(number))).session_id)
        return (await go(session, number % 2, responses={"auto::0": number})).get_outputs()

    assert await all_at_once(map(one, range(1000))) == [[f"on {n} {n}"] for n in range(1000)]
    assert len(ran) == 1000


@pytest.mark.parametrize("limit", [600, 0])
async def test_the_pause_waits_for_a_long_call_that_is_in_no_step_up_to_its_limit(limit, monkeypatch, caplog):
    monkeypatch.setattr(pausing, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(pausing, "LAST_SECONDS", 0)
    monkeypatch.setattr(pausing, "LONG_CALL_SECONDS", limit)

    @workflow
    async def slow(_: str, ctx: RunContext) -> list:
        async def call_then_ask():
            reply = asyncio.get_running_loop().create_future()
            if limit:
                asyncio.get_running_loop().call_later(0.02, reply.set_result, "late")
            return await ctx.request_info(await asyncio.wait_for(reply, 600), str)

        return await asyncio.gather(ctx.request_info("early", str), call_then_ask())

    assert list(asked(await slow.run("go")).values()) == (["early", "late"] if limit else ["early"])
    assert ("A branch was cancelled" in caplog.text) == (not limit)


@pytest.mark.parametrize("trouble", [TimeoutError, ConnectionError])
@pytest.mark.parametrize("pauses", [True, False], ids=["request", "failure"])
async def test_a_replay_takes_the_fallback_that_a_timeout_led_to(built, trouble, pauses, ran):
    @step
    async def fetch() -> str:
        ran.append("fetch")
        if ran.count("fetch") == 1 and trouble is TimeoutError:
            await asyncio.Future()
        if ran.count("fetch") == 1:
            raise trouble
        return "fresh"

    @step
    async def file(text: str) -> str:
        ran.append(text)
        return text

    @workflow
    async def report(_: str, ctx: RunContext) -> str:
        try:
            # A timeout of 0 on the step's own task leaves nothing to the clock.
            if trouble is TimeoutError:
                async with asyncio.timeout(0):
                    text = await fetch()
            else:
                text = await asyncio.wait_for(fetch(), 600)
        except trouble:
            text = "cached"
        await file(text)
        if failures:
            raise failures.pop()
        return text + (await ctx.request_info(text, str, request_id="r") if pauses else "!")

    failures = [] if pauses else [LookupError()]
    with nullcontext() if pauses else pytest.raises(LookupError):
        await built(report).session("s").run("go")
    result = await built(report).session("s").run(**{"responses": {"r": "!"}} if pauses else {"message": "go"})
    assert (result.get_outputs(), ran) == (["cached!"], ["fetch", "cached"])


async def test_a_timeout_that_fails_the_function_gives_the_step_another_chance(built, ran):
    @step
    async def fetch() -> str:
        ran.append("fetch")
        return await asyncio.Future() if len(ran) == 1 else "fresh"

    @workflow
    async def report(_: str) -> str:
        async with asyncio.timeout(600 if ran else 0):
            return await fetch()

    with pytest.raises(TimeoutError):
        await built(report).session("s").run("go")
    assert (await built(report).session("s").run("go")).get_outputs() == ["fresh"]


async def test_a_replay_that_does_not_cancel_the_same_step_is_refused(monkeypatch, ran):
    monkeypatch.setattr("twinflow._local.caught.SLACK_SECONDS", 0)

    @step
    async def fetch() -> None:
        ran.append("fetch")
        await asyncio.Future()

    @workflow
    async def report(_: str, ctx: RunContext) -> str:
        with suppress(TimeoutError):
            async with asyncio.timeout(None if ran else 0):
                await fetch()
        return await ctx.request_info("cached", str, request_id="r")

    await (flow := report.build()).run("go")
    with pytest.raises(WorkflowException, match="cancelled the step 'fetch' before"):
        await flow.run(responses={"r": "ok"})
