"""All else that a trace holds on why a run failed: what was being handled, and the errors inside and around it."""

from collections.abc import Iterator

from twinflow.traces._facts._model import Handling
from twinflow.traces._facts._outcomes import error_of
from twinflow.traces._facts._type_names import bare
from twinflow.traces._facts._vocabulary import UNKNOWN, marked, operation_of
from twinflow.traces._spans._span import Span, SpanKey
from twinflow.traces._status._states import SessionStatus
from twinflow.traces._values._payloads import decode, shown
from twinflow.traces._words import listed, quoted

_MAX_ABOVE = 50


def causes(status: SessionStatus) -> Iterator[str]:
    """Real .NET marks no failure, so there the application's own errors are the only sign of one."""
    failure = status.failure
    if not (failure or (status.session.hides_failures and status.last.trace_id in status.survey.errors)):
        return
    handlings = {h.span.key: h for run in status.last.with_nested() for h in run.handlings}
    if failure and failure.place == "executor" and (failed := handlings.get(failure.span.key)):
        yield _was_handling(failed)
    told = {(bare(failure.error_type or ""), text) for text in (failure.text, "")} if failure else set()
    around = set(_lineage(status, status.last.span)) if status.last.span else set()
    for span in status.survey.errors.get(status.last.trace_id, ()):
        owner = next((handlings[key] for key in _lineage(status, span) if key in handlings), None)
        name, text = error_of(span)
        is_news = (bare(name or ""), text) not in told or not (name or text or operation_of(span))
        is_relevant = (owner.failed or not failure) if owner else span.key in around and not operation_of(span)
        if is_news and is_relevant and (name or text or owner):
            told.add((bare(name or ""), text))
            yield _error_in(span, owner, f"{name} ({text})" if name and text else name or text)


def _lineage(status: SessionStatus, span: Span | None) -> Iterator[SpanKey]:
    for _ in range(_MAX_ABOVE):
        if span is None:
            return
        yield span.key
        span = status.survey.by_key.get(span.parent_key) if span.parent_key else None


def _was_handling(handling: Handling) -> str:
    what = {"input": "the input", "response": "an answer"}.get(handling.trigger or "", "a message")
    senders = [message.source for message in handling.inputs if message.source]
    what += f" from {listed(senders)}" if senders else ""
    what += f", of type {bare(handling.message_type)}" if handling.message_type else ""
    return f"It was handling {what}{f': {shown(decode(handling.input), 200)}' if handling.input else '.'}"


def _error_in(span: Span, owner: Handling | None, error: str) -> str:
    if owner and owner.span is span:
        return f"{quoted(owner.executor)} recorded {error}."
    where = f"Inside {quoted(owner.executor)}" if owner else "Around the run"
    verb = "recorded" if span.status != "ERROR" else "failed with" if error else "failed"
    return f"{where}, {quoted(span.name)} {f'{verb} {error}'.strip()}."


def how_to_find_the_cause(status: SessionStatus) -> Iterator[str]:
    failure = status.failure
    if failure is None or failure.error_type or failure.text:
        return
    if "error.type" not in marked(failure.span.attributes, UNKNOWN):
        yield "The trace cannot say which exception it was: no span has its type or message. See the service's logs."
        return
    yield (
        "The trace cannot say which exception it was: Azure's Python exporter drops error.type, and the export has no "
        f'exceptions row for the run. Export `exceptions | where operation_Id == "{failure.span.trace_id}"` too '
        "(in a workspace, AppExceptions and OperationId), and give both files. If that finds nothing, the service "
        "recorded none: see docs/trace-formats.md#why-a-run-failed."
    )
