"""Every model call that a turn makes counts, once, wherever the agent or client is held."""

import asyncio
import gc
import inspect
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path

import agent_framework
import pytest
from agent_framework import (
    Agent,
    AgentResponse,
    AgentResponseUpdate,
    BaseAgent,
    BaseChatClient,
    BaseEmbeddingClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    GeneratedEmbeddings,
    Message,
    ResponseStream,
)

import twinflow
from tests.agents.scripted import TOKENS, ScriptedClient, calling, echo, scripted_agent
from twinflow import WorkflowBuilder, WorkflowContext, dotnet
from twinflow.usage import report_usage

ASKED = [Message("user", ["hi"])]
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def workflow_of(work, id="own"):
    async def handle(_: object, ctx: WorkflowContext) -> None:
        await (work(ctx) if inspect.signature(work).parameters else work())

    return WorkflowBuilder(start_executor=twinflow.FunctionExecutor(handle, id)).build()


def inputs(usage):
    return {
        (executor, model): part.input_tokens
        for executor, own in usage.by_executor.items()
        for model, part in own.by_model.items()
    }


async def spent_by(work):
    return inputs((await workflow_of(work).run("go")).usage)


async def ended(running, stream):
    return await (running.get_final_response() if stream else running)


def client(model="m", reply=echo):
    return ScriptedClient(reply=reply, model=model)


class Streams(BaseChatClient):
    """Streams these pieces as a bare generator, and raises any that is an error."""

    def __init__(self, *pieces):
        super().__init__()
        self.pieces, self.model = pieces, "m"

    async def updates(self):
        for piece in self.pieces:
            if isinstance(piece, Exception):
                raise piece
            yield ChatResponseUpdate(role="assistant", contents=[piece])

    def _inner_get_response(self, **_):
        return self.updates()


class Cumulative(Streams):
    """Reports a running total."""

    def __init__(self):
        super().__init__(Content.from_text("hi"), *(Content.from_usage({"input_token_count": n}) for n in (4, 10)))
        for piece in self.pieces[1:]:
            piece.merge_mode = "replace"

    def _inner_get_response(self, **_):
        return ResponseStream(self.updates(), finalizer=ChatResponse.from_updates)


class Router(BaseChatClient):
    """Asks a small model, and then gives a copy of a big one's reply."""

    def _inner_get_response(self, *, messages, stream, **_):
        async def whole():
            await client("small").get_response(messages)
            return ChatResponse.from_dict((await client("big").get_response(messages)).to_dict())

        async def pieces():
            for update in (await whole()).to_updates():
                yield update

        return ResponseStream(pieces(), finalizer=ChatResponse.from_updates) if stream else whole()


class Stranger:
    """A client that only follows upstream's protocol."""

    model = "m"

    def get_response(self, messages, *, stream=False, **_):
        return client()._inner_get_response(messages=messages, stream=stream, options={})


class Remote(BaseAgent):
    """An agent with no client, which asks its helpers and then reports this many tokens."""

    def __init__(self, tokens, *helpers):
        super().__init__(name="remote")
        self.tokens, self.helpers = {name: count * tokens // 10 for name, count in TOKENS.items()}, helpers

    def run(self, messages=None, *, stream=False, **_):
        async def pieces():
            for helper in self.helpers:
                await helper.run("hi")
            yield AgentResponseUpdate(role="assistant", contents=[Content.from_usage(self.tokens)])

        updates = ResponseStream(pieces(), finalizer=AgentResponse.from_updates)
        return updates if stream else updates.get_final_response()


def with_helper():
    call = Content.from_function_call("c", "helper", arguments={"task": "go"})
    helper = scripted_agent("helper", model="small").as_tool()
    return scripted_agent("boss", lambda m: "ok" if len(m) > 1 else [call], model="big", tools=[helper])


def with_a_tool_that_asks():
    async def look() -> str:
        return (await client("small").get_response(ASKED)).text

    return scripted_agent("boss", calling("look"), model="big", tools=[look])


def helpers(count):
    return [scripted_agent(model="small") for _ in range(count)]


AGENTS = {
    "plain": (lambda: scripted_agent(model="m"), {"m": 10}),
    "as_tool": (with_helper, {"big": 20, "small": 10}),
    "a tool's body": (with_a_tool_that_asks, {"big": 20, "small": 10}),
    "a client that hands on": (lambda: Agent(Router(), name="a"), {"big": 10, "small": 10}),
    "a client of no known class": (lambda: Agent(Stranger(), name="a"), {"m": 10}),
    "no client": (lambda: Remote(70), {"unknown": 70}),
    "no client, and a helper": (lambda: Remote(70, *helpers(1)), {"unknown": 70, "small": 10}),
    "the sum of some helpers": (lambda: Remote(20, *helpers(3)), {"small": 30}),
}


@streamed_or_not
@pytest.mark.parametrize("is_step", [False, True])
@pytest.mark.parametrize("kind", AGENTS)
async def test_each_kind_of_agent_counts_once(kind, is_step, stream):
    make, wanted = AGENTS[kind]
    agent = make()
    if is_step:
        running = (
            WorkflowBuilder(start_executor=twinflow.AgentExecutor(agent, id="own")).build().run("go", stream=stream)
        )
        spent = inputs((await ended(running, stream)).usage)
    else:
        spent = await spent_by(lambda: ended(agent.run("hi", stream=stream), stream))
    assert spent == {("own", model): count for model, count in wanted.items()}


@streamed_or_not
async def test_a_reply_from_a_cache_is_free_and_one_that_middleware_asks_for_twice_is_not(stream):
    @agent_framework.chat_middleware
    async def cached(context, call_next):
        context.result = client()._inner_get_response(messages=ASKED, stream=stream, options={})
        context.result = context.result if stream else await context.result

    @agent_framework.chat_middleware
    async def twice(context, call_next):
        await call_next()
        await context.result.get_final_response() if stream else None
        await call_next()

    for middleware, wanted in (cached, 0), (twice, 20):
        workflow = WorkflowBuilder(start_executor=scripted_agent(model="m", middleware=[middleware])).build()
        assert (await ended(workflow.run("go", stream=stream), stream)).usage.input_tokens == wanted


@streamed_or_not
async def test_the_call_that_compacts_a_history_counts_beside_the_reply(stream):
    strategy = agent_framework.SummarizationStrategy(client=client("small"), target_count=1, threshold=0)
    history = [Message(role, [f"{role} {n}"]) for n in range(3) for role in ("user", "assistant")]
    agent = scripted_agent(model="big", compaction_strategy=strategy)
    spent = await spent_by(lambda: ended(agent.run([*history, *ASKED], stream=stream), stream))
    assert spent == {("own", "small"): 10, ("own", "big"): 10}


@pytest.mark.parametrize("leaves", [False, True])
async def test_a_stream_that_fails_or_is_left_counts_what_it_had_reported(leaves):
    async def work():
        with suppress(ConnectionError):
            async for _ in Streams(Content.from_usage(TOKENS), ConnectionError()).get_response(ASKED, stream=True):
                if leaves:
                    break

    assert await spent_by(work) == {("own", "m"): 10}


async def test_running_totals_are_not_added_up():
    a, b = Agent(Cumulative(), name="a"), Agent(Cumulative(), name="b")
    workflow = WorkflowBuilder(start_executor=a, output_from=[a, b]).add_edge(a, b).build()
    assert inputs((await ended(workflow.run("go", stream=True), True)).usage) == {("a", "m"): 10, ("b", "m"): 10}
    updates = [update async for update in workflow.as_agent().run("go", stream=True)]
    assert AgentResponse.from_updates(updates).usage_details == {"input_token_count": 20}


async def test_embeddings_count():
    class Embedder(BaseEmbeddingClient):
        model = "e"

        async def get_embeddings(self, values, *, options=None):
            return GeneratedEmbeddings([], usage={"input_token_count": 7})

    class Logged(Embedder):
        async def get_embeddings(self, values, *, options=None):
            return await super().get_embeddings(values)

    assert await spent_by(lambda: Logged().get_embeddings(["hi"])) == {("own", "e"): 7}


def ask_and_wait():
    asyncio.run(scripted_agent(model="m").run("hi"))


async def in_a_thread():
    (thread := threading.Thread(target=copy_context().run, args=[ask_and_wait])).start()
    await asyncio.to_thread(thread.join)


PLACES = {
    "task": lambda: asyncio.create_task(scripted_agent(model="m").run("hi")),
    "step": lambda ctx: ctx.step("ask", lambda: scripted_agent(model="m").run("hi")),
    "step in a thread": lambda ctx: ctx.step("ask", ask_and_wait),
    "to_thread": lambda: asyncio.to_thread(ask_and_wait),
    "run_in_executor": lambda: asyncio.get_running_loop().run_in_executor(None, ask_and_wait),
    "thread with the context": in_a_thread,
}


@pytest.mark.parametrize("place", PLACES)
async def test_overlapping_runs_each_count_their_own_tasks_and_threads(place):
    workflow = workflow_of(PLACES[place])
    for result in await asyncio.gather(*(workflow.run("go") for _ in range(3))):
        assert inputs(result.usage) == {("own", "m"): 10}


async def test_a_worker_that_a_turn_has_started_charges_it_for_no_other_job():
    started, may_end = asyncio.Event(), asyncio.Event()

    async def work():
        await asyncio.wrap_future(pool.submit(ask_and_wait))
        started.set()
        await may_end.wait()

    with ThreadPoolExecutor(1) as pool:
        run = asyncio.create_task(spent_by(work))
        await started.wait()
        await asyncio.wrap_future(pool.submit(ask_and_wait))
        await scripted_agent(model="m").run("hi")
        may_end.set()
        assert await run == {("own", "m"): 10}


async def test_a_thread_that_lives_on_does_not_keep_its_session():
    class Payload: ...

    may_end = threading.Event()
    thread, payload = threading.Thread(target=may_end.wait), Payload()
    kept = weakref.ref(payload)

    async def work():
        thread.start()

    try:
        await workflow_of(work).run(payload)
        del payload
        gc.collect()
        assert kept() is None
    finally:
        may_end.set()


async def test_a_functional_workflow_counts_each_call_that_it_makes_and_not_a_step_that_it_replays():
    agent = scripted_agent(model="m")

    @twinflow.step
    async def draft() -> str:
        return (await agent.run("draft")).text

    @twinflow.workflow
    async def flow(text: str, ctx: twinflow.RunContext) -> None:
        await draft()
        await agent.run(text)
        await ctx.request_info("Go on?", bool, request_id="q")

    built = flow.build()
    first, second = await built.run("go"), await built.run(responses={"q": True})
    assert [each.input_tokens for each in (first.usage, second.usage, second.session_usage)] == [20, 10, 30]


async def test_a_dotnet_executor_counts_its_hooks_too():
    agent = scripted_agent(model="m")

    class Own(dotnet.Executor):
        async def InitializeAsync(self, context):
            await agent.run("hi")

        @dotnet.MessageHandler
        async def HandleAsync(self, text: str, context: dotnet.IWorkflowContext) -> None:
            await agent.run(text)

    async with dotnet.InProcessExecution.RunAsync(dotnet.WorkflowBuilder(Own("own")).Build(), "go") as run:
        assert inputs(run.Usage) == {("own", "m"): 20}


@streamed_or_not
@pytest.mark.parametrize("as_agent", [False, True])
async def test_a_workflow_that_a_handler_runs_counts_for_both(as_agent, stream):
    inner, reported = WorkflowBuilder(start_executor=with_helper()).build(), []

    async def work():
        result = await ended((inner.as_agent() if as_agent else inner).run("go", stream=stream), stream)
        reported.append(result.usage_details["input_token_count"] if as_agent else result.usage.input_tokens)

    assert (await spent_by(work), reported) == ({("own/boss", "big"): 20, ("own/boss", "small"): 10}, [30])


async def test_calls_that_cannot_be_seen_are_reported_by_hand():
    def call_vendor():
        report_usage("vendor", input_tokens=5, output_tokens=2, reasoning_output_token_count=1)

    call_vendor()
    result = await workflow_of(lambda: asyncio.get_running_loop().run_in_executor(None, call_vendor)).run("go")
    wanted = {"input_token_count": 5, "output_token_count": 2, "reasoning_output_token_count": 1}
    assert result.usage.by_executor["own"].by_model["vendor"].details == wanted
    with pytest.raises(TypeError, match="input_tokens is a count"):
        report_usage("vendor", input_tokens=None)
    with pytest.raises(ValueError, match="output_tokens is a count"):
        report_usage("vendor", output_tokens=-1)


def test_outside_a_turn_a_call_gives_the_very_thing_that_it_would_have():
    class Own(BaseChatClient):
        def _inner_get_response(self, **_):
            return ASKED

    class Async(BaseAgent):
        async def run(self, messages): ...

    assert Own().get_response([]) is ASKED
    assert inspect.iscoroutinefunction(Async().run)
    assert list(inspect.signature(Async().run).parameters) == ["messages"]


LATE_IMPORT = """
import asyncio, sys
import twinflow

@twinflow.executor
async def own(text: str, ctx: twinflow.WorkflowContext) -> None:
    if text:
        from tests.agents.scripted import scripted_agent
        await scripted_agent(model="m").run(text)

workflow = twinflow.WorkflowBuilder(start_executor=own).build()
asyncio.run(workflow.run(""))
assert "agent_framework" not in sys.modules
print(asyncio.run(workflow.run("hi")).usage.input_tokens)
"""
EARLY_IMPORT = """
from tests.agents.scripted import scripted_agent
agent = scripted_agent(model="m")
import asyncio, twinflow

@twinflow.executor
async def own(text: str, ctx: twinflow.WorkflowContext) -> None:
    await agent.run(text)

print(asyncio.run(twinflow.WorkflowBuilder(start_executor=own).build().run("hi")).usage.input_tokens)
"""


@pytest.mark.load
@pytest.mark.parametrize("program", [LATE_IMPORT, EARLY_IMPORT], ids=["in a handler", "before twinflow"])
def test_upstream_may_be_imported_at_any_time(program):
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.stdout == "10\n", done.stderr
