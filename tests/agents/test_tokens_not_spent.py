"""A session is charged neither for another's calls nor for a reply from a cache, and other code is left as it is."""

import asyncio
import inspect
import subprocess
import sys
import threading
from contextvars import copy_context
from itertools import count
from unittest import mock

import agent_framework
import pytest
from agent_framework import Agent, AgentResponse, BaseAgent, BaseChatClient, ChatResponse, Message, ResponseStream

import twinflow
from tests.agents.scripted import TOKENS, ScriptedClient, echo, scripted_agent
from tests.agents.test_tokens import ASKED, Remote, client, ended, spent_by, streamed_or_not, workflow_of
from twinflow import WorkflowBuilder, WorkflowContext


class Worker:
    """The first job starts it, and it serves all later ones."""

    def __init__(self, kind):
        self.kind, self.jobs, self.running, self.agent = kind, asyncio.Queue(), None, scripted_agent(model="m")

    async def serve(self):
        while (job := await self.jobs.get()) is not None:
            done, context = job
            if self.kind == "task with each job's context":
                done.set_result(await asyncio.create_task(context.run(self.agent.run, "hi"), context=context))
            elif self.kind == "task":
                done.set_result(await self.agent.run("hi"))
            else:
                done.set_result(await asyncio.to_thread(lambda: asyncio.run(self.agent.run("hi"))))

    async def ask(self):
        self.running = self.running or asyncio.create_task(self.serve())
        self.jobs.put_nowait((done := asyncio.Future(), copy_context()))
        await done

    async def stop(self):
        self.jobs.put_nowait(None)
        await self.running


@pytest.mark.parametrize(
    ("kind", "wanted"), [("task", [10, 0, 0]), ("thread", [10, 0, 0]), ("task with each job's context", [10, 10, 10])]
)
async def test_a_worker_charges_the_session_that_started_it_for_no_later_one(kind, wanted):
    worker = Worker(kind)
    sessions = [workflow_of(worker.ask).session(name) for name in "abc"]
    for session in sessions:
        await session.run("go")
    await worker.stop()
    assert [(await session.usage()).input_tokens for session in sessions] == wanted


async def test_nor_for_one_that_runs_while_its_own_handler_goes_on():
    worker, started, may_end = Worker("task"), asyncio.Event(), asyncio.Event()

    async def work():
        await worker.ask()
        started.set()
        await may_end.wait()
        await asyncio.gather(worker.agent.run("hi"), worker.agent.run("hi"))

    first = asyncio.create_task(spent_by(work))
    await started.wait()
    await spent_by(worker.ask)
    may_end.set()
    assert await first == {("own", "m"): 30}
    await worker.stop()


async def test_what_a_failed_attempt_has_left_running_counts():
    may_end, left = asyncio.Event(), []

    async def ask():
        await may_end.wait()
        await scripted_agent(model="m").run("hi")

    async def handle(_: str, ctx: WorkflowContext) -> None:
        if not left:
            left.append(asyncio.create_task(ask()))
            raise ConnectionError
        may_end.set()
        await left[0]

    builder = WorkflowBuilder(start_executor=twinflow.FunctionExecutor(handle, "own"))
    assert (await builder.with_policy(retry=twinflow.Retry(delay=0)).build().run("go")).usage.input_tokens == 10


async def test_an_edges_condition_counts_for_its_source():
    async def is_fit(_):
        return bool(await scripted_agent(model="judge").run("hi"))

    a, b = scripted_agent("a"), scripted_agent("b")
    usage = (await WorkflowBuilder(start_executor=a).add_edge(a, b, is_fit).build().run("go")).usage
    assert usage.by_executor["a"].by_model["judge"].input_tokens == 10


SERIAL = count()


def as_asked(pending, stream):
    async def pieces():
        for update in (await pending).to_updates():
            yield update

    return ResponseStream(pieces(), finalizer=ChatResponse.from_updates) if stream else pending


class Model(BaseChatClient):
    model, calls = "m", 0

    def _inner_get_response(self, *, stream, **_):
        async def whole():
            self.calls += 1
            said = [Message("assistant", ["hello"])]
            return ChatResponse(messages=said, response_id=f"r{next(SERIAL)}", usage_details=dict(TOKENS))

        return as_asked(whole(), stream)


class Cache:
    kept = None

    async def cached(self, ask):
        self.kept = self.kept or (await ask()).to_dict()
        return ChatResponse.from_dict(self.kept)


class CachesAbove(Cache, Model):
    def get_response(self, messages, *, stream=False, **_):
        return as_asked(self.cached(lambda: Model.get_response(self, messages)), stream)


class CachesBelow(Cache, Model):
    def _inner_get_response(self, *, stream, **_):
        return as_asked(self.cached(lambda: Model._inner_get_response(self, stream=False)), stream)


class CachesAnother(Cache, BaseChatClient):
    def __init__(self):
        super().__init__()
        self.inner = Model()

    def _inner_get_response(self, *, messages, stream, **_):
        return as_asked(self.cached(lambda: self.inner.get_response(messages)), stream)


class PassesOn(Model):
    def get_response(self, *args, **keywords):
        return super().get_response(*args, **keywords)

    def _inner_get_response(self, **keywords):
        return super()._inner_get_response(**keywords)


@streamed_or_not
@pytest.mark.parametrize("kind", [CachesAbove, CachesBelow, CachesAnother, PassesOn])
async def test_a_users_client_counts_what_the_model_reported(kind, stream):
    workflow = WorkflowBuilder(start_executor=Agent(kind(), name="a")).build()
    spent = [(await ended(workflow.run("go", stream=stream), stream)).usage.input_tokens for _ in range(3)]
    assert spent == ([10, 10, 10] if kind is PassesOn else [10, 0, 0])


async def test_a_subclass_that_passes_on_a_reply_from_middleware_adds_nothing():
    class Logged(ScriptedClient):
        def get_response(self, *args, **keywords):
            return super().get_response(*args, **keywords)

    @agent_framework.chat_middleware
    async def cached(context, call_next):
        context.result = await client()._inner_get_response(messages=ASKED, stream=False, options={})

    assert await spent_by(lambda: Agent(Logged(reply=echo), middleware=[cached]).run("hi")) == {}


async def test_a_users_agent_that_keeps_anothers_reply_counts_it_once():
    class Keeps(BaseAgent):
        inner, kept = None, None

        async def run(self, messages=None, **_):
            self.kept = self.kept or await self.inner.run(messages)
            return self.kept

    agent = Keeps(name="keeps")
    agent.inner = scripted_agent(model="m")
    assert [await spent_by(lambda: agent.run("hi")) for _ in range(2)] == [{("own", "m"): 10}, {}]
    assert (await WorkflowBuilder(start_executor=agent).build().run("hi")).usage.input_tokens == 0


async def test_a_model_that_always_gives_one_reply_counts_each_time():
    reply = ChatResponse(messages=[Message("assistant", ["hi"])], response_id="same", usage_details=TOKENS)

    class Canned(BaseChatClient):
        async def _inner_get_response(self, **_):
            return reply

    assert [await spent_by(lambda: Canned().get_response(ASKED)) for _ in range(2)] == [{("own", "unknown"): 10}] * 2


async def test_a_users_agent_counts_as_a_tool():
    tool = Remote(70).as_tool()
    assert await spent_by(lambda: tool.invoke(arguments={"task": "go"})) == {("own", "unknown"): 70}


async def test_in_a_turn_an_agents_run_can_be_inspected_and_mocked():
    agent, seen = Remote(70), []

    async def work():
        seen.append((inspect.signature(agent.run), agent.run == agent.run, agent.run.__self__))
        with mock.patch.object(agent, "run", mock.AsyncMock(return_value=AgentResponse())) as run:
            await agent.run("hi")
            assert agent.run is run
        await agent.run("hi")

    assert await spent_by(work) == {("own", "unknown"): 70}
    assert seen == [(inspect.signature(agent.run), True, agent)]


def test_threads_are_left_alone():
    assert threading.Thread.start.__code__.co_filename == threading.__file__


UNRELATED = """
import inspect, threading
from unittest import mock
import cloudpickle
from agent_framework import Agent, BaseAgent, BaseChatClient, BaseEmbeddingClient

def look():
    def own(self, messages, flag=1): ...
    for base, name in (BaseChatClient, "get_response"), (BaseAgent, "run"), (BaseEmbeddingClient, "get_embeddings"):
        cls = type("Own", (base,), {name: own, "_inner_get_response": own, "__module__": "__main__"})
        assert vars(cls)[name] is own and getattr(cls(), name).__func__ is own
        assert b"twinflow" not in cloudpickle.dumps(getattr(cls(), name))
        getattr(mock.create_autospec(cls, instance=True), name)([], flag=2)
    plain = BaseChatClient.get_response
    return inspect.getfullargspec(plain), inspect.getsource(plain), threading.Thread.start, Agent.run

before = look()
import twinflow, twinflow.usage
assert look() == before
"""


@pytest.mark.load
def test_importing_twinflow_changes_no_class_of_a_users():
    done = subprocess.run([sys.executable, "-c", UNRELATED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
