"""Lets a person review an agent's reply before the workflow goes on."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from twinflow._agents import AgentLike
from twinflow._agents.patterns.team import id_of, users_messages
from twinflow._agents.upstream import AgentResponse, Message
from twinflow._python.agents import AgentExecutor, AgentExecutorRequest, AgentExecutorResponse
from twinflow._python.builder import WorkflowBuilder
from twinflow._python.context import WorkflowContext
from twinflow._python.executor import Executor
from twinflow._python.handlers import handler, response_handler
from twinflow._python.nested import WorkflowExecutor
from twinflow.orchestrations._builder import Member, OrchestrationBuilder, member_id


@dataclass
class AgentRequestInfoResponse:
    """A reviewer's answer. With no `messages` it approves the reply; with some, the agent runs again on them."""

    messages: list[Message]

    @staticmethod
    def from_messages(messages: list[Message]) -> AgentRequestInfoResponse:
        """Have the agent run again on these messages."""
        return AgentRequestInfoResponse(users_messages(messages))

    @staticmethod
    def from_strings(texts: list[str]) -> AgentRequestInfoResponse:
        """Have the agent run again on these texts, each a user's message."""
        return AgentRequestInfoResponse(users_messages(texts))

    @staticmethod
    def approve() -> AgentRequestInfoResponse:
        """Let the reply go on as it is."""
        return AgentRequestInfoResponse([])


class AgentRequestInfoExecutor(Executor):
    """Asks the caller about each reply. It yields one that is approved, and sends any feedback back to the agent."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self._drafts: list[Message] = []
        """The conversation up to the last refused reply. Without it, the next agent would lack the task."""

    @handler
    async def request_info(self, agent_response: AgentExecutorResponse, ctx: WorkflowContext) -> None:
        """Ask, with the reply as the request's data."""
        if self._drafts:
            whole = [*self._drafts, *agent_response.full_conversation]
            agent_response, self._drafts = replace(agent_response, full_conversation=whole), []
        await ctx.request_info(agent_response, AgentRequestInfoResponse)

    @response_handler
    async def handle_request_info_response(
        self,
        original_request: AgentExecutorResponse,
        response: AgentRequestInfoResponse,
        ctx: WorkflowContext[AgentExecutorRequest, AgentExecutorResponse],
    ) -> None:
        """Act on the reviewer's answer."""
        if response.messages:
            self._drafts = original_request.full_conversation
            await ctx.send_message(AgentExecutorRequest(response.messages))
        else:
            await ctx.yield_output(self._approved(original_request))

    def _approved(self, reply: AgentExecutorResponse) -> Any:
        return reply


class _LastReviewer(AgentRequestInfoExecutor):
    """What it approves is the workflow's output, so that has the type that an agent's would have."""

    @response_handler
    async def handle_request_info_response(  # type: ignore[override]
        self,
        original_request: AgentExecutorResponse,
        response: AgentRequestInfoResponse,
        ctx: WorkflowContext[AgentExecutorRequest, AgentResponse[Any]],
    ) -> None:
        await super().handle_request_info_response(original_request, response, ctx)  # type: ignore[arg-type]

    def _approved(self, reply: AgentExecutorResponse) -> Any:
        return reply.agent_response


class AgentApprovalExecutor(WorkflowExecutor):
    """An agent and its reviewer, as a sub-workflow with the agent's id. `with_request_info` makes these.

    Args:
        agent: The agent.
        context_mode: As for `AgentExecutor`.
        allow_direct_output: Yield the approved `AgentResponse`, and send nothing on.
        ensure_trailing_user_turn: As for `AgentExecutor`.
        configure: Called with the sub-workflow's builder.
    """

    def __init__(
        self,
        agent: AgentLike,
        context_mode: Literal["full", "last_agent", "custom"] | None = None,
        *,
        allow_direct_output: bool = False,
        ensure_trailing_user_turn: bool = False,
        configure: Callable[[WorkflowBuilder], object] = lambda builder: None,
    ) -> None:
        speaker = AgentExecutor(agent, context_mode=context_mode, ensure_trailing_user_turn=ensure_trailing_user_turn)
        reviewer = (_LastReviewer if allow_direct_output else AgentRequestInfoExecutor)("agent_request_info_executor")
        builder = WorkflowBuilder(start_executor=speaker, output_from=[reviewer])
        configure(builder.add_edge(speaker, reviewer).add_edge(reviewer, speaker))
        super().__init__(builder.build(), id_of(agent), allow_direct_output, propagate_request=True)
        self.description = speaker.description


class ReviewableBuilder(OrchestrationBuilder):
    _reviewed: set[str] | None = None
    """An empty set stands for all the agents."""

    def with_request_info(self, *, agents: Sequence[str | AgentLike] | None = None) -> Self:
        """Pause after an agent's reply, with a request whose data is its `AgentExecutorResponse`.

        Answer with an `AgentRequestInfoResponse`.

        Args:
            agents: The agents to review, or their names. By default, all of them.
        """
        self._reviewed = set(map(member_id, agents or ()))
        return self

    def _executors(self, members: Sequence[Member], *, last_is_output: bool = False, **hosting: Any) -> list[Executor]:
        agents = [id_of(member) for member in members if not isinstance(member, Executor)]
        if strangers := sorted((self._reviewed or set()).difference(agents)):
            raise ValueError(f"with_request_info was given {strangers}, which are not agent participants: {agents}.")
        reviewed = () if self._reviewed is None else self._reviewed or agents

        def executor_for(member: Member) -> Executor:
            if isinstance(member, Executor):
                return member
            if id_of(member) not in reviewed:
                return AgentExecutor(member, **hosting)
            is_output = last_is_output and member is members[-1]
            return AgentApprovalExecutor(member, allow_direct_output=is_output, configure=self._trace, **hosting)

        return list(map(executor_for, members))
