"""Stores that were written for upstream resume our sessions. Their packages are heavy, so .ci/front-ends runs this."""

import json
import os
import uuid
from contextlib import asynccontextmanager

import psycopg
import pytest
from agent_framework_azure_cosmos import CosmosCheckpointStorage
from agent_framework_community_postgres import PostgresCheckpointStorage, PostgresPersistence

import twinflow
from tests.agents.test_turns import answer, flaky_payer


class Container:
    """What the store uses of a Cosmos DB container. As there, a document is JSON, and gains system fields."""

    def __init__(self):
        self.documents = {}

    async def upsert_item(self, body):
        assert not set(body["id"]) & set("/\\?#")
        self.documents[body["workflow_name"], body["id"]] = json.dumps(body | {"_etag": "1", "_ts": 1}, sort_keys=True)

    async def delete_item(self, item, partition_key):
        del self.documents[partition_key, item]

    async def query_items(self, query, parameters, **_):
        found = [json.loads(text) for text in self.documents.values()]
        for document in sorted(found, key=lambda each: each["timestamp"], reverse=query.endswith("DESC")):
            if all(document[each["name"].lstrip("@")] == each["value"] for each in parameters):
                yield document


@pytest.fixture(params=["cosmos", "postgres"])
async def opened(request):
    """Opens the store anew, as another process would."""
    container, dsn, schema = Container(), os.environ.get("TWINFLOW_TEST_POSTGRES_DSN"), f"test_{uuid.uuid4().hex}"
    place = {"application_id": "test", "connection_string": dsn, "schema": schema}

    @asynccontextmanager
    async def opened():
        cosmos = request.param == "cosmos"
        async with (
            CosmosCheckpointStorage(container_client=container)
            if cosmos
            else PostgresCheckpointStorage(**place) as store
        ):
            yield store

    if request.param == "cosmos":
        yield opened
        return
    if dsn is None:
        pytest.skip("Set TWINFLOW_TEST_POSTGRES_DSN.")
    async with await psycopg.AsyncConnection.connect(dsn, autocommit=True) as connection:
        await connection.execute(f"CREATE SCHEMA {schema}")
        try:
            async with PostgresPersistence(**place) as persistence:
                await persistence.migrate()
            yield opened
        finally:
            await connection.execute(f"DROP SCHEMA {schema} CASCADE")


async def test_an_approval_outlasts_restarts_and_a_failure(opened):
    agent = flaky_payer(ran := [])

    async def run(**arguments):
        async with opened() as store:
            builder = twinflow.WorkflowBuilder(name="refunds", start_executor=agent, checkpoint_storage=store)
            return await builder.build().run(**arguments)

    [request] = (await run(message="go")).get_request_info_events()
    with pytest.raises(ConnectionError):
        await run(responses=answer(request))
    result = await run(responses=answer(request))
    assert (result.get_outputs()[0].text, ran, result.session_usage.input_tokens) == ("got done", ["charged"], 20)
    with pytest.raises(twinflow.AlreadyAnsweredError):
        await run(responses=answer(request))
