"""Handles on sessions that run on Temporal: following them, and answering them."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, Unpack

from attrs import Factory, asdict, evolve, frozen
from temporalio.client import WorkflowUpdateFailedError

from twinflow._core.errors import SessionBusyError
from twinflow._core.findings import Loss, Outcome
from twinflow._core.messages import Request
from twinflow._core.usage import TokenUsage, load_tally
from twinflow._core.wire import Json, Wire, load_error
from twinflow._python.runnable import AgentArguments
from twinflow.dotnet import ExternalResponse
from twinflow.temporal._connection import calling
from twinflow.temporal._diagnosis import Watch
from twinflow.temporal._errors import (
    DifferentGraphError,
    NoWorkerError,
    RequestNotPendingError,
    SessionNotFoundError,
    TemporalHostError,
)
from twinflow.temporal._events import EventPlayer
from twinflow.temporal._history import History, in_turn_order, is_open
from twinflow.temporal._payloads import ValueCodec
from twinflow.temporal._protocol import ANSWER, BUSY, DIFFERENT_GRAPH, NOT_PENDING, load_halt

if TYPE_CHECKING:
    from twinflow.temporal._client import WorkflowClient

_REFUSALS: dict[str | None, type[Exception]] = {
    BUSY: SessionBusyError,
    DIFFERENT_GRAPH: DifferentGraphError,
    NOT_PENDING: RequestNotPendingError,
}


@frozen
class RunResult:
    """One run, from an input or an answer to the next halt.

    Attributes:
        session_id: Its session, which is also the id of the Temporal workflow.
        outcome: `completed`, `waiting`, `stalled`, `cancelled` or `failed`.
        outputs: What its executors yielded.
        events: Those of the workflow's own API.
        error: What it failed with. Under the Python API that is raised instead.
        usage: Its tokens, those of failed attempts included.
        session_usage: The tokens of all the session's runs so far.
    """

    session_id: str
    outcome: Outcome
    outputs: list[Any]
    events: list[Any]
    error: Exception | None = None
    usage: TokenUsage = Factory(TokenUsage)
    session_usage: TokenUsage = Factory(TokenUsage)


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
            if not isinstance(item, RunResult):
                yield item
            elif item.error is not None and self._dialect.raises_failures:
                raise item.error

    async def result(self) -> RunResult:
        """Wait for the latest run to halt. A failure is raised under the Python API, as it is locally."""
        outputs: list[Any] = []
        *events, ending = [item async for item in self._follow(outputs, True, self._dialect.raises_failures)]
        result: RunResult = evolve(ending, outputs=outputs, events=events)
        if result.error is not None and self._dialect.raises_failures:
            raise result.error
        return result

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

        If a named session fails after it has taken an answer, the same answer finishes that work. If it was the
        answer's own handler that failed, another answer may take its place.

        Raises:
            RequestNotPendingError: One has been answered or cancelled, has passed its deadline, or was never made.
        """
        if isinstance(responses, ExternalResponse):
            responses = {responses.RequestId: responses.Data}
        if not isinstance(responses, Mapping) or not responses:
            raise ValueError(f"responses must map at least one request id to its answer, but is {responses!r}.")
        pending = await self._pending(or_failed=True)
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
        while left := [each for each in (await self._pending(or_failed=True)).values() if each.id in wanted]:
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
        """The events, and then a bare result. `with_owed` is for a caller that got an exception in place of outputs."""
        await self._dialect.prepare()
        codec, made = self._dialect.codec, list[Any]()
        sink, tell_halt = self._dialect.sink(made.append)
        player = EventPlayer(self._dialect.graph, self.session_id, sink, outputs)
        entries = self._history.latest_run() if self._place is None else self._history.run_after(*self._place)
        entries = in_turn_order(entries) if in_order else entries
        async for kind, data, blobs, _ in self._history.with_owed_outputs(entries) if with_owed else entries:
            if kind in ("notes", "turn"):
                player.play(data if kind == "notes" else data["events"], ValueCodec(codec, blobs))
            elif kind == "halt":
                halt = load_halt(data, codec)
                if not data.get("was_stopped", halt.outcome == "cancelled"):
                    tell_halt(halt)
                usage = (TokenUsage(load_tally(data.get(key, []))) for key in ("usage", "session_usage"))
                error = None if halt.failure is None else halt.failure.error
                made.append(RunResult(self.session_id, halt.outcome, [], [], error, *usage))
            for item in made:
                yield item
            made.clear()

    async def _pending(self, *, or_failed: bool = False) -> dict[str, Request]:
        await self._dialect.prepare()
        graph, codec = self._dialect.graph, self._dialect.codec
        found = await self._history.pending(or_failed=or_failed)
        return {data["id"]: Wire(graph, ValueCodec(codec, blobs)).load_request(data) for data, blobs in found}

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
