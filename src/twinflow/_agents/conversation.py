"""One agent's conversation within one session of a workflow."""

from collections.abc import Awaitable, Callable, Iterable
from copy import deepcopy
from typing import Any

from attrs import frozen

from twinflow._agents import AgentLike
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, AgentSession, Content, Message


def as_messages(given: str | Message | Iterable[str | Message]) -> list[Message]:
    items = [given] if isinstance(given, str | Message) else given
    return [Message("user", [item]) if isinstance(item, str) else item for item in items]


@frozen
class Reply:
    """It is final unless it has `requests`, such as tool calls that need approval, by their ids."""

    prompt: list[Message]
    response: AgentResponse[Any]
    requests: dict[str, Content]


class Conversation:
    """`history` is copied on first use, so that the sessions that start from it share nothing."""

    _twinflow_is_data = True

    def __init__(self, agent: AgentLike, history: AgentSession | None = None) -> None:
        self._agent = agent
        self._history = history
        self._own: AgentSession | None = None
        self.unsent: list[Message] = []
        self._requests: dict[str, Content] = {}
        self._answers: dict[str, Content] = {}

    @property
    def _session(self) -> AgentSession:
        if self._own is None:
            self._own = self._agent.create_session() if self._history is None else deepcopy(self._history)
        return self._own

    async def respond(
        self,
        on_update: Callable[[AgentResponseUpdate], Awaitable[None]] | None,
        nudge: Iterable[Message] = (),
        **arguments: Any,
    ) -> Reply:
        """Give the agent the unsent messages. With `on_update`, it streams. `nudge` is for this agent alone."""
        prompt, self.unsent = self.unsent, []
        running = self._agent.run([*prompt, *nudge], stream=on_update is not None, session=self._session, **arguments)
        response = await (running if on_update is None else _read_stream(running, on_update))
        requests = {content.id or content.call_id or "": content for content in response.user_input_requests}
        self._requests |= requests
        return Reply(prompt, response, requests)

    def settle(self, request_id: str, answer: Content | None) -> bool:
        """Take the answer to a request, or None for a refusal. True once the agent has all that it asked for."""
        if request_id not in self._requests:
            return False  # A cancelled run took this answer, and an approved tool must not run twice.
        self._answers[request_id] = _refusal(self._requests[request_id]) if answer is None else answer
        if len(self._answers) < len(self._requests):
            return False
        answers = [self._answers[key] for key in self._requests]
        self._requests, self._answers = {}, {}
        role = "tool" if all(answer.type == "function_result" for answer in answers) else "user"
        self.unsent.insert(0, Message(role, answers))
        return True

    def dump(self) -> dict[str, Any]:
        return {
            "agent_session": self._session.to_dict(),
            "unsent": [message.to_dict() for message in self.unsent],
            "requests": {key: content.to_dict() for key, content in self._requests.items()},
            "answers": {key: content.to_dict() for key, content in self._answers.items()},
        }

    def load(self, data: dict[str, Any]) -> None:
        data = deepcopy(data)  # Upstream's readers take their argument apart.
        self._own = AgentSession.from_dict(data["agent_session"])
        self.unsent = [Message.from_dict(message) for message in data["unsent"]]
        self._requests = {key: Content.from_dict(content) for key, content in data["requests"].items()}
        self._answers = {key: Content.from_dict(content) for key, content in data["answers"].items()}


async def _read_stream(stream: Any, on_update: Callable[[AgentResponseUpdate], Awaitable[None]]) -> AgentResponse[Any]:
    updates = []
    try:
        async for update in stream:
            updates.append(update)
            # A request reaches the caller as a request of the workflow, and not as output too.
            if not update.user_input_requests:
                await on_update(update)
    except BaseException as error:
        # The agent's spans end only when its stream does.
        if hasattr(stream, "close"):
            await stream.close(error)
        raise
    if not hasattr(stream, "get_final_response"):
        return AgentResponse.from_updates(updates)
    response: AgentResponse[Any] = await stream.get_final_response()
    return response


def _refusal(request: Content) -> Content:
    if request.type == "function_approval_request":
        return request.to_function_approval_response(False)
    return Content.from_function_result(request.call_id or "", result="Error: the request was cancelled.")
