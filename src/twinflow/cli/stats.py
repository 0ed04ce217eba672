"""`twinflow stats`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import click
from rich.cells import cell_len

from twinflow.cli._collector import never_collecting
from twinflow.cli._terminal import counted, safe
from twinflow.cli._trace_options import fields, files_argument, json_option, report, working
from twinflow.traces import OUTCOMES, SessionStats, Stats, Totals, format_duration, stats

_SHOWN, _SESSIONS_SHOWN = 20, 10
_Columns = Sequence[str]
"""Headings. One that begins with `>` is aligned to the right."""


@click.command("stats")
@files_argument
@click.option("--workflow", metavar="NAME", help="Count only this workflow's sessions.")
@click.option("--outcome", type=click.Choice(OUTCOMES), help="Count only the sessions that ended so.")
@click.option("--search", metavar="TEXT", help="Count only the sessions with this in a name, id, error or payload.")
@click.option("--all", "in_full", is_flag=True, help="Print every row of every table.")
@json_option
@never_collecting()
def command(
    files: tuple[str, ...], workflow: str | None, outcome: str | None, search: str | None, in_full: bool, as_json: bool
) -> None:
    """Sum up all the sessions of a trace.

    Gives their outcomes, their durations over time, failures grouped by executor and error, each executor's count,
    median, 95th percentile and tokens, and the slowest sessions.
    """
    with working() as work:
        result = stats(work.read(files, "Counting"), workflow=workflow, outcome=outcome, search=search)
    report(fields(result) if as_json else _lines(result, in_full))


def _lines(result: Stats, in_full: bool) -> Iterator[str]:
    totals, most = result.totals, None if in_full else _SHOWN
    if not totals.sessions:
        yield from result.notes
        return
    yield f"{counted(totals.sessions, 'session')}: {_outcomes(totals)}."
    yield from result.notes
    if "halted" in totals.outcomes:
        yield "One that halted came to rest, and upstream's trace cannot rule out a failure or an open request."
    spent = f", and used {counted(totals.tokens, 'token')}" if totals.tokens else ""
    if totals.max_ms is not None:
        middle, tail, longest = map(_time, (totals.median_ms, totals.p95_ms, totals.max_ms))
        yield f"They took {middle} at the median, {tail} at the 95th percentile and {longest} at most{spent}."
    spread = (">sessions", ">median", ">p95", ">longest", "outcomes")
    if len(result.workflows) > 1:
        yield from _table(
            "Workflows", ("workflow", *spread), [(n, *_spread(t)) for n, t in result.workflows.items()], most
        )
    if len(result.periods) > 1:
        rows = [(_clock(start), *_spread(own)) for start, own in result.periods.items()]
        yield from _table("Over time", ("from (UTC)", *spread), rows, None)
    failures = [
        (
            f"{len(group.sessions):,}",
            group.workflow,
            group.executor or "",
            group.error,
            group.sessions[-1],
            group.message + f" (and {counted(group.other_messages, 'other message')})" * bool(group.other_messages),
        )
        for group in result.failures
    ]
    yield from _table("Failures", (">sessions", "workflow", "executor", "error", "latest", "message"), failures, most)
    executors = [
        (
            *(e.workflow, e.executor, f"{e.count:,}", _count(e.failures)),
            *(*map(_time, (e.median_ms, e.p95_ms, e.total_ms)), _count(e.input_tokens), _count(e.output_tokens)),
        )
        for e in result.executors
    ]
    headings = ("workflow", "executor", ">count", ">failed", ">median", ">p95", ">total", ">tokens in", ">tokens out")
    yield from _table("Executors, by total time", headings, executors, most)
    sessions = [
        (_took(s), _clock(s.started_ms), s.workflow, s.outcome, s.key, s.note)
        for s in sorted(result.sessions, key=lambda session: -session.duration_ms)
    ]
    headings_of_sessions = (">took", "started (UTC)", "workflow", "outcome", "trace", "note")
    yield from _table("Sessions, slowest first", headings_of_sessions, sessions, most and _SESSIONS_SHOWN)


def _table(title: str, columns: _Columns, rows: Sequence[Sequence[str]], most: int | None) -> Iterator[str]:
    """A column that would be empty is left out."""
    if not rows:
        return
    shown = [[safe(cell) for cell in row] for row in rows[:most]]
    used = [place for place in range(len(columns)) if any(row[place] for row in shown)]
    shown.insert(0, [heading.removeprefix(">") for heading in columns])
    widths = {place: max(cell_len(row[place]) for row in shown) for place in used}
    yield from ("", f"{title}:")
    for row in shown:
        padding = {place: " " * (width - cell_len(row[place])) for place, width in widths.items()}
        cells = [padding[p] + row[p] if columns[p].startswith(">") else row[p] + padding[p] for p in used]
        yield f"  {'  '.join(cells)}".rstrip()
    if hidden := len(rows) - len(rows[:most]):
        yield f"  ... and {hidden:,} more. Pass --all to print them."


def _spread(totals: Totals) -> tuple[str, ...]:
    return f"{totals.sessions:,}", *map(_time, (totals.median_ms, totals.p95_ms, totals.max_ms)), _outcomes(totals)


def _outcomes(totals: Totals) -> str:
    return ", ".join(f"{count:,} {outcome}" for outcome, count in totals.outcomes.items())


def _time(milliseconds: float | None) -> str:
    return "" if milliseconds is None else format_duration(milliseconds * 1e6)


def _took(session: SessionStats) -> str:
    return "over " * (session.outcome == "unfinished") + _time(session.duration_ms)


def _count(count: int) -> str:
    return f"{count:,}" if count else ""


def _clock(milliseconds: float) -> str:
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds):%Y-%m-%d %H:%M:%S}"
