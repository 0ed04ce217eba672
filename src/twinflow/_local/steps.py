"""Recorded steps: side effects whose results are kept on their turn, so that playing it again does not repeat them."""

import asyncio
import hashlib
import json
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from twinflow._core.call import Call
from twinflow._core.copying import Snapshot
from twinflow._core.errors import WorkflowCheckpointException, WorkflowException

_KEY: ContextVar[str] = ContextVar("twinflow.step_key")


def current_step_key() -> str:
    """Inside a step's function: 32 hex digits that are the same each time this step is run, and for no other.

    A process that dies after a step's effect and before its record runs the step again. Pass this key to the service
    that you call, as an idempotency key, and that does no harm.

    Raises:
        WorkflowException: No step is running.
    """
    try:
        return _KEY.get()
    except LookupError:
        raise WorkflowException("There is a step key only inside a function that ctx.step is running.") from None


def run_step(
    call: Call,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    threaded: bool,
) -> Coroutine[Any, Any, Any]:
    """The step gets its key now, and not when it is awaited, so that steps which overlap keep their order."""
    if not isinstance(name, str) or not callable(function):
        raise TypeError(
            f'A step takes a name, a function and its arguments, as in step("pay", pay, order): {function!r}.'
        )
    call.check_open("run a step")
    # The handler's own steps come in the same order each time. Those of tasks that it started may not.
    label = name if call.stage.is_turns_task(call.turn) else f"{name}\0{_digest(call, [list(args), dict(kwargs)])}"
    counts = call.step_counts = call.step_counts or {}
    counts[label] = counts.get(label, 0) + 1
    message = call.number if call.message.answers is None else call.message.answers.id
    threaded = threaded and not iscoroutinefunction(function)
    return _run(call, name, f"{message}\0{label}\0{counts[label]}", lambda: function(*args, **kwargs), threaded)


async def _run(call: Call, name: str, key: str, function: Callable[[], Any], threaded: bool) -> Any:
    stage, turn = call.stage, call.turn
    steps = turn.steps = {} if turn.steps is None else turn.steps
    where = f"the result of the step {name!r} of {turn.executor_id!r}"
    earlier = steps.get(key)
    if isinstance(earlier, Snapshot):
        return earlier.read()
    if isinstance(earlier, str):
        raise WorkflowCheckpointException(earlier)
    if isinstance(earlier, list):
        return stage.open_codec.decode(earlier[0], where)
    identity = json.dumps([stage.session_id, stage.work_key(), turn.step, turn.executor_id, key])
    token = _KEY.set(hashlib.sha256(identity.encode()).hexdigest()[:32])
    try:
        if threaded:
            # A thread cannot be cancelled, so a later attempt waits for this one, and does not start another.
            has_failed = (
                earlier is not None and earlier.done() and (earlier.exception() or isawaitable(earlier.result()))
            )
            running = steps[key] = _in_thread(function) if earlier is None or has_failed else earlier
            result = await asyncio.shield(asyncio.wrap_future(running))
        else:
            result = function()
        if isawaitable(result):
            result = await result
    finally:
        _KEY.reset(token)
    if not stage.is_saved:
        steps[key] = Snapshot(result) if stage.is_resumable else None
        return result
    try:
        steps[key] = [stage.open_codec.encode(result, where)]
    except WorkflowException as error:
        steps[key] = f"The step has run, and will not run again. {error}"
    await stage.record_step(turn, key)
    if isinstance(steps[key], str):
        raise WorkflowCheckpointException(steps[key])
    return result


def _in_thread(function: Callable[[], Any]) -> Future[Any]:
    """Unlike the loop's own future, this one can be waited for from another loop."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except StopIteration as error:  # A future of asyncio cannot hold one.
            future.set_exception(RuntimeError(f"The step raised {error!r}."))
        except BaseException as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    asyncio.get_running_loop().run_in_executor(None, copy_context().run, run)
    return future


def _digest(call: Call, arguments: list[Any]) -> str:
    parts = []
    for argument in (*arguments[0], *arguments[1].items()):
        with suppress(WorkflowException):  # A client among the arguments tells nothing about the step.
            parts.append(call.stage.open_codec.encode(argument, ""))
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
