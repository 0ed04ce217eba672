"""Payload codecs that make payloads larger, or that depend on their serialization context."""

import base64
from dataclasses import astuple

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.converter import ActivitySerializationContext, DataConverter, PayloadCodec, WithSerializationContext

from tests.temporal.cluster import Cluster, id_of
from tests.temporal.test_operating import QUICKLY, step
from tests.twins import Flow, output
from twinflow.temporal import PayloadError, connect


class Base64(PayloadCodec, WithSerializationContext):
    """Like one that picks its key by the context, it opens only what was sealed under the same one."""

    def __init__(self, label=b""):
        self.label = label

    def with_context(self, context):
        is_activity = isinstance(context, ActivitySerializationContext)
        facts = (context.workflow_id, context.workflow_type, context.activity_type) if is_activity else astuple(context)
        return Base64(repr(facts).encode())

    async def encode(self, payloads):
        metadata = {"encoding": b"base64", "label": self.label}
        return [Payload(metadata=metadata, data=base64.b64encode(p.SerializeToString())) for p in payloads]

    async def decode(self, payloads):
        assert all(payload.metadata["label"] == self.label for payload in payloads)
        return [Payload.FromString(base64.b64decode(payload.data)) for payload in payloads]


@pytest.fixture
async def cluster(address):
    return Cluster(await connect(address, data_converter=DataConverter(payload_codec=Base64())))


async def test_each_payload_is_opened_in_the_context_that_sealed_it(cluster):
    calls = []

    async def act(answer, ctx):
        await step(ctx, "note", calls.append, "step")
        calls.append("turn")
        if calls.count("turn") == 1:
            raise ConnectionError
        await output(answer, ctx)

    flow = Flow("python").ask("ask").step("end", act).chain("a", "ask", "end").policy(retry=QUICKLY)
    async with cluster.serving(flow.build()) as client:
        run = client.get((await client.run(1)).session_id)
        await run.respond({id_of((await run.pending_requests())[0]): "yes"})
        assert ((await run.result()).outputs, calls) == (["yes"], ["step", "turn", "turn"])


async def test_the_limit_applies_after_the_codec(cluster):
    calls = []

    async def fill(size, ctx):
        calls.append(size)
        await ctx.set("big", "x" * size)

    async with cluster.serving(Flow("python").step("a", fill).policy(retry=QUICKLY).build()) as client:
        assert (await client.run(1_500_000)).outcome == "completed"
        with pytest.raises(PayloadError, match=r"turn of 'a' .* after the payload codec, takes 2,2"):
            await client.run(1_700_000)
    assert calls == [1_500_000, 1_700_000]
