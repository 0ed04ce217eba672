"""A chain of agents."""

from __future__ import annotations

from typing import Self

from twinflow._agents.upstream import Message
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._agents import AIAgentHostExecutor
from twinflow.dotnet._builder import WorkflowBuilder
from twinflow.dotnet._chat import ChatProtocolExecutor, ChatProtocolExecutorOptions
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import YieldsOutput
from twinflow.dotnet._orchestrations.builder import Agents, OrchestrationBuilder


@clr_name(f"{FRAMEWORK}.OutputMessagesExecutor")
@YieldsOutput(list[Message])
class OutputMessagesExecutor(ChatProtocolExecutor):
    _chat_options = ChatProtocolExecutorOptions(AutoSendTurnToken=False)

    async def TakeTurnAsync(self, messages: list[Message], context: IWorkflowContext, emitEvents: bool | None) -> None:
        await context.YieldOutputAsync(messages)


class SequentialWorkflowBuilder(OrchestrationBuilder):
    """Agents speak one after another. The output is the turn's whole conversation, input first.

    Args:
        agents: The agents, in order.

    Raises:
        ValueError: Two have one name.
    """

    def __init__(self, *agents: Agents) -> None:
        super().__init__()
        self._add(agents, may_repeat=False)
        self._forwards = True

    def WithChainOnlyAgentResponses(self, enabled: bool = True) -> Self:
        """Show each agent only the reply before it. The output is then the last reply."""
        self._forwards = not enabled
        return self

    def _wire(self) -> WorkflowBuilder:
        first, *rest = (
            self._host(k, AIAgentHostExecutor, ForwardIncomingMessages=self._forwards) for k in self._agents
        )
        end = OutputMessagesExecutor("OutputMessages")
        return WorkflowBuilder(first).AddChain(first, [*rest, end]).WithOutputFrom(end)
