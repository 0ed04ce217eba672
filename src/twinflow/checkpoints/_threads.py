"""A store's own thread, and a lock that keeps a fork from catching it half-way."""

import asyncio
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

_Result = TypeVar("_Result")
_Together = Callable[[Sequence[Callable[[], Any]]], list[Any]]
_MOST_TOGETHER = 64


class _Job(NamedTuple):
    work: Callable[[], Any]
    then: Callable[[], None] | None
    together: _Together | None
    key: object
    future: "asyncio.Future[Any]"


class Gate:
    """A lock that a fork waits for. `before_fork` is called with it held, to close what a child must not inherit."""

    def __init__(self, before_fork: Callable[[], None] = lambda: None) -> None:
        self._lock = threading.Lock()
        self._before_fork = before_fork
        with _MAKING_GATES:
            _GATES.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_GATES: weakref.WeakSet[Gate] = weakref.WeakSet()
_MAKING_GATES = threading.Lock()
_closed_for_fork: list[Gate] = []


def _close_gates() -> None:
    _MAKING_GATES.acquire()
    for gate in list(_GATES):
        gate._lock.acquire()
        _closed_for_fork.append(gate)
        gate._before_fork()


def _open_gates() -> None:
    while _closed_for_fork:
        _closed_for_fork.pop()._lock.release()
    _MAKING_GATES.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_gates, after_in_parent=_open_gates, after_in_child=_open_gates)


class Worker:
    """Does one store's blocking work, in order. A job runs to its end even if its caller is cancelled.

    `run_in_executor` costs twice as much for each job, and a store that waits for a lock would fill the loop's pool.
    """

    def __init__(self) -> None:
        self._gate = Gate()
        self._serving: tuple[threading.Thread, SimpleQueue[_Job | None], weakref.finalize[Any, Any]] | None = None

    def run(
        self,
        job: Callable[[], _Result],
        then: Callable[[], None] | None = None,
        *,
        together: _Together | None = None,
        key: object = None,
    ) -> "asyncio.Future[_Result]":
        """`then` follows the job, whether that fails or not.

        Jobs that wait in a row and have the same `together`, but not the same `key`, are handed to it as one batch.
        It must do all of them and return their results, or do none and raise. They are then tried one by one.
        """
        future: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
        with self._gate:
            if self._serving is None or not self._serving[0].is_alive():  # A thread does not survive a fork.
                jobs: SimpleQueue[_Job | None] = SimpleQueue()
                thread = threading.Thread(target=_serve, args=(jobs,), name="twinflow-checkpoints", daemon=True)
                thread.start()
                self._serving = thread, jobs, weakref.finalize(self, jobs.put, None)
            self._serving[1].put(_Job(job, then, together, key, future))
        return future

    async def stop(self, last_job: Callable[[], None] = lambda: None) -> None:
        """End the thread once it has done its jobs. A later job starts another."""
        ending: list[threading.Thread] = []

        def end_if_idle() -> None:
            with self._gate:
                if self._serving is not None and self._serving[1].empty():
                    (thread, _, end), self._serving = self._serving, None
                    end()
                    ending.append(thread)

        await self.run(last_job, end_if_idle)
        for thread in ending:
            thread.join()  # It has only to return.


def _serve(jobs: "SimpleQueue[_Job | None]") -> None:
    waiting: list[_Job | None] = []
    while (job := waiting.pop() if waiting else jobs.get()) is not None:
        batch = {job.key: job}
        while job.together is not None and not waiting and not jobs.empty() and len(batch) < _MOST_TOGETHER:
            waiting.append(jobs.get())
            if waiting[0] is not None and waiting[0].together == job.together and waiting[0].key not in batch:
                batch[waiting[0].key] = waiting[0]
                waiting.clear()
        _perform(list(batch.values()))
        del job, batch  # A job refers to its store, which could otherwise never be collected.


def _perform(batch: list[_Job]) -> None:
    outcomes: list[tuple[Any, BaseException | None]]
    try:
        together = batch[0].together
        results = [batch[0].work()] if together is None else together([job.work for job in batch])
        outcomes = [(result, None) for result in results]
    except BaseException as error:
        if len(batch) > 1:
            for job in batch:
                _perform([job])
            return
        outcomes = [(None, error)]
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Any, BaseException | None]]] = {}
    for job, (result, failure) in zip(batch, outcomes, strict=True):
        try:
            if job.then is not None:
                job.then()
        except BaseException as error:
            failure = error
        by_loop.setdefault(job.future.get_loop(), []).append((job.future, result, failure))
    for loop, settled in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(_settle, settled)


def _settle(outcomes: "list[tuple[asyncio.Future[Any], Any, BaseException | None]]") -> None:
    for future, result, failure in outcomes:
        if future.cancelled():
            continue
        if failure is None:
            future.set_result(result)
        else:
            future.set_exception(failure)
