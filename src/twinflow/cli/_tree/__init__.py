"""Prints spans as a tree. A link is an arrow and the number of the line that it points at."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from typing import Any

from attrs import frozen
from rich.cells import cell_len

from twinflow.cli._terminal import counted, echo, safe
from twinflow.cli._tree._rows import Row, arrange, excerpt
from twinflow.traces import Concern, Span, SpanNotes, format_duration

__all__ = ["MAX_WHOLE", "print_tree"]

MAX_WHOLE = 300
"""A tree of more spans is cut down to an excerpt."""
_NAME_COLUMN, _LONGEST_NAME, _LONGEST_NOTE = 56, 120, 300
_SLOWEST, _BUSIEST = 3, 8
_STYLES: dict[Concern, dict[str, Any]] = {
    Concern.DETAIL: {"fg": "bright_black"},
    Concern.NONE: {},
    Concern.DROPPED: {"fg": "yellow"},
    Concern.UNFINISHED: {"fg": "yellow", "bold": True},
    Concern.FAILED: {"fg": "red", "bold": True},
}
_Line = tuple[str, Concern]


@frozen
class _Guides:
    trunk: str
    branch: str
    last_branch: str

    def beside(self, goes_on: Sequence[bool]) -> str:
        return "".join(self.trunk if more else "   " for more in goes_on)

    def to(self, row: Row) -> str:
        if not row.goes_on:
            return ""
        return self.beside(row.goes_on[:-1]) + (self.branch if row.goes_on[-1] else self.last_branch)


_DRAWN, _ASCII = _Guides("│  ", "├─ ", "└─ "), _Guides("|  ", "|- ", "`- ")


def print_tree(
    spans: Sequence[Span], *, unended: Iterable[Span] = (), in_full: bool = False, err: bool = False
) -> None:
    is_unicode = ((sys.stderr if err else sys.stdout).encoding or "").lower().startswith("utf")
    rows, notes = arrange(spans), SpanNotes(spans, unended)
    is_whole = in_full or len(rows) <= MAX_WHOLE
    shown = range(len(rows)) if is_whole else excerpt(rows, _notable(rows, notes))
    for text, concern in _lines(rows, shown, notes, _DRAWN if is_unicode else _ASCII):
        echo(text, err=err, **_STYLES[concern])
    echo(err=err)
    if not is_whole:
        for text in _time_by_name(spans):
            echo(text, err=err)
        echo(err=err)
    totals = ", ".join([counted(len(spans), "span"), *notes.totals()])
    echo(f"{totals}." if is_whole else f"{totals}. Pass --all to print every span.", err=err)


def _notable(rows: Sequence[Row], notes: SpanNotes) -> Iterator[int]:
    """The slowest spans that do not merely hold a slow one, then the first of each kind of trouble, gravest first."""
    own_time = [_length(row.span) for row in rows]
    for row in rows:
        if row.parent is not None:
            own_time[row.parent] -= _length(row.span)
    yield from nlargest(_SLOWEST, range(len(rows)), key=own_time.__getitem__)
    firsts: dict[tuple[Concern, str, str], int] = {}
    for index, row in enumerate(rows):
        if (concern := notes.concern(row.span)) > Concern.NONE:
            firsts.setdefault((concern, row.span.name, notes.about(row.span, {})), index)
    yield from (firsts[kind] for kind in sorted(firsts, key=lambda kind: -kind[0]))


def _lines(rows: Sequence[Row], shown: Sequence[int], notes: SpanNotes, guides: _Guides) -> Iterator[_Line]:
    numbers = {rows[index].span.key: index + 1 for index in shown}
    labels = [guides.to(rows[index]) + _cut(rows[index].span.name, _LONGEST_NAME) for index in shown]
    digits, width = len(str(len(rows))), min(max(map(cell_len, labels), default=0), _NAME_COLUMN)
    expected = 0
    for index, label in zip(shown, labels, strict=True):
        row = rows[index]
        if index > expected:
            indent = guides.beside(rows[expected].goes_on[: len(row.goes_on)][:-1])
            yield f"{'':{digits}}  {indent}... {counted(index - expected, 'span')}", Concern.DETAIL
        expected = index + 1
        note = _cut(notes.about(row.span, numbers), _LONGEST_NOTE)
        text = f"{index + 1:{digits}}  {label}{' ' * (width - cell_len(label))} {_time(_length(row.span)):>9}  {note}"
        yield text.rstrip(), notes.concern(row.span)


def _time_by_name(spans: Sequence[Span]) -> Iterator[str]:
    lengths: dict[str, list[int]] = defaultdict(list)
    for span in spans:
        lengths[span.name].append(_length(span))
    yield f"{'count':>9} {'total':>10} {'longest':>10}  span"
    for name, each in nlargest(_BUSIEST, lengths.items(), key=lambda item: sum(item[1])):
        yield f"{len(each):9,} {_time(sum(each)):>10} {_time(max(each)):>10}  {_cut(name, _LONGEST_NAME)}"


def _length(span: Span) -> int:
    return span.end_ns - span.start_ns


def _time(nanoseconds: int) -> str:
    """Most spans of a workflow last microseconds."""
    return f"{nanoseconds / 1e3:.0f} us" if nanoseconds < 999_500 else format_duration(max(nanoseconds, 1_000_000))


def _cut(text: str, longest: int) -> str:
    return safe(text if len(text) <= longest else f"{text[:longest]}...")
