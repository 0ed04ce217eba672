"""Workflows whose sessions an earlier release left waiting on Temporal.

`python -m tests.temporal.released ask ADDRESS FOLDER` leaves sessions waiting, and writes their histories there.
Run it under the earlier release. `answer`, under this one, then finishes them, as .ci/upgrade does.
"""

import asyncio
import gzip
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import twinflow
from twinflow import dotnet
from twinflow.temporal import WorkflowClient, WorkflowWorker, connect


@dataclass
class Basket:
    items: list = field(default_factory=list)


class Clerk(twinflow.Executor):
    def __init__(self, id):
        super().__init__(id)
        self.basket = Basket()

    @twinflow.handler
    async def ask(self, item: str, ctx: twinflow.WorkflowContext) -> None:
        self.basket.items.append(item)
        ctx.set_state(self.id, item)
        await ctx.request_info(item, bool)

    @twinflow.response_handler
    async def decide(self, item: str, approved: bool, ctx: twinflow.WorkflowContext[None, str]) -> None:
        await ctx.yield_output(f"{self.id}: {self.basket.items} {ctx.get_state(self.id)} {approved}")


@twinflow.executor
async def receive(item: str, ctx: twinflow.WorkflowContext[str]) -> None:
    await ctx.send_message(item)


def python_workflow():
    inner = twinflow.WorkflowBuilder(start_executor=Clerk("inner")).build()
    host = twinflow.WorkflowExecutor(inner, "sub", allow_direct_output=True, propagate_request=True)
    return twinflow.WorkflowBuilder(start_executor=receive).add_fan_out_edges(receive, [Clerk("outer"), host]).build()


@dotnet.SendsMessage(str)
@dotnet.YieldsOutput(str)
class DotnetClerk(dotnet.Executor):
    async def InitializeAsync(self, context):
        self.items = []

    @dotnet.MessageHandler
    async def ask(self, item: str, context) -> None:
        self.items.append(item)
        await context.SendMessageAsync(item)

    @dotnet.MessageHandler
    async def decide(self, approved: bool, context) -> None:
        await context.YieldOutputAsync(f"clerk: {self.items} {approved}")


def dotnet_workflow():
    clerk, port = DotnetClerk("clerk"), dotnet.RequestPort.Create(str, bool, "approval")
    return dotnet.WorkflowBuilder(clerk).AddEdge(clerk, port).AddEdge(port, clerk).WithOutputFrom(clerk).Build()


WORKFLOWS = {"python": python_workflow, "dotnet": dotnet_workflow}


async def ask(address, folder):
    server = await connect(address, identity="released")
    for name, build in WORKFLOWS.items():
        workflow, queue = build(), uuid.uuid4().hex
        async with WorkflowWorker(server, workflow, task_queue=queue):
            session_id = (await WorkflowClient(server, workflow, task_queue=queue).run("tea")).session_id
            await asyncio.sleep(2)
        history = await server.get_workflow_handle(session_id).fetch_history()
        (folder / f"{name}.json.gz").write_bytes(gzip.compress(history.to_json().encode(), mtime=0))
        (folder / f"{name}.txt").write_text(f"{session_id} {queue}")


OUTPUTS = {"python": ["outer: ['tea'] tea True", "inner: ['tea'] tea True"], "dotnet": ["clerk: ['tea'] True"]}


async def answer(address, folder):
    server = await connect(address)
    for name, build in WORKFLOWS.items():
        workflow, (session_id, queue) = build(), (folder / f"{name}.txt").read_text().split()
        async with WorkflowWorker(server, workflow, task_queue=queue):
            run = WorkflowClient(server, workflow, task_queue=queue).get(session_id)
            pending = await run.pending_requests()
            await run.respond({each.RequestId if name == "dotnet" else each.request_id: True for each in pending})
            result = await run.result()
        assert (result.outcome, result.outputs) == ("completed", OUTPUTS[name])
        print(f"A {name} session that the last release left waiting has finished.")


if __name__ == "__main__":
    asyncio.run({"ask": ask, "answer": answer}[sys.argv[1]](sys.argv[2], Path(sys.argv[3])))
