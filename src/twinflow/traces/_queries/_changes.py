"""What changes for a query when a service moves from one profile to another."""

from collections.abc import Iterator
from typing import Literal

from attrs import frozen

from twinflow.profiles import Attribute, ByEdgeKind, Constant, Operation, Profile, SpanShape, Table
from twinflow.traces._facts._vocabulary import as_profile, meanings

Effect = Literal["stops matching", "changes meaning", "matches nothing", "added"]
Part = Literal["scope", "span", "attribute", "value", "event", "tree", "status", "field"]

_SAME_FACT = {"workflow_label": "workflow_name", "message_kind": "message_type"}
_STYLES = {
    "bare_name": "a bare type name, such as Order or int",
    "qualified_name": "a Python type name, such as shop.Order or int",
    "clr_name": "a CLR type name, such as Shop.Order or System.Int32",
    "dotnet_definition": "the graph in .NET's JSON form",
    "python_definition": "the graph in Python's JSON form",
}
_FACTS = {
    "workflow_id": "unique to the built workflow",
    "start_id": "the start executor's id",
    "workflow_name": "the name, if one was given",
    "workflow_label": "the name, or a generated one",
}
_VERDICTS = {"none_selected": "a selector that chose nobody", "multi_select": "a multi-select", "fan_out": "a fan-out"}
_GAPS = {
    "failure_marks": "ERROR status, error.type and error events on a failed run",
    "route_links": "links from edge spans to their sends",
    "join_route_links": "links from the span that releases a join to every send",
    "join_handle_links": "links from a join's target to its sends",
    "join_release_status": "a delivery status on the span that releases a join",
}


@frozen
class Change:
    """`old` is what a query has now, and `new` what to write in its place, if anything will do."""

    effect: Effect
    part: Part
    old: str | None
    new: str | None
    note: str = ""
    span: str | None = None
    attribute: str | None = None
    """For a value, the attribute that has it."""

    @property
    def subject(self) -> str:
        """What changes, in words, such as `span 'workflow_invoke'`."""
        name = self.old or self.new or ""
        where = f" of {self.attribute}" if self.attribute else f" on {self.span}" if self.span else ""
        return name if self.part in ("tree", "status") else f"{self.part} '{name}'{where}"

    @property
    def advice(self) -> str:
        """What to do about it, after a colon, or an empty string."""
        parts = filter(
            None, [self.note, self.old and self.new and (f"use {self.new}" if '"' in self.new else f"use '{self.new}'")]
        )
        return f": {advice}" if (advice := "; ".join(parts)) else ""

    def __str__(self) -> str:
        return f"{self.subject} {'is added' if self.effect == 'added' else self.effect}{self.advice}"


def profile_changes(old: Profile | str, new: Profile | str) -> list[Change]:
    """Every name, attribute, value, event and parent that differs between two profiles.

    Args:
        old: The profile that the queries are written for, or its name.
        new: The profile to move to, or its name.

    Raises:
        ValueError: There is no profile of that name.
    """
    a, b = as_profile(old), as_profile(new)
    changes = [Change("stops matching", "scope", a.scope, b.scope)] if a.scope != b.scope else []
    for operation, shape in a.spans.items():
        other = b.spans.get(operation)
        changes += _span_changes(shape, other, b)
        changes += _attribute_changes(operation, a, b)
        changes += _event_changes(shape, other, b)
        if other and shape.parent != other.parent:
            parents = [p.spans[s.parent].name if s.parent else "the caller's span" for p, s in ((a, shape), (b, other))]
            note = "it moves from under {} to under {}".format(*parents)
            changes.append(Change("changes meaning", "tree", f"the parent of {shape.name}", None, note))
    changes += [Change("added", "span", None, pattern(b.spans[added])) for added in b.spans if added not in a.spans]
    changes += [Change("added", "tree", None, _GAPS[gap]) for gap in sorted(a.gaps - b.gaps)]
    if a.traces_nested_runs != b.traces_nested_runs:
        note = f"a nested workflow {'now has' if b.traces_nested_runs else 'no longer has'} a run span of its own"
        changes.append(Change("changes meaning", "tree", "the number of run spans", None, note))
    return changes


def pattern(shape: SpanShape) -> str:
    return f"{shape.name} {{{shape.name_suffix}}}" if shape.name_suffix else shape.name


def _span_changes(shape: SpanShape, other: SpanShape | None, profile: Profile) -> Iterator[Change]:
    if other is None:
        note = f"{profile.name} has no such span, and a session is one or more runs"
        yield Change("stops matching", "span", pattern(shape), pattern(profile.spans["run"]), note)
    elif pattern(shape) != pattern(other):
        yield Change("stops matching", "span", pattern(shape), pattern(other))


def _event_changes(shape: SpanShape, other: SpanShape | None, profile: Profile) -> Iterator[Change]:
    if not (ours := shape.events):
        return
    theirs = (other or profile.spans["run"]).events
    assert theirs is not None
    for old, new in ((ours.started, theirs.started), (ours.completed, theirs.completed), (ours.error, theirs.error)):
        if old != new:
            yield Change("stops matching", "event", old, new, span=shape.name)
    if other and ours.completed_after_error != theirs.completed_after_error:
        note = f"it {'now follows' if theirs.completed_after_error else 'no longer follows'} an error"
        yield Change("changes meaning", "event", ours.completed, None, note, shape.name)


def _attribute_changes(operation: Operation, a: Profile, b: Profile) -> Iterator[Change]:
    shape, other = a.spans[operation], b.spans.get(operation) or b.spans["run"]
    emitted = [attribute for attribute in shape.attributes if (operation, attribute.key) not in a.omitted_attributes]
    for old in emitted:
        new = other.attribute(old.key)
        if new is None:
            yield _lost(old, shape, other, b)
        elif operation in b.spans:
            yield from _respelled(old, new, shape.name)
    if operation in b.spans:
        had = {attribute.key for attribute in emitted}
        replacing = {heir.key for old in emitted if not other.attribute(old.key) and (heir := _heir(old, other))}
        for new in other.attributes:
            if new.key not in had | replacing:
                yield Change("added", "attribute", None, new.key, span=other.name)


def _heir(old: Attribute, shape: SpanShape) -> Attribute | None:
    fact = "message_type" if old.key == "message.payload_type" else _SAME_FACT.get(old.fact, old.fact)
    return next((a for a in shape.attributes if _SAME_FACT.get(a.fact, a.fact) == fact != "nothing"), None)


def _lost(old: Attribute, shape: SpanShape, other: SpanShape, profile: Profile) -> Change:
    if heir := _heir(old, other):
        note = f"its value is {_describe(heir)}" if _describe(heir) != _describe(old) else ""
        return Change("stops matching", "attribute", old.key, heir.key, note, shape.name)
    elsewhere = [span.name for span in profile.spans.values() if span.attribute(old.key)]
    note = f"it is only on {' and '.join(elsewhere)}" if elsewhere else f"{profile.name} has nothing like it"
    return Change("stops matching", "attribute", old.key, None, note, shape.name)


def _respelled(old: Attribute, new: Attribute, span: str) -> Iterator[Change]:
    if isinstance(old.spelling, Table) and isinstance(new.spelling, Table):
        for value in old.fixed_values:
            yield from _revalued(old.key, value, old.spelling, new.spelling, span)
    elif _describe(old) != _describe(new):
        note = f"it was {_describe(old)}, and becomes {_describe(new)}"
        yield Change("changes meaning", "attribute", old.key, None, note, span)
        for value in old.fixed_values:
            yield Change("stops matching", "value", str(value), None, f"it becomes {_describe(new)}", span, old.key)


def _revalued(key: str, value: str | bool, old: Table, new: Table, span: str) -> Iterator[Change]:
    was, now = meanings(old, value), meanings(new, value)
    if was == now or value is False:
        return
    if now:
        shifts = (("no longer covers", was - now), ("now also covers", now - was))
        note = " and ".join(f"{verb} {_kinds(kinds)}" for verb, kinds in shifts if kinds)
        if value is True:
            yield Change("changes meaning", "attribute", key, None, f"true {note}", span)
        else:
            yield Change("changes meaning", "value", value, None, f"it {note}", span, key)
        return
    heirs = list(dict.fromkeys(new.values[meaning] for meaning in old.values if meaning in was))
    wider = {meaning for heir in heirs for meaning in meanings(new, heir)} - was
    note = f"its replacement also covers {_kinds(wider)}" if wider else ""
    yield Change("stops matching", "value", str(value), "' or '".join(map(str, heirs)), note, span, key)


def _kinds(kinds: set[str] | frozenset[str]) -> str:
    return " and ".join(_VERDICTS.get(kind, kind.replace("_", " ")) for kind in sorted(kinds))


def _describe(attribute: Attribute) -> str:
    match attribute.spelling:
        case Table() | Constant():
            return " or ".join(map(str, attribute.fixed_values))
        case ByEdgeKind(templates=templates, otherwise=otherwise):
            usual = "the target that the sender named" if otherwise == "named_target" else "the sender"
            usual = "the edge's target" if "fan_in" in templates else usual
            usual += ", absent on a fan-in" if not otherwise and "fan_in" not in templates else ""
            on_input = templates.get("input", "").format(target="<id>")
            return f"{usual} ({on_input or 'absent'} for an input)"
        case style:
            return _STYLES.get(style) or _FACTS.get(attribute.fact, attribute.fact)
