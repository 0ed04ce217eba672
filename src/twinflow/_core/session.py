"""The session: a deterministic state machine that hands out turns and commits their outcomes.

It runs no user code and never looks inside a value, so it can run where user code may not.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from twinflow._core.errors import WorkflowConvergenceException
from twinflow._core.findings import Failure, Halt, Loss, Stall
from twinflow._core.graph import Edge, Graph
from twinflow._core.joins import Join
from twinflow._core.messages import Message, Origin, Request, Route
from twinflow._core.observer import StepObserver
from twinflow._core.taken import ready_joins
from twinflow._core.turn import Extras, Turn


class Session:
    """All of a session's state. A checkpoint is this object."""

    __slots__ = (
        "graph",
        "halt_requested",
        "held",
        "id",
        "inboxes",
        "joins",
        "last_input_step",
        "losses",
        "nested_stalls",
        "requests",
        "snapshots",
        "state",
        "step",
    )

    def __init__(self, graph: Graph, session_id: str) -> None:
        self.graph = graph
        self.id = session_id
        self.step = 0
        self.last_input_step = 0
        self.held: list[Message] = []
        """Messages whose routes take effect at the next superstep."""
        self.inboxes: dict[str, list[Message]] = {}
        self.joins: dict[int, Join] = {}
        self.state = graph.rules.state()
        self.requests: dict[str, Request] = {}
        self.snapshots: dict[str, Any] = {}
        """Executors' own fields, as their hooks last saved them."""
        self.nested_stalls: dict[str, tuple[Stall, ...]] = {}
        self.losses: list[Loss] = []
        """Not yet announced."""
        self.halt_requested = False

    def post(self, value: Any) -> None:
        """Queue an input for the start executor."""
        start = (self.graph.start,)
        self.held.append(Message(value, None, None, [Route(Edge(-1, "input", (), start), "delivered", start)]))
        self.last_input_step = self.step

    def answer(self, request_id: str, value: Any, now: float, loss: Loss | None = None) -> None:
        """Queue the answer to a pending request. `loss` says that the asker has no handler for it."""
        request = self.requests.pop(request_id)
        asker = (request.executor_id,)
        edge = Edge(-1, "response", (), asker)
        route = Route(edge, "delivered", asker) if loss is None else Route(edge, "type_mismatch", (), asker)
        waited = max(now - request.asked_at, 0.0)
        self.held.append(Message(value, None, None, [route], request.origin, answers=request, waited=waited))
        self.last_input_step = self.step
        if loss is not None:
            self.losses.append(loss)

    def begin_step(self) -> None:
        limit = self.graph.max_iterations
        if limit is not None and self.step - self.last_input_step >= limit:
            raise WorkflowConvergenceException(
                f"Messages are still queued after {limit} supersteps. "
                "Give the loop a way out, or raise max_iterations on the builder."
            )
        self.step += 1

    def hand_out(self, observer: StepObserver | None) -> list[Turn]:
        """This superstep's turns, in the order of each executor's first message. A held routing error is raised."""
        if self.held:
            held, self.held = self.held, []
            self._admit(held, observer)
            if self.graph.has_taken_joins:
                self.release_taken(observer)
        turns = []
        for executor_id, inbox in self.inboxes.items():
            turns.append(Turn(executor_id, self.step, inbox, []))
        self.inboxes = {}
        return turns

    def commit(self, turns: Sequence[Turn], observer: StepObserver | None) -> Failure | None:
        """Take back the outcomes, in the order given. Returns the first failure."""
        failure = None
        sends: list[Message] = []
        wrote = False
        for turn in turns:
            sends += turn.sends
            if turn.writes is not None:
                wrote = True
            if turn.extras is not None:
                failure = failure or turn.extras.failure
                self._take_extras(turn.executor_id, turn.extras)
        if self.graph.rules.routes_in_send:
            self._admit(sends, observer)
        else:
            self.held += sends
        if failure is not None:
            return failure
        if wrote:
            self.state.commit(turns)
        if self.graph.has_taken_joins:
            self.release_taken(observer)
        return None

    def _take_extras(self, executor_id: str, extras: Extras) -> None:
        for request_id in extras.withdrawn:
            self.requests.pop(request_id, None)
        for request in extras.requests:
            if self.requests.setdefault(request.id, request) is not request:
                raise ValueError(f"The request id {request.id!r} was used twice. Give each request an id of its own.")
        self.losses += extras.losses
        if extras.stalls:
            self.nested_stalls[executor_id] = extras.stalls
        elif extras.stalls is not None:
            self.nested_stalls.pop(executor_id, None)
        self.halt_requested |= extras.halts

    def _admit(self, messages: list[Message], observer: StepObserver | None) -> None:
        inboxes = self.inboxes
        for message in messages:
            for route in message.routes:
                if route.verdict == "buffered":
                    self._arrive(message, route, observer)
                    continue
                if not route.reported:
                    if observer is not None:
                        observer.routed(message, route, route.verdict)
                    if route.error is not None:
                        raise route.error
                for target in route.targets:
                    if target in inboxes:
                        inboxes[target].append(message)
                    else:
                        inboxes[target] = [message]

    def _arrive(self, message: Message, route: Route, observer: StepObserver | None) -> None:
        join = self.joins.get(route.edge.index)
        if join is None:
            join = self.joins[route.edge.index] = Join(route.edge)
        if join.add(message.source or "", message if route.targets else None):
            released = self._release(join)
            if observer is not None:
                observer.routed(message, route, "delivered" if released else "type_mismatch", released)
        elif observer is not None:
            observer.routed(message, route, "buffered")

    def _release(self, join: Join) -> list[Message]:
        del self.joins[join.edge.index]
        gathers = self.graph.rules.joins_gather
        released = join.contents(by_declared_source=gathers)
        if released:
            inbox = self.inboxes.setdefault(join.edge.targets[0], [])
            inbox += [Message(None, None, None, [], parts=released)] if gathers else released
        return released

    def release_taken(self, observer: StepObserver | None) -> None:
        """Open the `wait="taken"` joins that nothing can feed any more. Held messages must be admitted first."""
        while self.joins and not self.held:
            active = {*self.inboxes, *(request.executor_id for request in self.requests.values())}
            ready = ready_joins(self.graph, self.joins, active)
            if not ready:
                return
            for join in ready:
                released = self._release(join)
                if released and observer is not None:
                    observer.routed(
                        released[-1], Route(join.edge, "buffered", join.edge.targets), "delivered", released
                    )

    def salvage(self, turns: Sequence[Turn], observer: StepObserver | None) -> None:
        """Commit what an interrupted superstep finished, and queue the rest of its messages again."""
        self.state.discard()
        for turn in turns:
            if not turn.handled:
                turn.writes = None
            if unhandled := turn.inbox[turn.handled :]:
                self.inboxes[turn.executor_id] = unhandled
        if self.commit(turns, observer) is not None:
            self.drop_queued()

    def take_losses(self) -> list[Loss]:
        losses, self.losses = self.losses, []
        return losses

    def drop_queued(self) -> None:
        """Forget the work in flight, after a run that failed or was cancelled."""
        self.held.clear()
        self.inboxes.clear()
        self.losses.clear()
        self.state.discard()

    @property
    def has_work(self) -> bool:
        return bool(self.held or self.inboxes)

    @property
    def holds_routing_error(self) -> bool:
        return any(route.error is not None for message in self.held for route in message.routes)

    def origins_in_flight(self) -> Iterator[Origin]:
        queued = (message for inbox in self.inboxes.values() for message in inbox)
        for message in (*self.held, *queued):
            yield from (part.origin for part in message.parts or (message,) if part.origin is not None)

    def halt(self) -> Halt:
        if self.requests or self.has_work:
            return Halt("waiting")
        if not self.joins and not self.nested_stalls:
            return Halt("completed")
        own = (Stall(join.edge.targets[0], join.missing) for join in self.joins.values())
        return Halt("stalled", (*own, *(stall for stalls in self.nested_stalls.values() for stall in stalls)))
