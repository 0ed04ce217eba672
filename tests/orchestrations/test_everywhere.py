"""Each pattern gives the same conversation wherever it runs."""

import asyncio
from functools import partial

import pytest
from agent_framework import Message, agent_middleware, chat_middleware

from tests.agents.crowd import all_at_once
from tests.orchestrations.teams import OPTIONS, Nested, Restarting, played, scenario
from twinflow import InMemoryCheckpointStorage, Retry, dotnet, orchestrations
from twinflow.testing import SpanCapture, record, scripted_agent, scripted_manager
from twinflow.traces import check

APIS = ["python", "dotnet"]
each_pattern = pytest.mark.parametrize("pattern", OPTIONS)


@each_pattern
@pytest.mark.parametrize("api", APIS)
async def test_streaming_changes_no_prompt(pattern, api):
    awaited, streamed = [await played(scenario(pattern, stream), api) for stream in (False, True)]
    assert (awaited["calls"], awaited["requests"]) == (streamed["calls"], streamed["requests"])


@each_pattern
@pytest.mark.parametrize("api", APIS)
async def test_a_restart_before_each_answer_changes_nothing(pattern, api, tmp_path):
    team = scenario(pattern, stream=True)
    assert await played(team, api, partial(Restarting, tmp_path)) == await played(team, api)


@each_pattern
async def test_a_team_works_as_a_sub_workflow(pattern):
    assert await played(scenario(pattern), "python", Nested) == await played(scenario(pattern), "python")


@each_pattern
@pytest.mark.parametrize("api", APIS)
async def test_a_team_works_as_an_agent(pattern, api):
    # In a later turn of these two, a Python agent's history would show each member what the others had answered.
    team = scenario(pattern) | ({"turns": []} if api == "python" and pattern in ("sequential", "concurrent") else {})
    plain, wrapped = await played(team, api), await played(team | {"as_agent": True}, api)
    assert (wrapped["calls"], wrapped["requests"]) == (plain["calls"], plain["requests"])


def builder_of(pattern, api, first, second, manager):
    team = [first, second]
    if api == "python":
        return {
            "sequential": lambda: orchestrations.SequentialBuilder(participants=team, strict=True),
            "concurrent": lambda: orchestrations.ConcurrentBuilder(participants=team, strict=True),
            "handoff": lambda: orchestrations.HandoffBuilder(participants=team, strict=True).with_start_agent(first),
            "group_chat": lambda: orchestrations.GroupChatBuilder(
                participants=team, selection_func=lambda s: team[s.current_round].name, max_rounds=2, strict=True
            ),
            "magentic": lambda: orchestrations.MagenticBuilder(participants=team, manager_agent=manager, strict=True),
        }[pattern]()
    make = dotnet.AgentWorkflowBuilder
    return {
        "sequential": lambda: make.CreateSequentialBuilderWith(team),
        "concurrent": lambda: make.CreateConcurrentBuilderWith(team),
        "handoff": lambda: make.CreateHandoffBuilderWith(first).WithHandoff(first, second),
        "group_chat": lambda: make.CreateGroupChatBuilderWith(
            partial(dotnet.RoundRobinGroupChatManager, MaximumIterationCount=2)
        ).AddParticipants(team),
        "magentic": lambda: make.CreateMagenticBuilderWith(manager).AddParticipants(team).RequirePlanSignoff(False),
    }[pattern]()


async def run(workflow, text):
    """The tokens that it used."""
    if not isinstance(workflow, dotnet.Workflow):
        return (await workflow.run(text)).usage
    async with dotnet.InProcessExecution.RunAsync(workflow, text) as finished:
        assert [e for e in finished.OutgoingEvents if isinstance(e, dotnet.WorkflowErrorEvent)] == []
        return finished.Usage


def users_in(call):
    return {word for message in call.messages for word in message.text.replace('"', " ").split() if word[:5] == "user-"}


def echoing_agents(pattern):
    """Two members and a manager, whose replies depend only on their prompts."""

    def answer(call):
        return " ".join(users_in(call))

    def hand_over(call):
        return {"text": answer(call), **({"handoff": "second"} if pattern == "handoff" else {})}

    def manage(call):
        if "is_request_satisfied" not in call.messages[-1].text:
            return answer(call)
        is_done = str(any(message.author_name == "second" for message in call.messages)).lower()
        return (
            f'{{"is_request_satisfied": {is_done}, "is_in_loop": false, "is_progress_being_made": true, '
            f'"next_speaker": "second", "instruction_or_question": "{answer(call)}"}}'
        )

    async def overlap(context, call_next):
        await asyncio.sleep(0)
        await call_next()

    slow = {"middleware": [agent_middleware(overlap)]}
    replies = {"first": hand_over, "second": answer, "manager": manage}
    return [scripted_agent(name, reply, **slow) for name, reply in replies.items()]


async def many_at_once(pattern, api, count):
    agents = echoing_agents(pattern)
    builder = builder_of(pattern, api, *agents)
    workflow = builder.build() if api == "python" else builder.Build(strict=True)
    usages = await all_at_once(run(workflow, f"user-{number}") for number in range(count))
    calls = [call for agent in agents for call in agent.client.calls]
    assert {len(users_in(call)) for call in calls} == {1}
    assert len({user for call in agents[1].client.calls for user in users_in(call)}) == count
    assert {usage.input_tokens for usage in usages} == {10 * len(calls) // count}


@each_pattern
@pytest.mark.parametrize("api", APIS)
async def test_sessions_that_overlap_keep_apart_and_count_their_own_tokens(pattern, api):
    await many_at_once(pattern, api, 5)


@pytest.mark.load
@each_pattern
async def test_a_thousand_sessions_at_once(pattern):
    await many_at_once(pattern, "python", 1000)


@each_pattern
@pytest.mark.parametrize("api", APIS)
async def test_a_retried_turn_leaves_nothing_behind(pattern, api):
    async def prompts(failure):
        first = scripted_agent(
            "first", *failure, {"text": "One.", "handoff": "second" if pattern == "handoff" else None}
        )
        second, manager = scripted_agent("second", *failure, "Two."), scripted_manager("first", "second")
        builder, retry = builder_of(pattern, api, first, second, manager), Retry(attempts=2, delay=0)
        await run(
            builder.with_policy(retry=retry).build() if api == "python" else builder.WithPolicy(retry=retry).Build(),
            "Go.",
        )
        return [[message.text for message in agent.client.calls[-1].messages] for agent in (first, second)]

    assert await prompts([ConnectionError("down")]) == await prompts([])


@each_pattern
async def test_a_dotnet_team_works_as_a_sub_workflow(pattern):
    async def output(is_nested):
        first = scripted_agent("first", {"text": "One.", "handoff": "second" if pattern == "handoff" else None})
        workflow = builder_of(
            pattern, "dotnet", first, scripted_agent("second", "Two."), scripted_manager("first")
        ).Build()
        if is_nested:
            step = workflow.BindAsExecutor("team")
            workflow = dotnet.WorkflowBuilder(step).WithOutputFrom(step).Build()
        async with dotnet.InProcessExecution.RunAsync(workflow, [Message("user", ["Go."])]) as finished:
            [event] = [e for e in finished.OutgoingEvents if type(e) is dotnet.WorkflowOutputEvent and e.Is(list)]
            return [message.text for message in event.Data]

    assert await output(is_nested=True) == await output(is_nested=False)


@each_pattern
@pytest.mark.parametrize("api", APIS)
async def test_its_trace_keeps_the_contract(pattern, api):
    capture = SpanCapture()
    await record(scenario(pattern), api, api, capture=capture)
    assert [finding for finding in check(capture.spans).findings if finding.level == "violation"] == []


@each_pattern
async def test_a_team_goes_on_from_any_of_its_checkpoints(pattern):
    def build(agents):
        return builder_of(pattern, "python", *agents).with_checkpointing(store).build()

    def last_prompts(agents):
        return {agent.name: [m.text for m in agent.client.calls[-1].messages] for agent in agents if agent.client.calls}

    store, first = InMemoryCheckpointStorage(), echoing_agents(pattern)
    await (workflow := build(first)).run("user-1")
    resumed = 0
    for checkpoint in await store.list_checkpoints(workflow_name=workflow.name):
        await build(again := echoing_agents(pattern)).run(checkpoint_id=checkpoint.checkpoint_id)
        assert last_prompts(again).items() <= last_prompts(first).items()
        resumed += bool(last_prompts(again))
    assert resumed >= 2


@pytest.mark.parametrize("api", APIS)
async def test_a_service_that_keeps_the_history_is_sent_a_handoffs_result_once(api):
    @chat_middleware
    async def keep(context, call_next):
        await call_next()
        context.result.conversation_id = "thread"

    served = {"middleware": [keep], "default_options": {"store": True}}
    served["require_per_service_call_history_persistence"] = api == "python"
    first = scripted_agent("first", {"handoff": "second"}, "Back.", **served)
    builder = builder_of(
        "handoff", api, first, second := scripted_agent("second", {"text": "No.", "handoff": "first"}), None
    )
    if api == "python":
        await builder.build().run("Go.")
    else:
        async with dotnet.InProcessExecution.OpenStreamingAsync(builder.WithHandoff(second, first).Build()) as run:
            await run.TrySendMessageAsync("Go.")
            await run.TrySendMessageAsync(dotnet.TurnToken())
            _ = [event async for event in run.WatchStreamAsync(blockOnPendingRequest=False)]
    sent = [c.call_id or c.text for call in first.client.calls for m in call.messages for c in m.contents]
    assert sent == ["Go.", "first-1", "No."]
