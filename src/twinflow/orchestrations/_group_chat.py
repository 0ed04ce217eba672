"""A chat in which a function or an agent chooses each speaker."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, Unpack

from attrs import evolve
from pydantic import BaseModel, ConfigDict, Field

from twinflow._agents import AgentLike, has_random_id, is_agent
from twinflow._agents.conversation import Conversation, saved_types
from twinflow._agents.patterns import prompts
from twinflow._agents.patterns.group_chat import check_not_runaway
from twinflow._agents.patterns.team import called, describe_team, id_of, read_json, words_only
from twinflow._agents.sealed import Sealed, unsealed
from twinflow._agents.transcript import unheard
from twinflow._agents.upstream import AgentResponse, AgentSession, Message
from twinflow._core.graph import Node
from twinflow._python.agents import _run_arguments
from twinflow._python.protocol import Protocol
from twinflow._python.workflow import Workflow
from twinflow.checkpoints import CheckpointStorage
from twinflow.orchestrations._builder import EngineOptions, Intermediates, Member, Outputs, checked_members
from twinflow.orchestrations._hub import (
    BaseGroupChatOrchestrator,
    HubContext,
    ParticipantRegistry,
    Reply,
    TerminationCondition,
    build_star,
)
from twinflow.orchestrations._review import ReviewableBuilder


@dataclass(frozen=True)
class GroupChatState:
    """What a selection function is given.

    Attributes:
        current_round: How many have been asked to speak since the last input.
        participants: Each one's description, by name.
        conversation: The text of all that has been said.
    """

    current_round: int
    participants: OrderedDict[str, str]
    conversation: list[Message]


GroupChatSelectionFunction = Callable[[GroupChatState], Awaitable[str] | str]
"""Gives the name of the next speaker."""


class AgentOrchestrationOutput(BaseModel):
    """What an orchestrator agent decides in each round."""

    # Providers' strict structured output wants every field listed as required.
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"required": ["terminate", "reason", "next_speaker", "final_message"]}
    )

    terminate: bool
    reason: str
    next_speaker: str | None = Field(default=None, description="Who speaks next, unless the chat is over")
    final_message: str | None = Field(default=None, description="Closing words for the user, if the chat is over")


class _Moderator(BaseGroupChatOrchestrator):
    async def _choose(self, ctx: HubContext) -> str | None:
        """The next speaker, or None if it has ended the chat."""
        raise NotImplementedError

    async def _handle_messages(self, messages: list[Message], ctx: HubContext) -> None:
        await self._play_round(unheard(messages, self._chat.history.value), None, ctx)

    async def _handle_response(self, response: Reply, ctx: HubContext) -> None:
        words = words_only(self._process_participant_response(response))
        await self._play_round(words, ctx.get_source_executor_id(), ctx)

    async def _play_round(self, messages: list[Message], member: str | None, ctx: HubContext) -> None:
        self._append_messages(messages)
        self._chat.add_news(messages, member)
        if await self._check_terminate_and_yield(ctx) or await self._check_round_limit_and_yield(ctx):
            return
        check_not_runaway(self._round_index, self._max_rounds)
        if (speaker := await self._choose(ctx)) is None:
            return
        await self._share_news(ctx)
        # An agent that has just spoken has heard nothing since, and some providers refuse a call with no input.
        is_repeat = speaker == member and self._participant_registry.is_agent(speaker)
        instruction = prompts.SPEAK_AGAIN if is_repeat else None
        await self._send_request_to_participant(speaker, ctx, additional_instruction=instruction)
        self._increment_round()


class GroupChatOrchestrator(_Moderator):
    """An orchestrator that asks `selection_func` who speaks next. Its other arguments are those of its base class."""

    _twinflow_keeps_input = True

    def __init__(
        self,
        id: str,
        participant_registry: ParticipantRegistry,
        selection_func: GroupChatSelectionFunction,
        *,
        name: str | None = None,
        max_rounds: int | None = None,
        termination_condition: TerminationCondition | None = None,
    ) -> None:
        super().__init__(
            id, participant_registry, name=name, max_rounds=max_rounds, termination_condition=termination_condition
        )
        self._selection_func = selection_func

    async def _choose(self, ctx: HubContext) -> str:
        members = self._participant_registry.participants
        state = GroupChatState(self._round_index, members.copy(), self._get_conversation())
        speaker: str = await called(self._selection_func, state)
        self._chat.give_floor(speaker, members)
        return speaker


class AgentBasedGroupChatOrchestrator(_Moderator):
    """An orchestrator that asks an agent for an `AgentOrchestrationOutput` in each round. Its id is the agent's name.

    Args:
        agent: The agent to ask.
        participant_registry: The members.
        max_rounds: How many replies one input may get.
        termination_condition: Given the conversation, says whether it is over.
        retry_attempts: How often to ask again after an answer that cannot be read or names a stranger. After that,
            the run fails with a `ValueError`.
        session: The history that the agent starts from in each session.
    """

    _twinflow_keeps_input = True

    def __init__(
        self,
        agent: AgentLike,
        participant_registry: ParticipantRegistry,
        *,
        max_rounds: int | None = None,
        termination_condition: TerminationCondition | None = None,
        retry_attempts: int | None = None,
        session: AgentSession | None = None,
    ) -> None:
        super().__init__(
            id_of(agent), participant_registry, max_rounds=max_rounds, termination_condition=termination_condition
        )
        self._agent = agent
        self._retry_attempts = retry_attempts or 0
        self._conversation = Conversation(agent, session)
        self._shown = 0
        """How much of the chat's history the agent has been given."""

    def _twinflow_node(self, protocol: Protocol) -> Node:
        node = super()._twinflow_node(protocol)
        node.has_random_id = has_random_id(self._agent, self.id)
        return evolve(node, declared_types=(*node.declared_types, *saved_types(self._agent), AgentOrchestrationOutput))

    async def _choose(self, ctx: HubContext) -> str | None:
        call, history = ctx._call, self._chat.history.value
        self._conversation.hear(history[self._shown :], call)
        self._shown = len(history)
        arguments = {name: value for name, value in _run_arguments(call).items() if name != "tools"}
        arguments["options"] = {"response_format": AgentOrchestrationOutput}
        question = prompts.CHOOSE_SPEAKER.format(team=describe_team(self._participant_registry.participants))
        for _ in range(self._retry_attempts + 1):
            reply = await self._conversation.respond(call, None, arguments, [Message("user", [question])])
            if reply is None or reply.requests:
                raise RuntimeError(f"The orchestrator {self.id!r} asked for an approval. Give such tools to a member.")
            try:
                decision = self._read(reply.response)
            except ValueError as error:
                problem, question = error, prompts.CHOOSE_AGAIN.format(problem=error)
                continue
            if decision.terminate:
                await self._close(decision.final_message or prompts.ENDED_BY_AGENT, ctx)
            return None if decision.terminate else decision.next_speaker
        raise ValueError(f"The orchestrator {self.id!r} gave no usable decision: {problem}.") from problem

    def _read(self, response: AgentResponse[Any]) -> AgentOrchestrationOutput:
        try:
            decision = AgentOrchestrationOutput.model_validate(response.value)
        except ValueError:  # Not every provider gives structured output.
            decision = read_json(response.text, AgentOrchestrationOutput.model_validate)
        members = self._participant_registry.participants
        if not decision.terminate and decision.next_speaker not in members:
            raise ValueError(f"next_speaker is unknown participant {decision.next_speaker!r}, not in {list(members)}")
        return decision

    async def on_checkpoint_save(self) -> dict[str, Any]:
        """The chat, and the agent's own conversation."""
        return await super().on_checkpoint_save() | {"agent": Sealed(self._conversation.dump()), "shown": self._shown}

    async def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back what `on_checkpoint_save` returned."""
        await super().on_checkpoint_restore(state)
        self._conversation.load(unsealed(state["agent"]))
        self._shown = state["shown"]


class GroupChatBuilder(ReviewableBuilder):
    """Participants share one conversation, and an orchestrator says who speaks next. The output is its closing words.

    Give exactly one of `selection_func`, `orchestrator_agent` and `orchestrator`.

    Args:
        name: The workflow's name, "GroupChat" by default.
        participants: Named agents, and executors that answer a `GroupChatRequestMessage`.
        participant_factories: In place of `participants`, functions that make them. Each `build` calls them once.
        orchestrator_agent: An agent that chooses each speaker and ends the chat, or a function that makes one.
        orchestrator: An orchestrator of your own, or a function that makes one. It has its own limits.
        selection_func: Given a `GroupChatState`, gives the next speaker's name.
        orchestrator_name: With `selection_func`, the author of the closing notice.
        termination_condition: Given the conversation, says whether it is over.
        max_rounds: How many replies one input may get. With None, a chat that has not ended after 500 fails.
        checkpoint_storage: The store for its sessions.
        output_from: The participants whose replies are outputs too, or "all".
        intermediate_output_from: Those whose replies are intermediate outputs, or "all", or "all_other".
        options: `strict`, `busy_timeout` and `allow_changed_graph`, as for `WorkflowBuilder`.

    Raises:
        ValueError: There are no participants, two have one name, or there is more than one orchestrator.

    Example:
        ```python
        workflow = GroupChatBuilder(participants=[writer, critic], orchestrator_agent=editor, max_rounds=6).build()
        ```
    """

    DEFAULT_ORCHESTRATOR_ID: ClassVar[str] = "group_chat_orchestrator"

    def __init__(
        self,
        *,
        name: str | None = None,
        participants: Sequence[Member] | None = None,
        participant_factories: Sequence[Callable[[], Member]] | None = None,
        orchestrator_agent: AgentLike | Callable[[], AgentLike] | None = None,
        orchestrator: BaseGroupChatOrchestrator | Callable[[], BaseGroupChatOrchestrator] | None = None,
        selection_func: GroupChatSelectionFunction | None = None,
        orchestrator_name: str | None = None,
        termination_condition: TerminationCondition | None = None,
        max_rounds: int | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
        output_from: Outputs = None,
        intermediate_output_from: Intermediates = None,
        **options: Unpack[EngineOptions],
    ) -> None:
        super().__init__(name or "GroupChat", checkpoint_storage, output_from, intermediate_output_from, options)
        if participants is None and participant_factories is None:
            raise ValueError("Either participants or participant_factories must be provided, and neither was.")
        if participants is not None and participant_factories is not None:
            raise ValueError("Cannot provide both participants and participant_factories. Keep one.")
        if participant_factories is not None and not participant_factories:
            raise ValueError("The list of participant_factories cannot be empty. Give at least one.")
        if sum(given is not None for given in (orchestrator_agent, orchestrator, selection_func)) > 1:
            raise ValueError("Exactly one of orchestrator_agent, orchestrator and selection_func leads a chat.")
        self._factories = list(participant_factories or ())
        self._participants = [] if self._factories else checked_members(participants, by_name=True)
        self._leader: Any = orchestrator if orchestrator_agent is None else orchestrator_agent
        self._selection_func = selection_func
        self._orchestrator_name = orchestrator_name
        self._termination_condition = termination_condition
        self._max_rounds = max_rounds

    def with_termination_condition(self, termination_condition: TerminationCondition) -> Self:
        """End the chat when this function of the conversation holds. It is asked before each round."""
        self._termination_condition = termination_condition
        return self

    def with_max_rounds(self, max_rounds: int | None) -> Self:
        """End the chat when an input has had this many replies."""
        self._max_rounds = max_rounds
        return self

    def build(self) -> Workflow:
        """Make the workflow.

        Raises:
            ValueError: It has no orchestrator, or an option names a participant that it does not have.
            TypeError: A factory made something of the wrong kind.
        """
        made = self._participants or checked_members([make() for make in self._factories], by_name=True)
        members = self._executors(made)
        return build_star(self._graph, self._hub(ParticipantRegistry(members)), members)

    def _hub(self, registry: ParticipantRegistry) -> BaseGroupChatOrchestrator:
        limits: dict[str, Any] = {"max_rounds": self._max_rounds, "termination_condition": self._termination_condition}
        if self._selection_func is not None:
            name, select = self._orchestrator_name, self._selection_func
            return GroupChatOrchestrator(self.DEFAULT_ORCHESTRATOR_ID, registry, select, name=name, **limits)
        if (leader := self._leader) is None:
            raise ValueError("No orchestrator has been configured. Give selection_func or orchestrator_agent.")
        leader = leader() if callable(leader) and not is_agent(leader) else leader
        if is_agent(leader):
            return AgentBasedGroupChatOrchestrator(leader, registry, **limits)
        if not isinstance(leader, BaseGroupChatOrchestrator):
            raise TypeError(f"An orchestrator factory must return Agent or BaseGroupChatOrchestrator, not {leader!r}.")
        if ignored := [name for name, limit in limits.items() if limit is not None]:
            logging.getLogger("twinflow").warning("%s has no effect: an orchestrator has its own limits.", ignored)
        return leader
