"""Turns one call of the agent into arrivals for the workflow's session, and sees that the session takes them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Container, Sequence
from contextlib import suppress
from itertools import dropwhile
from typing import Any

from attrs import evolve

from twinflow._agents.as_agent import left_call
from twinflow._agents.as_agent.call import AgentCall
from twinflow._agents.as_agent.events import Events
from twinflow._agents.as_agent.incoming import (
    WITHDRAWN,
    EarlierAnswerUnfinished,
    answer_key,
    answerable,
    count_resent,
    read_answers,
    takes_chat,
    waiting_requests,
    words_can_answer,
    words_only,
)
from twinflow._agents.as_agent.past_calls import (
    asks_again,
    conversation_of,
    finished_calls,
    is_repetition,
    take_for_unseen,
)
from twinflow._agents.as_agent.providers import ProviderContext
from twinflow._agents.transcript import Key, as_echo, as_history, identified, key_of
from twinflow._agents.upstream import Message
from twinflow._core.errors import AlreadyAnsweredError
from twinflow._core.events import EventSink, SilentEvents
from twinflow._core.messages import Request
from twinflow._core.session import Session
from twinflow._core.unfinished import Receipt, Unfinished
from twinflow._local.arrivals import Answer, Arrival, Command, Input, Withdrawal
from twinflow._local.ids import new_hex_id
from twinflow._local.invocation import Invocation
from twinflow._local.sessions import Sessions

Play = Callable[[Command, EventSink], Awaitable[Invocation]]

_MAX_REFUSALS = 5
"""How often a call may cancel the requests of an earlier one, whose model may ask again each time."""
_HELD_UP = (
    "This message was not taken: an earlier message's unfinished work comes first, and it failed. The conversation is "
    "blocked until that work succeeds. Mend the cause and send the message again, or start afresh with end_session()."
)


class Receiver(ABC):
    """The side of a workflow's agent that takes calls in. Each API says what its inputs and answers are."""

    _sessions: Sessions
    _request_names: Container[str]
    """The names of the function calls that stand for requests."""
    _request_ids: dict[str, str]
    """By call id, where the two differ. A call with no session finds its own through them."""
    _gives_history = True
    """Whether the start executor is sent the conversation so far with each turn."""

    @abstractmethod
    def _inputs(self, call: AgentCall, earlier: list[Message], new: list[Message], *, is_first: bool) -> list[Any]:
        """What the start executor is sent for a new turn."""

    @abstractmethod
    def _answer(self, request: Request, value: Any) -> Any:
        """The message that answers the request, if the value has the type that it asks for."""

    def _arrivals(
        self, call: AgentCall, session: Session, providers: ProviderContext, state: dict[str, Any], *, is_step: bool
    ) -> Sequence[Arrival]:
        given, is_first = providers.input_messages, session.step == 0
        if is_step:
            given = _without_refusals(given, session)
        call.shows_requests = not call.responses and asks_again(session, given) and not take_for_unseen(session)
        missed = left_call.take(state, call, session, given)
        history = [*providers.history, *missed]
        # The session of a step is given only what is new. Any other caller may send the whole conversation.
        has_spoken = not is_first and not state.get("turns")
        # A caller may send back words of the last reply that the history leaves out.
        seen = history and [*history, *(Message("assistant", [text]) for text in state.get("asides", ()))]
        asks_by = self._request_names
        old = 0 if is_step else count_resent(given, seen, session, has_spoken=has_spoken, asks_by=asks_by)
        earlier = history or [m for m in words_only(given[:old]) if m.message_id is not None or is_first]
        finished = finished_calls(session, given)
        if not earlier and self._gives_history:
            earlier = conversation_of(finished, self._sessions.engine.open_codec)
        # The ids stay the same until a call succeeds, so that the session knows a repeated call for what it is.
        occasion = str(state.get("turns", 0)) if is_step else f"{session.id} {len(finished)}"
        call.earlier, call.new = missed if history else list(earlier), []
        # What is sent again may hold a reply whose stream was left, which only its own agent remembers.
        unseen = [as_echo(m) if old and m.message_id is None and m is not given[-1] else m for m in given[old:]]
        new, requests = _with_ids(unseen, occasion), answerable(session)
        # As upstream's callers must, one may give the earlier answers again along with the new.
        answers = {key: value for key, value in call.responses.items() if key in requests} or dict(call.responses)
        if call.shows_requests:
            return ()
        if not answers and (given or call.given is None):
            call.has_new_words = bool(words_only(new))
            answers = read_answers(new, session)
        if answers:
            return [self._settling(key, value, requests.get(key), call, occasion) for key, value in answers.items()]
        if not call.given and (call.checkpoint_id is not None or session.has_work or requests):
            call.shows_requests = True
            return ()
        call.new = new
        if is_repetition(session, new):
            return ()
        inputs = self._inputs(call, list(map(as_history, earlier)), [*providers.context, *new], is_first=is_first)
        return list(map(Input, inputs))

    def _settling(self, key: str, value: Any, request: Request | None, call: AgentCall, occasion: str) -> Arrival:
        if request is None:
            return Answer(key, value)  # The session says why it has no such request.
        self._request_ids.pop(getattr(request.data, "call_id", None) or "", None)
        if isinstance(value, list) and value and all(isinstance(item, Message) for item in value):
            value = _with_ids(value, occasion)
            call.new += value
        return Withdrawal(key) if value is WITHDRAWN else Answer(key, self._answer(request, value))


async def deliver(play: Play, command: Command, events: Events, call: AgentCall) -> Invocation:
    """Run the command. If new words find the work of an earlier answer in their way, that is finished first."""
    try:
        return await play(command, events)
    except (AlreadyAnsweredError, EarlierAnswerUnfinished):
        if not call.has_new_words:
            raise
        earlier = await _finish_earlier(play, command, events)
        if earlier.has_succeeded:
            return await play(command, events)
        call.remark = _HELD_UP
        return earlier


async def _finish_earlier(play: Play, later: Command, events: Events) -> Invocation:
    """Finish the work of an earlier call, whose caller has moved on. What it asks for, but for words, is cancelled."""
    sink, arrivals = Events(), list[Arrival]()
    sink.emit = lambda event: None if isinstance(event, Request) else events.emit(event)
    for _ in range(1 + _MAX_REFUSALS):
        invocation = await play(Command(arrivals, arguments=later.arguments), sink)
        arrivals = [Withdrawal(key) for key, each in invocation.session.requests.items() if not takes_chat(each)]
        if not (arrivals and invocation.has_succeeded):
            break
    return invocation


async def give_back(play: Play, work: Unfinished, step: int) -> None:
    """Have the session owe a finished call's reply again, since its reader has left before the end."""

    def compose(session: Session) -> Sequence[Arrival]:
        if session.step == step and session.unfinished is None:
            session.unfinished, command.gives_back = evolve(work, owed=[]), work.owed
        return ()

    command = Command(compose=compose, only_takes=True)
    with suppress(Exception):  # Nobody is there to be told.
        await play(command, SilentEvents())


def _without_refusals(given: list[Message], session: Session) -> list[Message]:
    """A step's answers come before new words only if the outer session has dropped its requests. So does this one."""
    words = list(dropwhile(lambda message: message.contents and all(map(answer_key, message.contents)), given))
    if len(words) == len(given) or not words_only(words):
        return given
    if session.unfinished is None and not words_can_answer(waiting_requests(session)):
        session.unfinished = Unfinished(new_hex_id(), message=Receipt(None))
        take_for_unseen(session)
    return words


def _with_ids(messages: list[Message], occasion: str) -> list[Message]:
    taken, named = set[Key](), []
    for message in messages:
        named.append(identified(message, occasion, taken) if message.message_id is None else message)
        taken.add(key_of(named[-1]))
    return named
