"""A chat in which a manager chooses each speaker."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from twinflow._agents import AgentLike, is_agent
from twinflow._agents.patterns.own_fields import Owned
from twinflow._agents.patterns.team import called, check_limit, id_of
from twinflow._agents.sealed import Sealed
from twinflow._agents.upstream import Message
from twinflow._core.validation import check_callable
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._builder import WorkflowBuilder
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._orchestrations.builder import Hub, TeamBuilder


class GroupChatManager(ABC):
    """Subclass this to say who speaks next. Each turn of a chat has a new manager, and its methods may be plain `def`s.

    A checkpoint holds the fields that it has changed. If one has data that no checkpoint can hold, the save is refused
    until you write `OnCheckpointingAsync`.

    Attributes:
        IterationCount: How many have been asked to speak in this turn.
    """

    IterationCount = 0
    _maximum = 40
    _twinflow_slots = ()

    @property
    def MaximumIterationCount(self) -> int:
        """How many may speak in one turn, 40 by default. Setting it below 1 raises ValueError."""
        return self._maximum

    @MaximumIterationCount.setter
    def MaximumIterationCount(self, count: int) -> None:
        self._maximum = check_limit(count, "MaximumIterationCount", 1)

    @abstractmethod
    async def SelectNextAgentAsync(self, history: Sequence[Message]) -> AgentLike:
        """The next speaker. Choosing the one who has just spoken ends the chat."""

    async def ShouldTerminateAsync(self, history: Sequence[Message]) -> bool:
        """Whether the chat is over. By default, when the count has reached its maximum."""
        return self.IterationCount >= self.MaximumIterationCount

    async def UpdateHistoryAsync(self, history: Sequence[Message]) -> Iterable[Message]:
        """What the other agents are shown of some new messages. By default, all of them."""
        return history

    def Reset(self) -> None:
        """Called when the chat is over."""
        self.IterationCount = 0

    async def OnCheckpointingAsync(self, context: IWorkflowContext) -> None:
        """Write into state what a checkpoint should hold besides the fields that it can save itself."""

    async def OnCheckpointRestoredAsync(self, context: IWorkflowContext) -> None:
        """Read back what `OnCheckpointingAsync` wrote."""


class RoundRobinGroupChatManager(GroupChatManager):
    """The agents speak in order.

    Args:
        agents: The agents.
        shouldTerminateFunc: A function of `(manager, history)` that can end the chat before its maximum. If it has a
            third parameter, for C#'s cancellation token, that is given None.
        MaximumIterationCount: Stands for C#'s object initializer.

    Raises:
        ValueError: There are no agents.
    """

    def __init__(
        self,
        agents: Iterable[AgentLike],
        shouldTerminateFunc: Callable[..., Any] | None = None,
        *,
        MaximumIterationCount: int = 40,
    ) -> None:
        self._agents, self._should_terminate = tuple(agents), shouldTerminateFunc
        self._next = 0
        self.MaximumIterationCount = MaximumIterationCount
        if not self._agents:
            raise ValueError("A RoundRobinGroupChatManager needs at least one agent.")

    async def SelectNextAgentAsync(self, history: Sequence[Message]) -> AgentLike:
        """The agent after the last one."""
        agent, self._next = self._agents[self._next], (self._next + 1) % len(self._agents)
        return agent

    async def ShouldTerminateAsync(self, history: Sequence[Message]) -> bool:
        """Asks `shouldTerminateFunc`, and then the count."""
        if (ask := self._should_terminate) is not None:
            arguments = (self, history, None)[: max(len(inspect.signature(ask).parameters), 2)]
            if await called(ask, *arguments):
                return True
        return await super().ShouldTerminateAsync(history)

    def Reset(self) -> None:
        """Go back to the first agent."""
        super().Reset()
        self._next = 0


@clr_name(f"{FRAMEWORK}.Specialized.GroupChatHost")
class GroupChatHost(Hub):
    def __init__(self, members: Iterable[str], new_manager: Callable[[], GroupChatManager]) -> None:
        super().__init__("GroupChatHost", members)
        self._new_manager = new_manager
        self._owned: Owned[GroupChatManager] | None = None

    async def _start(self, messages: list[Message], context: IWorkflowContext) -> None:
        self._owned = Owned(self._new_manager())
        self._chat.history = Sealed(messages)
        self._chat.add_news(messages, None)
        await self._go_on(context)

    def _note_reply(self, messages: list[Message]) -> None:
        self._chat.history = self._chat.history.extended(messages)

    async def _go_on(self, context: IWorkflowContext) -> None:
        assert self._owned is not None
        chat, manager, history = self._chat, self._owned.manager, list(self._chat.history.value)
        if not await called(manager.ShouldTerminateAsync, history):
            await self._share_news(manager, context)
            chosen = await called(manager.SelectNextAgentAsync, history)
            speaker = id_of(chosen) if is_agent(chosen) else chosen
            if not chat.give_floor(speaker, self._members):
                manager.IterationCount += 1
                return await self._call_on(speaker, context)
            await self._warn(f"The manager chose {speaker!r} twice running, which ends a group chat.", context)
        manager.Reset()
        self._owned, chat.history = None, Sealed([])
        return await self._end(history, context)

    async def _share_news(self, manager: GroupChatManager, context: IWorkflowContext) -> None:
        filtered: dict[int, list[Message]] = {}
        for member, messages in self._chat.take_news(self._members).items():
            if id(messages) not in filtered:
                filtered[id(messages)] = list(await called(manager.UpdateHistoryAsync, messages))
            if shown := filtered[id(messages)]:
                await context.SendMessageAsync(shown, member)

    async def OnCheckpointingAsync(self, context: IWorkflowContext) -> None:
        await super().OnCheckpointingAsync(context)
        await context.QueueStateUpdateAsync("Manager", self._owned and self._owned.changes("OnCheckpointingAsync"))
        if self._owned is not None:
            await called(self._owned.manager.OnCheckpointingAsync, context)

    async def OnCheckpointRestoredAsync(self, context: IWorkflowContext) -> None:
        await super().OnCheckpointRestoredAsync(context)
        changes = await context.ReadStateAsync("Manager")
        self._owned = None if changes is None else Owned(self._new_manager())
        if self._owned is not None:
            self._owned.restore(changes)
            await called(self._owned.manager.OnCheckpointRestoredAsync, context)


class GroupChatWorkflowBuilder(TeamBuilder):
    """Agents share one conversation, and a manager says who speaks next. The output is the turn's history.

    Args:
        managerFactory: Given the agents, makes a new `GroupChatManager` for each turn.
    """

    def __init__(self, managerFactory: Callable[[list[AgentLike]], GroupChatManager]) -> None:
        super().__init__()
        self._factory = check_callable(managerFactory, "A manager factory")

    def _wire(self) -> WorkflowBuilder:
        agents, factory = list(self._agents.values()), self._factory

        def new_manager() -> GroupChatManager:
            if not isinstance(manager := factory(list(agents)), GroupChatManager):
                raise TypeError(f"The manager factory must return a GroupChatManager, not {manager!r}.")
            return manager

        hub = GroupChatHost(tuple(self._agents), new_manager)
        builder = WorkflowBuilder(hub).WithOutputFrom(hub)
        for member in self._spokes():
            builder.AddEdge(hub, member).AddEdge(member, hub)
        return builder
