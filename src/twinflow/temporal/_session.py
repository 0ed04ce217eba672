"""A session as a Temporal workflow. It is the same for every graph, and runs no user code."""

import asyncio
from contextlib import suppress
from typing import cast

from attrs import asdict
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from twinflow._core.events import EventSink
from twinflow._core.findings import Failure, Halt, Loss, Mishap
from twinflow._core.messages import Request
from twinflow._core.observer import Recovery, StepObserver
from twinflow._core.recovery import set_back
from twinflow._core.session import Session, origin_of
from twinflow._core.session_wire import SessionWire
from twinflow._core.supersteps import run_until_halt
from twinflow._core.turn import Turn, left_in
from twinflow._core.unfinished import Setback
from twinflow._core.usage import dump_tally
from twinflow._core.wire import Json, dump_error, load_error
from twinflow.temporal._dispatch import Superstep
from twinflow.temporal._payloads import LOAN_CHUNK, MAX_PAYLOAD, Blobs, pack, refuse_if_large, size_of, unpack
from twinflow.temporal._protocol import (
    ANSWER,
    BEGIN,
    BORROW,
    BUSY,
    DIFFERENT_GRAPH,
    NOT_PENDING,
    PING,
    SESSION,
    dump_halt,
    load_graph,
)
from twinflow.temporal._reporter import Reporter, start_short_activity
from twinflow.temporal._work import (
    Work,
    arrival_at_deadline,
    can_replace,
    drop_failed_work,
    is_repeat,
    note_answer,
    replace,
)

_SOFT_HISTORY_BYTES, _FULL_HISTORY_BYTES = 4_000_000, 20_000_000
_FULL_HISTORY_FACTOR = 5
_CANCELLED_REPORT_WAIT = 5.0
_SHORTEST_TIMER, _LONGEST_TIMER = 0.001, 365 * 86_400.0


_CANCELLED = Halt("cancelled")


class _Cancelled(BaseException):
    """Leaves the superstep loop, which turns an `Exception` into a failure."""


@workflow.defn(name=SESSION)
class SessionWorkflow:
    """The host of the superstep loop. Its argument comes from a client, or from the execution that it continues.

    Histories of every release are replayed against it, so it starts no timer or activity that they would lack, and
    reads with `get` what their documents do not have.
    """

    checkpoint_id: str | None = None

    @workflow.init
    def __init__(self, packed: RawValue) -> None:
        given, blobs = unpack(packed)
        self._plan: Json = given["plan"]
        graph = load_graph(self._plan["graph"])
        self._wire = SessionWire(graph, blobs)
        is_new = given["session"] is None
        self._session = (
            Session(graph, workflow.info().workflow_id) if is_new else self._wire.load_session(given["session"])
        )
        self.is_resumable: bool = self._plan.get("is_named", False)
        """A named session lasts from message to message, and outlives a failure."""
        self._session.arguments |= _opened(given.get("arguments", {}), blobs)
        self._work = Work(**given.get("work", {"digest": given.get("digest")}))
        self._work.journals = _opened(self._work.journals, blobs)
        self._arrivals = _sealed(given["arrivals"], blobs)
        self._caller: Json = given["caller"]
        self._began_in: str | None = given["began_in"]
        """The execution in which the run in progress began."""
        self._causes: list[object] = given["causes"]
        self._carried_outcomes: Json = given["outcomes"]
        header = {"signature": self._plan["signature"], "graph_id": graph.id, "streaming": self._plan["streaming"]}
        header |= {"key": workflow.info().first_execution_run_id, "is_named": self.is_resumable}
        self._reporter = Reporter({**header, "trace": given["trace"]}, 0 if is_new else self._session.step + 1)
        self.events: EventSink = self._reporter
        self.observer: StepObserver | None = None
        self._step: Superstep | None = None
        self._is_called = is_new
        self._is_cancelled = self._is_over = self._is_oversized = self._has_failed_work = False
        self._finished: Json = {}
        """`Superstep.finished` of a superstep that failed."""
        self._halts = 0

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
        if halt is _CANCELLED:
            raise asyncio.CancelledError
        if halt.failure is not None:
            # No payload codec covers a failure's message, so it says nothing of the user's data.
            name, culprit = type(halt.failure.error).__name__, halt.failure.executor_id
            raise ApplicationError(f"The run failed with {name}{f' in {culprit!r}' if culprit else ''}.", type=name)
        return halt.outcome

    async def _serve(self) -> Halt:
        while True:
            await self._until_called()
            halt = await self._run()
            self._is_over = halt is _CANCELLED or (halt.outcome != "waiting" and not self.is_resumable)
            if halt.failure is not None and self.is_resumable:
                self._keep_failed_work(halt.failure)
            if not self._has_failed_work:
                self._session.unfinished = None
            ending: Json = {"is_last": self._is_over, "had_run": bool(self._began_in), "causes": self._causes}
            ending |= {"recoveries": self._work.recoveries, "halt": dump_halt(halt, self._error_of(halt))}
            ending["halt"] |= {"was_stopped": halt is _CANCELLED, "usage": self._work.usage}
            ending["halt"] |= {"session_usage": dump_tally(self._session.usage)}
            ending["halt"]["taken"] = list(map(self._wire.dump_request, self._taken()))
            self._reporter.deliver(ending)
            self._began_in, self._step, self._is_called = None, None, False
            self._work.recoveries, self._work.usage = [], []
            self._halts += 1
            if self._is_over:
                await workflow.wait_condition(lambda: self._reporter.is_delivered() or self._is_cancelled)
                # Cancelling must work even if no worker with this graph is left to end the spans.
                with suppress(TimeoutError):
                    await workflow.wait_condition(self._reporter.is_delivered, timeout=_CANCELLED_REPORT_WAIT)
                return halt

    async def _until_called(self) -> None:
        """By a client, or by a request's deadline."""
        while True:
            due = None if self._has_failed_work else self._session.next_deadline()
            with suppress(TimeoutError):
                return await workflow.wait_condition(
                    lambda: self._is_called or self._is_cancelled or bool(self._began_in),
                    timeout=None if due is None else min(max(due - workflow.time(), _SHORTEST_TIMER), _LONGEST_TIMER),
                )
            if not self._is_called and self._session.overdue(workflow.time()):
                self._is_called, self._caller = True, {}
                self._apply_deadlines()

    async def _run(self) -> Halt:
        try:
            if self._began_in is None:
                await self._begin()
                earlier, self._work.place = self._work.place, [self._began_in, self._halts]
                self._work.only_withdraws = bool(self._arrivals) and all("withdraws" in a for a in self._arrivals)
                if self._has_failed_work:
                    self._has_failed_work, step = False, self._session.step
                    self._recovered("resume", None, f"Work that was left unfinished goes on from superstep {step}.")
                    self._reporter.resumed(earlier)
                    if not self._session.has_work:  # Its failed answer has been replaced.
                        self._take_arrivals()
                else:
                    self._take_arrivals()
            else:
                self._observe()
            halt = await run_until_halt(self._session, self)
            return Halt("cancelled") if self._work.only_withdraws and halt.outcome == "completed" else halt
        except _Cancelled:
            return _CANCELLED
        except Exception as error:
            return Halt("failed", failure=Failure(error))

    def _keep_failed_work(self, failure: Failure) -> None:
        session = self._session
        self._has_failed_work = session.has_work
        if self._step is not None:
            self._step.mark_finished()
            self._finished = self._step.finished
        void = [r.id for turn in session.turns if turn.extras and not turn.is_finished for r in turn.extras.requests]
        self._reporter.settled(void)
        self._arrivals = [arrival for arrival in self._arrivals if arrival.get("id") not in void]
        set_back(session)
        if session.unfinished is not None:
            session.unfinished.setback = Setback("", failure.executor_id, failure.answer)

    def _taken(self) -> list[Request]:
        """The requests whose answers a failed run has taken. A client needs them to repeat or replace an answer."""
        receipts = () if self._session.unfinished is None else self._session.unfinished.answers.values()
        return [receipt.request for receipt in receipts if receipt.request is not None]

    def _apply_deadlines(self) -> None:
        taken = {arrival.get("id") for arrival in self._arrivals}
        overdue = [request for request in self._session.overdue(workflow.time()) if request.id not in taken]
        for request in overdue:
            fate = "takes its default" if request.default else "is cancelled"
            detail = f"Request {request.id!r} is past its deadline, and {fate}."
            self._recovered("deadline", request.executor_id, detail)
        self._arrivals += map(arrival_at_deadline, overdue)
        self._reporter.settled([request.id for request in overdue])

    def _recovered(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        self._reporter.recovered(kind, executor_id, detail)
        self._work.note_recovery(kind, executor_id, detail)

    async def _begin(self) -> None:
        self._stop_if_cancelled()
        header, requests = self._reporter.header, self._session.requests
        origins = (requests[arrival["id"]].origin for arrival in self._arrivals if arrival.get("id") in requests)
        self._causes = list(filter(None, origins))
        facts = {"caller": self._caller, "causes": self._causes, "step": self._session.step}
        beginning = start_short_activity(BEGIN, {**header, **facts})
        await workflow.wait_condition(lambda: beginning.done() or self._is_cancelled)
        self._stop_if_cancelled()
        header["trace"] = unpack(beginning.result())[0]["trace"]
        self._began_in = workflow.info().run_id
        self._observe()
        self._reporter.run_started()

    def _observe(self) -> None:
        # A session reports nothing but routes.
        self.observer = None if self._reporter.header["trace"] is None else cast(StepObserver, self._reporter)

    def _take_arrivals(self) -> None:
        arrivals, self._arrivals = self._arrivals, []
        for arrival in arrivals:
            if "refusal" in arrival:
                raise load_error(arrival["refusal"])
            if "id" in arrival:
                self._work.digest = None
                if self.is_resumable:
                    note_answer(self._session, arrival)
            if "withdraws" in arrival:
                asker = self._session.requests[arrival["id"]].executor_id
                self._session.withdraw(arrival["id"], tell_asker=asker in self._plan.get("takes_withdrawals", [asker]))
            elif "id" in arrival:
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
        finished = self._finished | {key: outcome.get("read", []) for key, outcome in outcomes.items()}
        self._finished = {}
        step = self._step = Superstep(self._session, turns, self._plan, self._reporter, finished, self._work)
        # Between supersteps nothing runs, so continuing costs least. Within one it waits for the slowest turn.
        if step.unstarted and not self._is_oversized and self._history_exceeds(1, _SOFT_HISTORY_BYTES):
            await self._continue_as_new(step, may_put_off=True)
        while not await step.play(self._is_history_full, lambda: self._is_cancelled):
            await self._continue_as_new(step, may_put_off=False)
        self._stop_if_cancelled()
        step.fail_stale_reader()
        if self.is_resumable:
            step.mark_finished()

    def _is_history_full(self) -> bool:
        return self._history_exceeds(_FULL_HISTORY_FACTOR, _FULL_HISTORY_BYTES)

    def _history_exceeds(self, factor: int, size: int) -> bool:
        info = workflow.info()
        events: int = factor * self._plan["continue_after"]
        return info.get_current_history_length() >= events or info.get_current_history_size() >= size

    async def _continue_as_new(self, step: Superstep, *, may_put_off: bool) -> None:
        self._reporter.deliver()
        await workflow.wait_condition(lambda: self._reporter.is_delivered() or self._is_cancelled)
        self._stop_if_cancelled()
        session, wire = self._session, self._wire
        # The turns go back into the inboxes, and the next execution hands them out again.
        session.inboxes, session.turns = {turn.executor_id: turn.inbox for turn in step.turns}, []
        left = {origin_of(t.inbox[0]): {t.executor_id: left_in(t)} for t in step.turns if left_in(t)}
        dumped = wire.dump_session(session) | {"step": session.step - 1, "left_steps": session.left_steps | left}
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
                "work": asdict(self._work),
                "caller": self._caller,
                "causes": self._causes,
                "trace": self._reporter.header["trace"],
                "began_in": self._began_in,
            }
        )
        room = self._plan.get("room", MAX_PAYLOAD)
        if may_put_off and size_of(carried) > room:
            self._is_oversized = True
            return
        what = (
            f"The history is full at the turn of {step.unstarted[0].executor_id!r}, and the session cannot move to a "
            "new one: with its state, saved fields and queued messages compressed, it"
        )
        refuse_if_large(size_of(carried), what, room)
        workflow.continue_as_new(carried)

    def after_commit(self, turns: list[Turn]) -> None:
        self._step, self._work.journals = None, {}

    def between_steps(self) -> None:
        if self._session.has_work:  # Otherwise the run halts first, as it does locally, however near a deadline is.
            self._apply_deadlines()
        self._take_arrivals()

    def log(self, mishap: Mishap) -> None:
        self._reporter.log(mishap)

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
    def answer(self, packed: RawValue) -> tuple[str, int]:
        """Takes answers and withdrawals, or a further message. With neither, it resumes a halted or failed run.

        Returns this execution's id, and how many runs have halted in it.
        """
        given, blobs = unpack(packed)
        if "arrivals" in given:
            self._take_message(given, blobs)
        elif given["answers"]:
            answers = _sealed(given["answers"], blobs)
            if self._has_failed_work and not (self._is_called or self._began_in):
                answers = [answer for answer in answers if not is_repeat(self._session, answer)]
                for answer in answers:
                    replace(self._session, self._work, answer["id"])
            self._arrivals += answers
            self._work.digest = None
        self._session.arguments |= _opened(given.get("arguments", {}), blobs)
        self._is_called, self._caller = True, given["caller"]
        return workflow.info().run_id, self._halts

    def _take_message(self, given: Json, blobs: Blobs) -> None:
        session = self._session
        self._plan["streaming"] = self._reporter.header["streaming"] = given["streaming"]
        if self._has_failed_work:
            if given["digest"] == self._work.digest:
                return  # Repeating the call finishes its work.
            self._reporter.settled(drop_failed_work(session))
            self._has_failed_work, self._finished = False, {}
        self._work = Work(None if session.has_work else given["digest"])
        session.arguments, session.losses = {}, []
        self._arrivals += _sealed(given["arrivals"], blobs)

    @answer.validator
    def _check_answer(self, packed: RawValue) -> None:
        """The server runs a session's updates one by one, so of two answers to a request exactly one passes."""
        (given, blobs), pending = unpack(packed), self._unanswered()
        answers, is_running = given["answers"], self._is_called or self._began_in
        if self._is_over or self._is_cancelled:
            raise ApplicationError("The session has ended.", type=NOT_PENDING)
        if "arrivals" in given:
            self._check_message(given, is_running=bool(is_running))
        elif not answers and (is_running or not self._session.has_work):
            raise ApplicationError("The session has no halted or failed run to resume.")
        if answers and self._has_failed_work and not is_running:
            answers = [answer for answer in _sealed(answers, blobs) if not is_repeat(self._session, answer)]
            sub_workflows = self._plan["graph"].get("sub_workflows", ())
            if len(answers) > 1 or not all(can_replace(self._session, a["id"], sub_workflows) for a in answers):
                raise ApplicationError(
                    "Its last run failed. It takes answers again once resume() has got past that, or once the answer "
                    "whose handler failed has been replaced in a call of its own."
                )
            pending = {request.id: request for request in self._taken()}
        for answer in answers:
            request = pending.get(answer["id"])
            if request is None or request.step != answer["step"]:
                raise ApplicationError(f"The request {answer['id']!r} has been answered already.", type=NOT_PENDING)
            if "withdraws" not in answer and request.deadline is not None and request.deadline <= workflow.time():
                raise ApplicationError(f"The request {request.id!r} has passed its deadline.", type=NOT_PENDING)

    def _check_message(self, given: Json, *, is_running: bool) -> None:
        if not self.is_resumable:
            raise ApplicationError("It was started for one message. One that takes more comes from client.session(id).")
        if given["signature"] != self._plan["signature"]:
            raise ApplicationError("It was started with a different graph.", type=DIFFERENT_GRAPH)
        if is_running:
            raise ApplicationError("It is running.", type=BUSY)
        if self._has_failed_work and self._work.digest is None:
            raise ApplicationError(
                "Its last run failed after it took an answer, which a new message would lose. Call resume() or end()."
            )

    @workflow.query(name=BORROW)
    def borrow(self, digest: str, offset: int) -> bytes:
        if self._step is None or digest not in self._step.blobs.values:
            raise ApplicationError("The superstep of that turn is over.")
        return self._step.blobs.values[digest][offset : offset + LOAN_CHUNK]

    @workflow.query(name=PING)
    def ping(self) -> None:
        """Only a worker can answer a query."""


def _sealed(arrivals: list[Json], blobs: Blobs) -> list[Json]:
    return [{**arrival, "value": blobs.decode(arrival.get("value"))} for arrival in arrivals]


def _opened(values: Json, blobs: Blobs) -> dict[str, bytes]:
    return {key: blobs.decode(value) for key, value in values.items()}
