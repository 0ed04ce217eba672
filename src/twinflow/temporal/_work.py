"""What a session knows of its work in progress, beyond the core's `Session`. This is workflow code."""

from collections.abc import Container
from typing import Any

import orjson
from attrs import Factory, define

from twinflow._core.digests import digest_of
from twinflow._core.messages import Request
from twinflow._core.observer import Recovery
from twinflow._core.recovery import can_reopen, drop_work, reopen
from twinflow._core.session import Session
from twinflow._core.turn import LEFT, left_in
from twinflow._core.unfinished import Receipt, Setback, Unfinished
from twinflow._core.usage import Tally, add, dump_tally, load_tally
from twinflow._core.wire import Json
from twinflow.temporal._protocol import MAX_RECOVERIES


@define
class Work:
    """It goes along when the session continues as new."""

    digest: str | None = None
    """That of the message which it comes from. Work that has taken an answer has none, and is never dropped."""
    only_withdraws: bool = False
    """The run began by cancelling requests, and nothing has come of that."""
    journals: dict[str, bytes] = Factory(dict)
    """What the failed turns of the open superstep had recorded, by executor."""
    place: list[Any] | None = None
    """Where its latest run began: the execution's id, and how many runs had halted there."""
    recoveries: list[list[Any]] = Factory(list)
    """The run's retries and deadlines, for its span."""
    usage: list[Any] = Factory(list)
    """The run's tokens, as `dump_tally` gives them."""

    def spend(self, session: Session, spent: Tally) -> None:
        tally = load_tally(self.usage)
        for key, counts in spent.items():
            add(tally, key, counts)
            add(session.usage, key, counts)
        self.usage = dump_tally(tally)

    def note_recovery(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        if len(self.recoveries) < MAX_RECOVERIES:
            self.recoveries.append([kind, executor_id, detail])


def arrival_at_deadline(request: Request) -> Json:
    if request.default:
        return {"id": request.id, "value": request.default[0], "loss": None}
    return {"id": request.id, "withdraws": True}


def note_answer(session: Session, arrival: Json) -> None:
    """Before the session takes it, so that it can be repeated or replaced if its work fails."""
    unfinished = session.unfinished = session.unfinished or Unfinished("")
    unfinished.answers[arrival["id"]] = Receipt(None, _digest(arrival), session.requests[arrival["id"]], session.step)


def is_repeat(session: Session, arrival: Json) -> bool:
    receipt = session.unfinished and session.unfinished.answers.get(arrival["id"])
    return bool(receipt and receipt.digest == _digest(arrival))


def _digest(arrival: Json) -> str:
    return digest_of(orjson.loads(arrival["value"])) if arrival.get("value") else ""


def can_replace(session: Session, request_id: str, sub_workflows: Container[str]) -> bool:
    """A turn's recorded steps are one value here, so a turn with several messages cannot be parted from one.

    A sub-workflow that a port has passed the answer to may have acted on it.
    """
    inboxes = {turn.executor_id: turn.inbox for turn in session.turns if not turn.is_finished}
    is_alone = all(len(box) == 1 and (key not in sub_workflows or box[0].answers) for key, box in inboxes.items())
    return is_alone and can_reopen(session, request_id)


def replace(session: Session, work: Work, request_id: str) -> None:
    """Take back an answer that `can_replace`, and keep its journals for the answer that follows."""
    for turn in (turn for turn in session.turns if turn.executor_id in work.journals):
        earlier = left_in(turn)
        turn.steps = {LEFT: [earlier], f"{request_id}\0{len(earlier)}": work.journals[turn.executor_id].decode()}
    reopen(session, request_id)
    left = {turn.executor_id for turn in session.turns}
    work.journals = {key: journal for key, journal in work.journals.items() if key in left}


def drop_failed_work(session: Session) -> list[str]:
    """Returns the ids of the requests that go with it. Their askers are told at their next turn."""
    session.unfinished = Unfinished("", setback=Setback(""))
    dropped = drop_work(session)
    session.unfinished = None
    for request in dropped:
        if snapshot := orjson.loads(session.snapshots.get(request.executor_id, b"null")):
            snapshot.setdefault("forgotten", []).append(request.id)
            session.snapshots[request.executor_id] = orjson.dumps(snapshot)
    return [request.id for request in dropped]
