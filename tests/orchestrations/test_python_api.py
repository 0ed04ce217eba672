"""The options, hooks and refusals of twinflow.orchestrations. compat/agents holds what upstream was recorded to do."""

import json
import threading
from functools import partial

import pytest
from agent_framework import AgentResponse, Content, Message, MiddlewareTermination, function_middleware, tool

import twinflow
from twinflow import AgentExecutor, Executor, WorkflowContext, WorkflowConvergenceException, dotnet, handler
from twinflow import orchestrations as teams
from twinflow.testing import scripted_agent, scripted_manager


def heard(agent, call=-1):
    return [message.text for message in agent.client.calls[call].messages]


def texts(outputs):
    return [output.text for output in outputs]


def data_of(result, kind):
    return [event.data for event in result if event.type == kind]


def in_order(state):
    return list(state.participants)[state.current_round % len(state.participants)]


@pytest.fixture
def ann():
    return scripted_agent("ann", "Ann one.", "Ann two.")


@pytest.fixture
def bob():
    return scripted_agent("bob", "Bob one.", "Bob two.")


BUILDERS = {
    "Sequential": lambda team, **options: teams.SequentialBuilder(participants=team, **options),
    "Concurrent": lambda team, **options: teams.ConcurrentBuilder(participants=team, **options),
    "Handoff": lambda team, **options: teams.HandoffBuilder(**options).participants(team).with_start_agent(team[0]),
    "GroupChat": lambda team, **options: teams.GroupChatBuilder(
        participants=team, selection_func=in_order, max_rounds=2, **options
    ),
    "Magentic": lambda team, **options: teams.MagenticBuilder(
        participants=team, manager_agent=scripted_manager("ann"), **options
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
def test_every_builder_refuses_bad_input_by_name(name, ann, bob):
    for team, options, error, words in [
        ([], {}, ValueError, "cannot be empty"),
        ([ann, scripted_agent("ann", "Hi.")], {}, ValueError, "Duplicate .*'ann'"),
        ([ann, "bob"], {}, TypeError, "'bob'"),
        ([ann, bob], {"output_from": ["cyd"]}, ValueError, "Unknown output participant 'cyd'"),
        ([ann, bob], {"output_from": [ann, "ann"]}, ValueError, "Duplicate output participant"),
        ([ann, bob], {"output_from": []}, ValueError, "both be empty"),
        ([ann, bob], {"output_from": "all_other"}, ValueError, "invalid"),
        ([ann, bob], {"output_from": "all", "intermediate_output_from": [bob]}, ValueError, "both output and"),
        ([ann, bob], {"stricter": True}, TypeError, "stricter"),
    ]:
        with pytest.raises(error, match=words):
            BUILDERS[name](team, **options).build()


@pytest.mark.parametrize("name", BUILDERS)
async def test_every_builder_takes_a_store_telemetry_and_intermediate_outputs(name, ann, bob):
    store, capture = twinflow.InMemoryCheckpointStorage(), twinflow.testing.SpanCapture()
    builder = BUILDERS[name]([ann, bob], intermediate_output_from=[ann]).with_checkpointing(store)
    workflow = builder.with_open_telemetry(tracer=capture.tracer_provider).build()
    result = await workflow.run("Go.")
    assert texts(data_of(result, "intermediate")) == ["Ann one."]
    assert await store.list_checkpoints(workflow_name=name)
    assert "ann_ann" in {span.attributes["executor.id"] for span in capture.named("executor.process")}


async def test_a_chain_may_be_longer_than_the_engines_default_limit():
    team = [scripted_agent(f"agent{number}", f"{number}") for number in range(110)]
    builder = teams.SequentialBuilder(participants=team, chain_only_agent_responses=True)
    assert texts((await builder.build().run(Message("user", ["Go."]))).get_outputs()) == ["109"]


async def test_a_revised_reply_goes_on_with_the_task_and_the_feedback(ann, bob):
    workflow = teams.SequentialBuilder(participants=[ann, bob]).with_request_info().build()
    answers = teams.AgentRequestInfoResponse
    result, reviewed = await workflow.run("Write."), []
    for answer in (answers.from_strings(["Shorter."]), answers.approve(), answers.from_messages([])):
        [request] = result.get_request_info_events()
        reviewed.append(request.data.agent_response.text)
        result = await workflow.run(responses={request.request_id: answer})
    assert reviewed == ["Ann one.", "Ann two.", "Bob one."]
    assert heard(bob) == ["Write.", "Ann one.", "Shorter.", "Ann two."]
    assert [(type(output), output.text) for output in result.get_outputs()] == [(AgentResponse, "Bob one.")]


@pytest.mark.parametrize("name", ["Concurrent", "GroupChat"])
async def test_only_the_named_agents_are_reviewed(name, ann, bob):
    with pytest.raises(ValueError, match="'cyd'"):
        BUILDERS[name]([ann, bob]).with_request_info(agents=["cyd"]).build()
    workflow = BUILDERS[name]([ann, bob]).with_request_info(agents=[bob]).build()
    [request] = (await workflow.run("Go.")).get_request_info_events()
    assert (request.source_executor_id, request.data.agent_response.text) == ("bob", "Bob one.")
    assert len((await workflow.run(responses={request.request_id: {"messages": []}})).get_outputs()) == 1


async def test_aggregators(ann, bob):
    async def with_context(results, ctx):
        await ctx.yield_output(len(results))

    class Last(Executor):
        @handler
        async def take(self, results: list[twinflow.AgentExecutorResponse], ctx: WorkflowContext[None, str]):
            await ctx.yield_output(results[-1].executor_id)

    for aggregator, key, output in [
        (lambda results: threading.current_thread() is threading.main_thread(), "_CallbackAggregator_unnamed", False),
        (with_context, "with_context", 2),
        (Last("last"), "last", "bob"),
    ]:
        result = await teams.ConcurrentBuilder(participants=[ann, bob]).with_aggregator(aggregator).build().run("Go.")
        assert [(event.executor_id, event.data) for event in result if event.type == "output"] == [(key, output)]


def test_a_handoff_is_checked_when_it_is_declared(ann, bob):
    builder = teams.HandoffBuilder(participants=[ann])
    with pytest.raises(ValueError, match="Target agent 'bob' is not in the participants"):
        builder.add_handoff(ann, [bob])
    with pytest.raises(ValueError, match="with_start_agent"):
        builder.build()
    with pytest.raises(ValueError, match="Autonomous agent 'bob'"):
        builder.with_start_agent(ann).with_autonomous_mode(turn_limits={"bob": 1}).build()
    forgetful = scripted_agent("cyd", "Hi.", require_per_service_call_history_persistence=False)
    with pytest.raises(ValueError, match="cyd with require_per_service_call_history_persistence"):
        BUILDERS["Handoff"]([ann, forgetful]).build()
    with pytest.raises(ValueError, match="already has a tool named 'handoff_to_a_b'"):
        BUILDERS["Handoff"]([ann, scripted_agent("a b", "Hi."), scripted_agent("a.b", "Hi.")]).build()


async def test_a_cycle_of_handoffs_has_a_bound_that_the_user_resets():
    ping = scripted_agent("ping", {"handoff": "pong"}, "Yes?", {"handoff": "pong"})
    pong = scripted_agent("pong", {"handoff": "ping"})
    workflow = BUILDERS["Handoff"]([ping, pong], max_handoffs=3).build()
    result = await workflow.run("Go.")
    assert data_of(result, "handoff_sent") == [
        teams.HandoffSentEvent("ping", "pong"),
        teams.HandoffSentEvent("pong", "ping"),
    ]
    [request] = result.get_request_info_events()
    with pytest.raises(WorkflowConvergenceException, match="handed off 3 times"):
        await workflow.run(responses={request.request_id: request.data.create_response("Again.")})
    assert len(ping.client.calls) + len(pong.client.calls) == 3 + 4
    assert ping.default_options["tools"] == []


async def test_the_user_may_be_sent_back_to_the_start_agent_and_may_end_it(bob):
    triage = scripted_agent("triage", {"handoff": "bob"}, "Triage here.")
    workflow = BUILDERS["Handoff"]([triage, bob]).enable_return_to_previous(False).build()
    [request] = (await workflow.run("Go.")).get_request_info_events()
    result = await workflow.run(responses={request.request_id: request.data.create_response(["More."])})
    assert (texts(result.get_outputs()), heard(triage)[-2:]) == (["Triage here."], ["Bob one.", "More."])
    [request] = result.get_request_info_events()
    result = await workflow.run(responses={request.request_id: teams.HandoffAgentUserRequest.terminate()})
    assert (result.outcome, result.get_outputs()) == ("completed", [])


async def test_a_condition_ends_autonomous_work(ann):
    async def has_two(conversation):
        return conversation[-1].text == "Ann two."

    builder = BUILDERS["Handoff"]([ann], strict=True).with_autonomous_mode(agents=[ann], prompts={"ann": "More."})
    result = await builder.with_termination_condition(has_two).build().run("Go.")
    assert (heard(ann), result.outcome) == (["Go.", "Ann one.", "More."], "completed")


async def test_middleware_may_refuse_a_handoff(bob):
    @function_middleware
    async def refuse(context, call_next):
        context.result = "Not allowed."
        raise MiddlewareTermination

    triage = scripted_agent("triage", {"handoff": "bob"}, middleware=[refuse])
    result = await BUILDERS["Handoff"]([triage, bob]).build().run("Go.")
    assert (bob.client.calls, [event.source_executor_id for event in result.get_request_info_events()]) == (
        [],
        ["triage"],
    )


def test_only_words_and_a_users_media_are_passed_on():
    picture, call = (
        Content.from_uri("https://example.com/a.png", media_type="image/png"),
        Content.from_function_call("1", "f"),
    )
    talk = [Message("user", [picture]), Message("assistant", ["Hm.", call, picture]), Message("assistant", [call])]
    assert [[c.type for c in m.contents] for m in teams.clean_conversation_for_handoff(talk)] == [["uri"], ["text"]]


async def test_a_long_chat_is_bounded_by_its_own_limit(ann, bob):
    result = await BUILDERS["GroupChat"]([ann, bob]).with_max_rounds(60).build().run("Go.")
    assert data_of(result, "group_chat")[-1] == teams.GroupChatResponseReceivedEvent(60, "bob")
    assert texts(result.get_outputs()) == [teams.BaseGroupChatOrchestrator.MAX_ROUNDS_MET_MESSAGE]


class Echo(Executor):
    @handler
    async def speak(self, request: teams.GroupChatRequestMessage, ctx: WorkflowContext[teams.GroupChatResponseMessage]):
        await ctx.send_message(
            teams.GroupChatResponseMessage(Message("assistant", [request.additional_instruction or "Hm."]))
        )


async def test_a_chat_with_no_limit_fails_in_the_end():
    with pytest.raises(WorkflowConvergenceException, match="500 rounds"):
        await teams.GroupChatBuilder(participants=[Echo("echo")], selection_func=in_order).build().run("Go.")


@pytest.mark.parametrize("choice", ["cyd", None])
async def test_an_unknown_speaker_fails_the_run(choice, ann):
    with pytest.raises(RuntimeError, match=f"unknown participant {choice!r}"):
        await teams.GroupChatBuilder(participants=[ann], selection_func=lambda state: choice).build().run("Go.")


def decision(speaker=None, **more):
    return json.dumps({"terminate": speaker is None, "reason": "", "next_speaker": speaker, **more})


async def test_an_agent_may_lead_the_chat(ann, bob):
    lead = scripted_agent("lead", f"Well:\n```json\n{decision('bob')}\n```", decision(final_message="Done."))
    builder = teams.GroupChatBuilder(participant_factories=[lambda: ann, lambda: bob], orchestrator_agent=lambda: lead)
    result = await builder.with_checkpointing(twinflow.InMemoryCheckpointStorage()).build().run("Go.")
    assert [(m.author_name, m.text) for m in result.get_outputs()[0].messages] == [("lead", "Done.")]
    assert (heard(lead).count("Go."), heard(lead)[-2]) == (1, "Bob one.")
    assert result.usage.by_executor["lead"].input_tokens == 20


@pytest.mark.parametrize("mistake", ["Bob should speak.", decision("cyd")])
async def test_a_leaders_mistake_is_tried_again_or_fails_the_run(mistake, ann):
    def chat(retries):
        lead, registry = scripted_agent("lead", mistake, decision()), teams.ParticipantRegistry([AgentExecutor(ann)])
        hub = teams.AgentBasedGroupChatOrchestrator(lead, registry, retry_attempts=retries)
        return teams.GroupChatBuilder(participants=[ann], orchestrator=hub).build()

    assert (await chat(1).run("Go.")).outcome == "completed"
    with pytest.raises(ValueError, match="'lead' gave no usable decision"):
        await chat(0).run("Go.")


async def test_an_orchestrator_of_ones_own(ann):
    class Once(teams.BaseGroupChatOrchestrator):
        async def _handle_messages(self, messages, ctx):
            self._append_messages(messages)
            await self._broadcast_messages_to_participants(messages, ctx)
            await self._send_request_to_participant("echo", ctx, additional_instruction="Say this.")
            self._increment_round()

        async def _handle_response(self, response, ctx):
            self._append_messages(self._process_participant_response(response))
            state = teams.OrchestrationState.from_dict(teams.OrchestrationState(self._get_conversation()).to_dict())
            text = " ".join(message.text for message in state.conversation)
            await self._yield_completion(ctx, teams.create_completion_message(text=text, author_name=self.id))

    members = [AgentExecutor(ann), Echo("echo")]
    hub = Once("once", teams.ParticipantRegistry(members))
    workflow = teams.GroupChatBuilder(participants=members, orchestrator=hub, strict=True).build()
    assert [texts((await workflow.run(text)).get_outputs()) for text in "AB"] == [["A Say this."], ["B Say this."]]


def ledger(**answers):
    usual = {"is_request_satisfied": False, "is_in_loop": False, "is_progress_being_made": True}
    usual |= {"next_speaker": "ann", "instruction_or_question": "Work."}
    return {key: {"reason": "", "answer": answer} for key, answer in (usual | answers).items()}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ledger()),
        f"Here {{it}} is:\n```json\n{json.dumps(ledger(), indent=2)}\n```\nAnything else?",
        repr(ledger()),
        json.dumps(ledger(is_request_satisfied="false", is_in_loop="No", is_progress_being_made="True")),
        json.dumps({key: entry["answer"] for key, entry in ledger().items()}),
    ],
)
async def test_a_ledger_is_read_as_models_write_it(text):
    manager = teams.StandardMagenticManager(scripted_agent("lead", text), progress_ledger_prompt='{task} {"a": {{1}}}')
    context = teams.MagenticContext("Use {plan}.", participant_descriptions={"ann": "Works"})
    assert (await manager.create_progress_ledger(context)).to_dict() == ledger()
    assert heard(manager._agent) == ['Use {plan}. {"a": {1}}']
    assert teams.MagenticContext.from_json(context.to_json()) == context.clone()


async def test_prose_for_a_ledger_resets_the_team_with_a_warning_and_cannot_go_on_for_ever(ann):
    lead = scripted_agent("lead", "All is well.")
    result = await teams.MagenticBuilder(participants=[ann], manager_agent=lead, max_reset_count=1).build().run("Go.")
    assert len(lead.client.calls) == 2 + 3 + 2
    assert "maximum reset count" in result.get_outputs()[0].text
    assert ["no progress ledger" in warning for warning in data_of(result, "warning")] == [True]
    kinds = [event.event_type for event in data_of(result, "magentic_orchestrator")]
    assert kinds == [teams.MagenticOrchestratorEventType.PLAN_CREATED, teams.MagenticOrchestratorEventType.REPLANNED]
    with pytest.raises(WorkflowConvergenceException, match="started again 20 times"):
        await teams.MagenticBuilder(participants=[ann], manager_agent_factory=lambda: lead).build().run("Go.")


async def test_a_stranger_gets_three_tries_and_then_the_answer_with_a_warning(ann):
    lead = scripted_manager({"speaker": "cyd"})
    result = await teams.MagenticBuilder(participants=[ann], manager_agent=lead).build().run("Go.")
    assert (len(lead.client.calls), texts(result.get_outputs())) == (2 + 3 + 1, ["Manager note 3."])
    assert ["not in the team" in warning for warning in data_of(result, "warning")] == [True]


async def test_a_session_takes_one_task_at_a_time_and_remembers_its_answers(ann):
    lead = scripted_manager()
    session = teams.MagenticBuilder(participants=[ann], manager_agent=lead).build().session()
    for bad, words in [(" ", "non-empty text"), ([Message("user", ["A"]), Message("user", ["B"])], "single task")]:
        with pytest.raises(ValueError, match=words):
            await session.run(bad)
    await session.run("First.")
    await session.run("Second.")
    assert heard(lead)[:3] == ["First.", "Manager note 3.", "Second."]


class Counting(teams.MagenticManagerBase):
    def __init__(self, log):
        super().__init__()
        self.log, self.plans = log, []

    async def plan(self, magentic_context):
        self.log.append(magentic_context.task)
        self.plans.append(magentic_context.task)
        return Message("assistant", ["A plan."])

    replan = plan

    async def create_progress_ledger(self, magentic_context):
        return teams.MagenticProgressLedger.from_dict(ledger(is_request_satisfied=True))

    async def prepare_final_answer(self, magentic_context):
        return Message("assistant", [" ".join(self.plans)])


async def test_each_session_has_its_own_manager_whose_fields_outlive_the_process(ann, tmp_path):
    log = []

    def build():
        builder = teams.MagenticBuilder(participants=[ann], manager=Counting(log), enable_plan_review=True)
        return builder.with_checkpointing(twinflow.FileCheckpointStorage(tmp_path)).build()

    workflow = build()
    asked = [(await workflow.run(task)).get_request_info_events()[0] for task in "AB"]
    [again] = (
        await build().run(responses={asked[0].request_id: asked[0].data.revise("No.")})
    ).get_request_info_events()
    results = [await build().run(responses={each.request_id: each.data.approve()}) for each in (again, asked[1])]
    assert ([texts(result.get_outputs()) for result in results], log) == ([["A A"], ["B"]], ["A", "B", "A"])
    assert isinstance(workflow.executors["magentic_orchestrator"], teams.MagenticOrchestrator)


async def test_a_manager_shows_what_its_first_session_changed_and_later_sessions_start_afresh(ann):
    class Noting(teams.StandardMagenticManager):
        def __init__(self, agent):
            super().__init__(agent)
            self.tasks = []

        async def prepare_final_answer(self, magentic_context):
            self.tasks.append(magentic_context.task)
            return Message("assistant", [" ".join(self.tasks)])

    manager = Noting(scripted_manager())
    workflow = teams.MagenticBuilder(participants=[ann], manager=manager).build()
    assert [texts((await workflow.run(task)).get_outputs()) for task in ("One.", "Two.")] == [["One."], ["Two."]]
    assert (manager.tasks, manager.task_ledger.plan.text) == (["One."], "Manager note 2.")


@pytest.mark.parametrize("is_stored", [False, True])
async def test_an_input_that_comes_while_a_chat_waits_for_an_approval_gets_the_next_turn(bob, is_stored):
    refund = tool(lambda: "refunded", name="refund", approval_mode="always_require")
    payer = scripted_agent("payer", {"calls": ["refund"]}, "Paid.", "Paid again.", tools=[refund])
    store = twinflow.InMemoryCheckpointStorage() if is_stored else None
    builder = teams.GroupChatBuilder(
        participants=[payer, bob], selection_func=in_order, max_rounds=2, output_from="all", checkpoint_storage=store
    )
    kept = builder.build()

    def session():
        return (builder.build() if is_stored else kept).session("s")

    [request] = (await session().run("One.")).get_request_info_events()
    assert ((await session().run("Two.")).get_outputs(), bob.client.calls) == ([], [])
    result = await session().run(responses={request.request_id: request.data.to_function_approval_response(True)})
    over = teams.BaseGroupChatOrchestrator.MAX_ROUNDS_MET_MESSAGE
    assert texts(result.get_outputs()) == ["Paid.", "Bob one.", over, "Paid again.", "Bob two.", over]
    assert heard(bob) == ["One.", "Paid.", "Bob one.", "Two.", "Paid again."]


async def test_a_task_that_comes_while_a_plan_waits_for_review_follows_the_first(ann):
    session = teams.MagenticBuilder(participants=[ann], manager_agent=scripted_manager()).with_plan_review().build()
    session = session.session("s")
    [first] = (await session.run("One.")).get_request_info_events()
    await session.run("Two.")
    result = await session.run(responses={first.request_id: first.data.approve()})
    [second] = result.get_request_info_events()
    assert (len(result.get_outputs()), "One." in first.data.plan.text, "Two." in second.data.plan.text) == (
        1,
        True,
        True,
    )


async def test_an_orchestrator_may_change_its_conversation_in_place(ann):
    class Hub(teams.BaseGroupChatOrchestrator):
        async def _handle_messages(self, messages, ctx):
            self._full_conversation.extend(messages)
            await self._close(" ".join(texts(self._full_conversation)), ctx)
            self._full_conversation.pop()

    store = twinflow.InMemoryCheckpointStorage()
    for text in "One.", "Two.":
        hub = Hub("hub", teams.ParticipantRegistry([AgentExecutor(ann)]))
        workflow = teams.GroupChatBuilder(participants=[ann], orchestrator=hub, checkpoint_storage=store).build()
        result = await workflow.session("s").run(text)
    assert texts(result.get_outputs()) == ["One. Two."]


async def test_agents_whose_names_are_not_ascii_get_handoff_tools_of_their_own():
    desk, *others = team = [scripted_agent(name, "Hello.") for name in ("前台", "账单", "退款")]
    await teams.HandoffBuilder(participants=team).with_start_agent(desk).build().run("Go.")
    names = {each.name for each in desk.client.calls[0].tools}
    assert (len(names), all(map(str.isascii, names))) == (len(others), True)


@pytest.mark.parametrize("api", ["python", "dotnet"])
async def test_a_member_that_only_listens_costs_no_write_of_its_own(api):
    class Counting(twinflow.InMemoryCheckpointStorage):
        entries = 0

        async def update(self, update):
            self.entries += len(update.journal)
            await super().update(update)

    async def entries(size):
        team, store = [scripted_agent(f"a{number}", "Hello.") for number in range(size)], Counting()
        if api == "python":
            builder = teams.GroupChatBuilder(participants=team, selection_func=in_order, max_rounds=3)
            await builder.with_checkpointing(store).build().run("Go.")
        else:
            manager = partial(dotnet.RoundRobinGroupChatManager, MaximumIterationCount=3)
            workflow = dotnet.AgentWorkflowBuilder.CreateGroupChatBuilderWith(manager).AddParticipants(team).Build()
            async with dotnet.InProcessExecution.RunAsync(workflow, "Go.", dotnet.CheckpointManager(store)):
                pass
        assert [len(agent.client.calls) for agent in team[:3]] == [1, 1, 1]
        return store.entries

    assert await entries(8) == await entries(4)
