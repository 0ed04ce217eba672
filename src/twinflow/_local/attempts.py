"""Plays one attempt at a turn under a policy."""

import asyncio
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

from twinflow._core.events import EventSink
from twinflow._core.execution import play_turn
from twinflow._core.findings import Failure
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn

_RESULTS = ("output", "requested")


class HeldEvents:
    """Keeps an attempt's events until it is known to count."""

    def __init__(self) -> None:
        self._calls: list[tuple[str, tuple[Any, ...]]] = []

    def __getattr__(self, name: str) -> Callable[..., None]:
        return partial(self._hold, name)

    def _hold(self, name: str, *arguments: Any) -> None:
        self._calls.append((name, arguments))

    def release(self, sink: EventSink, turn: Turn) -> None:
        """Pass them on. Those of a failed turn go without its outputs and requests."""
        owed = iter(turn.extras.owed if turn.extras is not None else ())
        for name, arguments in self._calls:
            if name not in _RESULTS:
                getattr(sink, name)(*arguments)
            elif turn.failure is None:
                event = getattr(sink, name)(*arguments)
                if (item := next(owed, None)) is not None:
                    item.event = event


async def play_attempt(stage: Stage, turn: Turn, number: int, seconds: float | None, events: Any) -> None:
    """A failure, a time-out included, is left on the turn alone, so that the siblings go on until it is final."""
    task, deadline = asyncio.current_task(), asyncio.timeout(seconds)
    assert task is not None
    cancellations = task.cancelling()

    def late() -> TimeoutError:
        return TimeoutError(f"The turn of {turn.executor_id!r} took more than its time-out of {seconds:g} s.")

    def as_failure(error: BaseException) -> Exception | None:
        is_ours = deadline.expired() and task.cancelling() == cancellations + 1
        return late() if is_ours and isinstance(error, asyncio.CancelledError) else stage.as_failure(error)

    aside = copy(stage)
    aside.events, aside.attempt, aside.failure = events, number, None
    aside.as_failure = as_failure  # type: ignore[method-assign]
    try:
        async with deadline:
            await play_turn(aside, turn)
    except TimeoutError:  # It struck in a hook or a predicate.
        turn.more().failure = turn.failure or Failure(late(), turn.executor_id)
