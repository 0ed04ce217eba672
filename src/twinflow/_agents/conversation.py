"""One agent's conversation within one session of a workflow.

In every prompt, a tool's result follows its call, a call has its result, and nothing is said twice.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy, deepcopy
from typing import Any, TypeVar, cast

from attrs import define

from twinflow._agents import AgentLike
from twinflow._agents.running import ApprovedTools, LastPrompt, OnUpdate, new_session, run_agent
from twinflow._agents.sealed import Sealed, sealed
from twinflow._agents.transcript import (
    CALLS,
    CANCELLED,
    RESULTS,
    Known,
    as_echo,
    by_role,
    identified,
    is_known,
    key_of,
    paired,
    shallow_copy,
    told_apart,
    without_approvals,
    without_echoes,
    wording_of,
)
from twinflow._agents.upstream import (
    AgentResponse,
    AgentResponseUpdate,
    AgentSession,
    Content,
    HistoryProvider,
    Message,
    add_usage_details,
)
from twinflow._core.call import Call
from twinflow._core.copying import IMMUTABLE
from twinflow._core.images import Image
from twinflow._local.ids import new_uuid
from twinflow._local.invocation import Invocation
from twinflow._local.steps import run_step

T = TypeVar("T")

_NOTHING: Sealed[list[Message]] = Sealed([])


@define
class Reply:
    """A whole turn, unless it has `requests`, such as tool calls that need approval, by their ids."""

    given: list[Message]
    """What the turn began with, including what the agent had heard before."""
    response: AgentResponse[Any]
    """All that the agent said and did in the turn, before any pause too."""
    requests: dict[str, Content]


def saved_types(agent: AgentLike) -> tuple[type, ...]:
    """The classes that a checkpoint needs for this agent's conversation and replies."""
    shape = (getattr(agent, "default_options", None) or {}).get("response_format")
    inner = getattr(agent, "_twinflow_saved_types", ())  # Those of a workflow that is an agent.
    return (AgentResponse, AgentSession, Content, Message, *inner, *([shape] if isinstance(shape, type) else []))


class Conversation:
    """Call `hear`, then `respond`. After a reply with requests, `settle` each, and `resume` once that returns true.

    `history` is copied on first use, so that the sessions that start from it share nothing.
    """

    _twinflow_is_data = True

    def __init__(self, agent: AgentLike, history: AgentSession | None = None) -> None:
        self._agent = agent
        self.history = history
        self.reset()

    def anew(self) -> "Conversation":
        """The same agent's conversation in another session."""
        return Conversation(self._agent, self.history)

    def reset(self) -> None:
        """Forget all that was heard and said."""
        self._own: Sealed[AgentSession] | None = None
        self._unsent: Sealed[list[Message]] = _NOTHING
        self._results: list[Message] = []
        """Tool results that ended its last turn, and that its history lacks since no call of the model followed."""
        self._known = Known()
        """The keys of the messages that the agent has been given, or has said."""
        self._ids_given: dict[str, list[str]] = {}
        """By their wording, the ids that it gave to messages which had none."""
        self._requests: dict[str, Content] = {}
        self._answers: dict[str, Content] = {}
        self._given: list[Message] = []
        self._said: AgentResponse[Any] | None = None
        """With `_given`, the turn that has paused."""
        self._shown = 0
        """How many of its messages were streamed."""
        self._owed: list[int] = []
        """For each time that it was told to respond while its turn was paused: how many messages were unsent."""
        self.has_run_tools = False
        """Whether the attempt that is under way has acted on an approval, which can then not be taken back."""

    @property
    def is_waiting(self) -> bool:
        return len(self._answers) < len(self._requests)

    @property
    def owes_turn(self) -> bool:
        """Whether it was told to respond during a pause that is now over. Call `respond` while this is true."""
        return bool(self._owed) and not self.is_waiting

    async def _next_session(self) -> AgentSession:
        """A copy for one call of the agent, so that a call that fails leaves nothing behind."""
        if self._own is None:
            return new_session(self._agent) if self.history is None else await self._fork(self.history)
        if self._answers:  # Acting on an approval rewrites messages in place.
            return _copied(self._own.value)
        session = shallow_copy(self._own.value)
        session.state = _copied_but_for_messages(session.state)
        return session

    async def _fork(self, seed: AgentSession) -> AgentSession:
        """A history provider may keep its messages elsewhere, under the session's id, so the copy gets a new id."""
        own = AgentSession(session_id=new_uuid(), service_session_id=seed.service_session_id)
        own.state.update(deepcopy(seed.state))
        for provider in self._histories():
            state = own.state.setdefault(provider.source_id, {})
            earlier = await provider.get_messages(seed.session_id, state=state)
            if earlier and not await provider.get_messages(own.session_id, state=state):
                await provider.save_messages(own.session_id, earlier, state=state)
        return own

    def hear(
        self, messages: Iterable[Message], call: Call, reworded: Callable[[Message], Message] | None = None
    ) -> list[Message]:
        """Keep messages for the next turn. Returns them with ids, by which other agents will know them again.

        `reworded` gives each as this agent is to see it, with the same id, author and text.
        """
        heard = list(messages)
        if any(message.message_id is None for message in heard):
            heard = self._with_ids(
                self._recognized(heard) if self._ids_given or self._known else heard, _occasion(call)
            )
        if heard:
            self._unsent = self._unsent.extended(heard if reworded is None else map(reworded, heard))
        return heard

    def _recognized(self, messages: list[Message]) -> list[Message]:
        """A sender that keeps the conversation sends it all again. Up to a known reply, nothing in it is new."""
        if wording_of(next(message for message in messages if message.message_id is None)) in self._ids_given:
            messages = [as_echo(message) if message.message_id is None else message for message in messages]
        last = max((place for place, m in enumerate(messages) if is_known(m, self._known)), default=0)
        ids: dict[str, Iterator[str]] = {}
        for place, message in enumerate(messages[:last]):
            if message.message_id is None:
                wording, messages[place] = wording_of(message), copy(message)
                earlier = ids.setdefault(wording, iter(self._ids_given.get(wording, ())))
                messages[place].message_id = next(earlier, None)
        return messages

    def _with_ids(self, messages: list[Message], occasion: str) -> list[Message]:
        taken = self._known.with_keys(map(key_of, self._unsent.value))
        for place, message in enumerate(messages):
            if message.message_id is None:
                wording = wording_of(message)
                message = messages[place] = identified(message, occasion, taken, wording)
                self._ids_given[wording] = [*self._ids_given.get(wording, ()), str(message.message_id)]
            if place < len(messages) - 1:
                taken.add([message])
        return messages

    async def respond(
        self, call: Call, on_update: OnUpdate | None, arguments: Mapping[str, Any], nudge: Iterable[Message] = ()
    ) -> Reply | None:
        """Take a turn on what it has heard. It is None while an earlier turn waits, and the turn is then owed.

        With `on_update`, it streams. `arguments` are for the agent's `run`, and `nudge` is for this agent alone.
        """
        if self.is_waiting:
            self._owed.append(len(self._unsent.value))
            return None
        session, unsent = await self._next_session(), self._unsent.value
        taken = self._owed[0] if self._owed else len(unsent)
        new = given = paired(unsent[:taken])
        if len(given) > 1 and len({message.message_id for message in given}) < len(given):
            new = given = paired(_first_of_each(given))
        if self._known and self._remembers(session):
            new = [*self._results, *paired(without_echoes([m for m in given if not is_known(m, self._known)]))]
        new = [*new, *nudge]
        if self._results:  # Upstream takes this for a retry of the turn that a tool ended, and drops repeated words.
            new = [told_apart(message, new_uuid()) for message in new]
        reply = await self._run(call, session, given, new, on_update, arguments)
        self._unsent = Sealed(unsent[taken:]) if self._owed else _NOTHING
        self._owed = self._owed and [count - taken for count in self._owed[1:]]
        return reply

    async def respond_once(self, call: Call, on_update: OnUpdate | None, arguments: Mapping[str, Any]) -> Reply | None:
        """`respond` as a recorded step, so that a handler with many replies is retried from the one that failed."""
        if self.is_waiting or not (call.stage.is_resumable or call.stage.is_saved):
            return await self.respond(call, on_update, arguments)
        replies: list[Reply] = []

        async def take_turn() -> list[Any]:
            reply = await self.respond(call, on_update, arguments)
            assert reply is not None
            replies.append(reply)
            return [self.dump(), reply.given, reply.response, reply.requests]

        after, *fields = await run_step(call, "reply", take_turn, (), {}, threaded=False, by_name=True)
        if not replies:
            self.load(after)
            replies.append(Reply(*fields))
            for message in replies[0].response.messages:
                if on_update is not None:
                    await on_update(_as_update(message))
        return replies[0]

    async def resume(self, call: Call, on_update: OnUpdate | None, arguments: Mapping[str, Any]) -> Reply:
        """Go on with the paused turn, whose requests are all settled."""
        return await self._run(call, await self._next_session(), [], [], on_update, arguments)

    def settle(self, request_id: str, answer: Content | None) -> bool:
        """Take the answer to a request, or None for a refusal. True once the agent has all that it asked for.

        Raises:
            ValueError: The answer is of the wrong kind, or is for another call.
        """
        if request_id not in self._requests:
            return False
        request = self._requests[request_id]
        self._answers[request_id] = _refusal(request) if answer is None else _checked(request, answer)
        return not self.is_waiting

    def request_for(self, answer: Content) -> str | None:
        """The id of the open request that this is the answer to."""
        for key, request in self._requests.items():
            is_result = answer.type in RESULTS and answer.call_id == request.call_id
            if key not in self._answers and (is_result or answer.id == key):
                return key
        return None

    async def _run(
        self,
        call: Call,
        session: AgentSession,
        given: list[Message],
        new: list[Message],
        on_update: OnUpdate | None,
        arguments: Mapping[str, Any],
    ) -> Reply:
        earlier = [] if self._said is None else self._said.messages
        answers = by_role(self._answers[key] for key in self._requests) if self._requests else []
        prompt = [*answers, *new]
        if answers and any(
            self._requests[key].type in CALLS and a.type not in RESULTS for key, a in self._answers.items()
        ):
            # A computer call has no result but a screenshot, so a history with a cancelled one is of no more use.
            past = await self._history_in(session)
            if not past:
                self._own, self._known, past = None, Known(), [*self._given, *earlier]
            session = await self._next_session() if self._own is None else _without_history(session, self._histories())
            prompt = [*paired(without_approvals([*past, *answers])), *given]
        for message in earlier[self._shown :] if on_update is not None else ():
            assert on_update is not None
            await on_update(_as_update(message))
        tools = ApprovedTools(call, self._note_tool) if answers else None
        self.has_run_tools = False
        sent = LastPrompt()
        response = await run_agent(self._agent, call, prompt, session, on_update, arguments, tools, sent)
        self.has_run_tools = False
        self._own = Sealed(session)
        self._results = self._unstored_results(session, response, sent)

        requests = {content.id or content.call_id or "": content for content in response.user_input_requests}
        self._known.add(prompt)
        said = [self._as_own(message, call) for message in without_approvals([*answers, *response.messages])]
        if self._said is not None or requests or list(map(id, said)) != list(map(id, response.messages)):
            response = shallow_copy(response)  # The agent may still hold its own.
            response.messages = [*earlier, *said] if requests or not earlier else paired([*earlier, *said])
        if self._said is not None and self._said.usage_details:
            response.usage_details = add_usage_details(self._said.usage_details, response.usage_details)
        reply = Reply([*self._given, *given], response, requests)
        self._requests, self._answers = dict(requests), {}
        self._given, self._said = (reply.given, response) if requests else ([], None)
        self._shown = 0 if not requests else self._shown if on_update is None else len(response.messages)
        return reply

    def _note_tool(self) -> None:
        self.has_run_tools = True

    def _as_own(self, message: Message, call: Call) -> Message:
        if message.message_id is None or key_of(message) in self._known:
            message = identified(message, f"{_occasion(call)} {call.turn.step} {call.turn.executor_id}", self._known)
        self._known.add([message])
        return message

    def _unstored_results(
        self, session: AgentSession, response: AgentResponse[Any], prompt: LastPrompt
    ) -> list[Message]:
        """A tool can end a turn, as a handoff does. A history that is written at each call of the model misses that."""
        if not response.messages or response.messages[-1].role != "tool" or response.user_input_requests:
            return []
        last = response.messages[-1]
        if session.service_session_id is None:
            return [last] if getattr(self._agent, "require_per_service_call_history_persistence", False) else []
        # The agent may have told the service itself, in a call of its own.
        sent = [(content.call_id, content.result) for message in prompt.messages for content in message.contents]
        return [] if all((content.call_id, content.result) in sent for content in last.contents) else [last]

    async def _history_in(self, session: AgentSession) -> list[Message]:
        """It is empty unless a provider keeps it."""
        for provider in self._histories() if session.service_session_id is None else ():
            return await provider.get_messages(session.session_id, state=session.state.get(provider.source_id, {}))
        return []

    def _histories(self) -> list[HistoryProvider]:
        providers = getattr(self._agent, "context_providers", None) or ()
        return [each for each in providers if isinstance(each, HistoryProvider) and each.load_messages]

    def _remembers(self, session: AgentSession) -> bool:
        """Whether the agent brings its history to each call. One that does not needs all that it is given."""
        return bool(self._histories()) or session.service_session_id is not None or any(session.state.values())

    def dump(self) -> dict[str, Any]:
        """Values for a checkpoint whose codec knows the `saved_types`."""
        return {
            "agent_session": self._own,
            "unsent": self._unsent,
            "results": self._results,
            "known": self._known.digests(),
            "requests": self._requests,
            "answers": dict(self._answers),
            "given": self._given,
            "said": self._said,
            "shown": self._shown,
            "owed": list(self._owed),
            "ids_given": dict(self._ids_given),
        }

    def load(self, data: dict[str, Any]) -> None:
        data = deepcopy(data if "known" in data else _from_first_format(deepcopy(data)))
        self._own = None if data["agent_session"] is None else sealed(data["agent_session"])
        self._unsent, self._known, self._results = sealed(data["unsent"]), Known(data["known"]), data.get("results", [])
        self._requests, self._answers = data["requests"], data["answers"]
        self._given, self._said = data["given"], data["said"]
        self._shown, self._owed, self._ids_given = data["shown"], data["owed"], data["ids_given"]


def _from_first_format(data: dict[str, Any]) -> dict[str, Any]:
    """Version 0.1 stored upstream's dicts, and of a paused turn only what the agent's own history holds."""
    session = AgentSession.from_dict(data["agent_session"])
    requests = {key: Content.from_dict(content) for key, content in data["requests"].items()}
    history = list(session.state.get("in_memory", {}).get("messages", ())) if requests else []
    start = max((place for place, m in enumerate(history) if m.role == "user" and m.text), default=-1) + 1
    said = list(without_approvals(history[start:]))
    return {
        "agent_session": session,
        "unsent": [Message.from_dict(message) for message in data["unsent"]],
        "known": [],
        "requests": requests,
        "answers": {key: Content.from_dict(content) for key, content in data["answers"].items()},
        "given": history[max(start - 1, 0) : start],
        "said": AgentResponse(messages=said) if said else None,
        "shown": len(said),
        "owed": [],
        "ids_given": {},
    }


def _without_history(session: AgentSession, histories: list[HistoryProvider]) -> AgentSession:
    """It has a new id, since a provider may keep its messages elsewhere."""
    anew, dropped = AgentSession(session_id=new_uuid()), {provider.source_id for provider in histories}
    anew.state.update({key: value for key, value in session.state.items() if key not in dropped})
    return anew


def _occasion(call: Call) -> str:
    """Tells one input or answer of the caller from another, and is the same in all the work that follows from it."""
    stage = call.stage
    while isinstance(stage, Invocation) and stage.parent is not None:
        stage = stage.parent.stage
    return str(stage.session.last_input_step) if isinstance(stage, Invocation) else stage.work_key()


def _copied(value: T) -> T:
    """Data is copied, and what is not, such as a client, is shared."""
    return cast("T", Image([value]).copy(value, {}))


def _copied_but_for_messages(value: Any) -> Any:
    cls = type(value)
    if cls is dict:
        return {key: _copied_but_for_messages(item) for key, item in value.items()}
    if cls is list:
        return [item if type(item) is Message else _copied_but_for_messages(item) for item in value]
    return value if cls in IMMUTABLE else _copied(value)


def _first_of_each(messages: list[Message]) -> list[Message]:
    firsts: dict[object, Message] = {}
    for message in messages:
        firsts.setdefault(id(message) if message.message_id is None else key_of(message), message)
    return list(firsts.values())


def _as_update(message: Message) -> AgentResponseUpdate:
    return AgentResponseUpdate(
        contents=[content for content in message.contents if not content.user_input_request],
        role=message.role,
        author_name=message.author_name,
        message_id=message.message_id,
    )


def _checked(request: Content, answer: Content) -> Content:
    if request.type == "function_approval_request":
        if answer.type != "function_approval_response" or answer.id != request.id:
            raise ValueError(
                f"Answer the request {request.id!r} with its own to_function_approval_response(approved). "
                f"This is a {answer.type} with the id {answer.id!r}."
            )
    elif request.type in CALLS:
        wanted = RESULTS[CALLS.index(request.type)]
        if answer.type != wanted or answer.call_id != request.call_id:
            raise ValueError(
                f"Answer the call {request.call_id!r} with a {wanted} that has its call_id. "
                f"This is a {answer.type} with the call_id {answer.call_id!r}."
            )
    return answer


def _refusal(request: Content) -> Content:
    if request.type == "function_approval_request":
        return request.to_function_approval_response(False)
    if request.type == "function_call":
        result = "Error: the request was cancelled."
        return Content.from_function_result(request.call_id or "", result=result, exception=CANCELLED)
    return Content.from_text("The request was cancelled.")
