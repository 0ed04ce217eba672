"""What is said beside each span, in the same words under every profile."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum

from twinflow.traces import Build, Handling, Message, NoWorkflowSpansError, Routing, Run, Span
from twinflow.traces._routes import is_loss, route_label, route_remark
from twinflow.traces._span import SpanKey
from twinflow.traces._states import Standing, Survey
from twinflow.traces._type_names import bare
from twinflow.traces._words import counted, duration, some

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
        self._subjects: dict[SpanKey, _Subject] = {}
        with suppress(NoWorkflowSpansError):
            survey = Survey(spans)
            self._subjects = {r.span.key: told for r, told in survey.facts.readings.items() if told is not None}
            self._standings = {standing.session: standing for standing in survey.standings}

    def concern(self, span: Span) -> Concern:
        if span.status == "ERROR":
            return Concern.FAILED
        if span.key in self._unended:
            return Concern.UNFINISHED
        match self._subjects.get(span.key):
            case Run() as run if self._standings[run.session].ending_of(run) in ("stalled", "cancelled"):
                return Concern.UNFINISHED
            case Handling(cancelled=True):
                return Concern.UNFINISHED
            case Routing() as routing if is_loss(routing):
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
            outcomes = Counter(self._standings[run.session].ending_of(run) for run in runs)
            yield f"{counted(len(runs), 'run')} ({', '.join(f'{n:,} {outcome}' for outcome, n in outcomes.items())})"
        if drops := sum(isinstance(routing, Routing) and is_loss(routing) for routing in self._subjects.values()):
            yield counted(drops, "drop")

    def _remarks(self, span: Span, numbers: Mapping[SpanKey, int]) -> Iterator[str | None]:
        if span.status == "ERROR":
            cause = ": ".join(filter(None, [str(span.attributes.get("error.type", "")), span.status_message]))
            yield f"FAILED {cause}".rstrip()
        match self._subjects.get(span.key):
            case Build() as build:
                yield build.name
            case Run() as run if run.span is span:
                yield from _of_run(self._standings[run.session], run)
            case Handling() as handling:
                yield from _of_handling(self._standings[handling.run.session], handling)
            case Message() as message:
                yield " to ".join(filter(None, [bare(message.type or ""), message.named_target]))
            case Routing() as routing:
                yield ": ".join(filter(None, [route_label(routing, "->"), route_remark(routing)]))
        if span.key in self._unended:
            yield "never ended"
        yield _links(span, numbers)
        if lost := span.dropped[2]:
            yield f"{counted(lost, 'link')} lost to the provider's limit"


def _of_run(standing: Standing, run: Run) -> Iterator[str | None]:
    ending, failure = standing.ending_of(run), standing.failure_of(run)
    askers = dict.fromkeys(run.waiting_on, "an answer")
    if run is standing.last and standing.waits:
        askers = {"/".join((*path, executor)): awaited for (path, executor), awaited in standing.waits.items()}
    if ending == "waiting" and askers:
        yield f"waiting for {next(iter(askers.values()))} at {some(list(askers))}"
    elif ending == "failed":
        yield f"began at {failure.executor}" if failure and failure.executor else None
    else:
        yield "STALLED" if ending == "stalled" else ending
    for join in run.stalled[:_NAMED]:
        yield f"the join into {join.target or '?'} waits for {some(join.missing or '?')}"
    if len(run.stalled) > _NAMED:
        yield counted(len(run.stalled) - _NAMED, "more join")


def _of_handling(standing: Standing, handling: Handling) -> Iterator[str]:
    if handling.cancelled:
        yield "cancelled"
    if standing.listened(handling):
        yield "listened"
    if target := standing.handoff(handling):
        yield f"handed off to {target}"
    if handling.waited_seconds is not None:
        yield f"answered after {duration(handling.waited_seconds * 1e9)}"
    if handling.asked:
        yield f"asks {counted(len(handling.asked), 'question')}"


def _links(span: Span, numbers: Mapping[SpanKey, int]) -> str | None:
    shown = [f"#{number}" for number in sorted(numbers[link.key] for link in span.links if link.key in numbers)]
    named, others = shown[:_NAMED], len(span.links) - len(shown[:_NAMED])
    if not named:
        return f"<- {counted(others, 'span')} not shown" if others else None
    return f"<- {' '.join(named)}" + (f" and {others:,} more" if others else "")
