"""The activities of a worker. They run on its polling thread, and hand each turn to the executors' event loop."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from copy import copy
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any

from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from twinflow._core.findings import Failure
from twinflow._core.graph import Graph
from twinflow._core.wire import Json
from twinflow.temporal._dialects import Dialect
from twinflow.temporal._errors import PayloadError, WorkerLostError
from twinflow.temporal._payloads import LOAN_CHUNK, Blobs, pack, references_in, refuse_if_large_encoded, unpack
from twinflow.temporal._policy import plan_retry
from twinflow.temporal._progress import Progress
from twinflow.temporal._protocol import BEGIN, BORROW, DIFFERENT_GRAPH, MAX_RECOVERIES, REPORT, TURN
from twinflow.temporal._signals import Flusher, RunSignals
from twinflow.temporal._turn import RESULT, Attempt

_CACHE_BYTES = 128_000_000


class _Loans:
    """Large values that this worker has made or borrowed, by digest, so that it seldom asks a session for one."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._values: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0
        self._fetching: dict[tuple[str | None, str], asyncio.Task[bytes]] = {}

    def keep(self, digest: str, text: bytes) -> None:
        self._size += len(text) - len(self._values.pop(digest, b""))
        self._values[digest] = text
        while self._size > _CACHE_BYTES:
            self._size -= len(self._values.popitem(last=False)[1])

    async def borrow(self, text: bytes, blobs: Blobs) -> None:
        """Add to `blobs` all that the text refers to."""
        for digest in references_in(text):
            if digest not in blobs.values:
                value = blobs.values[digest] = self._values.get(digest) or await self._fetch_once(digest)
                self.keep(digest, value)
                await self.borrow(value, blobs)

    async def _fetch_once(self, digest: str) -> bytes:
        key = (activity.info().workflow_run_id, digest)
        if key not in self._fetching:
            self._fetching[key] = asyncio.create_task(self._fetch(digest))
            self._fetching[key].add_done_callback(lambda _: self._fetching.pop(key))
        return await asyncio.shield(self._fetching[key])

    async def _fetch(self, digest: str) -> bytes:
        session = self._client.get_workflow_handle(_session_id(), run_id=activity.info().workflow_run_id)
        chunks: list[bytes] = []
        while not chunks or len(chunks[-1]) == LOAN_CHUNK:
            chunks.append(await session.query(BORROW, args=[digest, len(chunks) * LOAN_CHUNK], result_type=bytes))
        return b"".join(chunks)


class Activities:
    def __init__(self, client: Client, dialect: Dialect, home: asyncio.AbstractEventLoop) -> None:
        self._dialect = dialect
        self._home = home
        self._client = client
        self._loans = _Loans(client)
        self._graph_under = lru_cache(256)(partial(_under_id, dialect.graph))
        self.flusher = Flusher(dialect.graph)

    @activity.defn(name=BEGIN)
    async def begin(self, packed: RawValue) -> RawValue:
        order, _ = unpack(packed)
        signals = RunSignals(self._graph_for(order), _session_id(), order["trace"])
        return pack({"trace": signals.begin(order["caller"], order["causes"], order["step"])})

    @activity.defn(name=REPORT)
    async def report(self, packed: RawValue) -> RawValue:
        order, _ = unpack(packed)
        signals = RunSignals(self._graph_for(order), _session_id(), order["trace"])
        signals.report(order["reports"])
        if order["ending"] is not None:
            signals.end(order["ending"])
        await self.flusher.flush()
        return pack({})

    @activity.defn(name=TURN)
    async def turn(self, packed: RawValue) -> RawValue:
        order, blobs = unpack(packed)
        progress = Progress(self._client, order.get("room"))
        graph = self._graph_for(order, progress)
        beating = asyncio.create_task(progress.keep_beating(order["policy"]["lost_after"]))
        try:
            parts = [order["turn"], order["shared"], order["snapshot"], order.get("journal"), *order.get("left", ())]
            await self._loans.borrow(blobs.write(parts), blobs)
            attempt = Attempt(self._dialect, graph, _session_id(), order, blobs, progress)
            attempt.attempt = activity.info().attempt - progress.refusals
            try:
                result = await self._at_home(lambda: _play(attempt, order, attempt.attempt - 1 - progress.failures))
                await self._raise_if_retried(attempt, order, progress)
            finally:
                await self.flusher.flush()
            try:
                await refuse_if_large_encoded(result, RESULT, self._client.data_converter, progress.context)
            except PayloadError as error:
                result = attempt.refuse(error)
        except BaseException:
            progress.beat()
            raise
        finally:
            beating.cancel()
        for digest, value in attempt.produced.values.items():
            self._loans.keep(digest, value)
        return result

    async def _raise_if_retried(self, attempt: Attempt, order: Json, progress: Progress) -> None:
        executor_id, failure = attempt.turn.executor_id, attempt.turn.failure
        if failure is None or isinstance(failure.error, PayloadError | WorkerLostError):
            return
        progress.failures += 1
        is_retried, pause = plan_retry(order["policy"], attempt.policy.retry, failure.error, progress.failures)
        if not is_retried:
            return
        await attempt.record_threads()
        # These texts reach logs and the history with no payload codec, so they leave out the exception's own.
        name = type(failure.error).__name__
        detail = f"Attempt {attempt.attempt} failed with {name}."
        detail += "" if pause is None else f" The next follows in {pause:.3g} s."
        progress.retries = [*progress.retries, detail][:MAX_RECOVERIES]
        RunSignals(attempt.graph, attempt.session_id, order["trace"]).recovered("retry", executor_id, detail)
        raise ApplicationError(
            f"The turn of {executor_id!r} failed with {name}.",
            type=name,
            category=ApplicationErrorCategory.BENIGN,
            next_retry_delay=None if pause is None else timedelta(seconds=max(pause, 0.001)),  # Zero means unset.
        )

    def _graph_for(self, order: Json, progress: Progress | None = None) -> Graph:
        """This worker's graph, under the id that the client's build gave it."""
        if order["signature"] != self._dialect.graph.signature:
            if progress is not None:
                progress.refusals += 1
                progress.beat()
            raise ApplicationError(
                f"The worker {self._client.identity!r} on the task queue {activity.info().task_queue!r} has a "
                f"different graph from the one that session {_session_id()!r} started with: its executors, edges or "
                "conditions differ.",
                type=DIFFERENT_GRAPH,
            )
        return self._graph_under(order["graph_id"])

    async def _at_home(self, work: Callable[[], Coroutine[Any, Any, RawValue]]) -> RawValue:
        """Run it on the executors' loop. If cancelled, wait until it has stopped, so that its spans have ended."""
        stopped: Future[None] = Future()
        tasks: list[asyncio.Task[RawValue]] = []

        def start() -> None:
            tasks.append(asyncio.create_task(work()))
            tasks[0].add_done_callback(lambda _: stopped.set_result(None))

        self._home.call_soon_threadsafe(start)
        stopping = asyncio.wrap_future(stopped)
        try:
            await asyncio.shield(stopping)
        except asyncio.CancelledError:
            self._home.call_soon_threadsafe(lambda: tasks[0].cancel())
            await asyncio.shield(stopping)
            raise
        return tasks[0].result()


def _under_id(graph: Graph, graph_id: str) -> Graph:
    twin = copy(graph)
    twin.id = graph_id
    return twin


async def _play(attempt: Attempt, order: Json, lost: int) -> RawValue:
    if lost >= order["policy"]["max_lost"]:
        executor_id = attempt.turn.executor_id
        error = WorkerLostError(
            f"The turn of {executor_id!r} was started {lost} times, and no worker finished it. See the workers' logs: "
            "it may crash them, or block them for longer than its policy's lost_after or timeout."
        )
        return attempt.fail(Failure(error, executor_id))
    with RunSignals(attempt.graph, attempt.session_id, order["trace"]).steps() as attempt.observer:
        return await attempt.play()


def _session_id() -> str:
    return activity.info().workflow_id or ""
