"""The activities of a worker. They run on its polling thread, and hand each turn to the executors' event loop."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from copy import copy
from functools import lru_cache, partial
from typing import Any

from attrs import asdict, define
from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from twinflow._core.findings import Failure
from twinflow._core.graph import Graph
from twinflow._core.wire import Json
from twinflow.temporal._dialects import Dialect
from twinflow.temporal._errors import PayloadError, WorkerLostError
from twinflow.temporal._payloads import LOAN_CHUNK, Shelf, pack, references_in, unpack
from twinflow.temporal._policy import is_retried
from twinflow.temporal._protocol import BEGIN, BORROW, DIFFERENT_GRAPH, REPORT, TURN
from twinflow.temporal._signals import Flusher, RunSignals
from twinflow.temporal._turn import Attempt

HEARTBEAT_SECONDS = 0.5
_CACHE_BYTES = 128_000_000


@define
class _Tally:
    """How a turn's earlier attempts ended, kept in its heartbeat details. All others lost their worker."""

    failures: int = 0
    refusals: int = 0

    def send(self) -> None:
        activity.heartbeat(asdict(self))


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

    async def borrow(self, text: bytes, shelf: Shelf) -> None:
        """Put on the shelf all that the text refers to."""
        for digest in references_in(text):
            if digest not in shelf.values:
                value = shelf.values[digest] = self._values.get(digest) or await self._fetch_once(digest)
                self.keep(digest, value)
                await self.borrow(value, shelf)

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
        self._identity = client.identity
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
        order, shelf = unpack(packed)
        info = activity.info()
        tally = _Tally(**info.heartbeat_details[0]) if info.heartbeat_details else _Tally()
        graph = self._graph_for(order, tally)
        beating = asyncio.create_task(_beat(tally))
        try:
            await self._loans.borrow(shelf.write([order["turn"], order["shared"], order["snapshot"]]), shelf)
            attempt = Attempt(self._dialect, graph, _session_id(), order, shelf)
            attempt.attempt = info.attempt - tally.refusals
            try:
                result = await self._at_home(lambda: _play(attempt, order, lost=attempt.attempt - 1 - tally.failures))
            finally:
                await self.flusher.flush()
        finally:
            beating.cancel()
        error = None if attempt.turn.failure is None else attempt.turn.failure.error
        if error is not None and not isinstance(error, PayloadError | WorkerLostError):
            tally.failures += 1
            if is_retried(order["policy"], error, tally.failures):
                tally.send()
                # This text reaches logs and the history with no payload codec, so it leaves out the exception's own.
                name = type(error).__name__
                text = f"The turn of {attempt.turn.executor_id!r} failed with {name}."
                raise ApplicationError(text, type=name, category=ApplicationErrorCategory.BENIGN)
        for digest, value in attempt.produced.values.items():
            self._loans.keep(digest, value)
        return result

    def _graph_for(self, order: Json, tally: _Tally | None = None) -> Graph:
        """This worker's graph, under the id that the client's build gave it."""
        if order["signature"] != self._dialect.graph.signature:
            if tally is not None:
                tally.refusals += 1
                tally.send()
            raise ApplicationError(
                f"The worker {self._identity!r} on the task queue {activity.info().task_queue!r} has a different graph "
                f"from the one that session {_session_id()!r} started with: its executors, edges or conditions differ.",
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


async def _beat(tally: _Tally) -> None:
    """The server's reply to a heartbeat is also how a cancellation arrives."""
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        tally.send()


def _session_id() -> str:
    return activity.info().workflow_id or ""
