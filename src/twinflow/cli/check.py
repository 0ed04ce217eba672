"""`twinflow check`."""

import click

from twinflow.cli._collector import never_collecting
from twinflow.cli._trace_options import PROFILE, fields, files_argument, json_option, report, working
from twinflow.traces import check


@click.command("check")
@files_argument
@click.option("--profile", type=PROFILE, help="The profile to check against. By default it is detected.")
@json_option
def command(files: tuple[str, ...], profile: str | None, as_json: bool) -> None:
    """Check a trace against a telemetry profile.

    FILE is OTLP protobuf or JSON, console output or Jaeger JSON, gzipped or not, or - for standard input.
    Exits with 0 if the trace is clean, 1 if it has violations, and 2 on bad input.
    """
    with never_collecting(), working() as work:
        result = check(work.read(files, "Checking"), profile)
    report(fields(result, clean=result.clean) if as_json else result.lines())
    raise SystemExit(0 if result.clean else 1)
