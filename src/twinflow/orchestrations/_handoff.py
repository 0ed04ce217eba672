"""Agents that pass a conversation among themselves."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self, Unpack

from twinflow._agents import AgentLike
from twinflow._agents.conversation import Reply
from twinflow._agents.patterns import handoff
from twinflow._agents.patterns.team import called, check_limit, check_names, id_of, users_messages, words_only
from twinflow._agents.sealed import Sealed, sealed
from twinflow._agents.transcript import as_messages, unheard
from twinflow._agents.upstream import Agent, AgentResponse, AgentResponseUpdate, AgentSession, Message
from twinflow._core.digests import digest_of
from twinflow._python.agents import (
    AgentExecutor,
    AgentExecutorRequest,
    AgentExecutorResponse,
    _on_update,
    _run_arguments,
    yield_as_is,
)
from twinflow._python.context import WorkflowContext
from twinflow._python.events import WorkflowEvent
from twinflow._python.handlers import handler, response_handler
from twinflow._python.workflow import Workflow
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.checkpoints import CheckpointStorage, register_checkpoint_type
from twinflow.orchestrations._builder import EngineOptions, Intermediates, OrchestrationBuilder, Outputs, member_id
from twinflow.orchestrations._hub import TerminationCondition

_Context = WorkflowContext[AgentExecutorRequest, AgentResponse[Any] | AgentResponseUpdate]
_MESSAGES = list[Message]
_QUESTION = "twinflow.handoff.question"
_LONGEST_TOOL_NAME = 64  # OpenAI's limit.


@register_checkpoint_type  # On Temporal, events cross the wire.
@dataclass
class HandoffSentEvent:
    """The data of a `handoff_sent` event: the ids of the agent that handed off, and of the one that takes over."""

    source: str
    target: str


@dataclass(init=False, unsafe_hash=True)
class HandoffConfiguration:
    """One handoff that an agent may make. Two are equal if they have the same target.

    Args:
        target: The agent that takes over, or its id.
        description: Tells the model when to choose it.
    """

    target_id: str
    description: str | None = field(default=None, compare=False)

    def __init__(self, *, target: str | AgentLike, description: str | None = None) -> None:
        self.target_id, self.description = member_id(target), description


@dataclass
class HandoffAgentUserRequest:
    """An agent has replied with `agent_response` and has not handed off, so it is the user's turn."""

    agent_response: AgentResponse[Any]

    @staticmethod
    def create_response(response: str | list[str] | Message | list[Message]) -> list[Message]:
        """The answer that gives the agent these messages. Raises TypeError if they are neither text nor messages."""
        return users_messages(response)

    @staticmethod
    def terminate() -> list[Message]:
        """The answer that ends the conversation."""
        return []


@clr_name(f"{FRAMEWORK}.Specialized.HandoffAgentExecutor")
class HandoffAgentExecutor(AgentExecutor):
    """An agent of a handoff workflow. It tells the others what is said, and needs an edge to each of them.

    Args:
        agent: The agent. A copy of it is given the handoff tools.
        handoffs: Whom it may hand off to.
        agent_session: The history that each session starts from.
        is_start_agent: Accepted as upstream has it. Whichever agent is given an input passes it on.
        user_response_target_id: Who is to answer the user's next message. By default, this agent.
        termination_condition: Given the conversation before and after each reply. If it holds, the run ends.
        autonomous_mode: Tell the agent to go on when it does not hand off, before the user is asked.
        autonomous_mode_prompt: What it is then told.
        autonomous_mode_turn_limit: How many times in a row, 50 by default.
        max_handoffs: It fails the run rather than hand off, after this many handoffs with no word from the user.

    Raises:
        ValueError: One of the agent's own tools has the name of a handoff tool.
    """

    _twinflow_keeps_input = True

    def __init__(
        self,
        agent: Agent[Any],
        handoffs: Sequence[HandoffConfiguration],
        *,
        agent_session: AgentSession | None = None,
        is_start_agent: bool = False,
        user_response_target_id: str | None = None,
        termination_condition: TerminationCondition | None = None,
        autonomous_mode: bool = False,
        autonomous_mode_prompt: str | None = None,
        autonomous_mode_turn_limit: int | None = None,
        max_handoffs: int = handoff.MAX_HANDOFFS,
    ) -> None:
        tools = [handoff.HandoffTool(_tool_name(h.target_id), h.target_id, h.description, {}) for h in handoffs]
        equipped = handoff.with_tools(agent, tools, first=False, allow_multiple_tool_calls=False)
        super().__init__(equipped, session=agent_session)
        self._tools = Sealed({tool.name: tool for tool in tools})
        self._answerer = user_response_target_id or self.id
        self._termination_condition = termination_condition
        autonomy = handoff.Autonomy(autonomous_mode_prompt, autonomous_mode_turn_limit)
        self._autonomy = autonomy if autonomous_mode else None
        self._max_handoffs = max_handoffs
        self._transcript: Sealed[list[Message]] = Sealed([])
        """What the user and the agents have said."""

    @handler
    async def run(self, request: AgentExecutorRequest, ctx: _Context) -> None:  # type: ignore[override]
        """Listen to another agent, or take over from it."""
        if ctx._call.message.source is None:
            await self._hear_user(as_messages(request.messages), ctx)
        elif request.messages:
            self._hear(request.messages, ctx)
        if request.should_respond:
            await self._respond(ctx)

    @handler
    async def from_messages(self, messages: list[str | Message], ctx: _Context) -> None:  # type: ignore[override]
        """Tell the others of the input, and reply to it."""
        await self._hear_user(unheard(as_messages(messages), self._transcript.value), ctx)
        await self._respond(ctx)

    @handler
    async def from_response(self, prior: AgentExecutorResponse, ctx: _Context) -> None:  # type: ignore[override]
        """Take the conversation of an agent before this workflow as the input."""
        await self.from_messages(list(prior.full_conversation), ctx)

    @response_handler
    async def handle_response(
        self, original_request: HandoffAgentUserRequest, response: list[Message], ctx: _Context
    ) -> None:
        """Go on with the user's answer, unless it is empty."""
        if not response:
            return
        await self._hear_user(response, ctx)
        if self._answerer == self.id:
            await self._respond(ctx)
        else:
            await ctx.send_message(AgentExecutorRequest([]), self._answerer)

    def _hear(self, messages: list[Message], ctx: WorkflowContext[Any, Any]) -> list[Message]:
        heard = self._conversation.hear(messages, ctx._call)
        self._transcript = self._transcript.extended(heard)
        return heard

    async def _hear_user(self, messages: list[Message], ctx: _Context) -> None:
        # An input takes the place of the answer. Left open, the question would start a second line of conversation.
        if (question := ctx._call.read("", _QUESTION, "")) in ctx._call.stage.pending:
            ctx._call.turn.more().withdrawn.append(question)
        handoff.note_user(ctx._call)
        await self._tell_others(self._hear(messages, ctx), ctx)

    async def _tell_others(self, messages: list[Message], ctx: _Context) -> None:
        if ctx._call.stage.graph.outgoing[self.id]:
            await ctx.send_message(AgentExecutorRequest(messages, should_respond=False))

    async def _respond(self, ctx: WorkflowContext[Any, Any], nudge: Sequence[Message] = ()) -> None:
        respond = self._conversation.respond if self._autonomy is None else self._conversation.respond_once
        while not await self._is_over():
            reply = await respond(ctx._call, _on_update(ctx), _run_arguments(ctx._call))
            if reply is None or not await self._goes_on_after(reply, ctx):
                return

    async def _pass_on(self, reply: Reply, ctx: WorkflowContext[Any, Any]) -> None:
        if await self._goes_on_after(reply, ctx):
            await self._respond(ctx)

    async def _goes_on_after(self, reply: Reply, ctx: WorkflowContext[Any, Any]) -> bool:
        """Act on a reply. True if this agent is to speak again at once."""
        if reply.requests:
            await super()._pass_on(reply, ctx)
            return False
        if not ctx.is_streaming():
            await yield_as_is(ctx, reply.response)
        words = words_only(reply.response.messages)
        self._transcript = self._transcript.extended(words)
        await self._tell_others(words, ctx)
        if (target := handoff.chosen_target(reply.response.messages, self._tools.value)) is not None:
            handoff.note_handoff(ctx._call, target, self._max_handoffs)
            if target != self.id:
                await ctx.send_message(AgentExecutorRequest([]), target)
            await ctx.add_event(WorkflowEvent("handoff_sent", HandoffSentEvent(self.id, target)))
            return target == self.id
        if self._conversation.owes_turn or await self._is_over():
            return False
        if (nudge := handoff.next_nudge(ctx._call, self._autonomy)) is not None:
            self._hear([nudge], ctx)
        else:
            request = ctx._call.ask(HandoffAgentUserRequest(reply.response), _MESSAGES, ctx._call.stage.new_id())
            ctx._call.write("", _QUESTION, request.id)
        return nudge is not None

    async def _is_over(self) -> bool:
        condition = self._termination_condition
        return condition is not None and bool(await called(condition, list(self._transcript.value)))

    async def on_checkpoint_save(self) -> dict[str, Any]:
        """The agent's conversation, and what all have said."""
        return await super().on_checkpoint_save() | {"transcript": self._transcript}

    async def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back what `on_checkpoint_save` returned."""
        await super().on_checkpoint_restore(state)
        self._transcript = sealed(state["transcript"])


def _tool_name(target: str) -> str:
    """Providers take only short names in ASCII. A digest stands for whatever that loses, so that names stay apart."""
    name = handoff.TOOL_PREFIX + re.sub("[^A-Za-z0-9_-]", "_", target)
    if target.isascii() and len(name) <= _LONGEST_TOOL_NAME:
        return name
    return f"{name[: _LONGEST_TOOL_NAME - 9]}_{digest_of(target)[:8]}"


class HandoffBuilder(OrchestrationBuilder):
    """Each agent either answers the user or calls a tool that passes the conversation to another.

    After an answer the workflow asks for the user's next message, with a `HandoffAgentUserRequest`.

    Args:
        name: The workflow's name, "Handoff" by default.
        participants: As for the method `participants`.
        description: The workflow's description.
        checkpoint_storage: The store for its sessions.
        termination_condition: As for `with_termination_condition`.
        output_from: The agents whose replies are outputs. By default, all of them.
        intermediate_output_from: Those whose replies are intermediate outputs, or "all", or "all_other".
        max_handoffs: A run fails with `WorkflowConvergenceException` if the agents hand off more often than this
            between two messages of the user.
        options: `strict`, `busy_timeout` and `allow_changed_graph`, as for `WorkflowBuilder`.

    Example:
        ```python
        workflow = HandoffBuilder(participants=[triage, billing]).with_start_agent(triage).build()
        ```
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        participants: Sequence[Agent[Any]] | None = None,
        description: str | None = None,
        checkpoint_storage: CheckpointStorage | None = None,
        termination_condition: TerminationCondition | None = None,
        output_from: Outputs = None,
        intermediate_output_from: Intermediates = None,
        max_handoffs: int = handoff.MAX_HANDOFFS,
        **options: Unpack[EngineOptions],
    ) -> None:
        super().__init__(name or "Handoff", checkpoint_storage, output_from, intermediate_output_from, options)
        self._description = description
        self._termination_condition = termination_condition
        self._max_handoffs = check_limit(max_handoffs, "max_handoffs", 1)
        self._participants: dict[str, Agent[Any]] = {}
        self._routes: handoff.Routes = {}
        self._start_id: str | None = None
        self._returns_to_previous = True
        self._autonomy: tuple[list[str], dict[str, str], dict[str, int]] | None = None
        if participants:
            self.participants(participants)

    def participants(self, participants: Sequence[Agent[Any]]) -> Self:
        """Name the agents. Each must have been made with `require_per_service_call_history_persistence=True`.

        Raises:
            ValueError: There are none, two have one name, or the builder has its participants already.
            TypeError: One is not an `agent_framework.Agent`.
        """
        if self._participants:
            raise ValueError("This builder's participants have already been assigned. Name them all at once.")
        if not participants:
            raise ValueError("The list of participants cannot be empty. Give at least one agent.")
        for agent in participants:
            if not isinstance(agent, Agent):
                raise TypeError(f"Participants must be Agent instances, to take handoff tools, and {agent!r} is not.")
        check_names(map(id_of, participants))
        self._participants = {id_of(agent): agent for agent in participants}
        return self

    def add_handoff(self, source: Agent[Any], targets: Sequence[Agent[Any]], *, description: str | None = None) -> Self:
        """Let an agent hand off to these. If this is never called, all may hand off to all.

        Args:
            source: The agent that hands off.
            targets: Those that it may choose.
            description: Tells its model when to choose them. By default, each target's own description.

        Raises:
            ValueError: One of the agents is not a participant.
        """
        source_id = self._known(source, "Source agent", "add_handoff")
        routes = {self._known(target, "Target agent", "add_handoff"): description for target in targets}
        self._routes.setdefault(source_id, {}).update(routes)
        return self

    def with_start_agent(self, agent: Agent[Any]) -> Self:
        """Say who is given the input. Raises ValueError if that is not a participant."""
        self._start_id = self._known(agent, "Start agent", "with_start_agent")
        return self

    def enable_return_to_previous(self, enabled: bool = True) -> Self:
        """Whether the user's answer goes to the agent that spoke last, as by default, or to the start agent."""
        self._returns_to_previous = enabled
        return self

    def with_autonomous_mode(
        self,
        *,
        agents: Sequence[Agent[Any]] | Sequence[str] | None = None,
        prompts: dict[str, str] | None = None,
        turn_limits: dict[str, int] | None = None,
    ) -> Self:
        """Tell an agent that does not hand off to go on, and ask the user only when its limit is reached.

        Args:
            agents: The agents that work alone, or their names. By default, all of them.
            prompts: What each is told, by name.
            turn_limits: How many times in a row each is told so, by name. The default is 50.
        """
        self._autonomy = list(map(member_id, agents or ())), prompts or {}, turn_limits or {}
        return self

    def with_termination_condition(self, termination_condition: TerminationCondition) -> Self:
        """End the run when this function of the conversation holds. It is asked before and after each reply."""
        self._termination_condition = termination_condition
        return self

    def build(self) -> Workflow:
        """Make the workflow.

        Raises:
            ValueError: It has no participants or no start agent, an agent does not keep its history at each call of
                its model, or an option names an agent that is not a participant.
        """
        agents = self._participants
        if not agents:
            raise ValueError("No participants provided. Pass them to the constructor, or call participants().")
        if unfit := [key for key, agent in agents.items() if not agent.require_per_service_call_history_persistence]:
            raise ValueError(
                f"Make {', '.join(unfit)} with require_per_service_call_history_persistence=True. A handoff ends an "
                "agent's turn between two calls of its model, so its history must be written at each."
            )
        if self._start_id is None:
            raise ValueError("Must call with_start_agent(agent), to say who is given the input.")
        alone, prompts, limits = self._autonomy or ([], {}, {})
        for key in (*alone, *prompts, *limits):
            self._known(key, "Autonomous agent", "with_autonomous_mode")
        members = {
            key: HandoffAgentExecutor(
                agents[key],
                [HandoffConfiguration(target=target, description=reason) for target, reason in routes.items()],
                user_response_target_id=None if self._returns_to_previous else self._start_id,
                termination_condition=self._termination_condition,
                autonomous_mode=self._autonomy is not None and key in (alone or agents),
                autonomous_mode_prompt=prompts.get(key),
                autonomous_mode_turn_limit=limits.get(key),
                max_handoffs=self._max_handoffs,
            )
            for key, routes in handoff.complete_routes(self._routes, agents).items()
        }
        team, start, steps = list(members.values()), members[self._start_id], self._max_handoffs + 3
        builder = self._graph(start, team, supersteps=steps, default_outputs=team, description=self._description)
        for member in team:
            others = [other for other in team if other is not member]
            if len(others) > 1:
                builder.add_fan_out_edges(member, others)
            elif others:
                builder.add_edge(member, others[0])
        return builder.build()

    def _known(self, agent: AgentLike | str, role: str, method: str) -> str:
        if not self._participants:
            raise ValueError(f"Call participants(...) before {method}(...), or pass them to the constructor.")
        if (key := member_id(agent)) not in self._participants:
            raise ValueError(f"{role} {key!r} is not in the participants list: {', '.join(self._participants)}.")
        return key
