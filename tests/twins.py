"""Writes a workflow once, and builds and runs it through either public API."""

import asyncio
import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import twinflow
from twinflow import dotnet

APIS = ("python", "dotnet")


@dataclass
class Ran:
    outputs: list = field(default_factory=list)
    warnings: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    outcome: str | None = None
    error: Exception | None = None


class PythonContext:
    def __init__(self, ctx):
        self.send, self.output, self.raw = ctx.send_message, ctx.yield_output, ctx

    async def get(self, key):
        return self.raw.get_state(key)

    async def set(self, key, value):
        self.raw.set_state(key, value)


class DotnetContext:
    def __init__(self, context):
        self.send, self.output, self.raw = context.SendMessageAsync, context.YieldOutputAsync, context

    async def get(self, key):
        return await self.raw.ReadStateAsync(key, "shared")

    async def set(self, key, value):
        await self.raw.QueueStateUpdateAsync(key, value, "shared")


async def forward(message, ctx):
    await ctx.send(message)


async def output(message, ctx):
    await ctx.output(message)


def python_step(id, act, accepts, shareable):
    class Step(twinflow.Executor):
        @twinflow.handler(input=accepts, output=Any, workflow_output=object)
        async def one(self, message, ctx):
            await act(message, PythonContext(ctx))

        @twinflow.handler(input=list[accepts], output=Any, workflow_output=object)
        async def many(self, messages, ctx):
            for message in messages:
                await act(message, PythonContext(ctx))

    return Step(id, shareable=shareable)


def dotnet_step(id, act, accepts, shareable):
    @dotnet.SendsMessage(object)
    @dotnet.YieldsOutput(object)
    class Step(dotnet.Executor[accepts]):
        async def HandleAsync(self, message, context):
            await act(message, DotnetContext(context))

    return Step(id, declareCrossRunShareable=shareable)


def python_ask(id, request_type, response_type):
    class Ask(twinflow.Executor):
        @twinflow.handler(input=request_type)
        async def ask(self, message, ctx):
            await ctx.request_info(message, response_type)

        @twinflow.response_handler(request=request_type, response=response_type, output=response_type)
        async def answered(self, request, response, ctx):
            await ctx.send_message(response)

    return Ask(id, shareable=True)


class Flow:
    """Name steps with `step`, or just mention them: an unnamed one forwards its message. All are outputs."""

    def __init__(self, api, start="a", *, name=None, description=None):
        self.api, self._start, self._name, self._description = api, start, name, description
        self._is_python = api == "python"
        self._nodes, self._edges, self._silent = {}, [], set()

    def step(self, id, act=forward, accepts=object, shareable=True):
        self._nodes[id] = (python_step if self._is_python else dotnet_step)(id, act, accepts, shareable)
        return self

    def node(self, id, node):
        self._nodes[id] = node
        return self

    def ask(self, id, request_type=int, response_type=str):
        self._nodes[id] = (python_ask if self._is_python else dotnet.RequestPort)(id, request_type, response_type)
        return self

    def nest(self, id, workflow):
        self._nodes[id] = twinflow.WorkflowExecutor(workflow, id) if self._is_python else workflow.BindAsExecutor(id)
        self._silent.add(id)
        return self

    def _node(self, id):
        if id not in self._nodes:
            self.step(id)
        return self._nodes[id]

    def _add(self, python, dotnet):
        self._edges.append(python if self._is_python else dotnet)
        return self

    def edge(self, source, target, when=None):
        ends = self._node(source), self._node(target)
        return self._add(lambda b: b.add_edge(*ends, when), lambda b: b.AddEdge(*ends, when))

    def chain(self, *ids):
        for source, target in pairwise(ids):
            self.edge(source, target)
        return self

    def fan_out(self, source, targets):
        ends = self._node(source), [self._node(id) for id in targets]
        return self._add(lambda b: b.add_fan_out_edges(*ends), lambda b: b.AddFanOutEdge(*ends))

    def select(self, source, targets, choose):
        ends = self._node(source), [self._node(id) for id in targets]
        return self._add(
            lambda b: b.add_multi_selection_edge_group(*ends, lambda m, ids: list(choose(m))),
            lambda b: b.AddFanOutEdge(*ends, lambda m, count: [targets.index(id) for id in choose(m)]),
        )

    def switch(self, source, cases, default):
        start, fallback = self._node(source), self._node(default)
        arms = [(when, self._node(target)) for when, target in cases]

        def configure(switch):
            for arm in arms:
                switch.AddCase(*arm)
            switch.WithDefault(fallback)

        python_cases = [*(twinflow.Case(*arm) for arm in arms), twinflow.Default(fallback)]
        return self._add(
            lambda b: b.add_switch_case_edge_group(start, python_cases), lambda b: b.AddSwitch(start, configure)
        )

    def join(self, sources, target, wait="all"):
        ends = [self._node(id) for id in sources], self._node(target)
        return self._add(
            lambda b: b.add_fan_in_edges(*ends, wait=wait), lambda b: b.AddFanInBarrierEdge(*ends, wait=wait)
        )

    def policy(self, *ids, **settings):
        nodes = list(map(self._node, ids))
        return self._add(lambda b: b.with_policy(*nodes, **settings), lambda b: b.WithPolicy(*nodes, **settings))

    def build(self, *, strict=False, provider=None, profile=None, **options):
        """With a provider, the workflow gets a telemetry setting of its own. `options` have their C# names."""
        start = self._node(self._start)
        if self._is_python:
            builder = twinflow.WorkflowBuilder(
                10**6, self._name, self._description, start_executor=start, strict=strict
            )
        else:
            builder = dotnet.WorkflowBuilder(start).WithName(self._name).WithDescription(self._description)
        for add in self._edges:
            add(builder)
        if self._is_python:
            if provider is not None:
                builder.with_open_telemetry(profile=profile, tracer=provider, **snake_case(options))
            return builder.build()
        if provider is not None:
            builder.WithOpenTelemetry(dotnet.WorkflowTelemetryOptions(**options), provider, profile=profile)
        return builder.WithOutputFrom([n for id, n in self._nodes.items() if id not in self._silent]).Build(
            strict=strict
        )

    async def run(self, message=1, responses=(), **settings):
        return await run(self.build(**settings), message, responses)


def snake_case(options):
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", key).lower(): value for key, value in options.items()}


async def run(workflow, message=1, responses=(), before_answering=None):
    """Run to the end, giving each response to the oldest pending request."""
    runner = _run_python if isinstance(workflow, twinflow.Workflow) else _run_dotnet
    ran = Ran()
    responses = list(responses)

    async def next_answer():
        if not (responses and ran.requests):
            return None
        if before_answering is not None:
            await before_answering()
        return ran.requests.pop(0), responses.pop(0)

    await runner(workflow, message, next_answer, ran)
    return ran


async def _run_python(workflow, message, next_answer, ran):
    try:
        result = await workflow.run(message)
        while True:
            ran.outputs += result.get_outputs()
            ran.warnings += result.get_warnings()
            ran.requests += result.get_request_info_events()
            ran.outcome = result.outcome
            if (answer := await next_answer()) is None:
                return
            result = await workflow.run(responses={answer[0].request_id: answer[1]})
    except Exception as error:
        ran.outcome, ran.error = "failed", error


async def _run_dotnet(workflow, message, next_answer, ran):
    async with dotnet.InProcessExecution.RunAsync(workflow, message) as handle:
        while True:
            for event in handle.NewEvents:
                if isinstance(event, dotnet.WorkflowOutputEvent):
                    ran.outputs.append(event.Data)
                elif isinstance(event, dotnet.WorkflowWarningEvent):
                    ran.warnings.append(event.Data)
                elif isinstance(event, dotnet.RequestInfoEvent):
                    ran.requests.append(event.Request)
                elif isinstance(event, dotnet.WorkflowErrorEvent):
                    ran.error = getattr(event.Exception, "InnerException", event.Exception)
            ran.outcome = handle.Outcome
            if (answer := await next_answer()) is None:
                return
            await handle.ResumeAsync([answer[0].CreateResponse(answer[1])])


def other_tasks():
    return asyncio.all_tasks() - {asyncio.current_task()}


async def settle():
    """Let finalisers and cancellations that are already scheduled take their course."""
    for _ in range(20):
        await asyncio.sleep(0)
