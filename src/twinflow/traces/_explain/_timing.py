"""Where the time went: the critical path of each run, and the waits for people."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from twinflow.traces._facts._model import Handling, Run, Session
from twinflow.traces._status._states import SessionStatus
from twinflow.traces._words import format_duration, inside, listed

_HOPS = 8


def waits_for_people(session: Session) -> Iterator[str]:
    waits: dict[str, list[float | None]] = defaultdict(list)
    expired: Counter[str] = Counter()
    for run in session.all_runs():
        for handling in (handling for handling in run.handlings if handling.trigger == "response"):
            who = f"'{handling.executor}'{inside(run.path)}"
            if _is_past_deadline(handling):
                expired[who] += 1
            else:
                waits[who].append(handling.waited_seconds)
    for who, count in expired.items():
        requests = "its request" if count == 1 else f"{count:,} of its requests"
        yield f"Nobody answered {who} by the deadline of {requests}, so it went on with the default."
    for who, seconds in waits.items():
        known = [wait * 1e9 for wait in seconds if wait is not None]
        if not known:
            yield f"{who} got an answer, but the trace does not show when it asked."
        elif len(known) == 1:
            yield f"{who} waited {format_duration(known[0])} for a person's answer."
        else:
            total, longest = format_duration(sum(known)), format_duration(max(known))
            yield f"{who} waited {total} for {len(known):,} answers from people, and {longest} for the slowest."


def _is_past_deadline(answer: Handling) -> bool:
    """The run's span has an event for each such request. Inside a sub-workflow, the request has another id."""
    span = answer.run.top.span
    details = [
        str(event.attributes.get("twinflow.recovery.detail"))
        for event in (span.events if span else ())
        if event.attributes.get("twinflow.recovery.kind") == "deadline"
    ]
    return any(answer.run.outer or not answer.request_id or repr(answer.request_id) in text for text in details)


def critical_paths(status: SessionStatus) -> Iterator[str]:
    session = status.session
    for number, run in enumerate(session.runs, 1):
        if run.handlings:
            yield _describe(status, run, f" of run {number}" if len(session.runs) > 1 else "")


def _describe(status: SessionStatus, run: Run, which: str) -> str:
    if None in [handling.step for handling in run.handlings]:
        return f"The trace cannot show the critical path{which}, since it does not tie every executor to its sender."
    path = critical_path(status, run)
    lengths = [end_of(handling) - handling.span.start_ns for handling in path]
    if not any(lengths) and len(path) <= _HOPS:
        route = ", ".join(f"'{hop.executor}'" for hop in path)
        return f"The critical path{which} is {route}, in less time than the trace can show."
    if len(path) > _HOPS:
        slowest = f"'{path[lengths.index(max(lengths))].executor}' ({format_duration(max(lengths))})"
        ends = f"from '{path[0].executor}' to '{path[-1].executor}'"
        route = f"{len(path):,} steps long, {ends}, and its slowest is {slowest}"
    else:
        route = ", ".join(
            [f"'{hop.executor}' ({format_duration(length)})" for hop, length in zip(path, lengths, strict=True)]
        )
    sentence = f"The critical path{which} is {route}: {format_duration(sum(lengths))} of work"
    lost = _lost_at_barriers(run, path) if len(path) < len(run.handlings) else {}
    if not lost:
        return f"{sentence}, and no time lost at superstep barriers."
    laggards = listed(sorted(lost, key=lost.__getitem__, reverse=True))
    return f"{sentence}, and {format_duration(sum(lost.values()))} lost at superstep barriers, waiting for {laggards}."


def critical_path(status: SessionStatus, run: Run) -> list[Handling]:
    """From the handling that ended last, back through the sender that each had to wait for."""
    workers = [h for h in run.handlings if not status.listened(h)] if status.listenings else None
    # Where times are rounded, as in a CSV, several end together.
    path = [last := max(workers or run.handlings, key=lambda handling: (end_of(handling), handling.step or 0))]
    while messages := last.release.released if last.release else last.inputs:
        senders = [m.sender for m in messages if m.sender and m.run is run and (m.sender.step or 0) < (last.step or 0)]
        if not senders:
            break
        last = senders[0] if len(senders) == 1 else max(senders, key=lambda sender: (sender.step or 0, end_of(sender)))
        path.append(last)
    return path[::-1]


def _lost_at_barriers(run: Run, path: list[Handling]) -> dict[str, int]:
    """A message waits for its whole superstep to end. This is that wait, by the executor that ended last."""
    last_of_step = {handling.step: handling for handling in sorted(run.handlings, key=end_of)}
    lost: dict[str, int] = {}
    for handling, following in pairwise(path):
        slowest = last_of_step[handling.step]
        if slowest is not handling and (wait := min(end_of(slowest), following.span.start_ns) - end_of(handling)) > 0:
            lost[slowest.executor] = lost.get(slowest.executor, 0) + wait
    return lost


def end_of(handling: Handling) -> int:
    """Real .NET ends the span of a sub-workflow's executor before that workflow has begun."""
    if not handling.nested:
        return handling.span.end_ns
    ends = (inner.span.end_ns for nested in handling.nested if nested.is_flat for inner in nested.handlings)
    return max(handling.span.end_ns, max(ends, default=0))
