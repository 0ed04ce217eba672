"""Workers and clients on a task queue of one test's own."""

import asyncio
import uuid
from collections import Counter
from contextlib import asynccontextmanager

from twinflow import dotnet
from twinflow.temporal import WorkflowClient, WorkflowWorker, connect
from twinflow.traces import check, diff


class Cluster:
    def __init__(self, server):
        self.server = server
        self.queue = uuid.uuid4().hex

    def worker(self, workflow, **options):
        return WorkflowWorker(self.server, workflow, **{"task_queue": self.queue, **options})

    @asynccontextmanager
    async def second_worker(self, workflow):
        """One connection takes only one worker for a queue."""
        server = await connect(self.server.service_client.config.target_host)
        async with WorkflowWorker(server, workflow, task_queue=self.queue):
            yield

    def client(self, workflow, **options):
        return WorkflowClient(self.server, workflow, task_queue=self.queue, **options)

    @asynccontextmanager
    async def serving(self, workflow, **options):
        async with asyncio.timeout(90), self.worker(workflow):
            yield self.client(workflow, **options)

    async def run(self, workflow, message=1, **options):
        async with self.serving(workflow, **options) as client:
            result = await client.run(message)
            # A task that a stopping worker drops costs the next one ten seconds.
            handle = self.server.get_workflow_handle(result.session_id)
            while (await handle.describe()).raw_description.HasField("pending_workflow_task"):
                pass
            return result

    async def executions(self, session_id):
        """The events of each of a session's executions, first to last."""
        described = await self.server.get_workflow_handle(session_id).describe()
        run_id, found = described.raw_description.workflow_execution_info.first_run_id, []
        while run_id:
            found.append((await self.server.get_workflow_handle(session_id, run_id=run_id).fetch_history()).events)
            run_id = found[-1][-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        return found


async def error_of(running):
    """What a run failed with, which one API raises and the other reports."""
    try:
        return (await running).error
    except Exception as error:
        return error


def id_of(request):
    return request.RequestId if isinstance(request, dotnet.ExternalRequest) else request.request_id


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110 (the condition is met in another process)
            await asyncio.sleep(0.02)


def tree_of(spans):
    """Each span by its name, its status, its events, and the names of its parent and of what it links to."""
    names = {span.key: span.name for span in spans}
    return Counter(
        (
            span.name,
            span.status,
            tuple(event.name for event in span.events),
            span.parent_key and names[span.parent_key],
            tuple(sorted(names[link.key] for link in span.links)),
        )
        for span in spans
    )


def assert_same_trace(local, remote):
    findings, comparison = check(remote), diff(local, remote)
    assert findings.clean, "\n".join(findings.lines())
    assert comparison.identical, str(comparison)
    assert tree_of(remote) == tree_of(local)
    assert len({span.key for span in remote}) == len(remote)
    assert len({span.trace_id for span in remote}) == len({span.trace_id for span in local})
