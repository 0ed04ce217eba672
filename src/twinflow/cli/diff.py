"""`twinflow diff`."""

import click

from twinflow.cli._trace_options import STDIO, BadInput, fields, json_option, report, working
from twinflow.traces import compare_facts, extract_facts


def _mapping(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    split = [pair.partition("=") for pair in pairs]
    for old, _, new in split:
        if not old or not new:
            raise click.BadParameter(f"{old + new!r} is not of the form ID_IN_A=ID_IN_B.")
    return {old: new for old, _, new in split}


@click.command("diff")
@click.argument("a")
@click.argument("b")
@click.option(
    "--map",
    "rename",
    metavar="ID_IN_A=ID_IN_B",
    multiple=True,
    callback=_mapping,
    help="An executor that has another id in B. Repeat it for each.",
)
@json_option
def command(a: str, b: str, rename: dict[str, str], as_json: bool) -> None:
    """Say whether two traces show the same behaviour.

    Compares which executors ran, on whose messages, with which verdicts and outcome, across profiles and
    runtimes. Exits with 0 if they are alike, 1 if they differ, and 2 on bad input.
    """
    if a == b == STDIO:
        raise BadInput("Only one of A and B can be standard input.")
    with working() as work:
        first, second = (extract_facts(work.read([name], "Comparing")) for name in (a, b))
        result = compare_facts(first, second, rename=rename)
    if result.alike and not result.facts_compared:
        raise BadInput(f"{a} and {b} have nothing to compare: one holds no run, or they share no kind of span.")
    sides = [f"{name}: {path} ({' and '.join(f.profiles)})" for name, path, f in (("A", a, first), ("B", b, second))]
    first_divergence = next(iter(result.divergences), None)
    data = {**fields(result, alike=result.alike, first_divergence=first_divergence), "names": (a, b)}
    report(data if as_json else [*sides, "", *result.lines()])
    raise SystemExit(0 if result.alike else 1)
