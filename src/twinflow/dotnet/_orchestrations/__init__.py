"""Teams of agents, with the names of the C#. Each module holds one pattern's builder and executors."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from twinflow._agents import AgentLike
from twinflow.dotnet._orchestrations.builder import Agents
from twinflow.dotnet._orchestrations.concurrent import Aggregator, ConcurrentWorkflowBuilder
from twinflow.dotnet._orchestrations.group_chat import GroupChatManager, GroupChatWorkflowBuilder
from twinflow.dotnet._orchestrations.handoff import HandoffWorkflowBuilder
from twinflow.dotnet._orchestrations.magentic import MagenticWorkflowBuilder
from twinflow.dotnet._orchestrations.sequential import SequentialWorkflowBuilder
from twinflow.dotnet._workflow import Workflow


class AgentWorkflowBuilder:
    """Makes workflows of agents, and the builders for them.

    Give such a workflow a string, a message or a list of messages, and then a `TurnToken`. `RunAsync` sends the token
    for you. Each turn ends with one `WorkflowOutputEvent` that holds a list of messages.
    """

    @staticmethod
    def BuildSequential(
        *agents: Agents | str | bool, workflowName: str | None = None, chainOnlyAgentResponses: bool = False
    ) -> Workflow:
        """A chain of agents. As in C#, the name and then the flag may also come before the agents.

        Raises:
            ValueError: There are no agents, or two have one name.
        """
        rest = list(agents)
        workflowName = str(rest.pop(0)) if rest and isinstance(rest[0], str) else workflowName
        only_replies = bool(rest.pop(0)) if rest and isinstance(rest[0], bool) else chainOnlyAgentResponses
        builder = SequentialWorkflowBuilder(*rest).WithChainOnlyAgentResponses(only_replies)  # type: ignore[arg-type]
        return builder.WithName(workflowName).Build()

    @staticmethod
    def BuildConcurrent(
        *arguments: str | Iterable[AgentLike] | Aggregator | None,
        workflowName: str | None = None,
        agents: Iterable[AgentLike] = (),
        aggregator: Aggregator | None = None,
    ) -> Workflow:
        """Agents that work at once. As in C#, it takes `([workflowName], agents, [aggregator])`.

        Raises:
            ValueError: There are no agents, or two have one name.
        """
        rest = [argument for argument in arguments if argument is not None]
        workflowName = str(rest.pop(0)) if rest and isinstance(rest[0], str) else workflowName
        join = rest.pop() if rest and callable(rest[-1]) else aggregator
        builder = ConcurrentWorkflowBuilder(*rest, agents).WithName(workflowName)  # type: ignore[arg-type]
        return (builder if join is None else builder.WithAggregator(join)).Build()  # type: ignore[arg-type]

    @staticmethod
    def CreateSequentialBuilderWith(*agents: Agents) -> SequentialWorkflowBuilder:
        """A builder for a chain of these agents."""
        return SequentialWorkflowBuilder(*agents)

    @staticmethod
    def CreateConcurrentBuilderWith(*agents: Agents) -> ConcurrentWorkflowBuilder:
        """A builder for these agents working at once."""
        return ConcurrentWorkflowBuilder(*agents)

    @staticmethod
    def CreateHandoffBuilderWith(initialAgent: AgentLike) -> HandoffWorkflowBuilder:
        """A builder for handoffs that start at this agent."""
        return HandoffWorkflowBuilder(initialAgent)

    @staticmethod
    def CreateGroupChatBuilderWith(
        managerFactory: Callable[[list[AgentLike]], GroupChatManager],
    ) -> GroupChatWorkflowBuilder:
        """A builder for a group chat. The factory is given the agents, and makes a new manager for each turn."""
        return GroupChatWorkflowBuilder(managerFactory)

    @staticmethod
    def CreateMagenticBuilderWith(managerAgent: AgentLike) -> MagenticWorkflowBuilder:
        """A builder for a team that this agent manages."""
        return MagenticWorkflowBuilder(managerAgent)
