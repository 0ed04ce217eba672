"""How a session ended, and what its trace cannot say."""

from collections.abc import Iterator

from twinflow.traces._explain._causes import causes
from twinflow.traces._facts._model import Failure, Run, Session, StalledJoin
from twinflow.traces._status._states import Path, SessionStatus
from twinflow.traces._words import counted, format_duration, inside, listed, quoted

_ENDINGS = {
    "stalled": "stalled: nothing was left to run, but a join still held messages.",
    "cancelled": "was cancelled, or its stream was abandoned.",
    "completed": "completed.",
    "halted": "came to a halt.",
    "unfinished": "has not finished: it is still running, or its process died, or its run span was lost.",
    "unknown": "has no run span to say how it ended: that was switched off, or had not ended yet.",
}


def how_it_ended(status: SessionStatus) -> Iterator[str]:
    session, last = status.session, status.last
    subject = f"Workflow '{last.name}'" if last.name else "The workflow"
    if status.ending == "failed":
        yield f"{subject} failed: {_failure(status, status.failure)}"
    elif status.ending == "waiting":
        yield f"{subject} is waiting for {_requests(status) or 'an answer'}{_doubt(status)}."
    elif status.ending == "stalled" and status.waits:
        yield f"{subject} stalled: nothing was left to run, and nothing can give {_requests(status)}."
    else:
        yield f"{subject} {_ENDINGS[status.ending]}"
    yield from causes(status)
    for path in dict.fromkeys(path for path, _ in status.under_way):
        busy = [executor for own, executor in status.under_way if own == path]
        yield f"It had got as far as {listed(busy)}{inside(path)}, which had a message and had not finished with it."
    for number, run in enumerate(session.runs[:-1], 1):
        if failure := status.failure_of(run):
            yield f"Run {number} of the session failed: {_failure(status, failure)}"
    yield from _work(status)
    if retried := [handling for run in session.all_runs() for handling in run.retried]:
        attempts = counted(len(retried), "earlier attempt")
        yield f"{listed(handling.executor for handling in retried)} had to be tried again ({attempts})."


def busy_ns(session: Session) -> int:
    """How long its runs took, without the pauses between them."""
    total = 0
    for run in session.runs:
        if run.span:
            total += max(0, run.span.end_ns - run.span.start_ns)
        elif spans := run.step_spans:
            total += max(0, max(span.end_ns for span in spans) - min(span.start_ns for span in spans))
    return total


def path_of(status: SessionStatus, failure: Failure) -> Path:
    """The sub-workflow in which a failure began."""
    for run in status.session.all_runs() if len(status.scopes) > 1 else ():
        spans = run.step_spans
        spans += [reply.span for reply in status.replies if reply.run is run]
        if any(span is failure.span for span in spans):
            return run.path
    return ()


def _work(status: SessionStatus) -> Iterator[str]:
    handled = [handlings for scope in status.scopes for handlings in scope.handlings.values()]
    if status.listenings:
        handled = [work for handlings in handled if (work := [h for h in handlings if not status.listened(h)])]
    counts = list(map(len, handled))
    if counts:
        runs, busy = len(status.session.runs), busy_ns(status.session)
        times = f" {sum(counts):,} times in all" if sum(counts) > len(counts) else ""
        over = f" over {runs:,} runs" if runs > 1 else ""
        so_far = " so far" * (status.ending == "unfinished")
        took = f", in {format_duration(busy)}" if busy else ""
        yield f"{counted(len(counts), 'executor')} ran{times}{so_far}{took}{over}."


def _requests(status: SessionStatus) -> str:
    askers: dict[tuple[str, Path], list[str]] = {}
    for (path, executor), awaited in status.waits.items():
        askers.setdefault((awaited, path), []).append(executor)
    return ", and for ".join(
        f"{awaited} {'to' if awaited in ('an answer', _USER) else 'at'} {listed(executors)}{inside(path)}"
        for (awaited, path), executors in askers.items()
    )


_USER = "its user's reply"


def _doubt(status: SessionStatus) -> str:
    is_guess = status.session.engine != "twinflow" and _USER in status.waits.values()
    return ", unless its termination condition ended it: real Python records neither" if is_guess else ""


def _failure(status: SessionStatus, failure: Failure | None) -> str:
    if failure is None:
        return "the trace does not say where."
    error, who = failure.error_type or "an exception", quoted(failure.executor) + inside(path_of(status, failure))
    where = {
        "executor": f"{who} raised {error}",
        "edge": f"a condition or selector on an edge from {who} raised {error}",
        "run": f"the run raised {error}" + ", and no executor's span shows it" * (not _is_functional(status.last)),
    }[failure.place]
    return f"{where} ({failure.text})." if failure.text else f"{where}."


def half_filled_join(status: SessionStatus, path: Path, join: StalledJoin) -> str:
    subject = (f"The join into '{join.target}'" if join.target else "A join") + inside(path)
    has = f"it has a message from {listed(join.arrived)} and" if join.arrived else "it"
    missing = listed(join.missing) if join.missing else "a source that the trace does not name"
    return f"{subject} is {'stuck' if status.ending == 'stalled' else 'half filled'}: {has} still waits for {missing}."


def limits(status: SessionStatus) -> Iterator[str]:
    session, last, ending = status.session, status.last, status.ending
    if _is_functional(last):
        pause = ", or whether it paused for an answer" if ending == "completed" and session.engine == "python" else ""
        yield f"A functional workflow has no spans for its steps, so the trace cannot say which ran{pause}."
        return
    if session.hides_failures and ending not in ("failed", "unfinished"):
        yield (
            "The trace cannot say whether the run failed: real .NET marks no executor's failure, "
            "so a failed run looks like a completed one. Look for ExecutorFailedEvent in the run's events."
        )
        if suspects := _suspects(last):
            yield f"If an executor failed, it was one in the last superstep: {listed(suspects)}."
    elif ending in ("completed", "halted", "stalled") and "waiting" in last.possible_outcomes:
        doubt = "A run that stops to ask for input looks the same"
        if silent := status.silent_ends:
            doubt = f"The trace cannot say whether a request is still open at {listed(silent)}, where a message stopped"
        yield f"{doubt}: real Python records nothing until the answer."
    if last.may_have_ignored_input:
        yield "The run is empty: .NET ignored an input of the wrong type, or its inner spans were all off."
    if session.is_resumed:
        yield "The trace begins after the input, as it does after a resume, so it cannot say what ran before."
    if not session.runs[0].graph:
        yield "The trace has no workflow.definition for this run, so it cannot say which executors did not run."
    has_handlings = any(scope.handlings for scope in status.scopes)
    has_routings = any(scope.routings for scope in status.scopes)
    if has_routings and not has_handlings and ending != "unfinished":
        yield "The trace has no executor spans, so it cannot say which executors ran or for how long."
    if has_handlings and not has_routings:
        yield "The trace has no edge spans, so it cannot say which messages were dropped."


def _is_functional(run: Run) -> bool:
    return bool(run.span and run.name) and not (run.workflow_id or run.handlings or run.routings or run.messages)


def _suspects(run: Run) -> list[str]:
    """A failure ends a .NET run after its superstep."""
    steps = [handling.step for handling in run.handlings]
    if not steps or None in steps or run.nested:
        return []
    last = max(filter(None, steps))
    return [handling.executor for handling in run.handlings if handling.step == last]
