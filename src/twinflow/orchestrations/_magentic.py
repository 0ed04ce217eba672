"""A team led by a manager that plans, checks progress and plans again."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, Self, Unpack

from twinflow._agents import AgentLike
from twinflow._agents.patterns.ledgers import MagenticProgressLedger, MagenticTaskLedger
from twinflow._agents.patterns.magentic import Loop, Task
from twinflow._agents.patterns.manager import MAGENTIC_MANAGER_NAME, MagenticManagerBase, StandardMagenticManager
from twinflow._agents.patterns.team import users_messages
from twinflow._agents.transcript import without_history
from twinflow._agents.upstream import Message
from twinflow._python.agents import AgentExecutor
from twinflow._python.context import WorkflowContext
from twinflow._python.events import WorkflowEvent
from twinflow._python.executor import Executor
from twinflow._python.handlers import handler, response_handler
from twinflow._python.workflow import Workflow
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.checkpoints import CheckpointStorage, register_checkpoint_type
from twinflow.orchestrations._builder import (
    EngineOptions,
    Intermediates,
    Member,
    OrchestrationBuilder,
    Outputs,
    checked_members,
)
from twinflow.orchestrations._hub import BaseGroupChatOrchestrator, HubContext, ParticipantRegistry, Reply, build_star

# Upstream exports these labels for kinds of message, for programs to use. It sets none of them itself.
ORCH_MSG_KIND_USER_TASK = "user_task"
"""A label for a message that holds the user's task. It is for your own use."""
ORCH_MSG_KIND_TASK_LEDGER = "task_ledger"
"""A label for a message that holds the facts and the plan. It is for your own use."""
ORCH_MSG_KIND_INSTRUCTION = "instruction"
"""A label for a message that holds an instruction to a member. It is for your own use."""
ORCH_MSG_KIND_NOTICE = "notice"
"""A label for a message that holds a notice. It is for your own use."""


@dataclass
class MagenticResetSignal:
    """The team is starting again. A participant that has a handler for this should forget the conversation."""


class MagenticOrchestratorEventType(str, Enum):  # noqa: UP042 (upstream's members print with their class's name)
    """What a `MagenticOrchestratorEvent` reports."""

    PLAN_CREATED = "plan_created"
    REPLANNED = "replanned"
    PROGRESS_LEDGER_UPDATED = "progress_ledger_updated"


@register_checkpoint_type  # On Temporal, events cross the wire.
@dataclass
class MagenticOrchestratorEvent:
    """The data of a `magentic_orchestrator` event. Its `content` is the plan, or the progress ledger."""

    event_type: MagenticOrchestratorEventType
    content: Message | MagenticProgressLedger


@dataclass
class MagenticPlanReviewResponse:
    """A reviewer's answer. With no messages in `review`, it approves the plan."""

    review: list[Message]

    @staticmethod
    def approve() -> MagenticPlanReviewResponse:
        """Let the team follow the plan."""
        return MagenticPlanReviewResponse([])

    @staticmethod
    def revise(feedback: str | list[str] | Message | list[Message]) -> MagenticPlanReviewResponse:
        """Have the manager plan again with this feedback, and ask again."""
        return MagenticPlanReviewResponse(users_messages(feedback))


@dataclass
class MagenticPlanReviewRequest:
    """Asks a person to review a plan.

    Attributes:
        plan: The task, the team, the facts and the plan, in one message.
        current_progress: The last progress ledger, if there has been one.
        is_stalled: Whether the plan follows a reset.
    """

    plan: Message
    current_progress: MagenticProgressLedger | None
    is_stalled: bool

    def approve(self) -> MagenticPlanReviewResponse:
        """The answer that lets the team follow the plan."""
        return MagenticPlanReviewResponse.approve()

    def revise(self, feedback: str | list[str] | Message | list[Message]) -> MagenticPlanReviewResponse:
        """The answer that has the manager plan again with this feedback."""
        return MagenticPlanReviewResponse.revise(feedback)


@clr_name(f"{FRAMEWORK}.Specialized.AIAgentHostExecutor")
class MagenticAgentExecutor(AgentExecutor):
    """An agent of a Magentic team."""

    _twinflow_keeps_input = True

    def __init__(self, agent: AgentLike) -> None:
        super().__init__(agent)

    @handler
    async def handle_magentic_reset(self, signal: MagenticResetSignal, ctx: WorkflowContext) -> None:
        """Forget the conversation."""
        self._conversation.reset()


@clr_name(f"{FRAMEWORK}.Specialized.Magentic.MagenticOrchestrator")
class MagenticOrchestrator(BaseGroupChatOrchestrator):
    """Carries out a manager's decisions.

    Args:
        manager: The manager. Each session works on its own copy.
        participant_registry: The members.
        require_plan_signoff: Ask for a review of each plan.
    """

    MANAGER_NAME: ClassVar[str] = "magentic_orchestrator"
    _twinflow_keeps_input = True

    def __init__(
        self,
        manager: MagenticManagerBase,
        participant_registry: ParticipantRegistry,
        *,
        require_plan_signoff: bool = False,
    ) -> None:
        if not isinstance(manager, MagenticManagerBase):
            raise TypeError(f"A manager is a MagenticManagerBase, not {manager!r}. For an agent, use manager_agent.")
        super().__init__(self.MANAGER_NAME, participant_registry, max_rounds=manager.max_round_count)
        self._manager = manager
        self._require_plan_signoff = require_plan_signoff
        self._task: Task | None = None

    def _own_task(self) -> Task:
        self._task = self._task or Task(self._manager)
        return self._task

    async def _handle_messages(self, messages: list[Message], ctx: HubContext) -> None:
        if self._task is not None:
            messages = without_history(messages)
        if self._own_task().earlier:  # A front end sends its earlier tasks and answers again.
            answers = [place for place, message in enumerate(messages) if message.role != "user"]
            messages = messages[max(answers, default=-1) + 1 :]
        if len(messages) > 1:
            raise ValueError(f"Magentic takes a single task message, but was given {len(messages)}. Join them in one.")
        await _Loop(self, ctx).start(messages)

    async def _handle_response(self, response: Reply, ctx: HubContext) -> None:
        messages = self._process_participant_response(response)
        self._own_task().add(*messages)
        self._chat.add_news(messages, ctx.get_source_executor_id())
        await self._share_news(ctx)
        await _Loop(self, ctx).run_rounds()

    @response_handler
    async def handle_plan_review_response(
        self, original_request: MagenticPlanReviewRequest, response: MagenticPlanReviewResponse, ctx: HubContext
    ) -> None:
        """Follow the plan, or plan again."""
        await _Loop(self, ctx).take_review(response.review, original_request.is_stalled)
        await self._start_next_turns(ctx)

    async def on_checkpoint_save(self) -> dict[str, Any]:
        """The task, and the manager's state."""
        return await super().on_checkpoint_save() | ({} if self._task is None else self._task.dump())

    async def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back what `on_checkpoint_save` returned."""
        await super().on_checkpoint_restore(state)
        self._task = None
        if "manager_state" in state:
            self._own_task().load(state)


class _Loop(Loop):
    author = MAGENTIC_MANAGER_NAME
    keeps_planning = False
    least_rounds = 1

    def __init__(self, hub: MagenticOrchestrator, ctx: WorkflowContext[Any, Any]) -> None:
        super().__init__(hub._own_task(), hub._participant_registry.participants, hub._require_plan_signoff)
        self._hub, self._ctx = hub, ctx

    async def _report(self, kind: MagenticOrchestratorEventType, content: Message | MagenticProgressLedger) -> None:
        data = MagenticOrchestratorEvent(kind, content)
        await self._ctx.add_event(WorkflowEvent("magentic_orchestrator", data, executor_id=self._hub.id))

    async def show_plan(self, plan: Message, is_first: bool) -> None:
        kinds = MagenticOrchestratorEventType
        await self._report(kinds.PLAN_CREATED if is_first else kinds.REPLANNED, plan)

    async def show_ledger(self, ledger: MagenticProgressLedger) -> None:
        await self._report(MagenticOrchestratorEventType.PROGRESS_LEDGER_UPDATED, ledger)

    async def ask_review(self, plan: Message, ledger: MagenticProgressLedger | None, is_stalled: bool) -> None:
        await self._ctx.request_info(MagenticPlanReviewRequest(plan, ledger, is_stalled), MagenticPlanReviewResponse)

    async def instruct(self, speaker: str, instruction: str) -> None:
        self._hub._round_index = self._task.rounds
        await self._hub._send_request_to_participant(speaker, self._ctx, additional_instruction=instruction)

    async def reset_members(self) -> None:
        signal = MagenticResetSignal()
        if any(member.can_handle(signal) for member in self._hub._participant_registry._members.values()):
            await self._ctx.send_message(signal)

    async def warn(self, text: str) -> None:
        self._ctx.logger.warning("magentic.warning", detail=text)
        await self._ctx.add_event(WorkflowEvent.warning(text))

    async def output(self, answer: Message) -> None:
        await self._hub._yield_completion(self._ctx, answer)


class MagenticBuilder(OrchestrationBuilder):
    """A manager plans a task, and in each round judges the progress and instructs one member. Its answer is the output.

    Give exactly one of `manager_agent`, `manager_agent_factory`, `manager` and `manager_factory`. The ledger, the
    prompts and the limits are arguments of the `StandardMagenticManager` that the first two make; the last two
    ignore them, with a warning in the log.

    Args:
        participants: Named agents, and executors that answer a `GroupChatRequestMessage`.
        manager: A manager of your own.
        manager_factory: A function that makes one. Each `build` calls it once.
        manager_agent: The agent for the standard manager to ask.
        manager_agent_factory: A function that makes that agent. Each `build` calls it once.
        name: The workflow's name, "Magentic" by default.
        enable_plan_review: As for `with_plan_review`.
        checkpoint_storage: The store for its sessions.
        output_from: The participants whose replies are outputs too, or "all".
        intermediate_output_from: Those whose replies are intermediate outputs, or "all", or "all_other".
        options: `strict`, `busy_timeout` and `allow_changed_graph`, as for `WorkflowBuilder`.

    Raises:
        ValueError: There are no participants, two have one name, or there is more than one manager.

    Example:
        ```python
        workflow = MagenticBuilder(participants=[researcher, coder], manager_agent=lead, max_round_count=10).build()
        ```
    """

    def __init__(
        self,
        *,
        participants: Sequence[Member],
        manager: MagenticManagerBase | None = None,
        manager_factory: Callable[[], MagenticManagerBase] | None = None,
        manager_agent: AgentLike | None = None,
        manager_agent_factory: Callable[[], AgentLike] | None = None,
        task_ledger: MagenticTaskLedger | None = None,
        task_ledger_facts_prompt: str | None = None,
        task_ledger_plan_prompt: str | None = None,
        task_ledger_full_prompt: str | None = None,
        task_ledger_facts_update_prompt: str | None = None,
        task_ledger_plan_update_prompt: str | None = None,
        progress_ledger_prompt: str | None = None,
        final_answer_prompt: str | None = None,
        max_stall_count: int | None = None,
        max_reset_count: int | None = None,
        max_round_count: int | None = None,
        name: str | None = None,
        enable_plan_review: bool = False,
        checkpoint_storage: CheckpointStorage | None = None,
        output_from: Outputs = None,
        intermediate_output_from: Intermediates = None,
        **options: Unpack[EngineOptions],
    ) -> None:
        super().__init__(name or "Magentic", checkpoint_storage, output_from, intermediate_output_from, options)
        self._participants = checked_members(participants, by_name=True)
        self._enable_plan_review = enable_plan_review
        settings = {
            "task_ledger": task_ledger,
            "task_ledger_facts_prompt": task_ledger_facts_prompt,
            "task_ledger_plan_prompt": task_ledger_plan_prompt,
            "task_ledger_full_prompt": task_ledger_full_prompt,
            "task_ledger_facts_update_prompt": task_ledger_facts_update_prompt,
            "task_ledger_plan_update_prompt": task_ledger_plan_update_prompt,
            "progress_ledger_prompt": progress_ledger_prompt,
            "final_answer_prompt": final_answer_prompt,
            "max_stall_count": max_stall_count,
            "max_reset_count": max_reset_count,
            "max_round_count": max_round_count,
        }
        self._settings: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
        if sum(given is not None for given in (manager, manager_factory, manager_agent, manager_agent_factory)) > 1:
            raise ValueError("Exactly one of manager, manager_agent and their two factories leads a team.")
        self._new_manager = manager_factory if manager is None else lambda: manager
        self._new_agent = manager_agent_factory if manager_agent is None else lambda: manager_agent
        if self._new_manager is not None and self._settings:
            logging.getLogger("twinflow").warning(
                "Custom manager provided, so %s will be ignored. Give them to the manager.", ", ".join(self._settings)
            )

    def with_plan_review(self, enable: bool = True) -> Self:
        """Pause before each plan is followed, with a `MagenticPlanReviewRequest`."""
        self._enable_plan_review = enable
        return self

    def build(self) -> Workflow:
        """Make the workflow. Raises ValueError if it has no manager, or an option names a stranger."""
        if self._new_manager is not None:
            manager = self._new_manager()
        elif self._new_agent is not None:
            manager = StandardMagenticManager(self._new_agent(), **self._settings)
            manager._is_builders_own = True
        else:
            raise ValueError("No manager configured. Give manager_agent, or a manager of your own.")
        members = [m if isinstance(m, Executor) else MagenticAgentExecutor(m) for m in self._participants]
        hub = MagenticOrchestrator(manager, ParticipantRegistry(members), require_plan_signoff=self._enable_plan_review)
        return build_star(self._graph, hub, members)
