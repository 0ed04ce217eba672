"""`twinflow worker`."""

from __future__ import annotations

import asyncio
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from twinflow.cli._loading import load_named, load_workflow
from twinflow.cli._terminal import echo
from twinflow.cli._trace_options import BadInput

if TYPE_CHECKING:
    from temporalio.service import TLSConfig

_PEM = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("worker")
@click.argument("target", metavar="MODULE:WORKFLOW")
@click.option("--address", metavar="HOST:PORT", help="The Temporal server. [env: TEMPORAL_ADDRESS]")
@click.option("--namespace", help="[default: default; env: TEMPORAL_NAMESPACE]")
@click.option("--task-queue", help="[default: twinflow-NAME, with the workflow's name or its start executor's id]")
@click.option(
    "--api-key", help="Turns TLS on. Prefer the variable, which other users cannot see. [env: TEMPORAL_API_KEY]"
)
@click.option("--tls/--no-tls", default=None, help="[env: TEMPORAL_TLS]")
@click.option("--tls-ca-path", type=_PEM, help="The certificate of the authority that signed the server's.")
@click.option("--tls-cert-path", type=_PEM, help="The client's certificate, for mutual TLS.")
@click.option("--tls-key-path", type=_PEM, help="The client's private key.")
@click.option("--tls-server-name", help="The name to expect in the server's certificate.")
@click.option("--max-concurrent-turns", type=click.IntRange(1), default=100, show_default=True)
@click.option("--tools", metavar="MODULE:NAME", help="A list of the tools that a run's tools= may name.")
@click.option("--telemetry", is_flag=True, help="Turn telemetry on, and export it as the OTEL_* variables say.")
def command(
    target: str,
    address: str | None,
    namespace: str | None,
    task_queue: str | None,
    api_key: str | None,
    max_concurrent_turns: int,
    tools: str | None,
    telemetry: bool,
    **tls_options: Any,
) -> None:
    """Serve a workflow on Temporal until interrupted.

    WORKFLOW is a built workflow of either API in MODULE, or a function that returns one. MODULE is imported, from the
    current directory too. Settings that are left out come from Temporal's own variables and
    config file.
    """
    try:
        from twinflow import temporal
    except ModuleNotFoundError as error:
        raise BadInput(str(error)) from None
    tls = _tls_config(**tls_options)
    if telemetry:
        from twinflow.observability import configure_otel_providers

        configure_otel_providers()
    workflow, given = load_workflow(target), () if tools is None else load_named(tools)
    if not isinstance(given, list | tuple):
        raise BadInput(f"{tools} gives a {type(given).__name__}. Name a list of tools.")

    async def serve() -> None:
        server = await temporal.connect(address, namespace=namespace, api_key=api_key, tls=tls)
        worker = temporal.WorkflowWorker(
            server, workflow, task_queue=task_queue, max_concurrent_turns=max_concurrent_turns, tools=given
        )
        async with worker:
            place = f"{server.service_client.config.target_host}, namespace {server.namespace}"
            echo(f"Serving {target} on the task queue {worker.task_queue} at {place}.", err=True)
            await worker.wait()

    # Process managers stop a worker with SIGTERM, which should let its turns finish as Ctrl+C does.
    earlier = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(serve())
    except temporal.TemporalHostError as error:
        raise BadInput(str(error)) from None
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _interrupt(number: int, frame: Any) -> None:
    on_interrupt = signal.getsignal(signal.SIGINT)
    (on_interrupt if callable(on_interrupt) else signal.default_int_handler)(signal.SIGINT, frame)


def _tls_config(
    tls: bool | None,
    tls_ca_path: Path | None,
    tls_cert_path: Path | None,
    tls_key_path: Path | None,
    tls_server_name: str | None,
) -> TLSConfig | bool | None:
    from temporalio.service import TLSConfig

    if not (tls_ca_path or tls_cert_path or tls_key_path or tls_server_name):
        return tls
    if tls is False:
        raise click.UsageError("--no-tls contradicts the other --tls-... options. Leave out one or the others.")
    if (tls_cert_path is None) != (tls_key_path is None):
        raise click.UsageError("--tls-cert-path and --tls-key-path go together. Pass both.")
    authority, certificate, key = (
        path.read_bytes() if path else None for path in (tls_ca_path, tls_cert_path, tls_key_path)
    )
    return TLSConfig(
        server_root_ca_cert=authority, domain=tls_server_name, client_cert=certificate, client_private_key=key
    )
