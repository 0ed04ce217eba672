import pytest

from tests.orchestrations.teams import OPTIONS, essence, played, scenario
from tests.orchestrations.test_after_failures import echo, refund
from tests.temporal.cluster import error_of
from twinflow import WorkflowConvergenceException
from twinflow.orchestrations import ConcurrentBuilder, GroupChatBuilder, HandoffBuilder
from twinflow.testing import record, scripted_agent


@pytest.mark.load
@pytest.mark.parametrize("pattern", OPTIONS)
async def test_a_team_has_the_conversation_that_it_has_locally(address, api, pattern):
    team = scenario(pattern, stream=api == "dotnet")
    remote, local = essence(await record(team, api, None, temporal=address)), await played(team, api)
    for step in [*remote["outputs"], *local["outputs"]] if pattern == "concurrent" else ():
        step.sort(key=lambda message: message["author"])  # Agents that work at once may stream in either order.
    assert remote == local


async def test_a_concurrent_team_refuses_an_input_while_a_member_waits(cluster):
    payer = scripted_agent("first", {"calls": ["refund"]}, "Paid.", tools=[refund])
    async with cluster.serving(ConcurrentBuilder(participants=[payer, echo("second")]).build()) as client:
        session = client.session(cluster.queue)
        await session.run("one")
        assert "'first' still waits for an answer" in str(await error_of(session.run("two")))
        await session.end()


async def test_an_input_takes_the_place_of_the_answer_that_a_handoff_waits_for(cluster):
    ann = echo("ann")
    async with cluster.serving(HandoffBuilder(participants=[ann]).with_start_agent(ann).build()) as client:
        session = client.session(cluster.queue)
        await session.run("one")
        await session.run("two")
        assert [request.data.agent_response.text for request in await session.pending_requests()] == ["ann on two"]
        await session.end()


async def test_an_input_to_a_group_chat_waits_behind_an_approval(cluster):
    payer = scripted_agent("payer", {"calls": ["refund"]}, "Paid.", "Nothing more.", tools=[refund])
    chat = GroupChatBuilder(participants=[payer], selection_func=lambda _: "payer", max_rounds=1, output_from=[payer])
    async with cluster.serving(chat.build()) as client:
        session = client.session(cluster.queue)
        await session.run("one")
        assert (await session.run("two")).outputs == []
        [request] = await session.pending_requests()
        await session.respond({request.request_id: request.data.to_function_approval_response(True)})
        assert [output.text for output in (await session.result()).outputs][:1] == ["Paid."]
        await session.end()


async def test_a_cycle_of_handoffs_has_its_bound(cluster):
    ping, pong = scripted_agent("ping", {"handoff": "pong"}), scripted_agent("pong", {"handoff": "ping"})
    team = HandoffBuilder(participants=[ping, pong], max_handoffs=3).with_start_agent(ping)
    async with cluster.serving(team.build()) as client:
        with pytest.raises(WorkflowConvergenceException, match="handed off 3 times"):
            await client.run("Go.")
