"""One workflow in each API, for `twinflow sessions`. A claim's text is asked about, and the answer is the output."""

from dataclasses import dataclass
from decimal import Decimal
from enum import Enum

import twinflow
from twinflow import dotnet

outages = []
handled = []


class Reason(Enum):
    LOST = "lost"
    BROKEN = "broken"


@dataclass
class Decision:
    approved: bool
    limit: Decimal = Decimal(0)
    reason: Reason | None = None


def deadline(timeout):
    return {} if timeout is None else {"timeout": timeout, "default": Decision(False)}


def settle(decision):
    print("settling")
    if outages:
        raise outages.pop()
    handled.append(decision)
    return decision


def python(name="refunds", timeout=None, id="review"):
    class Review(twinflow.Executor):
        @twinflow.handler
        async def ask(self, claim: str, ctx: twinflow.WorkflowContext) -> None:
            await ctx.request_info(claim, Decision, **deadline(timeout))

        @twinflow.response_handler
        async def decide(self, claim: str, decision: Decision, ctx: twinflow.WorkflowContext[None, Decision]) -> None:
            await ctx.yield_output(settle(decision))

    return twinflow.WorkflowBuilder(name=name, start_executor=Review(id)).build()


def net(name="refunds", timeout=None, id="review"):
    port = dotnet.RequestPort.Create(str, Decision, id, **deadline(timeout))

    async def decide(decision: Decision, context: dotnet.IWorkflowContext) -> Decision:
        return settle(decision)

    last = dotnet.BindAsExecutor(decide, "decide")
    builder = dotnet.WorkflowBuilder(port).AddEdge(port, last).WithOutputFrom(last)
    return (builder.WithName(name) if name else builder).Build()


async def start(workflow, store, session_id, claim):
    """Returns the request's id."""
    if isinstance(workflow, twinflow.Workflow):
        result = await workflow.session(session_id).run(claim, checkpoint_storage=store)
        return result.get_request_info_events()[0].request_id
    manager = dotnet.CheckpointManager.CreateJson(store)
    async with dotnet.InProcessExecution.RunAsync(workflow, claim, manager, session_id) as run:
        return next(e.Request.RequestId for e in run.OutgoingEvents if isinstance(e, dotnet.RequestInfoEvent))
