"""`twinflow record`."""

import asyncio
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any, Literal, get_args

import click
from opentelemetry import trace

from twinflow.cli._terminal import echo
from twinflow.cli._trace_options import PROFILE, BadInput
from twinflow.observability import enable_instrumentation
from twinflow.profiles import PROFILES
from twinflow.testing import (
    ScenarioError,
    SpanCapture,
    ordered_turns,
    read_orders,
    read_scenarios,
    record,
    without_disable_options,
)

Api = Literal["dotnet", "python"]
_PYTHON_RELEASES = [name for name, profile in PROFILES.items() if profile.runtime == "python" and profile.gaps]


@click.command("record")
@click.argument("file", metavar="SCENARIOS.jsonl")
@click.option(
    "--api", type=click.Choice(get_args(Api)), required=True, help="The API that builds and runs the workflows."
)
@click.option(
    "--profile", type=PROFILE, envvar="TWINFLOW_PROFILE", help="The telemetry profile. By default, the API's own."
)
@click.option(
    "--order-from",
    metavar="RECORDINGS.jsonl",
    help="Run on the test host, and handle each superstep's messages in the order of these recordings.",
)
@click.option(
    "--ignore-disable-options",
    is_flag=True,
    help="Ignore the scenarios' Disable... options, as upstream's Python runtime does.",
)
@click.option("--temporal", metavar="HOST:PORT", help="Run on this Temporal server.")
def command(
    file: str, api: Api, profile: str | None, order_from: str | None, ignore_disable_options: bool, temporal: str | None
) -> None:
    """Run a file of scenarios, of executors or of agents, and print a recording of each as a line of JSON.

    A scenario that fails to build or run is recorded as such. One marked for the other API alone is passed over.
    """
    if order_from is not None and temporal is not None:
        raise click.UsageError("--order-from and --temporal choose different hosts. Pass one of them.")
    try:
        scenarios = read_scenarios(file, api)
        orders = None if order_from is None else read_orders(order_from)
    except ScenarioError as error:
        raise BadInput(str(error)) from None
    if not scenarios:
        raise BadInput(f"{file}: every scenario is marked for the other API alone. Change --api.")
    if orders is not None and (unordered := [s["id"] for s in scenarios if s["id"] not in orders]):
        others = f" or {len(unordered) - 1:,} more" if len(unordered) > 1 else ""
        echo(f"Note: {order_from} has no order for {unordered[0]!r}{others}.", err=True)
    if ignore_disable_options:
        scenarios = [without_disable_options(scenario) for scenario in scenarios]
    elif api == "python" and profile in _PYTHON_RELEASES and any(map(_disables_spans, scenarios)):
        echo(
            "Note: to match the real Python runtime, which disables no spans, pass --ignore-disable-options.", err=True
        )
    if temporal is not None:
        _require("temporalio", "temporal", "--temporal")
    capture = _capture_agents_spans() if any("pattern" in scenario for scenario in scenarios) else SpanCapture()
    for scenario in scenarios:
        capture.clear()
        host = nullcontext() if orders is None else ordered_turns(orders.get(scenario["id"], ()))
        try:
            with _without_workflow_logs(), host:
                recording = asyncio.run(record(scenario, api, profile or api, temporal=temporal, capture=capture))
        except ScenarioError as error:
            raise BadInput(f"{file}, scenario {scenario['id']!r}: {error}") from None
        click.echo(json.dumps(recording))


def _disables_spans(scenario: dict[str, Any]) -> bool:
    options = scenario.get("options") or {}
    return any(value for name, value in options.items() if name.startswith("Disable"))


def _require(package: str, extra: str, needed_by: str) -> None:
    if find_spec(package) is None:
        raise BadInput(f'{needed_by} needs the extra: pip install ".[{extra}]".')


def _capture_agents_spans() -> SpanCapture:
    """Agents trace only into the global provider."""
    _require("agent_framework", "agents", "A scenario of agents")
    capture = SpanCapture()
    trace.set_tracer_provider(capture.tracer_provider)
    enable_instrumentation()
    return capture


@contextmanager
def _without_workflow_logs() -> Iterator[None]:
    """Scenarios lose messages and fail on purpose, and their recordings say so."""
    logger, handler = logging.getLogger("twinflow"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
