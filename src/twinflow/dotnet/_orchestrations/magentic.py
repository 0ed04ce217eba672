"""A team led by a manager that plans, checks progress and plans again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self

from attrs import Factory, frozen

from twinflow._agents import AgentLike
from twinflow._agents.patterns import ledgers, prompts
from twinflow._agents.patterns.magentic import Loop, Task
from twinflow._agents.patterns.manager import StandardMagenticManager
from twinflow._agents.patterns.team import users_messages
from twinflow._agents.sealed import Sealed, unsealed
from twinflow._agents.upstream import Message
from twinflow._telemetry.type_names import FRAMEWORK, clr_name
from twinflow.dotnet._agents import ResetChatSignal
from twinflow.dotnet._builder import WorkflowBuilder
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import MessageHandler, SendsMessage
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import WorkflowEvent
from twinflow.dotnet._external import ExternalResponse
from twinflow.dotnet._orchestrations.builder import Hub, TeamBuilder, agents_in
from twinflow.dotnet._protocol import ProtocolBuilder


@clr_name(f"{FRAMEWORK}.MagenticProgressLedger")
@frozen
class MagenticProgressLedger:
    """The manager's judgement in one round. `IsStarted` is true of every ledger that a workflow gives."""

    IsRequestSatisfied: bool
    IsInLoop: bool
    IsProgressBeingMade: bool
    NextSpeaker: str
    InstructionOrQuestion: str
    IsStarted: bool = True


@clr_name(f"{FRAMEWORK}.MagenticPlanReviewResponse")
@frozen
class MagenticPlanReviewResponse:
    """A reviewer's answer. With no messages in `Review`, it approves the plan."""

    Review: list[Message] = Factory(list)


@clr_name(f"{FRAMEWORK}.MagenticPlanReviewRequest")
@frozen
class MagenticPlanReviewRequest:
    """Asks a person to review a plan, on the port `RequestPlanReview`.

    Attributes:
        Plan: The task, the team, the facts and the plan, in one message.
        CurrentProgress: The last progress ledger, if there has been one.
        IsStalled: Whether the plan follows a reset.
    """

    _twinflow_port: ClassVar[str] = "RequestPlanReview"

    Plan: Message
    CurrentProgress: MagenticProgressLedger | None
    IsStalled: bool

    def Approve(self) -> MagenticPlanReviewResponse:
        """The answer that lets the team follow the plan."""
        return MagenticPlanReviewResponse()

    def Revise(self, feedback: str | Message | list[Message]) -> MagenticPlanReviewResponse:
        """The answer that has the manager plan again with this feedback."""
        return MagenticPlanReviewResponse(users_messages(feedback))


class _PlanEvent(WorkflowEvent):
    @property
    def FullTaskLedger(self) -> Message:
        """The task, the team, the facts and the plan."""
        plan: Message = self.Data
        return plan


class MagenticPlanCreatedEvent(_PlanEvent):
    """The manager has made its first plan."""


class MagenticReplannedEvent(_PlanEvent):
    """The manager has made a new plan, after a reset or a reviewer's feedback."""


class MagenticProgressLedgerUpdatedEvent(WorkflowEvent):
    """The manager has judged the progress."""

    @property
    def ProgressLedger(self) -> MagenticProgressLedger:
        """Its judgement."""
        ledger: MagenticProgressLedger = self.Data
        return ledger


@frozen(kw_only=True)
class MagenticPromptOverrides:
    """Prompts in place of the manager's own.

    They may use `{task}`, `{team}`, `{facts}`, `{old_facts}`, `{plan}` and `{questions}`. `ProgressLedgerPrompt` must
    hold `{schema}`, which gives the form of the JSON answer.
    """

    TaskLedgerFactsPrompt: str | None = None
    TaskLedgerPlanPrompt: str | None = None
    TaskLedgerFullPrompt: str | None = None
    TaskLedgerFactsUpdatePrompt: str | None = None
    TaskLedgerPlanUpdatePrompt: str | None = None
    ProgressLedgerPrompt: str | None = None
    FinalAnswerPrompt: str | None = None


class _Manager(StandardMagenticManager):
    """As .NET's: a plan is a user's message, no speaker means the first, and a stranger gets no second try."""

    language: str | None = None
    _is_builders_own = True

    async def _draw_up(self, context: ledgers.MagenticContext, facts_prompt: str, plan_prompt: str) -> Message:
        return Message("user", (await super()._draw_up(context, facts_prompt, plan_prompt)).contents)

    def _is_usable(self, ledger: ledgers.MagenticProgressLedger, context: ledgers.MagenticContext) -> bool:
        return True

    async def create_progress_ledger(self, magentic_context: ledgers.MagenticContext) -> ledgers.MagenticProgressLedger:
        ledger = await super().create_progress_ledger(magentic_context)
        ledger.next_speaker.answer = ledger.next_speaker.answer or next(iter(magentic_context.participant_descriptions))
        return ledger

    def _filled(self, prompt: str, context: ledgers.MagenticContext) -> str:
        text = super()._filled(prompt, context)
        is_question = self.language and prompt is not self.task_ledger_full_prompt
        return f"{text}\n\n{prompts.LANGUAGE.format(language=self.language)}" if is_question else text


@clr_name(f"{FRAMEWORK}.Specialized.Magentic.MagenticOrchestrator")
@SendsMessage(ResetChatSignal)
class MagenticOrchestrator(Hub):
    def __init__(self, team: dict[str, str], new_task: Callable[[], Task], needs_review: bool) -> None:
        super().__init__("MagenticOrchestrator", team)
        self._team, self._new_task, self._needs_review = team, new_task, needs_review
        self._task: Task | None = None

    def ConfigureProtocol(self, protocolBuilder: ProtocolBuilder) -> ProtocolBuilder:
        protocolBuilder.mentions += [MagenticPlanReviewRequest, MagenticPlanReviewResponse]
        protocolBuilder.mentions += [_PlanEvent, MagenticProgressLedgerUpdatedEvent]
        return protocolBuilder

    def _own_task(self) -> Task:
        self._task = self._task or self._new_task()
        return self._task

    async def _start(self, messages: list[Message], context: IWorkflowContext) -> None:
        await _Loop(self, context).start(messages)

    def _note_reply(self, messages: list[Message]) -> None:
        self._own_task().add(*messages)

    async def _go_on(self, context: IWorkflowContext) -> None:
        for member, messages in self._chat.take_news(self._members).items():
            if messages:
                await context.SendMessageAsync(messages, member)
        await _Loop(self, context).run_rounds()

    @MessageHandler
    async def _on_review(self, response: ExternalResponse, context: IWorkflowContext) -> None:
        if (request := context._call.message.answers) is not None:
            await _Loop(self, context).take_review(response.Data.Review, request.data.IsStalled)

    async def OnCheckpointingAsync(self, context: IWorkflowContext) -> None:
        await super().OnCheckpointingAsync(context)
        await context.QueueStateUpdateAsync("Task", self._task and Sealed(self._task.dump()))

    async def OnCheckpointRestoredAsync(self, context: IWorkflowContext) -> None:
        await super().OnCheckpointRestoredAsync(context)
        self._task = None
        if (saved := await context.ReadStateAsync("Task")) is not None:
            self._own_task().load(unsealed(saved))


class _Loop(Loop):
    author = None
    keeps_planning = True
    least_rounds = 0

    def __init__(self, hub: MagenticOrchestrator, context: IWorkflowContext) -> None:
        super().__init__(hub._own_task(), hub._team, hub._needs_review)
        self._hub, self._workflow = hub, context

    async def show_plan(self, plan: Message, is_first: bool) -> None:
        await self._workflow.AddEventAsync((MagenticPlanCreatedEvent if is_first else MagenticReplannedEvent)(plan))

    async def show_ledger(self, ledger: ledgers.MagenticProgressLedger) -> None:
        await self._workflow.AddEventAsync(MagenticProgressLedgerUpdatedEvent(_as_dotnets(ledger)))

    async def ask_review(self, plan: Message, ledger: ledgers.MagenticProgressLedger | None, is_stalled: bool) -> None:
        call, progress = self._workflow._call, None if ledger is None else _as_dotnets(ledger)
        request = MagenticPlanReviewRequest(plan, progress, is_stalled)
        call.ask(request, MagenticPlanReviewResponse, call.stage.new_id().replace("-", ""))

    async def instruct(self, speaker: str, instruction: str) -> None:
        if instruction:
            await self._workflow.SendMessageAsync(Message("assistant", [instruction]), speaker)
        await self._hub._call_on(speaker, self._workflow)

    async def reset_members(self) -> None:
        await self._workflow.SendMessageAsync(ResetChatSignal())

    async def warn(self, text: str) -> None:
        await self._hub._warn(text, self._workflow)

    async def output(self, answer: Message) -> None:
        await self._hub._end([answer], self._workflow)


def _as_dotnets(ledger: ledgers.MagenticProgressLedger) -> MagenticProgressLedger:
    return MagenticProgressLedger(*(item.answer for item in vars(ledger).values()))


class MagenticWorkflowBuilder(TeamBuilder):
    """A manager plans a task, and in each round judges the progress and instructs one member. Its answer is the output.

    Each plan waits for a review, unless you call `RequirePlanSignoff(False)`.

    Args:
        managerAgent: The agent that manages. It is not an executor of the workflow.
    """

    def __init__(self, managerAgent: AgentLike) -> None:
        super().__init__()
        [self._manager_agent] = agents_in([managerAgent])
        self._limits: dict[str, Any] = {}
        self._needs_review = True
        self._language: str | None = None
        self._prompts = MagenticPromptOverrides()

    def WithMaxRounds(self, maxRounds: int | None = None) -> Self:
        """End with a notice after this many rounds. With None, a task that has not ended after 500 fails."""
        self._limits["max_round_count"] = maxRounds
        return self

    def WithMaxResets(self, maxResets: int | None = None) -> Self:
        """End with a notice when the team has started again this often."""
        self._limits["max_reset_count"] = maxResets
        return self

    def WithMaxStalls(self, maxStalls: int = 3) -> Self:
        """Start again with a new plan when the count of stalls goes above this."""
        self._limits["max_stall_count"] = maxStalls
        return self

    def RequirePlanSignoff(self, requirePlanSignoff: bool = True) -> Self:
        """Whether each plan waits for the answer to a `MagenticPlanReviewRequest`."""
        self._needs_review = requirePlanSignoff
        return self

    def WithResponseLanguage(self, language: str | None) -> Self:
        """Have the manager write in this language, such as "French"."""
        self._language = language
        return self

    def WithPromptOverrides(self, overrides: MagenticPromptOverrides) -> Self:
        """Use these prompts. Raises ValueError if the progress ledger's lacks `{schema}`."""
        if "{schema}" not in (overrides.ProgressLedgerPrompt or prompts.PROGRESS):
            raise ValueError("ProgressLedgerPrompt must hold {schema}, or the manager cannot know how to answer.")
        self._prompts = overrides
        return self

    def _refuse_empty(self) -> NoReturn:
        raise InvalidOperationException("A Magentic team needs at least one member. Call AddParticipants.")

    def _wire(self) -> WorkflowBuilder:
        manager = _Manager(
            self._manager_agent,
            task_ledger_facts_prompt=self._prompts.TaskLedgerFactsPrompt,
            task_ledger_plan_prompt=self._prompts.TaskLedgerPlanPrompt,
            task_ledger_full_prompt=self._prompts.TaskLedgerFullPrompt,
            task_ledger_facts_update_prompt=self._prompts.TaskLedgerFactsUpdatePrompt,
            task_ledger_plan_update_prompt=self._prompts.TaskLedgerPlanUpdatePrompt,
            progress_ledger_prompt=self._prompts.ProgressLedgerPrompt,
            final_answer_prompt=self._prompts.FinalAnswerPrompt,
            **self._limits,
        )
        manager.language = self._language
        team = {
            key: getattr(agent, "description", None) or prompts.NO_DESCRIPTION for key, agent in self._agents.items()
        }
        hub, members = MagenticOrchestrator(team, lambda: Task(manager), self._needs_review), self._spokes()
        builder = WorkflowBuilder(hub).AddFanOutEdge(hub, members).WithOutputFrom(hub)
        for member in members:
            builder.AddEdge(member, hub)
        return builder
