"""Runs a program beside a vendor's package, with all of that package's own calls home switched off.

These checks need packages that pin the SDK, so `.ci/vendors` runs each in an environment of its own.
"""

import os
import textwrap

from tests.observability.process import run_python

SWITCHED_OFF = {
    "APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED": "true",
    "APPLICATIONINSIGHTS_SDKSTATS_DISABLED": "true",
    "APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL": "true",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "otel",  # Azure's default ones ask the machine's metadata service.
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "LOGFIRE_FLEET": "false",
    "LOGFIRE_TOKEN": "",
    "LOGFIRE_API_KEY": "",
    "LOGFIRE_CONSOLE": "false",
    "no_proxy": "*",
}

# Should a later release find another way to call out, the program ends before it has done so.
ONLY_LOOPBACK = """
import os, sys

def stay_on_loopback(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = arguments[1][0] if event == "socket.connect" else arguments[0]
        if host != "127.0.0.1":
            print("The program was about to reach", host, file=sys.stderr, flush=True)
            os._exit(70)

sys.addaudithook(stay_on_loopback)
"""

ORDERS = """
import asyncio
from tests.observability.workflows import APIS, chain, fail, forward

for api in APIS:
    assert "cannot take x" in str(asyncio.run(api.run(chain(api, forward, fail, name="orders"), "x")).error)
"""

LOGS_AN_EXCEPTION = """
import asyncio
from tests.observability.workflows import APIS, chain

async def charge(card, ctx):
    try:
        raise ValueError(card)
    except ValueError:
        ctx.logger.exception("refused")

asyncio.run(APIS[0].run(chain(APIS[0], charge), "card-" + "4111"))
"""

ON_TEMPORAL = """
import asyncio, os, uuid
from tests.observability.workflows import APIS, chain, finish, forward
from twinflow.temporal import WorkflowClient, WorkflowWorker, connect

async def main():
    connection, queue = await connect(os.environ["TWINFLOW_TEST_TEMPORAL_ADDRESS"]), str(uuid.uuid4())
    workflow = chain(APIS[1], forward, forward, finish, name="orders")
    async with WorkflowWorker(connection, workflow, task_queue=queue):
        assert (await WorkflowClient(connection, workflow, task_queue=queue).run("x")).outputs == ["x"]

asyncio.run(main())
"""


def run_offline(*sources, environment, status=0):
    assert "APPLICATIONINSIGHTS_CONNECTION_STRING" not in os.environ
    source = "\n".join(map(textwrap.dedent, [ONLY_LOOPBACK, *sources]))
    return run_python(source, SWITCHED_OFF | environment, status=status)
