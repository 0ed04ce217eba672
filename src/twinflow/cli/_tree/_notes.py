"""What is said beside each span, in the same words under every profile."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum

from twinflow.traces import Build, Handling, Message, NoWorkflowSpansError, Routing, Run, Span, extract_facts
from twinflow.traces._span import SpanKey
from twinflow.traces._type_names import bare
from twinflow.traces._words import counted, duration

_NAMED = 4
_Subject = Build | Run | Handling | Message | Routing


class Concern(IntEnum):
    DETAIL = 0
    NONE = 1
    DROPPED = 2
    UNFINISHED = 3
    FAILED = 4


class Notes:
    def __init__(self, spans: Sequence[Span], unended: Iterable[Span]) -> None:
        self._unended = {span.key for span in unended}
        try:
            readings = extract_facts(spans).readings
        except NoWorkflowSpansError:
            readings = {}
        self._subjects: dict[SpanKey, _Subject] = {r.span.key: told for r, told in readings.items() if told is not None}

    def concern(self, span: Span) -> Concern:
        if span.status == "ERROR":
            return Concern.FAILED
        if span.key in self._unended:
            return Concern.UNFINISHED
        match self._subjects.get(span.key):
            case Run(outcome="stalled" | "cancelled") | Handling(cancelled=True):
                return Concern.UNFINISHED
            case Routing() as routing if _drops(routing):
                return Concern.DROPPED
            case Routing() | Message():
                return Concern.DETAIL
        return Concern.NONE

    def about(self, span: Span, numbers: Mapping[SpanKey, int]) -> str:
        """`numbers` holds the line number of each span that is shown."""
        return "; ".join(filter(None, self._remarks(span, numbers)))

    def totals(self) -> Iterator[str]:
        runs = dict.fromkeys(run for run in self._subjects.values() if isinstance(run, Run) and run.outer is None)
        if runs:
            outcomes = Counter(_outcome_of(run) for run in runs)
            yield f"{counted(len(runs), 'run')} ({', '.join(f'{n:,} {outcome}' for outcome, n in outcomes.items())})"
        if drops := sum(isinstance(routing, Routing) and _drops(routing) for routing in self._subjects.values()):
            yield counted(drops, "drop")

    def _remarks(self, span: Span, numbers: Mapping[SpanKey, int]) -> Iterator[str | None]:
        if span.status == "ERROR":
            cause = ": ".join(filter(None, [str(span.attributes.get("error.type", "")), span.status_message]))
            yield f"FAILED {cause}".rstrip()
        match self._subjects.get(span.key):
            case Build() as build:
                yield build.name
            case Run() as run if run.span is span:
                yield from _of_run(run)
            case Handling() as handling:
                yield from _of_handling(handling)
            case Message() as message:
                yield " to ".join(filter(None, [bare(message.type or ""), message.named_target]))
            case Routing() as routing:
                yield _of_routing(routing)
        if span.key in self._unended:
            yield "never ended"
        yield _links(span, numbers)
        if lost := span.dropped[2]:
            yield f"{counted(lost, 'link')} lost to the provider's limit"


def _drops(routing: Routing) -> bool:
    return (routing.is_drop or bool(routing.refused)) and not _is_wrapper(routing)


def _is_wrapper(routing: Routing) -> bool:
    """A port sends a wrapper ahead of each answer, which need not arrive."""
    return routing.message is not None and routing.message.is_wrapper


def _outcome_of(run: Run) -> str:
    """Upstream's Python traces look the same whether a run has completed or waits for a person."""
    return "halted" if run.outcome == "completed" and "waiting" in run.possible_outcomes else run.outcome or "unknown"


def _of_run(run: Run) -> Iterator[str | None]:
    if run.outcome == "waiting" and run.waiting_on:
        yield f"waiting for an answer at {_some(run.waiting_on)}"
    elif run.outcome == "failed":
        yield f"began at {run.failure.executor}" if run.failure and run.failure.executor else None
    else:
        yield "STALLED" if run.outcome == "stalled" else run.outcome and _outcome_of(run)
    for join in run.stalled[:_NAMED]:
        yield f"the join into {join.target or '?'} waits for {_some(join.missing or '?')}"
    if len(run.stalled) > _NAMED:
        yield counted(len(run.stalled) - _NAMED, "more join")


def _of_handling(handling: Handling) -> Iterator[str]:
    if handling.cancelled:
        yield "cancelled"
    if handling.waited_seconds is not None:
        yield f"answered after {duration(handling.waited_seconds * 1e9)}"
    if handling.asked:
        yield f"asks {counted(len(handling.asked), 'question')}"


def _of_routing(routing: Routing) -> str:
    source = "/".join(sorted(routing.kinds)) if routing.is_external else routing.source or "?"
    targets = routing.reached or ([routing.target] if routing.target else routing.edge.targets if routing.edge else "?")
    way = f"{source} -> {_some(targets)}"
    status = routing.span.attributes.get("edge_group.delivery_status", "delivered")
    if status != "delivered":
        return f"{way}: {status}" + (" (a port's wrapper, as expected)" if _is_wrapper(routing) else "")
    return f"{way}: dropped for {_some(routing.refused)} (type mismatch)" if routing.refused else way


def _links(span: Span, numbers: Mapping[SpanKey, int]) -> str | None:
    shown = [f"#{number}" for number in sorted(numbers[link.key] for link in span.links if link.key in numbers)]
    named, others = shown[:_NAMED], len(span.links) - len(shown[:_NAMED])
    if not named:
        return f"<- {counted(others, 'span')} not shown" if others else None
    return f"<- {' '.join(named)}" + (f" and {others:,} more" if others else "")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")
