"""Looks for the smallest input on which a comparison fails."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from copy import deepcopy
from itertools import cycle
from random import Random
from typing import Any, TypedDict

from attrs import frozen
from hypothesis import Phase, find, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky, NoSuchExample

from twinflow.testing._play import Answerer

MAX_ANSWERS = 50
"""A workflow may ask until it likes the answer, which may be never."""


class SearchArguments(TypedDict, total=False):
    answers: st.SearchStrategy[Any] | Callable[[Any], Any]
    """A strategy for the answers to requests, or a function from a request's data to its answer."""
    max_examples: int
    seed: int


class ParityError(AssertionError):
    """Two things that should agree do not. The text is a report for people."""


@frozen
class Verdict:
    """What a check that passed has covered. `str()` of it is one sentence, and any `notes`."""

    claim: str
    inputs: int
    answers: int
    facts: int
    failures: int
    """How often both sides failed."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        details = {"answer": self.answers, "trace fact": self.facts, "shared failure": self.failures}
        counted = ", ".join(_count(number, noun) for noun, number in details.items() if number)
        claim = f"{self.claim} on {_count(self.inputs, 'input')}{f' ({counted})' if counted else ''}."
        return " ".join([claim, *self.notes])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class AnswerSheet:
    """Answers one side's requests, and then the other's alike, in whatever order that one asks."""

    def __init__(self, answer: Callable[[Any], Any] | None) -> None:
        self._answer = answer
        self.given: list[tuple[Any, Any]] = []

    def fill_in(self, pending: Sequence[Any]) -> tuple[int, Any] | None:
        if self._answer is None or len(self.given) == MAX_ANSWERS:
            return None
        self.given.append((deepcopy(pending[0]), self._answer(pending[0])))
        return 0, deepcopy(self.given[-1][1])

    def repeat(self, translate: Callable[[Any], Any]) -> Answerer:
        left = deque(self.given)

        def answer(pending: Sequence[Any]) -> tuple[int, Any] | None:
            if not left:
                return None
            request, value = map(translate, left.popleft())
            return pending.index(request) if request in pending else 0, deepcopy(value)

        return answer


@frozen
class Trial:
    input: Any
    answers: Sequence[Any] | Callable[[Any], Any] | None
    """Drawn answers are given in turn, over and over."""

    def answer_sheet(self) -> AnswerSheet:
        if self.answers is None or callable(self.answers):
            return AnswerSheet(self.answers)
        drawn = cycle(self.answers)
        return AnswerSheet(lambda request: next(drawn))


@frozen
class Mismatch:
    differences: list[str]
    facts: int
    error: Exception | None
    answers: list[tuple[Any, Any]]


Comparing = Coroutine[Any, Any, Mismatch]


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


@frozen
class Search:
    compare: Callable[[Trial], Comparing]
    agreed: str
    disagreed: str
    inputs: st.SearchStrategy[Any] | Iterable[Any]
    arguments: SearchArguments
    notes: Iterable[str] = ()
    """Read once, when the search has ended."""

    def run(self) -> Verdict:
        """Run the workflows on an event loop of their own."""
        if not _loop_is_running():
            return self._on_a_new_loop()
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, self._on_a_new_loop).result()

    async def run_on(self, loop: asyncio.AbstractEventLoop) -> Verdict:
        # Hypothesis is not asynchronous, so it is the search that goes to a thread.
        return await asyncio.to_thread(self._search, lambda job: asyncio.run_coroutine_threadsafe(job, loop).result())

    def _on_a_new_loop(self) -> Verdict:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return self._search(runner.run)

    def _search(self, wait_for: Callable[[Comparing], Mismatch]) -> Verdict:
        tried: list[tuple[Trial, Mismatch]] = []

        def differs(case: Trial) -> bool:
            tried.append((case, wait_for(self.compare(case))))
            return bool(tried[-1][1].differences)

        self._explore(differs)
        notes = tuple(self.notes)
        # Shrinking ends with the smallest case.
        for case, finding in reversed(tried):
            if finding.differences:
                given = [f"Answer to {request!r}: {answer!r}" for request, answer in finding.answers]
                raise ParityError(
                    "\n".join([f"{self.disagreed} on the input {case.input!r}.", *given, *finding.differences, *notes])
                )
        findings = [finding for _, finding in tried]
        errors = [finding.error for finding in findings if finding.error is not None]
        if not findings:
            raise ValueError("inputs is empty, so there is nothing to check. Give it at least one input.")
        if len(errors) == len(findings):
            raise ParityError(
                f"Every run failed, so little was compared. The first input was {tried[0][0].input!r}, and it ended "
                f"in {errors[0]!r}. Give inputs and answers that the workflow accepts."
            ) from errors[0]
        answers, facts = sum(len(finding.answers) for finding in findings), sum(finding.facts for finding in findings)
        return Verdict(self.agreed, len({repr(case.input) for case, _ in tried}), answers, facts, len(errors), notes)

    def _explore(self, differs: Callable[[Trial], bool]) -> None:
        """Call `differs` until it holds for no smaller case, or the cases run out."""
        inputs, answers = self.inputs, self.arguments.get("answers")
        if not (answers is None or callable(answers) or isinstance(answers, st.SearchStrategy)):
            raise TypeError(f"answers takes a Hypothesis strategy or a function of the request, not {answers!r}.")
        if isinstance(inputs, str | bytes | dict) or not isinstance(inputs, st.SearchStrategy | Iterable):
            raise TypeError(f"inputs takes a Hypothesis strategy or a list. For one input, pass [{inputs!r}].")
        drawn = st.lists(answers, min_size=1, max_size=4) if isinstance(answers, st.SearchStrategy) else None

        def differs_on(value: Any) -> bool:
            if isinstance(answers, st.SearchStrategy):
                return self._find(cases(st.just(value)), differs)
            return differs(Trial(value, answers))

        def cases(values: st.SearchStrategy[Any]) -> st.SearchStrategy[Trial]:
            return st.builds(Trial, values, st.just(answers) if drawn is None else drawn)

        if isinstance(inputs, st.SearchStrategy):
            self._find(cases(inputs), differs)
        else:
            any(map(differs_on, inputs))

    def _find(self, cases: st.SearchStrategy[Trial], differs: Callable[[Trial], bool]) -> bool:
        chosen = settings(
            max_examples=self.arguments.get("max_examples", 50),
            database=None,
            deadline=None,
            derandomize=False,
            phases=(Phase.generate, Phase.shrink),
        )
        try:
            find(cases, differs, settings=chosen, random=Random(self.arguments.get("seed", 0)))
        except NoSuchExample:
            return False
        except Flaky:
            pass  # A difference that comes and goes is still a difference.
        return True
