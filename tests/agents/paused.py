"""The workflows behind `fixtures/0.1`. Version 0.1 ran this as `python -m tests.agents.paused FOLDER`."""

import asyncio
import sys

from agent_framework import Content, tool

import twinflow
from tests.agents.scripted import scripted_agent
from twinflow import dotnet


def build(api, folder, paid):
    @tool(approval_mode="always_require")
    def pay() -> str:
        paid.append("once")
        return "paid"

    def reply(messages):
        call = Content.from_function_call("call-1", "pay", arguments="{}")
        return "settled" if messages[-1].role == "tool" else [Content.from_text("One moment."), call]

    payer, clerk = scripted_agent("payer", reply, tools=[pay]), scripted_agent("clerk", lambda _: "filed")
    store = twinflow.FileCheckpointStorage(folder)
    if api == "python":
        builder = twinflow.WorkflowBuilder(name=api, start_executor=payer, checkpoint_storage=store)
        return builder.add_edge(payer, clerk).build(), store, clerk
    return dotnet.WorkflowBuilder(payer).WithName(api).AddEdge(payer, clerk).WithOutputFrom(clerk).Build(), store, clerk


async def leave_paused(folder):
    await build("python", folder, [])[0].session("python").run("Refund me.")
    workflow, store, _ = build("dotnet", folder, [])
    await dotnet.InProcessExecution.RunAsync(
        workflow, "Refund me.", dotnet.CheckpointManager.CreateJson(store), "dotnet"
    )


if __name__ == "__main__":
    asyncio.run(leave_paused(sys.argv[1]))
