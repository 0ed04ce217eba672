"""Reaching the server, with errors that say what to check."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from twinflow.temporal._errors import ServerError, SessionNotFoundError

_LIMIT = 10
"""Seconds for a call to the server."""


async def connect(address: str | None = None, **options: Any) -> Client:
    """A Temporal client, or a `ServerError` within 10 seconds.

    `options` are those of `temporalio.client.Client.connect`, such as `namespace`, `tls`, `api_key` and
    `data_converter`. What is left out, or None, comes from Temporal's `TEMPORAL_*` variables and its config file.
    """
    given = {key: value for key, value in {"target_host": address, **options}.items() if value is not None}
    config: dict[str, Any] = {**ClientConfig.load_client_connect_config(), **given}
    address = config.get("target_host")
    if not address:
        raise ServerError("No Temporal server was named. Give its address as HOST:PORT, or set TEMPORAL_ADDRESS.")
    try:
        async with asyncio.timeout(_LIMIT):
            client = await Client.connect(**config)
            await check_namespace(client)
    except (RuntimeError, ValueError, TimeoutError) as error:
        reason = f"no answer in {_LIMIT} s" if isinstance(error, TimeoutError) else error
        raise ServerError(
            f"Cannot reach a Temporal server at {address!r}. Check that one is running there, that the address is "
            f"HOST:PORT, and the TLS settings. ({reason})"
        ) from error
    return client


async def check_namespace(client: Client) -> None:
    async with calling(client):
        await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))


@asynccontextmanager
async def calling(client: Client, session_id: str | None = None, limit: float | None = _LIMIT) -> AsyncIterator[None]:
    """Puts a limit on calls to the server. Their own `rpc_timeout` is for one try, and the SDK makes several."""
    try:
        async with asyncio.timeout(limit):
            yield
    except (RPCError, TimeoutError) as error:
        host = client.service_client.config.target_host
        place = f"the namespace {client.namespace!r} of the Temporal server at {host!r}"
        if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND and session_id is not None:
            raise SessionNotFoundError(
                f"Session {session_id!r}, or an earlier part of its history, is not in {place}. Check the id. "
                "History that has ended is kept only for the namespace's retention period."
            ) from error
        reason = f"{error.status.name}: {error.message}" if isinstance(error, RPCError) else f"no answer in {limit} s"
        raise ServerError(
            f"A call to {place} failed ({reason}). Check that the server is running, the namespace and the credentials."
        ) from error
