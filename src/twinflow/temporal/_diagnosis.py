"""Tells a session that is slow from one that nobody serves."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from temporalio.api.enums.v1 import PendingActivityState, PendingWorkflowTaskState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowHandle, WorkflowQueryFailedError
from temporalio.service import RPCError

from twinflow.temporal._connection import calling
from twinflow.temporal._errors import DifferentGraphError, NoWorkerError, TemporalHostError
from twinflow.temporal._protocol import DIFFERENT_GRAPH, PING, TURN

T = TypeVar("T")

_LEAST_PING_WAIT = 4.0
"""A query goes first to the worker that last had the session, and only after two seconds to another."""


class Watch:
    """Waits on a session, and looks for the cause each time that `patience` runs out."""

    def __init__(self, client: Client, session_id: str, patience: float | None) -> None:
        self._client = client
        self._session: WorkflowHandle[Any, Any] = client.get_workflow_handle(session_id)
        self._patience = patience

    async def progress(self, call: Coroutine[Any, Any, T]) -> T:
        """For a call that waits for the session's turns."""
        return await self._wait(call, self._find_idle_turn)

    async def reply(self, call: Coroutine[Any, Any, T]) -> T:
        """For a call that any worker on the session's own queue can answer."""
        return await self._wait(call, self._find_no_host)

    async def _wait(
        self, call: Coroutine[Any, Any, T], diagnose: Callable[[], Awaitable[TemporalHostError | None]]
    ) -> T:
        task = asyncio.create_task(call)
        try:
            async with calling(self._client, self._session.id, limit=None):
                while not (await asyncio.wait([task], timeout=self._patience))[0]:
                    problem = await diagnose()
                    if problem is not None and not task.done():
                        raise problem
                return task.result()
        finally:
            task.cancel()

    async def _find_idle_turn(self) -> TemporalHostError | None:
        described = await self.describe()
        busy_queues, idle_queues = set(), set()
        for activity in described.raw_description.pending_activities:
            queue = activity.activity_options.task_queue.name
            if activity.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED:
                busy_queues.add(queue)
            elif activity.last_failure.application_failure_info.type == DIFFERENT_GRAPH:
                return DifferentGraphError(
                    f"{activity.last_failure.message} The session is kept, and goes on when a worker with its graph "
                    "serves that queue. Give each version of a graph a task queue of its own."
                )
            elif activity.activity_type.name != TURN and activity.last_failure.HasField("application_failure_info"):
                return TemporalHostError(
                    f"A worker on the task queue {queue!r} fails at {activity.activity_type.name}: "
                    f"{activity.last_failure.message} See its log. The session is kept, and goes on once it is fixed."
                )
            else:
                idle_queues.add(queue)
        for queue in sorted(idle_queues - busy_queues - {described.task_queue}):
            # A worker that is full stops polling for turns, but not for sessions.
            request = DescribeTaskQueueRequest(
                namespace=self._client.namespace,
                task_queue=TaskQueue(name=queue),
                task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
            )
            async with calling(self._client):
                pollers = (await self._client.workflow_service.describe_task_queue(request)).pollers
            if not pollers:
                return self._no_worker(queue)
        return None if described.task_queue in busy_queues else await self._find_no_host()

    async def _find_no_host(self) -> TemporalHostError | None:
        # The server lists a poller for minutes after its death, so ask for a sign of life.
        try:
            await asyncio.wait_for(self._session.query(PING), max(self._patience or 0, _LEAST_PING_WAIT))
        except (TimeoutError, RPCError, WorkflowQueryFailedError) as error:
            described = await self.describe()
            # A query waits for a task that a worker has taken. If that worker is dead, the task soon times out.
            state = described.raw_description.pending_workflow_task.state
            if state != PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED:
                problem = self._no_worker(described.task_queue)
                problem.__cause__ = error
                return problem
        return None

    async def describe(self) -> WorkflowExecutionDescription:
        async with calling(self._client, self._session.id):
            return await self._session.describe()

    def _no_worker(self, task_queue: str) -> NoWorkerError:
        return NoWorkerError(
            f"No worker is serving the task queue {task_queue!r}. Start one with `twinflow worker MODULE:WORKFLOW "
            f"--task-queue QUEUE`. Session {self._session.id!r} is kept, and goes on when one does."
        )
