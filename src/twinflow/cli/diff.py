"""`twinflow diff`."""

import click

from twinflow.cli._collector import never_collecting
from twinflow.cli._trace_options import (
    STDIO,
    BadInput,
    enum_option,
    exit_code,
    failure_option,
    field_option,
    fields,
    ignore_option,
    json_option,
    map_option,
    numbered_names,
    report,
    unseen_option,
    working,
)
from twinflow.traces import compare_facts, extract_facts


@click.command("diff")
@click.argument("a")
@click.argument("b")
@map_option("ID_IN_A=ID_IN_B", "B")
@ignore_option
@enum_option
@field_option
@unseen_option
@failure_option
@json_option
@never_collecting()
def command(
    a: str,
    b: str,
    rename: list[tuple[str, str]],
    ignore: tuple[str, ...],
    enums: list[tuple[str, str]],
    class_fields: tuple[str, ...],
    allow_unseen: tuple[str, ...],
    allow_failure: tuple[str, ...],
    as_json: bool,
) -> None:
    """Say whether two traces show the same behaviour.

    Pairs sessions by their inputs, and compares paths, payloads, outputs and graphs, across profiles and runtimes.
    A and B are each a file or a folder of them. Exits with 0 if they are alike, 1 if they differ, and 2 on bad input
    or if a session or an output could not be checked.
    """
    if a == b == STDIO:
        raise BadInput("Only one of A and B can be standard input.")
    with working() as work:
        first, second = (extract_facts(work.read([name], "Comparing")) for name in (a, b))
        result = compare_facts(
            first,
            second,
            rename=dict(rename),
            ignore=ignore,
            enums=numbered_names(enums),
            fields=class_fields,
            allow_unseen=allow_unseen,
            allow_failure=allow_failure,
        )
    if not (result.facts_compared or result.divergences or result.unchecked):
        raise BadInput(f"{a} and {b} have nothing to compare: one holds no run, or they share no kind of span.")
    sides = [f"{name}: {path} ({' and '.join(f.profiles)})" for name, path, f in (("A", a, first), ("B", b, second))]
    first_divergence = next(iter(result.divergences), None)
    verdict = {"alike": result.alike, "behaved_alike": result.behaved_alike}
    data = {**fields(result, **verdict, first_divergence=first_divergence), "names": (a, b)}
    report(data if as_json else [*sides, "", *result.lines()])
    raise SystemExit(exit_code(result))
