"""`twinflow profiles`."""

from collections.abc import Iterator

import click

from twinflow.cli._trace_options import PROFILE, json_option, report
from twinflow.profiles import PROFILES
from twinflow.traces import Change, profile_changes

_HEADINGS = {"stops matching": "Stops matching:", "changes meaning": "Changes meaning:", "added": "Added:"}


@click.command("profiles")
@click.argument("a", type=PROFILE, required=False, metavar="[A")
@click.argument("b", type=PROFILE, required=False, metavar="B]")
@json_option
def command(a: str | None, b: str | None, as_json: bool) -> None:
    """List the telemetry profiles, or what changes from A to B.

    With two profiles, exits with 1 if they differ.
    """
    if a is None:
        listed = [{"name": p.name, "summary": p.summary, "base": p.base} for p in PROFILES.values()]
        report({"profiles": listed} if as_json else (f"{p.name:<16}{p.summary}" for p in PROFILES.values()))
        return
    if b is None:
        raise click.UsageError("Give two profiles to compare, or none to list them all.")
    changes = profile_changes(a, b)
    report({"source": a, "target": b, "changes": changes} if as_json else _lines(a, b, changes))
    raise SystemExit(1 if changes else 0)


def _lines(a: str, b: str, changes: list[Change]) -> Iterator[str]:
    yield f"From {a} to {b}:" if changes else f"Nothing changes from {a} to {b}."
    for effect, heading in _HEADINGS.items():
        if found := [change for change in changes if change.effect == effect]:
            yield from ("", heading, *(f"  {change.subject}{change.advice}" for change in found))
