"""Totals over all the sessions of a trace."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from statistics import median

from attrs import evolve, frozen

from twinflow.traces._explain._left_out import left_out
from twinflow.traces._spans._span import Span
from twinflow.traces._stats._digest import Digest, ScopeDigest, SessionStats, Usage, digests
from twinflow.traces._stats._naming import told_apart
from twinflow.traces._status._choosing import check_choice, choose
from twinflow.traces._status._states import ENDINGS, Path, Survey

__all__ = ["ExecutorStats", "FailureGroup", "SessionStats", "Stats", "Totals", "merged", "stats", "summarise"]

_PERIODS = 12
_PERIOD_LENGTHS_MS = [seconds * 1000 for seconds in (1, 5, 15, 60, 300, 900, 3600, 6 * 3600)]
_DAY_MS = 86_400_000
_PARTICULARS = re.compile(r"\b[0-9a-f]+(?:-[0-9a-f]+){4}\b|\b\w*\d\w*")
"""Numbers and ids, in which one message differs from the next of its kind."""


@frozen
class Totals:
    """Some sessions: how many had each outcome, how long they took, and their agents' tokens."""

    sessions: int
    outcomes: Mapping[str, int]
    median_ms: float | None
    p95_ms: float | None
    max_ms: float | None
    tokens: int


@frozen
class ExecutorStats:
    """One executor of one workflow. `count` and the times leave out the messages that an agent only listened to.

    In a sub-workflow, `executor` is `sub-workflow/id`.
    """

    workflow: str
    executor: str
    count: int
    failures: int
    median_ms: float | None
    p95_ms: float | None
    total_ms: float
    input_tokens: int
    output_tokens: int


@frozen
class FailureGroup:
    """The sessions in which one executor raised one type of error.

    `message` is the latest, and `other_messages` counts those that differ from it in more than numbers and ids.
    `sessions` are keys.
    """

    workflow: str
    executor: str | None
    error: str
    message: str
    other_messages: int
    sessions: tuple[str, ...]


@frozen
class Stats:
    """What `twinflow stats` prints. `periods` are equal stretches of time, by their start in ms from the epoch.

    `notes` say what there is when no session is counted, and which of those left out may have failed.
    """

    totals: Totals
    workflows: Mapping[str, Totals]
    periods: Mapping[int, Totals]
    failures: tuple[FailureGroup, ...]
    executors: tuple[ExecutorStats, ...]
    sessions: tuple[SessionStats, ...]
    notes: tuple[str, ...] = ()


def stats(
    spans: Iterable[Span], *, workflow: str | None = None, outcome: str | None = None, search: str | None = None
) -> Stats:
    """Sum up outcomes, durations, failures and each executor's times and tokens over all sessions.

    Args:
        spans: Of any runtime, in any order.
        workflow: Count only this workflow's sessions.
        outcome: Count only the sessions that ended so. It is one of `OUTCOMES`.
        search: Count only the sessions with this text in a name, id, error or payload.

    Raises:
        TraceError: There is no workflow span, or no such workflow or outcome.
    """
    survey = Survey(spans)
    own = dict(digests(survey))
    found = dict(zip(own, told_apart(list(own.values())), strict=True))
    check_choice("workflow", workflow, sorted({d.session.workflow for d in (*own.values(), *found.values())}))
    kept = [
        found[owner]
        for owner in choose(survey, outcome, search)
        if workflow in (None, own[owner].session.workflow, found[owner].session.workflow)
    ]
    return evolve(summarise(kept, merged(kept)), notes=tuple(left_out(survey, len(kept), outcome)))


def summarise(found: Iterable[Digest], workflows: Mapping[str, Mapping[Path, ScopeDigest]]) -> Stats:
    """`workflows` is what `merged` gives for them."""
    ordered = sorted(found, key=lambda digest: digest.session.started_ms)
    sessions = [digest.session for digest in ordered]
    by_workflow = defaultdict(list)
    for session in sessions:
        by_workflow[session.workflow].append(session)
    executors = [
        _executor(workflow, "/".join((*path, executor)), usage)
        for workflow, scopes in workflows.items()
        for path, scope in scopes.items()
        for executor, usage in scope.usage.items()
    ]
    return Stats(
        _totals(sessions),
        {name: _totals(own) for name, own in sorted(by_workflow.items(), key=lambda item: -len(item[1]))},
        _periods(sessions),
        _failures(ordered),
        tuple(sorted(executors, key=lambda executor: -executor.total_ms)),
        tuple(sessions),
    )


def merged(found: Iterable[Digest]) -> dict[str, dict[Path, ScopeDigest]]:
    """Each workflow's traffic and usage over all its sessions, with the last graph among them."""
    workflows: dict[str, dict[Path, ScopeDigest]] = defaultdict(dict)
    for digest in found:
        scopes = workflows[digest.session.workflow]
        for path, part in digest.scopes.items():
            whole = scopes.get(path) or scopes.setdefault(path, ScopeDigest(None, Counter(), defaultdict(Usage)))
            whole.graph = part.graph or whole.graph
            whole.traffic.update(part.traffic)
            for executor, usage in part.usage.items():
                total = whole.usage[executor]
                total.durations_ns += usage.durations_ns
                total.failures += usage.failures
                total.input_tokens += usage.input_tokens
                total.output_tokens += usage.output_tokens
    return workflows


def _totals(sessions: Sequence[SessionStats]) -> Totals:
    tally = Counter(session.outcome for session in sessions)
    durations = sorted(session.duration_ms for session in sessions if session.outcome != "unfinished")
    outcomes: dict[str, int] = {ending: tally[ending] for ending in ENDINGS if tally[ending]}
    tokens = sum(session.tokens for session in sessions)
    return Totals(len(sessions), outcomes, *_middle_and_tail(durations), max(durations, default=None), tokens)


def _executor(workflow: str, executor: str, usage: Usage) -> ExecutorStats:
    durations = sorted([nanoseconds / 1e6 for nanoseconds in usage.durations_ns])
    times = *_middle_and_tail(durations), sum(durations)
    return ExecutorStats(
        workflow, executor, len(durations), usage.failures, *times, usage.input_tokens, usage.output_tokens
    )


def _middle_and_tail(ordered: Sequence[float]) -> tuple[float | None, float | None]:
    """The median, and the 95th percentile by nearest rank, so that it is a time that was really seen."""
    return (median(ordered), ordered[ceil(len(ordered) * 95 / 100) - 1]) if ordered else (None, None)


def _periods(sessions: Sequence[SessionStats]) -> dict[int, Totals]:
    rough = (sessions[-1].started_ms - sessions[0].started_ms) / _PERIODS if sessions else 0
    length = next((length for length in _PERIOD_LENGTHS_MS if length >= rough), ceil(rough / _DAY_MS) * _DAY_MS)
    periods = defaultdict(list)
    for session in sessions:
        periods[int(session.started_ms // length * length)].append(session)
    return {start: _totals(own) for start, own in periods.items()}


def _failures(ordered: Sequence[Digest]) -> tuple[FailureGroup, ...]:
    groups: dict[tuple[str, str | None, str], dict[str, str]] = defaultdict(dict)
    for digest in ordered:
        for fault in digest.faults:
            groups[digest.session.workflow, fault.executor, fault.error][digest.session.key] = fault.message
    found = []
    for kind, messages in groups.items():
        wordings = {_PARTICULARS.sub("", text) for text in set(messages.values())}
        found.append(FailureGroup(*kind, list(messages.values())[-1], len(wordings) - 1, tuple(messages)))
    return tuple(sorted(found, key=lambda group: -len(group.sessions)))
