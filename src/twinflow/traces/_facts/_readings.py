"""Workflow spans with what they tell, in the order in which they happened."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import groupby
from operator import attrgetter

from twinflow.profiles import PROFILES, Operation, Profile
from twinflow.traces._errors import NoWorkflowSpansError
from twinflow.traces._facts._detect import detect_profiles
from twinflow.traces._facts._order import untie
from twinflow.traces._facts._vocabulary import Reading, Told, operation_of, tell
from twinflow.traces._spans._span import Span, SpanKey


def each_once(spans: Iterable[Span]) -> dict[SpanKey, Span]:
    return {(span.trace_id, span.span_id): span for span in spans}


def read_workflow_spans(
    by_key: Mapping[SpanKey, Span], profile: Profile | None
) -> tuple[list[Reading], dict[SpanKey, Reading]]:
    """Each workflow span once, by start time and after its causes even where clocks are coarse, and by key."""
    # The readers share attributes between spans, so most of the work is done once for many.
    kinds = [(id(span.attributes), span.name, id(span.emitter), span.status) for span in by_key.values()]
    examples = dict(zip(kinds, by_key.values(), strict=True))
    profiles = {} if profile else detect_profiles(examples.values())
    meanings: dict[Hashable, tuple[Operation, Profile, Told]] = {}
    for kind, span in examples.items():
        if operation := operation_of(span):
            followed = profile or profiles[span.emitter]
            shape = followed.spans.get(operation) or PROFILES["dotnet"].spans[operation]
            meanings[kind] = operation, followed, tell(shape, span.attributes)
    readings = {
        key: Reading(span, meaning[0], meaning[1], meaning[2])
        for (key, span), meaning in zip(by_key.items(), map(meanings.get, kinds), strict=True)
        if meaning
    }
    if not readings:
        raise NoWorkflowSpansError(len(by_key))
    _find_parents(by_key, readings)
    return _in_order(readings.values()), readings


def _in_order(readings: Iterable[Reading]) -> list[Reading]:
    start = attrgetter("start_ns")
    ordered = sorted(readings, key=start)
    if len(set(map(start, ordered))) == len(ordered):
        return ordered
    groups = (list(group) for _, group in groupby(ordered, start))
    return [reading for group in groups for reading in (untie(group) if len(group) > 1 else group)]


def _find_parents(spans: Mapping[SpanKey, Span], readings: dict[SpanKey, Reading]) -> None:
    """Set each reading's `above` and `start_ns`. A cycle of parents is cut anywhere."""
    nearest: dict[SpanKey, Reading | None] = {}
    # Exporters write a span after its children, so backwards a parent is mostly placed already.
    for first, reading in reversed(readings.items()):
        if reading.start_ns >= 0:
            continue
        span = reading.span
        if span.parent_id is None:
            reading.start_ns = span.start_ns
            continue
        above = readings.get((first[0], span.parent_id))
        if above and above.start_ns >= 0:
            reading.above = above
            reading.start_ns = span.start_ns if span.start_ns > above.start_ns else above.start_ns
            continue
        chain: dict[SpanKey, None] = {}
        top: SpanKey | None = first
        above = None
        while top and top in spans and top not in chain:
            if top in nearest or (top in readings and readings[top].start_ns >= 0):
                above = readings.get(top) or nearest[top]
                break
            chain[top] = None
            top = spans[top].parent_key
        for key in reversed(chain):
            if placed := readings.get(key):
                placed.above, placed.start_ns = above, max(above.start_ns if above else 0, placed.span.start_ns)
                above = placed
            else:
                nearest[key] = above
