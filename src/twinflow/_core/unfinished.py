"""What a session has been handed, and has not yet given its caller the result of. It is data only."""

from __future__ import annotations

import traceback
from typing import Any

from attrs import Factory, define

from twinflow._core.copying import Snapshot
from twinflow._core.findings import Failure
from twinflow._core.graph import Designation
from twinflow._core.messages import Request

_MAX_ERROR_LENGTH = 1000


@define(eq=False)
class Receipt:
    """Recognises an input or an answer when it is given again, even if a handler has changed it since."""

    snapshot: Snapshot | None
    digest: str | None = None
    """Worked out on first use. A stored receipt has only this."""
    request: Request | None = None
    """What an answer was for."""
    step: int = 0
    """The last superstep before it was taken."""
    given: list[Any] | None = None
    """The caller's own objects, while a run has them."""
    as_left: Receipt | None = None
    """Those objects as the run's handlers left them, which is what the caller has to repeat its call with."""


@define(eq=False)
class Owed:
    """An output or a request that the caller may not have had."""

    executor_id: str
    step: int
    value: Any = None
    designation: Designation | None = None
    request_id: str | None = None
    call: int = 0
    """In a sub-workflow: which of its parent's messages led to it."""
    event: object = None
    """The event that told of it, in this process."""
    encoded: Any = None


@define
class Setback:
    """How the last attempt failed."""

    error: str
    executor_id: str | None = None
    answer: str | None = None
    """The request whose answer's own handler failed."""

    @classmethod
    def of(cls, failure: Failure) -> Setback:
        text = "".join(traceback.format_exception_only(failure.error)[:1]).strip()[:_MAX_ERROR_LENGTH]
        return cls(text.encode(errors="replace").decode().replace("\0", "?"), failure.executor_id, failure.answer)


@define(eq=False)
class Unfinished:
    """It begins when a session takes a message or an answer, and ends when a call returns its result."""

    key: str
    """Random, so that the keys of recorded steps differ from one piece of work to the next."""
    message: Receipt | None = None
    """Set if the work in progress comes from a message alone, so that a new message may drop it."""
    answers: dict[str, Receipt] = Factory(dict)
    owed: list[Owed] = Factory(list)
    setback: Setback | None = None
    has_steps: bool = False
    """Whether a recorded step has been started for it, in a sub-workflow too."""
    calls: int = 0
    """In a sub-workflow: how many messages of its parent's turn it has taken."""
