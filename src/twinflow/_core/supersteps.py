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
    is_resumable: bool
    """Whether a failure must leave the session as it was, with the superstep open, for another attempt."""

    def play(self, turns: list[Turn]) -> Awaitable[None]:
        """Fill in each turn's outcome. The order that the list is left in is the order of the commit."""

    def after_commit(self, turns: list[Turn]) -> Awaitable[None] | None:
        """The moment for a checkpoint."""

    def between_steps(self) -> Awaitable[None] | None:
        """The moment to let others run, and to take in inputs that arrived meanwhile."""

    def log(self, mishap: Mishap) -> None: ...


async def run_until_halt(session: Session, host: Host) -> Halt:
    """A failure comes back as a value. Only cancellation is raised."""
    events, observer, is_resumable = host.events, host.observer, host.is_resumable
    session.halt_requested = False
    halt = Halt("failed")
    try:
        if session.graph.has_taken_joins and not session.turns:
            session.release_taken(observer)
        if session.losses and not session.held:
            _announce_losses(session, host)
        while (session.held or session.inboxes or session.turns) and not session.halt_requested:
            if not (turns := session.turns):
                target = session.scratch_copy() if is_resumable and session.holds_routing_error else session
                target.begin_step()
                events.step_started(target)
                turns = target.hand_out(observer)
                if session.losses:
                    _announce_losses(session, host)
            else:
                events.step_started(session)
            await host.play(turns)
            target = session.scratch_copy() if is_resumable and not session.can_commit() else session
            target.turns = []
            failure = target.commit(turns, observer)
            # A held message is lost only when its routes take effect.
            if target.losses and not target.held:
                _announce_losses(target, host, has_failed=failure is not None)
            if failure is not None:
                return Halt("failed", failure=failure)
            if (saving := host.after_commit(turns)) is not None:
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


def _announce_losses(session: Session, host: Host, *, has_failed: bool = False) -> None:
    # A strict session keeps its losses, so that no later attempt gets past them.
    _announce(session.losses, host, strict=session.graph.strict and not has_failed)
    session.losses = []


def _announce(mishaps: Sequence[Mishap], host: Host, *, strict: bool) -> None:
    for mishap in mishaps:
        host.events.warning(mishap)
        host.log(mishap)
    if strict:
        raise WorkflowStrictException(" ".join(map(str, mishaps)))
