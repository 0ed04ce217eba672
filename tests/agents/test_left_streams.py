"""A caller who leaves the stream of a workflow that is an agent loses none of the conversation, and repeats none."""

import asyncio
import json
from contextlib import suppress
from itertools import count

import pytest
from agent_framework import (
    Agent,
    AgentSession,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    ContextProvider,
    Message,
    ResponseStream,
    agent_middleware,
    tool,
)

import twinflow
from tests.agents.scripted import TOKENS, ScriptedClient, calling, scripted_agent
from tests.agents.test_workflow_agent import ask, chain, either_way, texts
from twinflow import dotnet
from twinflow.orchestrations import ConcurrentBuilder, HandoffBuilder


def answering(name):
    return lambda messages: f"{name} {[m.text for m in messages if m.text.startswith('q')][-1]}"


def speaker(name, **arguments):
    return scripted_agent(name, answering(name), model="m", **arguments)


class Remote(ScriptedClient):
    """As a provider's stream does, it gives the reason for its end and then its usage, each after a wait."""

    reason_with_words = None

    def _inner_get_response(self, *, messages, **_):
        self.calls.append(list(messages))

        async def pieces():
            words = [Content.from_text(self.reply(messages))]
            yield ChatResponseUpdate(role="assistant", contents=words, finish_reason=self.reason_with_words)
            await asyncio.sleep(0.002)
            yield ChatResponseUpdate(role="assistant", finish_reason="stop")
            await asyncio.sleep(0.002)
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_usage(dict(TOKENS))])
            await asyncio.sleep(0.002)

        return ResponseStream(pieces(), finalizer=ChatResponse.from_updates)


async def leave(agent, given, session, at):
    """Read until `at(text so far, update)`."""
    stream, text = agent.run(given, stream=True, session=session), ""
    async for update in stream:
        if at(text := text + update.text, update):
            return await stream.close()
    raise AssertionError(text)


def at_text(wanted):
    return lambda text, _: text == wanted


def history(session):
    return texts(session.state["in_memory"]["messages"])


def through_json(session):
    return AgentSession.from_dict(json.loads(json.dumps(session.to_dict())))


def team(shape, agent, store=None):
    if shape in ("python", "dotnet"):
        return chain(shape, agent, store=store)
    other = speaker("other", require_per_service_call_history_persistence=True)
    if shape == "python handoff":
        builder = HandoffBuilder(participants=[agent, other], checkpoint_storage=store)
        return builder.with_start_agent(agent).build().as_agent()
    environment = store and dotnet.InProcessExecution.Default.WithCheckpointing(dotnet.CheckpointManager(store))
    workflow = dotnet.HandoffWorkflowBuilder(agent).AddParticipants(other).Build()
    return workflow.AsAIAgent(executionEnvironment=environment)


any_team = pytest.mark.parametrize("shape", ["python", "dotnet", "python handoff", "dotnet handoff"])


@any_team
@pytest.mark.parametrize("sign", ["finish_reason", "finish_reason with words", "usage"])
async def test_a_reader_who_leaves_at_a_sign_of_the_end_has_had_a_whole_turn(shape, sign):
    ann = Agent(Remote(reply=answering("ann")), name="ann", require_per_service_call_history_persistence=True)
    ann.client.reason_with_words = "stop" if "words" in sign else None
    agent, session = team(shape, ann), AgentSession()

    def is_end(_, update):
        return update.finish_reason if sign != "usage" else any(c.type == "usage" for c in update.contents)

    for _ in range(3):
        await leave(agent, "q", session, is_end)
    assert texts(ann.client.calls[-1]) == ["q", "ann q", "q", "ann q", "q"]
    assert history(session) == ["q", "ann q"] * 3


@any_team
@pytest.mark.parametrize("read", ["ann", "ann q1"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_a_reply_that_was_left_unread_is_part_of_the_conversation(shape, read, restarts):
    ann, store = speaker("ann", require_per_service_call_history_persistence=True), twinflow.InMemoryCheckpointStorage()
    agent, session = team(shape, ann, store if restarts else None), AgentSession()
    await agent.run("q0", session=session)
    await leave(agent, "q1", session, at_text(read))
    if restarts:
        agent, session = team(shape, ann, store), through_json(session)
    assert (await agent.run("q2", session=session)).text == "ann q2"
    assert [*texts(ann.client.calls[-1]), "ann q2"] == history(session)
    assert history(session) == ["q0", "ann q0", "q1", "ann q1", "q2", "ann q2"]


@either_way
@pytest.mark.parametrize("read", ["ann", "ann q1", "ann q1bob", "ann q1bob q1"])
async def test_a_repeated_call_gives_the_whole_reply_and_asks_no_model_again(api, read, stream):
    ann, bob, store = speaker("ann"), speaker("bob"), twinflow.InMemoryCheckpointStorage()
    await leave(chain(api, ann, bob, store=store), "q1", session := AgentSession(), at_text(read))
    agent, session = chain(api, ann, bob, store=store), through_json(session)
    assert texts((await ask(agent, "q1", stream, session=session)).messages) == ["ann q1", "bob q1"]
    await agent.run("q2", session=session)
    assert (len(ann.client.calls), len(bob.client.calls)) == (2, 2)
    assert texts(bob.client.calls[-1]) == history(session)[:-1] == ["q1", "ann q1", "bob q1", "q2", "ann q2"]


@pytest.mark.parametrize("read", ["ann", "ann q1bob"])
async def test_a_caller_with_only_the_id_is_given_no_piece_of_a_message(read):
    ann, bob, store = speaker("ann"), speaker("bob"), twinflow.InMemoryCheckpointStorage()
    await leave(chain("python", ann, bob, store=store), "q1", AgentSession(session_id="s"), at_text(read))
    reply = await chain("python", ann, bob, store=store).run("q1", session=AgentSession(session_id="s"))
    assert texts(reply.messages) == ["ann q1", "bob q1"]


@pytest.mark.parametrize("repeats", [False, True])
async def test_a_stream_that_failed_is_in_the_history_only_if_it_is_repeated(repeats):
    def fails_once(messages):
        if len(bob.client.calls) == 1:
            raise ConnectionError
        return "bob"

    bob = scripted_agent("bob", fails_once)
    agent, session = chain("python", speaker("ann"), bob), AgentSession()
    with pytest.raises(ConnectionError):
        await ask(agent, "q1", True, session=session)
    text = "q1" if repeats else "q2"
    assert texts((await ask(agent, text, True, session=session)).messages) == [f"ann {text}", "bob"]
    assert history(session) == [text, f"ann {text}", "bob"]


@pytest.mark.parametrize("is_stored", [False, True])
async def test_the_same_words_may_answer_a_request_that_was_left_while_work_remained(is_stored):
    heard = []

    class Asker(twinflow.Executor):
        @twinflow.handler
        async def start(self, messages: list[Message], ctx: twinflow.WorkflowContext[int]) -> None:
            heard.extend(messages)
            await ctx.send_message(1)
            await ctx.request_info("more?", list[Message])

        @twinflow.response_handler
        async def finish(self, asked: str, answer: list[Message], ctx: twinflow.WorkflowContext) -> None:
            heard.extend(answer)

    @twinflow.executor
    async def slow(number: int, ctx: twinflow.WorkflowContext) -> None:
        await asyncio.sleep(0.02)

    asker, store = Asker("asker"), twinflow.InMemoryCheckpointStorage() if is_stored else None
    agent = twinflow.WorkflowBuilder(start_executor=asker, checkpoint_storage=store).add_edge(asker, slow).build()
    agent, session = agent.as_agent(), AgentSession()
    await leave(agent, "yes", session, lambda _, update: update.user_input_requests)
    await agent.run("yes", session=session)
    assert len({message.message_id for message in heard}) == 2
    assert history(session) == ["yes", "yes"]


async def test_a_stream_that_is_read_after_the_next_call_is_in_the_history_once(api):
    agent, session = chain(api, speaker("ann")), AgentSession()
    stream = agent.run("q1", stream=True, session=session)
    await anext(aiter(stream))
    await agent.run("q2", session=session)
    assert (await stream.get_final_response()).text == "ann q1"
    assert history(session) == ["q1", "ann q1", "q2", "ann q2"]


def callers(kind):
    """The store, and what gives the `AgentSession` of each call."""
    session = AgentSession(session_id="s")
    store = None if kind == "no store" else twinflow.InMemoryCheckpointStorage()
    return store, (lambda: AgentSession(session_id="s")) if kind == "only the id" else lambda: session


any_caller = pytest.mark.parametrize("caller", ["no store", "store", "only the id"])


async def hang_up(agent, given, session, ticks):
    """Cancel the reader after so many turns of the event loop. False if it has seen the end, or a request, by then."""
    seen = []

    async def read():
        async for update in agent.run(given, stream=True, session=session):
            seen.extend(update.user_input_requests)

    reader = asyncio.create_task(read())
    for _ in range(ticks):
        await asyncio.sleep(0)
    reader.cancel()
    await asyncio.wait([reader])
    return reader.cancelled() and not seen


def cashier(paid):
    @tool(approval_mode="always_require")
    async def pay() -> str:
        paid.append(1)
        return "paid"

    return scripted_agent("cashier", calling("pay"), tools=[pay])


@any_caller
@pytest.mark.parametrize("is_answer", [False, True], ids=["message", "answer"])
async def test_a_call_that_is_cancelled_at_any_moment_may_be_repeated(api, caller, is_answer):
    for ticks in count(1):
        (store, session), bob, paid, given = callers(caller), speaker("bob"), [], "q1"
        agent = chain(api, cashier(paid) if is_answer else speaker("ann"), bob, store=store)
        if is_answer:
            [request] = (await agent.run("q1", session=session())).user_input_requests
            given = request.to_function_approval_response(True)
        if not await hang_up(agent, given, session(), ticks):
            break
        said = ["got paid" if is_answer else "ann q1", "bob q1"]
        assert texts((await agent.run(given, session=session())).messages) == said, ticks
        assert len(paid) == is_answer
        await agent.run("q2", session=session())
        assert texts(bob.client.calls[-1])[:-1] == ["q1", *said, "q2"], ticks


@any_team
@any_caller
async def test_a_call_is_repeated_while_its_first_stream_is_still_open(shape, caller):
    ann, (store, session) = speaker("ann", require_per_service_call_history_persistence=True), callers(caller)
    agent = team(shape, ann, store)
    stream = agent.run("q1", stream=True, session=session())
    await anext(aiter(stream))
    assert (await agent.run("q1", session=session())).text == "ann q1"
    await stream.close()
    await agent.run("q2", session=session())
    assert [texts(call) for call in ann.client.calls] == [["q1"], ["q1", "ann q1", "q2"]]


@any_caller
async def test_a_request_in_a_stream_that_is_still_open_does_not_block_the_next_message(api, caller):
    (store, session), clerk = callers(caller), cashier(paid := [])
    agent = chain(api, speaker("ann"), clerk, store=store)
    stream = agent.run("q1", stream=True, session=session())
    await anext(aiter(stream))
    reply = await agent.run("q2", session=session())
    await stream.close()
    assert (reply.messages[0].text, paid) == ("ann q2", [])


@any_caller
async def test_a_reader_may_stop_within_one_output_of_several_messages(caller):
    (store, session), ann = callers(caller), speaker("ann")
    agent = ConcurrentBuilder(participants=[ann, speaker("bob")], checkpoint_storage=store).build().as_agent()
    stream = agent.run("q1", stream=True, session=session())
    await anext(aiter(stream))
    assert texts((await agent.run("q1", session=session())).messages) == ["ann q1", "bob q1"]
    await stream.close()
    assert len(ann.client.calls) == 1


@any_caller
async def test_the_message_after_an_unread_reply_may_be_repeated_too(api, caller):
    (store, session), ann, bob = callers(caller), speaker("ann"), speaker("bob")
    agent = chain(api, ann, bob, store=store)
    await leave(agent, "q1", session(), at_text("ann q1bob"))
    await leave(agent, "q2", session(), at_text("ann"))
    assert texts((await agent.run("q2", session=session())).messages) == ["ann q2", "bob q2"]
    assert [texts(call) for call in ann.client.calls] == [
        ["q1"],
        ["q1", "ann q1", *(["bob q1"] if api == "python" else []), "q2"],
    ]


@any_caller
@either_way
@pytest.mark.parametrize("again", ["q1", None])
async def test_a_request_that_never_reached_the_user_is_shown_again(api, caller, stream, again):
    (store, session), clerk = callers(caller), cashier(paid := [])
    agent = chain(api, clerk, bob := speaker("bob"), store=store)
    [lost] = (await ask(agent, "q1", stream, session=session())).user_input_requests
    [request] = (await ask(agent, again, stream, session=session())).user_input_requests
    assert request.id == lost.id
    await agent.run(request.to_function_approval_response(True), session=session())
    await agent.run("q2", session=session())
    assert (texts(bob.client.calls[-1])[:-1], paid) == (["q1", "got paid", "bob q1", "q2"], [1])


@pytest.mark.parametrize("nesting", ["agent", "sub-workflow"])
async def test_a_nested_stream_that_failed_may_be_repeated_by_an_awaited_call(nesting):
    def fails_once(messages):
        if len(bob.client.calls) == 1:
            raise ConnectionError
        return "bob"

    inner = chain("python", speaker("ann"), bob := scripted_agent("bob", fails_once))
    step = inner if nesting == "agent" else twinflow.WorkflowExecutor(inner.workflow, "sub", allow_direct_output=True)
    agent, session = chain("python", step, name="outer"), AgentSession()
    with pytest.raises(ConnectionError):
        await ask(agent, "q1", True, session=session)
    assert texts((await agent.run("q1", session=session)).messages) == ["ann q1", "bob"]


@any_caller
async def test_a_repetition_may_be_left_and_repeated_in_its_turn(api, caller):
    (store, session), ann = callers(caller), speaker("ann")
    agent = chain(api, ann, store=store)
    streams = [agent.run("q1", stream=True, session=session()) for _ in range(2)]
    for stream in streams:
        await anext(aiter(stream))
    assert (await agent.run("q1", session=session())).text == "ann q1"
    assert len(ann.client.calls) == 1
    for stream in streams:
        await stream.close()


@any_caller
async def test_a_call_that_was_left_at_a_request_while_another_agent_spoke_may_be_repeated(api, caller):
    may_speak = asyncio.Event()

    @agent_middleware
    async def slowly(context, call_next):
        await may_speak.wait()
        await call_next()

    (store, session), members = callers(caller), [cashier(paid := []), bob := speaker("bob", middleware=[slowly])]

    def build():
        if api == "python":
            return ConcurrentBuilder(participants=members, checkpoint_storage=store).build().as_agent()
        environment = store and dotnet.InProcessExecution.Default.WithCheckpointing(dotnet.CheckpointManager(store))
        return dotnet.AgentWorkflowBuilder.BuildConcurrent(members).AsAIAgent(executionEnvironment=environment)

    agent = build()
    if store is not None:  # Then a request is shown only once its superstep is saved.
        may_speak.set()
    await leave(agent, "q1", session(), lambda _, update: update.user_input_requests)
    may_speak.set()
    agent = agent if store is None else build()
    [request] = (await agent.run("q1", session=session())).user_input_requests
    await agent.run(request.to_function_approval_response(True), session=session())
    await agent.run("q2", session=session())
    assert paid == [1]
    assert [text for text in texts(bob.client.calls[-1]) if text != "got paid"] == ["q1", "bob q1", "q2"]


@any_caller
async def test_a_call_that_failed_after_a_request_may_be_repeated_after_a_time_out(caller):
    troubles = [ConnectionError()]

    @agent_middleware
    async def troubled(context, call_next):
        if troubles:
            raise troubles.pop()
        if not has_timed_out:
            await asyncio.Event().wait()
        await call_next()

    (store, session), has_timed_out = callers(caller), False
    members = [cashier([]), speaker("bob", middleware=[troubled])]
    environment = store and dotnet.InProcessExecution.Default.WithCheckpointing(dotnet.CheckpointManager(store))
    agent = dotnet.AgentWorkflowBuilder.BuildConcurrent(members).AsAIAgent(executionEnvironment=environment)
    assert (await ask(agent, "q1", True, session=session())).user_input_requests
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("q1", session=session()), 0.2)
    has_timed_out = True
    reply = await agent.run("q1", session=session())
    assert (reply.text, len(reply.user_input_requests)) == ("bob q1", 1)


@any_caller
@either_way
async def test_a_repetition_is_known_though_its_context_has_changed(caller, stream):
    class Clock(ContextProvider):
        times = count()

        async def before_run(self, *, context, **_):
            context.extend_messages(self.source_id, [Message("system", [f"It is {next(self.times)} o'clock."])])

    def fails_once(messages):
        if len(bob.client.calls) == 1:
            raise ConnectionError
        return "bob"

    (store, session), ann, bob = callers(caller), speaker("ann"), scripted_agent("bob", fails_once)
    agent = chain("python", ann, bob, store=store).workflow.as_agent(context_providers=[Clock("clock")])
    with pytest.raises(ConnectionError):
        await ask(agent, "q1", stream, session=session())
    assert texts((await ask(agent, "q1", stream, session=session())).messages) == ["ann q1", "bob"]
    assert len(ann.client.calls) == 1


@any_caller
@pytest.mark.parametrize("inner_api", ["python", "dotnet"])
async def test_a_nested_agent_whose_request_was_dropped_takes_the_next_message(api, inner_api, caller):
    def fails_once(messages):
        if len(ann.client.calls) == 2:
            raise ConnectionError
        return answering("ann")(messages)

    (store, session), ann, clerk = callers(caller), scripted_agent("ann", fails_once), cashier(paid := [])
    agent = chain(api, chain(inner_api, ann, clerk), store=store, name="outer")
    stream = agent.run("q1", stream=True, session=session())
    await anext(aiter(stream))
    with suppress(ConnectionError):
        await agent.run("q2", session=session())
    await stream.close()
    assert "ann q2" in texts((await agent.run("q2", session=session())).messages)
    assert (texts(clerk.client.calls[-1]), paid) == (["q1", "ann q1", "q2", "ann q2"], [])


async def test_an_agent_whose_request_was_dropped_speaks_again_after_a_failure_and_a_restart(api):
    def fails_once(messages):
        if len(ann.client.calls) == 2:
            raise ConnectionError
        return answering("ann")(messages)

    (store, session), ann, clerk = callers("store"), scripted_agent("ann", fails_once), cashier([])
    stream = chain(api, ann, clerk, store=store).run("q1", stream=True, session=session())
    await anext(aiter(stream))
    with suppress(ConnectionError):
        await chain(api, ann, clerk, store=store).run("q2", session=session())
    await stream.close()
    await chain(api, ann, clerk, store=store).run("q2", session=session())
    assert texts(clerk.client.calls[-1]) == ["q1", "ann q1", "q2", "ann q2"]


@any_caller
async def test_new_words_are_not_swallowed_while_the_model_fails_on_an_earlier_refusal(api, caller):
    (store, session), clerk = callers(caller), cashier([])
    agent, reply = chain(api, clerk, store=store), clerk.client.reply

    def down(messages):
        raise ConnectionError

    async def fails(given):
        try:
            response = await agent.run(given, session=session())
        except ConnectionError:
            return True
        return any(content.type == "error" for message in response.messages for content in message.contents)

    [request] = (await agent.run("q1", session=session())).user_input_requests
    clerk.client.reply = down
    assert await fails(request.to_function_approval_response(False))
    assert await fails("q2")
    clerk.client.reply = reply
    assert (await agent.run("q2", session=session())).text
    assert [text for text in texts(clerk.client.calls[-1]) if text.startswith("q")] == ["q1", "q2"]
