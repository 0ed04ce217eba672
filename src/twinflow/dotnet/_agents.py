"""Agents as nodes, and the chat protocol that they speak."""

from __future__ import annotations

from collections.abc import Awaitable
from copy import copy
from typing import Any

from attrs import evolve, frozen

from twinflow._agents import AgentLike
from twinflow._agents.conversation import Conversation, as_messages
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, Content, Message
from twinflow._core.actor import Actor
from twinflow._core.call import Call
from twinflow._telemetry.gateway import TELEMETRY
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import MessageHandler, SendsMessage, YieldsOutput
from twinflow.dotnet._events import OUTPUT_EVENT_CLASSES, WorkflowOutputEvent
from twinflow.dotnet._executor import Executor, ExecutorActor, node_of, protocol_of
from twinflow.dotnet._external import ExternalResponse
from twinflow.dotnet._turn_token import TurnToken

_GATHERED = "ChatProtocolExecutor.Messages"


class AgentResponseEvent(WorkflowOutputEvent):
    @property
    def Response(self) -> AgentResponse[Any]:
        response: AgentResponse[Any] = self.Data
        return response


class AgentResponseUpdateEvent(WorkflowOutputEvent):
    @property
    def Update(self) -> AgentResponseUpdate:
        update: AgentResponseUpdate = self.Data
        return update


OUTPUT_EVENT_CLASSES.update({AgentResponse: AgentResponseEvent, AgentResponseUpdate: AgentResponseUpdateEvent})


@frozen(kw_only=True)
class AIAgentHostOptions:
    EmitAgentUpdateEvents: bool = False
    """Stream, unless the turn token says otherwise."""
    EmitAgentResponseEvents: bool = False
    """Show each whole reply, even if the agent is not named in `WithOutputFrom`."""
    ReassignOtherAgentsAsUsers: bool = True
    ForwardIncomingMessages: bool = True


@SendsMessage(Message, list[Message], TurnToken)
class ChatProtocolExecutor(Executor):
    """Gathers chat messages until a `TurnToken`, calls `TakeTurnAsync` with them, and passes the token on."""

    async def TakeTurnAsync(self, messages: list[Message], context: IWorkflowContext, emitEvents: bool | None) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs TakeTurnAsync(self, messages, context, emitEvents).")

    @MessageHandler
    async def _gather(self, given: str | Message | list[Message], context: IWorkflowContext) -> None:
        gathered = await context.ReadStateAsync(_GATHERED) or []
        await context.QueueStateUpdateAsync(_GATHERED, [*gathered, *as_messages(given)])

    @MessageHandler
    async def _on_token(self, token: TurnToken, context: IWorkflowContext) -> None:
        messages = await context.ReadStateAsync(_GATHERED) or []
        await context.QueueStateUpdateAsync(_GATHERED, None)
        await self.TakeTurnAsync(messages, context, token.EmitEvents)
        await self._end_turn(token, context)

    async def _end_turn(self, token: TurnToken, context: IWorkflowContext) -> None:
        await context._call.send_and_route(token, None, may_go_nowhere=True)


@clr_name(f"{FRAMEWORK}.Specialized.AIAgentHostExecutor")
@YieldsOutput(AgentResponse, AgentResponseUpdate, AgentResponseEvent, AgentResponseUpdateEvent, Content)
class AIAgentHostExecutor(ChatProtocolExecutor):
    """Made for each run. While the agent waits for an approval, it keeps the turn."""

    def __init__(self, id: str, agent: AgentLike, options: AIAgentHostOptions) -> None:
        super().__init__(id)
        self._agent = agent
        self._options = options
        self._conversation = Conversation(agent)
        self._emit_events: bool | None = None
        self._is_waiting = False

    async def TakeTurnAsync(self, messages: list[Message], context: IWorkflowContext, emitEvents: bool | None) -> None:
        if messages and self._options.ForwardIncomingMessages:
            await context._call.send_and_route(messages, None, may_go_nowhere=True)
        self._emit_events = emitEvents
        self._conversation.unsent += map(self._as_heard, messages)
        if not self._is_waiting:
            await self._respond(context)

    async def _end_turn(self, token: TurnToken, context: IWorkflowContext) -> None:
        if not self._is_waiting:
            await super()._end_turn(token, context)

    @MessageHandler
    async def _on_response(self, response: ExternalResponse, context: IWorkflowContext) -> None:
        # A port before the agent sends its own responses here too.
        if context._call.message.answers is not None and self._conversation.settle(response.RequestId, response.Data):
            await self._respond(context)
            await self._end_turn(TurnToken(emitEvents=self._emit_events), context)

    async def _respond(self, context: IWorkflowContext) -> None:
        call = context._call

        async def show(update: AgentResponseUpdate) -> None:
            await context.AddEventAsync(AgentResponseUpdateEvent(update, self.Id))

        streams = self._options.EmitAgentUpdateEvents if self._emit_events is None else self._emit_events
        reply = await self._conversation.respond(show if streams else None)
        self._is_waiting = bool(reply.requests)
        for request_id, request in reply.requests.items():
            call.ask(request, Content, request_id)
        if self._is_waiting:
            return
        if call.designation() is not None:
            await context.YieldOutputAsync(reply.response)
        elif self._options.EmitAgentResponseEvents:
            await context.AddEventAsync(AgentResponseEvent(reply.response, self.Id))
        is_final = call.designation() is not None or not call.stage.graph.outgoing[self.Id]
        await call.send_and_route(list(reply.response.messages), None, may_go_nowhere=is_final)

    def _as_heard(self, message: Message) -> Message:
        """A model takes an assistant's message for its own, so what another agent said is put as a user's."""
        is_others = message.role == "assistant" and message.author_name != self._agent.name
        is_plain = all(content.type in ("text", "data", "uri") for content in message.contents)
        if self._options.ReassignOtherAgentsAsUsers and is_others and is_plain:
            message = copy(message)
            message.role = "user"
        return message

    async def OnCheckpointingAsync(self, context: IWorkflowContext) -> None:
        await context.QueueStateUpdateAsync("Agent", [self._conversation.dump(), self._emit_events, self._is_waiting])

    async def OnCheckpointRestoredAsync(self, context: IWorkflowContext) -> None:
        conversation, self._emit_events, self._is_waiting = await context.ReadStateAsync("Agent")
        self._conversation.load(conversation)


class _AgentActor(ExecutorActor):
    _awaits_token: Call | None = None

    def handle(self, value: Any, call: Call) -> Awaitable[Any]:
        if not isinstance(value, ExternalResponse):
            self._awaits_token = None if isinstance(value, TurnToken) else call
        return super().handle(value, call)

    def close(self) -> None:
        if self._awaits_token is not None:
            detail = "The run ended while this agent held messages. Send it a TurnToken to make it speak."
            TELEMETRY.hint(self._awaits_token, "turn.missing", detail)


def bind_agent(agent: AgentLike, id: str | None, options: object) -> ExecutorBinding:
    if not isinstance(options, AIAgentHostOptions | None):
        raise TypeError(f"The options of an agent must be an AIAgentHostOptions, not {options!r}.")
    executor_id, chosen = id or agent.name or agent.id, options or AIAgentHostOptions()

    def make(session_id: str) -> Actor:
        host = AIAgentHostExecutor(executor_id, agent, chosen)
        return _AgentActor(host, protocol_of(host)).owning_fields()

    node = node_of(AIAgentHostExecutor(executor_id, agent, chosen))
    return ExecutorBinding(executor_id, evolve(node, actor=None, is_pattern=False, factory=make), agent)
