"""What is said beside each span, in the same words under every profile."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum

from twinflow.traces._errors import NoWorkflowSpansError
from twinflow.traces._facts._model import Build, Handling, Message, Routing, Run
from twinflow.traces._facts._outcomes import error_of
from twinflow.traces._facts._type_names import bare
from twinflow.traces._spans._span import Span, SpanKey
from twinflow.traces._status._routes import is_loss, route_label, route_remark
from twinflow.traces._status._states import SessionStatus, Survey
from twinflow.traces._words import counted, format_duration, some

_NAMED = 4
_Subject = Build | Run | Handling | Message | Routing


class Concern(IntEnum):
    """How much attention a span deserves, from a send or a delivery (`DETAIL`) up to an error (`FAILED`)."""

    DETAIL = 0
    NONE = 1
    DROPPED = 2
    UNFINISHED = 3
    FAILED = 4


class SpanNotes:
    """What `twinflow run` prints beside each span, for a display of your own.

    Args:
        spans: Of any profile. Those that are not a workflow's get only their error and their links.
        unended: Those among them that were cut off before they ended.
    """

    def __init__(self, spans: Sequence[Span], unended: Iterable[Span] = ()) -> None:
        self._unended = {span.key for span in unended}
        self._subjects: dict[SpanKey, _Subject] = {}
        with suppress(NoWorkflowSpansError):
            survey = Survey(spans)
            self._subjects = {r.span.key: told for r, told in survey.facts.readings.items() if told is not None}
            self._statuses = {status.session: status for status in survey.statuses}

    def concern(self, span: Span) -> Concern:
        """How much attention the span deserves."""
        if span.status == "ERROR":
            return Concern.FAILED
        if span.key in self._unended:
            return Concern.UNFINISHED
        match self._subjects.get(span.key):
            case Run() as run if self._statuses[run.session].ending_of(run) in ("stalled", "cancelled"):
                return Concern.UNFINISHED
            case Handling(cancelled=True):
                return Concern.UNFINISHED
            case Routing() as routing if is_loss(routing):
                return Concern.DROPPED
            case Routing() | Message():
                return Concern.DETAIL
        return Concern.NONE

    def about(self, span: Span, numbers: Mapping[SpanKey, int]) -> str:
        """One line on the span: its error, outcome, message or route, and its links.

        Args:
            span: One of the spans.
            numbers: The line number of each span that is shown, by `Span.key`. Links are written as these.
        """
        return "; ".join(filter(None, self._remarks(span, numbers)))

    def totals(self) -> Iterator[str]:
        """Phrases that count the runs by outcome, and the dropped messages."""
        runs = dict.fromkeys(run for run in self._subjects.values() if isinstance(run, Run) and run.outer is None)
        if runs:
            outcomes = Counter(self._statuses[run.session].ending_of(run) for run in runs)
            yield f"{counted(len(runs), 'run')} ({', '.join(f'{n:,} {outcome}' for outcome, n in outcomes.items())})"
        if drops := sum(isinstance(routing, Routing) and is_loss(routing) for routing in self._subjects.values()):
            yield counted(drops, "drop")

    def _remarks(self, span: Span, numbers: Mapping[SpanKey, int]) -> Iterator[str | None]:
        if span.status == "ERROR":
            written = str(span.attributes.get("error.type", "")), span.status_message
            cause = ": ".join(filter(None, written if any(written) else error_of(span)))
            yield f"FAILED {cause}".rstrip()
        match self._subjects.get(span.key):
            case Build() as build:
                yield build.name
            case Run() as run if run.span is span:
                yield from _of_run(self._statuses[run.session], run)
            case Handling() as handling:
                yield from _of_handling(self._statuses[handling.run.session], handling)
            case Message() as message:
                yield " to ".join(filter(None, [bare(message.type or ""), message.named_target]))
            case Routing() as routing:
                yield ": ".join(filter(None, [route_label(routing, "->"), route_remark(routing)]))
        if span.key in self._unended:
            yield "never ended"
        yield _links(span, numbers)
        if lost := span.dropped[2]:
            yield f"{counted(lost, 'link')} lost to the provider's limit"


def _of_run(status: SessionStatus, run: Run) -> Iterator[str | None]:
    ending, failure = status.ending_of(run), status.failure_of(run)
    askers = dict.fromkeys(run.waiting_on, "an answer")
    if run is status.last and status.waits:
        askers = {"/".join((*path, executor)): awaited for (path, executor), awaited in status.waits.items()}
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


def _of_handling(status: SessionStatus, handling: Handling) -> Iterator[str]:
    if handling.cancelled:
        yield "cancelled"
    if status.listened(handling):
        yield "listened"
    if target := status.handoff(handling):
        yield f"handed off to {target}"
    if handling.waited_seconds is not None:
        yield f"answered after {format_duration(handling.waited_seconds * 1e9)}"
    if handling.asked:
        yield f"asks {counted(len(handling.asked), 'question')}"


def _links(span: Span, numbers: Mapping[SpanKey, int]) -> str | None:
    shown = [f"#{number}" for number in sorted(numbers[link.key] for link in span.links if link.key in numbers)]
    named, others = shown[:_NAMED], len(span.links) - len(shown[:_NAMED])
    if not named:
        return f"<- {counted(others, 'span')} not shown" if others else None
    return f"<- {' '.join(named)}" + (f" and {others:,} more" if others else "")
