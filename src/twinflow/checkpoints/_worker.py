"""A thread that does one store's blocking work, in order."""

import asyncio
import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_Job = tuple[Callable[[], Any], "asyncio.Future[Any]"]


class Worker:
    """A job whose caller is cancelled either never starts or runs to its end, ahead of every later job.

    `run_in_executor` costs twice as much for each job, and a store that waits for a lock would fill the loop's pool.
    """

    def __init__(self) -> None:
        self._queues: dict[int, SimpleQueue[_Job | None]] = {}  # By process, as a thread does not survive a fork.

    def run(self, job: Callable[[], _Result]) -> "asyncio.Future[_Result]":
        fresh: SimpleQueue[_Job | None] = SimpleQueue()
        jobs = self._queues.setdefault(os.getpid(), fresh)
        if jobs is fresh:
            threading.Thread(target=_serve, args=(jobs,), name="twinflow-checkpoints", daemon=True).start()
            weakref.finalize(self, jobs.put, None)
        future: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
        jobs.put((job, future))
        return future


def _serve(jobs: "SimpleQueue[_Job | None]") -> None:
    while (item := jobs.get()) is not None:
        _perform(*item)
        del item  # The job refers to its store, which could otherwise never be collected.


def _perform(job: Callable[[], Any], future: "asyncio.Future[Any]") -> None:
    if future.cancelled():
        return
    settle: Callable[[Any], None]
    try:
        settle, outcome = future.set_result, job()
    except BaseException as error:
        settle, outcome = future.set_exception, error
    with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
        future.get_loop().call_soon_threadsafe(lambda: None if future.cancelled() else settle(outcome))
