"""A session's facts as flat statements, which can be counted and matched."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from twinflow.traces._facts._causes import FAN_OUTS, sent_in
from twinflow.traces._facts._model import Handling, Message, Routing, Run, Session
from twinflow.traces._facts._type_names import TURN_TOKEN, bare
from twinflow.traces._words import listed, quoted

Topic = Literal["handled", "sent", "routed", "joined", "failed", "stalled", "outcome"]
TOPICS: tuple[Topic, ...] = ("handled", "sent", "routed", "joined", "failed", "stalled", "outcome")


class Statement(NamedTuple):
    """One fact. A field is None where the trace does not say, and a frozenset where it allows several values."""

    topic: Topic
    run: int | None
    step: int | None
    executor: str | None = None
    other: Any = None
    """Whose message was handled, the target that was named or led to, or the sources that a join lacks."""
    what: Any = None
    """The trigger, verdict, place of failure or outcome."""
    detail: Any = None
    """The kind of an edge."""
    reached: tuple[str, ...] | None = None
    type: str | None = None
    aside: Literal["", "wrapper", "turn", "forwarded", "ignored", "unrouted"] = ""
    """Marks what only one runtime sends. It takes no part in matching."""


class StatementMaker:
    """Turns a session into statements, with its executors renamed."""

    def __init__(self, rename: Mapping[str, str]) -> None:
        self._rename = rename

    def statements(self, session: Session) -> Iterator[Statement]:
        for number, top in numbered_runs(session):
            has_routings = any(run.routings for run in top.with_nested())
            for run in top.with_nested():
                for handling in run.handlings:
                    yield from self._handled(number, handling)
                for message in run.messages:
                    is_last = run.graph is not None and message.source not in run.graph.edges_from
                    unrouted = (has_routings or is_last) and not message.routings
                    yield Statement(
                        "sent",
                        number,
                        outermost_step(run, sent_in(run, [message])),
                        self._name(message.source),
                        None if message.target_is_lost else self._name(message.named_target) or "",
                        type=_bare(message.type),
                        aside=_aside(message) or ("unrouted" if unrouted else ""),
                    )
                yield from (self._routed(number, routing) for routing in run.routings if routing.says_something)
            yield from self._ending(number, top)

    def _handled(self, number: int, handling: Handling) -> Iterator[Statement]:
        step, executor = outermost_step(handling.run, handling.step), self._name(handling.executor)
        if not handling.inputs:
            is_token = _bare(handling.message_type) == TURN_TOKEN
            yield Statement("handled", number, step, executor, "", handling.trigger, aside="turn" if is_token else "")
        for message in handling.inputs:
            source = self._name(message.source)
            yield Statement(
                "handled",
                number,
                step,
                executor,
                source,
                "message",
                aside=_aside(message) or ("ignored" if handling.is_ignored_by_port else ""),
            )

    def _routed(self, number: int, routing: Routing) -> Statement:
        messages = routing.released or ([routing.message] if routing.message else [])
        step = outermost_step(routing.run, sent_in(routing.run, messages) if messages else None)
        target, verdicts = self._name(routing.target), _one_or_some(routing.verdicts)
        aside = _aside(routing.message)
        if routing.message and any(
            h.is_ignored_by_port and h.executor == routing.target for h in routing.message.receivers
        ):
            verdicts = frozenset({"delivered", "type_mismatch"})  # The Python API has the edge refuse it.
        if routing.is_join and routing.verdicts <= {"buffered", "delivered"}:
            # Which source waits and which one releases depends on the order of siblings.
            return Statement("joined", number, step, target, what=verdicts, aside=aside)
        fans_out = routing.kinds <= FAN_OUTS
        if fans_out and verdicts == "target_mismatch" and routing.message and not routing.message.named_target:
            verdicts = frozenset({"target_mismatch", "none_selected"})  # A few spans may not show their release.
        kind = "fan_out" if fans_out else _one_or_some(routing.kinds)
        reached = tuple(sorted(self._rename.get(name, name) for name in routing.reached)) if routing.reached else None
        source = "" if routing.is_external else self._name(routing.source)
        return Statement(
            "routed", number, step, source, "" if fans_out else target, verdicts, kind, reached, None, aside
        )

    def _ending(self, number: int, run: Run) -> Iterator[Statement]:
        if failure := run.failure:
            place = None if failure.place == "run" else failure.place
            yield Statement(
                "failed", number, None, self._name(failure.executor), what=place, type=_bare(failure.error_type)
            )
        elif run.outcome == "stalled":
            for join in run.stalled:
                missing = join.missing and tuple(sorted(self._rename.get(name, name) for name in join.missing))
                yield Statement("stalled", number, None, self._name(join.target), missing)
        yield Statement("outcome", number, None, what=_one_or_some(run.possible_outcomes))

    def _name(self, executor: str | None) -> str | None:
        return executor and self._rename.get(executor, executor)


def numbered_runs(session: Session) -> Iterator[tuple[int, Run]]:
    """A run that does nothing is left out, such as a resume: the Python API can resume and answer at once."""
    shows_work = any(run.handlings for run in session.runs)
    return enumerate((run for run in session.runs if not (shows_work and _is_idle(run))), 1)


def _is_idle(run: Run) -> bool:
    return run.outcome not in ("failed", "cancelled") and not (run.handlings or run.routings or run.messages)


def _aside(message: Message | None) -> Literal["", "wrapper", "turn", "forwarded"]:
    if message is None:
        return ""
    if message.is_wrapper:
        return "" if message.receivers else "wrapper"
    return "turn" if message.is_turn_token else "forwarded" if message.is_forwarded else ""


def outermost_step(run: Run, step: int | None) -> int | None:
    """A nested workflow counts as one step of its parent."""
    while run.outer is not None:
        if run.parent is None or run.is_flat:
            return None
        step, run = run.parent.step, run.outer
    return step


def _bare(name: str | None) -> str | None:
    return name and bare(name)


def _one_or_some(values: frozenset[str]) -> str | frozenset[str] | None:
    return next(iter(values)) if len(values) == 1 else values or None


_VERDICTS = {
    "delivered": "delivered a message",
    "buffered": "held a message",
    "type_mismatch": "dropped a message of the wrong type",
    "target_mismatch": "dropped a message meant for another target",
    "condition_false": "dropped a message as its condition was false",
    "none_selected": "chose no target for a message",
    "exception": "raised an exception",
}


def _either(value: str | frozenset[str] | None, words: Mapping[str, str]) -> str:
    values = [value] if isinstance(value, str) else sorted(value or ())
    return " or ".join(words.get(value, value) for value in values)


def sentence(statement: Statement) -> str:
    """The statement in words, with no capital and no full stop."""
    executor, other = quoted(statement.executor), statement.other
    match statement.topic:
        case "handled" if statement.what == "message":
            return f"{executor} ran on a message from {quoted(other)}"
        case "handled":
            return f"{executor} ran on {'an answer' if statement.what == 'response' else 'the input'}"
        case "sent":
            kind = f" of type {statement.type}" if statement.type else ""
            return f"{executor} sent a message{kind}{f' to {quoted(other)}' if other else ''}"
        case "routed":
            edge = {"fan_out": "the fan-out", "fan_in": "the fan-in"}.get(statement.detail, "the edge")
            ends = (f" from {executor}" if statement.executor != "" else "") + (f" to {quoted(other)}" if other else "")
            reached = f" to {listed(statement.reached)}" if statement.reached else ""
            return f"{edge}{ends} {_either(statement.what, _VERDICTS) or 'routed a message'}{reached}"
        case "joined":
            return f"the join into {executor} {'held a message' if statement.what == 'buffered' else 'was released'}"
        case "failed":
            where = {"edge": f"an edge from {executor}", "executor": executor}.get(statement.what, "the run")
            return f"{where} failed{f' with {statement.type}' if statement.type else ''}"
        case "stalled":
            return f"the join into {executor} was left waiting for {listed(other or ()) or 'a source'}"
        case "outcome":
            return f"the run ended as {_either(statement.what, {})}"
