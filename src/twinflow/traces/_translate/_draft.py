"""One span on its way to another profile: its facts, how each was come by, and their new spelling."""

from typing import Any, NamedTuple

from attrs import define, evolve, field

from twinflow.profiles import Attribute, ByEdgeKind, Constant, Events, SpanShape, Table
from twinflow.traces._facts._type_names import bare, to_clr
from twinflow.traces._facts._vocabulary import INFERRED, TRANSLATED_FROM, UNKNOWN, Told, marked, span_name
from twinflow.traces._spans._span import Event, Span
from twinflow.traces._translate._report import Provenance, SpanForm

# Where a value could mean several things, the plainest of them is written, and marked as inferred.
_PLAINEST = ("type_mismatch", "target_mismatch", "condition_false", "fan_out", "multi_select", "input")
_STRUCTURE = ("span", "links", "events", "parent", "status")


@define
class Draft:
    span: Span
    """A copy, whose links and place in the tree may be changed."""
    source: SpanShape | None
    target: SpanShape
    origin: str
    facts: Told
    provenances: dict[str, Provenance] = field(factory=dict)
    """By fact, or by a part of the span such as `links`."""

    def learn(self, fact: str, value: Any, provenance: Provenance = "derived") -> None:
        """Take in a fact that the span itself does not tell."""
        if value is not None and self.facts.get(fact) is None:
            self.facts[fact], self.provenances[fact] = value, provenance

    def form(self) -> SpanForm:
        old, target, provenances = self.span.attributes, self.target, self.provenances
        plan = _plan(self.source, target)
        marks = {part: provenances[part] for part in _STRUCTURE if part in provenances}
        new: dict[str, Any] = {}
        for attribute, key, fact, is_kept, needs_fact in plan.attributes:
            if is_kept and key in old:
                new[key] = old[key]
            elif (not needs_fact or fact in self.facts) and (spelled := self._spell(attribute)) is not None:
                new[key], provenance = spelled
                if provenance:
                    marks[key] = provenance
            elif (attribute.required or not needs_fact or fact == "error_type") and self._is_wanted(attribute):
                marks[key] = "unknown"
        for key, value in old.items():
            if key not in plan.replaced:
                new.setdefault(key, value)
            elif key in plan.droppable and key not in new:
                marks[key] = "dropped"
        new[TRANSLATED_FROM] = self.origin
        for mark, provenance in ((INFERRED, "inferred"), (UNKNOWN, "unknown")):
            keys = [key for key in marks if marks[key] == provenance]
            if mark in old:
                earlier = [key for key in marked(old, mark) if key in _STRUCTURE or (mark == INFERRED and key in new)]
                keys = list(dict.fromkeys([*earlier, *keys]))
            if keys:
                new[mark] = tuple(keys)
        return SpanForm(span_name(target, new), new, target, tuple(marks.items()))

    def finish(self, forms: list[SpanForm]) -> Span:
        """The span in its new spelling. Its form is added to `forms`, from which the report is made."""
        span, form = self.span, self.form()
        forms.append(form)
        span.name, span.attributes, span.kind = form.name, form.attributes, self.target.kind
        if events := self.target.events:
            span.events = self._events(events, form.attributes.get("error.type"))
        return span

    def _is_wanted(self, attribute: Attribute) -> bool:
        if isinstance(attribute.spelling, ByEdgeKind):
            return attribute.required or bool(self.facts.get("edge_kind", set()) & attribute.spelling.templates.keys())
        if self.span.status == "ERROR" and (attribute.fact == "error_type" or self.target.name == "workflow.build"):
            return attribute.fact == "error_type"
        return attribute.required

    def _spell(self, attribute: Attribute) -> tuple[Any, Provenance | None] | None:
        spelling, value = attribute.spelling, self.facts.get(attribute.fact)
        provenance = self.provenances.get(attribute.fact)
        if isinstance(spelling, Constant):
            return spelling.value, None
        if isinstance(spelling, ByEdgeKind):
            return self._spell_endpoint(spelling)
        if value is None or value == frozenset():
            return None
        if isinstance(spelling, Table):
            is_certain = len({spelling.values[meaning] for meaning in value}) == 1
            return spelling.values[_plainest(value)], provenance if is_certain else "inferred"
        return bare(value) if spelling == "bare_name" else to_clr(
            value
        ) if spelling == "clr_name" else value, provenance

    def _spell_endpoint(self, spelling: ByEdgeKind) -> tuple[Any, Provenance | None] | None:
        kinds = self.facts.get("edge_kind")
        template = spelling.templates.get(_plainest(kinds)) if kinds else None
        if template is None:
            fact: str | None = spelling.otherwise
            template = "{source}" if fact == "source_id" else "{target}"
        else:
            fact = "source_id" if "{source}" in template else "target_id"
        if fact is None or (value := self.facts.get(fact)) is None:
            return None
        return template.format(source=value, target=value), self.provenances.get(fact)

    def _events(self, names: Events, error_type: str | None) -> tuple[Event, ...]:
        span = self.span
        stopped = span.status == "ERROR" or self.facts.get("outcome") == "cancelled"
        if not (stopped or error_type):
            return span.events
        events = [
            evolve(event, attributes={**event.attributes, names.error_type_key: error_type})
            if error_type and names.error_type_key in event.attributes
            else event
            for event in span.events
            if not (stopped and event.name == names.completed)
        ]
        if stopped and names.completed_after_error:
            events.append(Event(names.completed, span.end_ns))
        return tuple(events)


_IMPLIED = {"nothing", "message_kind", "start_id", "workflow_id", "workflow_label", "workflow_name", "endpoints"}
"""Facts that another attribute or span still tells, so that losing their attribute is no loss."""


class _SpellingPlan(NamedTuple):
    """What follows from the two shapes alone."""

    attributes: list[tuple[Attribute, str, str, bool, bool]]
    """Each of the target's, with its key and fact, whether it stays as it is, and whether it needs that fact."""
    replaced: frozenset[str]
    droppable: frozenset[str]
    shapes: tuple[SpanShape | None, SpanShape]


_PLANS: dict[tuple[int, int], _SpellingPlan] = {}
"""By the ids of the shapes, which cannot be hashed. A plan keeps its shapes, so that the ids stay theirs."""


def _plan(source: SpanShape | None, target: SpanShape) -> _SpellingPlan:
    if (key := (id(source), id(target))) not in _PLANS:
        old = source.attributes if source else ()
        kept_facts = {attribute.fact for attribute in target.attributes} | _IMPLIED
        _PLANS[key] = _SpellingPlan(
            [
                (
                    a,
                    a.key,
                    a.fact,
                    a in old and a.fact != "definition",
                    not isinstance(a.spelling, Constant | ByEdgeKind),
                )
                for a in target.attributes
            ],
            frozenset({INFERRED, UNKNOWN, *(attribute.key for attribute in old)}),
            frozenset(attribute.key for attribute in old if attribute.fact not in kept_facts),
            (source, target),
        )
    return _PLANS[key]


def _plainest(meanings: frozenset[Any]) -> Any:
    return next((meaning for meaning in _PLAINEST if meaning in meanings), min(meanings))
