"""`twinflow explain`."""

import click

from twinflow.cli._collector import never_collecting
from twinflow.cli._trace_options import fields, files_argument, json_option, report, working
from twinflow.traces import OUTCOMES, explain

_SHOWN = 20


@click.command("explain")
@files_argument
@click.option("--why", metavar="EXECUTOR", help="Say only why this executor did not run.")
@click.option("--outcome", type=click.Choice(OUTCOMES), help="Explain only the sessions that ended so.")
@click.option("--search", metavar="TEXT", help="Explain only the sessions with this in a name, id, error or payload.")
@click.option("--all", "in_full", is_flag=True, help=f"Print more than {_SHOWN} sessions, or sentences on a topic.")
@json_option
@never_collecting()
def command(
    files: tuple[str, ...], why: str | None, outcome: str | None, search: str | None, in_full: bool, as_json: bool
) -> None:
    """Say in plain sentences what happened in a trace.

    Gives the outcome, stuck joins, executors that did not run, dropped messages, the critical path and the
    waits for people, and says where the trace cannot answer.
    """
    with working() as work:
        result = explain(work.read(files, "Explaining"), why=why, outcome=outcome, search=search)
    report(fields(result) if as_json else result.lines(None if in_full else _SHOWN))
