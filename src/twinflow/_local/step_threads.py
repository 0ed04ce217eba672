"""Steps that run in a thread or another task, and so can outlive the attempt that started them."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from inspect import isawaitable
from typing import Any

from twinflow._core.errors import WorkflowException
from twinflow._core.session import Session
from twinflow._core.turn import Turn, with_note
from twinflow._core.wire import Codec


def turns_with_threads(session: Session) -> list[Turn]:
    """Those that were cut short while a step ran in a thread or another task, which goes on. In sub-workflows too."""
    turns = [turn for turn in session.turns if not turn.is_finished and _threads_of(turn)]
    return turns + [turn for child in session.children.values() for turn in turns_with_threads(child)]


async def record_threads(turns: list[Turn], codec: Codec, seconds: float) -> list[str]:
    """Wait that long for such steps, and record the results of those that finish. Returns the keys to save."""
    threads = [(turn.steps, key, thread) for turn in turns for key, thread in _threads_of(turn).items()]
    keys = []
    try:
        await wait_for([thread for _, _, thread in threads], seconds)
    finally:
        for records, key, thread in threads:
            if records is not None and thread.done() and has_result(thread):
                with suppress(WorkflowException):
                    records[key] = [codec.encode(thread.result(), "a step's result")]
                    keys += with_note(key, records)
    return keys


async def wait_for(futures: list[Future[Any]], seconds: float | None) -> None:
    if waits := [asyncio.wrap_future(future) for future in futures if not future.done()]:
        for each in waits:
            each.add_done_callback(lambda done: done.cancelled() or done.exception())  # Nobody is left to be told.
        await asyncio.wait(waits, timeout=seconds)


def has_result(thread: Future[Any]) -> bool:
    return not thread.cancelled() and thread.exception() is None and not isawaitable(thread.result())


def _threads_of(turn: Turn) -> dict[str, Future[Any]]:
    threads = {key: record for key, record in (turn.steps or {}).items() if isinstance(record, Future)}
    return {key: thread for key, thread in threads.items() if not thread.cancelled()}


def in_thread(function: Callable[[], Any]) -> Future[Any]:
    """Unlike the loop's own future, this one can be waited for from another loop."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            if future.set_running_or_notify_cancel():
                future.set_result(function())
        except StopIteration as error:  # A future of asyncio cannot hold one.
            future.set_exception(RuntimeError(f"The step raised {error!r}."))
        except BaseException as error:
            future.set_exception(error)

    asyncio.get_running_loop().run_in_executor(None, copy_context().run, run)
    return future
