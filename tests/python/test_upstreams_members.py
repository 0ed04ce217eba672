"""Members that the Python API has because upstream's has them, and that no other test reaches."""

import os
import sys
from typing import Never
from uuid import UUID

import agent_framework
import pytest
from agent_framework import AgentResponse, Message

import twinflow
from twinflow import (
    Executor,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowEventSource,
    WorkflowRunState,
    executor,
    handler,
)
from twinflow import orchestrations as teams
from twinflow.orchestrations import HandoffAgentExecutor, HandoffConfiguration
from twinflow.testing import scripted_agent, scripted_manager
from twinflow.upstream import as_upstream


@executor
async def first(text: str, ctx: WorkflowContext[str, str]) -> None:
    await ctx.send_message(text)
    await ctx.yield_output("half")


@executor
async def last(text: str, ctx: WorkflowContext[Never, str]) -> None:
    await ctx.yield_output(text)


@executor
async def count(number: int, ctx: WorkflowContext[str]) -> None: ...


def chain():
    builder = WorkflowBuilder(start_executor=first, output_from=[last], intermediate_output_from=[first])
    return builder.add_edge(first, last).build()


def test_a_workflow_says_what_each_executor_is_for():
    workflow = chain()
    assert (workflow.get_start_executor(), workflow.get_intermediate_executors()) == (first, [first])
    assert [workflow.is_terminal_executor(each) for each in ("first", "last")] == [False, True]
    assert [workflow.is_intermediate_executor(each) for each in ("first", "last")] == [True, False]
    assert workflow.max_iterations == twinflow.DEFAULT_MAX_ITERATIONS == 100


async def test_a_context_says_who_sent_and_what_the_handler_has_done():
    seen = []

    class Middle(Executor):
        @handler
        async def on_text(self, text: str, ctx: WorkflowContext[str, int]) -> None:
            await ctx.send_message("on")
            await ctx.yield_output(7)
            seen.append((ctx.get_source_executor_id(), ctx.get_sent_messages(), ctx.get_yielded_outputs()))

    @executor
    async def join(texts: list[str], ctx: WorkflowContext) -> None:
        seen.append(ctx.source_executor_ids)
        with pytest.raises(RuntimeError):
            ctx.get_source_executor_id()

    middle = Middle("middle", type_="Relay")
    builder = WorkflowBuilder(start_executor=first).add_edge(first, middle)
    await builder.add_fan_in_edges([first, middle], join).build().run("go")
    assert seen == [("first", ["on"], [7]), ["first", "middle"]]
    assert middle.type == middle.type_ == "Relay"


async def test_events_say_who_made_them():
    @executor
    async def report(text: str, ctx: WorkflowContext) -> None:
        await ctx.add_event(twinflow.WorkflowEvent("news", text))

    result = await WorkflowBuilder(start_executor=report).build().run("go")
    origins = {event.type: event.origin for event in result}
    assert origins["news"] is WorkflowEventSource.EXECUTOR
    assert origins["superstep_started"] is WorkflowEventSource.FRAMEWORK
    assert twinflow.WorkflowEvent.status(WorkflowRunState.STARTED).state == "STARTED"


@pytest.mark.parametrize("is_sensitive", [False, True])
def test_error_details_hold_the_text_only_when_asked(is_sensitive):
    details = twinflow.WorkflowErrorDetails.from_exception(ValueError("secret"), include_sensitive_data=is_sensitive)
    assert (details.error_type, "secret" in repr(details)) == ("ValueError", is_sensitive)


def test_a_validation_error_names_its_check_and_its_edge():
    with pytest.raises(twinflow.TypeCompatibilityError) as raised:
        WorkflowBuilder(start_executor=first).add_edge(first, count).build()
    error = raised.value
    assert error.validation_type is twinflow.ValidationTypeEnum.TYPE_COMPATIBILITY
    assert (error.target_executor_id, error.source_types, error.target_types) == ("count", [str], [int])


def test_with_text_replaces_only_the_reply():
    asked, said = Message("user", ["Hello"]), Message("assistant", ["Hi"])
    response = twinflow.AgentExecutorResponse("writer", AgentResponse(messages=[said]), [asked, said])
    edited = response.with_text("Good day")
    assert [message.text for message in edited.full_conversation] == ["Hello", "Good day"]
    assert (edited.agent_response.text, response.agent_response.text) == ("Good day", "Hi")


@pytest.mark.parametrize(
    ("save", "kind"), [(twinflow.WorkflowViz.save_png, "png"), (twinflow.WorkflowViz.save_pdf, "pdf")]
)
def test_a_picture_is_what_graphviz_makes_of_the_graph(save, kind, tmp_path, monkeypatch):
    dot = tmp_path / "dot"
    dot.write_text(f"#!{sys.executable}\nimport sys; sys.stdout.write(sys.argv[1] + sys.stdin.read())")
    dot.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    viz = twinflow.WorkflowViz(chain())
    assert save(viz, tmp_path / "graph") == str(tmp_path / f"graph.{kind}")
    assert (tmp_path / f"graph.{kind}").read_text() == f"-T{kind}{viz.to_digraph()}"


async def test_two_handoff_executors_can_be_wired_by_hand():
    billing = HandoffAgentExecutor(scripted_agent("billing", "Refunded."), [])
    triage = HandoffAgentExecutor(
        scripted_agent("triage", {"handoff": "billing"}), [HandoffConfiguration(target="billing")]
    )
    workflow = WorkflowBuilder(start_executor=triage).add_edge(triage, billing).add_edge(billing, triage).build()
    assert (await workflow.run("Help")).get_outputs()[-1].text == "Refunded."


async def test_a_group_chat_tells_its_rounds_and_lets_an_executor_listen():
    heard = []

    class Scribe(Executor):
        @handler
        async def listen(self, said: teams.GroupChatParticipantMessage, ctx: WorkflowContext) -> None:
            heard.extend(message.text for message in said.messages)

        @handler
        async def speak(self, _: teams.GroupChatRequestMessage, ctx: WorkflowContext[teams.GroupChatResponseMessage]):
            await ctx.send_message(teams.GroupChatResponseMessage(Message("assistant", ["Noted."])))

    members = [scripted_agent("ann", "One."), Scribe("scribe", shareable=True)]
    builder = teams.GroupChatBuilder(
        participants=members, selection_func=lambda state: ["ann", "scribe"][state.current_round], max_rounds=2
    )
    workflow = builder.build()
    told = [event.data for event in await workflow.run("Go.") if event.type == "group_chat"]
    asked = [each for each in told if isinstance(each, teams.GroupChatRequestSentEvent)]
    assert [(each.round_index, each.participant_name) for each in asked] == [(0, "ann"), (1, "scribe")]
    assert heard == ["Go.", "One."]
    assert workflow.start_executor_id == builder.DEFAULT_ORCHESTRATOR_ID
    registry = teams.ParticipantRegistry([twinflow.AgentExecutor(members[0]), members[1]])
    assert [registry.is_agent(name) for name in ("ann", "scribe")] == [True, False]


async def test_a_magentic_manager_uses_each_prompt_that_is_given():
    lead = scripted_manager("ann")
    workflow = teams.MagenticBuilder(
        participants=[scripted_agent("ann", "One.")],
        manager_agent=lead,
        enable_plan_review=True,
        task_ledger_facts_prompt="facts?",
        task_ledger_plan_prompt="plan?",
        task_ledger_full_prompt="{facts} {plan}",
        task_ledger_facts_update_prompt="new facts?",
        task_ledger_plan_update_prompt="new plan?",
        final_answer_prompt="answer?",
    ).build()
    [request] = (await workflow.run("Go.")).get_request_info_events()
    review = request.data
    assert (review.plan.text, review.plan.author_name) == (
        "Manager note 1. Manager note 2.",
        teams.MAGENTIC_MANAGER_NAME,
    )
    assert (review.current_progress, review.is_stalled) == (None, False)
    [request] = (
        await workflow.run(responses={request.request_id: review.revise("Shorter.")})
    ).get_request_info_events()
    await workflow.run(responses={request.request_id: request.data.approve()})
    asked = [call.messages[-1].text for call in lead.client.calls]
    assert [*asked[:4], asked[-1]] == ["facts?", "plan?", "new facts?", "new plan?", "answer?"]


def test_upstreams_labels_and_states_keep_their_values():
    labels = teams.ORCH_MSG_KIND_USER_TASK, teams.ORCH_MSG_KIND_TASK_LEDGER
    assert labels == ("user_task", "task_ledger")
    assert (teams.ORCH_MSG_KIND_INSTRUCTION, teams.ORCH_MSG_KIND_NOTICE) == ("instruction", "notice")
    state = teams.OrchestrationState.from_dict(
        teams.OrchestrationState(round_index=3, orchestrator_name="hub").to_dict()
    )
    assert (state.round_index, state.orchestrator_name) == (3, "hub")


@pytest.mark.parametrize("given", ["Go.", Message("user", ["Go."]), [Message("user", ["Go."])]])
@pytest.mark.parametrize("is_chat", [False, True])
async def test_an_agent_and_a_chat_take_text_a_message_or_a_list(given, is_chat):
    ann = scripted_agent("ann", "One.")
    chat = teams.GroupChatBuilder(participants=[ann], selection_func=lambda _: "ann", max_rounds=1)
    await (chat if is_chat else WorkflowBuilder(start_executor=ann)).build().run(given)
    assert [message.text for message in ann.client.calls[0].messages] == ["Go."]


async def test_a_handoff_executor_takes_an_earlier_agents_conversation():
    greeter, billing = scripted_agent("greeter", "Hello."), scripted_agent("billing", "Refunded.")
    builder = WorkflowBuilder(start_executor=greeter).add_edge(greeter, HandoffAgentExecutor(billing, []))
    await builder.build().run("Help")
    assert [message.text for message in billing.client.calls[0].messages] == ["Help", "Hello."]


def with_both(test):
    """The test is given each engine's module, so what it asserts is upstream's behaviour too."""
    return pytest.mark.parametrize("engine", [agent_framework, twinflow], ids=["upstream", "twinflow"])(test)


def echoing(engine):
    @engine.executor
    async def hear(text: str, ctx: engine.WorkflowContext[str]) -> None:
        await ctx.send_message(text)

    @engine.executor
    async def echo(text: str, ctx: engine.WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(text)

    return engine.WorkflowBuilder(start_executor=hear, output_from=[echo]).add_edge(hear, echo).build()


@with_both
def test_each_build_has_an_id_of_its_own(engine):
    one, other = echoing(engine), echoing(engine)
    assert str(UUID(one.id)) == one.id == one.to_dict()["id"] != other.id


def test_edge_groups_are_what_upstreams_say_of_themselves():
    def without_ids(groups):
        return [{key: value for key, value in group.items() if key != "id"} for group in groups]

    theirs = [group.to_dict() for group in echoing(agent_framework).edge_groups]
    assert without_ids(echoing(twinflow).edge_groups) == without_ids(theirs)


@with_both
async def test_a_stream_can_be_awaited_before_it_is_read(engine):
    stream = await echoing(engine).run("hello", stream=True)
    assert [event.data async for event in stream if event.type == "output"] == ["hello"]
    assert (await stream.get_final_response()).get_outputs() == ["hello"]


@with_both
@pytest.mark.filterwarnings("ignore:WorkflowEvent.emit")
def test_each_kind_of_event_can_be_made(engine):
    event, error = engine.WorkflowEvent, ValueError("no")
    details = engine.WorkflowErrorDetails.from_exception(error)
    made = [
        event.started(1),
        event.failed(details, 2),
        event.error(error),
        event.emit("price", 3),
        event.superstep_started(7, 4),
        event.superstep_completed(8, 5),
    ]
    assert [(each.type, each.data, each.executor_id, each.iteration, each.details) for each in made] == [
        ("started", 1, None, None, None),
        ("failed", 2, None, None, details),
        ("error", error, None, None, None),
        ("data", 3, "price", None, None),
        ("superstep_started", 4, None, 7, None),
        ("superstep_completed", 5, None, 8, None),
    ]


@with_both
async def test_state_can_be_cleared(engine):
    @engine.executor
    async def fill(_: str, ctx: engine.WorkflowContext[str]) -> None:
        ctx.set_state("earlier", 1)
        await ctx.send_message("go")

    @engine.executor
    async def clear(_: str, ctx: engine.WorkflowContext[str]) -> None:
        ctx.set_state("just now", 2)
        ctx.state.clear()
        ctx.set_state("after", 3)
        await ctx.send_message("go")

    @engine.executor
    async def read(_: str, ctx: engine.WorkflowContext[Never, list]) -> None:
        await ctx.yield_output([ctx.get_state(key) for key in ("earlier", "just now", "after")])

    workflow = engine.WorkflowBuilder(start_executor=fill, output_from=[read]).add_chain([fill, clear, read]).build()
    assert (await workflow.run("go")).get_outputs() == [[None, None, 3]]


async def test_a_handler_its_session_and_its_result_give_one_session_id():
    @executor
    async def tell(_: str, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(ctx.session_id)

    workflow = WorkflowBuilder(start_executor=tell).build()
    for session in workflow.session("order-7"), workflow.session():
        result = await session.run("go")
        assert result.get_outputs() == [session.id] == [result.session_id]
    assert workflow.session("order-7").id == "order-7" != session.id


async def test_a_runs_tokens_are_shown_by_their_totals():
    usage = (await WorkflowBuilder(start_executor=scripted_agent("ann", "Hello.")).build().run("Go.")).usage
    assert usage.input_tokens != usage.output_tokens
    assert repr(usage) == f"TokenUsage(input_tokens={usage.input_tokens}, output_tokens={usage.output_tokens})"


async def test_a_concurrent_team_takes_a_message():
    team = teams.ConcurrentBuilder(participants=[ann := scripted_agent("ann", "A."), scripted_agent("bob", "B.")])
    [reply] = (await team.build().run(Message("user", ["Go."]))).get_outputs()
    assert ([each.text for each in reply.messages], ann.client.calls[0].messages[0].text) == (["A.", "B."], "Go.")


async def test_an_orchestrator_can_replace_and_clear_its_conversation():
    class Forgetful(teams.BaseGroupChatOrchestrator):
        async def _handle_messages(self, messages, ctx):
            self._full_conversation = [*self._get_conversation(), *messages, *messages]
            text = " ".join(message.text for message in self._get_conversation())
            self._clear_conversation()
            await self._yield_completion(ctx, Message("assistant", [text]))

    member = twinflow.AgentExecutor(scripted_agent("ann", "A."))
    hub = Forgetful("hub", teams.ParticipantRegistry([member]))
    session = teams.GroupChatBuilder(participants=[member], orchestrator=hub).build().session()
    assert [(await session.run(text)).get_outputs()[0].text for text in "AB"] == ["A A", "B B"]


async def test_a_workflow_passes_for_upstreams_and_takes_its_answers():
    class Approve(Executor):
        @handler
        async def ask(self, order: str, ctx: WorkflowContext) -> None:
            await ctx.request_info(order, bool)

        @twinflow.response_handler
        async def decided(self, order: str, approved: bool, ctx: WorkflowContext[Never, str]) -> None:
            await ctx.yield_output(f"{order}: {approved}")

    served = as_upstream(WorkflowBuilder(name="orders", start_executor=Approve("approve")).build())
    assert (isinstance(served, agent_framework.Workflow), served.name) == (True, "orders")
    events = [event async for event in served.run("tea", stream=True)]
    assert {type(event) for event in events} == {agent_framework.WorkflowEvent}
    [request] = (await served.get_pending_request_info_events()).values()
    result = await served.run(responses={request.request_id: True})
    assert (type(result), result.get_outputs()) == (agent_framework.WorkflowRunResult, ["tea: True"])
    assert await served.get_pending_request_info_events() == {}
