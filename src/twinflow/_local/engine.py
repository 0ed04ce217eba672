"""What all local sessions of one built workflow share."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from twinflow._core.actor import Actor
from twinflow._core.errors import WorkflowException
from twinflow._core.graph import Graph, Node
from twinflow._core.observer import Telemetry
from twinflow._local.feed import Signal
from twinflow._local.seats import Seat, seat_of

if TYPE_CHECKING:
    from twinflow._core.wire import Codec
    from twinflow._local.run import Run


class Engine:
    """`sharing_advice` is the API's own way to make an executor shareable, for the refusal of a second run."""

    def __init__(self, graph: Graph, telemetry: Telemetry, sharing_advice: str) -> None:
        self.graph = graph
        self.telemetry = telemetry
        self._sharing_advice = sharing_advice
        self.actors: dict[str, Actor] = {}
        self.seats: dict[str, Seat] = {}
        self.made_per_session: list[Node] = []
        for node in graph.nodes.values():
            if node.actor is None:
                self.made_per_session.append(node)
            else:
                self.actors[node.id] = node.actor
                if node.exclusive:
                    self.seats[node.id] = seat_of(node.actor)
        self.exclusive_executor = graph.exclusive_executor()
        self.holder: Run | None = None
        """The run that is using the exclusive executors now."""

    def busy_error(self) -> WorkflowException:
        return WorkflowException(
            f"This workflow is already running, and executor {self.exclusive_executor!r} is one instance whose "
            f"fields the runs would share. {self._sharing_advice}, or build a workflow of new executors for each run."
        )

    @cached_property
    def released(self) -> Signal:
        return Signal()

    @cached_property
    def seats_with_hooks(self) -> dict[str, Seat]:
        """Those whose executors have checkpoint hooks or a reset."""
        return {
            key: seat for key, seat in self.seats.items() if seat.actor.has_saved_fields or seat.actor.is_resettable
        }

    @cached_property
    def codec(self) -> Codec:
        from twinflow.checkpoints import Codec

        declared: dict[Any, None] = dict.fromkeys(self.graph.declared_types())
        return Codec(declared)

    @cached_property
    def signature(self) -> str:
        from twinflow._core.shape import signature_of

        return signature_of(self.graph)
