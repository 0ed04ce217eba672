"""How a session ended, and what its trace cannot say."""

from collections.abc import Iterator

from twinflow.traces._facts import Failure, Run, Session
from twinflow.traces._words import counted, duration, listed, quoted


def outcome(session: Session) -> Iterator[str]:
    last = session.runs[-1]
    subject = f"Workflow '{last.name}'" if last.name else "The workflow"
    match last.outcome:
        case "failed":
            yield f"{subject} failed: {_failure(last.failure)}"
        case "stalled":
            yield f"{subject} stalled: nothing was left to run, but a join still held messages."
        case "waiting":
            yield f"{subject} is waiting for an answer{f' to {listed(last.waiting_on)}' if last.waiting_on else ''}."
        case "cancelled":
            yield f"{subject} was cancelled, or its stream was abandoned."
        case "completed":
            yield f"{subject} {'came to a halt' if session.hides_failures else 'completed'}."
        case None:
            yield f"{subject} has no run span to say how it ended: that was switched off, or had not ended yet."
    for number, run in enumerate(session.runs[:-1], 1):
        if run.outcome == "failed":
            yield f"Run {number} of the session failed: {_failure(run.failure)}"
    runs = list(session.all_runs())
    if handlings := [handling for run in runs for handling in run.handlings]:
        executors = {(handling.run.path, handling.executor) for handling in handlings}
        busy = sum(run.span.end_ns - run.span.start_ns for run in session.runs if run.span)
        over = f" over {len(session.runs):,} runs" if len(session.runs) > 1 else ""
        times = f" {len(handlings):,} times in all" if len(handlings) > len(executors) else ""
        yield f"{counted(len(executors), 'executor')} ran{times}{f', in {duration(busy)}' if busy else ''}{over}."
    if retried := [handling for run in runs for handling in run.retried]:
        attempts = counted(len(retried), "earlier attempt")
        yield f"{listed(handling.executor for handling in retried)} had to be tried again ({attempts})."


def _failure(failure: Failure | None) -> str:
    if failure is None:
        return "the trace does not say where."
    error = failure.error_type or "an exception"
    where = {
        "executor": f"{quoted(failure.executor)} raised {error}",
        "edge": f"a condition or selector on an edge from {quoted(failure.executor)} raised {error}",
        "run": f"the run raised {error}, and no executor's span shows it",
    }[failure.place]
    return f"{where} ({failure.span.status_message[:300]})." if failure.span.status_message else f"{where}."


def stuck_joins(session: Session) -> Iterator[str]:
    for join in session.runs[-1].stalled:
        subject = f"The join into '{join.target}'" if join.target else "A join"
        has = f"it has a message from {listed(join.arrived)} and" if join.arrived else "it"
        missing = listed(join.missing) if join.missing else "a source that the trace does not name"
        state = "is half filled" if session.runs[-1].outcome == "waiting" else "is stuck"
        yield f"{subject} {state}: {has} still waits for {missing}."


def limits(session: Session) -> Iterator[str]:
    last, runs = session.runs[-1], list(session.all_runs())
    if session.hides_failures and last.outcome != "failed":
        yield (
            "The trace cannot say whether the run failed: real .NET marks no executor's failure, "
            "so a failed run looks like a completed one. Look for ExecutorFailedEvent in the run's events."
        )
        if suspects := _suspects(last):
            yield f"If an executor failed, it was one in the last superstep: {listed(suspects)}."
    elif last.outcome in ("completed", "stalled") and "waiting" in last.possible_outcomes:
        yield "The trace cannot say whether a request is still open: real Python records nothing until the answer."
    if last.may_have_ignored_input:
        yield "The run is empty: .NET ignored an input of the wrong type, or its inner spans were all off."
    if session.is_resumed:
        yield "The trace begins after the input, as it does after a resume, so it cannot say what ran before."
    if not session.runs[0].graph:
        yield "The trace has no workflow.definition for this run, so it cannot say which executors did not run."
    has_handlings, has_routings = any(run.handlings for run in runs), any(run.routings for run in runs)
    if has_routings and not has_handlings:
        yield "The trace has no executor spans, so it cannot say which executors ran or for how long."
    if has_handlings and not has_routings:
        yield "The trace has no edge spans, so it cannot say which messages were dropped."


def _suspects(run: Run) -> list[str]:
    """A failure ends a .NET run after its superstep."""
    steps = [handling.step for handling in run.handlings]
    if not steps or None in steps or run.nested:
        return []
    last = max(filter(None, steps))
    return [handling.executor for handling in run.handlings if handling.step == last]
