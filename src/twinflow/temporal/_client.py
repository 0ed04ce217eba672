"""Starts sessions on Temporal, follows them and answers them."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import Any, Unpack

from attrs import asdict, frozen
from temporalio.client import Client, WorkflowUpdateFailedError
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import WorkflowAlreadyStartedError

from twinflow._core.errors import SessionBusyError
from twinflow._core.findings import Halt, Loss, Outcome
from twinflow._core.messages import Request
from twinflow._core.validation import check_session_id
from twinflow._core.wire import Json, Wire, dump_error, load_error
from twinflow._local.arrivals import describe_wrong_input
from twinflow._local.ids import new_hex_id
from twinflow._python.runnable import AgentArguments
from twinflow.dotnet import ExternalResponse
from twinflow.temporal._arguments import seal_arguments
from twinflow.temporal._connection import calling
from twinflow.temporal._diagnosis import Watch
from twinflow.temporal._dialects import AnyWorkflow, dialect_of
from twinflow.temporal._errors import (
    DifferentGraphError,
    NoWorkerError,
    RequestNotPendingError,
    SessionNotFoundError,
    TemporalHostError,
)
from twinflow.temporal._events import EventPlayer
from twinflow.temporal._history import History, in_turn_order, is_open
from twinflow.temporal._payloads import Shelf, ValueCodec, measure_room, pack, refuse_if_large, refuse_if_large_encoded
from twinflow.temporal._policy import TurnPolicy, dump_policy
from twinflow.temporal._protocol import (
    ANSWER,
    BUSY,
    DIFFERENT_GRAPH,
    NOT_PENDING,
    SESSION,
    default_task_queue,
    dump_graph,
    load_halt,
)
from twinflow.temporal._signals import carrier_of

_MAX_PARALLEL_TURNS = 1900
"""The server stalls a workflow that has more than 2,000 activities pending."""
_MAX_CONTINUE_AFTER = 6000
"""Within a superstep a history may grow to five times this, and the server ends it at 51,200 events."""
_REFUSALS: dict[str | None, type[Exception]] = {
    BUSY: SessionBusyError,
    DIFFERENT_GRAPH: DifferentGraphError,
    NOT_PENDING: RequestNotPendingError,
}


@frozen
class RunResult:
    """One run, from an input or an answer to the next halt. `events` are those of the workflow's own API."""

    session_id: str
    outcome: Outcome
    outputs: list[Any]
    events: list[Any]
    error: Exception | None = None


class WorkflowClient:
    """Runs one workflow on Temporal. The settings go with each session that it starts.

    Args:
        task_queue: By default "twinflow-" and the workflow's name, or else its start executor's id.
        policy: For every executor that `policies` does not name.
        policies: By executor id.
        patience: After so many quiet seconds, a waiting caller looks for a missing or mismatched worker, and raises if
            it finds one. None waits for ever.
        max_parallel_turns: How many turns of one superstep are given out at once.
        continue_after: The number of history events after which a session continues as new.
    """

    def __init__(
        self,
        client: Client,
        workflow: AnyWorkflow,
        *,
        task_queue: str | None = None,
        policy: TurnPolicy | None = None,
        policies: Mapping[str, TurnPolicy] | None = None,
        patience: float | None = 10.0,
        max_parallel_turns: int = 500,
        continue_after: int = 4000,
    ) -> None:
        self._client = client
        self._dialect = dialect_of(workflow)
        self._patience = patience
        self._room: int | None = None
        graph = self._dialect.graph
        self.task_queue = task_queue or default_task_queue(graph)
        policies = policies or {}
        if unknown := [key for key in policies if key not in graph.nodes]:
            raise ValueError(
                f"policies names {unknown[0]!r}, which is not the id of an executor of this workflow. "
                "A sub-workflow runs under the policy of the executor that hosts it."
            )
        _check_range("max_parallel_turns", max_parallel_turns, 1, _MAX_PARALLEL_TURNS)
        _check_range("continue_after", continue_after, 10, _MAX_CONTINUE_AFTER)
        if patience is not None and patience <= 0:
            raise ValueError(f"patience must be a positive number of seconds or None, not {patience!r}.")
        self._plan = {
            "graph": dump_graph(graph),
            "signature": self._dialect.graph.signature,
            "policy": dump_policy(policy or TurnPolicy()),
            "policies": {key: dump_policy(each) for key, each in policies.items()},
            "max_parallel_turns": max_parallel_turns,
            "continue_after": continue_after,
        }

    async def start(
        self,
        message: Any,
        *,
        session_id: str | None = None,
        streaming: bool = False,
        **arguments: Unpack[AgentArguments],
    ) -> "RemoteRun":
        """Start a session for one message. Its id is also its Temporal workflow id.

        `streaming` is Python's `stream=True`, and `arguments` are for the agents, as in `Workflow.run`.

        Raises:
            TemporalHostError: The id has been used.
            PayloadError: The message or an argument cannot be sent.
        """
        session_id = new_hex_id() if session_id is None else check_session_id(session_id)
        run_id = await self._start(session_id, await self._opening(message, streaming, arguments), is_named=False)
        if run_id is None:
            raise TemporalHostError(
                f"The session id {session_id!r} has been used. Reach that session with get(), or choose another id."
            )
        return RemoteRun(self, session_id, run_id)

    async def run(
        self, message: Any, *, session_id: str | None = None, **arguments: Unpack[AgentArguments]
    ) -> RunResult:
        """Start a session, and wait for its first halt."""
        run = await self.start(message, session_id=session_id, **arguments)
        run._place = run._handle.first_execution_run_id or "", 0
        return await run.result()

    def session(self, session_id: str) -> "RemoteSession":
        """A handle on a session that lasts from message to message. Its first message starts it."""
        return RemoteSession(self, check_session_id(session_id))

    def get(self, session_id: str) -> "RemoteRun":
        """A handle on a session that any process has started."""
        return RemoteRun(self, check_session_id(session_id))

    async def _opening(self, message: Any, streaming: bool, arguments: Mapping[str, Any]) -> Json:
        """What a session is told of a message."""
        await self._dialect.prepare()
        arrivals = [self._input(each) for each in self._dialect.inputs(message)]
        digest = hashlib.sha256(arrivals[0].get("value", b"")).hexdigest()
        return {"arrivals": arrivals, "digest": digest, "streaming": streaming, "arguments": self._arguments(arguments)}

    async def _start(self, session_id: str, opening: Json, *, is_named: bool) -> str | None:
        """The id of the first execution, or None if the session's id has been used."""
        self._room = self._room or await measure_room(self._client.data_converter, self._context(session_id))
        plan = {
            **self._plan,
            "streaming": opening["streaming"],
            "is_named": is_named,
            "takes_withdrawals": [key for key, actor in self._dialect.actors.items() if actor.takes_withdrawals],
            "room": self._room,
        }
        blank: Json = {"session": None, "began_in": None, "trace": None, "outcomes": {}, "causes": []}
        packed = await self._pack(session_id, {**blank, **opening, "plan": plan}, "The graph with its input")
        try:
            async with calling(self._client):
                handle = await self._client.start_workflow(
                    SESSION,
                    packed,
                    id=session_id,
                    task_queue=self.task_queue,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                )
        except WorkflowAlreadyStartedError:
            return None
        return handle.first_execution_run_id

    async def _pack(self, session_id: str, document: Json, what: str) -> RawValue:
        packed = pack({**document, "caller": carrier_of()})
        await refuse_if_large_encoded(packed, what, self._client.data_converter, self._context(session_id))
        return packed

    def _context(self, session_id: str) -> WorkflowSerializationContext:
        return WorkflowSerializationContext(namespace=self._client.namespace, workflow_id=session_id)

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, bytes]:
        if given and not self._dialect.takes_arguments:
            raise TypeError(f"A run of the .NET API has no arguments for its agents, such as {next(iter(given))}=.")
        return seal_arguments(given, self._dialect.engine.open_codec)

    def _input(self, message: Any) -> Json:
        dialect, start = self._dialect, self._dialect.graph.start
        if message is None or not dialect.actors[start].accepts(message):
            text = describe_wrong_input(start, dialect.actors[start], message)
            if not dialect.raises_failures or message is None:
                raise TypeError(text)
            return {"refusal": dump_error(RuntimeError(text))}
        return {"value": self._seal(message, f"the input for {start!r}")}

    def _seal(self, value: Any, what: str) -> bytes:
        sealed = ValueCodec(self._dialect.codec, Shelf()).encode(value, what)
        refuse_if_large(len(sealed), what[0].upper() + what[1:])
        return sealed


class RemoteRun:
    """A handle on a session. Any number of processes may each have one.

    One from `start` keeps to the session that it started, even once the server has forgotten that and its id is free.
    """

    def __init__(self, owner: WorkflowClient, session_id: str, first_run_id: str | None = None) -> None:
        self.session_id = session_id
        self._owner = owner
        self._dialect = owner._dialect
        self._handle = owner._client.get_workflow_handle(session_id, first_execution_run_id=first_run_id)
        self._watch = Watch(owner._client, session_id, owner._patience)
        self._history = History(owner._client, session_id, self._dialect.graph.signature, self._watch, first_run_id)
        self._place: tuple[str, int] | None = None
        """Where the run begins that it keeps to, in place of the latest, until it makes a call."""

    async def events(self, *, in_order: bool = False) -> AsyncIterator[Any]:
        """The events of the latest run, from its start to its halt. A turn's events come when the turn ends.

        With `in_order` they come when its superstep ends, in the order in which its turns started, as in `result`.
        """
        async for item in self._follow([], in_order, False):
            if not isinstance(item, Halt):
                yield item
            elif item.failure is not None and self._dialect.raises_failures:
                raise item.failure.error

    async def result(self) -> RunResult:
        """Wait for the latest run to halt. A failure is raised under the Python API, as it is locally."""
        outputs: list[Any] = []
        *events, halt = [item async for item in self._follow(outputs, True, self._dialect.raises_failures)]
        error = halt.failure and halt.failure.error
        if error is not None and self._dialect.raises_failures:
            raise error
        return RunResult(self.session_id, halt.outcome, outputs, events, error)

    async def is_open(self) -> bool:
        """Whether the session is running or waiting."""
        return is_open(await self._history.describe())

    async def pending_requests(self) -> list[Any]:
        """Request events under the Python API, and `ExternalRequest`s under the .NET one. It needs no worker."""
        return [self._dialect.show(request) for request in (await self._pending()).values()]

    async def respond(
        self, responses: Mapping[str, Any] | ExternalResponse, **arguments: Unpack[AgentArguments]
    ) -> None:
        """Answer requests, by id. Either all the answers are taken or none is, and a request takes only one.

        Raises:
            RequestNotPendingError: One has been answered or cancelled, has passed its deadline, or was never made.
        """
        if isinstance(responses, ExternalResponse):
            responses = {responses.RequestId: responses.Data}
        if not isinstance(responses, Mapping) or not responses:
            raise ValueError(f"responses must map at least one request id to its answer, but is {responses!r}.")
        pending = await self._pending()
        for request_id in responses:
            if request_id not in pending:
                raise RequestNotPendingError(
                    f"No request with the id {request_id!r} is pending in session {self.session_id!r}. "
                    "Check the id, and answer each request once, before its deadline."
                )
        await self._settle([self._answer(pending[key], value) for key, value in responses.items()], arguments)

    async def cancel_pending_requests(self, request_ids: Iterable[str], **arguments: Unpack[AgentArguments]) -> None:
        """Give up on these requests, and run whatever that frees. Ids that are not pending are passed over."""
        wanted = {request_ids} if isinstance(request_ids, str) else set(request_ids)
        refusal: Exception | None = None
        while left := [request for request in (await self._pending()).values() if request.id in wanted]:
            if refusal is not None and len(left) == len(wanted):
                raise refusal
            wanted = {request.id for request in left}
            try:
                await self._settle([{"id": r.id, "step": r.step, "withdraws": True} for r in left], arguments)
                return
            except RequestNotPendingError as error:  # One of them has been settled meanwhile.
                refusal = error

    async def resume(self, **arguments: Unpack[AgentArguments]) -> None:
        """Go on after a handler's `RequestHaltAsync` or, in a named session, from the turns that failed."""
        await self._settle([], arguments)

    async def cancel(self) -> None:
        """Have the session cancel its running turns and end. `result` waits until it has."""
        async with calling(self._owner._client, self.session_id):
            await self._handle.cancel()

    async def _follow(self, outputs: list[Any], in_order: bool, with_owed: bool) -> AsyncIterator[Any]:
        """The events, and then the halt. `with_owed` is for a caller that got an exception in place of outputs."""
        await self._dialect.prepare()
        codec, made = self._dialect.codec, list[Any]()
        sink, tell_halt = self._dialect.sink(made.append)
        player = EventPlayer(self._dialect.graph, self.session_id, sink, outputs)
        entries = self._history.latest_run() if self._place is None else self._history.run_after(*self._place)
        entries = in_turn_order(entries) if in_order else entries
        async for kind, data, shelf, _ in self._history.with_owed_outputs(entries) if with_owed else entries:
            if kind in ("notes", "turn"):
                player.play(data if kind == "notes" else data["events"], ValueCodec(codec, shelf))
            elif kind == "halt":
                halt = load_halt(data, codec)
                if not data.get("was_stopped", halt.outcome == "cancelled"):
                    tell_halt(halt)
                made.append(halt)
            for item in made:
                yield item
            made.clear()

    async def _pending(self) -> dict[str, Request]:
        await self._dialect.prepare()
        graph, codec = self._dialect.graph, self._dialect.codec
        found = await self._history.pending()
        return {data["id"]: Wire(graph, ValueCodec(codec, shelf)).load_request(data) for data, shelf in found}

    def _answer(self, request: Request, given: Any) -> Json:
        value, loss = self._dialect.answer(request, given), None
        if not self._dialect.actors[request.executor_id].accepts_answer(request, value):
            loss = asdict(Loss(request.executor_id, type(value).__name__, "no_response_handler"))
        sealed = self._owner._seal(value, f"the answer for {request.executor_id!r}")
        return {"id": request.id, "step": request.step, "value": sealed, "loss": loss}

    async def _settle(self, answers: list[Json], arguments: Mapping[str, Any]) -> None:
        await self._call({"answers": answers, "arguments": self._owner._arguments(arguments)}, "This set of answers")
        self._place = None

    async def _call(self, document: Json, what: str) -> tuple[str, int]:
        packed = await self._owner._pack(self.session_id, document, what)
        ended = RequestNotPendingError if document["answers"] else TemporalHostError
        try:
            place: tuple[str, int] = await self._watch.reply(self._handle.execute_update(ANSWER, packed))
            return place
        except WorkflowUpdateFailedError as error:
            refusal = _REFUSALS.get(getattr(error.cause, "type", None), TemporalHostError)
            reason = getattr(error.cause, "message", error.cause)
            raise refusal(f"Session {self.session_id!r} refused the call. {reason}") from None
        except SessionNotFoundError:
            raise ended(f"Session {self.session_id!r} has ended, or was never started.") from None
        except NoWorkerError as error:
            advice = "Do not send it again." if "arrivals" in document else "It is safe to repeat."
            raise NoWorkerError(f"{error} This call may yet be taken then. {advice}") from error.__cause__


class RemoteSession(RemoteRun):
    """A named session, whose state, fields and half-filled joins last from message to message, until `end`."""

    async def send(self, message: Any, *, streaming: bool = False, **arguments: Unpack[AgentArguments]) -> RemoteRun:
        """Hand the session a message, once it is not running. The handle that this returns keeps to that message's run.

        After a failed run, the same message finishes that work, and another drops it.

        Raises:
            SessionBusyError: The session was still running after the builder's `busy_timeout`.
            TemporalHostError: It has ended, or `start` made it, or its last run failed after it took an answer.
        """
        owner, graph = self._owner, self._dialect.graph
        opening, run = await owner._opening(message, streaming, arguments), RemoteRun(owner, self.session_id)
        if "refusal" in opening["arrivals"][0]:
            raise load_error(opening["arrivals"][0]["refusal"])
        if (run_id := await owner._start(self.session_id, opening, is_named=True)) is not None:
            run._place = run_id, 0
        deadline, pause = monotonic() + graph.busy_timeout, 0.02
        while run._place is None:
            try:
                run._place = await self._call({**opening, "answers": [], "signature": graph.signature}, "The message")
            except SessionBusyError as error:
                if monotonic() >= deadline:
                    raise SessionBusyError(
                        f"{error} It has been for {graph.busy_timeout:g} s, the busy_timeout."
                    ) from None
                await asyncio.sleep(pause := min(pause * 1.5, 1.0))
        return run

    async def run(self, message: Any, **arguments: Unpack[AgentArguments]) -> RunResult:
        """`send`, and then wait for that run to halt."""
        return await (await self.send(message, **arguments)).result()

    async def end(self) -> None:
        """End the session for good, with its requests and running turns, and wait until it has. Its id stays used."""
        with suppress(SessionNotFoundError):
            while await self.is_open():
                await self.cancel()
                async for _ in self._history.latest_run():
                    pass


def _check_range(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
