"""A worker: it hosts sessions, and plays the turns of one graph."""

import asyncio
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextvars import copy_context
from datetime import timedelta
from typing import Any, Self

from temporalio.client import Client
from temporalio.worker import Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from twinflow.temporal._activities import Activities
from twinflow.temporal._arguments import name_of_tool
from twinflow.temporal._connection import check_namespace
from twinflow.temporal._dialects import AnyWorkflow, dialect_of
from twinflow.temporal._progress import THROTTLE_SECONDS
from twinflow.temporal._protocol import default_task_queue
from twinflow.temporal._session import SessionWorkflow

# Sessions share no state through modules, so loading them afresh for each would only cost time.
SANDBOX = SandboxedWorkflowRunner(restrictions=SandboxRestrictions.default.with_passthrough_modules("twinflow"))


class WorkflowWorker:
    """Serves one workflow on one task queue, inside `async with` or until `run` is cancelled.

    Handlers run on the event loop that starts it. Polling and heartbeats have a thread of their own, so a handler that
    keeps that loop busy is not taken for a lost worker.

    Args:
        task_queue: By default "twinflow-" and the workflow's name, or else its start executor's id.
        max_concurrent_turns: How many turns it takes on at once. For CPU-bound handlers, keep it low.
        shutdown_grace: Seconds that running turns get when it stops. Those that need more go to another worker.
        tools: Those that a run's `tools=` may name. An agent gets only the ones that its run was given.
    """

    def __init__(
        self,
        client: Client,
        workflow: AnyWorkflow,
        *,
        task_queue: str | None = None,
        max_concurrent_turns: int = 100,
        shutdown_grace: float = 10.0,
        tools: Iterable[Any] = (),
    ) -> None:
        if max_concurrent_turns < 1:
            raise ValueError(f"max_concurrent_turns must be at least 1, not {max_concurrent_turns}.")
        self._client = client
        self._dialect = dialect_of(workflow)
        self._dialect.tools = {name: tool for tool in tools if (name := name_of_tool(tool))}
        self.task_queue = task_queue or default_task_queue(self._dialect.graph)
        self._max_concurrent_turns = max_concurrent_turns
        self._shutdown_grace = shutdown_grace
        self._stop: Future[None] | None = None

    async def run(self) -> None:
        """Serve until cancelled, or until the server refuses the worker."""
        async with self:
            await self.wait()

    async def wait(self) -> None:
        """Inside `async with`: wait until cancelled, or raise what has stopped the worker."""
        await asyncio.shield(self._ended)

    async def __aenter__(self) -> Self:
        if self._stop is not None:
            raise RuntimeError("This worker is already running. Make another WorkflowWorker.")
        await check_namespace(self._client)
        await self._dialect.prepare()
        activities = Activities(self._client, self._dialect, asyncio.get_running_loop())
        started: Future[None] = Future()
        ended: Future[None] = Future()
        stop = self._stop = Future()

        def poll() -> None:
            try:
                ended.set_result(asyncio.run(self._poll(activities, started, stop)))
            except BaseException as error:
                ended.set_exception(error)
            finally:
                activities.flusher.close()

        threading.Thread(target=copy_context().run, args=[poll], name="twinflow-worker", daemon=True).start()
        self._ended = asyncio.wrap_future(ended)
        try:
            await asyncio.wait([asyncio.wrap_future(started), self._ended], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not started.done():
                await self.__aexit__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        stop, self._stop = self._stop, None
        if stop is not None:
            stop.set_result(None)
            await self.wait()

    async def _poll(self, activities: Activities, started: Future[None], stop: Future[None]) -> None:
        worker = Worker(
            self._client,
            task_queue=self.task_queue,
            workflows=[SessionWorkflow],
            activities=[activities.begin, activities.turn, activities.report],
            workflow_runner=SANDBOX,
            max_concurrent_activities=self._max_concurrent_turns,
            # How long a session waits for the worker that last had it, which may be dead.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
            max_heartbeat_throttle_interval=timedelta(seconds=THROTTLE_SECONDS),
            graceful_shutdown_timeout=timedelta(seconds=self._shutdown_grace),
        )
        running = asyncio.create_task(worker.run())
        started.set_result(None)
        await asyncio.wait([running, asyncio.wrap_future(stop)], return_when=asyncio.FIRST_COMPLETED)
        if not running.done():
            await worker.shutdown()
        await running
