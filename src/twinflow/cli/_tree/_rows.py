"""Puts spans in the order of their tree, and chooses which of too many to show."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from attrs import define

from twinflow.traces import Span

MAX_DEPTH = 16
"""Deeper spans are indented no further."""
_FIRST, _LAST, _NOTABLE = 40, 12, 16


@define(weakref_slot=False)
class Row:
    span: Span
    parent: int | None
    """The index of the parent's row."""
    goes_on: tuple[bool, ...]
    """For each level below the root, whether a later sibling follows."""


def arrange(spans: Sequence[Span]) -> list[Row]:
    """Depth first, and siblings by their starts. A span whose parent is not here is a root."""
    known = {span.key for span in spans}
    children: dict[tuple[str, str] | None, list[Span]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start_ns):
        children[span.parent_key if span.parent_key in known else None].append(span)
    rows: list[Row] = []
    waiting = [Row(root, None, ()) for root in reversed(children[None])]
    while waiting:
        rows.append(row := waiting.pop())
        above = row.goes_on[: MAX_DEPTH - 1]
        last_first = enumerate(reversed(children.pop(row.span.key, [])))
        waiting.extend(Row(child, len(rows) - 1, (*above, later > 0)) for later, child in last_first)
    return rows


def excerpt(rows: Sequence[Row], notable: Iterable[int]) -> list[int]:
    """The indexes of the first and last rows, of the first of the `notable` ones, and of what is above them."""
    everything = range(len(rows))
    chosen = [*everything[:_FIRST], *everything[-_LAST:], *islice(notable, _NOTABLE)]
    return sorted({above for index in chosen for above in islice(_lineage(rows, index), MAX_DEPTH)})


def _lineage(rows: Sequence[Row], index: int | None) -> Iterator[int]:
    while index is not None:
        yield index
        index = rows[index].parent
