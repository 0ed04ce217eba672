"""`twinflow scaffold`."""

from pathlib import Path
from typing import Literal

import click

from twinflow.cli._collector import never_collecting
from twinflow.cli._trace_options import STDIO, BadInput, report, working, writing
from twinflow.traces import scaffold, write_scaffold


@click.command("scaffold")
@click.argument("files", metavar="TRACE...", nargs=-1, required=True)
@click.option("--api", type=click.Choice(["python", "dotnet"]), default="python", show_default=True)
@click.option("-o", "--output", metavar="FILE", required=True, help="The module to write, or - for standard output.")
@click.option("--workflow", metavar="NAME", help="Which one, if the traces are of several.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@never_collecting()
def command(
    files: tuple[str, ...], api: Literal["python", "dotnet"], output: str, workflow: str | None, force: bool
) -> None:
    """Draft a port from the traces of the original.

    Writes a module whose build() gives the recorded graph, with dataclasses inferred from the payloads. Its handlers
    and conditions, and its agents' tools, raise until you fill them in.
    The traces must include the workflow.build span.
    """
    if output != STDIO and Path(output).is_file() and not force:
        raise BadInput(f"{output} exists, and may hold your work. Write to another file, or pass --force.")
    with working() as work:
        spans = work.read(files, "Drafting from")
        if output != STDIO:
            with writing(output, files):
                source = write_scaffold(spans, output, api, workflow=workflow)
        else:
            source = scaffold(spans, api, workflow=workflow)
    if output == STDIO:
        click.echo(source, nl=False)
        return
    gaps = sum(line.strip() == "raise NotImplementedError" for line in source.splitlines())
    report([f"Wrote {output}, with {gaps:,} handlers, conditions and tools to fill in."])
