"""Spans in the order of their tree."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from twinflow.traces._spans._span import Span, SpanKey


def in_tree_order(spans: Sequence[Span]) -> Iterator[tuple[Span, int]]:
    """Each span with its depth, after its parent. A cycle of parents is entered at its earliest span."""
    by_start = sorted(spans, key=lambda span: span.start_ns)
    unseen = {(span.trace_id, span.span_id) for span in spans}
    children: dict[SpanKey | None, list[Span]] = defaultdict(list)
    for span in by_start:
        parent = span.parent_key
        children[parent if parent in unseen else None].append(span)
    for root in (*children[None], *by_start):
        stack = [(root, 0)]
        while stack and unseen:
            span, depth = stack.pop()
            if (key := (span.trace_id, span.span_id)) in unseen:
                unseen.remove(key)
                yield span, depth
                if key in children:
                    stack += [(child, depth + 1) for child in reversed(children[key])]
