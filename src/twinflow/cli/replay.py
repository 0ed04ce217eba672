"""`twinflow replay`."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

import click

from twinflow.cli._collector import never_collecting, seldom_collecting
from twinflow.cli._loading import load_workflow
from twinflow.cli._trace_options import (
    BadInput,
    enum_option,
    exit_code,
    failure_option,
    field_option,
    fields,
    ignore_option,
    json_option,
    map_option,
    numbered_names,
    report,
    unseen_option,
    working,
)
from twinflow.testing import replay
from twinflow.traces import NoWorkflowSpansError, TraceError


@click.command("replay", short_help="Run a workflow's real handlers on recorded inputs, and compare.")
@click.argument("files", metavar="TRACE...", nargs=-1, required=True)
@click.option(
    "--on", "target", metavar="MODULE:WORKFLOW", required=True, help="A workflow, or a function that builds one."
)
@click.option(
    "--stub", metavar="EXECUTOR", multiple=True, help="Play this executor from the trace. Repeat it for each."
)
@map_option("RECORDED_ID=ID", "the workflow")
@ignore_option
@enum_option
@field_option
@unseen_option
@failure_option
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=60, show_default=True, help="Seconds for one session."
)
@json_option
def command(
    files: tuple[str, ...],
    target: str,
    stub: tuple[str, ...],
    rename: list[tuple[str, str]],
    ignore: tuple[str, ...],
    enums: list[tuple[str, str]],
    class_fields: tuple[str, ...],
    allow_unseen: tuple[str, ...],
    allow_failure: tuple[str, ...],
    timeout: float,
    as_json: bool,
) -> None:
    """Your handlers really run. Name each one that pays, writes or sends with --stub.

    Runs the workflow on every input in the traces, with people's answers and agents' replies as recorded, so that
    no agent calls its model or its tools. Compares as `diff` does, and lists what is still unproven. The workflow's
    store is not used, and its telemetry is not exported.

    Exits with 0 if all sessions behaved alike, 1 if one differs, and 2 on bad input or if one could not be checked.
    """
    with never_collecting(), working() as work:
        spans = work.read(files, "Reading")
    # What the handlers print must not get into the report. The engine's warnings would repeat what the report says.
    with _bar() as progress, redirect_stdout(sys.stderr), _quiet_engine(), seldom_collecting():
        try:
            result = replay(
                spans,
                lambda: load_workflow(target),
                stub=stub,
                rename=dict(rename),
                ignore=ignore,
                enums=numbered_names(enums),
                fields=class_fields,
                allow_unseen=allow_unseen,
                allow_failure=allow_failure,
                timeout=timeout,
                progress=progress,
            )
        except TraceError as error:
            raise BadInput(
                f"{work.subject}: {error}" if isinstance(error, NoWorkflowSpansError) else str(error)
            ) from None
    comparison = result.comparison
    first = next(iter(comparison.divergences), None)
    data = fields(comparison, alike=result.passed, first_divergence=first, unreached=result.unreached)
    data["unrun_tools"] = [{"executor": executor, "name": name} for executor, name in result.unrun_tools]
    report(data if as_json else result.lines())
    raise SystemExit(exit_code(comparison))


@contextmanager
def _quiet_engine() -> Iterator[None]:
    logger = logging.getLogger("twinflow")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Replaying", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
