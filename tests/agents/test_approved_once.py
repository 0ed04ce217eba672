"""One approval is one run of the tool, whatever cuts its turn short."""

import asyncio
import threading
from contextlib import suppress

import agent_framework
import pytest
from agent_framework import Message, tool

import twinflow
from tests.agents.scripted import calling, scripted_agent
from twinflow import WorkflowBuilder, dotnet
from twinflow.checkpoints import SqliteCheckpointStorage
from twinflow.orchestrations import ConcurrentBuilder
from twinflow.upstream import UpstreamWorkflowExecutor


class Payment:
    """An agent whose approved tool ends only once it is let."""

    def __init__(self, kind="async def"):
        self.runs, self.begun, self.may_end = 0, threading.Event(), threading.Event()
        function = self.plain if kind == "def" else self.awaited
        pay = tool(function, name="pay", approval_mode="always_require")
        self.agent = scripted_agent("payer", calling("pay"), tools=[pay])

    def plain(self) -> str:
        self.runs += 1
        self.begun.set()
        self.may_end.wait(30)
        return "paid"

    async def awaited(self) -> str:
        return await asyncio.to_thread(self.plain)

    async def cut_short(self, running):
        task = asyncio.ensure_future(running)
        await asyncio.to_thread(self.begun.wait)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    def results(self):
        return [str(c.result) for m in self.agent.client.calls[-1] for c in m.contents if c.type == "function_result"]


def approved(result):
    return {e.request_id: e.data.to_function_approval_response(True) for e in result.get_request_info_events()}


def around(member, **arguments):
    return WorkflowBuilder(start_executor=member, **arguments).build()


PLACES = {
    "executor": lambda agent: agent,
    "sub-workflow": lambda agent: twinflow.WorkflowExecutor(around(agent), "sub", True, propagate_request=True),
    "workflow as an agent": lambda agent: around(agent).as_agent("team"),
    "two of those": lambda agent: around(around(agent).as_agent("team")).as_agent("firm"),
    "upstream's workflow": lambda agent: UpstreamWorkflowExecutor(
        lambda: agent_framework.WorkflowBuilder(start_executor=agent, output_from=[agent]).build(), "theirs", True
    ),
}


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(("place", "kind"), [("executor", "def"), *((place, "async def") for place in PLACES)])
async def test_a_cancelled_call_that_is_repeated_waits_for_the_tool(place, kind, is_stored, tmp_path):
    payment = Payment(kind)
    async with SqliteCheckpointStorage(tmp_path / "db") as store:

        def build():
            return around(PLACES[place](payment.agent), name="w", checkpoint_storage=store if is_stored else None)

        session = build().session("s")
        answers = approved(await session.run("go"))
        await payment.cut_short(session.run(responses=answers))
        asyncio.get_running_loop().call_later(0.01, payment.may_end.set)
        await (build().session("s") if is_stored else session).run(responses=answers)
    assert (payment.runs, payment.results()) == (1, ["paid"])


async def test_a_siblings_failure_does_not_repeat_it():
    payment, failures = Payment(), [ConnectionError()]

    @tool(approval_mode="always_require")
    async def look() -> str:
        return str(await asyncio.to_thread(payment.begun.wait))

    def reply(messages):
        if messages[-1].role == "tool" and failures:
            raise failures.pop()
        return calling("look")(messages)

    workflow = ConcurrentBuilder(participants=[payment.agent, scripted_agent("b", reply, tools=[look])]).build()
    answers = approved(await workflow.run("go"))
    with pytest.raises(ConnectionError):
        await workflow.run(responses=answers)
    payment.may_end.set()
    await workflow.run(responses=answers)
    assert (payment.runs, payment.results()) == (1, ["paid"])


async def test_a_new_question_after_a_stop_does_not_repeat_it():
    payment = Payment("def")
    team = around(payment.agent).as_agent("team")
    session = team.create_session()
    [request] = (await team.run("go", session=session)).user_input_requests
    await payment.cut_short(team.run(Message("user", [request.to_function_approval_response(True)]), session=session))
    payment.may_end.set()
    await team.run("Did it go through?", session=session)
    assert (payment.runs, payment.results()) == (1, ["paid"])


def test_a_tool_that_ends_with_its_event_loop_is_reported_and_not_repeated():
    runs = []

    async def leave(answers):
        begun.append(asyncio.Event())
        task = asyncio.ensure_future(session.run(responses=answers))
        await begun[0].wait()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    @tool(approval_mode="always_require")
    async def pay() -> str:
        runs.append(begun[0].set())
        return "paid" if len(runs) > 1 else await asyncio.Future()

    async def go(*args, **keywords):
        return await session.run(*args, **keywords)

    begun, session = [], around(scripted_agent("payer", calling("pay"), tools=[pay])).session("s")
    answers = approved(asyncio.run(go("go")))
    asyncio.run(leave(answers))
    [reply] = asyncio.run(go(responses=answers)).get_outputs()
    assert (len(runs), "was interrupted" in reply.text) == (1, True)


async def test_a_retry_after_a_policys_time_out_waits_for_the_tool():
    payment = Payment()
    retry = twinflow.Retry(attempts=500, delay=0)
    workflow = WorkflowBuilder(start_executor=payment.agent).with_policy(timeout=0.05, retry=retry).build()
    answers = approved(await workflow.run("go"))
    asyncio.get_running_loop().call_later(0.12, payment.may_end.set)
    await workflow.run(responses=answers)
    assert (payment.runs, payment.results()) == (1, ["paid"])


@pytest.mark.parametrize("is_handoff", [False, True])
@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_dotnet_run_that_is_cancelled_and_resumed_waits_for_the_tool(is_stored, is_handoff):
    payment, manager = Payment(), dotnet.CheckpointManager.CreateInMemory() if is_stored else None

    def build():
        if is_handoff:
            return dotnet.HandoffWorkflowBuilder(payment.agent).WithHandoff(payment.agent, scripted_agent()).Build()
        return dotnet.WorkflowBuilder(payment.agent).Build()

    async with dotnet.InProcessExecution.RunAsync(build(), "go", manager, "s") as run:
        [request] = [event.Request for event in run.OutgoingEvents if isinstance(event, dotnet.RequestInfoEvent)]
        answers = [request.CreateResponse(request.Data.to_function_approval_response(True))]
        await payment.cut_short(run.ResumeAsync(answers))
        asyncio.get_running_loop().call_later(0.01, payment.may_end.set)
        if not is_stored:
            await run.ResumeAsync(answers)
    if is_stored:
        async with dotnet.InProcessExecution.ResumeSessionAsync(build(), "s", manager) as run:
            assert run.Outcome == "completed"
    assert (payment.runs, payment.results()) == (1, ["paid"])
