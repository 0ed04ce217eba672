"""One workflow under each API that has every part of a session in play.

A job goes down two branches to a join. One is short, so the join waits half-filled. The other loops through an
executor with saved fields and shared state, then enters a sub-workflow, whose own join waits for a person.

The stored fixtures were made by these graphs, so their shapes must not change.
"""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Never

import twinflow as py
from twinflow import dotnet as net


@dataclass(frozen=True)
class Job:
    prices: tuple[Decimal, ...]


@dataclass(frozen=True)
class Part:
    name: str
    amount: Decimal


JOB = Job((Decimal("1.10"), Decimal("2.20")))
FEE = Part("fee", Decimal("0.50"))


def bill(job, approved=True):
    """The last output of a run."""
    return f"fee+items{len(job.prices)}{'+approved' if approved else '+declined'}={sum(job.prices) + FEE.amount}"


def merged(parts):
    return Part("+".join(part.name for part in parts), sum(part.amount for part in parts))


def verdict(approved):
    return Part("approved" if approved else "declined", Decimal(0))


@dataclass
class Stop:
    """Where a run halted."""

    session_id: str
    outputs: list = field(default_factory=list)
    requests: list = field(default_factory=list)


class PythonApi:
    class Lap(py.Executor):
        laps = 0

        @py.handler
        async def handle(self, job: Job, ctx: py.WorkflowContext[Job | Part, str]) -> None:
            if not job.prices:
                await ctx.send_message(Part(f"items{self.laps}", ctx.get_state("sum", Decimal(0))), target_id="check")
                return
            self.laps += 1
            ctx.set_state("sum", ctx.get_state("sum", 0) + job.prices[0])
            await ctx.yield_output(f"lap {self.laps}")
            await ctx.send_message(Job(job.prices[1:]), target_id="lap")

        async def on_checkpoint_save(self):
            return {"laps": self.laps}

        async def on_checkpoint_restore(self, state):
            self.laps = state["laps"]

    class Ask(py.Executor):
        @py.handler
        async def ask(self, part: Part, ctx: py.WorkflowContext) -> None:
            await ctx.request_info(part, bool)

        @py.response_handler
        async def decide(self, part: Part, approved: bool, ctx: py.WorkflowContext[Part]) -> None:
            await ctx.send_message(verdict(approved))

    def __init__(self, store, *, changed=False, **telemetry):
        async def split(job: Job, ctx: py.WorkflowContext[Job]) -> None:
            await ctx.send_message(job)

        async def fee(job: Job, ctx: py.WorkflowContext[Part]) -> None:
            await ctx.send_message(FEE)

        async def forward(part: Part, ctx: py.WorkflowContext[Part]) -> None:
            await ctx.send_message(part)

        async def leave(parts: list[Part], ctx: py.WorkflowContext[Never, Part]) -> None:
            await ctx.yield_output(merged(parts))

        async def total(parts: list[Part], ctx: py.WorkflowContext[Never, str]) -> None:
            ctx.set_state("bill", "{0.name}={0.amount}".format(merged(parts)))
            await ctx.yield_output(ctx.get_state("bill"))

        split, fee, leave, total = (py.FunctionExecutor(step, id=step.__name__) for step in (split, fee, leave, total))
        enter, keep = py.FunctionExecutor(forward, id="enter"), py.FunctionExecutor(forward, id="keep")
        ask, lap = self.Ask(id="changed" if changed else "ask"), self.Lap(id="lap")
        inner = py.WorkflowBuilder(start_executor=enter).add_fan_out_edges(enter, [keep, ask])
        inner.add_fan_in_edges([keep, ask], leave)
        check = py.WorkflowExecutor(self._traced(inner, telemetry).build(), id="check", propagate_request=True)
        outer = py.WorkflowBuilder(start_executor=split, checkpoint_storage=store).add_fan_out_edges(split, [fee, lap])
        outer.add_edge(lap, lap).add_edge(lap, check).add_fan_in_edges([fee, check], total)
        self.workflow = self._traced(outer, telemetry).build()

    @staticmethod
    def _traced(builder, telemetry):
        return builder.with_open_telemetry(**telemetry) if telemetry else builder

    async def start(self, job):
        return await self._run(job)

    async def resume(self, checkpoint):
        return await self._run(checkpoint_id=checkpoint.checkpoint_id)

    async def answer(self, checkpoint, approved=True, *, replay=False):
        responses = dict.fromkeys(checkpoint.request_ids, approved)
        return await self._run(checkpoint_id=checkpoint.checkpoint_id, responses=responses, replay=replay)

    async def _run(self, *message, **options):
        result = await self.workflow.run(*message, **options)
        requests = [event.data for event in result.get_request_info_events()]
        return Stop(result.session_id, result.get_outputs(), requests)

    @staticmethod
    def stored_bill(checkpoint):
        return checkpoint.state.get("bill")


class DotnetApi:
    @net.SendsMessage(Job)
    @net.SendsMessage(Part)
    @net.YieldsOutput(str)
    class Lap(net.Executor):
        laps = 0

        async def HandleAsync(self, job: Job, context: net.IWorkflowContext) -> None:
            so_far = await context.ReadStateAsync("sum", "shared") or Decimal(0)
            if not job.prices:
                await context.SendMessageAsync(Part(f"items{self.laps}", so_far), "check")
                return
            self.laps += 1
            await context.QueueStateUpdateAsync("sum", so_far + job.prices[0], "shared")
            await context.YieldOutputAsync(f"lap {self.laps}")
            await context.SendMessageAsync(Job(job.prices[1:]), "lap")

        async def OnCheckpointingAsync(self, context):
            await context.QueueStateUpdateAsync("laps", self.laps)

        async def OnCheckpointRestoredAsync(self, context):
            self.laps = await context.ReadStateAsync("laps")

    def __init__(self, store, *, changed=False, **telemetry):
        def split(job: Job) -> Job:
            return job

        def fee(job: Job) -> Part:
            return FEE

        def forward(part: Part) -> Part:
            return replace(part)

        def decide(approved: bool) -> Part:
            return verdict(approved)

        async def gather(part: Part, context: net.IWorkflowContext) -> Part | None:
            parts = [*(await context.ReadStateAsync("parts") or ()), part]
            await context.QueueStateUpdateAsync("parts", parts)
            return merged(parts) if len(parts) == 2 else None

        async def total(part: Part, context: net.IWorkflowContext) -> str | None:
            if (whole := await gather(part, context)) is None:
                return None
            await context.QueueStateUpdateAsync("bill", f"{whole.name}={whole.amount}", "shared")
            return await context.ReadStateAsync("bill", "shared")

        split, fee, decide, total = (net.BindAsExecutor(step, step.__name__) for step in (split, fee, decide, total))
        enter, keep, after = (net.BindAsExecutor(forward, name) for name in ("enter", "keep", "after"))
        leave, lap = net.BindAsExecutor(gather, "leave"), self.Lap("lap")
        ask = net.RequestPort.Create(Part, bool, "changed" if changed else "ask")
        inner = net.WorkflowBuilder(enter).AddFanOutEdge(enter, [keep, ask]).AddEdge(ask, decide)
        inner.AddFanInBarrierEdge([keep, decide], leave).WithOutputFrom(leave)
        check = self._traced(inner, telemetry).Build().BindAsExecutor("check")
        outer = net.WorkflowBuilder(split).AddFanOutEdge(split, [fee, lap]).AddEdge(lap, lap).AddEdge(lap, check)
        person = net.RequestPort.Create(Part, bool, "person")
        outer.ForwardMessage(net.ExternalRequest, check, [person]).ForwardMessage(net.ExternalResponse, person, [check])
        outer.ForwardMessage(Part, check, [after]).AddFanInBarrierEdge([fee, after], total).WithOutputFrom(lap, total)
        self.workflow = self._traced(outer, telemetry).Build()
        self.manager = net.CheckpointManager.CreateJson(store)

    @staticmethod
    def _traced(builder, telemetry):
        if not telemetry:
            return builder
        return builder.WithOpenTelemetry(profile=telemetry["profile"], activitySource=telemetry["tracer"])

    async def start(self, job):
        async with net.InProcessExecution.RunAsync(self.workflow, job, self.manager) as run:
            return self._stop(run)

    async def resume(self, checkpoint):
        async with self._resumed(checkpoint) as run:
            return self._stop(run)

    async def answer(self, checkpoint, approved=True, *, replay=False):
        async with self._resumed(checkpoint) as run:
            events = run.NewEvents
            if replay:
                await run.RestoreCheckpointAsync(net.CheckpointInfo(checkpoint.session_id, checkpoint.checkpoint_id))
                events = run.NewEvents
            asked = [event.Request for event in events if isinstance(event, net.RequestInfoEvent)]
            await run.ResumeAsync([request.CreateResponse(approved) for request in asked])
            return self._stop(run)

    def _resumed(self, checkpoint):
        info = net.CheckpointInfo(checkpoint.session_id, checkpoint.checkpoint_id)
        return net.InProcessExecution.ResumeAsync(self.workflow, info, self.manager)

    @staticmethod
    def _stop(run):
        stop = Stop(run.SessionId)
        for event in run.NewEvents:
            if isinstance(event, net.WorkflowErrorEvent):
                event.Exception.outputs = stop.outputs
                raise event.Exception
            if isinstance(event, net.WorkflowOutputEvent):
                stop.outputs.append(event.Data)
            if isinstance(event, net.RequestInfoEvent):
                stop.requests.append(event.Request.Data)
        return stop

    @staticmethod
    def stored_bill(checkpoint):
        return next((scope["bill"] for scope in checkpoint.state.values() if "bill" in scope), None)


APIS = {"python": PythonApi, "dotnet": DotnetApi}


async def finish(api, store, job, approved=True, seen=None):
    """Take the store's session, or a new one, to its end, building the workflow anew for each run.

    `seen` gathers the outputs that the caller gets, even from a run that fails.
    """
    latest, seen = await store.get_latest(), [] if seen is None else seen
    try:
        stop = await (api(store).start(job) if latest is None else api(store).resume(latest))
        seen += stop.outputs
        if stop.requests:
            seen += (await api(store).answer(await store.get_latest(), approved)).outputs
    except Exception as error:
        seen += getattr(error, "outputs", ())
        raise
    return seen
