"""Has a thread's model calls count for the turn that started it. Only `asyncio.to_thread` passes on a context."""

import concurrent.futures
from collections.abc import Callable
from functools import cache, partial, wraps
from threading import Thread
from typing import Any
from weakref import ref

from twinflow._core.usage import PAYER, Counts, Payer, run_for


class _WhileItLasts:
    """A thread may serve for the life of the process. It must not keep a session alive, or charge it for others."""

    def __init__(self, payer: Payer) -> None:
        self._payer = ref(payer)

    def spend(self, model: str, counts: Counts, inner_id: str = "") -> bool:
        return (payer := self._payer()) is not None and payer.spend(model, counts, inner_id)


@cache
def follow_into_threads() -> None:
    """Wrap `Thread.start` and `ThreadPoolExecutor.submit`. Outside a turn, both only call the original."""
    pool_class: Any = concurrent.futures.ThreadPoolExecutor
    pickles_jobs = getattr(concurrent.futures, "InterpreterPoolExecutor", ())
    plain_start, plain_submit = Thread.start, pool_class.submit

    @wraps(plain_start)
    def start(self: Any) -> None:
        if (payer := PAYER.get()) is not None:
            payer = payer if isinstance(payer, _WhileItLasts) else _WhileItLasts(payer)
            self.run = partial(run_for, payer, self.run)
        plain_start(self)

    @wraps(plain_submit)
    def submit(self: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (payer := PAYER.get()) is None or isinstance(self, pickles_jobs):
            return plain_submit(self, job, *args, **kwargs)
        # A worker that the pool starts now goes on to other jobs, so it belongs to no turn.
        return run_for(None, plain_submit, self, partial(run_for, payer, job), *args, **kwargs)

    Thread.start, pool_class.submit = start, submit  # type: ignore[method-assign]
