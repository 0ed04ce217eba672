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
from twinflow.traces import Comparison, NoWorkflowSpansError, Span, TraceError, read_spans

PROFILE = click.Choice(list(PROFILES))
STDIO = "-"

files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")


def _pairs(_context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[tuple[str, str]]:
    pairs = [text.partition("=")[::2] for text in given]
    for text, (left, right) in zip(given, pairs, strict=True):
        if not right or not (left or option.name == "enums"):
            raise click.BadParameter(f"{text!r} is not of the form {option.metavar}.")
    return pairs


def map_option(metavar: str, where: str) -> Callable[[Any], Any]:
    """Gives the parameter `rename`, a list of pairs."""
    words = f"An executor that has another id in {where}. Repeat it for each."
    return click.option("--map", "rename", metavar=metavar, multiple=True, callback=_pairs, help=words)


ignore_option = click.option(
    "--ignore", metavar="FIELD", multiple=True, help="A field to leave out, such as CreatedAt or Offer.Id. Repeat it."
)
enum_option = click.option(
    "--enum",
    "enums",
    metavar="FIELD=NAME,NAME",
    multiple=True,
    callback=_pairs,
    help="An enum's names in C#'s order, after its field or its type. NAME=NUMBER gives one its number.",
)
field_option = click.option(
    "--field",
    "class_fields",
    metavar="KEY",
    multiple=True,
    help="An object with this key is a class and not a dictionary, so its keys may be respelled. Repeat it.",
)
unseen_option = click.option(
    "--allow-unseen",
    metavar="EXECUTOR",
    multiple=True,
    help="Pass though a .NET trace does not hold what this executor yields. Repeat it for each.",
)
failure_option = click.option(
    "--allow-failure",
    metavar="EXECUTOR",
    multiple=True,
    help="Pass though this executor fails where a .NET trace ends, since the C# throws there. Repeat it for each.",
)


def numbered_names(enums: Iterable[tuple[str, str]]) -> dict[str, dict[str, int]]:
    """What `enum_option` gave. As in C#, a name with no number has the one after that of the name before it."""
    numbers: dict[str, dict[str, int]] = {}
    for field, members in enums:
        number = -1
        for name, _, given in (member.partition("=") for member in members.split(",")):
            try:
                number = numbers.setdefault(field, {})[name.strip()] = int(given) if given else number + 1
            except ValueError:
                raise click.BadParameter(f"{given!r} is not a whole number.", param_hint="--enum") from None
    return numbers


def exit_code(comparison: Comparison) -> int:
    return 1 if comparison.divergences else 0 if comparison.alike else 2


class BadInput(click.ClickException):
    exit_code = 2

    def show(self, file: Any = None) -> None:
        echo(f"Error: {self.message}", err=True)


class TraceInput:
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
def working() -> Iterator[TraceInput]:
    with _progress() as show:
        work = TraceInput(show)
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
