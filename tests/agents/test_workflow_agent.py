"""A workflow as an agent, under both APIs."""

import asyncio
import json
import shutil
from dataclasses import dataclass
from itertools import pairwise

import agent_framework
import pytest
from agent_framework import AgentResponse, AgentSession, Content, Message, tool
from agent_framework.exceptions import AgentInvalidResponseException
from pydantic import BaseModel

import twinflow
from tests.agents.crowd import all_at_once
from tests.agents.scripted import calling, scripted_agent
from twinflow import Executor, WorkflowBuilder, WorkflowContext, dotnet, handler, response_handler

either_way = pytest.mark.parametrize("stream", [False, True], ids=["awaited", "streamed"])


def chain(api, *agents, store=None, name="team"):
    if api == "python":
        builder = WorkflowBuilder(name=name, start_executor=agents[0], checkpoint_storage=store)
        for pair in pairwise(agents):
            builder.add_edge(*pair)
        return builder.build().as_agent()
    builder = dotnet.WorkflowBuilder(agents[0]).WithName(name).WithOutputFrom(agents[-1])
    for pair in pairwise(agents):
        builder.AddEdge(*pair)
    environment = store and dotnet.InProcessExecution.Default.WithCheckpointing(dotnet.CheckpointManager(store))
    return builder.Build().AsAIAgent(name=name, executionEnvironment=environment)


async def ask(agent, given, stream, **arguments):
    if not stream:
        return await agent.run(given, **arguments)
    running = agent.run(given, stream=True, **arguments)
    updates = [update async for update in running]
    response = await running.get_final_response()
    folded = AgentResponse.from_updates(updates)
    assert (len(folded.text.replace("\n", "")), folded.usage_details) == (
        len(response.text.replace("\n", "")),
        response.usage_details,
    )
    return response


def counting(name, **arguments):
    return scripted_agent(name, lambda messages: f"{name} {len(messages)}", model="m", **arguments)


def texts(messages):
    return [message.text for message in messages if message.text]


def payer(paid, failures=()):
    failures = list(failures)

    @tool(approval_mode="always_require")
    def pay() -> str:
        paid.append("once")
        return "paid"

    def reply(messages):
        if messages[-1].role == "tool" and failures:
            raise failures.pop()
        return calling("pay")(messages)

    return scripted_agent("payer", reply, model="m", tools=[pay])


def approve(response, approves=True):
    [request] = response.user_input_requests
    return request.to_function_approval_response(approves)


@either_way
async def test_each_session_has_its_own_history_once(api, stream):
    ann, bob = counting("ann"), counting("bob")
    agent = chain(api, ann, bob)
    mine, yours = agent.create_session(), agent.create_session()
    for session, text in (mine, "yes"), (yours, "a secret"), (mine, "yes"):
        response = await ask(agent, text, stream, session=session)
    assert isinstance(agent, agent_framework.WorkflowAgent)
    last = {"python": "ann 4", "dotnet": "ann 3"}[api]  # Only the Python API tells the start of the earlier replies.
    assert texts(bob.client.calls[-1]) == ["yes", "ann 1", "bob 2", "yes", last]
    assert [(m.author_name, m.text) for m in response.messages] == [("ann", last), ("bob", "bob 5")]
    assert response.usage_details == {"input_token_count": 20, "output_token_count": 6}


@either_way
@pytest.mark.parametrize("has_session", [False, True])
async def test_an_approval_is_answered_after_a_restart(api, stream, has_session, tmp_path):
    paid, clerk = [], counting("clerk")

    def started():
        return chain(api, payer(paid), clerk, store=twinflow.FileCheckpointStorage(tmp_path))

    def session():
        return AgentSession(session_id="ann") if has_session else None

    answer = approve(await ask(started(), "refund", stream, session=session()))
    response = await ask(started(), answer, stream, session=session())
    assert (texts(response.messages), paid, len(clerk.client.calls)) == (["got paid", "clerk 4"], ["once"], 1)
    assert response.usage_details["input_token_count"] == 20
    with pytest.raises(twinflow.AlreadyAnsweredError):
        await ask(started(), answer, stream, session=session())


async def test_a_stored_conversation_goes_on_in_a_new_process(api, tmp_path):
    ann = counting("ann")
    for _ in range(2):
        agent = chain(api, ann, store=twinflow.FileCheckpointStorage(tmp_path))
        await agent.run("yes", session=AgentSession(session_id="s"))
    assert texts(ann.client.calls[-1]) == ["yes", "ann 1", "yes"]


async def test_with_no_store_a_saved_agent_session_brings_its_history(api):
    ann = counting("ann")
    await chain(api, ann).run("one", session=(session := AgentSession()))
    await chain(api, ann).run("two", session=AgentSession.from_dict(json.loads(json.dumps(session.to_dict()))))
    assert texts(ann.client.calls[-1]) == ["one", "ann 1", "two"]


@pytest.mark.parametrize("keeps_session", [False, True])
async def test_a_caller_may_send_the_whole_conversation_each_time(api, keeps_session):
    ann, thread, kept = counting("ann"), [], AgentSession()
    agent = chain(api, ann)
    for number in range(3):
        thread.append(Message("user", ["more"], message_id=f"u{number}"))
        response = await agent.run(thread, session=kept if keeps_session else AgentSession(session_id="s"))
        thread.append(Message("assistant", [response.text], message_id=f"a{number}"))
    assert list(map(len, ann.client.calls)) == [1, 3, 5]


async def test_an_ended_session_starts_afresh(api):
    agent = chain(api, counting("ann"))
    await agent.run("one", session=(session := agent.create_session()))
    await agent.end_session(session)
    assert (await agent.run("two", session=session)).text == "ann 1"


@either_way
async def test_a_failure_locks_nothing_and_its_repeat_pays_once(api, stream):
    agent = chain(api, payer(paid := [], [ConnectionError("secret")]))
    session = agent.create_session()
    answer = approve(await ask(agent, "refund", stream, session=session))
    if api == "python":
        with pytest.raises(ConnectionError):
            await ask(agent, answer, stream, session=session)
    else:
        failed = (await ask(agent, answer, stream, session=session)).messages[-1].contents
        assert [(content.type, content.message) for content in failed] == [("error", "The workflow failed.")]
    assert ((await ask(agent, answer, stream, session=session)).text, paid) == ("got paid", ["once"])


async def test_words_are_refused_while_an_approval_waits(api):
    agent = chain(api, payer(paid := []))
    answer = approve(await agent.run("refund", session=(session := agent.create_session())))
    with pytest.raises(AgentInvalidResponseException, match="waits for answers"):
        await agent.run("well?", session=session)
    await agent.run(answer, session=session)
    assert paid == ["once"]


class Verdict(BaseModel):
    score: int


@either_way
async def test_structured_output_comes_through(api, stream):
    judge = scripted_agent("judge", lambda _: '{"score": 3}', default_options={"response_format": Verdict})
    assert (await ask(chain(api, counting("ann"), judge), "go", stream)).value == Verdict(score=3)


@dataclass
class Question:
    text: str


class Asker(Executor):
    def __init__(self, response_type):
        super().__init__("asker")
        self.response_type = response_type

    @handler
    async def start(self, messages: list[Message], ctx: WorkflowContext) -> None:
        await ctx.request_info(Question(messages[-1].text), self.response_type)

    @response_handler
    async def finish(self, asked: Question, answer: Verdict | list[Message], ctx: WorkflowContext[None, object]):
        await ctx.yield_output(answer if isinstance(answer, Verdict) else f"heard {answer[0].text}")


def asking(response_type=Verdict):
    return WorkflowBuilder(name="asking", start_executor=Asker(response_type)).build().as_agent()


@either_way
async def test_a_request_is_a_function_call_whose_result_gets_its_type(stream):
    agent = asking()
    [call] = (await ask(agent, "score?", stream)).user_input_requests
    event = agent.RequestInfoFunctionArgs.from_dict(call.arguments).request_event
    assert (call.name, event.data, event.response_type) == ("request_info", Question("score?"), Verdict)
    assert agent.workflow.status == twinflow.WorkflowRunState.IDLE_WITH_PENDING_REQUESTS
    with pytest.raises(ValueError, match="not a valid Verdict"):
        await ask(agent, Content.from_function_result(call.call_id, result="high"), stream)
    response = await ask(agent, Content.from_function_result(call.call_id, result={"score": 2}), stream)
    assert (response.text, response.value) == ("score=2", Verdict(score=2))


async def test_plain_text_answers_a_request_for_messages():
    agent = asking(list[Message])
    await agent.run("hello", session=(session := agent.create_session()))
    assert (await agent.run("thanks", session=session)).text == "heard thanks"


async def test_a_checkpoint_is_restored_first():
    store, first = twinflow.InMemoryCheckpointStorage(), asking()
    await first.run("score?", checkpoint_storage=store)
    saved = {"checkpoint_id": first.workflow.get_last_checkpoint_id(), "checkpoint_storage": store}
    [call] = (await asking().run(**saved)).user_input_requests
    answer = Content("function_result", call_id=call.call_id, result=Verdict(score=1))
    assert (await asking().run(answer, **saved)).text == "score=1"


async def test_a_start_executor_of_ones_own_gets_the_history_and_providers_messages():
    class Notes(agent_framework.ContextProvider):
        async def before_run(self, *, context, **_):
            context.extend_messages(self, [Message("system", ["note"])])

        async def after_run(self, *, context, state, **_):
            state["last"] = context.response.text

    @twinflow.executor
    async def repeat(messages: list[Message], ctx: WorkflowContext[None, str]) -> None:
        await ctx.yield_output("+".join(texts(messages)))

    agent = WorkflowBuilder(start_executor=repeat).build().as_agent(context_providers=[Notes("notes")])
    await agent.run("a", session=(session := agent.create_session()))
    await agent.run("b", session=session)
    assert session.state["notes"]["last"] == "a+note+a+note+b"


async def test_a_workflow_that_takes_no_messages_is_refused():
    @twinflow.executor
    def number(n: int) -> None: ...

    with pytest.raises(ValueError, match=r"cannot handle list\[Message\]"):
        WorkflowBuilder(start_executor=number).build().as_agent()
    agent = dotnet.WorkflowBuilder(dotnet.BindAsExecutor(lambda n: n, "n", messageType=int)).Build().AsAIAgent()
    with pytest.raises(dotnet.InvalidOperationException, match="TurnToken"):
        await agent.run("hello")


async def test_agents_that_stream_at_once_keep_their_messages_whole():
    class Slow(agent_framework.BaseAgent):
        async def words(self):
            for word in "abc":
                await asyncio.sleep(0)
                yield agent_framework.AgentResponseUpdate(contents=[Content.from_text(word)], role="assistant")

        def run(self, messages, *, stream, session):
            return self.words()

    first, others = counting("ann"), [Slow(name="x"), Slow(name="y")]
    agent = (
        WorkflowBuilder(start_executor=first, output_from=others).add_fan_out_edges(first, others).build().as_agent()
    )
    response = await ask(agent, "go", stream=True)
    assert sorted((m.author_name, m.text) for m in response.messages) == [("x", "abc"), ("y", "abc")]
    assert response.usage_details["input_token_count"] == 10


@pytest.mark.parametrize("shows_outputs", [False, True])
async def test_dotnet_gives_an_output_that_no_agent_said_and_asks_through_ports(shows_outputs):
    @dotnet.YieldsOutput(list[Message])
    class Closer(dotnet.Executor[Verdict]):
        async def HandleAsync(self, verdict, context):
            await context.YieldOutputAsync([Message("assistant", [f"scored {verdict.score}"])])

    @dotnet.SendsMessage(str)
    class Opener(dotnet.ChatProtocolExecutor):
        async def TakeTurnAsync(self, messages, context, emitEvents):
            await context.SendMessageAsync(messages[-1].text)

    ann, opener, closer = counting("ann"), Opener("opener"), Closer("closer")
    port = dotnet.RequestPort.Create(str, Verdict, "Review")
    builder = dotnet.WorkflowBuilder(ann).AddChain(ann, [opener, port, closer]).WithOutputFrom(closer)
    agent = builder.Build().AsAIAgent(includeWorkflowOutputsInResponse=shows_outputs)
    [call] = (await agent.run("go", session=(session := agent.create_session()))).user_input_requests
    assert (call.name, call.arguments) == ("Review", {"data": "ann 1"})
    answer = Content.from_function_result(call.call_id, result={"score": 5})
    assert (await agent.run(answer, session=session)).text == "scored 5"


async def test_as_a_tool_each_use_is_a_session_that_is_let_go():
    team = chain("python", counting("ann"))
    call = Content.from_function_call("c", "team", arguments={"task": "go"})
    boss = scripted_agent("boss", lambda m: m[-1].contents[0].result if len(m) > 1 else [call], tools=[team.as_tool()])
    assert [(await boss.run("go")).text for _ in range(2)] == ["ann 1"] * 2
    assert await team.workflow.list_sessions() == []
    usage = (await WorkflowBuilder(start_executor=boss).build().run("go")).usage
    assert {key: each.input_tokens for key, each in usage.by_executor.items()} == {"boss/ann": 10}


def outer(inner, store=None, last=None):
    last = last or counting("last")
    return WorkflowBuilder(name="outer", start_executor=inner, checkpoint_storage=store).add_edge(inner, last).build()


async def go(session, stream, **arguments):
    running = session.run(stream=stream, **arguments)
    return await (running.get_final_response() if stream else running)


@either_way
@pytest.mark.parametrize("is_stored", [False, True])
async def test_as_a_step_its_session_is_part_of_the_outer_one(api, stream, is_stored, tmp_path):
    paid, failures, reader = [], [ConnectionError()], counting("last")

    def fails_once(messages):
        if failures:
            raise failures.pop()
        return "filed"

    def build():
        inner = chain(api, payer(paid), scripted_agent("clerk", fails_once, model="small"))
        return outer(inner, twinflow.FileCheckpointStorage(tmp_path) if is_stored else None, reader)

    kept = build()

    def session():
        return (build() if is_stored else kept).session("s")

    [request] = (await go(session(), stream, message="refund")).get_request_info_events()
    responses = {request.request_id: request.data.to_function_approval_response(True)}
    with pytest.raises(ConnectionError):
        await go(session(), stream, responses=responses)
    result = await go(last := session(), stream, responses=responses)
    assert (paid, texts(reader.client.calls[-1])) == (["once"], ["refund", "got paid", "filed"])
    spent = {key: usage.input_tokens for key, usage in (await last.usage()).by_executor.items()}
    assert spent == {"team/payer": 20, "team/clerk": 10, "last": 10}
    assert set(result.session_usage.by_model) == {"m", "small"}


@pytest.mark.parametrize("cancels", [False, True])
async def test_as_a_step_its_other_requests_are_the_outer_workflows(cancels, tmp_path):
    def build():
        return outer(asking(), twinflow.FileCheckpointStorage(tmp_path))

    [request] = (await build().run("score?")).get_request_info_events()
    if cancels:
        assert (await build().cancel_pending_requests([request.request_id])).get_outputs()[0].text == ""
    else:
        answer = Content.from_function_result(request.data.call_id, result={"score": 4})
        assert (await build().run(responses={request.request_id: answer})).get_outputs()[0].value == Verdict(score=4)


async def test_as_a_step_it_remembers_within_one_outer_session_only(api):
    ann = counting("ann")
    workflow = outer(chain(api, ann))
    for session, text in ("a", "one"), ("b", "a secret"), ("a", "two"):
        await workflow.session(session).run(text)
    assert texts(ann.client.calls[-1]) == ["one", "ann 1", "two"]


@pytest.mark.load
async def test_a_thousand_sessions_at_once(api):
    agent = chain(api, scripted_agent("ann", lambda messages: "|".join(texts(m for m in messages if m.role == "user"))))

    async def talk(number):
        session = agent.create_session()
        await agent.run(f"a{number}", session=session)
        return (await ask(agent, f"b{number}", stream=number % 2, session=session)).text

    assert await all_at_once(map(talk, range(1000))) == [f"a{n}|b{n}" for n in range(1000)]


@either_way
@pytest.mark.parametrize("mishap", ["error", "error in memory", "cancellation", "kill"])
async def test_as_a_step_a_retry_has_each_earlier_word_and_token_once(api, stream, mishap, tmp_path):
    ann, reader, is_stuck, mishaps = counting("ann"), counting("last"), asyncio.Event(), [mishap]

    @agent_framework.agent_middleware
    async def stumble(context, call_next):
        if mishaps and mishaps.pop().startswith("error"):
            raise ConnectionError
        if "error" not in mishap and not is_stuck.is_set():
            is_stuck.set()
            await asyncio.Future()
        await call_next()

    inner = chain(api, ann, counting("bob", middleware=[stumble]))
    kept = outer(inner, None, reader)

    def session(folder):
        store = twinflow.FileCheckpointStorage(tmp_path / folder)
        return (kept if "memory" in mishap else outer(inner, store, reader)).session("s")

    first = asyncio.create_task(go(session("first"), stream, message="go"))
    if "error" not in mishap:
        await is_stuck.wait()
        shutil.copytree(tmp_path / "first", tmp_path / "kill")  # What a killed process would leave.
        first.cancel()
    await asyncio.gather(first, return_exceptions=True)
    result = await go(session("kill" if mishap == "kill" else "first"), stream, message="go")
    assert (texts(reader.client.calls[-1]), len(ann.client.calls)) == (["go", "ann 1", "bob 2"], 1)
    assert {key: each.input_tokens for key, each in result.usage.by_executor.items()} == {"team/bob": 10, "last": 10}
