"""The steps that raised, or that their handler cancelled, and which it went on past to start another step.

The next attempt must meet the same errors to take the same path. Otherwise a card that was declined could be charged
after the fallback has paid. An error that the turn fails with is worth another try, unless the handler may have undone
earlier steps because of it: an order that was refunded must not be shipped.
"""

from __future__ import annotations

import asyncio
import sys
import traceback
from collections.abc import Container, Iterator
from itertools import dropwhile
from typing import NoReturn

from attrs import Factory, define

from twinflow._core.errors import WorkflowException

SLACK_SECONDS = 10.0
"""How much later than before a handler may cancel a step."""
_UNDONE = (
    "The step {failed!r} is not tried again: the handler ran the step {later!r} because of its error, which may have "
    "undone an earlier one. If {later!r} undoes nothing, call its function directly, and resume the session."
)
_PASSED = (
    "The step {failed!r} failed in an earlier attempt, and is not tried again because the handler went on to other "
    "steps. To have it tried again, raise its error, alone or in an ExceptionGroup, or raise yours from it."
)


async def await_cancellation(name: str, seconds: float) -> NoReturn:
    """If the step ran again it might finish in time, and its caller would take another path."""
    await asyncio.sleep(2 * seconds + SLACK_SECONDS)
    raise WorkflowException(
        f"Its caller cancelled the step {name!r} before, and has not this time, so it would take another path. "
        "Put whatever decides to cancel it inside a step."
    )


@define(eq=False)
class Called:
    """One call of a step. Its `task` is None if the handler makes it itself."""

    key: str
    name: str
    task: asyncio.Task[object] | None
    handled: BaseException | None
    """The exception in whose `except` or `finally` block it is made."""
    may_undo: bool
    """Whether a step had finished before that block began."""
    passed: list[Called] = Factory(list)
    """The calls whose errors it goes on past."""
    error: BaseException | None = None
    is_replayed: bool = False


class Caught:
    """Those of one attempt."""

    def __init__(self) -> None:
        self._calls: list[Called] = []
        self._pending: dict[asyncio.Task[object] | None, list[Called]] = {}
        self._siblings: set[object] = set()
        """The tasks that were under way at an error, and so were not started because of it."""
        self._is_batch = False
        """Whether tasks have overlapped since the handler's own last step. A new one is then just the next item's."""
        self._has_results = False
        self._may_undo: dict[int, bool] = {}

    def call(self, key: str, name: str, task: asyncio.Task[object] | None, *, is_in_order: bool) -> Called:
        last = self._calls[-1].task if self._calls else None
        self._is_batch = not is_in_order and (self._is_batch or not (last is None or last is task or last.done()))
        handled = sys.exception()
        may_undo = self._may_undo.setdefault(id(handled), self._has_results)
        self._calls.append(called := Called(key, name, task, handled, may_undo))
        if self._pending and not _is_being_cancelled(handled):
            follows_all = is_in_order or not (self._is_batch or asyncio.current_task() in self._siblings)
            for each, pending in list(self._pending.items()):
                has_ended = each is None or (each.done() and (is_in_order or not _is_next_item(called, pending)))
                if each is task or (follows_all and has_ended):
                    called.passed += self._pending.pop(each)
        return called

    def note_result(self) -> None:
        self._has_results = True

    def note_error(self, called: Called, error: BaseException) -> None:
        called.error = error
        self._pending.setdefault(called.task, []).append(called)
        self._siblings |= asyncio.all_tasks()

    def called_keys(self) -> set[str]:
        return {each.key for each in self._calls}

    def keys_after(self, keys: Container[str]) -> list[str]:
        """Those of the calls from the first of these on."""
        return list(dropwhile(lambda key: key not in keys, (each.key for each in self._calls)))

    def clean_ups(self, ending: BaseException) -> list[Called]:
        """The calls that were made because of the exception that the attempt ends with."""
        thrown = _thrown_on(ending, by_context=True)
        return [each for each in self._calls if id(each.handled) in thrown]

    def to_try_again(self, failure: BaseException) -> Iterator[str]:
        """The keys of those that the turn fails with after all, or that only other failed steps have followed."""
        if any(each.may_undo for each in self.clean_ups(failure)):
            return
        thrown, is_followed = _thrown_on(failure, by_context=True), False
        for later in reversed(self._calls):
            # A fallback that raised may have had its effect, so it is the one to run again.
            is_followed |= not isinstance(later.error, Exception) or later.is_replayed or later.handled is not None
            # A task group cancels its other steps because of one that failed.
            has_escaped = any(id(each) in thrown for each in (later.handled, *(c.error for c in later.passed)))
            for each in later.passed:
                if not is_followed or (id(each.error) in thrown if isinstance(each.error, Exception) else has_escaped):
                    yield each.key
        thrown = _thrown_on(failure, by_context=False)
        yield from (each.key for each in self._calls if each.is_replayed and id(each.error) in thrown)

    def explain(self, failure: BaseException, recorded: Container[str]) -> str | None:
        """Why another attempt may well fail in the same way."""
        if not (kept := [each for each in self._calls if each.error is not None and each.key in recorded]):
            return None
        if undoing := [each for each in self.clean_ups(failure) if each.may_undo]:
            return _UNDONE.format(failed=kept[-1].name, later=undoing[0].name)
        return _PASSED.format(failed=kept[-1].name) if kept[-1].is_replayed else None


def _is_being_cancelled(error: BaseException | None) -> bool:
    while isinstance(error, Exception) and not isinstance(error, TimeoutError):
        error = error.__context__
    return isinstance(error, asyncio.CancelledError)


def _is_next_item(later: Called, earlier: list[Called]) -> bool:
    """Whether a task's step has the name of one of those, and other work. A key ends with its work and a number."""
    name, work = later.name, later.key.rpartition(" ")[0]
    return any(each.name == name and each.key.rpartition(" ")[0] != work for each in earlier)


def _thrown_on(failure: BaseException, *, by_context: bool) -> set[int]:
    """The ids of the errors that it stands for. A call that fails in an `except` block does not stand for that one."""
    found: set[int] = set()
    pending: list[BaseException | None] = [failure]
    for error in pending:
        if error is not None and id(error) not in found:
            found.add(id(error))
            pending += (error.__cause__, *getattr(error, "exceptions", ()))
            if error.__suppress_context__ or (by_context and _is_raised_by_catcher(error)):
                pending.append(error.__context__)
    return found


def _is_raised_by_catcher(error: BaseException) -> bool:
    caught = error.__context__ and error.__context__.__traceback__
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(caught and frames and frames[-1] is caught.tb_frame)
