"""What the five builders share, and the executor that a group chat and a Magentic team have at their centre."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

from twinflow._agents import AgentLike, is_agent
from twinflow._agents.patterns.group_chat import Chat
from twinflow._agents.patterns.team import check_names, id_of
from twinflow._agents.sealed import Sealed, unsealed
from twinflow._agents.transcript import as_messages
from twinflow._agents.upstream import Message
from twinflow._core.graph import BUSY_TIMEOUT
from twinflow._core.policy import Retry
from twinflow._telemetry.dotnet_ids import dotnet_id
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._agents import AIAgentHostExecutor, AIAgentHostOptions, bind_host
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._builder import WorkflowBuilder
from twinflow.dotnet._chat import is_callers_last_token
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import MessageHandler, SendsMessage, YieldsOutput
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import WorkflowWarningEvent
from twinflow.dotnet._executor import Executor
from twinflow.dotnet._turn_token import TurnToken
from twinflow.dotnet._workflow import Workflow

Agents = AgentLike | Iterable[AgentLike]


def agents_in(given: Iterable[Agents]) -> list[AgentLike]:
    """Takes agents, or lists of them, as C#'s `params` does."""
    agents = [each for item in given for each in (item if isinstance(item, Iterable) else [item])]
    for agent in agents:
        if not is_agent(agent):
            raise TypeError(f"Expected an agent, but got {agent!r}.")
    return agents


class OrchestrationBuilder:
    def __init__(self) -> None:
        self._agents: dict[str, AgentLike] = {}
        self._shown: dict[str, bool] = {}
        """The agents whose replies the caller asked for, each with whether they are intermediate."""
        self._settings: list[Callable[[WorkflowBuilder], object]] = []

    def WithName(self, name: str | None) -> Self:
        """Name the workflow."""
        return self if name is None else self._set(lambda builder: builder.WithName(name))

    def WithDescription(self, description: str) -> Self:
        """Describe the workflow."""
        return self._set(lambda builder: builder.WithDescription(description))

    def WithOutputFrom(self, *agents: Agents) -> Self:
        """Raise an `AgentResponseEvent` for each reply of these agents. The turn's own output still comes."""
        self._shown |= dict.fromkeys(map(id_of, agents_in(agents)), False)
        return self

    def WithIntermediateOutputFrom(self, *agents: Agents) -> Self:
        """As `WithOutputFrom`, with the events tagged as intermediate."""
        self._shown |= dict.fromkeys(map(id_of, agents_in(agents)), True)
        return self

    def WithOpenTelemetry(self, *arguments: Any, **settings: Any) -> Self:
        """Trace this workflow. The arguments are those of `WorkflowBuilder.WithOpenTelemetry`."""
        return self._set(lambda builder: builder.WithOpenTelemetry(*arguments, **settings))

    def WithPolicy(self, *executors: AgentLike | str, timeout: float | None = None, retry: Retry | None = None) -> Self:
        """Limit how long turns may take, and have failed ones tried again, as `WorkflowBuilder.WithPolicy` does.

        Args:
            executors: Agents, or the ids of any of the workflow's executors. With none, it holds for all.
            timeout: Seconds for one attempt.
            retry: How to try again.
        """
        ids = [each if isinstance(each, str) else id_of(each) for each in executors]
        return self._set(lambda builder: builder.WithPolicy(*ids, timeout=timeout, retry=retry))

    def Build(
        self, *, strict: bool = False, busyTimeout: float = BUSY_TIMEOUT, allowChangedGraph: bool = False
    ) -> Workflow:
        """Make the workflow. The arguments are those of `WorkflowBuilder.Build`.

        Raises:
            ValueError: A sequential, concurrent or group chat workflow has no agents, or a limit is negative.
            InvalidOperationException: A Magentic team has no members, or an output is not a participant.
        """
        for stranger in self._shown.keys() - self._agents.keys():
            raise InvalidOperationException(f"The output {stranger!r} is not a participant: {', '.join(self._agents)}.")
        if not self._agents:
            self._refuse_empty()
        builder = self._wire()
        for key in self._agents:
            (builder.WithIntermediateOutputFrom if self._shown.get(key, True) else builder.WithOutputFrom)(key)
        for apply in self._settings:
            apply(builder)
        return builder.Build(strict=strict, busyTimeout=busyTimeout, allowChangedGraph=allowChangedGraph)

    def _refuse_empty(self) -> NoReturn:
        raise ValueError(f"A {type(self).__name__} needs at least one agent.")

    def _wire(self) -> WorkflowBuilder:
        """The graph, with its final output."""
        raise NotImplementedError

    def _set(self, setting: Callable[[WorkflowBuilder], object]) -> Self:
        self._settings.append(setting)
        return self

    def _add(self, given: Iterable[Agents], *, may_repeat: bool = True) -> list[str]:
        agents = agents_in(given)
        for agent in agents:
            key = id_of(agent)
            if key in self._agents and not (may_repeat and self._agents[key] is agent):
                check_names([key, key])
            self._agents[key] = agent
        return list(map(id_of, agents))

    def _host(self, key: str, host: Callable[..., AIAgentHostExecutor], **options: bool) -> ExecutorBinding:
        agent, chosen, is_shown = self._agents[key], AIAgentHostOptions(**options), key in self._shown
        return bind_host(lambda: host(key, agent, chosen, is_shown), agent, dotnet_id(agent.name, agent.id))

    def _spokes(self) -> list[ExecutorBinding]:
        return [self._host(key, _Listener, ForwardIncomingMessages=False) for key in self._agents]


class TeamBuilder(OrchestrationBuilder):
    """For the patterns whose members have no fixed order."""

    def AddParticipants(self, *agents: Agents) -> Self:
        """Add these agents. Raises ValueError if two different ones have one name."""
        self._add(agents)
        return self


@clr_name(f"{FRAMEWORK}.Specialized.AIAgentHostExecutor")
class _Listener(AIAgentHostExecutor):
    _expects_token = False


@SendsMessage(Message, list[Message], TurnToken)
@YieldsOutput(list[Message])
class Hub(Executor):
    """Tells the user's messages from its members' replies, and starts a turn or goes on with one at each token."""

    _twinflow_waits_for_rest = True

    def __init__(self, id: str, members: Iterable[str]) -> None:
        super().__init__(id)
        self._members = tuple(members)
        self._chat = Chat()
        self._input: list[Message] = []
        self._emit_events: bool | None = None
        self._is_owed_turn = False
        """The user sent a token while a request was pending, so a new turn follows the one in progress."""

    async def _start(self, messages: list[Message], context: IWorkflowContext) -> None:
        raise NotImplementedError

    def _note_reply(self, messages: list[Message]) -> None:
        raise NotImplementedError

    async def _go_on(self, context: IWorkflowContext) -> None:
        raise NotImplementedError

    @MessageHandler
    async def _on_messages(self, given: str | Message | list[Message], context: IWorkflowContext) -> None:
        messages, source = as_messages(given), context._call.message.source
        if source in self._members:
            self._note_reply(messages)
            self._chat.add_news(messages, source)
        else:
            self._input = [*self._input, *messages]

    @MessageHandler
    async def _on_token(self, token: TurnToken, context: IWorkflowContext) -> None:
        if context._call.message.source in self._members:
            await self._go_on(context)
            return
        if not is_callers_last_token(context._call):
            return
        self._emit_events, self._is_owed_turn = token.EmitEvents, True
        if not context._call.stage.pending:
            await self._start_owed_turn(context)

    async def _start_owed_turn(self, context: IWorkflowContext) -> None:
        if self._is_owed_turn:
            messages, self._input, self._is_owed_turn = self._input, [], False
            self._chat.begin_turn()
            await self._start(messages, context)

    async def _end(self, output: list[Message], context: IWorkflowContext) -> None:
        await context.YieldOutputAsync(output)
        await self._start_owed_turn(context)

    async def _call_on(self, speaker: str, context: IWorkflowContext) -> None:
        await context.SendMessageAsync(TurnToken(emitEvents=self._emit_events), speaker)

    async def _warn(self, text: str, context: IWorkflowContext) -> None:
        context.Logger.warning("orchestration.warning", detail=text)
        await context.AddEventAsync(WorkflowWarningEvent(text))

    async def OnCheckpointingAsync(self, context: IWorkflowContext) -> None:
        state = [self._chat.dump(), self._input, self._emit_events, self._is_owed_turn]
        await context.QueueStateUpdateAsync("Hub", Sealed(state))

    async def OnCheckpointRestoredAsync(self, context: IWorkflowContext) -> None:
        chat, self._input, self._emit_events, self._is_owed_turn = unsealed(await context.ReadStateAsync("Hub"))
        self._chat.load(chat)
