"""`python use_extra.py EXTRA` does one job with that extra, where no other is installed. See .ci/installs."""

import asyncio
import os
import sys
import threading
import urllib.request
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import twinflow
from twinflow import WorkflowBuilder, WorkflowContext, executor


@executor
async def shout(text: str, ctx: WorkflowContext[None, str]) -> None:
    await ctx.yield_output(text.upper())


async def agents():
    from twinflow.orchestrations import HandoffBuilder
    from twinflow.testing import scripted_agent

    team = [scripted_agent("triage", {"handoff": "billing"}), scripted_agent("billing", "Refunded.")]
    result = await HandoffBuilder(participants=team).with_start_agent(team[0]).build().run("Help")
    assert result.get_outputs()[-1].text == "Refunded."


async def docs():
    import mkdocstrings_handlers.python
    import zensical

    assert mkdocstrings_handlers.python.get_handler
    assert zensical.build


async def listen():
    from twinflow import traces

    async with traces.listen(port=0, grpc_port=0) as listener:
        page = await asyncio.to_thread(lambda: urllib.request.urlopen(listener.http).read())
    assert b"<html" in page


async def otlp():
    from twinflow.observability import configure_otel_providers, flush_otel_providers

    paths = set()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            paths.add(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_): ...

    server = HTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    configure_otel_providers(otlp_endpoint=f"http://127.0.0.1:{server.server_port}", otlp_protocol="http/protobuf")
    await WorkflowBuilder(start_executor=shout).build().run("hi")
    assert flush_otel_providers()
    assert paths == {"/v1/traces", "/v1/metrics", "/v1/logs"}


async def postgres():
    import psycopg

    dsn, schema = os.environ["TWINFLOW_TEST_POSTGRES_DSN"], f"install_{uuid.uuid4().hex}"
    async with twinflow.PostgresCheckpointStorage(dsn, schema=schema) as store:
        workflow = WorkflowBuilder(start_executor=shout, checkpoint_storage=store).build()
        await workflow.session("one").run("hi")
        assert [session.status for session in await workflow.list_sessions()] == ["completed"]
    with psycopg.connect(dsn) as connection:
        connection.execute(f"DROP SCHEMA {schema} CASCADE")


async def temporal():
    from twinflow.temporal import WorkflowClient, WorkflowWorker, connect

    server = await connect(os.environ["TWINFLOW_TEST_TEMPORAL_ADDRESS"])
    workflow = WorkflowBuilder(name=f"install-{uuid.uuid4().hex}", start_executor=shout).build()
    async with WorkflowWorker(server, workflow):
        assert (await WorkflowClient(server, workflow).run("hi")).outputs == ["HI"]


if __name__ == "__main__":
    asyncio.run(globals()[sys.argv[1]]())
