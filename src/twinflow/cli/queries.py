"""`twinflow queries`."""

import click

from twinflow.cli._trace_options import PROFILE, fields, json_option, report, working
from twinflow.traces import check_queries


@click.command("queries")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--from", "source", type=PROFILE, required=True, help="The profile that the queries are written for.")
@click.option("--to", "target", type=PROFILE, required=True, help="The profile that the service will emit.")
@json_option
def command(paths: tuple[str, ...], source: str, target: str, as_json: bool) -> None:
    """Find what in dashboards and alert rules would break under another profile.

    PATH is a text file, such as Grafana JSON, KQL, TraceQL or YAML, or a folder of them. Exits with 0 if nothing
    would change, 1 if something would, and 2 on bad input.
    """
    with working() as work:
        work.show("Reading queries")
        result = check_queries(paths, source, target)
    report(fields(result) if as_json else result.lines())
    raise SystemExit(1 if result.hits else 0)
