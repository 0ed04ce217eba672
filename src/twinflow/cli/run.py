"""`twinflow run`."""

import atexit
import contextlib
import gc
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import click

from twinflow.cli._script import run_as_main
from twinflow.cli._terminal import echo
from twinflow.cli._trace_options import PROFILE, BadInput, writing
from twinflow.cli._tracing import WHY_NO_SPANS, SpanKeeper
from twinflow.cli._tree import MAX_WHOLE, print_tree
from twinflow.traces import Span, write_otlp_json_lines


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.option("--profile", type=PROFILE, help="The telemetry profile of every workflow that names none.")
@click.option("--out", metavar="FILE", help="Save the trace as OTLP JSON Lines.")
@click.option("--all", "in_full", is_flag=True, help=f"Print every span, even if there are over {MAX_WHOLE}.")
@click.argument("script")
@click.argument("arguments", metavar="[ARGS]...", nargs=-1, type=click.UNPROCESSED)
def command(profile: str | None, out: str | None, in_full: bool, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python script with tracing, and print its spans.

    The script runs as under `python SCRIPT ARGS`, and keeps its output and its exit code. The span tree goes to
    standard error. Telemetry is also exported if OTEL_EXPORTER_OTLP_ENDPOINT is set.
    """
    source = _read(script)
    destination = None if out is None else _checked_destination(out, script)
    if profile is not None:
        os.environ["TWINFLOW_PROFILE"] = profile
    process, stderr = os.getpid(), sys.stderr
    exit_code: str | int | None = None

    def report() -> None:
        if os.getpid() != process:  # A forked child inherits the hook.
            return
        gc.disable()  # It would rescan every span many times, and the process is about to end.
        with suppress(OSError, ValueError, AttributeError):  # The script may have closed it.
            sys.stdout.flush()
        sys.stderr = stderr
        spans, unended = keeper.take()
        failure = None if destination is None else _save(spans, destination)
        with suppress(BrokenPipeError):
            echo(err=True)
            if spans:
                print_tree(spans, unended=unended, in_full=in_full, err=True)
            else:
                echo(f"No spans: the script built and ran no traced workflow. {WHY_NO_SPANS}", err=True)
            if keeper.tap.left_export_to_application:
                echo("The script installed its own tracer provider, so exporting its spans was left to it.", err=True)
            if failure is not None:
                failure.show()
            elif out is not None:
                echo(f"Saved the trace to {out}.", err=True)
        if failure is not None and not exit_code:
            os._exit(failure.exit_code)  # An exit hook has no other way to change the exit code.

    # The first hook runs last: after the script's threads and hooks, and after unfinished runs have ended their spans.
    atexit.register(report)
    try:
        keeper = SpanKeeper()
    except BadInput:
        atexit.unregister(report)
        raise
    exit_code = run_as_main(script, source, arguments)
    raise SystemExit(exit_code)


def _read(script: str) -> bytes:
    try:
        if Path(script).is_dir():
            raise BadInput(f"{script} is a folder. Give the path of a Python file.")
        return Path(script).read_bytes()
    except OSError as error:
        raise BadInput(f"{script}: cannot be read: {error.strerror}. Give the path of a Python file.") from None


def _checked_destination(out: str, script: str) -> Path:
    """Absolute, since the script may change directory."""
    path = Path(out).absolute()
    if out == "-":
        raise BadInput("--out needs a file, since standard output belongs to the script.")
    if path.suffix == ".py":
        raise BadInput(f"--out {out} names a Python file. Give a file for the trace, such as trace.jsonl.")
    try:
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # From Python 3.14, the tests below take any error for "no".
        if path.is_dir() or out.endswith(("/", os.sep)):
            raise BadInput(f"--out {out} is a folder. Give the path of a file, such as {Path(out, 'trace.jsonl')}.")
        if path.exists() and path.samefile(script):
            raise BadInput(f"--out {out} is the script itself. Give another file for the trace.")
        if path.is_file() or not path.exists():  # A pipe or a device needs no room beside it.
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise BadInput(f"{out}: cannot be written: {error.strerror}. Give --out another path.") from None
    return path


def _save(spans: list[Span], path: Path) -> BadInput | None:
    try:
        with writing(str(path), ()):
            write_otlp_json_lines(spans, path)
    except BadInput as failure:
        return failure
    return None
