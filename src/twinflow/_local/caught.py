"""The steps that raised, or that their handler cancelled, and which it went on past to start another step.

The next attempt must meet the same errors to take the same path. Otherwise a card that was declined could be charged
after the fallback has paid. But an error that the turn fails with is worth another try.
"""

import asyncio
import sys
import traceback
from collections.abc import Iterable, Iterator
from typing import NoReturn

from twinflow._core.errors import WorkflowException

SLACK_SECONDS = 10.0
"""How much later than before a handler may cancel a step."""


async def await_cancellation(name: str, seconds: float) -> NoReturn:
    """If the step ran again it might finish in time, and its caller would take another path."""
    await asyncio.sleep(2 * seconds + SLACK_SECONDS)
    raise WorkflowException(
        f"Its caller cancelled the step {name!r} before, and has not this time, so it would take another path. "
        "Put whatever decides to cancel it inside a step."
    )


class Caught:
    """Those of one attempt. A task of None is the handler itself."""

    def __init__(self) -> None:
        self._pending: dict[asyncio.Task[object] | None, dict[str, BaseException]] = {}
        self._siblings: set[object] = set()
        """The tasks that were under way at an error, and so were not started because of it."""
        self._last_task: asyncio.Task[object] | None = None
        self._is_batch = False
        """Whether tasks have overlapped since the handler's own last step. A new one is then just the next item's."""
        self._replayed: dict[str, BaseException] = {}
        self._passed: dict[str, tuple[int, list[BaseException]]] = {}
        """By key, the number of the call that went on past it, and the errors that it stands or falls with."""
        self._calls = 0
        self._unfailed: set[int] = set()

    def note(self, task: asyncio.Task[object] | None, number: int, key: str, error: BaseException) -> None:
        """The call with that number has ended so."""
        self._pending.setdefault(task, {})[key] = error
        self._siblings |= asyncio.all_tasks()
        if isinstance(error, Exception):
            self._unfailed.discard(number)

    def note_replayed(self, key: str, error: BaseException) -> None:
        self._replayed[key] = error

    def go_on(
        self, task: asyncio.Task[object] | None, key: str, *, is_in_order: bool
    ) -> tuple[int, dict[str, BaseException]]:
        """A step is being called. Gives the call's number, and the errors that it goes on past, by their keys."""
        self._calls += 1
        self._unfailed.add(self._calls)
        last, self._last_task = self._last_task, task
        self._is_batch = not is_in_order and (self._is_batch or not (last is None or last is task or last.done()))
        if not self._pending:
            return self._calls, {}
        current, handled = asyncio.current_task(), sys.exception()
        if isinstance(handled, asyncio.CancelledError) or (current is not None and current.cancelling()):
            return self._calls, {}  # It only cleans up.
        follows_all = is_in_order or not (self._is_batch or current in self._siblings)
        errors: dict[str, BaseException] = {}
        for each, pending in list(self._pending.items()):
            has_ended = each is None or (each.done() and (is_in_order or not _is_next_item(key, pending)))
            if each is task or (follows_all and has_ended):
                errors |= self._pending.pop(each)
        # A task group cancels its other steps because of one that failed.
        reasons = [*errors.values(), *([] if handled is None else [handled])]
        for passed, error in errors.items():
            self._passed[passed] = self._calls, [error] if isinstance(error, Exception) else reasons
        return self._calls, errors

    def to_try_again(self, failure: BaseException) -> Iterator[str]:
        """The keys of those that the turn fails with after all, and of those that only failed steps have followed."""
        thrown, last = _thrown_on(failure, by_context=True), max(self._unfailed, default=0)
        for key, (number, reasons) in self._passed.items():
            if number > last or any(id(each) in thrown for each in reasons):
                yield key
        thrown = _thrown_on(failure, by_context=False)
        yield from (key for key, error in self._replayed.items() if id(error) in thrown)


def _is_next_item(key: str, earlier: Iterable[str]) -> bool:
    """Whether a task's step has the name of one of those, and other work. A key ends with its work and a number."""
    name, work = key.rpartition("\0")[0], key.rpartition(" ")[0]
    return any(each.rpartition("\0")[0] == name and each.rpartition(" ")[0] != work for each in earlier)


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
