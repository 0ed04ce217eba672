"""Which profile a set of spans follows."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

from attrs import define, field

from twinflow.profiles import PROFILES, Constant, Operation, Profile, Table
from twinflow.traces._errors import NoWorkflowSpansError
from twinflow.traces._facts._graph import parse_definition
from twinflow.traces._facts._vocabulary import (
    TRANSLATED_FROM,
    UNKNOWN,
    likeness,
    marked,
    meanings,
    operation_of,
    span_name,
    tell,
)
from twinflow.traces._spans._span import Attributes, Emitter, Span

_SAMPLE = 500
"""How many spans of one operation are looked at, for each emitter."""

_MAX_JUDGED = 2000
_JUDGED: dict[Hashable, dict[str, int]] = {}

_OWN_MARKS = ("twinflow.superstep", "twinflow.outcome", TRANSLATED_FROM)
PROFILE_KEYS = {
    operation: {a.key for p in PROFILES.values() if operation in p.spans for a in p.spans[operation].attributes}
    for profile in PROFILES.values()
    for operation in profile.spans
}


@define
class _Sample:
    spans: dict[Operation, list[Span]] = field(factory=lambda: defaultdict(list))

    def __iter__(self) -> Iterator[tuple[Operation, Span]]:
        return ((operation, span) for operation, spans in self.spans.items() for span in spans)


def detect_profile(spans: Iterable[Span]) -> Profile:
    """The profile that most of the workflow spans follow.

    Raises:
        NoWorkflowSpansError: None of the spans is a workflow's.
    """
    spans = list(spans)
    profiles = detect_profiles(spans)
    if not profiles:
        raise NoWorkflowSpansError(len(spans))
    return PROFILES[Counter(profiles[span.emitter].name for span in spans if operation_of(span)).most_common(1)[0][0]]


def detect_profiles(spans: Iterable[Span]) -> Mapping[Emitter, Profile]:
    """The profile of each service and scope that has workflow spans, since one file may hold several."""
    samples: dict[Emitter, _Sample] = defaultdict(_Sample)
    for span in spans:
        if (operation := operation_of(span)) and len(sampled := samples[span.emitter].spans[operation]) < _SAMPLE:
            sampled.append(span)
    return {emitter: _best_fit(emitter, sample) for emitter, sample in samples.items()}


def _best_fit(emitter: Emitter, sample: _Sample) -> Profile:
    distinct = {(operation, likeness(span)): span for operation, span in sample}
    is_ours = any(key in span.attributes for span in distinct.values() for key in _OWN_MARKS)
    names_release = {name for name in PROFILES if emitter.scope_version.startswith(name.rpartition("-")[2] + ".")}
    looks_upstream = not is_ours and bool(sample.spans["handle"] or sample.spans["run"] or names_release)
    starts_as_ids = _starts_as_ids(sample)

    all_faults = [_faults_by_profile(*key, span, is_ours) for key, span in distinct.items()]

    def misfit(profile: Profile) -> tuple[int, ...]:
        faults = sum(of_span[profile.name] for of_span in all_faults)
        if starts_as_ids is not None:
            faults += starts_as_ids != uses_start_as_id(profile)
        if not is_ours:
            faults += _unforgiven_gaps(profile, sample)
        return (
            faults,
            profile.scope != emitter.scope,
            bool(profile.gaps) != looks_upstream,
            profile.name not in names_release,
        )

    return min(PROFILES.values(), key=misfit)


def uses_start_as_id(profile: Profile) -> bool:
    return any(attribute.fact == "start_id" for attribute in profile.spans["run"].attributes)


def _faults_by_profile(operation: Operation, like: Hashable, span: Span, is_ours: bool) -> dict[str, int]:
    """Remembered, since a live exporter meets the same kinds of span in every batch."""
    key = operation, like, is_ours
    if (faults := _JUDGED.get(key)) is None:
        faults = {name: _faults(profile, operation, span, is_ours) for name, profile in PROFILES.items()}
        if len(_JUDGED) > _MAX_JUDGED:
            _JUDGED.clear()
        if span.status != "ERROR" and operation != "build":  # Events count too there, and a definition is large.
            _JUDGED[key] = faults
    return faults


def _faults(profile: Profile, operation: Operation, span: Span, is_ours: bool) -> int:
    shape, attributes = profile.spans.get(operation), span.attributes
    if shape is None:
        return 3
    faults = int(span.name != span_name(shape, attributes))
    own_keys = {attribute.key for attribute in shape.attributes}
    faults += sum(key in PROFILE_KEYS[operation] and key not in own_keys for key in attributes)
    if shape.events and span.status == "ERROR":
        faults += (
            any(event.name == shape.events.completed for event in span.events) != shape.events.completed_after_error
        )
    # A failed build may lack any attribute, so those say nothing of its profile.
    if operation == "build" and span.status == "ERROR":
        return faults
    told = tell(shape, attributes)
    for attribute in shape.attributes:
        value = attributes.get(attribute.key)
        if value is None:
            omitted = not is_ours and (operation, attribute.key) in profile.omitted_attributes
            faults += attribute.required and not omitted and attribute.key not in marked(attributes, UNKNOWN)
        elif isinstance(attribute.spelling, Table):
            faults += not meanings(attribute.spelling, value) & told.get(attribute.fact, frozenset())
        elif isinstance(attribute.spelling, Constant):
            faults += value != attribute.spelling.value
        else:
            faults += is_fixed_elsewhere(operation, attribute.key, value)
    return faults


_FIXED_VALUES = frozenset(
    (operation, attribute.key, value)
    for profile in PROFILES.values()
    for operation, shape in profile.spans.items()
    for attribute in shape.attributes
    for value in attribute.fixed_values
)


def is_fixed_elsewhere(operation: Operation, key: str, value: object) -> bool:
    """Whether some profile writes just this value here, as `python-1.23` does in place of a message's type."""
    return isinstance(value, str) and (operation, key, value) in _FIXED_VALUES


def _unforgiven_gaps(profile: Profile, sample: _Sample) -> int:
    """With run and executor spans off, only what is left out tells a real release from its contract."""
    routes = (span for span in sample.spans["route"] if "message.source_id" in span.attributes)
    unlinked = any(span.parent_id and not span.links and "edge_group.id" not in span.attributes for span in routes)
    unlinked = unlinked and bool(sample.spans["send"])
    return unlinked and "route_links" not in profile.gaps


def _starts_as_ids(sample: _Sample) -> bool | None:
    """Whether `workflow.id` is the start executor's id. None if nothing shows it either way."""
    ids = {str(span.attributes["workflow.id"]) for _, span in sample if "workflow.id" in span.attributes}
    starts = {start for _, span in sample if (start := _start_hint(span.attributes))}
    return bool(ids & starts) if ids and starts else None


def _start_hint(attributes: Attributes) -> str | None:
    if isinstance(definition := attributes.get("workflow.definition"), str):
        graph = parse_definition(definition)
        return graph.start if graph else None
    if (executor := attributes.get("executor.id")) is not None:
        return str(executor)
    target = attributes.get("message.target_id")
    return target.removesuffix("[]") if isinstance(target, str) else None
