"""Participants that work on one input at the same time."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Never, Self, Unpack

from twinflow._agents.patterns.team import refuse_while_members_wait
from twinflow._agents.transcript import as_messages
from twinflow._agents.upstream import AgentResponse, Message
from twinflow._python.agents import AgentExecutorRequest, AgentExecutorResponse, yield_as_is
from twinflow._python.context import WorkflowContext
from twinflow._python.executor import Executor
from twinflow._python.handlers import handler
from twinflow._python.workflow import Workflow
from twinflow.checkpoints import CheckpointStorage
from twinflow.orchestrations._builder import EngineOptions, Intermediates, Member, Outputs, checked_members
from twinflow.orchestrations._review import ReviewableBuilder

_Dispatching = WorkflowContext[AgentExecutorRequest]


class _DispatchToAllParticipants(Executor):
    _twinflow_keeps_input = True

    @handler
    async def from_request(self, request: AgentExecutorRequest, ctx: _Dispatching) -> None:
        refuse_while_members_wait(ctx._call)
        await ctx.send_message(request)

    @handler
    async def from_str(self, text: str, ctx: _Dispatching) -> None:
        await self.from_messages([text], ctx)

    @handler
    async def from_message(self, message: Message, ctx: _Dispatching) -> None:
        await self.from_messages([message], ctx)

    @handler
    async def from_messages(self, messages: list[str | Message], ctx: _Dispatching) -> None:
        await self.from_request(AgentExecutorRequest(as_messages(messages)), ctx)


class _AggregateAgentConversations(Executor):
    _twinflow_keeps_input = True

    @handler
    async def aggregate(
        self, results: list[AgentExecutorResponse], ctx: WorkflowContext[Never, AgentResponse[Any]]
    ) -> None:
        said = ([*result.full_conversation, *result.agent_response.messages] for result in results)
        replies = [m for messages in said for m in [m for m in messages if m.role == "assistant"][-1:]]
        if not replies:
            raise RuntimeError("No participant gave an assistant's message, so there is nothing to aggregate.")
        await yield_as_is(ctx, AgentResponse(messages=replies))


class _CallbackAggregator(Executor):
    def __init__(self, callback: Callable[..., Any]) -> None:
        name = getattr(callback, "__name__", "<lambda>")
        super().__init__("_CallbackAggregator_unnamed" if name == "<lambda>" else name)
        self._callback = callback
        self._arity = 2 if len(inspect.signature(callback).parameters) > 1 else 1

    @handler
    async def aggregate(self, results: list[AgentExecutorResponse], ctx: WorkflowContext[Never, Any]) -> None:
        callback, arguments = self._callback, (results, ctx)[: self._arity]
        is_async = inspect.iscoroutinefunction(callback)
        result = callback(*arguments) if is_async else await asyncio.to_thread(callback, *arguments)
        while inspect.isawaitable(result):
            result = await result
        if result is not None:
            await ctx.yield_output(result)


class ConcurrentBuilder(ReviewableBuilder):
    """All participants are given the input at once. The output holds each one's last message, in their order.

    Args:
        name: The workflow's name, "Concurrent" by default.
        participants: Two or more agents or executors. An executor is sent an `AgentExecutorRequest`, and sends an
            `AgentExecutorResponse`.
        checkpoint_storage: The store for its sessions.
        output_from: The participants whose own replies are outputs too, or "all".
        intermediate_output_from: Those whose replies are intermediate outputs, or "all", or "all_other".
        options: `strict`, `busy_timeout` and `allow_changed_graph`, as for `WorkflowBuilder`.

    Raises:
        ValueError: There are no participants, or two have one name.
        TypeError: A participant is neither an agent nor an executor.

    Example:
        ```python
        workflow = ConcurrentBuilder(participants=[lawyer, engineer]).build()
        ```
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        participants: Sequence[Member],
        checkpoint_storage: CheckpointStorage | None = None,
        output_from: Outputs = None,
        intermediate_output_from: Intermediates = None,
        **options: Unpack[EngineOptions],
    ) -> None:
        super().__init__(name or "Concurrent", checkpoint_storage, output_from, intermediate_output_from, options)
        self._participants = checked_members(participants)
        self._aggregator: Executor | None = None

    def with_aggregator(self, aggregator: Executor | Callable[..., Any]) -> Self:
        """Make the output in your own way.

        Args:
            aggregator: An executor that handles `list[AgentExecutorResponse]`, or a function of `(results)` or
                `(results, ctx)`. What the function returns is the output, unless that is None. A plain `def` runs in
                a thread.

        Raises:
            ValueError: The builder has an aggregator already.
            TypeError: It is neither an executor nor a function.
        """
        if self._aggregator is not None:
            raise ValueError("with_aggregator() has already been called, and a workflow has only one aggregator.")
        if not isinstance(aggregator, Executor) and not callable(aggregator):
            raise TypeError(f"An aggregator must be an Executor or a callable, not {aggregator!r}.")
        self._aggregator = aggregator if isinstance(aggregator, Executor) else _CallbackAggregator(aggregator)
        return self

    def build(self) -> Workflow:
        """Make the workflow. Raises ValueError if it has one participant, or names one that it does not have."""
        if len(self._participants) < 2:
            raise ValueError("A concurrent workflow needs at least two participants. For one, use SequentialBuilder.")
        start, members = _DispatchToAllParticipants("dispatcher"), self._executors(self._participants)
        end = self._aggregator or _AggregateAgentConversations("aggregator")
        builder = self._graph(start, members, supersteps=3, final=end)
        return builder.add_fan_out_edges(start, members).add_fan_in_edges(members, end).build()
