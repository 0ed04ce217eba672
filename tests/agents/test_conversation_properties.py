"""Generated graphs of scripted agents: every prompt is one that a provider would take, and no token goes uncounted."""

import asyncio
from collections import Counter
from contextvars import copy_context
from threading import Thread

from agent_framework import Content, Message, tool
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import twinflow
from tests.agents.scripted import TOKENS, scripted_agent
from twinflow import dotnet
from twinflow.usage import report_usage

MOVES = ["say", "say", "gated", "two_gated", "free", "mixed", "delegate", "fail"]
TOOLS = {
    "gated": ["pay"],
    "two_gated": ["pay", "pay"],
    "free": ["look"],
    "mixed": ["look", "pay"],
    "delegate": ["helper", "look"],
    "hand_off": ["handoff_to_1"],
    "look_and_hand_off": ["look", "handoff_to_1"],
    "pay_and_hand_off": ["pay", "handoff_to_1"],
    "hand_off_and_pay": ["handoff_to_1", "pay"],
}
HANDOFFS = [move for move in TOOLS if "hand_off" in move]
ASIDES = ["agent", "stream", "client", "task", "thread", "workflow", "vendor"]
"""The ways in which a tool, or the executor that comes first, calls a model on the side."""


@st.composite
def plans(draw, moves=MOVES, least=1):
    """A chain with shortcuts, which make diamonds, and perhaps an edge back."""
    size = draw(st.integers(least, 4))
    pairs = [(a, b) for a in range(size) for b in range(a + 2, size)]
    edges = [(n, n + 1) for n in range(size - 1)] + [pair for pair in pairs if draw(st.booleans())]
    return {
        "scripts": [draw(st.lists(st.sampled_from(moves), max_size=5)) for _ in range(size)],
        "edges": edges,
        "loops_to": draw(st.none() | st.integers(0, size - 2)) if size > 1 else None,
        "asides": draw(st.lists(st.sampled_from(ASIDES), min_size=1, max_size=4)),
        "front_fails": draw(st.booleans()),
        "choices": draw(st.lists(st.booleans(), min_size=1, max_size=7)),
    }


class World:
    """The models and tools, which outlast any restart."""

    def __init__(self, plan):
        self.plan, self.scripts = plan, [list(script) for script in plan["scripts"]]
        self.prompts, self.replies, self.paid, self.approved = [], Counter(), Counter(), set()
        self.serial = self.chosen = self.asides = 0
        self.front_fails = plan["front_fails"]

    def choose(self):
        self.chosen += 1
        return self.plan["choices"][self.chosen % len(self.plan["choices"])]

    def agent(self, n):
        @tool(approval_mode="always_require")
        async def pay(key: str) -> str:
            self.paid[key] += 1
            await self.call_aside(f"a{n}")
            return f"paid {key}"

        @tool
        async def look(key: str) -> str:
            await self.call_aside(f"a{n}")
            return f"saw {key}"

        tools = [pay, look, self.helper(f"a{n}").as_tool(arg_name="key")]
        return scripted_agent(f"a{n}", lambda messages: self.reply(n, messages), model=f"m{n % 2}", tools=tools)

    def agents(self):
        return list(map(self.agent, range(len(self.scripts))))

    def helper(self, owner):
        def reply(_):
            self.replies[owner, "side"] += 1
            return "noted"

        return scripted_agent("helper", reply, model="side")

    async def call_aside(self, owner):
        self.asides += 1
        helper, asked = self.helper(owner), [Message("user", ["aside"])]
        match self.plan["asides"][self.asides % len(self.plan["asides"])]:
            case "agent":
                await helper.run(asked)
            case "stream":
                await helper.run(asked, stream=True).get_final_response()
            case "client":
                await helper.client.get_response(asked)
            case "task":
                await asyncio.create_task(helper.run(asked))
            case "thread":
                (thread := Thread(target=copy_context().run, args=[lambda: asyncio.run(helper.run(asked))])).start()
                thread.join()
            case "workflow":
                await twinflow.WorkflowBuilder(start_executor=self.helper(f"{owner}/helper")).build().run(asked)
            case "vendor":
                self.replies[owner, "side"] += 1
                report_usage("side", input_tokens=10, output_tokens=3)

    async def open(self, step):
        """The work of the executor that comes first."""
        await step("aside", self.call_aside, "front")
        await self.call_aside("front")
        if self.front_fails:
            self.front_fails = False
            raise ConnectionError

    def reply(self, n, messages):
        self.prompts.append([(m.role, [(c.type, c.call_id or c.text) for c in m.contents]) for m in messages])
        move = self.scripts[n].pop(0) if self.scripts[n] else "say"
        if move == "fail":
            raise ConnectionError
        self.serial += 1
        self.replies[f"a{n}", f"m{n % 2}"] += 1
        keys = [(f"c{self.serial}-{place}", name) for place, name in enumerate(TOOLS.get(move, ()))]
        calls = [Content.from_function_call(key, name, arguments={"key": key}) for key, name in keys]
        return [Content.from_text(f"words{self.serial}"), *calls]

    def answer(self, request):
        if approves := self.choose():
            self.approved.add(request.function_call.call_id)
        return request.to_function_approval_response(approves)

    def loops(self, _):
        return self.serial < 9

    def check(self, usage, prefix=""):
        for prompt in self.prompts:
            unanswered = set()
            for role, contents in prompt:
                assert role == "tool" or not unanswered, prompt
                for kind, key in contents:
                    assert kind in ("text", "function_call", "function_result"), prompt
                    assert (kind == "function_result") == (role == "tool"), prompt
                    if kind == "function_call":
                        unanswered.add(key)
                    elif kind == "function_result":
                        unanswered.remove(key)
            said = [content for _, contents in prompt for content in contents]
            assert not unanswered, prompt
            assert len(said) == len(set(said)), prompt
            assert said[0] == ("text", "question"), prompt
        assert self.paid == dict.fromkeys(self.approved, 1)
        assert {
            (name, model): part.details
            for name, own in usage.by_executor.items()
            for model, part in own.by_model.items()
        } == {
            (prefix + name, model): {key: count * each for key, each in TOKENS.items()}
            for (name, model), count in self.replies.items()
        }


async def play_python(world, nested):
    store = twinflow.InMemoryCheckpointStorage()

    @twinflow.executor
    async def front(text: str, ctx: twinflow.WorkflowContext[str]) -> None:
        await world.open(ctx.step)
        await ctx.send_message(text)

    def build():
        agents = world.agents()
        builder = twinflow.WorkflowBuilder(start_executor=front, name="w", checkpoint_storage=None if nested else store)
        builder.add_edge(front, agents[0])
        for source, target in world.plan["edges"]:
            builder.add_edge(agents[source], agents[target])
        if world.plan["loops_to"] is not None:
            builder.add_edge(agents[-1], agents[world.plan["loops_to"]], world.loops)
        if nested:
            host = twinflow.WorkflowExecutor(builder.build(), "sub", allow_direct_output=True, propagate_request=True)
            builder = twinflow.WorkflowBuilder(start_executor=host, name="outer", checkpoint_storage=store)
        return builder.build().session("s")

    session, arguments = build(), {"message": "question"}
    while True:
        session, stream, before = build() if world.choose() else session, world.choose(), world.replies.total()
        try:
            running = session.run(**arguments, stream=stream) if arguments else session.resume(stream=stream)
            result = await (running.get_final_response() if stream else running)
        except ConnectionError:
            arguments = {}
            continue
        assert result.usage.input_tokens == (world.replies.total() - before) * TOKENS["input_token_count"]
        if not (pending := (await session.info()).requests):
            assert result.outcome == "completed"
            assert result.session_usage == await build().usage()
            return result.session_usage
        arguments = {
            "responses": {e.request_id: world.answer(e.data) for e in pending[: 1 if world.choose() else None]}
        }


async def play_dotnet(world):
    manager = dotnet.CheckpointManager.CreateInMemory()

    class Front(dotnet.ChatProtocolExecutor):
        async def TakeTurnAsync(self, messages, context, emitEvents):
            await world.open(context.StepAsync)
            await context.SendMessageAsync(messages)

    def build():
        agents, front = world.agents(), Front("front")
        builder = dotnet.WorkflowBuilder(front).AddEdge(front, agents[0]).WithName("w")
        for source, target in world.plan["edges"]:
            builder.AddEdge(agents[source], agents[target])
        if world.plan["loops_to"] is not None:
            builder.AddEdge(agents[-1], agents[world.plan["loops_to"]], world.loops)
        return builder.WithOutputFrom(agents[-1]).Build()

    return await ask_dotnet(world, build, manager, "question")


async def play_handoff(world, filtering):
    manager = dotnet.CheckpointManager.CreateInMemory()

    def build():
        agents = world.agents()
        builder = dotnet.HandoffWorkflowBuilder(agents[0]).WithToolCallFilteringBehavior(filtering)
        for source, target in zip(agents, [*agents[1:], agents[0]], strict=True):
            builder.WithHandoff(source, target)
        return (builder.EnableReturnToPrevious() if world.front_fails else builder).Build()

    for text in "question", "another", "a third":
        usage = await ask_dotnet(world, build, manager, text)
        assert ("text", text) in [content for _, contents in world.prompts[-1] for content in contents]
    return usage


async def ask_dotnet(world, build, manager, text):
    run = await dotnet.InProcessExecution.RunStreamingAsync(build(), Message("user", [text]), manager, "s")
    async with run:
        await run.TrySendMessageAsync(dotnet.TurnToken(emitEvents=world.choose()))
        events = [event async for event in run.WatchStreamAsync(blockOnPendingRequest=False)]
    while True:
        errors = [event.Exception for event in events if isinstance(event, dotnet.WorkflowErrorEvent)]
        assert all(isinstance(error.__cause__ or error, ConnectionError) for error in errors), errors
        if run.Outcome == "completed":
            return run.SessionUsage
        async with dotnet.InProcessExecution.ResumeSessionAsync(build(), "s", manager) as run:
            if run.Outcome == "waiting":
                asked = (await build().GetSessionAsync("s", manager)).Requests[: 1 if world.choose() else None]
                await run.ResumeAsync([request.CreateResponse(world.answer(request.Data)) for request in asked])
            events = run.OutgoingEvents


@settings(max_examples=20, deadline=None, derandomize=True, phases=[Phase.generate])
@given(plans(), st.booleans())
def test_the_python_api(plan, nested):
    world = World(plan)
    world.check(asyncio.run(play_python(world, nested)), "sub/" * nested)


@settings(max_examples=12, deadline=None, derandomize=True, phases=[Phase.generate])
@given(plans())
def test_the_dotnet_api(plan):
    world = World(plan)
    world.check(asyncio.run(play_dotnet(world)))


@settings(max_examples=15, deadline=None, derandomize=True, phases=[Phase.generate])
@given(plans(MOVES + HANDOFFS * 2, least=2), st.sampled_from(dotnet.HandoffToolCallFilteringBehavior))
def test_the_dotnet_handoff(plan, filtering):
    world = World(plan)
    world.check(asyncio.run(play_handoff(world, filtering)))
