"""The agent itself. It runs the workflow's session, and each API says which of the events make the reply."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from twinflow._agents.as_agent import left_call
from twinflow._agents.as_agent.arrivals import Receiver, deliver, give_back
from twinflow._agents.as_agent.call import AgentCall
from twinflow._agents.as_agent.carried import CarriedStorage
from twinflow._agents.as_agent.events import Events, Output, Recital, TurnStart, events_of
from twinflow._agents.as_agent.incoming import (
    answer_key,
    as_input,
    takes_chat,
    waiting_requests,
    words_only,
)
from twinflow._agents.as_agent.minutes import Minutes
from twinflow._agents.as_agent.past_calls import note_call
from twinflow._agents.as_agent.providers import ProviderContext
from twinflow._agents.as_agent.reply import Reply
from twinflow._agents.running import LISTENER
from twinflow._agents.transcript import ASKS_FOR_CHAT
from twinflow._agents.upstream import (
    AgentInvalidRequestException,
    AgentResponse,
    AgentResponseUpdate,
    AgentSession,
    Content,
    HistoryProvider,
    Message,
    agent_framework,
)
from twinflow._core.call import Call
from twinflow._core.errors import add_note_once
from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._core.usage import PAYER
from twinflow._core.validation import check_session_id
from twinflow._local.arrivals import Arrival, Command
from twinflow._local.feed import Feed
from twinflow._local.ids import new_hex_id
from twinflow._local.invocation import Invocation
from twinflow._local.sessions import Sessions, see_through

if TYPE_CHECKING:
    from agent_framework import ResponseStream

    from twinflow.checkpoints import CheckpointStorage, SessionStorage

_STATE_KEY = "twinflow"
"""Of the dict in an `AgentSession`'s state that holds our own notes on it."""


class BaseWorkflowAgent(agent_framework.WorkflowAgent, Receiver):
    """Upstream's front ends test for its base class. It uses none of that class's ways of running a workflow."""

    _outer: tuple[Call, Callable[[], None] | None] | None = None
    _is_tool = False

    def __init__(self, sessions: Sessions, **arguments: Any) -> None:
        agent_framework.BaseAgent.__init__(self, **arguments)
        self._sessions, self._request_ids = sessions, {}

    @abstractmethod
    async def _store_for(self, session_id: str | None, storage: CheckpointStorage | None) -> SessionStorage | None: ...

    @abstractmethod
    def _request_call(self, request: Request) -> Content:
        """A request that is not a tool's, as the caller is shown it."""

    @abstractmethod
    def _as_output(self, event: Any) -> Output | None:
        """An event that a handler has made, if it is part of the reply."""

    @abstractmethod
    def _show(self, source: str, value: Any, reply: Reply, call: AgentCall) -> list[AgentResponseUpdate]:
        """Add an executor's output to the reply."""

    def _data_of(self, request: Request) -> Any:
        return request.data

    def _show_failure(self, error: Exception, reply: Reply, call: AgentCall) -> list[AgentResponseUpdate]:
        if call.remark:
            add_note_once(error, call.remark)
        raise error

    def _messages_in(self, given: Any) -> list[Message]:
        return as_input(given)

    def _response_of(self, reply: Reply, call: AgentCall) -> AgentResponse[Any]:
        return reply.response()

    def _note_halt(self, invocation: Invocation) -> None: ...

    @overload
    def run(
        self, messages: Any = None, *, stream: Literal[False] = False, **arguments: Any
    ) -> Awaitable[AgentResponse[Any]]: ...
    @overload
    def run(
        self, messages: Any = None, *, stream: Literal[True], **arguments: Any
    ) -> ResponseStream[AgentResponseUpdate, AgentResponse[Any]]: ...
    def run(  # type: ignore[misc]
        self,
        messages: Any = None,
        *,
        stream: bool = False,
        session: AgentSession | None = None,
        checkpoint_id: str | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
        tools: Any = None,
        function_invocation_kwargs: Any = None,
        client_kwargs: Any = None,
    ) -> Any:
        """Give the workflow a message, or the answers to its requests, and get what its agents say.

        Args:
            messages: A string, a `Content`, a `Message` or a list of those. An approval response or a function result
                answers the request of that id. So does plain text, if the one request asks for `list[Message]`.
            stream: Return a stream of updates, and not an awaitable response.
            session: The conversation to go on with. Its `session_id` is that of the workflow's session. With none,
                each message starts a session of its own, and an answer finds the one that asked.
            checkpoint_id: Go on from this checkpoint, and not from the session's latest state.
            checkpoint_storage: A store in place of the workflow's.
            tools: More tools for the workflow's agents.
            function_invocation_kwargs: Keywords for their tools, as `Workflow.run` takes them.
            client_kwargs: Keywords for their chat clients, likewise.

        Raises:
            AgentInvalidResponseException: The session waits for answers, and the messages hold something else.
            ValueError: An answer has the wrong type, or its request is not pending.
        """
        given = {
            "tools": tools,
            "function_invocation_kwargs": function_invocation_kwargs,
            "client_kwargs": client_kwargs,
        }
        return self._start(AgentCall(messages, stream, session, checkpoint_id, checkpoint_storage, given))

    async def end_session(self, session: AgentSession, *, checkpoint_storage: CheckpointStorage | None = None) -> None:
        """End a conversation for good: cancel its requests, and free what the workflow keeps for it.

        With no store, a session stays in memory until this is called.

        Args:
            session: The conversation. What its own state holds, such as its history, is cleared too.
            checkpoint_storage: A store in place of the workflow's.
        """
        session_id = _workflow_session_id(session)
        await self._sessions.let_go(session_id, await self._store_for(session_id, checkpoint_storage), end=True)
        session.state.clear()

    def as_tool(self, **arguments: Any) -> Any:
        """The workflow as a tool of another agent. It takes the arguments of upstream's `Agent.as_tool`.

        Each use of the tool is a session of its own, whose tokens count for the step that uses it.
        """
        tool = copy(self)
        tool._is_tool = True
        return agent_framework.BaseAgent.as_tool(tool, **arguments)

    @property
    def _twinflow_saved_types(self) -> tuple[Any, ...]:
        return tuple(self._sessions.engine.graph.declared_types())

    def _twinflow_as_step(self, call: Call, on_progress: Callable[[], None] | None) -> Self:
        step = copy(self)
        step._outer, step._sessions = (call, on_progress), Sessions(self._sessions.engine)
        return step

    def _start(self, call: AgentCall) -> Any:
        call.session = None if self._is_tool else call.session
        updates = self._updates(call)
        if call.stream:
            return agent_framework.ResponseStream(
                updates, finalizer=lambda _: call.response, cleanup_hooks=[updates.aclose]
            )
        return _awaited(updates, call)

    async def _updates(self, call: AgentCall) -> AsyncGenerator[AgentResponseUpdate, None]:
        session, given = call.session or AgentSession(), self._messages_in(call.given)
        if call.session is not None and not any(_loads_history(each) for each in self.context_providers):
            self.context_providers.append(agent_framework.InMemoryHistoryProvider())
        providers, state = ProviderContext(self, session, given), session.state.setdefault(_STATE_KEY, {})
        await providers.before()
        command = Command(arguments={name: value for name, value in call.arguments.items() if value is not None})
        carried = None if self._outer is None else await CarriedStorage.open(state, *self._outer)
        session_id, store = (carried.session_id, carried) if carried else await self._locate(call, given, command)
        reply = Reply(PAYER.get(), is_streamed=call.stream)

        async def run(events: Events, feed: Feed | None) -> None:
            is_kept = (self._gives_history or call.stream) and call.session is not None
            minutes = Minutes(call, events, self._output_in, is_kept=is_kept)

            def compose(loaded: Session) -> Sequence[Arrival]:
                minutes.session, call.resumes = loaded, loaded.unfinished is not None
                if carried is not None:
                    carried.follow(loaded, events, self._output_in)
                arrivals = self._arrivals(call, loaded, providers, state, is_step=carried is not None)
                # A request of the attempt that failed could not be answered then, so the caller needs it again.
                has_failed = loaded.unfinished is not None and loaded.unfinished.setback is not None
                command.shows_requests = has_failed or call.shows_requests
                return arrivals

            if carried is None:
                command.on_rest, command.retells_whole = partial(self._note, call, minutes, state, is_over=True), True
            play = partial(self._sessions.run, session_id, store, feed=feed, named=call.session is not None)
            command.compose, listening, paying = compose, LISTENER.set((session_id, reply.replied)), PAYER.set(reply)
            try:
                call.invocation = await deliver(play, command, minutes if carried is None else carried.events, call)
            finally:
                LISTENER.reset(listening)
                PAYER.reset(paying)
                if carried is not None:
                    carried.note_ending()
                elif call.stream and minutes.has_begun and (left := minutes.session) is not None and left.has_work:
                    self._note(call, minutes, state, left, is_over=bool(waiting_requests(left)))
            minutes.recite()
            call.invocation.live.end_observation()  # Nothing else would end a session's span.
            self._note_halt(call.invocation)

        async with aclosing(events_of(run, stream=call.stream)) as events:
            try:
                async for event in events:
                    for update in reply.paced(self._updates_for(event, reply, call)):
                        yield update
            except (asyncio.CancelledError, GeneratorExit):
                await events.aclose()
                await self._give_back(call, session_id, store)
                raise
        assert call.invocation is not None
        failure = call.invocation.halt.failure
        if failure is not None:
            for update in reply.held:
                yield update
            if carried is not None:
                raise failure.error
        last = reply.held if failure is None else self._show_failure(failure.error, reply, call)
        call.response = self._response_of(reply, call)
        if failure is None and left_call.release(state, call):
            if carried is not None:
                carried.keep()
            state["turns"] = state.get("turns", 0) + 1
            remembered = copy(call.response)
            state["asides"] = reply.asides()
            remembered.messages = reply.history() if state["asides"] else words_only(remembered.messages)
            await providers.after([*call.earlier, *call.new], remembered)
        for update in [*last, *reply.last_updates()]:
            yield update

    async def _give_back(self, call: AgentCall, session_id: str, store: SessionStorage | None) -> None:
        """The run may have ended just before its reader left. One who was shown a request has had all of the call."""
        if call.at_rest is None or call.invocation is None or not call.invocation.has_succeeded:
            return
        session = call.invocation.session
        if not any(request.step > session.last_input_step for request in session.requests.values()):
            await see_through(give_back(partial(self._sessions.run, session_id, store), *call.at_rest))

    def _note(
        self, call: AgentCall, minutes: Minutes, state: dict[str, Any], session: Session, *, is_over: bool
    ) -> None:
        """Keep what has been said: in the workflow's session once the work is over, and for a stream in the agent's."""
        minutes.recite()
        reply = Reply(None, is_streamed=call.stream)
        with suppress(AgentInvalidRequestException):  # The caller gets it from its own.
            for event in minutes.lasting(session):
                self._updates_for(event, reply, call)
        said = reply.history()
        if is_over:
            whole = [*call.new, *said] if self._gives_history and call.session is not None else []
            note_call(session, call.new, whole, self._sessions.engine.open_codec)
        if call.stream and call.session is not None:
            left_call.keep(state, call, session, said, is_over=is_over)
            call.at_rest = None if session.unfinished is None else (session.unfinished, session.step)

    async def _locate(
        self, call: AgentCall, given: list[Message], command: Command
    ) -> tuple[str, SessionStorage | None]:
        if call.checkpoint_id is not None:
            if (store := await self._store_for(None, call.storage)) is None:
                raise AgentInvalidRequestException("A checkpoint_id needs the checkpoint_storage that holds it.")
            command.checkpoint = await store.load(call.checkpoint_id)
            if call.session is not None:
                call.session.state[_STATE_KEY]["session_id"] = command.checkpoint.session_id
            return command.checkpoint.session_id, store
        if call.session is not None:
            session_id = _workflow_session_id(call.session)
            return session_id, await self._store_for(session_id, call.storage)
        store = await self._store_for(None, call.storage)
        keys = [*call.responses, *filter(None, (answer_key(c) for message in given[-1:] for c in message.contents))]
        for key in keys:
            if found := await self._sessions.lookup.find(self._request_ids.get(key, key), store):
                return found
        if keys and len(given) <= 1:
            raise await self._sessions.lookup.explain(keys[0], store, None)
        command.is_first, session_id = True, new_hex_id()
        return session_id, None if store is None else await self._store_for(session_id, call.storage)

    def _output_in(self, event: Any) -> Output | None:
        return event if isinstance(event, Output) else None if isinstance(event, Request) else self._as_output(event)

    def _updates_for(self, event: Any, reply: Reply, call: AgentCall) -> list[AgentResponseUpdate]:
        if isinstance(event, TurnStart):
            reply.begin_turn(event.executor_id)
            return []
        if isinstance(event, Recital):
            if event.unread is not None:
                reply.recall(event.unread.value)
            return reply.add_messages(None, event.words)
        if not isinstance(event, Request):
            output = self._output_in(event)
            return [] if output is None else self._show(output.executor_id, output.value, reply, call)
        content = self._data_of(event)
        if not (isinstance(content, Content) and content.user_input_request and content.type != "text"):
            content = self._request_call(event)
            content.user_input_request = True  # So that a workflow which has this agent as a step asks in turn.
            if self._outer is not None and takes_chat(event):
                content.additional_properties[ASKS_FOR_CHAT] = True
        elif call.session is None and content.call_id not in (None, event.id):
            self._request_ids[str(content.call_id)] = event.id
        return reply.add_messages(event.executor_id, [Message("assistant", [content], author_name=event.executor_id)])


async def _awaited(updates: AsyncGenerator[AgentResponseUpdate, None], call: AgentCall) -> AgentResponse[Any]:
    async with aclosing(updates):
        async for _ in updates:
            pass
    return call.response


def _workflow_session_id(session: AgentSession) -> str:
    """Its own, unless it has gone on from a checkpoint of another."""
    return check_session_id(session.state.get(_STATE_KEY, {}).get("session_id", session.session_id))


def _loads_history(provider: object) -> bool:
    return isinstance(provider, HistoryProvider) and provider.load_messages
