"""Magentic's loop: plan, check progress, instruct a member, start again on a stall, and end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from twinflow._agents.patterns import prompts
from twinflow._agents.patterns.group_chat import check_not_runaway
from twinflow._agents.patterns.ledgers import MagenticContext, MagenticProgressLedger
from twinflow._agents.patterns.manager import MagenticManagerBase
from twinflow._agents.sealed import Sealed, sealed
from twinflow._agents.upstream import Message
from twinflow._core.errors import WorkflowConvergenceException

RUNAWAY_RESETS = 20
"""A task that has a limit neither on its rounds nor on its resets fails after this many resets."""

_SAVED = ("text", "rounds", "stalls", "resets", "plan", "earlier")


class Task:
    """How one session's task stands, with that session's manager."""

    _twinflow_is_data = True

    def __init__(self, manager: MagenticManagerBase) -> None:
        self.owned = manager._for_session()
        self.earlier: list[Message] = []
        """The session's finished tasks and their answers, which a later task may refer to."""
        self.begin("", [])

    def begin(self, text: str, history: list[Message]) -> None:
        self.text = text
        self.history = Sealed([*self.earlier, *history])
        self.rounds = self.stalls = self.resets = 0
        self.plan: Message | None = None
        self.ledger: MagenticProgressLedger | None = None

    def add(self, *messages: Message) -> None:
        self.history = self.history.extended(messages)

    def dump(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED} | {
            "history": self.history,
            "ledger": self.ledger and self.ledger.to_dict(),
            "manager_fields": self.owned.changes("on_checkpoint_save"),
            "manager_state": self.owned.manager.on_checkpoint_save(),
        }

    def load(self, data: dict[str, Any]) -> None:
        vars(self).update({name: data[name] for name in _SAVED})
        self.history = sealed(data["history"])
        self.ledger = data["ledger"] and MagenticProgressLedger.from_dict(data["ledger"])
        self.owned.restore(data["manager_fields"])
        self.owned.manager.on_checkpoint_restore(data["manager_state"])


class Loop(ABC):
    """The loop within one handler. Each API supplies what it does to the workflow, and its recorded differences."""

    author: ClassVar[str | None]
    """Of instructions and notices."""
    keeps_planning: ClassVar[bool]
    """Whether the history keeps the planning exchanges and every plan, or only the plan that is followed."""
    least_rounds: ClassVar[int]
    """A lower limit on rounds counts as this."""

    def __init__(self, task: Task, team: dict[str, str], needs_review: bool) -> None:
        self._task, self._team, self._needs_review = task, team, needs_review
        self._manager = task.owned.manager

    @abstractmethod
    async def show_plan(self, plan: Message, is_first: bool) -> None: ...
    @abstractmethod
    async def show_ledger(self, ledger: MagenticProgressLedger) -> None: ...
    @abstractmethod
    async def ask_review(self, plan: Message, ledger: MagenticProgressLedger | None, is_stalled: bool) -> None: ...
    @abstractmethod
    async def instruct(self, speaker: str, instruction: str) -> None: ...
    @abstractmethod
    async def reset_members(self) -> None: ...
    @abstractmethod
    async def warn(self, text: str) -> None: ...
    @abstractmethod
    async def output(self, answer: Message) -> None: ...

    async def start(self, messages: list[Message]) -> None:
        text = "\n".join(message.text for message in messages if message.text.strip())
        if not text:
            raise ValueError("A Magentic task must have non-empty text. Say what the team should do.")
        self._task.begin(text, [] if self.keeps_planning else messages)
        if await self._plan(is_first=True, is_stalled=False):
            await self.run_rounds()

    async def take_review(self, feedback: list[Message], is_stalled: bool) -> None:
        if feedback:
            self._task.add(*feedback)
            await self._plan(is_first=False, is_stalled=is_stalled)
        else:
            self._adopt_plan()
            await self.run_rounds()

    async def run_rounds(self) -> None:
        """Check progress until a member is instructed, a plan waits for review, or the task ends."""
        task = self._task
        while (limit := self._reached_limit()) is None:
            task.rounds += 1
            ledger = await self._check_progress()
            if ledger is not None and ledger.is_request_satisfied.answer:
                return await self._answer()
            if ledger is not None and task.stalls <= self._manager.max_stall_count:
                return await self._delegate(ledger)
            task.history, task.stalls, task.resets = Sealed(list(task.earlier)), 0, task.resets + 1
            await self.reset_members()
            if not await self._plan(is_first=False, is_stalled=True):
                return None
        notice = prompts.LIMIT_REACHED.format(limit=limit)
        return await self._end(Message("assistant", [notice], author_name=self.author))

    def _reached_limit(self) -> str | None:
        task, max_rounds, max_resets = self._task, self._manager.max_round_count, self._manager.max_reset_count
        check_not_runaway(task.rounds, max_rounds)
        if max_rounds is None and max_resets is None and task.resets >= RUNAWAY_RESETS:
            raise WorkflowConvergenceException(
                f"The team has started again {RUNAWAY_RESETS} times, since it stalls or its manager writes no usable "
                "ledger. The run's warnings say which. To allow more, give it a limit on resets."
            )
        if max_rounds is not None and task.rounds >= max(max_rounds, self.least_rounds):
            return "round"
        return "reset" if max_resets is not None and task.resets >= max_resets else None

    async def _check_progress(self) -> MagenticProgressLedger | None:
        task = self._task
        try:
            ledger = task.ledger = await self._manager.create_progress_ledger(self._context())
        except self._manager._unusable_ledger as error:
            # The error's text may quote the conversation, and front ends pass warnings on.
            await self.warn(f"The manager gave no progress ledger ({type(error).__name__}), so the team starts again.")
            return None
        await self.show_ledger(ledger)
        is_stall = ledger.is_in_loop.answer or not ledger.is_progress_being_made.answer
        task.stalls = task.stalls + 1 if is_stall else max(task.stalls - 1, 0)
        return ledger

    async def _delegate(self, ledger: MagenticProgressLedger) -> None:
        speaker, instruction = ledger.next_speaker.answer, str(ledger.instruction_or_question.answer)
        speaker = speaker if isinstance(speaker, str) else next(iter(self._team))
        if speaker not in self._team:
            await self.warn("The manager chose a speaker who is not in the team, so it answers with what it has.")
            return await self._answer()
        self._task.add(Message("assistant", [instruction], author_name=self.author))
        return await self.instruct(speaker, instruction)

    async def _plan(self, *, is_first: bool, is_stalled: bool) -> bool:
        """True if the plan needs no review."""
        task, context = self._task, self._context()
        plan = task.plan = await (self._manager.plan if is_first else self._manager.replan)(context)
        if self.keeps_planning:
            task.add(*context.chat_history[len(task.history.value) :], plan)
        await self.show_plan(plan, is_first)
        if self._needs_review:
            await self.ask_review(plan, task.ledger, is_stalled)
        else:
            self._adopt_plan()
        return not self._needs_review

    def _adopt_plan(self) -> None:
        if not self.keeps_planning and self._task.plan is not None:
            self._task.add(self._task.plan)

    async def _answer(self) -> None:
        await self._end(await self._manager.prepare_final_answer(self._context()))

    async def _end(self, answer: Message) -> None:
        task = self._task
        task.earlier = [*task.earlier, Message("user", [task.text]), answer]
        await self.output(answer)

    def _context(self) -> MagenticContext:
        task = self._task
        history = list(task.history.value)
        return MagenticContext(task.text, history, dict(self._team), task.rounds, task.stalls, task.resets)
