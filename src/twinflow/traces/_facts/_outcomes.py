"""How a run ended, as far as its trace shows."""

from collections import deque
from itertools import pairwise

from twinflow.traces._facts._model import OUTCOMES, Failure, Handling, Outcome, Place, Run, Session, StalledJoin
from twinflow.traces._facts._type_names import bare, from_clr
from twinflow.traces._facts._vocabulary import Told
from twinflow.traces._spans._span import Span

_MESSAGE_LENGTH = 300


def settle_outcome(run: Run, told: Told) -> None:
    """Nested runs must be settled first."""
    if "stalled_joins" in told:
        run.stalled = _recorded_stalls(run, told)
    failure = _failure(run)
    if told.get("outcome") in OUTCOMES:
        run.outcome, run.possible_outcomes = told["outcome"], frozenset({told["outcome"]})
    elif failure:
        run.outcome, run.possible_outcomes = "failed", frozenset({"failed"})
    elif run.span is None and not run.outer:
        run.possible_outcomes = OUTCOMES
    else:
        run.outcome, run.possible_outcomes = _unmarked_outcome(run)
    run.failure = failure if run.outcome == "failed" else None


def _recorded_stalls(run: Run, told: Told) -> list[StalledJoin]:
    missing: dict[str, list[str]] = {}
    for target, source in zip(told["stalled_joins"], told.get("stalled_sources", ()), strict=False):
        missing.setdefault(target, []).append(source)
    arrived = {join.target: join.arrived for join in run.stalled}
    return [StalledJoin(target, tuple(sources), arrived.get(target, ())) for target, sources in missing.items()]


def _failure(run: Run) -> Failure | None:
    # A caller that leaves the stream at the failure's event leaves the run's span unmarked.
    if run.span and run.span.status != "ERROR" and not (run.session.hides_failures or _was_cut_short(run)):
        return None
    for routing in run.routings:
        if routing.verdicts == {"exception"}:
            return failure_in("edge", routing.source, routing.span, run)
    if failed := [handling for handling in run.handlings if handling.failed]:
        handling = min(failed, key=lambda handling: handling.span.end_ns)
        inner = next((nested.failure for nested in handling.nested if nested.failure), None)
        return inner if inner and inner.executor else failure_in("executor", handling.executor, handling.span, run)
    for nested in run.nested:
        if nested.failure and (nested.is_flat or nested.parent is None):
            return nested.failure
    return failure_in("run", None, run.span, run) if run.span and run.span.status == "ERROR" else None


def failure_in(place: Place, executor: str | None, span: Span, run: Run) -> Failure:
    """What the run records is the exception that ended it, which the span's own events need not be."""
    (name, text), (run_name, run_text) = error_of(span), error_of(run.span) if run.span else (None, "")
    if "error.type" not in span.attributes and run_name and bare(run_name) != bare(name or ""):
        name, text = run_name, span.status_message
    if not text and (run_name is None or bare(run_name) == bare(name or "")):
        text = run_text
    return Failure(place, executor, name, text, span)


def error_of(span: Span) -> tuple[str | None, str]:
    """The type of a span's exception and the start of its message. Some back ends keep them only in its events."""
    written, text = span.attributes.get("error.type"), span.status_message
    name = from_clr(written) if isinstance(written, str) else None
    for event in reversed(span.events):
        for prefix in ("exception", "error", "build.error"):
            kind, message = (event.attributes.get(f"{prefix}.{part}") for part in ("type", "message"))
            name = name or (from_clr(kind) if isinstance(kind, str) else None)
            if not text and isinstance(message, str) and bare(from_clr(str(kind or name))) == bare(str(name)):
                text = message
    opening = f"{name}("  # Real Python gives an exception's `repr`, which repeats its type.
    if text.startswith(opening) and text.endswith(")"):
        text = text[len(opening) : -1]
        if text[:1] in ("'", '"') and text.find(text[0], 1) == len(text) - 1:
            text = text[1:-1]
    return name, text[:_MESSAGE_LENGTH]


def _was_cut_short(run: Run) -> bool:
    """An exception that was logged under the run's span does not show that the span's own events were kept."""
    names = [event.name for event in run.span.events if event.name != "exception"] if run.span else []
    return bool(names) and not any(name.endswith(".completed") for name in names)


def _unmarked_outcome(run: Run) -> tuple[Outcome, frozenset[Outcome]]:
    """Upstream's traces record no outcome, so it follows from what they do record."""
    hidden: set[Outcome] = {"failed", "cancelled"} if run.session.hides_failures else set()
    if _was_cut_short(run):
        return "cancelled", frozenset({"cancelled", "failed"})
    if run.waiting_on:
        return "waiting", frozenset({"waiting", *hidden})
    # Python records nothing of a request, and .NET nothing without executor spans.
    if not run.session.hides_failures or not run.handlings:
        hidden.add("waiting")
    if not run.routings:
        hidden.add("stalled")
    outcome: Outcome = "stalled" if run.stalled else "completed"
    return outcome, frozenset({outcome, *hidden})


def settle_requests(session: Session) -> None:
    """Pair each answer with the handling that asked, and note who still waits when each run ends."""
    open_requests: dict[tuple[str, ...], dict[str, deque[Handling]]] = {}
    last_handlings: dict[tuple[str, ...], dict[str, Handling]] = {}
    for run in session.all_runs():
        waiting, latest = open_requests.setdefault(run.path, {}), last_handlings.setdefault(run.path, {})
        for handling in run.handlings:
            executor, is_answer = handling.executor, handling.trigger == "response"
            if is_answer:
                # Real Python records no request, so the executor's latest handling is the best guess.
                asker = waiting[executor].popleft() if waiting.get(executor) else latest.get(executor)
                handling.asker = handling.asker or asker
                if handling.asker and handling.waited_seconds is None:
                    handling.waited_seconds = max(0, handling.span.start_ns - handling.asker.span.end_ns) / 1e9
            if asked := len(handling.asked) or (handling.is_port and not (is_answer or handling.is_ignored_by_port)):
                waiting.setdefault(executor, deque()).extend([handling] * asked)
            latest[executor] = handling
        run.waiting_on = [executor for executor, requests in waiting.items() if requests]
    for run, following in pairwise(session.runs):
        answered = [handling.executor for handling in following.handlings if handling.trigger == "response"]
        answered += [
            routing.target for routing in following.routings if routing.kinds == {"response"} and routing.target
        ]
        run.waiting_on = list(dict.fromkeys([*run.waiting_on, *answered]))
