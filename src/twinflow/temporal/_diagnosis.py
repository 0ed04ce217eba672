"""Tells a session that is slow from one that nobody serves."""

from datetime import timedelta
from typing import Any

from temporalio.api.enums.v1 import PendingActivityState, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowHandle, WorkflowQueryFailedError
from temporalio.service import RPCError

from twinflow.temporal._connection import TIMEOUT
from twinflow.temporal._errors import DifferentGraphError, NoWorkerError, TemporalHostError
from twinflow.temporal._protocol import DIFFERENT_GRAPH, PING

LEAST_WAIT = 4.0
"""A call goes first to the worker that last had the session, and only after two seconds to another."""


def no_worker(task_queue: str, session_id: str) -> str:
    return (
        f"No worker is serving the task queue {task_queue!r}. Start one with `twinflow worker MODULE:WORKFLOW "
        f"--task-queue QUEUE`. Session {session_id!r} is kept, and goes on when one does."
    )


async def diagnose(client: Client, session: WorkflowHandle[Any, Any], patience: float) -> TemporalHostError | None:
    described = await session.describe(rpc_timeout=TIMEOUT)
    activities = described.raw_description.pending_activities
    busy_queues, other_queues = set(), set()
    for activity in activities:
        queue = activity.activity_options.task_queue.name
        if activity.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED:
            busy_queues.add(queue)
        elif activity.last_failure.application_failure_info.type == DIFFERENT_GRAPH:
            return DifferentGraphError(
                f"{activity.last_failure.message} The session is kept, and goes on when a worker with its graph "
                "serves that queue. Give each version of a graph a task queue of its own."
            )
        elif queue != described.task_queue:
            other_queues.add(queue)
    for queue in sorted(other_queues - busy_queues):
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        if not (await client.workflow_service.describe_task_queue(request, timeout=TIMEOUT)).pollers:
            return NoWorkerError(no_worker(queue, session.id))
    if described.task_queue in busy_queues:
        return None
    # The server lists a poller for minutes after its death, so ask for a sign of life.
    try:
        await session.query(PING, rpc_timeout=timedelta(seconds=max(patience, LEAST_WAIT)))
    except (RPCError, WorkflowQueryFailedError) as error:
        return NoWorkerError(f"{no_worker(described.task_queue, session.id)} ({error.message})")
    return None
