"""A `@workflow` function, and a workflow that is an agent, with a new worker for each half of the work."""

import asyncio
import threading
from dataclasses import dataclass

import twinflow
from tests.agents.test_workflow_agent import chain, counting, outer, payer
from twinflow import RunContext, step, workflow


@dataclass
class Draft:
    text: str


async def test_a_function_goes_on_from_its_steps(cluster):
    ran, failures = [], [ConnectionError()]

    @step
    async def write(topic: str, client: object) -> Draft:
        ran.append(topic)
        return Draft(topic)

    @workflow
    async def essays(topics: list[str], ctx: RunContext) -> list[str]:
        drafts = [await write(topic, threading.Lock()) for topic in topics]
        if failures:
            raise failures.pop()
        return await asyncio.gather(*(ctx.request_info(draft, str) for draft in drafts))

    def build():
        return essays.build(retry=twinflow.Retry(attempts=2, delay=0.01))

    first = await cluster.run(build(), ["tea", "jam"])
    async with cluster.serving(build()) as client:
        later = client.get(first.session_id)
        await later.respond({each.request_id: each.data.text.upper() for each in await later.pending_requests()})
        assert ((await later.result()).outputs, ran) == ([["TEA", "JAM"]], ["tea", "jam"])


async def test_a_workflow_as_an_agent_is_a_step(cluster, api):
    paid = []

    def build():
        return outer(chain(api, payer(paid), counting("clerk")))

    first = await cluster.run(build(), "refund")
    async with cluster.serving(build()) as client:
        later = client.get(first.session_id)
        [request] = await later.pending_requests()
        await later.respond({request.request_id: request.data.to_function_approval_response(True)})
        assert ((await later.result()).outputs[0].text, paid) == ("got paid\nclerk 4", ["once"])
