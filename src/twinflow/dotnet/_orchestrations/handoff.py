"""Agents that pass a conversation among themselves. It is kept in state that they share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from enum import Enum
from functools import partial
from typing import Any, ClassVar, Self

from attrs import evolve, frozen

from twinflow._agents import AgentLike
from twinflow._agents.conversation import Reply
from twinflow._agents.patterns import handoff, prompts
from twinflow._agents.patterns.team import called, check_limit, id_of
from twinflow._agents.sealed import Sealed, sealed
from twinflow._agents.transcript import after_resent
from twinflow._agents.upstream import Message
from twinflow._core.call import Call
from twinflow._core.validation import check_callable
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._agents import AIAgentHostExecutor, AIAgentHostOptions
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._builder import SwitchBuilder, WorkflowBuilder
from twinflow.dotnet._chat import ChatProtocolExecutor, ChatProtocolExecutorOptions, is_callers_last_token
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import MessageHandler, SendsMessage, YieldsOutput
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._executor import Executor
from twinflow.dotnet._orchestrations.builder import Agents, TeamBuilder, agents_in

_SCOPE = "twinflow.handoff"
"""The scope of the state that the agents of one handoff workflow share."""
_PARAMETERS = {"reasonForHandoff": {"type": "string", "description": "Why this colleague should take over"}}

Condition = Callable[[list[Message]], bool | Awaitable[bool]]


class HandoffToolCallFilteringBehavior(Enum):
    """Which of the others' tool calls and results an agent is not shown. C#'s `None` is `None_`."""

    None_ = "none"
    HandoffOnly = "handoff_only"
    All = "all"


@clr_name(f"{FRAMEWORK}.Specialized.HandoffState")
@frozen
class HandoffState:
    """Whose turn it is. With no target, the last agent has answered."""

    target: str | None
    emit_events: bool | None
    ended_at: int | None = None
    """The conversation's length when the turn ended, if the next has begun already."""


def _conversation(call: Call) -> Sealed[list[Message]]:
    return sealed(call.read(_SCOPE, "conversation") or [])


def _append(call: Call, messages: Iterable[Message]) -> None:
    call.write(_SCOPE, "conversation", _conversation(call).extended(messages))


def _hear_user(call: Call, messages: Iterable[Message]) -> None:
    _append(call, messages)
    handoff.note_user(call)
    if call.read(_SCOPE, "waiting") is not None:
        call.delete(_SCOPE, "waiting")


@clr_name(f"{FRAMEWORK}.Specialized.HandoffStartExecutor")
@SendsMessage(HandoffState)
class HandoffStartExecutor(ChatProtocolExecutor):
    _chat_options = ChatProtocolExecutorOptions(StringMessageChatRole="user", AutoSendTurnToken=False)
    _twinflow_waits_for_rest = True

    async def TakeTurnAsync(self, messages: list[Message], context: IWorkflowContext, emitEvents: bool | None) -> None:
        call = context._call
        waiting = sealed(call.read(_SCOPE, "waiting") or []).value
        messages = [*waiting, *after_resent(messages, [*_conversation(call).value, *waiting])]
        # A second turn beside a paused one would split the conversation in two.
        if call.stage.pending or not is_callers_last_token(call):
            call.write(_SCOPE, "waiting", Sealed(messages))
            return
        _hear_user(call, messages)
        await context.SendMessageAsync(HandoffState(call.read(_SCOPE, "last_speaker"), emitEvents))


@frozen
class _Rules:
    tools: dict[str, handoff.HandoffTool]
    hidden_tools: frozenset[str] | None
    """None hides all."""
    max_handoffs: int


@clr_name(f"{FRAMEWORK}.Specialized.HandoffAgentExecutor")
@SendsMessage(HandoffState)
class HandoffAgentExecutor(AIAgentHostExecutor):
    def __init__(
        self, equipped: AgentLike, rules: _Rules, id: str, _: AgentLike, options: AIAgentHostOptions, is_shown: bool
    ) -> None:
        super().__init__(id, equipped, options, is_shown)
        self._rules = rules

    @MessageHandler
    async def _take_over(self, state: HandoffState, context: IWorkflowContext) -> None:
        call, seen = context._call, await context.ReadStateAsync("Seen", default=0)
        messages = _conversation(call).value
        await context.QueueStateUpdateAsync("Seen", len(messages))
        # Its own last reply is among these, and its conversation knows it.
        news = handoff.without_calls(messages[seen:], self._rules.hidden_tools)
        self._conversation.hear(news, call, self._as_heard)
        self._emit_events = state.emit_events
        await self._pass_on(await self._conversation.respond(call, self._on_update(context), {}), context)

    async def _send_on(self, reply: Reply, context: IWorkflowContext) -> None:
        call, said = context._call, reply.response.messages
        _append(call, said)
        call.write(_SCOPE, "last_speaker", self.Id)
        if (target := handoff.chosen_target(said, self._rules.tools)) is not None:
            handoff.note_handoff(call, target, self._rules.max_handoffs)
        elif waiting := sealed(call.read(_SCOPE, "waiting") or []).value:
            # No edge leads back to the start, so this agent takes what came during the pause.
            await context.SendMessageAsync(HandoffState(None, self._emit_events, len(_conversation(call).value)))
            _hear_user(call, waiting)
            return await self._take_over(HandoffState(self.Id, self._emit_events), context)
        return await context.SendMessageAsync(HandoffState(target, self._emit_events))


@clr_name(f"{FRAMEWORK}.Specialized.HandoffEndExecutor")
@SendsMessage(HandoffState)
@YieldsOutput(list[Message])
class HandoffEndExecutor(Executor):
    def __init__(self, autonomy: dict[str, handoff.Autonomy], is_over: Condition | None) -> None:
        super().__init__("HandoffEnd")
        self._autonomy, self._is_over = autonomy, is_over

    @MessageHandler
    async def _end_or_go_on(self, state: HandoffState, context: IWorkflowContext) -> None:
        call = context._call
        messages, speaker = list(_conversation(call).value), call.read(_SCOPE, "last_speaker")
        if state.ended_at is not None:
            await context.YieldOutputAsync(messages[: state.ended_at])
            return
        is_over = self._is_over is not None and await called(self._is_over, messages)
        if is_over or (nudge := handoff.next_nudge(call, self._autonomy.get(speaker))) is None:
            await context.YieldOutputAsync(messages)
        else:
            _append(call, [nudge])
            await context.SendMessageAsync(evolve(state, target=speaker))


class HandoffWorkflowBuilder(TeamBuilder):
    """Each agent either answers, which ends the turn, or calls a tool that passes the conversation to another.

    The output is the conversation of all turns. If no handoff is declared, all may hand off to all.

    Args:
        initialAgent: The agent that is given each message of the user.
    """

    FunctionPrefix: ClassVar[str] = handoff.TOOL_PREFIX
    """An agent's handoff tools are named with this and a number, from 1."""

    def __init__(self, initialAgent: AgentLike) -> None:
        super().__init__()
        [self._first] = self._add([initialAgent])
        self.HandoffInstructions: str | None = prompts.HANDOFF_INSTRUCTIONS
        self._routes: handoff.Routes = {}
        self._returns_to_previous = False
        self._events: dict[str, bool] = {}
        self._filtering = HandoffToolCallFilteringBehavior.HandoffOnly
        self._is_over: Condition | None = None
        self._autonomy: Callable[[], dict[str, handoff.Autonomy]] = dict
        self._max_handoffs = handoff.MAX_HANDOFFS

    def WithHandoff(self, source: AgentLike, target: AgentLike, handoffReason: str | None = None) -> Self:
        """Let one agent hand off to another, which adds both.

        Args:
            source: The agent that hands off.
            target: The agent that takes over.
            handoffReason: Tells the model when to choose it. By default, the target's description.

        Raises:
            InvalidOperationException: That handoff has been declared already.
        """
        source_id, target_id = self._add([source, target])
        if target_id in self._routes.setdefault(source_id, {}):
            raise InvalidOperationException(f"The handoff from {source_id!r} to {target_id!r} is declared twice.")
        self._routes[source_id][target_id] = handoffReason
        return self

    def WithHandoffs(self, sources: Agents, targets: Agents, handoffReason: str | None = None) -> Self:
        """As `WithHandoff`, from one agent to several, or from several to one."""
        chosen = agents_in([targets])
        for source in agents_in([sources]):
            for target in chosen:
                self.WithHandoff(source, target, handoffReason)
        return self

    def WithHandoffInstructions(self, instructions: str | None) -> Self:
        """Replace the text that follows the instructions of an agent that can hand off. None restores the default."""
        self.HandoffInstructions = prompts.HANDOFF_INSTRUCTIONS if instructions is None else instructions
        return self

    def EnableReturnToPrevious(self) -> Self:
        """Give the user's next message to the agent that spoke last, and not to the first."""
        self._returns_to_previous = True
        return self

    def EmitAgentResponseEvents(self, emit: bool = True) -> Self:
        """Raise an `AgentResponseEvent` for each reply."""
        self._events["EmitAgentResponseEvents"] = emit
        return self

    def EmitAgentResponseUpdateEvents(self, emit: bool = True) -> Self:
        """Stream the replies, unless the turn token says otherwise."""
        self._events["EmitAgentUpdateEvents"] = emit
        return self

    def WithToolCallFilteringBehavior(self, behavior: HandoffToolCallFilteringBehavior) -> Self:
        """Choose which of the others' tool calls an agent is not shown. By default, only their handoffs."""
        self._filtering = HandoffToolCallFilteringBehavior(behavior)
        return self

    def WithTerminationCondition(self, terminationCondition: Condition) -> Self:
        """End autonomous mode when this function of the conversation holds, after a reply with no handoff."""
        self._is_over = check_callable(terminationCondition, "A termination condition")
        return self

    def WithMaxHandoffs(self, maxHandoffs: int) -> Self:
        """Fail a turn in which the agents hand off more often than this. The default is 100."""
        self._max_handoffs = check_limit(maxHandoffs, "maxHandoffs", 1)
        return self

    def WithAutonomousMode(
        self,
        turnLimit: int | None = None,
        continuationPrompt: str | None = None,
        agents: Iterable[AgentLike] | None = None,
        agentTurnLimits: Mapping[Any, int] | None = None,
        agentContinuationPrompts: Mapping[Any, str] | None = None,
    ) -> Self:
        """Tell an agent that does not hand off to go on, and end the turn only when its limit is reached.

        Args:
            turnLimit: How many times in a row it is told so, 50 by default.
            continuationPrompt: What it is told.
            agents: The agents that work alone. By default, all of them.
            agentTurnLimits: A limit for some agents, by agent or by name.
            agentContinuationPrompts: A prompt for some agents, likewise.
        """
        alone = None if agents is None else list(map(id_of, agents_in([agents])))
        limits, texts = _by_name(agentTurnLimits), _by_name(agentContinuationPrompts)

        def autonomy() -> dict[str, handoff.Autonomy]:
            for stranger in {*(alone or ()), *limits, *texts} - self._agents.keys():
                raise InvalidOperationException(f"WithAutonomousMode names {stranger!r}, which is not a participant.")
            return {
                key: handoff.Autonomy(texts.get(key, continuationPrompt), limits.get(key, turnLimit))
                for key in (self._agents if alone is None else alone)
            }

        self._autonomy = autonomy
        return self

    def _wire(self) -> WorkflowBuilder:
        routes, autonomy = handoff.complete_routes(self._routes, self._agents), self._autonomy()
        hosts = {key: self._host_for(key, targets) for key, targets in routes.items()}
        start, end = HandoffStartExecutor("HandoffStart"), HandoffEndExecutor(autonomy, self._is_over)
        builder = WorkflowBuilder(start)

        def route(targets: Iterable[str], default: Executor | ExecutorBinding | None, switch: SwitchBuilder) -> None:
            for key in targets:
                switch.AddCase(partial(_is_for, key), hosts[key], messageType=HandoffState)
            if default is not None:
                switch.WithDefault(default)

        if self._returns_to_previous:
            builder.AddSwitch(start, partial(route, [key for key in hosts if key != self._first], hosts[self._first]))
        else:
            builder.AddEdge(start, hosts[self._first])
        for key, targets in routes.items():
            builder.AddSwitch(hosts[key], partial(route, targets, end))
        if autonomy:
            builder.AddSwitch(end, partial(route, hosts, None))
        return builder.WithOutputFrom(end)

    def _host_for(self, key: str, targets: dict[str, str | None]) -> ExecutorBinding:
        names = [f"{handoff.TOOL_PREFIX}{number}" for number in range(1, len(self._agents) + 1)]
        tools = [handoff.HandoffTool(n, *route, _PARAMETERS) for n, route in zip(names, targets.items(), strict=False)]
        agent = self._agents[key]
        if tools:
            own = getattr(agent, "default_options", {}).get("instructions")
            instructions = "\n".join(filter(None, [own, self.HandoffInstructions])) or None
            agent = handoff.with_tools(agent, tools, first=True, instructions=instructions)
        hidden = {"none": frozenset[str](), "handoff_only": frozenset(names), "all": None}[self._filtering.value]
        rules = _Rules({tool.name: tool for tool in tools}, hidden, self._max_handoffs)
        return self._host(key, partial(HandoffAgentExecutor, agent, rules), **self._events)


def _is_for(key: str, state: HandoffState | None) -> bool:
    return state is not None and state.target == key


def _by_name(settings: Mapping[Any, Any] | None) -> dict[str, Any]:
    return {key if isinstance(key, str) else id_of(key): value for key, value in (settings or {}).items()}
