"""The agent's context providers, around one call."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from twinflow._agents.upstream import AgentResponse, AgentSession, HistoryProvider, Message, SessionContext


class ProviderContext(SessionContext):
    """`history` and `context` hold the messages that the providers bring: the conversation so far, and any others."""

    def __init__(self, agent: Any, session: AgentSession, given: list[Message]) -> None:
        super().__init__(
            session_id=session.session_id, service_session_id=session.service_session_id, input_messages=given
        )
        self._agent, self._session = agent, session
        self._providers: Sequence[Any] = list(agent.context_providers)
        self._reply: AgentResponse[Any] | None = None
        self.history: list[Message] = []
        self.context: list[Message] = []

    @property
    def response(self) -> AgentResponse[Any] | None:
        return self._reply

    async def before(self) -> None:
        histories = {each.source_id for each in self._providers if isinstance(each, HistoryProvider)}
        for provider in self._providers:
            if provider.source_id not in histories or provider.load_messages:
                await provider.before_run(**self._arguments_for(provider))
        self.history = list(map(_as_input, self.get_messages(sources=histories))) if histories else []
        self.context = self.get_messages(exclude_sources=histories)

    async def after(self, heard: list[Message], response: AgentResponse[Any]) -> None:
        self.input_messages, self._reply = heard, response
        for provider in reversed(self._providers):
            await provider.after_run(**self._arguments_for(provider))

    def _arguments_for(self, provider: Any) -> dict[str, Any]:
        state = self._session.state.setdefault(provider.source_id, {})
        return {"agent": self._agent, "session": self._session, "context": self, "state": state}


def _as_input(message: Message) -> Message:
    """An agent leaves out of its own history any message that is marked as coming from a provider."""
    message = copy(message)
    message.additional_properties = {k: v for k, v in message.additional_properties.items() if k != "_attribution"}
    return message
