"""Agents as nodes, and the chat protocol that they speak."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any

from attrs import evolve, frozen

from twinflow._agents import AgentLike, has_random_id
from twinflow._agents.conversation import Conversation, Reply, saved_types
from twinflow._agents.running import OnUpdate
from twinflow._agents.sealed import Sealed, unsealed
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, Content, Message
from twinflow._core.actor import Actor
from twinflow._core.call import Call
from twinflow._core.turn import Turn
from twinflow._telemetry.dotnet_ids import dotnet_id
from twinflow._telemetry.gateway import TELEMETRY
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._chat import ChatProtocolExecutor, WholeTurn, barriers_before_turns, pass_token, withhold_last_send
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import Handler, MessageHandler, YieldsOutput
from twinflow.dotnet._events import OUTPUT_EVENT_CLASSES, OutputTag, WorkflowOutputEvent
from twinflow.dotnet._executor import ExecutorActor, node_of, protocol_of
from twinflow.dotnet._external import ExternalResponse
from twinflow.dotnet._protocol import ProtocolBuilder
from twinflow.dotnet._turn_token import TurnToken


class _AgentEvent(WorkflowOutputEvent):
    def __init__(self, executorId: str, data: Any, tags: tuple[OutputTag, ...] = ()) -> None:
        if not isinstance(executorId, str):
            raise TypeError(f"{type(self).__name__} takes the executor's id first, as in C#, and then what was said.")
        super().__init__(data, executorId, tags)


class AgentResponseEvent(_AgentEvent):
    """An agent's whole reply."""

    @property
    def Response(self) -> AgentResponse[Any]:
        """The reply, which is also the event's `Data`."""
        response: AgentResponse[Any] = self.Data
        return response


class AgentResponseUpdateEvent(_AgentEvent):
    """A piece of an agent's streamed reply."""

    @property
    def Update(self) -> AgentResponseUpdate:
        """The piece, which is also the event's `Data`."""
        update: AgentResponseUpdate = self.Data
        return update


OUTPUT_EVENT_CLASSES[AgentResponse] = lambda data, source, tags: AgentResponseEvent(source, data, tags)
OUTPUT_EVENT_CLASSES[AgentResponseUpdate] = lambda data, source, tags: AgentResponseUpdateEvent(source, data, tags)


@frozen(kw_only=True)
class AIAgentHostOptions:
    """How an agent behaves as an executor. Give these to `BindAsExecutor(agent, options=...)`."""

    EmitAgentUpdateEvents: bool = False
    """Stream, unless the turn token says otherwise."""
    EmitAgentResponseEvents: bool = False
    """Show each whole reply, even if the agent is not named in `WithOutputFrom`."""
    ReassignOtherAgentsAsUsers: bool = True
    """Put what other agents said as a user's messages."""
    ForwardIncomingMessages: bool = True
    """Send the gathered messages on, before the reply."""
    InterceptUserInputRequests: bool = False
    """Send each approval request along the edges, and not to the caller. An executor sends the answer back."""
    InterceptUnterminatedFunctionCalls: bool = False
    """The same for the calls of tools that have no body."""


@clr_name(f"{FRAMEWORK}.ResetChatSignal")
@frozen
class ResetChatSignal:
    """Send this to an agent to make it forget its conversation."""


@clr_name(f"{FRAMEWORK}.Specialized.AIAgentHostExecutor")
@YieldsOutput(AgentResponse, AgentResponseUpdate, AgentResponseEvent, AgentResponseUpdateEvent, Content)
class AIAgentHostExecutor(ChatProtocolExecutor):
    """Made for each run. While the agent waits for an approval, it keeps the turn."""

    _expects_token = True
    """False where an agent may be given messages only to listen, as in a group chat."""

    def __init__(self, id: str, agent: AgentLike, options: AIAgentHostOptions, yields_reply: bool = True) -> None:
        super().__init__(id)
        self._yields_reply = yields_reply
        """An orchestration marks all its agents as intermediate outputs, but shows only the replies asked for."""
        self._agent = agent
        self._options = options
        self._conversation = Conversation(agent)
        self._emit_events: bool | None = None

    def ConfigureProtocol(self, protocolBuilder: ProtocolBuilder) -> ProtocolBuilder:
        protocolBuilder.mentions += saved_types(self._agent)
        if self._intercepts:
            protocolBuilder.SendsMessage(Content).add(Handler(Content, (), AIAgentHostExecutor._on_content, "answers"))
        return protocolBuilder

    @property
    def _intercepts(self) -> bool:
        return self._options.InterceptUserInputRequests or self._options.InterceptUnterminatedFunctionCalls

    async def _take_turn(self, messages: list[Message], token: TurnToken, context: IWorkflowContext) -> None:
        call, conversation = context._call, self._conversation
        messages = conversation.hear(messages, call, self._as_heard)
        if messages and self._options.ForwardIncomingMessages:
            await _send_part(messages, call)
        self._emit_events = token.EmitEvents
        await self._pass_on(await conversation.respond(call, self._on_update(context), {}), context)

    @MessageHandler
    async def _on_response(self, response: ExternalResponse, context: IWorkflowContext) -> None:
        # A port before the agent sends its own responses here too.
        if context._call.message.answers is not None:
            await self._settle(response.RequestId, response.Data, context)

    @MessageHandler
    async def _on_reset(self, signal: ResetChatSignal, context: IWorkflowContext) -> None:
        await self._take_gathered(context)
        self._conversation.reset()

    async def _on_content(self, answer: Content, context: IWorkflowContext) -> None:
        if (request_id := self._conversation.request_for(answer)) is not None:
            await self._settle(request_id, answer, context)

    async def _settle(self, request_id: str, answer: Content | None, context: IWorkflowContext) -> None:
        call, conversation, on_update = context._call, self._conversation, self._on_update(context)
        if conversation.settle(request_id, answer):
            await self._pass_on(await conversation.resume(call, on_update, {}), context)
            while conversation.owes_turn:
                await self._pass_on(await conversation.respond(call, on_update, {}), context)

    def _on_update(self, context: IWorkflowContext) -> OnUpdate | None:
        streams = self._options.EmitAgentUpdateEvents if self._emit_events is None else self._emit_events
        return (lambda update: context.AddEventAsync(AgentResponseUpdateEvent(self.Id, update))) if streams else None

    async def _pass_on(self, reply: Reply | None, context: IWorkflowContext) -> None:
        if reply is None:
            return
        call, options = context._call, self._options
        for request_id, request in reply.requests.items():
            is_call = request.type == "function_call"
            if options.InterceptUnterminatedFunctionCalls if is_call else options.InterceptUserInputRequests:
                await context.SendMessageAsync(request)
            else:
                call.ask(request, Content, request_id)
        if reply.requests:
            return
        if self._yields_reply and call.designation() is not None:
            await context.YieldOutputAsync(reply.response)
        elif options.EmitAgentResponseEvents:
            await context.AddEventAsync(AgentResponseEvent(self.Id, reply.response))
        await self._send_on(reply, context)

    async def _send_on(self, reply: Reply, context: IWorkflowContext) -> None:
        call = context._call
        said, token = list(reply.response.messages), TurnToken(emitEvents=self._emit_events)
        is_final = call.designation() is not None or not call.stage.graph.outgoing[self.Id]
        await _send_part(said, call, may_go_nowhere=is_final or self._intercepts)
        await _send_part(token, call)
        for barrier in barriers_before_turns(call):
            given = reply.given if self._options.ForwardIncomingMessages else []
            await call.send_and_route(WholeTurn([*given, *said], token), barrier.targets[0])

    def _as_heard(self, message: Message) -> Message:
        """A model takes an assistant's message for its own, so what another agent said is put as a user's."""
        is_others = message.role == "assistant" and message.author_name != self._agent.name
        is_plain = all(content.type in ("text", "data", "uri") for content in message.contents)
        if self._options.ReassignOtherAgentsAsUsers and is_others and is_plain:
            message = copy(message)
            message.role = "user"
        return message

    async def OnCheckpointingAsync(self, context: IWorkflowContext) -> None:
        await context.QueueStateUpdateAsync("Agent", Sealed([self._conversation.dump(), self._emit_events]))

    async def OnCheckpointRestoredAsync(self, context: IWorkflowContext) -> None:
        conversation, self._emit_events, *_ = unsealed(await context.ReadStateAsync("Agent"))
        self._conversation.load(conversation)


async def _send_part(part: list[Message] | TurnToken, call: Call, may_go_nowhere: bool = True) -> None:
    """Send a part of a turn along each edge that does not wait for the whole of it."""
    barriers = barriers_before_turns(call)
    if barriers and len(barriers) == len(call.stage.graph.outgoing[call.turn.executor_id]):
        return
    if isinstance(part, TurnToken):
        await pass_token(part, call)
    else:
        await call.send_and_route(part, None, may_go_nowhere=may_go_nowhere)
    if barriers:
        withhold_last_send(call, barriers)


class _AgentActor(ExecutorActor):
    executor: AIAgentHostExecutor
    takes_withdrawals = True
    _awaits_token: Call | None = None

    def handle(self, value: Any, call: Call) -> Awaitable[Any]:
        if call.message.withdraws and call.message.answers is not None:
            return self.executor._settle(call.message.answers.id, None, IWorkflowContext(call, self.protocol))
        if isinstance(value, str | Message | list | TurnToken) and self.executor._expects_token:
            self._awaits_token = None if isinstance(value, TurnToken) else call
        return super().handle(value, call)

    def only_listened(self, turn: Turn) -> bool:
        return all(isinstance(message.value, Message | list) and message.answers is None for message in turn.inbox)

    def is_own_failure(self, request_id: str) -> bool:
        return not self.executor._conversation.has_run_tools

    def forget(self, request_id: str) -> None:
        self.executor._conversation.settle(request_id, None)

    def close(self) -> None:
        if self._awaits_token is not None and not self._awaits_token.stage.pending:
            detail = "The run ended while this agent held messages. Send it a TurnToken to make it speak."
            TELEMETRY.hint(self._awaits_token, "turn.missing", detail)


def bind_agent(agent: AgentLike, id: str | None, options: object) -> ExecutorBinding:
    if not isinstance(options, AIAgentHostOptions | None):
        raise TypeError(f"The options of an agent must be an AIAgentHostOptions, not {options!r}.")
    executor_id, chosen = id or agent.name or agent.id, options or AIAgentHostOptions()
    spelled = None if id else dotnet_id(agent.name, agent.id)
    return bind_host(lambda: AIAgentHostExecutor(executor_id, agent, chosen), agent, spelled)


def bind_host(new_host: Callable[[], AIAgentHostExecutor], agent: AgentLike, spelled: str | None) -> ExecutorBinding:
    """A node whose executor is made for each run. `spelled` is its id under the `dotnet` profiles."""
    first = new_host()
    node, protocol = node_of(first), protocol_of(first)

    def make(session_id: str) -> Actor:
        return _AgentActor(new_host(), protocol).owning_fields()

    node = evolve(node, actor=None, is_pattern=False, factory=make, dotnet_id=spelled)
    node.has_random_id = has_random_id(agent, first.Id)
    return ExecutorBinding(first.Id, node, agent)
