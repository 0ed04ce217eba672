"""The checks that need one span only: its name, kind, attributes, status and events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from twinflow.profiles import Attribute, ByEdgeKind, Constant, Events, Table
from twinflow.traces._check._alike import Alike
from twinflow.traces._check._findings import Findings
from twinflow.traces._facts._detect import PROFILE_KEYS, is_fixed_elsewhere, uses_start_as_id
from twinflow.traces._facts._graph import parse_definition
from twinflow.traces._facts._model import OUTCOMES
from twinflow.traces._facts._vocabulary import TRANSLATED_FROM, has_right_type, meanings, span_name
from twinflow.traces._spans._span import Span

Fault = tuple[str, str]
"""A finding's id and message."""

_NOTHING_DROPPED = (0, 0, 0)


def check_contents(alike: Alike, findings: Findings) -> None:
    spans = alike.spans
    for fault in (*_identity(alike), *_attributes(alike), *_failure(alike)):
        findings.add(*fault, spans)
    if odd := [span for span in spans if span.end_ns < span.start_ns or span.dropped != _NOTHING_DROPPED]:
        backwards = [span for span in odd if span.end_ns < span.start_ns]
        findings.add("bad-times", "A span ends before it starts, or never ended.", backwards)
        cut = [span for span in odd if any(span.dropped)]
        findings.add("dropped-data", "The SDK's span limits dropped attributes, events or links.", cut)
    if events := alike.shape.events:
        by_events = defaultdict[tuple[str, ...], list[Span]](list)
        for span in spans:
            if not span.dropped[1]:
                by_events[tuple([event.name for event in span.events])].append(span)
        for names, same in by_events.items():
            for fault in _events(alike, events, names):
                findings.add(*fault, same)


def _identity(alike: Alike) -> Iterator[Fault]:
    span, shape = alike.spans[0], alike.shape
    if span.name != span_name(shape, span.attributes):
        pattern = f"{shape.name} {{{shape.name_suffix}}}" if shape.name_suffix else shape.name
        yield "wrong-name", f"{alike.profile.name} names its {alike.operation} spans '{pattern}'."
    if span.kind != shape.kind and (span.kind, shape.kind) != ("UNSPECIFIED", "INTERNAL"):
        yield "wrong-kind", f"{shape.name} is {span.kind}, and should be {shape.kind}."


def _attributes(alike: Alike) -> Iterator[Fault]:
    attributes, name = alike.attributes, alike.shape.name
    for attribute in alike.shape.attributes:
        if (value := attributes.get(attribute.key)) is None:
            if attribute.required and not _may_lack(alike, attribute):
                yield "missing-attribute", f"{name} lacks {attribute.key}."
            continue
        if not has_right_type(attribute, value):
            yield "wrong-type", f"{attribute.key} on {name} has a value of the wrong type, {type(value).__name__}."
        elif attribute.sensitive:
            yield "sensitive-data", f"{attribute.key} holds payloads. Mind where this file goes."
        elif problem := _wrong_value(alike, attribute, value):
            yield "wrong-value", f"{attribute.key} on {name} is {problem}."
    for key in PROFILE_KEYS[alike.operation] & attributes.keys():
        if not alike.shape.attribute(key):
            yield "foreign-attribute", f"{key} on {name} belongs to another profile."
    for unknown in alike.unknown:
        yield "not-known", f"The {unknown} of {name} was lost in an export or a translation."
    if "definition" in alike.told:
        yield from _definition(alike)


def _may_lack(alike: Alike, attribute: Attribute) -> bool:
    profile = alike.profile
    return (
        attribute.key in alike.unknown
        or (alike.operation, attribute.key) in profile.omitted_attributes
        or (alike.operation == "build" and alike.failed)
        or (attribute.key == "workflow.id" and alike.may_be_functional)
        or (attribute.fact == "verdict" and alike.is_join and "join_release_status" in profile.gaps)
    )


def _wrong_value(alike: Alike, attribute: Attribute, value: Any) -> str | None:
    shown, told = f"{value!r:.80}", alike.told
    match attribute.spelling:
        case Table() as table if not meanings(table, value):
            return f"{shown}, and should be one of {', '.join(map(repr, attribute.fixed_values))}"
        case Table() as table if not meanings(table, value) & told[attribute.fact]:
            return f"{shown} for a message that is {' or '.join(sorted(told[attribute.fact])).replace('_', ' ')}"
        case Constant(value=constant) if value != constant:
            return f"not {constant!r}"
        case ByEdgeKind() if alike.is_external and "target_id" not in told:
            return "not in the form that an input or a response has"
        case str() if is_fixed_elsewhere(alike.operation, attribute.key, value):
            return f"{shown}, and should be the message's type"
        case str() if attribute.fact == "outcome" and value not in OUTCOMES:
            return f"{shown}, which is no outcome"
    return None


def _definition(alike: Alike) -> Iterator[Fault]:
    graph = parse_definition(alike.told["definition"])
    if graph is None:
        yield "bad-definition", "workflow.definition cannot be read. A limit on attribute length may have cut it."
        return
    if graph.runtime != alike.profile.runtime:
        yield "bad-definition", "workflow.definition is in the other runtime's form."
    if (workflow_id := alike.attributes.get("workflow.id")) is None:
        return
    if uses_start_as_id(alike.profile) and workflow_id != graph.start:
        yield "wrong-value", "workflow.id is not the start executor's id."
    elif not uses_start_as_id(alike.profile) and workflow_id == graph.start:
        yield "wrong-value", "workflow.id is the start executor's id, and should be unique to the workflow."


def _failure(alike: Alike) -> Iterator[Fault]:
    told, name = alike.told, alike.shape.name
    if alike.failed:
        if "error.type" not in alike.attributes and "error.type" not in alike.unknown:
            yield "unmarked-failure", f"{name} has ERROR status and no error.type."
    elif told.get("verdict") == {"exception"} or told.get("outcome") == "failed" or "error_type" in told:
        if "failure_marks" not in alike.profile.gaps and "status" not in alike.unknown:
            yield "unmarked-failure", f"{name} reports a failure, but has no ERROR status."
    elif alike.operation == "run" and "outcome" not in told:
        origin = str(alike.attributes.get(TRANSLATED_FROM, alike.profile.name))
        if origin.startswith("dotnet"):
            yield "hidden-failures", "Real .NET marks no executor's failure, so these runs may have failed."


def _events(alike: Alike, events: Events, names: tuple[str, ...]) -> Iterator[Fault]:
    outcome, name = alike.told.get("outcome"), alike.shape.name
    if alike.failed:
        wanted = [events.started, events.error] + [events.completed] * events.completed_after_error
    else:
        wanted = [events.started, events.completed, *filter(None, [events.validated])]
    # Upstream's run span only stops short when it is cancelled.
    stops_short = outcome == "cancelled" or (outcome is None and alike.operation == "run" and alike.profile.gaps)
    for event in wanted:
        excused = stops_short and not alike.failed and event == events.completed
        if event not in names and not excused and "events" not in alike.unknown:
            yield "missing-event", f"{name} lacks the event {event}."
    for event in (events.completed, events.error):
        if event in names and event not in wanted:
            yield (
                "unexpected-event",
                f"{name} has the event {event}, though it {'failed' if alike.failed else 'did not fail'}.",
            )


def _workflow_id(alike: Alike) -> object:
    return alike.told.get("workflow_id") or alike.told.get("start_id")


def check_session_names(alikes: list[Alike], findings: Findings) -> None:
    """A name and a description are optional, but the session has them if the build does."""
    builds = {_workflow_id(alike): alike for alike in alikes if alike.operation == "build"}
    for alike in alikes:
        if alike.operation == "session" and (build := builds.get(_workflow_id(alike))):
            for key in ("workflow.name", "workflow.description"):
                omitted = ("session", key) in alike.profile.omitted_attributes
                if key in build.attributes and key not in alike.attributes and not omitted:
                    findings.add("missing-attribute", f"{alike.shape.name} lacks {key}.", alike.spans)
