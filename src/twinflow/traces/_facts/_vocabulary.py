"""Profiles read in reverse: which operation a span reports, and which facts its attributes tell."""

import re
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Any

from attrs import define

from twinflow.profiles import (
    PROFILES,
    Attribute,
    ByEdgeKind,
    Constant,
    Fact,
    Operation,
    Profile,
    SpanShape,
    Table,
    get_profile,
)
from twinflow.traces._facts._type_names import from_clr
from twinflow.traces._spans._span import Attributes, Span

# What `translate` adds to a span: the profile it came from, and which attributes are guessed or left out.
# A reader adds the last too, for what a format has lost.
TRANSLATED_FROM = "twinflow.translated_from"
INFERRED = "twinflow.inferred"
UNKNOWN = "twinflow.unknown"

Told = dict[Fact | str, Any]
"""Facts by name. One spelled by a table is the set of all that the value can mean. Edges add `target_id`.

`lost` holds what the span lists as unknown.
"""

LIST_FACTS = frozenset({"sources", "targets", "dropped_targets", "requests_asked", "stalled_joins", "stalled_sources"})
_NUMBER_FACTS: Mapping[Fact, tuple[type, ...]] = {
    "superstep": (int,),
    "attempt": (int,),
    "input_tokens": (int,),
    "output_tokens": (int,),
    "request_wait": (float, int),
}

_ATTRIBUTES = [a for profile in PROFILES.values() for shape in profile.spans.values() for a in shape.attributes]
LIST_KEYS = frozenset({INFERRED, UNKNOWN, *(a.key for a in _ATTRIBUTES if a.fact in LIST_FACTS)})
NUMBER_KEYS = {a.key: _NUMBER_FACTS[a.fact][0] for a in _ATTRIBUTES if a.fact in _NUMBER_FACTS}
BOOLEAN_KEYS = frozenset(a.key for a in _ATTRIBUTES if True in a.fixed_values)

_KNOWN_KEYS = frozenset({TRANSLATED_FROM, UNKNOWN, *(a.key for a in _ATTRIBUTES)})
_OPAQUE_FACTS = ("session_id", "checkpoint_id", "superstep", "request_id", "request_wait")
_OPAQUE_KEYS = frozenset(a.key for a in _ATTRIBUTES if a.sensitive or a.fact in _OPAQUE_FACTS)

_SCOPES = frozenset(profile.scope for profile in PROFILES.values())
_OPERATIONS = {shape.name: operation for profile in PROFILES.values() for operation, shape in profile.spans.items()}
# A team may replace the scope, and other libraries use names such as `invoke_workflow` too.
_TELLTALES: Mapping[Operation, tuple[str, ...]] = {
    "build": ("workflow.id", "workflow.definition", "error.type"),
    "session": ("workflow.id", TRANSLATED_FROM),
    "run": ("workflow.id", TRANSLATED_FROM),
    "handle": ("executor.id",),
    "send": ("message.type", "message.source_id", TRANSLATED_FROM, UNKNOWN),
    "route": ("edge_group.type",),
}


@define(eq=False, repr=False)
class Reading:
    """A workflow span, with the facts that its attributes tell."""

    span: Span
    operation: Operation
    profile: Profile
    told: Told
    above: "Reading | None" = None
    """The nearest workflow span above this one. A user's spans may lie between."""
    start_ns: int = -1
    """The span's start, or its parent's if a clock that is off puts it before that."""

    @property
    def origin(self) -> Profile:
        """The profile under which the span was first emitted, which decides what it can know."""
        return PROFILES.get(str(self.span.attributes.get(TRANSLATED_FROM)), self.profile)


def as_profile(profile: Profile | str) -> Profile:
    return get_profile(profile) if isinstance(profile, str) else profile


def operation_named(name: str) -> Operation | None:
    """What a workflow span of this name reports."""
    return _OPERATIONS.get(name.partition(" ")[0])


def operation_of(span: Span) -> Operation | None:
    """What the span reports, under any profile. None means that it is not a workflow span."""
    operation = _OPERATIONS.get(span.name.partition(" ")[0])
    ours = span.emitter.scope in _SCOPES
    if operation is not None:
        return operation if ours or any(key in span.attributes for key in _TELLTALES[operation]) else None
    if ours and "executor.id" in span.attributes and "executor.type" in span.attributes:
        return "handle"
    return "route" if ours and "edge_group.type" in span.attributes else None


def likeness(span: Span) -> Hashable:
    """Equal for spans that can fit a profile only alike, though their sessions, steps or payloads differ."""
    attributes = tuple(
        [(k, type(v), None if k in _OPAQUE_KEYS else v) for k, v in span.attributes.items() if k in _KNOWN_KEYS]
    )
    key: tuple[object, ...] = span.name, span.emitter, span.kind, span.status, attributes
    try:
        hash(key)
    except TypeError:  # A value is a map.
        return span.key
    return key


def span_name(shape: SpanShape, attributes: Attributes) -> str:
    suffix = attributes.get(shape.name_suffix) if shape.name_suffix else None
    return shape.name if suffix is None else f"{shape.name} {suffix}"


def marked(attributes: Attributes, mark: str) -> tuple[str, ...]:
    """The keys that a span lists under `INFERRED` or `UNKNOWN`."""
    keys = attributes.get(mark)
    return tuple(map(str, keys)) if isinstance(keys, tuple) else ()


def with_unknown(attributes: Attributes, *lost: str) -> Attributes:
    """The attributes, with these keys listed under `UNKNOWN`. `links` and `events` can be lost too."""
    return {**attributes, UNKNOWN: tuple(dict.fromkeys([*marked(attributes, UNKNOWN), *lost]))} if lost else attributes


def has_right_type(attribute: Attribute, value: Any) -> bool:
    if attribute.fact in LIST_FACTS:
        return isinstance(value, tuple) and all(isinstance(item, str) for item in value)
    if isinstance(attribute.spelling, Table):
        return type(value) is type(next(iter(attribute.spelling.values.values())))
    return type(value) in _NUMBER_FACTS.get(attribute.fact, (str,))


def meanings(table: Table, value: Any) -> frozenset[str]:
    return frozenset(meaning for meaning, spelled in table.values.items() if spelled == value)


def tell(shape: SpanShape, attributes: Attributes) -> Told:
    """The facts in these attributes. A value that the profile cannot have tells nothing."""
    told: Told = {}
    for attribute in shape.attributes:
        value = attributes.get(attribute.key)
        if value is None or not has_right_type(attribute, value):
            continue
        match attribute.spelling:
            case Table() as table:
                # Of two attributes for one fact, the later one is the finer: the status follows the flag.
                if meant := meanings(table, value):
                    told[attribute.fact] = meant
            case ByEdgeKind() as spelling:
                _tell_endpoint(spelling, value, told)
            case Constant():
                pass
            case "clr_name":
                told[attribute.fact] = from_clr(value)
            case _:
                told[attribute.fact] = value
    if lost := marked(attributes, UNKNOWN):
        told["lost"] = lost
    return told


def _tell_endpoint(spelling: ByEdgeKind, value: str, told: Told) -> None:
    kinds = told.get("edge_kind", frozenset())
    matches = {
        kind: match
        for kind, template in spelling.templates.items()
        if kind in kinds and (match := _template_matcher(template)(value))
    }
    if matches:
        told["edge_kind"] = frozenset(matches)
        told.update(next(iter(matches.values())).groupdict())
    elif spelling.otherwise:
        told[spelling.otherwise] = value


@cache
def _template_matcher(template: str) -> Callable[[str], re.Match[str] | None]:
    pattern = re.escape(template).replace(r"\{source\}", "(?P<source_id>.+)")
    first, _, rest = pattern.partition(r"\{target\}")
    if first != pattern:
        # The second mention is a port's id, which on .NET need not be its executor's.
        pattern = first + "(?P<target_id>.+)" + rest.replace(r"\{target\}", r"(?:(?P=target_id)|[^][]+)")
    return re.compile(pattern, re.DOTALL).fullmatch
