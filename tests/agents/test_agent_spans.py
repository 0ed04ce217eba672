"""An agent's own GenAI spans nest under its executor's."""

import asyncio

import pytest
from agent_framework import tool
from opentelemetry import trace

import twinflow
from tests.agents.scripted import calling, scripted_agent
from tests.telemetry.spans import Spans
from twinflow import dotnet
from twinflow.observability import enable_instrumentation


@pytest.fixture
def spans(monkeypatch):
    """Stands in for the global provider, which is where agents send their spans."""
    collected = Spans()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: collected.provider)
    return collected


@tool
def look_up() -> str:
    return "found"


async def run(api, agent, streams):
    if api == "python":
        running = twinflow.WorkflowBuilder(start_executor=agent).build().run("canary", stream=streams)
        await (running.get_final_response() if streams else running)
        return
    async with dotnet.InProcessExecution.RunStreamingAsync(dotnet.WorkflowBuilder(agent).Build(), "canary") as handle:
        await handle.TrySendMessageAsync(dotnet.TurnToken(emitEvents=streams))
        await handle.RunToCompletionAsync()


@pytest.mark.parametrize("profile", ["python", "dotnet"])
@pytest.mark.parametrize("streams", [False, True])
async def test_they_nest_and_leak_no_prompt(api, profile, streams, spans):
    enable_instrumentation(profile=profile)
    await run(api, scripted_agent(id="1", reply=calling("look_up"), tools=[look_up]), streams)
    invocation = spans.one("invoke_agent")
    assert spans.parent(invocation) is spans.handled_by("bot_1" if profile == "dotnet" else "bot")[-1]
    assert [spans.parent(span) for span in spans.named("chat") + spans.named("execute_tool")] == [invocation] * 3
    assert spans.unended == []
    assert not [span.name for span in spans.all if "canary" in span.to_json()]


@pytest.mark.parametrize("streams", [False, True])
async def test_they_end_when_the_run_is_cancelled(api, streams, spans):
    entered = asyncio.Event()

    @tool
    async def hang() -> str:
        entered.set()
        await asyncio.Event().wait()

    enable_instrumentation()
    running = asyncio.create_task(run(api, scripted_agent(reply=calling("hang"), tools=[hang]), streams))
    await entered.wait()
    running.cancel()
    await asyncio.wait([running])
    assert spans.named("execute_tool")
    assert spans.unended == []
