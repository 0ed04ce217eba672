"""Checks spans against a profile."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from twinflow.profiles import Profile
from twinflow.traces._check._alike import Alike
from twinflow.traces._check._contents import check_contents, check_session_names
from twinflow.traces._check._findings import CheckReport, Finding, Findings
from twinflow.traces._check._tree import Tree
from twinflow.traces._errors import NoWorkflowSpansError
from twinflow.traces._facts._detect import detect_profiles
from twinflow.traces._facts._vocabulary import UNKNOWN, as_profile, likeness, marked, operation_of, tell
from twinflow.traces._spans._span import Span, SpanKey

__all__ = ["CheckReport", "Finding", "check"]


def check(spans: Iterable[Span], profile: Profile | str | None = None) -> CheckReport:
    """Check the names, attributes, values, events, parents and links of workflow spans.

    Args:
        spans: Those that are not a workflow's are passed over.
        profile: The one to check against. By default each service's is detected.

    Raises:
        NoWorkflowSpansError: None of the spans is a workflow's.

    Example:
        ```python
        report = check(read_spans("today.pb"), "dotnet")
        assert report.clean, str(report)
        ```
    """
    chosen = as_profile(profile) if profile else None
    findings = Findings()
    by_key = _each_once(list(spans), findings)
    groups = _grouped(by_key.values())
    detected = {} if chosen else detect_profiles(group[0] for group in groups)
    used: dict[str, None] = {}
    alikes, others, checked = [], [], 0
    for group in groups:
        first = group[0]
        if (operation := operation_of(first)) is None:
            others.extend(group)
            continue
        followed = chosen or detected[first.emitter]
        used[followed.name] = None
        checked += len(group)
        if shape := followed.spans.get(operation):
            told, unknown = tell(shape, first.attributes), marked(first.attributes, UNKNOWN)
            alikes.append(Alike(group, operation, followed, shape, told, unknown))
        else:
            others.extend(group)
            findings.add("unexpected-span", f"{followed.name} has no {operation} spans.", group)
    if not checked:
        raise NoWorkflowSpansError(len(by_key))
    for alike in alikes:
        check_contents(alike, findings)
    check_session_names(alikes, findings)
    Tree(by_key, alikes, findings).check(others)
    return CheckReport(tuple(used), len(by_key), checked, findings.in_order())


def _grouped(spans: Iterable[Span]) -> list[list[Span]]:
    """By identity first, which is quick and does most of the work, since the readers share attributes."""
    same = defaultdict[Hashable, list[Span]](list)
    for span in spans:
        same[id(span.attributes), span.name, id(span.emitter), span.kind, span.status].append(span)
    alike = defaultdict[Hashable, list[Span]](list)
    for group in same.values():
        alike[likeness(group[0]) if operation_of(group[0]) else None].extend(group)
    return list(alike.values())


def _each_once(spans: list[Span], findings: Findings) -> dict[SpanKey, Span]:
    by_key = {(span.trace_id, span.span_id): span for span in spans}
    if len(by_key) == len(spans):
        return by_key
    seen: set[SpanKey] = set()
    for span in spans:
        kept = by_key[span.key]
        # Formats differ in precision and in what they keep, so one span in two files need not be equal.
        if (span.name, span.parent_id) != (kept.name, kept.parent_id):
            findings.add("conflicting-ids", "Two different spans have the same id.", [span])
        elif span.key in seen:
            findings.add("repeated-span", "The same span is there more than once, and was checked once.", [span])
        else:
            seen.add(span.key)
    return by_key
