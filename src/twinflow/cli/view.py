"""`twinflow view`."""

from pathlib import Path

import click
from click.core import ParameterSource

from twinflow.cli._collector import never_collecting
from twinflow.cli._terminal import echo
from twinflow.cli._trace_options import STDIO, working, writing
from twinflow.traces import write_page

_PORT = click.IntRange(0, 65535)
_OF_LISTENING = ("save", "host", "port", "grpc_port", "keep")


@click.command("view")
@click.argument("files", metavar="[FILE...]", nargs=-1)
@click.option("-o", "--output", metavar="OUT.html", help="The page to write.")
@click.option("--listen", is_flag=True, help="Receive OTLP, and serve a page that shows runs as they come.")
@click.option("--save", metavar="FILE", help="Write all that comes to this new file, as OTLP.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=_PORT, default=4318, show_default=True, help="For the page, and OTLP over HTTP.")
@click.option("--grpc-port", type=_PORT, default=4317, show_default=True, help="For OTLP over gRPC.")
@click.option("--keep", type=click.IntRange(1), default=200_000, show_default=True, help="How many spans to show.")
def command(
    files: tuple[str, ...],
    output: str | None,
    listen: bool,
    save: str | None,
    host: str,
    port: int,
    grpc_port: int,
    keep: int,
) -> None:
    """Show traces as a page: from files, or live.

    `view FILE... -o OUT.html` writes one HTML file that works offline. `view --listen` is an OTLP endpoint for a
    running service. The page sums up all sessions, and shows each one's graph, story, timeline and conversation.
    """
    if listen:
        if files or output:
            raise click.UsageError("--listen takes no FILE and no -o. To keep what it receives, pass --save FILE.")
        from twinflow.cli._listening import listen_until_stopped

        listen_until_stopped(host, port, grpc_port, keep, save)
        return
    for name in _OF_LISTENING:
        if click.get_current_context().get_parameter_source(name) is not ParameterSource.DEFAULT:
            raise click.UsageError(f"--{name.replace('_', '-')} goes with --listen.")
    if not files or output is None:
        raise click.UsageError("Give FILE... and -o OUT.html, or --listen.")
    title = ", ".join(Path(name).name for name in files if name != STDIO) or "Trace"
    with never_collecting(), working() as work:
        spans = work.read(files, "Drawing")
        with writing(output, files):
            write_page(spans, output, title=title)
    echo(f"Wrote {output}.")
