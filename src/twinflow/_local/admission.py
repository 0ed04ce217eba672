"""Decides what a call means for a session that may have unfinished work. It changes nothing."""

from collections.abc import Sequence
from contextlib import suppress
from time import time
from typing import Any

from attrs import define

from twinflow._core.copying import IMMUTABLE, Snapshot
from twinflow._core.digests import digest_of
from twinflow._core.errors import AlreadyAnsweredError, WorkflowException
from twinflow._core.messages import Request
from twinflow._core.recovery import can_reopen, is_blocked, owed_by
from twinflow._core.session import Session
from twinflow._core.unfinished import Receipt, Unfinished
from twinflow._local.arrivals import Answer, Arrival, Command, Input, Withdrawal
from twinflow._local.engine import Engine


@define(weakref_slot=False)
class Plan:
    arrivals: Sequence[Arrival]
    """What is new. It is taken once the unfinished work is done."""
    drops_work: bool = False
    reopens: Sequence[str] = ()
    """Requests whose failed answers are replaced."""
    overdue: Sequence[Request] = ()
    is_repeat: bool = False
    """The call is the one that left the unfinished work, so a failure of that work is its own."""
    retells: bool = True
    """Whether the run tells again of what the session owes."""


class NotPending(Exception):
    """Only the session's owner can say why not."""

    def __init__(self, request_id: str) -> None:
        self.request_id = request_id


class NothingDue(Exception):
    """A sweep has found that another runner got there first."""


def admit(engine: Engine, session: Session, command: Command, called_at: float) -> Plan:
    """Raises if the session cannot take the call. An answer that was in time stays so while it waits its turn."""
    if command.only_work is not None and command.only_work != work_of(session):
        raise WorkflowException("This stream was left half read, and another call has gone on with its session since.")
    arrivals: list[Arrival] = []
    reopens: list[str] = []
    plan, unfinished = Plan(arrivals, reopens=reopens), session.unfinished
    inputs = [arrival for arrival in command.arrivals if isinstance(arrival, Input)]
    if inputs and unfinished is not None and unfinished.message is not None and not command.only_takes:
        plan.is_repeat = _is_same(engine, unfinished.message, [each.value for each in inputs])
        plan.drops_work = not plan.is_repeat
    arrivals += [] if plan.is_repeat else inputs
    answers = {} if unfinished is None else unfinished.answers
    requests, unseen = session.open_requests(), {item.request_id for item in owed_by(session)}
    for given in (arrival for arrival in command.arrivals if not isinstance(arrival, Input)):
        receipt = answers.get(given.request_id)
        request = requests.get(given.request_id)
        # An id may be asked again. If the caller has not seen that, it means the earlier request.
        if receipt is not None and receipt.request is not None and (request is None or request.id in unseen):
            arrival = _converted(command, receipt.request, given)
            if _is_same(engine, receipt, given_values(arrival)):
                plan.is_repeat = True
            elif can_reopen(session, given.request_id):
                if isinstance(arrival, Answer):
                    refuse_if_overdue(session, receipt.request, called_at)
                reopens.append(given.request_id)
                arrivals.append(arrival)
            elif isinstance(arrival, Answer):
                fact = "was already answered or cancelled in another way. Repeat that call to finish its work"
                if failed := next((key for key in answers if can_reopen(session, key)), None):
                    fact += f", or first replace the failed answer to {failed!r} in a call of its own"
                raise already_answered(session.id, given.request_id, fact)
        elif request is not None:
            _refuse_if_void(session, request)
            if isinstance(given, Answer):
                refuse_if_overdue(session, request, called_at)
            arrivals.append(_converted(command, request, given))
        elif isinstance(given, Answer):
            raise NotPending(given.request_id)
    if command.only_takes:
        return plan
    if not command.arrivals:
        plan.overdue = [request for request in session.overdue(time()) if not is_blocked(session, request)]
        arrivals += (Answer(r.id, r.default[0]) if r.default else Withdrawal(r.id) for r in plan.overdue)
        plan.is_repeat = True
    needs_arguments = session.has_work and not plan.drops_work if inputs else plan.arrivals or session.has_work
    if needs_arguments and (missing := [k for k in session.missing_arguments if k not in (command.arguments or ())]):
        raise ValueError(
            f"Session {session.id!r} was started with {' and '.join(f'{name}=' for name in missing)}, which could not "
            "be saved, and which this process does not have. Pass it to this call again."
        )
    return plan


def work_of(session: Session) -> str:
    """Tells its unfinished work from any earlier or later."""
    return "" if session.unfinished is None else f"{session.unfinished.key} {session.last_input_step}"


def refuse_if_overdue(session: Session, request: Request, now: float) -> None:
    if request.deadline is not None and request.deadline <= now:
        raise already_answered(session.id, request.id, "has passed its deadline, so it takes no other answer")


def _refuse_if_void(session: Session, request: Request) -> None:
    # Going on from before another request's answer would lose that answer, so it is refused too.
    for request_id in session.spent:
        if request_id in session.requests:
            fact = "was already answered or cancelled after this checkpoint. Pass replay=True to go on without that"
            raise already_answered(session.id, request_id, fact)
    if is_blocked(session, request) and session.unfinished and session.unfinished.setback:
        raise WorkflowException(
            f"Request {request.id!r} was made by a run that then failed ({session.unfinished.setback.error}). It can "
            f"be answered once a retry, such as resuming session {session.id!r}, has got past that failure."
        )


def _converted(command: Command, request: Request, given: Answer | Withdrawal) -> Answer | Withdrawal:
    if isinstance(given, Withdrawal) or command.convert is None:
        return given
    return Answer(request.id, command.convert(request, given.value))


def already_answered(session_id: str | None, request_id: str, fact: str) -> AlreadyAnsweredError:
    session = "" if session_id is None else f" of session {session_id!r}"
    error = AlreadyAnsweredError(f"Request {request_id!r}{session} {fact}.")
    error.request_id = request_id
    return error


def given_values(arrival: Answer | Withdrawal) -> list[Any]:
    return [arrival.value] if isinstance(arrival, Answer) else []


def receipt_for(engine: Engine, values: list[Any], *, is_saved: bool) -> Receipt:
    digest = _digest(engine, values) if is_saved else None
    is_mutable = not IMMUTABLE.issuperset(map(type, values))
    return Receipt(Snapshot(values) if digest is None else None, digest, given=values if is_mutable else None)


def note_as_left(unfinished: Unfinished) -> None:
    for receipt in unfinished.message, *unfinished.answers.values():
        if receipt is not None and receipt.given is not None:
            receipt.as_left, receipt.given = Receipt(Snapshot(receipt.given)), None


def _is_same(engine: Engine, receipt: Receipt, values: list[Any]) -> bool:
    if receipt.as_left is not None and _is_same(engine, receipt.as_left, values):
        return True
    digest = _digest(engine, values)
    if receipt.snapshot is None:
        return digest is not None and digest == receipt.digest
    earlier = receipt.snapshot.read()
    return bool(earlier == values) if digest is None else digest == _digest(engine, earlier)


def _digest(engine: Engine, values: list[Any]) -> str | None:
    """Compares by content, whatever `==` does for the class."""
    with suppress(WorkflowException):
        return digest_of(engine.open_codec.encode(values, ""))
    return None
