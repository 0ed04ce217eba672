"""Agents that work on one input at the same time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Self

from attrs import evolve

from twinflow._agents.patterns.team import called, refuse_while_members_wait
from twinflow._agents.upstream import Message
from twinflow._core.validation import check_callable
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._agents import AIAgentHostExecutor
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._builder import WorkflowBuilder
from twinflow.dotnet._chat import (
    ChatForwardingExecutor,
    ChatForwardingExecutorOptions,
    ChatProtocolExecutor,
    ChatProtocolExecutorOptions,
    is_callers_last_token,
)
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import MessageHandler, YieldsOutput
from twinflow.dotnet._executor import Executor, node_of
from twinflow.dotnet._orchestrations.builder import Agents, OrchestrationBuilder
from twinflow.dotnet._turn_token import TurnToken

Aggregator = Callable[[list[list[Message]]], Iterable[Message]]


@clr_name(f"{FRAMEWORK}.ChatForwardingExecutor")
class _Start(ChatForwardingExecutor):
    _twinflow_waits_for_rest = True

    @MessageHandler
    async def _on_token(self, token: TurnToken, context: IWorkflowContext) -> None:
        if is_callers_last_token(context._call):
            await super()._on_token(token, context)

    @MessageHandler
    async def _forward(self, given: str | Message | list[Message], context: IWorkflowContext) -> None:
        refuse_while_members_wait(context._call)
        await super()._forward(given, context)


@clr_name(f"{FRAMEWORK}.Specialized.AggregateTurnMessagesExecutor")
class AggregateTurnMessagesExecutor(ChatProtocolExecutor):
    """Makes one list of an agent's turn, since the barrier after it counts messages."""

    _chat_options = ChatProtocolExecutorOptions(AutoSendTurnToken=False)

    async def TakeTurnAsync(self, messages: list[Message], context: IWorkflowContext, emitEvents: bool | None) -> None:
        await context.SendMessageAsync(messages)


@clr_name(f"{FRAMEWORK}.Specialized.ConcurrentEndExecutor")
@YieldsOutput(list[Message])
class ConcurrentEndExecutor(Executor):
    def __init__(self, sources: Iterable[str], aggregator: Aggregator) -> None:
        super().__init__("ConcurrentEnd")
        self._sources, self._aggregator = tuple(sources), aggregator
        self._turns: dict[str | None, list[Message]] = {}

    @MessageHandler
    async def _collect(self, messages: list[Message], context: IWorkflowContext) -> None:
        self._turns.setdefault(context._call.message.source, []).extend(messages)
        if len(self._turns) == len(self._sources):
            turns, self._turns = [self._turns[source] for source in self._sources], {}
            await context.YieldOutputAsync(list(await called(self._aggregator, turns)))


class ConcurrentWorkflowBuilder(OrchestrationBuilder):
    """All agents are given the input at once. The output holds each one's last message, in their order.

    Args:
        agents: The agents.

    Raises:
        ValueError: Two have one name.
    """

    def __init__(self, *agents: Agents) -> None:
        super().__init__()
        self._add(agents, may_repeat=False)
        self._aggregator: Aggregator = lambda turns: [turn[-1] for turn in turns if turn]

    def WithAggregator(self, aggregator: Aggregator) -> Self:
        """Make the output with this function. It is given one list for each agent: the input, and then the reply."""
        self._aggregator = check_callable(aggregator, "An aggregator")
        return self

    def _wire(self) -> WorkflowBuilder:
        start = _Start("Start", ChatForwardingExecutorOptions(StringMessageChatRole="user"))
        hosts = [self._host(key, AIAgentHostExecutor) for key in self._agents]
        builder, batchers = WorkflowBuilder(start).AddFanOutEdge(start, hosts), list(map(_batcher_of, hosts))
        for host, batcher in zip(hosts, batchers, strict=True):
            builder.AddEdge(host, batcher)
        end = ConcurrentEndExecutor([batcher.Id for batcher in batchers], self._aggregator)
        return builder.AddFanInBarrierEdge(batchers, end).WithOutputFrom(end).WithIntermediateOutputFrom(batchers)


def _batcher_of(host: ExecutorBinding) -> ExecutorBinding:
    assert host.node is not None
    batcher = AggregateTurnMessagesExecutor(f"Batcher/{host.Id}")
    return ExecutorBinding(batcher.Id, evolve(node_of(batcher), dotnet_id=f"Batcher/{host.node.dotnet_id}"), batcher)
