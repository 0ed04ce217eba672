"""Workflow spans with what they tell, in the order in which they happened."""

from collections.abc import Iterable, Mapping

from attrs import define

from twinflow.profiles import PROFILES, Operation, Profile
from twinflow.traces._detect import detect_profiles
from twinflow.traces._errors import NoWorkflowSpansError
from twinflow.traces._span import Span, SpanKey
from twinflow.traces._vocabulary import TRANSLATED_FROM, Told, operation_of, tell


@define(eq=False, repr=False)
class Reading:
    span: Span
    operation: Operation
    profile: Profile
    told: Told
    above: "Reading | None" = None
    """The nearest workflow span above this one. A user's spans may lie between."""

    @property
    def origin(self) -> Profile:
        """The profile under which the span was first emitted, which decides what it can know."""
        return PROFILES.get(str(self.span.attributes.get(TRANSLATED_FROM)), self.profile)


def read_workflow_spans(spans: Iterable[Span], profile: Profile | None) -> list[Reading]:
    """Each workflow span once, by start time, and after its parent even where clocks are coarse or apart."""
    by_key = {span.key: span for span in spans}
    profiles = {} if profile else detect_profiles(by_key.values())
    readings: dict[SpanKey, Reading] = {}
    told_by: dict[tuple[int, str, Operation], Told] = {}
    for key, span in by_key.items():
        if operation := operation_of(span):
            followed = profile or profiles[span.emitter]
            shared = id(span.attributes), followed.name, operation
            if shared not in told_by:
                shape = followed.spans.get(operation) or PROFILES["dotnet"].spans[operation]
                told_by[shared] = tell(shape, span.attributes)
            readings[key] = Reading(span, operation, followed, told_by[shared])
    if not readings:
        raise NoWorkflowSpansError(len(by_key))
    places = _place(by_key, readings)
    return [readings[key] for key in sorted(readings, key=places.__getitem__)]


def _place(spans: Mapping[SpanKey, Span], readings: Mapping[SpanKey, Reading]) -> dict[SpanKey, tuple[int, int]]:
    """Set each reading's `above`, and give each span a start and a depth. A cycle of parents is cut anywhere."""
    places: dict[SpanKey, tuple[int, int]] = {}
    nearest: dict[SpanKey | None, Reading | None] = {}
    for first in readings:
        chain: dict[SpanKey, Span] = {}
        top: SpanKey | None = first
        while top and top in spans and top not in places and top not in chain:
            chain[top] = spans[top]
            top = spans[top].parent_key
        start, depth = places.get(top, (0, 0)) if top else (0, 0)
        above = nearest.get(top)
        for key, span in reversed(chain.items()):
            start, depth = places[key] = max(start, span.start_ns), depth + 1
            if reading := readings.get(key):
                reading.above, above = above, reading
            nearest[key] = above
    return places
