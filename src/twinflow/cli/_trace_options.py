"""What the trace commands share: their options, their input, progress, and how they report and fail."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import attrs
import click

from twinflow.cli._terminal import echo, safe
from twinflow.profiles import PROFILES
from twinflow.traces import NoWorkflowSpansError, Span, TraceError, read_spans

PROFILE = click.Choice(list(PROFILES))
STDIO = "-"

files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


class BadInput(click.ClickException):
    exit_code = 2

    def show(self, file: Any = None) -> None:
        echo(f"Error: {self.message}", err=True)


class Work:
    """Reads a command's input, and says on a terminal what is going on."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.show = show
        self.subject = ""

    def read(self, files: Iterable[str], then: str) -> list[Span]:
        names = list(files)
        self.subject = ", ".join("<stdin>" if name == STDIO else name for name in names)
        self.show(f"Reading {self.subject}")
        sources = [sys.stdin.buffer if name == STDIO else name for name in names]
        spans = read_spans(*sources, progress=lambda name, count: self.show(f"Reading {name}: {count:,} spans"))
        self.show(f"{then} {len(spans):,} spans")
        return spans


@contextmanager
def working() -> Iterator[Work]:
    with _progress() as show:
        work = Work(show)
        try:
            yield work
        except NoWorkflowSpansError as error:
            raise BadInput(f"{work.subject}: {error}") from None
        except TraceError as error:
            raise BadInput(str(error)) from None
        except MemoryError:
            raise BadInput(f"{work.subject}: does not fit in this machine's memory. Export a shorter period.") from None


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("", spinner="line") as status:
        yield lambda text: status.update(Text(safe(text)))


@contextmanager
def writing(output: str, inputs: Iterable[str]) -> Iterator[None]:
    path = Path(output)
    if path.exists() and any(name != STDIO and path.samefile(name) for name in inputs):
        raise BadInput(f"{output} is also an input. Write to another file, so that the original is kept.")
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"{output}: cannot be written: {error.strerror}.") from None


def report(content: dict[str, Any] | Iterable[str], *, err: bool = False) -> None:
    """Print a dict as JSON, or else lines."""
    if isinstance(content, dict):
        click.echo(json.dumps(content, indent=2, default=fields), err=err)
    else:
        for line in content:
            echo(line, err=err)


def fields(value: Any, **more: Any) -> dict[str, Any]:
    return {**more, **attrs.asdict(value, recurse=False)}
