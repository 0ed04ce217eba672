"""The orchestrator at the centre of a group chat or a Magentic team, and what passes between it and its members."""

from __future__ import annotations

from abc import ABC
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from twinflow._agents.patterns import prompts
from twinflow._agents.patterns.group_chat import RUNAWAY_ROUNDS, Chat
from twinflow._agents.patterns.team import called, check_names
from twinflow._agents.sealed import Sealed
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, Message
from twinflow._python.agents import AgentExecutor, AgentExecutorRequest, AgentExecutorResponse, yield_as_is
from twinflow._python.builder import WorkflowBuilder
from twinflow._python.context import WorkflowContext
from twinflow._python.events import WorkflowEvent
from twinflow._python.executor import Executor
from twinflow._python.handlers import handler
from twinflow._python.workflow import Workflow
from twinflow.checkpoints import register_checkpoint_type
from twinflow.orchestrations._review import AgentApprovalExecutor

TerminationCondition = Callable[[list[Message]], bool | Awaitable[bool]]
"""Given the conversation so far, says whether it is over."""


@dataclass
class GroupChatRequestMessage:
    """Tells a participant that is not an agent to speak. It answers with a `GroupChatResponseMessage`."""

    additional_instruction: str | None = None
    metadata: dict[str, Any] | None = None


@dataclass
class GroupChatParticipantMessage:
    """What the others have said, for a participant that is not an agent and has a handler for this."""

    messages: list[Message]


@dataclass
class GroupChatResponseMessage:
    """The reply of a participant that is not an agent."""

    message: Message


@register_checkpoint_type  # On Temporal, events cross the wire.
@dataclass
class GroupChatRequestSentEvent:
    """The data of a `group_chat` event: a participant has been asked to speak."""

    round_index: int
    participant_name: str


@register_checkpoint_type  # On Temporal, events cross the wire.
@dataclass
class GroupChatResponseReceivedEvent:
    """The data of a `group_chat` event: a participant has replied."""

    round_index: int
    participant_name: str


@dataclass
class OrchestrationState:
    """A chat's state, for an orchestrator of your own to keep in its checkpoints."""

    conversation: list[Message] = field(default_factory=list)
    round_index: int = 0
    orchestrator_name: str = ""
    metadata: dict[str, Any] = field(default_factory=dict)
    task: Message | None = None

    def to_dict(self) -> dict[str, Any]:
        """Its fields, without `task` if that is None."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> OrchestrationState:
        """The reverse of `to_dict`. Other keys are ignored."""
        return cls(**{each.name: data[each.name] for each in fields(cls) if each.name in data})


def create_completion_message(*, text: str | None = None, author_name: str, reason: str = "completed") -> Message:
    """An assistant's message that closes a conversation: `text`, or else a line that gives the `reason`."""
    return Message("assistant", [text or f"Conversation {reason}."], author_name=author_name)


class ParticipantRegistry:
    """The members of a chat, as its orchestrator knows them.

    Args:
        participants: Their executors. For an agent, that is `AgentExecutor(agent)`.

    Attributes:
        participants: Each one's description, by its id.

    Raises:
        ValueError: Two have one id.
    """

    EMPTY_DESCRIPTION_PLACEHOLDER: ClassVar[str] = prompts.NO_DESCRIPTION

    def __init__(self, participants: Sequence[Executor]) -> None:
        check_names(member.id for member in participants)
        self._members = {member.id: member for member in participants}
        self._agents = {m.id for m in participants if isinstance(m, AgentExecutor | AgentApprovalExecutor)}
        self.participants = OrderedDict(
            (member.id, getattr(member, "description", None) or self.EMPTY_DESCRIPTION_PLACEHOLDER)
            for member in participants
        )

    def is_agent(self, name: str) -> bool:
        """Whether that member is an agent, and not an executor of your own."""
        return name in self._agents


Reply = AgentExecutorResponse | GroupChatResponseMessage
HubContext = WorkflowContext[
    AgentExecutorRequest | GroupChatRequestMessage | GroupChatParticipantMessage,
    AgentResponse[Any] | AgentResponseUpdate,
]


class BaseGroupChatOrchestrator(Executor, ABC):
    """Subclass this to run a group chat in your own way, and write `_handle_messages` and `_handle_response`.

    Its other methods with one leading underscore are for those two to call, and have upstream's names.

    Args:
        id: Its id in the workflow.
        participant_registry: The members.
        name: The author of its notices. By default, its id.
        max_rounds: How many replies one input may get.
        termination_condition: Given the conversation, says whether it is over.
    """

    TERMINATION_CONDITION_MET_MESSAGE: ClassVar[str] = prompts.TERMINATION_MET
    MAX_ROUNDS_MET_MESSAGE: ClassVar[str] = prompts.ROUNDS_USED

    def __init__(
        self,
        id: str,
        participant_registry: ParticipantRegistry,
        *,
        name: str | None = None,
        max_rounds: int | None = None,
        termination_condition: TerminationCondition | None = None,
    ) -> None:
        super().__init__(id)
        self._name = name or id
        self._participant_registry = participant_registry
        self._max_rounds = None if max_rounds is None else max(max_rounds, 1)
        self._termination_condition = termination_condition
        self._chat = Chat()

    @handler
    async def handle_str(self, task: str, ctx: HubContext) -> None:
        """Start a turn on a user's text."""
        await self.handle_messages([Message("user", [task])], ctx)

    @handler
    async def handle_message(self, task: Message, ctx: HubContext) -> None:
        """Start a turn on a message."""
        await self.handle_messages([task], ctx)

    @handler
    async def handle_messages(self, task: list[Message], ctx: HubContext) -> None:
        """Start a turn, whose rounds count from 0. If the last one waits for an answer, this one follows it.

        Raises:
            ValueError: The list is empty.
        """
        if not task:
            raise ValueError("At least one Message is required, and the list that this chat was given is empty.")
        self._chat.inputs = [*self._chat.inputs, task]
        askers = ctx._call.stage.askers().values()
        if not any(self._chat.speaker is not None or asker == self.id for asker in askers):
            self._chat.speaker = None
            await self._start_next_turns(ctx)

    async def _start_next_turns(self, ctx: HubContext) -> None:
        """Take the inputs that have waited, unless this handler has asked a member or the caller for something."""
        chat, turn = self._chat, ctx._call.turn
        while chat.inputs and chat.speaker is None and not (turn.extras and turn.extras.requests):
            task, *chat.inputs = chat.inputs
            chat.begin_turn()
            await self._handle_messages(task, ctx)

    @handler
    async def handle_participant_response(self, response: Reply, ctx: HubContext) -> None:
        """Report a member's reply, and go on."""
        received = GroupChatResponseReceivedEvent(self._round_index, ctx.source_executor_ids[0])
        await ctx.add_event(WorkflowEvent("group_chat", received))
        self._chat.speaker = None
        await self._handle_response(response, ctx)
        await self._start_next_turns(ctx)

    async def _handle_messages(self, messages: list[Message], ctx: HubContext) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs _handle_messages(self, messages, ctx).")

    async def _handle_response(self, response: Reply, ctx: HubContext) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs _handle_response(self, response, ctx).")

    @property
    def _round_index(self) -> int:
        return self._chat.rounds

    @_round_index.setter
    def _round_index(self, rounds: int) -> None:
        self._chat.rounds = rounds

    @property
    def _full_conversation(self) -> list[Message]:
        # A subclass may change it in place, which must not reach a list that a checkpoint or an undo still holds.
        self._chat.history = Sealed(self._get_conversation())
        return self._chat.history.value

    @_full_conversation.setter
    def _full_conversation(self, messages: list[Message]) -> None:
        self._chat.history = Sealed(list(messages))

    def _get_conversation(self) -> list[Message]:
        return list(self._chat.history.value)

    def _append_messages(self, messages: Sequence[Message]) -> None:
        self._chat.history = self._chat.history.extended(messages)

    def _clear_conversation(self) -> None:
        self._chat.history = Sealed([])

    def _increment_round(self) -> None:
        self._chat.rounds += 1

    def _process_participant_response(self, response: Reply) -> list[Message]:
        return (
            [response.message] if isinstance(response, GroupChatResponseMessage) else response.agent_response.messages
        )

    async def _check_termination(self) -> bool:
        condition = self._termination_condition
        return condition is not None and bool(await called(condition, self._get_conversation()))

    def _check_round_limit(self) -> bool:
        return self._max_rounds is not None and self._round_index >= self._max_rounds

    async def _check_terminate_and_yield(self, ctx: HubContext) -> bool:
        if is_over := await self._check_termination():
            await self._close(self.TERMINATION_CONDITION_MET_MESSAGE, ctx)
        return is_over

    async def _check_round_limit_and_yield(self, ctx: HubContext) -> bool:
        if is_over := self._check_round_limit():
            await self._close(self.MAX_ROUNDS_MET_MESSAGE, ctx)
        return is_over

    def _create_completion_message(self, message: str) -> Message:
        return create_completion_message(text=message, author_name=self._name)

    async def _close(self, text: str, ctx: HubContext) -> None:
        notice = self._create_completion_message(text)
        self._append_messages([notice])
        await self._yield_completion(ctx, notice)

    async def _yield_completion(self, ctx: HubContext, completion_message: Message) -> None:
        last = completion_message
        await yield_as_is(
            ctx,
            AgentResponseUpdate(
                contents=list(last.contents), role=last.role, author_name=last.author_name, message_id=last.message_id
            )
            if ctx.is_streaming()
            else AgentResponse(messages=[last]),
        )

    async def _broadcast_messages_to_participants(
        self, messages: list[Message], ctx: HubContext, participants: Sequence[str] | None = None
    ) -> None:
        registry, request = self._participant_registry, AgentExecutorRequest(messages, should_respond=False)
        for member in registry.participants if participants is None else participants:
            if registry.is_agent(member):
                await ctx.send_message(request, member)
            elif registry._members[member].can_handle(news := GroupChatParticipantMessage(messages)):
                await ctx.send_message(news, member)

    async def _send_request_to_participant(
        self,
        target: str,
        ctx: HubContext,
        *,
        additional_instruction: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        registry = self._participant_registry
        self._chat.give_floor(target, registry.participants)
        if registry.is_agent(target):
            messages = [Message("user", [additional_instruction])] if additional_instruction else []
            await ctx.send_message(AgentExecutorRequest(messages), target)
        elif registry._members[target].can_handle(request := GroupChatRequestMessage(additional_instruction, metadata)):
            await ctx.send_message(request, target)
        else:
            raise RuntimeError(f"It is the turn of {target!r}, which has no handler for GroupChatRequestMessage.")
        await ctx.add_event(WorkflowEvent("group_chat", GroupChatRequestSentEvent(self._round_index, target)))

    async def _share_news(self, ctx: HubContext) -> None:
        for member, messages in self._chat.take_news(self._participant_registry.participants).items():
            await self._broadcast_messages_to_participants(messages, ctx, [member])

    def _snapshot_pattern_metadata(self) -> dict[str, Any]:
        return {}

    def _restore_pattern_metadata(self, metadata: dict[str, Any]) -> None: ...

    async def on_checkpoint_save(self) -> dict[str, Any]:
        """The chat, and what `_snapshot_pattern_metadata` returns."""
        return self._chat.dump() | {"orchestrator_name": self._name, "metadata": self._snapshot_pattern_metadata()}

    async def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back what `on_checkpoint_save` returned."""
        self._chat.load(state)
        self._restore_pattern_metadata(state.get("metadata", {}))


def build_star(
    new_graph: Callable[..., WorkflowBuilder], hub: BaseGroupChatOrchestrator, members: Sequence[Executor]
) -> Workflow:
    """A round takes two supersteps, so the engine's own limit is put just past the chat's."""
    builder = new_graph(hub, members, supersteps=2 * (hub._max_rounds or RUNAWAY_ROUNDS) + 2, final=hub)
    for member in members:
        builder.add_edge(hub, member).add_edge(member, hub)
    return builder.build()
