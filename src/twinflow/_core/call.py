"""One executor handling one message: what the context objects of both APIs act on."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from contextvars import Token
from copy import copy
from typing import TYPE_CHECKING, Any

from twinflow._core.errors import WorkflowException
from twinflow._core.events import SilentEvents
from twinflow._core.graph import Designation
from twinflow._core.messages import Message, Request
from twinflow._core.routing import choose, find_loss, screen
from twinflow._core.stand_ins import RUNNING
from twinflow._core.turn import DELETED, Turn
from twinflow._core.unfinished import Owed
from twinflow._core.usage import PAYER, SPENDING, Counts, Payer

if TYPE_CHECKING:
    from twinflow._core.stage import Stage


class Call:
    __slots__ = (
        "has_failed",
        "held",
        "is_open",
        "is_paying",
        "may_go_nowhere",
        "message",
        "number",
        "observed",
        "own_context",
        "sent",
        "stage",
        "steps",
        "turn",
        "yielded",
    )

    def __init__(self, stage: Stage, turn: Turn, message: Message, number: int = 0) -> None:
        self.stage = stage
        self.turn = turn
        self.message = message
        self.number = turn.earlier + number
        """The message's place in the turn's inbox."""
        self.sent: list[Message] = []
        self.yielded: list[Any] | None = None
        self.observed: Any = None
        self.steps: Any = None
        """Its recorded steps, if it has run any."""
        self.is_open = True
        self.has_failed = False
        self.is_paying = True
        """Whether model calls count for it. A task that it has left behind may be serving other sessions by now."""
        self.own_context: Token[Payer | None] | None = None
        """From when the handler set `PAYER`. It tells the handler from the tasks that it starts."""
        self.held: list[tuple[Any, str, Counts]] | None = None
        """Tokens that count only if the task which spent them ends with the handler."""
        self.may_go_nowhere = False
        """What is in `sent` is no loss if nobody takes it."""

    def send(self, value: Any, target: str | None) -> None:
        """Send a message that the edges will judge once the handler has returned."""
        if not self.is_open or target is not None:
            self._check_send(target)
        message = Message(value, self.turn.executor_id, target, [])
        observer = self.stage.observer
        if observer is not None:
            observer.sent(self, observer.sending(self, message), None)
        self.sent.append(message)

    async def send_and_route(
        self, value: Any, target: str | None, declared_type: type | None = None, may_go_nowhere: bool = False
    ) -> None:
        """Send a message that the edges judge now. What a predicate raises, this raises."""
        if not self.is_open or target is not None:
            self._check_send(target)
        message = Message(value, self.turn.executor_id, target, [], None, declared_type)
        observer = self.stage.observer
        token = None if observer is None else observer.sending(self, message)
        error: BaseException | None = None
        try:
            await self.route((message,), may_go_nowhere)
            for route in message.routes:
                # Only the session can tell whether an arrival opens a join.
                if route.verdict != "buffered":
                    route.reported = True
                    if observer is not None:
                        observer.routed(message, route, route.verdict)
                    if route.error is not None:
                        raise route.error
        except BaseException as raised:
            error = raised
            raise
        finally:
            if observer is not None:
                observer.sent(self, token, error)

    async def route(self, messages: Sequence[Message], may_go_nowhere: bool = False) -> None:
        """Have each outgoing edge judge each message, and add them to the turn's sends."""
        stage, turn = self.stage, self.turn
        actors, rules, edges = stage.actors, stage.graph.rules, stage.graph.outgoing[turn.executor_id]
        for message in messages:
            surely_taken = may_go_nowhere
            for edge in edges:
                route = screen(edge, message, actors, rules) or await choose(edge, message, actors)
                message.routes.append(route)
                if route.targets:
                    surely_taken = surely_taken or not stage.graph.has_ports
                elif route.error is not None:
                    break
            turn.sends.append(message)
            if not surely_taken and (loss := find_loss(message, turn.executor_id, actors)) is not None:
                turn.more().losses.append(loss)

    def refuse_send(self, value: Any, target: str | None, error: Exception) -> Exception:
        """Report a send that the API does not allow, and give back the error to raise."""
        observer = self.stage.observer
        if observer is not None:
            observer.sent(self, observer.sending(self, Message(value, self.turn.executor_id, target, [])), error)
        return error

    def designation(self) -> Designation | None:
        outputs = self.stage.graph.outputs
        return "output" if outputs is None else outputs.get(self.turn.executor_id)

    def output(self, value: Any, designation: Designation | None) -> Awaitable[None] | None:
        if not self.is_open:
            raise self._closed("yield an output")
        if designation is None:
            return None
        stage, turn = self.stage, self.turn
        event = stage.events.output(turn.executor_id, value, designation)
        if stage.is_resumable:
            turn.more().owed.append(Owed(turn.executor_id, turn.step, value, designation, event=event))
        return stage.backpressure()

    def emit(self, event: Any) -> Awaitable[None] | None:
        if not self.is_open:
            raise self._closed("add an event")
        self.stage.events.emit(event)
        return self.stage.backpressure()

    def ask(
        self,
        data: Any,
        response_type: Any,
        request_id: str,
        deadline: float | None = None,
        default: tuple[Any, ...] = (),
    ) -> Request:
        if not self.is_open:
            raise self._closed("ask a question")
        stage, turn = self.stage, self.turn
        if request_id in stage.pending:
            raise ValueError(f"The request id {request_id!r} is already pending. Give each request an id of its own.")
        request = Request(
            request_id, turn.executor_id, data, response_type, turn.step, stage.now(), None, deadline, default
        )
        turn.more().requests.append(request)
        if stage.observer is not None:
            stage.observer.asked(self, request)
        stage.before_request(turn, request)
        event = stage.events.requested(request)
        if stage.is_resumable:
            turn.more().owed.append(Owed(turn.executor_id, turn.step, request_id=request_id, event=event))
        return request

    def read(self, scope: str, key: str, default: Any = None) -> Any:
        value = self.stage.state.read(self.turn, scope, key, default)
        if self.stage.is_resumable and self.stage.state.is_by_reference:
            self.stage.before_change(self.turn, value)
        return value

    def keys(self, scope: str) -> list[str]:
        return self.stage.state.keys(self.turn, scope)

    def write(self, scope: str, key: str, value: Any) -> None:
        if not self.is_open:
            raise self._closed("change state")
        self.stage.state.write(self.turn, scope, key, value)

    def delete(self, scope: str, key: str) -> None:
        self.write(scope, key, DELETED)

    def spend(self, model: str, counts: Counts, inner_id: str = "") -> bool:
        with SPENDING:
            if not self.is_paying:
                # A step is waited for, and so is a retry, during which a failed `gather` still has tasks running.
                is_retried = self.has_failed and self.stage.run_key in RUNNING
                if not (is_retried or (self.steps is not None and self.steps.is_running)):
                    return False
            elif not inner_id and (task := self.stage.task_among_runs()) is not None and self._is_elsewhere():
                self.held = self.held or []
                self.held.append((task, model, counts))
                return False
            return self.charge(model, counts, inner_id)

    def _is_elsewhere(self) -> bool:
        """A token resets its variable only in the context that made it."""
        if self.own_context is None:
            return False
        payer = PAYER.get()
        try:
            PAYER.reset(self.own_context)
        except ValueError:
            return True
        self.own_context = PAYER.set(payer)
        return False

    def charge_held(self) -> None:
        """A task that goes on after a handler has done its work is a worker, and its jobs may have been any run's."""
        for task, model, counts in self.held or ():
            if self.has_failed or task.done() or task.cancelling():
                self.charge(model, counts)

    def charge(self, model: str, counts: Counts, inner_id: str = "") -> bool:
        executor_id = f"{self.turn.executor_id}/{inner_id}" if inner_id else self.turn.executor_id
        with SPENDING:
            return self.stage.spend(self.turn, executor_id, model, counts)

    def check_open(self, action: str) -> None:
        if not self.is_open:
            raise self._closed(action)

    def _check_send(self, target: object) -> None:
        if not self.is_open:
            raise self._closed("send a message")
        if not isinstance(target, str):
            raise TypeError(f"A message's target is an executor's id, as a string, and not {target!r}.")

    def _closed(self, action: str) -> WorkflowException:
        return WorkflowException(
            f"Executor {self.turn.executor_id!r} tried to {action} after its handler had returned. "
            "Await that work inside the handler."
        )


def hook_call(stage: Stage, turn: Turn) -> Call:
    """A call for an executor's hook, which has no message."""
    return Call(stage, turn, Message(None, None, None, []))


class _Rerun(Call):
    __slots__ = ()

    def write(self, scope: str, key: str, value: Any) -> None: ...


def rerun_call(stage: Stage, executor_id: str, step: int) -> Call:
    """A call for a hook that has had its effects already. It reads, and all that it does is dropped."""
    aside = copy(stage)
    aside.events, aside.observer, aside.is_resumable = SilentEvents(), None, False
    return _Rerun(aside, Turn(executor_id, step, [], []), Message(None, None, None, []))
