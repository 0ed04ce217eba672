"""`twinflow view`."""

from pathlib import Path

import click

from twinflow.cli._terminal import echo
from twinflow.cli._trace_options import STDIO, files_argument, working, writing
from twinflow.traces import write_page


@click.command("view")
@files_argument
@click.option("-o", "--output", metavar="OUT.html", required=True, help="The page to write.")
def command(files: tuple[str, ...], output: str) -> None:
    """Draw a trace as one HTML page that works offline.

    It shows the graph, coloured by what happened, beside a timeline with the links drawn.
    """
    title = ", ".join(Path(name).name for name in files if name != STDIO) or "Trace"
    with working() as work:
        spans = work.read(files, "Drawing")
        with writing(output, files):
            write_page(spans, output, title=title)
    echo(f"Wrote {output}.")
