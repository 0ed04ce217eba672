"""How the engine reports what it does. It knows no span name, and with telemetry off there is no observer.

Observers must not raise: telemetry never changes what a workflow does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from twinflow._core.call import Call
    from twinflow._core.findings import Halt, Mishap
    from twinflow._core.graph import Graph
    from twinflow._core.messages import Message, Origin, Request, Route, Verdict
    from twinflow._core.session import Session
    from twinflow._core.usage import Counts

Recovery = Literal["retry", "deadline", "resume"]
"""A turn is tried again, a request's deadline is applied, or work that failed or was cut short is taken up."""


class StepObserver(Protocol):
    """Sees each message. It keeps what it needs on `call.observed`, and marks origins."""

    def handling(self, call: Call, value: Any) -> None:
        """Called in a context of the handler's own, so what it makes current needs no undoing."""

    def handled(self, call: Call, result: Any, error: BaseException | None) -> None: ...

    def sending(self, call: Call, message: Message) -> Any:
        """Returns a token for `sent`."""

    def sent(self, call: Call, token: Any, error: BaseException | None) -> None: ...

    def asked(self, call: Call, request: Request) -> None: ...

    def routed(self, message: Message, route: Route, verdict: Verdict, released: Sequence[Message] = ()) -> None:
        """`released` holds all that a join let go, if this route opened it."""


class RunObserver(Protocol):
    @property
    def steps(self) -> StepObserver | None: ...

    def checkpoint_saved(self, checkpoint_id: str, seconds: float) -> None: ...

    def recovered(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        """`detail` holds none of the user's data."""

    def spent(self, executor_id: str, model: str, counts: Counts, *, is_measured: bool) -> bool:
        """Returns whether a metric has them. Only the outermost run's does, so that a sum over workflows is true."""

    def halted(self, halt: Halt, checkpoint_id: str | None) -> None: ...


class SessionObserver(Protocol):
    def run_started(self, session: Session, causes: Sequence[Origin]) -> RunObserver:
        """`causes` are the requests that the run answers, and the sends in flight when it was resumed."""

    def closed(self) -> None: ...


class Telemetry(Protocol):
    """What a host is given, whether telemetry is on or not."""

    def open_session(self, graph: Graph, session_id: str, nested: bool) -> SessionObserver | None: ...

    def warn(self, graph: Graph, session_id: str, mishap: Mishap) -> None: ...

    def hint(self, call: Call, event: str, detail: str) -> None: ...
