"""The session: a deterministic state machine that hands out turns and commits their outcomes.

It runs no user code and never looks inside a value, so it can run where user code may not.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Literal

from twinflow._core.errors import WorkflowConvergenceException
from twinflow._core.findings import Failure, Halt, Loss, Stall
from twinflow._core.graph import Edge, Graph
from twinflow._core.joins import Join
from twinflow._core.messages import Message, Origin, Request, Route
from twinflow._core.observer import StepObserver
from twinflow._core.taken import ready_joins
from twinflow._core.turn import LEFT, Extras, Turn, left_in
from twinflow._core.unfinished import Unfinished
from twinflow._core.usage import Tally


class Session:
    """All of a session's state. A checkpoint is this object."""

    __slots__ = (
        "agent_calls",
        "arguments",
        "arguments_id",
        "children",
        "fields",
        "graph",
        "halt_requested",
        "held",
        "id",
        "inboxes",
        "joins",
        "last_input_step",
        "left_steps",
        "losses",
        "missing_arguments",
        "nested_stalls",
        "requests",
        "snapshots",
        "spent",
        "state",
        "step",
        "turns",
        "unfinished",
        "usage",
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
        """What executors' checkpoint hooks last returned."""
        self.fields: dict[str, Any] = {}
        """The fields that the session has changed, encoded, by executor."""
        self.children: dict[str, Session] = {}
        """The sessions of its sub-workflows, by their ids in this graph."""
        self.turns: list[Turn] = []
        """The superstep that has been handed out and not committed."""
        self.unfinished: Unfinished | None = None
        self.left_steps: dict[str, dict[str, dict[str, Any]]] = {}
        """What replaced answers' handlers had recorded, until the new answers come: by `origin_of`, and executor."""
        self.arguments: dict[str, Any] = {}
        """What the caller passed for the agents. It holds for the answers to their requests too."""
        self.arguments_id = ""
        """The superstep of the message that they came with."""
        self.missing_arguments: tuple[str, ...] = ()
        """Those that were passed in another process, and could not be saved."""
        self.spent: tuple[str, ...] = ()
        """After time travel: pending requests that the abandoned timeline has answered."""
        self.agent_calls: Sequence[list[str]] = ()
        """If the workflow is an agent, for each call of it: the key of its work, and what was said, as JSON."""
        self.nested_stalls: dict[str, tuple[Stall, ...]] = {}
        self.losses: list[Loss] = []
        """Not yet announced."""
        self.halt_requested = False
        self.usage: Tally = {}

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

    def askers(self) -> dict[str, str]:
        """By the id of each pending request, the executor that made it."""
        return {request_id: request.executor_id for request_id, request in self.requests.items()}

    def withdraw(self, request_id: str, *, tell_asker: bool) -> None:
        """Cancel a pending request."""
        request = self.requests.pop(request_id)
        self.last_input_step = self.step
        if tell_asker:
            message = Message(None, None, None, [], request.origin, answers=request, waited=0.0, withdraws=True)
            self.inboxes.setdefault(request.executor_id, []).append(message)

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
        self.turns = turns
        if self.left_steps:
            self._pass_on_left_steps()
        return turns

    def _pass_on_left_steps(self) -> None:
        arrivals = {(origin_of(message), turn): None for turn in self.turns for message in turn.inbox}
        left = {origin: self.left_steps.pop(origin) for origin, _ in arrivals if origin in self.left_steps}
        for origin, turn in arrivals:
            if records := left.get(origin, {}).get(turn.executor_id):
                turn.steps = {LEFT: [left_in(turn) | records]}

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
            if (conflict := self.state.conflict(turns)) is not None:
                raise conflict
            self.state.commit(turns)
        if self.graph.has_taken_joins:
            self.release_taken(observer)
        return None

    def can_commit(self) -> bool:
        """Whether `commit` would take the open superstep whole."""
        turns = self.turns
        if len(turns) == 1 and turns[0].extras is None:
            return turns[0].is_finished
        asked = [request.id for turn in turns if turn.extras is not None for request in turn.extras.requests]
        is_whole = all(turn.is_finished for turn in turns)
        return is_whole and len(set(asked)) == len(asked) and self.state.conflict(turns) is None

    def scratch_copy(self) -> Session:
        """For a move that is about to fail. It reports the same, and leaves this session fit for another attempt."""
        scratch = copy(self)
        scratch.held, scratch.losses = list(self.held), list(self.losses)
        scratch.requests, scratch.nested_stalls = dict(self.requests), dict(self.nested_stalls)
        scratch.inboxes = {key: list(inbox) for key, inbox in self.inboxes.items()}
        scratch.joins = {
            key: Join(join.edge, {source: list(messages) for source, messages in join.arrivals.items()})
            for key, join in self.joins.items()
        }
        scratch.unfinished = None
        return scratch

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
        if self.unfinished is not None:
            for owed in extras.owed:
                owed.call = self.unfinished.calls
            self.unfinished.owed += extras.owed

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
        message.joined_in = self.step
        if join.add(message.source or "", message if route.targets else None):
            released = self.release(join)
            if observer is not None:
                observer.routed(message, route, "delivered" if released else "type_mismatch", released)
        elif observer is not None:
            observer.routed(message, route, "buffered")

    def release(self, join: Join) -> list[Message]:
        del self.joins[join.edge.index]
        gathers = self.graph.rules.joins_gather
        released = join.contents(by_declared_source=gathers)
        if released:
            inbox = self.inboxes.setdefault(join.edge.targets[0], [])
            inbox += [Message(None, None, None, [], parts=released)] if gathers else released
        return released

    def release_taken(self, observer: StepObserver | None) -> None:
        """Open the `wait="taken"` joins that nothing can feed any more. Held messages must be admitted first."""
        while self.joins and not self.held and not self.turns:
            active = {*self.inboxes, *(request.executor_id for request in self.requests.values())}
            ready = ready_joins(self.graph, self.joins, active)
            if not ready:
                return
            for join in ready:
                released = self.release(join)
                if released and observer is not None:
                    observer.routed(
                        released[-1], Route(join.edge, "buffered", join.edge.targets), "delivered", released
                    )

    @property
    def has_work(self) -> bool:
        return bool(self.held or self.inboxes or self.turns)

    @property
    def holds_routing_error(self) -> bool:
        for message in self.held:
            for route in message.routes:
                if route.error is not None:
                    return True
        return False

    def queues(self) -> list[list[Message]]:
        """Every list of messages that have yet to be handled."""
        return [self.held, *self.inboxes.values(), *(turn.inbox for turn in self.turns if not turn.is_finished)]

    def open_requests(self) -> dict[str, Request]:
        """The pending requests, and those of the finished turns of the open superstep."""
        asking = [turn.extras for turn in self.turns if turn.is_finished and turn.extras is not None]
        return self.requests | {r.id: r for extras in asking for r in extras.requests} if asking else self.requests

    def origins_in_flight(self) -> Iterator[Origin]:
        for message in (message for queue in self.queues() for message in queue):
            yield from (part.origin for part in message.parts or (message,) if part.origin is not None)

    def holds(self, request_id: str) -> bool:
        """Whether it has made the request, and has not finished with it."""
        if request_id in self.requests or (self.unfinished is not None and request_id in self.unfinished.answers):
            return True
        return any(r.id == request_id for turn in self.turns if turn.extras is not None for r in turn.extras.requests)

    def overdue(self, now: float) -> list[Request]:
        return [
            request for request in self.requests.values() if request.deadline is not None and request.deadline <= now
        ]

    def next_deadline(self) -> float | None:
        return min((r.deadline for r in self.open_requests().values() if r.deadline is not None), default=None)

    def status(self) -> Literal["waiting", "stalled", "completed"]:
        """How it stands, if no run is under way or unfinished."""
        if self.requests or self.has_work:
            return "waiting"
        return "stalled" if self.joins or self.nested_stalls else "completed"

    def halt(self) -> Halt:
        if (status := self.status()) != "stalled":
            return Halt(status)
        own = (Stall(join.edge.targets[0], join.missing) for join in self.joins.values())
        return Halt("stalled", (*own, *(stall for stalls in self.nested_stalls.values() for stall in stalls)))


def origin_of(message: Message) -> str:
    """The request that it answers, or else its source, which may be a port that passes an answer on."""
    return f"from {message.source}" if message.answers is None else f"answer {message.answers.id}"
