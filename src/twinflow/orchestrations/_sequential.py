"""A chain of participants."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Unpack

from twinflow._agents.transcript import as_messages
from twinflow._agents.upstream import Message
from twinflow._python.context import WorkflowContext
from twinflow._python.executor import Executor
from twinflow._python.handlers import handler
from twinflow._python.workflow import Workflow
from twinflow.checkpoints import CheckpointStorage
from twinflow.orchestrations._builder import EngineOptions, Intermediates, Member, Outputs, checked_members
from twinflow.orchestrations._review import ReviewableBuilder


class _InputToConversation(Executor):
    _twinflow_keeps_input = True

    @handler
    async def from_str(self, text: str, ctx: WorkflowContext[list[Message]]) -> None:
        await ctx.send_message(as_messages(text))

    @handler
    async def from_message(self, message: Message, ctx: WorkflowContext[list[Message]]) -> None:
        await ctx.send_message([message])

    @handler
    async def from_messages(self, messages: list[str | Message], ctx: WorkflowContext[list[Message]]) -> None:
        await ctx.send_message(as_messages(messages))


class SequentialBuilder(ReviewableBuilder):
    """Participants speak one after another, and the last one's reply is the output.

    Args:
        name: The workflow's name, "Sequential" by default.
        participants: Agents and executors, in order. An executor that comes first is sent a `list[Message]`, and one
            after an agent is sent an `AgentExecutorResponse`.
        checkpoint_storage: The store for its sessions.
        chain_only_agent_responses: Show each agent only the reply before it, and not the whole conversation.
        output_from: The participants whose replies are outputs, or "all".
        intermediate_output_from: Those whose replies are intermediate outputs, or "all", or "all_other".
        ensure_trailing_user_turn: Add a user's message where a prompt would end with an assistant's.
        options: `strict`, `busy_timeout` and `allow_changed_graph`, as for `WorkflowBuilder`.

    Raises:
        ValueError: There are no participants, or two have one name.
        TypeError: A participant is neither an agent nor an executor.

    Example:
        ```python
        workflow = SequentialBuilder(participants=[writer, reviewer]).build()
        ```
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        participants: Sequence[Member],
        checkpoint_storage: CheckpointStorage | None = None,
        chain_only_agent_responses: bool = False,
        output_from: Outputs = None,
        intermediate_output_from: Intermediates = None,
        ensure_trailing_user_turn: bool = False,
        **options: Unpack[EngineOptions],
    ) -> None:
        super().__init__(name or "Sequential", checkpoint_storage, output_from, intermediate_output_from, options)
        self._participants = checked_members(participants)
        self._hosting = {
            "context_mode": "last_agent" if chain_only_agent_responses else None,
            "ensure_trailing_user_turn": ensure_trailing_user_turn,
        }

    def build(self) -> Workflow:
        """Make the workflow. Raises ValueError if the outputs or the reviewed agents are not among the participants."""
        start = _InputToConversation("input-conversation")
        members = self._executors(self._participants, last_is_output=True, **self._hosting)
        builder = self._graph(start, members, supersteps=len(members) + 1, default_outputs=members[-1:])
        return builder.add_chain([start, *members]).build()
