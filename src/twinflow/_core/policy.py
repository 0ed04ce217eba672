"""How long an executor's turn may take, and how it is tried again. Both hosts obey these."""

from collections.abc import Collection, Iterable
from typing import Any

from attrs import field, frozen

from twinflow._core.durations import check_seconds

MAX_PAUSE = 300.0
"""Backing off makes no pause longer than this many seconds, or than the first if that is longer."""


def _as_classes(on: Any) -> tuple[type[Exception], ...]:
    classes = tuple(on) if isinstance(on, tuple | list | set) else (on,)
    if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
        raise TypeError(f"Retry's on= takes exception classes, such as (ConnectionError, TimeoutError), not {on!r}.")
    return classes


def _as_delay(delay: float) -> float:
    return check_seconds(delay, "Retry's delay")


@frozen
class Retry:
    """How a turn that has failed is tried again. Give it to a builder's `with_policy`.

    Args:
        attempts: How many there are in all, the first included.
        delay: Seconds before the second. Each pause is then stretched by up to a quarter, at random.
        backoff: Each later pause is this many times the one before, up to five minutes.
        on: The exceptions that are worth another attempt. A time-out is a `TimeoutError`.
    """

    attempts: int = 3
    delay: float = field(default=0.5, converter=_as_delay)
    backoff: float = 2
    on: tuple[type[Exception], ...] = field(default=(Exception,), converter=_as_classes)

    def __attrs_post_init__(self) -> None:
        if type(self.attempts) is not int or self.attempts < 1:
            raise ValueError(f"Retry's attempts must be a whole number of at least 1, but is {self.attempts!r}.")
        if not isinstance(self.backoff, int | float) or not self.backoff >= 1:
            raise ValueError(f"Retry's backoff must be a number of at least 1, but is {self.backoff!r}.")

    def pause_after(self, attempt: int, error: Exception, chance: float) -> float | None:
        """Seconds to wait after that attempt has failed, or None to give up. `chance` is random, from 0 to 1."""
        if attempt >= self.attempts or not isinstance(error, self.on):
            return None
        grown = self.delay * min(float(self.backoff), 1e3) ** min(attempt - 1, 100)
        return min(grown, max(MAX_PAUSE, self.delay)) * (1 + chance / 4)


@frozen
class Policy:
    timeout: float | None = None
    retry: Retry | None = None


class Policies:
    """What a builder has been told. An executor's own setting wins over the one for all, whichever came first."""

    def __init__(self) -> None:
        self._given: dict[str | None, dict[str, Any]] = {}

    def add(self, executor_ids: Iterable[str], timeout: float | None, retry: Retry | None) -> None:
        if timeout is not None and not (timeout := check_seconds(timeout, "A policy's timeout")):
            raise ValueError("A policy's timeout must be more than 0 seconds.")
        if retry is not None and not isinstance(retry, Retry):
            raise TypeError(f"retry takes a Retry, such as Retry(attempts=3), not {retry!r}.")
        settings = {name: value for name, value in (("timeout", timeout), ("retry", retry)) if value is not None}
        for executor_id in list[str | None](executor_ids) or [None]:
            self._given.setdefault(executor_id, {}).update(settings)

    def by_executor(self, executor_ids: Collection[str]) -> dict[str, Policy]:
        if not self._given:
            return {}
        if strangers := [key for key in self._given if key is not None and key not in executor_ids]:
            raise ValueError(f"A policy names {strangers[0]!r}, which is no executor of this workflow.")
        merged = {key: self._given.get(None, {}) | self._given.get(key, {}) for key in executor_ids}
        return {key: Policy(**settings) for key, settings in merged.items() if settings}
