"""A team goes on soundly after an outage, a stop button, or a message that comes too early."""

import asyncio
from contextlib import suppress
from itertools import count

import pytest
from agent_framework import AgentSession, Message, agent_middleware, tool

from tests.orchestrations.test_everywhere import APIS, builder_of
from twinflow import InMemoryCheckpointStorage, Retry, WorkflowBuilder, WorkflowException, WorkflowExecutor, dotnet
from twinflow import orchestrations as teams
from twinflow.testing import scripted_agent, scripted_manager

refund = tool(lambda: "refunded", name="refund", approval_mode="always_require")


def last_words(call):
    return [message.text for message in call.messages if message.role == "user"][-1]


def echo(name, *, fails_at=(), hands_off_on=None, **options):
    numbers = count(1)

    def reply(call):
        if next(numbers) in fails_at:
            raise ConnectionError("down")
        return {"handoff": "second"} if call.messages[-1].text == hands_off_on else f"{name} on {last_words(call)}"

    return scripted_agent(name, reply, **options)


def prompts(agent):
    return [[message.text for message in call.messages if message.text] for call in agent.client.calls]


def as_agent(pattern, api, first, second, store=None):
    builder = builder_of(pattern, api, first, second, None)
    if api == "python":
        return (builder.with_checkpointing(store) if store else builder).build().as_agent("team")
    environment = store and dotnet.InProcessExecution.Default.WithCheckpointing(dotnet.CheckpointManager(store))
    return builder.Build().AsAIAgent(name="team", executionEnvironment=environment)


async def say(agent, text, session, stream=False):
    running = agent.run(text, session=session, stream=stream)
    return await (running.get_final_response() if stream else running)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("pattern", ["sequential", "concurrent", "handoff", "group_chat"])
async def test_a_sessions_id_is_enough_for_the_history_and_for_a_repeated_call(pattern, api):
    async def played(*, by_id, stream=False):
        agents = echo("first", hands_off_on="two" if pattern == "handoff" else None), echo("second", fails_at=[by_id])
        store, kept = InMemoryCheckpointStorage(), AgentSession(session_id="ann")
        for text in "one", "two", "two":
            for _ in range(2):
                session = AgentSession(session_id="ann") if by_id else kept
                with suppress(ConnectionError):
                    reply = await say(as_agent(pattern, api, *agents, store), text, session, stream)
                    if all(content.type != "error" for message in reply.messages for content in message.contents):
                        break
        return prompts(agents[0]), prompts(agents[1])[1 if by_id else 0 :]

    assert await played(by_id=True) == await played(by_id=False) == await played(by_id=True, stream=True)


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize("approval_mode", ["never_require", "always_require"])
async def test_the_history_leaves_out_the_words_of_a_tool_call_streamed_or_not(approval_mode, by_id):
    async def played(stream):
        pay = tool(lambda: "paid", name="pay", approval_mode=approval_mode)
        payer = scripted_agent("second", {"text": "One moment.", "calls": ["pay"]}, "Paid.", "Bye.", tools=[pay])
        team, kept = as_agent("sequential", "python", first := echo("first"), payer), AgentSession(session_id="ann")

        def session():
            return AgentSession(session_id="ann") if by_id else kept

        for request in (await say(team, "one", session(), stream)).user_input_requests:
            await say(team, request.to_function_approval_response(True), session(), stream)
        await say(team, "two", session(), stream)
        return prompts(first)[-1]

    assert await played(True) == await played(False) == ["one", "first on one", "Paid.", "two"]


async def test_streamed_words_of_a_tool_call_may_be_sent_back_with_its_approval():
    payer = scripted_agent("second", {"text": "One moment.", "calls": ["refund"]}, "Paid.", tools=[refund])
    team, session = as_agent("sequential", "python", echo("first"), payer), AgentSession()
    reply = await say(team, "one", session, stream=True)
    [request] = reply.user_input_requests
    thread = ["one", Message("assistant", ["One moment."]), request.to_function_approval_response(True)]
    assert (reply.text.strip(), (await say(team, thread, session, stream=True)).text) == ("One moment.", "Paid.")


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_repeated_call_shows_the_approval_that_a_sibling_of_the_failure_asked_for(api, stream):
    payer = scripted_agent("first", {"calls": ["refund"]}, "Paid.", tools=[refund])
    team, session = as_agent("concurrent", api, payer, echo("second", fails_at=[1])), AgentSession()
    with suppress(ConnectionError):
        await say(team, "go", session, stream)
    [request] = (await say(team, "go", session, stream)).user_input_requests
    assert "Paid." in (await say(team, request.to_function_approval_response(True), session, stream)).text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("is_stopped", [False, True])
async def test_new_words_after_a_failure_or_a_stop_follow_the_earlier_ones(is_stopped, stream):
    has_begun = asyncio.Event()

    @agent_middleware
    async def hang_once(context, call_next):
        if is_stopped and not has_begun.is_set():
            has_begun.set()
            await asyncio.Future()
        await call_next()

    second = echo("second", fails_at=[] if is_stopped else [1], middleware=[hang_once])
    team, session = as_agent("handoff", "python", echo("first", hands_off_on="two"), second), AgentSession()
    await say(team, "one", session, stream)
    task = asyncio.create_task(say(team, "two", session, stream))
    if is_stopped:
        await has_begun.wait()
        task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    reply = await say(team, "hello?", session, stream)
    assert (reply.text.split("\n")[-1], len(reply.user_input_requests)) == ("second on hello?", 1)
    assert prompts(second)[-1] == ["one", "first on one", "two", "second on two", "hello?"]


@pytest.mark.parametrize("stream", [False, True])
async def test_work_that_always_fails_after_a_handoff_says_how_to_get_out(stream):
    second = echo("second", fails_at=range(100))
    team, session = as_agent("handoff", "python", echo("first", hands_off_on="two"), second), AgentSession()
    await say(team, "one", session, stream)
    for text, is_held_up in ("two", False), ("hello?", True), ("anyone?", True):
        with pytest.raises(ConnectionError) as raised:
            await say(team, text, session, stream)
        assert ("end_session()" in str(getattr(raised.value, "__notes__", ""))) == is_held_up
    await team.end_session(session)
    assert (await say(team, "hello?", session, stream)).text.strip() == "first on hello?"


async def test_a_dotnet_agent_says_in_its_error_that_earlier_work_blocks_it():
    payer = scripted_agent("first", {"calls": ["refund"]}, "Paid.", tools=[refund])
    team, session = as_agent("sequential", "dotnet", payer, echo("second", fails_at=range(100))), AgentSession()
    [request] = (await say(team, "go", session)).user_input_requests
    for given, is_held_up in (request.to_function_approval_response(True), False), ("hello?", True):
        [error] = (await say(team, given, session)).messages[-1].contents
        assert ("end_session()" in error.message, "down" in error.message) == (is_held_up, False)


async def test_new_words_cancel_an_approval_that_only_the_earlier_ones_led_to():
    second = scripted_agent("second", ConnectionError(), {"calls": ["refund"]}, "Not paid.", "Hello.", tools=[refund])
    team, session = as_agent("handoff", "python", echo("first", hands_off_on="two"), second), AgentSession()
    await say(team, "one", session)
    with pytest.raises(ConnectionError):
        await say(team, "two", session)
    assert (await say(team, "hello?", session)).text.split() == ["Not", "paid.", "Hello."]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_handoff_that_is_a_step_of_another_agent_takes_plain_text(stream):
    inner, session = as_agent("handoff", "python", echo("first"), echo("second")), AgentSession()
    team = teams.SequentialBuilder(participants=[inner]).build().as_agent("outer")
    replies = [(await say(team, text, session, stream)).text.strip() for text in ("one", "[]", "three")]
    assert replies == ["first on one", "first on []", "first on three"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("store", [None, InMemoryCheckpointStorage])
async def test_an_autonomous_agent_is_retried_from_the_reply_that_failed(store, stream):
    sent = []
    mail = tool(lambda: sent.append("once") or "sent", name="mail")
    ann = scripted_agent("ann", {"calls": ["mail"]}, "One.", ConnectionError(), "Two.", "Three.", tools=[mail])
    builder = teams.HandoffBuilder(participants=[ann], checkpoint_storage=store and store()).with_start_agent(ann)
    workflow = builder.with_autonomous_mode(turn_limits={"ann": 2}).with_policy(retry=Retry(2, 0)).build()
    running = workflow.run("Go.", stream=stream)
    result = await (running.get_final_response() if stream else running)
    assert ("".join(output.text for output in result.get_outputs()), sent) == ("One.Two.Three.", ["once"])
    assert prompts(ann)[-1][1::2] == ["One.", "Two."]


async def test_a_concurrent_team_refuses_an_input_while_a_member_waits():
    payer = scripted_agent("first", {"calls": ["refund"]}, "Paid.", "Nothing more.", tools=[refund])
    session = teams.ConcurrentBuilder(participants=[payer, echo("second")]).build().session("s")
    [request] = (await session.run("one")).get_request_info_events()
    with pytest.raises(WorkflowException, match="'first' still waits for an answer"):
        await session.run("two")
    with pytest.raises(ValueError, match=r"with request.data.to_function_approval_response\(True\)"):
        await session.run(responses={request.request_id: True})
    answered = await session.run(responses={request.request_id: request.data.to_function_approval_response(True)})
    outputs = [*answered.get_outputs(), *(await session.run("two")).get_outputs()]
    assert [output.text for output in outputs] == ["Paid.\nsecond on one", "Nothing more.\nsecond on two"]


async def test_a_dotnet_concurrent_team_refuses_it_too():
    payer = scripted_agent("first", {"calls": ["refund"]}, "Paid.", tools=[refund])
    workflow = dotnet.AgentWorkflowBuilder.BuildConcurrent([payer, echo("second")])
    async with dotnet.InProcessExecution.RunAsync(workflow, "one") as run:
        [request] = [event.Request for event in run.NewEvents if isinstance(event, dotnet.RequestInfoEvent)]
        await run.ResumeAsync("two", dotnet.TurnToken())
        [error] = [event.Data for event in run.NewEvents if isinstance(event, dotnet.WorkflowErrorEvent)]
        await run.ResumeAsync([request.CreateResponse(request.Data.to_function_approval_response(True))])
        [output] = [event.Data for event in run.NewEvents if type(event) is dotnet.WorkflowOutputEvent]
    assert "'first' still waits for an answer" in str(error)
    assert [message.text for message in output] == ["Paid.", "second on one"]


async def test_an_outage_of_a_magentic_managers_model_fails_the_turn_and_resets_nobody():
    manager, numbers = scripted_manager("ann"), count(1)

    @agent_middleware
    async def fail_once(context, call_next):
        if next(numbers) == 4:  # The second ledger.
            raise ConnectionError("down")
        await call_next()

    manager.middleware = [fail_once]
    session = teams.MagenticBuilder(participants=[ann := echo("ann")], manager_agent=manager).build().session("s")
    with pytest.raises(ConnectionError):
        await session.run("Go.")
    assert (len((await session.run("Go.")).get_outputs()), len(ann.client.calls)) == (1, 1)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_magentic_agent_takes_a_new_task_after_one_that_failed_past_its_approval(stream):
    ann = scripted_agent("ann", {"calls": ["refund"]}, ConnectionError(), "Paid.", tools=[refund])
    manager, session = scripted_manager("ann"), AgentSession()
    team = teams.MagenticBuilder(participants=[ann], manager_agent=manager).build().as_agent("team")
    [request] = (await say(team, "Pay.", session, stream)).user_input_requests
    with pytest.raises(ConnectionError):
        await say(team, request.to_function_approval_response(True), session, stream)
    for task in "Count the stock.", "Close the shop.":
        assert (await say(team, task, session, stream)).text
        assert task in prompts(manager)[-1][-1]


@pytest.mark.parametrize("is_nested", [False, True])
async def test_an_input_takes_the_place_of_the_answer_that_a_handoff_waits_for(is_nested):
    first, second = echo("first", hands_off_on="one"), echo("second")
    workflow = teams.HandoffBuilder(participants=[first, second]).with_start_agent(first).build()
    if is_nested:
        team = WorkflowExecutor(workflow, "team", allow_direct_output=True, propagate_request=True)
        workflow = WorkflowBuilder(start_executor=team).build()
    session = workflow.session("s")
    await session.run("one")
    [request] = (await session.run("two")).get_request_info_events()
    ended = await session.run(responses={request.request_id: teams.HandoffAgentUserRequest.terminate()})
    assert ended.outcome == "completed"
