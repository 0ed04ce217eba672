"""Generated workflows whose executors have fields, and a way to call them under either API on any replica."""

import asyncio
import itertools
from collections import Counter
from dataclasses import dataclass, field

from hypothesis import strategies as st

import twinflow
from twinflow import dotnet


def shapes(*, nested_asks):
    """A step, a question, a sequence, two branches that join, or a sub-workflow."""

    def tree(leaves, inner):
        def grow(parts):
            pair = st.tuples(st.sampled_from(["then", "both"]), parts, parts)
            return pair | st.tuples(st.just("sub"), parts if inner is None else inner)

        return st.recursive(st.sampled_from(leaves), grow, max_leaves=6)

    return tree([("step",), ("ask",)], None if nested_asks else tree([("step",)], None))


@dataclass
class World:
    """What lies outside the workflow: the work that was finished, and the next failure."""

    finished: Counter = field(default_factory=Counter)
    fails_in: int = 0

    async def trouble(self):
        await asyncio.sleep(0)
        self.fails_in -= 1
        if self.fails_in == 0:
            raise ConnectionError


async def work(self, trail, read, write):
    """Adds to the message all that this executor knows of its session, so that any leak or repeat shows."""
    token = trail.partition(" ")[0]
    self.seen.append(token)
    await write(count := (await read() or 0) + 1)
    await self.world.trouble()
    self.world.finished[self.name, token] += 1
    return f"{trail} {self.name}({','.join(self.seen)};{count})"


def pair_up(self, trail):
    self.halves.append(trail)
    if len(self.halves) == 2:
        both, self.halves = " ".join(sorted(self.halves)), []
        return both
    return None


class PythonStep(twinflow.Executor):
    def __init__(self, name, world, speaks):
        super().__init__(name)
        self.name, self.world, self.speaks, self.seen, self.halves = name, world, speaks, [], []

    @twinflow.handler
    async def one(self, trail: str, ctx: twinflow.WorkflowContext[str, str]) -> None:
        async def read():
            return ctx.get_state(self.name)

        async def write(count):
            ctx.set_state(self.name, count)

        trail = await work(self, trail, read, write)
        if self.speaks:
            await ctx.yield_output(trail)
        if self.speaks != "last":
            await ctx.send_message(trail)

    @twinflow.handler
    async def both(self, trails: list[str], ctx: twinflow.WorkflowContext[str]) -> None:
        pair_up(self, trails[0])
        await ctx.send_message(pair_up(self, trails[1]))


class PythonAsk(PythonStep):
    @twinflow.handler
    async def one(self, trail: str, ctx: twinflow.WorkflowContext) -> None:
        await ctx.request_info(f"{trail} {self.name}", str)

    @twinflow.response_handler
    async def answered(self, asked: str, answer: str, ctx: twinflow.WorkflowContext[str, str]) -> None:
        await super().one(answer, ctx)


@dotnet.SendsMessage(str)
@dotnet.YieldsOutput(str)
class DotnetStep(dotnet.Executor[str]):
    def __init__(self, name, world, speaks):
        super().__init__(name)
        self.name, self.world, self.speaks, self.seen, self.halves = name, world, speaks, [], []

    async def HandleAsync(self, trail, context):
        read, write = context.ReadStateAsync, context.QueueStateUpdateAsync
        trail = await work(self, trail, lambda: read("count"), lambda count: write("count", count))
        if self.speaks:
            await context.YieldOutputAsync(trail)
        if self.speaks != "last":
            await context.SendMessageAsync(trail)


class DotnetJoin(DotnetStep):
    async def HandleAsync(self, trail, context):
        if (both := pair_up(self, trail)) is not None:
            await context.SendMessageAsync(both)


def build(api, shape, world, store, names=None, is_inner=False):
    names, is_python = names or (f"e{number}" for number in itertools.count()), api == "python"
    step, edges, joins, speakers = PythonStep if is_python else DotnetStep, [], [], []

    def node(cls, speaks=not is_inner):
        speakers.append(cls(next(names), world, speaks))
        return speakers[-1]

    def after(source, target):
        edges.append((source, target))
        return target

    def attach(source, part):
        match part:
            case ("step",):
                return after(source, node(step))
            case ("ask",) if is_python:
                return after(source, node(PythonAsk))
            case ("ask",):
                return after(after(source, dotnet.RequestPort(next(names), str, str)), node(step))
            case ("then", first, second):
                return attach(attach(source, first), second)
            case ("both", left, right):
                joins.append(([attach(source, left), attach(source, right)], node(step if is_python else DotnetJoin)))
                return joins[-1][1]
        inner = build(api, part[1], world, None, names, is_inner=True)
        if is_python:
            return after(source, twinflow.WorkflowExecutor(inner, next(names), propagate_request=True))
        return after(source, inner.BindAsExecutor(next(names)))

    start = node(step)
    after(attach(start, shape), node(step, "last"))
    if is_python:
        builder = twinflow.WorkflowBuilder(name="w", start_executor=start, checkpoint_storage=store)
    else:
        builder = dotnet.WorkflowBuilder(start).WithName("w").WithOutputFrom(speakers)
    for edge in edges:
        (builder.add_edge if is_python else builder.AddEdge)(*edge)
    for join in joins:
        (builder.add_fan_in_edges if is_python else builder.AddFanInBarrierEdge)(*join)
    return builder.build() if is_python else builder.Build()


@dataclass
class Caller:
    """What the callers of one session have had."""

    id: str
    outputs: list = field(default_factory=list)
    requests: dict = field(default_factory=dict)
    """What each was asked, or the request itself under the .NET API."""
    outcome: str | None = None

    async def call(self, workflow, store, *, message=None, answer=None, stream=False):
        """A message, an answer to the request of that id, or with neither a resume."""
        if isinstance(workflow, twinflow.Workflow):
            await self._call_python(workflow, message, answer, stream)
        else:
            await self._call_dotnet(workflow, dotnet.CheckpointManager(store), message, answer)

    async def _call_python(self, workflow, message, answer, stream):
        if answer is not None:
            running = workflow.run(responses={answer: self.requests[answer]}, stream=stream)
        else:
            session = workflow.session(self.id)
            running = session.resume(stream=stream) if message is None else session.run(message, stream=stream)
        if stream:
            async with running:
                async for event in running:
                    self._note_python(event)
                    await asyncio.sleep(0)
                result = await running.get_final_response()
        else:
            for event in (result := await running):
                self._note_python(event)
        self.outcome = result.outcome

    def _note_python(self, event):
        if event.type == "output":
            self.outputs.append(event.data)
        elif event.type == "request_info":
            self.requests[event.request_id] = event.data

    async def _call_dotnet(self, workflow, manager, message, answer):
        execution = dotnet.InProcessExecution.Default.WithCheckpointing(manager)
        if message is None:
            try:
                run = await execution.ResumeSessionAsync(workflow, self.id)
            except dotnet.InvalidOperationException as error:
                if "has no session" not in str(error):
                    raise
                self.outcome = "completed"  # Its first call was cut short before anything was saved.
                return
        else:
            run = await execution.RunAsync(workflow, message, sessionId=self.id)
        try:
            if answer is not None and run.Outcome != "failed":
                await run.ResumeAsync(self.requests[answer].CreateResponse(self.requests[answer].Data))
        finally:
            events, self.outcome = run.OutgoingEvents, run.Outcome
            self.outputs += [event.Data for event in events if isinstance(event, dotnet.WorkflowOutputEvent)]
            self.requests |= {e.Request.RequestId: e.Request for e in events if isinstance(e, dotnet.RequestInfoEvent)}
        await run.DisposeAsync()
        for error in (event.Exception for event in events if isinstance(event, dotnet.WorkflowErrorEvent)):
            raise getattr(error, "InnerException", error)
