"""What a check reports."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from attrs import evolve, frozen

from twinflow.traces._spans._span import Span

Level = Literal["violation", "note"]

LEVELS: Mapping[str, Level] = {
    "unexpected-span": "violation",
    "wrong-name": "violation",
    "wrong-kind": "violation",
    "bad-times": "violation",
    "missing-attribute": "violation",
    "wrong-type": "violation",
    "wrong-value": "violation",
    "bad-definition": "violation",
    "missing-event": "violation",
    "unexpected-event": "violation",
    "unmarked-failure": "violation",
    "missing-parent": "violation",
    "wrong-parent": "violation",
    "parent-cycle": "violation",
    "missing-link": "violation",
    "wrong-link": "violation",
    "dangling-link": "violation",
    "conflicting-ids": "violation",
    "repeated-span": "note",
    "outside-parent": "note",
    "outside-link": "note",
    "foreign-attribute": "note",
    "sensitive-data": "note",
    "hidden-failures": "note",
    "not-known": "note",
    "dropped-data": "note",
}
"""Every finding's id. The ids are stable, and only violations make a trace unclean."""


@frozen
class Finding:
    """One kind of fault, how many spans have it, and the first of them."""

    id: str
    level: Level
    message: str
    count: int
    span_name: str
    trace_id: str
    span_id: str


@frozen
class CheckReport:
    """What `check` found. `str()` of it is a report for people.

    Attributes:
        profiles: Those that the spans were checked against.
        spans: How many there are.
        workflow_spans: How many of them are a workflow's, and so were checked.
        findings: Violations first, then notes.
    """

    profiles: tuple[str, ...]
    spans: int
    workflow_spans: int
    findings: tuple[Finding, ...]

    @property
    def violations(self) -> tuple[Finding, ...]:
        """The findings that are more than notes."""
        return tuple(finding for finding in self.findings if finding.level == "violation")

    @property
    def clean(self) -> bool:
        """Whether there is no violation."""
        return not self.violations

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        """The report of `twinflow check`, line by line."""
        for finding in self.findings:
            yield f"{finding.level} [{finding.id}] {finding.message}"
            which = "1 span:" if finding.count == 1 else f"{finding.count:,} spans, such as"
            yield f"    {which} '{finding.span_name}' (span {finding.span_id} of trace {finding.trace_id})"
        if self.findings:
            yield ""
        count = len(self.violations)
        verdict = "Clean" if self.clean else f"{count:,} violation{'s' * (count > 1)}"
        others = self.spans - self.workflow_spans
        skipped = f", {others:,} other{'s' * (others > 1)} passed over" if others else ""
        yield f"{verdict} under {' and '.join(self.profiles)}: {self.workflow_spans:,} workflow spans checked{skipped}."


class Findings:
    """Gathers faults, and counts together those that read the same."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Finding] = {}

    def add(self, finding_id: str, message: str, spans: Sequence[Span]) -> None:
        if not spans:
            return
        if earlier := self._found.get((finding_id, message)):
            self._found[finding_id, message] = evolve(earlier, count=earlier.count + len(spans))
        else:
            first = spans[0]
            found = Finding(finding_id, LEVELS[finding_id], message, len(spans), first.name, *first.key)
            self._found[finding_id, message] = found

    def in_order(self) -> tuple[Finding, ...]:
        ids = list(LEVELS)
        return tuple(sorted(self._found.values(), key=lambda found: (ids.index(found.id), found.message)))
