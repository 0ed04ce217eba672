"""What a session knows of its work in progress, beyond the core's `Session`. This is workflow code."""

from typing import Any

import orjson
from attrs import Factory, define

from twinflow._core.messages import Request
from twinflow._core.observer import Recovery
from twinflow._core.recovery import drop_work
from twinflow._core.session import Session
from twinflow._core.unfinished import Setback, Unfinished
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

    def note_recovery(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        if len(self.recoveries) < MAX_RECOVERIES:
            self.recoveries.append([kind, executor_id, detail])


def arrival_at_deadline(request: Request) -> Json:
    if request.default:
        return {"id": request.id, "value": request.default[0], "loss": None}
    return {"id": request.id, "withdraws": True}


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
