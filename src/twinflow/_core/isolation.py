"""Runs a coroutine under its own context variables without the cost of a task.

The coroutine is stepped by hand. What it waits for is passed up to the task that drives it, so
time-outs, cancellation and `current_task` work as they do under a plain `await`.
"""

import types
from collections.abc import Coroutine, Generator
from contextvars import Context
from typing import Any, Final

DONE: Final = object()
Steps = Generator[Any, None, Any]


def begin(coroutine: Coroutine[Any, Any, None], context: Context) -> tuple[Steps, Any]:
    """Run up to the first suspension. Returns what the coroutine waits for, or DONE."""
    steps = coroutine.__await__()
    return steps, context.run(next, steps, DONE)


def throw(steps: Steps, context: Context, error: BaseException) -> Any:
    try:
        return context.run(steps.throw, error)
    except StopIteration:
        return DONE


@types.coroutine
def advance(
    steps: Steps, context: Context, awaited: Any, thrown: list[BaseException] | None = None
) -> Generator[Any, None, Any]:
    """Wait once on the coroutine's behalf, and run it up to its next suspension."""
    try:
        yield awaited
    except BaseException as raised:
        error = raised
    else:
        return context.run(next, steps, DONE)
    if thrown is not None:
        thrown.append(error)
    try:
        return throw(steps, context, error)  # Inside the `except` block, the coroutine would seem to be handling it.
    finally:
        del error  # Its traceback holds this frame.


async def finish(steps: Steps, context: Context, awaited: Any) -> None:
    while awaited is not DONE:
        awaited = await advance(steps, context, awaited)
