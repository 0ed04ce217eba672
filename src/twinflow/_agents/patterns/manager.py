"""The manager of a Magentic team, which plans, judges progress and writes the answer."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from copy import copy
from typing import Any, ClassVar

from twinflow._agents import AgentLike, is_agent
from twinflow._agents.patterns import prompts
from twinflow._agents.patterns.ledgers import MagenticContext, MagenticProgressLedger, MagenticTaskLedger, read_ledger
from twinflow._agents.patterns.own_fields import Owned
from twinflow._agents.patterns.team import check_limit, describe_team, id_of, read_json
from twinflow._agents.running import new_session, run_agent
from twinflow._agents.upstream import Message
from twinflow._core.call import Call
from twinflow._core.patterns import Pattern, note_executor_class
from twinflow._core.usage import PAYER

MAGENTIC_MANAGER_NAME = "magentic_manager"
"""The author of the plans, instructions and notices of a Magentic workflow."""

_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\w+)\}")


class UnreadableLedgerError(RuntimeError):
    """The manager's model gave no ledger that could be read, in all its tries."""


class MagenticManagerBase(ABC):
    """Subclass this to lead a Magentic team in your own way.

    Each session works on its own copy of the manager, as it does of an executor, and the instance shows what the first
    session has changed. A checkpoint holds the changed fields. If one has data that no checkpoint can hold, the save
    is refused until you write `on_checkpoint_save`.

    Args:
        max_stall_count: When the count of stalls goes above this, the team starts again with a new plan.
        max_reset_count: The task ends with a notice when the team has started again this often.
        max_round_count: The task ends with a notice after this many rounds.

    Raises:
        ValueError: A limit is not a whole number, or is negative.
    """

    _unusable_ledger: ClassVar[tuple[type[Exception], ...]] = (ValueError, RuntimeError, LookupError, TypeError)
    """The failures of a progress check that make the team start again. Any other, such as an outage, fails the turn."""
    _is_builders_own = False
    """No caller has it, and none of its fields is changed in place."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        note_executor_class(cls)

    def __init__(
        self, *, max_stall_count: int = 3, max_reset_count: int | None = None, max_round_count: int | None = None
    ) -> None:
        self.max_stall_count = check_limit(max_stall_count, "The limit on stalls")
        self.max_reset_count = check_limit(max_reset_count, "The limit on resets")
        self.max_round_count = check_limit(max_round_count, "The limit on rounds")
        self.task_ledger_full_prompt = prompts.FULL_LEDGER

    @abstractmethod
    async def plan(self, magentic_context: MagenticContext) -> Message:
        """Make the first plan for a task."""

    @abstractmethod
    async def replan(self, magentic_context: MagenticContext) -> Message:
        """Make a new plan, after a reset or a reviewer's feedback."""

    @abstractmethod
    async def create_progress_ledger(self, magentic_context: MagenticContext) -> MagenticProgressLedger:
        """Judge the progress, and say who does what next.

        A `ValueError`, `RuntimeError`, `LookupError` or `TypeError` counts as an unusable ledger, and the team starts
        again. Any other error, such as a lost connection, fails the turn, which can then be retried.
        """

    @abstractmethod
    async def prepare_final_answer(self, magentic_context: MagenticContext) -> Message:
        """Write the workflow's output."""

    def on_checkpoint_save(self) -> dict[str, Any]:
        """Return what a checkpoint should hold besides the fields that it can save itself."""
        return {}

    def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back what `on_checkpoint_save` returned."""

    def _for_session(self) -> Owned[MagenticManagerBase]:
        if self._is_builders_own:
            return Owned(copy(self))
        pattern = Pattern.of(self)
        return Owned(pattern.take(self, may_show=True)[0], pattern)


class StandardMagenticManager(MagenticManagerBase):
    """A manager that asks an agent. Each question starts a new session of that agent.

    Every prompt may use `{task}`, `{team}` and `{names}`. Write `{{` and `}}` for a brace that could be misread.

    Args:
        agent: The agent to ask.
        task_ledger: Facts and a plan to start from.
        task_ledger_facts_prompt: Asks what is known.
        task_ledger_plan_prompt: Asks for a plan.
        task_ledger_full_prompt: Joins `{facts}` and `{plan}` into one message.
        task_ledger_facts_update_prompt: Asks to revise `{old_facts}`.
        task_ledger_plan_update_prompt: Asks for a new plan.
        progress_ledger_prompt: Asks for the ledger. `{questions}` and `{schema}` give the built-in wording.
        final_answer_prompt: Asks for the answer to the user.
        max_stall_count: As for `MagenticManagerBase`.
        max_reset_count: As for `MagenticManagerBase`.
        max_round_count: As for `MagenticManagerBase`.
        progress_ledger_retry_count: How many tries the agent has for a usable ledger, 3 by default.

    Raises:
        TypeError: `agent` is not an agent.
    """

    MANAGER_NAME: ClassVar[str] = "StandardMagenticManager"
    _unusable_ledger = (UnreadableLedgerError,)

    def __init__(
        self,
        agent: AgentLike,
        task_ledger: MagenticTaskLedger | None = None,
        *,
        task_ledger_facts_prompt: str | None = None,
        task_ledger_plan_prompt: str | None = None,
        task_ledger_full_prompt: str | None = None,
        task_ledger_facts_update_prompt: str | None = None,
        task_ledger_plan_update_prompt: str | None = None,
        progress_ledger_prompt: str | None = None,
        final_answer_prompt: str | None = None,
        max_stall_count: int = 3,
        max_reset_count: int | None = None,
        max_round_count: int | None = None,
        progress_ledger_retry_count: int | None = None,
    ) -> None:
        if not is_agent(agent):
            raise TypeError(f"A Magentic manager asks an agent, and {agent!r} is none.")
        super().__init__(
            max_stall_count=max_stall_count, max_reset_count=max_reset_count, max_round_count=max_round_count
        )
        self._agent = agent
        self.task_ledger = task_ledger
        self.task_ledger_facts_prompt = task_ledger_facts_prompt or prompts.FACTS
        self.task_ledger_plan_prompt = task_ledger_plan_prompt or prompts.PLAN
        self.task_ledger_full_prompt = task_ledger_full_prompt or prompts.FULL_LEDGER
        self.task_ledger_facts_update_prompt = task_ledger_facts_update_prompt or prompts.FACTS_UPDATE
        self.task_ledger_plan_update_prompt = task_ledger_plan_update_prompt or prompts.PLAN_UPDATE
        self.progress_ledger_prompt = progress_ledger_prompt or prompts.PROGRESS
        self.final_answer_prompt = final_answer_prompt or prompts.FINAL_ANSWER
        self.progress_ledger_retry_count = check_limit(progress_ledger_retry_count, "The count of tries", 1) or 3

    async def plan(self, magentic_context: MagenticContext) -> Message:
        """Ask for facts and then for a plan, and join the two. Both exchanges are added to the context's history."""
        return await self._draw_up(magentic_context, self.task_ledger_facts_prompt, self.task_ledger_plan_prompt)

    async def replan(self, magentic_context: MagenticContext) -> Message:
        """As `plan`, starting from the earlier facts. Raises RuntimeError if there are none."""
        if self.task_ledger is None:
            raise RuntimeError("There is no plan to revise. Call plan() before replan().")
        return await self._draw_up(
            magentic_context, self.task_ledger_facts_update_prompt, self.task_ledger_plan_update_prompt
        )

    async def create_progress_ledger(self, magentic_context: MagenticContext) -> MagenticProgressLedger:
        """Ask for the ledger, and again if it cannot be read or names a stranger.

        Raises:
            RuntimeError: The last try could not be read either.
        """
        question = Message("user", [self._filled(self.progress_ledger_prompt, magentic_context)])
        for tries_left in reversed(range(self.progress_ledger_retry_count)):
            answer = await self._complete([*magentic_context.chat_history, question])
            try:
                ledger = read_json(answer.text, read_ledger)
            except ValueError as error:
                problem = error
                continue
            if not tries_left or self._is_usable(ledger, magentic_context):
                return ledger
        raise UnreadableLedgerError(
            f"No progress ledger could be read in {self.progress_ledger_retry_count} tries: {problem}."
        )

    async def prepare_final_answer(self, magentic_context: MagenticContext) -> Message:
        """Ask for the answer to the user."""
        question = Message("user", [self._filled(self.final_answer_prompt, magentic_context)])
        answer = await self._complete([*magentic_context.chat_history, question])
        return Message("assistant", [answer.text], author_name=answer.author_name or MAGENTIC_MANAGER_NAME)

    def on_checkpoint_save(self) -> dict[str, Any]:
        """The facts and the plan."""
        return {} if self.task_ledger is None else {"task_ledger": self.task_ledger.to_dict()}

    def on_checkpoint_restore(self, state: dict[str, Any]) -> None:
        """Take back the facts and the plan."""
        if "task_ledger" in state:
            self.task_ledger = MagenticTaskLedger.from_dict(state["task_ledger"])

    def _is_usable(self, ledger: MagenticProgressLedger, context: MagenticContext) -> bool:
        return (
            bool(ledger.is_request_satisfied.answer) or ledger.next_speaker.answer in context.participant_descriptions
        )

    async def _draw_up(self, context: MagenticContext, facts_prompt: str, plan_prompt: str) -> Message:
        history = context.chat_history
        for prompt in (facts_prompt, plan_prompt):
            question = Message("user", [self._filled(prompt, context)])
            history += [question, await self._complete([*history, question])]
        self.task_ledger = MagenticTaskLedger(facts=history[-3], plan=history[-1])
        joined = self._filled(self.task_ledger_full_prompt, context)
        return Message("assistant", [joined], author_name=MAGENTIC_MANAGER_NAME)

    def _filled(self, prompt: str, context: MagenticContext) -> str:
        """In one pass, so that braces in a task or a plan stay text. Any other brace of the prompt does too."""
        names, ledger = ", ".join(context.participant_descriptions), self.task_ledger
        facts, plan = ("", "") if ledger is None else (ledger.facts.text, ledger.plan.text)
        values = {"task": context.task, "names": names, "facts": facts, "old_facts": facts, "plan": plan}
        values |= {"team": describe_team(context.participant_descriptions), "schema": prompts.PROGRESS_SCHEMA}
        # A small model takes its own plan for the finished work.
        is_done = prompts.NOT_STARTED if context.round_count == 1 else prompts.IS_DONE
        values["questions"] = prompts.PROGRESS_QUESTIONS.format(names=names, is_done=is_done)
        return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]) if found[1] else found[0][0], prompt)

    async def _complete(self, messages: list[Message]) -> Message:
        agent, call = self._agent, PAYER.get()
        if isinstance(call, Call):
            response = await run_agent(agent, call, messages, new_session(agent), None, {})
        else:
            response = await agent.run(messages, session=agent.create_session())
        if response.user_input_requests:
            raise RuntimeError(f"The manager {id_of(agent)!r} asked for an approval. Give such tools to a member.")
        if not response.messages:
            raise RuntimeError(f"The manager {id_of(agent)!r} returned no messages.")
        answer: Message = response.messages[-1]
        return answer
