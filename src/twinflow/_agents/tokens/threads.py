"""Has a pool's job count for the turn that gave it. `run_in_executor`, unlike `to_thread`, passes on no context."""

import concurrent.futures
import inspect
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

from twinflow._core.usage import PAYER, run_for


def in_place_of(owner: type, name: str) -> Callable[[Any], None]:
    """Decorates a wrapper that replaces that method, and that looks like it to `inspect` and `mock`."""

    def replace(wrapper: Any) -> None:
        method = getattr(owner, name)
        wrapper.__signature__ = inspect.signature(method)
        setattr(owner, name, wraps(method)(wrapper))

    return replace


@cache
def follow_into_pools() -> None:
    """Wrap `ThreadPoolExecutor.submit`. Outside a turn, it only calls the original."""
    pool_class: Any = concurrent.futures.ThreadPoolExecutor
    pickles_jobs = getattr(concurrent.futures, "InterpreterPoolExecutor", ())
    plain_submit = pool_class.submit

    @in_place_of(pool_class, "submit")
    def submit(self: Any, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (payer := PAYER.get()) is None or isinstance(self, pickles_jobs):
            return plain_submit(self, job, *args, **kwargs)
        # A worker that the pool starts now goes on to other jobs, so it belongs to no turn.
        return run_for(None, plain_submit, self, partial(run_for, payer, job), *args, **kwargs)
