"""All else that a trace holds on why a run failed: what was being handled, and the errors inside and around it."""

from collections.abc import Iterator

from twinflow.traces._facts._model import Failure, Handling
from twinflow.traces._facts._outcomes import error_of
from twinflow.traces._facts._type_names import bare
from twinflow.traces._facts._vocabulary import UNKNOWN, marked, operation_of
from twinflow.traces._spans._span import Span
from twinflow.traces._status._states import SessionStatus
from twinflow.traces._values._payloads import decode, shown
from twinflow.traces._words import listed, quoted


def causes(status: SessionStatus) -> Iterator[str]:
    """Real .NET marks no failure, so there the application's own errors are the only sign of one."""
    if failed := _failed_handling(status):
        yield _was_handling(failed)
    for span, owner in _other_errors(status):
        yield _error_in(status, span, owner)


def _failed_handling(status: SessionStatus) -> Handling | None:
    if (failure := status.failure) is None or failure.place != "executor":
        return None
    return next((h for run in status.last.with_nested() for h in run.handlings if h.span is failure.span), None)


def _other_errors(status: SessionStatus) -> Iterator[tuple[Span, Handling | None]]:
    """The spans whose errors add to the failure's own, each with the handling that it lies in."""
    failure, survey, hides = status.failure, status.survey, status.session.hides_failures
    if not (errors := survey.errors):
        return
    runs = status.last.with_nested() if failure or hides else ()
    handlings = {h.span.key: h for run in runs for h in run.handlings if h.span.key in errors}
    around = (errors[key][key] for key in survey.lineage(status.last.span) if key in errors.get(key, ()))
    found = dict(entry for key in handlings for entry in errors[key].items())
    found |= {span.key: span for span in around if hides or not operation_of(span)}
    told = {(bare(failure.error_type or ""), text) for text in (failure.text, "")} if failure else set()
    for span in sorted(found.values(), key=lambda span: span.end_ns):
        owner = next((handlings[key] for key in survey.lineage(span) if key in handlings), None)
        name, text = error_of(span)
        if name or text:
            is_news = (bare(name or ""), text) not in told
        elif owner and owner.span is span:  # A sub-workflow's executor only passes on the failure inside it.
            is_news = not (owner.nested or (failure and failure.span is span))
        else:
            is_news = not operation_of(span)
        if is_news and (owner is None or owner.failed or not failure):
            told.add((bare(name or ""), text))
            yield span, owner


def _was_handling(handling: Handling) -> str:
    what = {"input": "the input", "response": "an answer"}.get(handling.trigger or "", "a message")
    senders = [message.source for message in handling.inputs if message.source]
    what += f" from {listed(senders)}" if senders else ""
    what += f", of type {bare(handling.message_type)}" if handling.message_type else ""
    return f"It was handling {what}{f': {shown(decode(handling.input), 200)}' if handling.input else '.'}"


def _error_in(status: SessionStatus, span: Span, owner: Handling | None) -> str:
    name, text = error_of(span)
    error = f"{name} ({text})" if name and text else name or text
    if owner and owner.span is span:
        return f"{quoted(owner.executor)} {f'recorded {error}' if error else 'raised an exception too'}."
    if owner:
        where = f"Inside {quoted(owner.executor)},"
    elif status.failure or status.session.hides_failures:
        where = "Around the run,"
    else:
        where = "The run itself did not fail, but around it"
    verb = "recorded" if span.status != "ERROR" else "failed with" if error else "failed"
    return f"{where} {quoted(span.name)} {f'{verb} {error}'.strip()}."


def how_to_find_the_cause(status: SessionStatus) -> Iterator[str]:
    failure = status.failure
    others = [span for span, _ in _other_errors(status)]
    events = (event for span in [*others, *([failure.span] if failure else [])] for event in span.events)
    if any("exception.stacktrace" in marked(event.attributes, UNKNOWN) for event in events):
        yield (
            "A message above is the line that was logged. The exception's own is in the column `details` "
            "(in a workspace, Details), so export that too."
        )
    if failure is None or failure.text:
        return
    # What ends a run goes on to its caller, who may have recorded it.
    outside = (error_of(span) for span, owner in _other_errors(status) if owner is None)
    name, text = next((error for error in outside if error[0]), (None, ""))
    if name and not failure.error_type:
        yield f"The run's own spans do not name the exception. It is likely to be the {name} around the run."
    if not (text and bare(name or "") == bare(failure.error_type or name or "")):
        yield _no_message(status, failure) if failure.error_type or name else _no_type(failure)


def _no_message(status: SessionStatus, failure: Failure) -> str:
    has_payloads = any(h.input is not None for run in status.last.with_nested() for h in run.handlings)
    where = f"Look in the service's logs for the trace {failure.span.trace_id}"
    if not (has_payloads or status.session.hides_failures):
        return (
            f"The trace has only the exception's type. {where}. For the message in later traces, turn on sensitive "
            "data in the service (ENABLE_SENSITIVE_DATA=true), which exports payloads too."
        )
    return (
        f"The trace has only the exception's type: its message was empty, or was left out. {where}, or from "
        f"Application Insights export {_query(failure)}."
    )


def _no_type(failure: Failure) -> str:
    if "error.type" not in marked(failure.span.attributes, UNKNOWN):
        return "The trace cannot say which exception it was: no span has its type or message. See the service's logs."
    return (
        "The trace cannot say which exception it was: Azure's Python exporter drops error.type, and the export has no "
        f"exceptions row for the run. Export {_query(failure)}. If that finds nothing, the service "
        "recorded none: see docs/trace-formats.md#why-a-run-failed."
    )


def _query(failure: Failure) -> str:
    return (
        f'`exceptions | where operation_Id == "{failure.span.trace_id}"` too '
        "(in a workspace, AppExceptions and OperationId), and give both files"
    )
