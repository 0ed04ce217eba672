"""`twinflow translate`."""

import sys

import click

from twinflow.cli._collector import never_collecting
from twinflow.cli._trace_options import PROFILE, STDIO, fields, files_argument, json_option, report, working, writing
from twinflow.traces import translate, write_otlp_json_lines


@click.command("translate")
@files_argument
@click.option("--to", "target", type=PROFILE, required=True, help="The profile to write.")
@click.option("--from", "source", type=PROFILE, help="The profile of the input. By default it is detected.")
@click.option("-o", "--output", metavar="OUT", required=True, help="The file to write, or - for standard output.")
@json_option
@never_collecting()
def command(files: tuple[str, ...], target: str, source: str | None, output: str, as_json: bool) -> None:
    """Rewrite a trace under another profile, as OTLP JSON Lines.

    Reports what it had to infer, and what it could not know. Spans that are not a workflow's pass through.
    """
    with working() as work:
        result = translate(work.read(files, "Translating"), target, source=source)
        work.show(f"Writing {output}")
        with writing(output, files):
            write_otlp_json_lines(result.spans, sys.stdout.buffer if output == STDIO else output)
    data = {**fields(result, output=output), "spans": len(result.spans)}
    report(data if as_json else result.lines(), err=output == STDIO)
