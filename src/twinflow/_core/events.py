"""Where a run's events go. Each API turns these calls into its own event objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from twinflow._core.call import Call
    from twinflow._core.findings import Mishap, Notice
    from twinflow._core.graph import Designation
    from twinflow._core.messages import Request
    from twinflow._core.session import Session
    from twinflow._core.turn import Turn


class EventSink(Protocol):
    @property
    def emit(self) -> Callable[[Any], None]:
        """Takes an event that a handler made itself."""

    def run_started(self) -> None: ...

    def step_started(self, session: Session) -> None: ...

    def step_completed(self, session: Session, turns: Sequence[Turn], checkpoint_id: str | None) -> None: ...

    def invoked(self, executor_id: str, value: Any) -> None: ...

    def completed(self, call: Call, result: Any) -> None: ...

    def failed(self, call: Call, error: Exception) -> None: ...

    def output(self, executor_id: str, value: Any, designation: Designation) -> object:
        """Returns the event, if there is one, so that a stream can tell whether it was read."""

    def requested(self, request: Request) -> object: ...

    def warning(self, mishap: Mishap | Notice) -> None: ...


class SilentEvents:
    """A sink that drops everything, and the base of those that want only some events."""

    def emit(self, event: Any, /) -> None: ...

    def run_started(self) -> None: ...

    def step_started(self, session: Session) -> None: ...

    def step_completed(self, session: Session, turns: Sequence[Turn], checkpoint_id: str | None) -> None: ...

    def invoked(self, executor_id: str, value: Any) -> None: ...

    def completed(self, call: Call, result: Any) -> None: ...

    def failed(self, call: Call, error: Exception) -> None: ...

    def output(self, executor_id: str, value: Any, designation: Designation) -> object: ...

    def requested(self, request: Request) -> object: ...

    def warning(self, mishap: Mishap | Notice) -> None: ...
