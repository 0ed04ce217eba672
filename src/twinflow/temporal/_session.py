"""A session as a Temporal workflow. It is the same for every graph, and runs no user code."""

import asyncio
from contextlib import suppress
from typing import cast

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from twinflow._core.events import EventSink
from twinflow._core.findings import Failure, Halt, Loss, Mishap
from twinflow._core.messages import Request
from twinflow._core.observer import StepObserver
from twinflow._core.session import Session
from twinflow._core.session_wire import SessionWire
from twinflow._core.supersteps import run_until_halt
from twinflow._core.turn import Turn
from twinflow._core.wire import Json, dump_error, load_error
from twinflow.temporal._dispatch import Superstep
from twinflow.temporal._journal import Journal, start_errand
from twinflow.temporal._payloads import LOAN_CHUNK, MAX_PAYLOAD, Shelf, pack, refuse_if_large, size_of, unpack
from twinflow.temporal._protocol import ANSWER, BEGIN, BORROW, PING, SESSION, dump_halt, load_graph

_SOFT_HISTORY_BYTES, _FULL_HISTORY_BYTES = 4_000_000, 20_000_000
_FULL_HISTORY_FACTOR = 5
_CANCELLED_REPORT_WAIT = 5.0


class _Cancelled(BaseException):
    """Leaves the superstep loop, which turns an `Exception` into a failure."""


@workflow.defn(name=SESSION)
class SessionWorkflow:
    """The host of the superstep loop. Its argument comes from a client, or from the execution that it continues."""

    checkpoint_id: str | None = None
    is_resumable = False

    @workflow.init
    def __init__(self, packed: RawValue) -> None:
        given, shelf = unpack(packed)
        self._plan: Json = given["plan"]
        graph = load_graph(self._plan["graph"])
        self._wire = SessionWire(graph, shelf)
        is_new = given["session"] is None
        self._session = (
            Session(graph, workflow.info().workflow_id) if is_new else self._wire.load_session(given["session"])
        )
        self._arrivals = _sealed(given["arrivals"], shelf)
        self._caller: Json = given["caller"]
        self._began_in: str | None = given["began_in"]
        """The execution in which the run in progress began."""
        self._causes: list[object] = given["causes"]
        self._carried_outcomes: Json = given["outcomes"]
        header = {"signature": self._plan["signature"], "graph_id": graph.id, "streaming": self._plan["streaming"]}
        self._journal = Journal({**header, "trace": given["trace"]}, 0 if is_new else self._session.step + 1)
        self.events: EventSink = self._journal
        self.observer: StepObserver | None = None
        self._step: Superstep | None = None
        self._is_called = is_new
        self._is_cancelled = self._is_over = self._is_oversized = False

    @workflow.run
    async def run(self, packed: RawValue) -> str:
        serving = asyncio.create_task(self._serve())
        while not serving.done():
            try:
                await asyncio.shield(serving)
            except asyncio.CancelledError:
                if workflow.cancellation_reason() is None:
                    raise
                self._is_cancelled = True
        halt = serving.result()
        if halt.outcome == "cancelled":
            raise asyncio.CancelledError
        if halt.failure is not None:
            # No payload codec covers a failure's message, so it says nothing of the user's data.
            name, culprit = type(halt.failure.error).__name__, halt.failure.executor_id
            raise ApplicationError(f"The run failed with {name}{f' in {culprit!r}' if culprit else ''}.", type=name)
        return halt.outcome

    async def _serve(self) -> Halt:
        while True:
            await workflow.wait_condition(lambda: self._is_called or self._is_cancelled or bool(self._began_in))
            halt = await self._run()
            self._is_over = halt.outcome != "waiting"
            ending = {"is_last": self._is_over, "had_run": bool(self._began_in), "causes": self._causes}
            self._journal.deliver({**ending, "halt": dump_halt(halt, self._error_of(halt))})
            self._began_in, self._step, self._is_called = None, None, False
            if self._is_over:
                await workflow.wait_condition(lambda: self._journal.is_delivered() or self._is_cancelled)
                # Cancelling must work even if no worker with this graph is left to end the spans.
                with suppress(TimeoutError):
                    await workflow.wait_condition(self._journal.is_delivered, timeout=_CANCELLED_REPORT_WAIT)
                return halt

    async def _run(self) -> Halt:
        try:
            if self._began_in is None:
                await self._begin()
                self._take_arrivals()
            else:
                self._observe()
            return await run_until_halt(self._session, self)
        except _Cancelled:
            return Halt("cancelled")
        except Exception as error:
            return Halt("failed", failure=Failure(error))

    async def _begin(self) -> None:
        self._stop_if_cancelled()
        header, requests = self._journal.header, self._session.requests
        origins = (requests[arrival["id"]].origin for arrival in self._arrivals if "id" in arrival)
        self._causes = list(filter(None, origins))
        facts = {"caller": self._caller, "causes": self._causes, "step": self._session.step}
        beginning = start_errand(BEGIN, {**header, **facts})
        await workflow.wait_condition(lambda: beginning.done() or self._is_cancelled)
        self._stop_if_cancelled()
        header["trace"] = unpack(beginning.result())[0]["trace"]
        self._began_in = workflow.info().run_id
        self._observe()
        self._journal.run_started()

    def _observe(self) -> None:
        # A session reports nothing but routes.
        self.observer = None if self._journal.header["trace"] is None else cast(StepObserver, self._journal)

    def _take_arrivals(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        for arrival in arrivals:
            if "refusal" in arrival:
                raise load_error(arrival["refusal"])
            if "id" in arrival:
                loss = arrival["loss"] and Loss(**arrival["loss"])
                self._session.answer(arrival["id"], arrival["value"], workflow.time(), loss)
            else:
                self._session.post(arrival["value"])

    def _stop_if_cancelled(self) -> None:
        if self._is_cancelled:
            raise _Cancelled

    def _error_of(self, halt: Halt) -> Json | None:
        if halt.failure is None:
            return None
        described = self._step and self._step.errors.get(halt.failure.executor_id or "")
        return described or dump_error(halt.failure.error)

    async def play(self, turns: list[Turn]) -> None:
        outcomes, self._carried_outcomes = self._carried_outcomes, {}
        for turn in turns:
            if turn.executor_id in outcomes:
                self._wire.load_outcome(outcomes[turn.executor_id], turn)
        finished = {key: outcome.get("read", []) for key, outcome in outcomes.items()}
        step = self._step = Superstep(self._session, turns, self._plan, self._journal, finished)
        # Between supersteps nothing runs, so continuing costs least. Within one it waits for the slowest turn.
        if turns and not self._is_oversized and self._history_exceeds(1, _SOFT_HISTORY_BYTES):
            await self._continue_as_new(step, may_put_off=True)
        while not await step.play(self._is_history_full, lambda: self._is_cancelled):
            await self._continue_as_new(step, may_put_off=False)
        self._stop_if_cancelled()
        step.fail_stale_reader()

    def _is_history_full(self) -> bool:
        return self._history_exceeds(_FULL_HISTORY_FACTOR, _FULL_HISTORY_BYTES)

    def _history_exceeds(self, factor: int, size: int) -> bool:
        info = workflow.info()
        events: int = factor * self._plan["continue_after"]
        return info.get_current_history_length() >= events or info.get_current_history_size() >= size

    async def _continue_as_new(self, step: Superstep, *, may_put_off: bool) -> None:
        self._journal.deliver()
        await workflow.wait_condition(lambda: self._journal.is_delivered() or self._is_cancelled)
        self._stop_if_cancelled()
        session, wire = self._session, self._wire
        # The turns go back into the inboxes, and the next execution hands them out again.
        session.inboxes, session.turns = {turn.executor_id: turn.inbox for turn in step.turns}, []
        dumped = wire.dump_session(session) | {"step": session.step - 1}
        session.inboxes, session.turns = {}, step.turns
        ended = [turn for turn in step.turns if turn.executor_id in step.finished]
        carried = pack(
            {
                "plan": self._plan,
                "session": dumped,
                "outcomes": {
                    t.executor_id: wire.dump_outcome(t) | {"read": step.finished[t.executor_id]} for t in ended
                },
                "requests": [wire.dump_request(request) for request in self._unanswered().values()],
                "arrivals": self._arrivals,
                "caller": self._caller,
                "causes": self._causes,
                "trace": self._journal.header["trace"],
                "began_in": self._began_in,
            }
        )
        if may_put_off and size_of(carried) > MAX_PAYLOAD:
            self._is_oversized = True
            return
        what = (
            f"The history is full at the turn of {step.unstarted[0].executor_id!r}, and the session cannot move to a "
            "new one: with its state, saved fields and queued messages compressed, it"
        )
        refuse_if_large(size_of(carried), what)
        workflow.continue_as_new(carried)

    def after_commit(self, turns: list[Turn]) -> None:
        self._step = None

    def between_steps(self) -> None:
        self._take_arrivals()

    def log(self, mishap: Mishap) -> None:
        self._journal.log(mishap)

    def _unanswered(self) -> dict[str, Request]:
        """A client sees a request when its turn ends, which may be long before its superstep does."""
        requests = dict(self._session.requests)
        for turn in self._step.turns if self._step is not None else ():
            if turn.extras is not None:
                for request_id in turn.extras.withdrawn:
                    requests.pop(request_id, None)
                requests |= {request.id: request for request in turn.extras.requests}
        for arrival in self._arrivals:
            requests.pop(arrival.get("id", ""), None)
        return requests

    @workflow.update(name=ANSWER)
    def answer(self, packed: RawValue) -> None:
        """With no answers, it resumes a run that a handler has halted."""
        given, shelf = unpack(packed)
        self._arrivals += _sealed(given["answers"], shelf)
        self._is_called, self._caller = True, given["caller"]

    @answer.validator
    def _check_answer(self, packed: RawValue) -> None:
        """The server runs a session's updates one by one, so of two answers to a request exactly one passes."""
        answers, pending = unpack(packed)[0]["answers"], self._unanswered()
        if self._is_over or self._is_cancelled:
            raise ApplicationError("The session has ended.")
        if not answers and (self._is_called or self._began_in or not self._session.has_work):
            raise ApplicationError("The session has no halted run to resume.")
        for answer in answers:
            if answer["id"] not in pending or pending[answer["id"]].step != answer["step"]:
                raise ApplicationError(f"The request {answer['id']!r} has been answered already.")

    @workflow.query(name=BORROW)
    def borrow(self, digest: str, offset: int) -> bytes:
        if self._step is None or digest not in self._step.shelf.values:
            raise ApplicationError("The superstep of that turn is over.")
        return self._step.shelf.values[digest][offset : offset + LOAN_CHUNK]

    @workflow.query(name=PING)
    def ping(self) -> None:
        """Only a worker can answer a query."""


def _sealed(arrivals: list[Json], shelf: Shelf) -> list[Json]:
    return [{**arrival, "value": shelf.decode(arrival.get("value"))} for arrival in arrivals]
