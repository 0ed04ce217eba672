"""The chat protocol: messages are gathered, and a `TurnToken` says whose turn it is."""

from __future__ import annotations

from collections.abc import Container
from itertools import dropwhile

from attrs import frozen

from twinflow._agents.sealed import Sealed, sealed, unsealed
from twinflow._agents.transcript import unheard
from twinflow._agents.upstream import Message
from twinflow._core.call import Call
from twinflow._core.graph import Edge
from twinflow._core.messages import Route
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import MessageHandler, SendsMessage
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._executor import Executor
from twinflow.dotnet._options import ExecutorOptions
from twinflow.dotnet._turn_token import TurnToken

_GATHERED = "ChatProtocolExecutor.Messages"


@frozen(kw_only=True)
class ChatProtocolExecutorOptions:
    """How a `ChatProtocolExecutor` takes its turns."""

    StringMessageChatRole: str | None = None
    """The role of the message that a string becomes, such as "user". With None, a string is refused."""
    AutoSendTurnToken: bool = True
    """Pass the token on after `TakeTurnAsync`."""


@frozen(kw_only=True)
class ChatForwardingExecutorOptions:
    """What a `ChatForwardingExecutor` takes."""

    StringMessageChatRole: str | None = None
    """The role of the message that a string becomes, such as "user". With None, a string is refused."""


@frozen
class WholeTurn:
    """An agent's input, reply and token as one message. A barrier counts messages, and would open on the first."""

    messages: list[Message]
    token: TurnToken


def barriers_before_turns(call: Call) -> list[Edge]:
    """The sender's barriers that lead to an executor that takes turns."""
    stage, edges = call.stage, call.stage.graph.outgoing[call.turn.executor_id]
    return [e for e in edges if e.kind == "fan_in" and WholeTurn in stage.actors[e.targets[0]].accepted_types()]


def withhold_last_send(call: Call, edges: Container[Edge]) -> None:
    routes = call.turn.sends[-1].routes
    routes[:] = [route for route in routes if route.edge not in edges]


async def pass_token(token: TurnToken, call: Call) -> None:
    """Send it to whoever takes turns. A barrier before an executor that does not must not count it as an arrival."""
    await call.send_and_route(token, None, may_go_nowhere=True)
    routes = call.turn.sends[-1].routes
    for place, route in enumerate(routes):
        if route.verdict == "buffered" and not route.targets:
            routes[place] = Route(route.edge, "type_mismatch", (), route.refused)


def is_callers_last_token(call: Call) -> bool:
    """A team has one conversation, so inputs that reach it together make one turn."""
    later = dropwhile(lambda message: message is not call.message, call.turn.inbox)
    return sum(isinstance(m.value, TurnToken) and m.source == call.message.source for m in later) <= 1


def _from_text(text: str, role: str | None, executor_id: str) -> Message:
    if role is None:
        raise InvalidOperationException(
            f'Executor {executor_id!r} was sent a string. Set StringMessageChatRole="user" in its options.'
        )
    return Message(role, [text])


@SendsMessage(Message, list[Message], TurnToken)
class ChatProtocolExecutor(Executor):
    """Gathers chat messages until a `TurnToken`, calls `TakeTurnAsync` with them, and passes the token on.

    With no `ChatProtocolExecutorOptions`, a string is a user's message.
    """

    _chat_options = ChatProtocolExecutorOptions(StringMessageChatRole="user")

    def __init__(
        self,
        id: str,
        options: ChatProtocolExecutorOptions | ExecutorOptions | None = None,
        declareCrossRunShareable: bool = False,
    ) -> None:
        if isinstance(options, ChatProtocolExecutorOptions):
            self._chat_options, options = options, None
        super().__init__(id, options, declareCrossRunShareable)

    async def TakeTurnAsync(self, messages: list[Message], context: IWorkflowContext, emitEvents: bool | None) -> None:
        """Act on the messages that have come since the last turn."""
        raise NotImplementedError(f"{type(self).__name__} needs TakeTurnAsync(self, messages, context, emitEvents).")

    @MessageHandler
    async def _gather(self, given: str | Message | list[Message], context: IWorkflowContext) -> None:
        if isinstance(given, str):
            given = _from_text(given, self._chat_options.StringMessageChatRole, self.Id)
        gathered: Sealed[list[Message]] = sealed(await context.ReadStateAsync(_GATHERED) or [])
        await context.QueueStateUpdateAsync(_GATHERED, gathered.extended(given if isinstance(given, list) else [given]))

    async def _take_gathered(self, context: IWorkflowContext) -> list[Message]:
        messages: list[Message] = list(unsealed(await context.ReadStateAsync(_GATHERED) or []))
        await context.QueueStateUpdateAsync(_GATHERED, None)
        return messages

    @MessageHandler
    async def _on_token(self, token: TurnToken, context: IWorkflowContext) -> None:
        await self._take_turn(await self._take_gathered(context), token, context)

    @MessageHandler
    async def _on_whole_turn(self, turn: WholeTurn, context: IWorkflowContext) -> None:
        """What a barrier has let through makes one turn."""
        await self._gather(unheard(turn.messages, unsealed(await context.ReadStateAsync(_GATHERED) or [])), context)
        if turn is next(m.value for m in reversed(context._call.turn.inbox) if isinstance(m.value, WholeTurn)):
            await self._on_token(turn.token, context)

    async def _take_turn(self, messages: list[Message], token: TurnToken, context: IWorkflowContext) -> None:
        await self.TakeTurnAsync(messages, context, token.EmitEvents)
        if self._chat_options.AutoSendTurnToken:
            await pass_token(token, context._call)


@clr_name(f"{FRAMEWORK}.ChatForwardingExecutor")
@SendsMessage(Message, list[Message], TurnToken)
class ChatForwardingExecutor(Executor):
    """Passes on each message, list of messages and `TurnToken` at once, as the start of a fan-out does."""

    def __init__(self, id: str, options: ChatForwardingExecutorOptions | None = None) -> None:
        if not isinstance(options, ChatForwardingExecutorOptions | None):
            raise TypeError(f"The options of {id!r} must be a ChatForwardingExecutorOptions, not {options!r}.")
        super().__init__(id, declareCrossRunShareable=True)
        self._role = None if options is None else options.StringMessageChatRole

    @MessageHandler
    async def _forward(self, given: str | Message | list[Message], context: IWorkflowContext) -> None:
        await context.SendMessageAsync(_from_text(given, self._role, self.Id) if isinstance(given, str) else given)

    @MessageHandler
    async def _on_token(self, token: TurnToken, context: IWorkflowContext) -> None:
        await pass_token(token, context._call)
