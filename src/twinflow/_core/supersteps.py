"""The superstep loop, which every host runs."""

from collections.abc import Awaitable, Sequence
from typing import Protocol

from twinflow._core.errors import WorkflowStrictException
from twinflow._core.events import EventSink
from twinflow._core.findings import Failure, Halt, Mishap
from twinflow._core.observer import StepObserver
from twinflow._core.session import Session
from twinflow._core.turn import Turn


class Host(Protocol):
    events: EventSink
    observer: StepObserver | None
    checkpoint_id: str | None

    def play(self, turns: list[Turn]) -> Awaitable[None]:
        """Fill in each turn's outcome. The order that the list is left in is the order of the commit."""

    def after_commit(self) -> Awaitable[None] | None:
        """The moment for a checkpoint."""

    def between_steps(self) -> Awaitable[None] | None:
        """The moment to let others run, and to take in inputs that arrived meanwhile."""

    def log(self, mishap: Mishap) -> None: ...


async def run_until_halt(session: Session, host: Host) -> Halt:
    """A failure comes back as a value. Only cancellation is raised."""
    events, observer = host.events, host.observer
    session.halt_requested = False
    halt = Halt("failed")
    try:
        if session.graph.has_taken_joins:
            session.release_taken(observer)
        while (session.held or session.inboxes) and not session.halt_requested:
            session.begin_step()
            events.step_started(session)
            turns = session.hand_out(observer)
            if session.losses:
                _announce(session.take_losses(), host, strict=session.graph.strict)
            await host.play(turns)
            failure = session.commit(turns, observer)
            # A held message is lost only when its routes take effect.
            if session.losses and not session.held:
                _announce(session.take_losses(), host, strict=session.graph.strict and failure is None)
            if failure is not None:
                return Halt("failed", failure=failure)
            if (saving := host.after_commit()) is not None:
                await saving
            events.step_completed(session, turns, host.checkpoint_id)
            if (pause := host.between_steps()) is not None:
                await pause
        halt = session.halt()
        if halt.stalls:
            _announce(halt.stalls, host, strict=session.graph.strict)
    except Exception as error:
        return Halt("failed", halt.stalls, Failure(error))
    return halt


def _announce(mishaps: Sequence[Mishap], host: Host, *, strict: bool) -> None:
    for mishap in mishaps:
        host.events.warning(mishap)
        host.log(mishap)
    if strict:
        raise WorkflowStrictException(" ".join(map(str, mishaps)))
