"""One run of a session, from taking its arrivals to its halt. It is the host of the superstep loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from time import perf_counter, time
from typing import TYPE_CHECKING

from twinflow._core.call import Call
from twinflow._core.events import EventSink
from twinflow._core.fields import Fields
from twinflow._core.findings import Failure, Halt, Loss, Mishap
from twinflow._core.messages import Origin, Request
from twinflow._core.observer import RunObserver
from twinflow._core.stage import Stage
from twinflow._core.stand_ins import FINDERS, RUNNING
from twinflow._core.supersteps import run_until_halt
from twinflow._core.turn import Turn
from twinflow._core.usage import PAYER, Counts, Payer, Tally, add
from twinflow._local.admission import Plan
from twinflow._local.arrivals import Answer, Arrival, Command, Input, describe_wrong_input
from twinflow._local.feed import Feed
from twinflow._local.ids import new_uuid
from twinflow._local.live import Actors, LiveSession
from twinflow._local.pacing import AMONG_SIBLINGS, REST_EVERY, THIS_THREAD
from twinflow._local.scheduler import SCHEDULER

if TYPE_CHECKING:
    from twinflow._core.wire import Codec


class Invocation(Stage):
    """A run that leaves nothing to come back to if it fails or is cut short. `Resumable` adds that.

    `parent` is the call that it is nested in, if it is a sub-workflow's.
    """

    actors: Actors
    checkpoint_id: str | None = None
    run_observer: RunObserver | None = None
    on_request: Callable[[Invocation, str], None] | None = None
    halt = Halt("cancelled")
    _own_key = ""
    _caller: Payer | None = None
    """While it runs within a turn of some other run, which then has its tokens too."""
    _deferred: Sequence[Arrival] = ()
    """What waits until the unfinished work is done."""

    def __init__(
        self,
        live: LiveSession,
        command: Command,
        events: EventSink,
        feed: Feed | None = None,
        parent: Call | None = None,
    ) -> None:
        session = self.session = live.session
        self.live = live
        self.graph = session.graph
        self.session_id = session.id
        self.state = session.state
        self.pending: dict[str, Request] = session.requests
        self.actors = live.actors
        self.initialized = live.initialized
        self.command = command
        self.events = events
        self.feed = feed
        self.parent = parent
        self.streaming = feed is not None
        self.run_arguments = session.arguments if parent is None else parent.stage.run_arguments
        self.usage: Tally = {}
        self._late = command.late
        self._until_rest = REST_EVERY
        self._scheduler = SCHEDULER.get()
        self._pacer = THIS_THREAD.pacer

    async def execute(self, plan: Plan) -> Halt:
        """A failure comes back as a value, and only cancellation is raised."""
        live = self.live
        if live.has_run:
            live.actors.follow_patterns()
        live.has_run, self.actors.on_found = True, self._on_found
        token = FINDERS.set(finders := (self.actors.find, *FINDERS.get()))
        self.run_key = id(self)
        RUNNING[self.run_key] = self.actors, finders
        if self.parent is None:
            self._caller = PAYER.get()
            self._pacer.run_started()
        try:
            if not self.command.only_takes:
                self._observe(plan.arrivals)
            self.events.run_started()
            try:
                if self.feed is not None and (pause := self.feed.before_step()) is not None:
                    await pause
                if not live.has_actors:
                    await live.make_actors()
                halt = await self._run(plan)
                if halt.failure is not None:
                    halt.failure = self.failure or halt.failure
            except Exception as error:
                halt = Halt("failed", failure=Failure(error))
            self.halt = await self._conclude(halt) if self.is_resumable else halt
        finally:
            self._pacer.run_halted()
            if self.is_resumable:
                self._note_ending()
            self.actors.on_found = self._caller = None
            del RUNNING[self.run_key]
            with suppress(ValueError):  # Its event loop is gone, and some other task is closing it.
                FINDERS.reset(token)
            if self.run_observer is not None:
                self.run_observer.halted(self.halt, self.checkpoint_id)
        return self.halt

    @property
    def was_cut_short(self) -> bool:
        return self.halt is Invocation.halt

    @property
    def is_left_to_sweep(self) -> bool:
        """Nobody will repeat a sweep's call, so what it leaves is for the next sweep."""
        return self.command.is_sweep and self.was_cut_short

    @property
    def has_succeeded(self) -> bool:
        return not self.was_cut_short and self.halt.failure is None

    def _on_found(self, path: tuple[str, ...], fields: Fields) -> None:
        """Some code has got hold of the session's executor through the builder's instance."""

    async def _run(self, plan: Plan) -> Halt:
        self._take(plan.arrivals)
        return await run_until_halt(self.session, self)

    async def _conclude(self, halt: Halt) -> Halt:
        return halt

    def _note_ending(self) -> None: ...

    def _observe(self, arrivals: Sequence[Arrival]) -> None:
        live = self.live
        if live.observer is None:
            live.observer = live.engine.telemetry.open_session(self.graph, self.session_id, self.parent is not None)
        if live.observer is not None:
            causes: list[Origin] = list(self.session.origins_in_flight()) if live.needs_restore else []
            for arrival in arrivals:
                request = self.pending.get(arrival.request_id) if isinstance(arrival, Answer) else None
                if request is not None and request.origin is not None:
                    causes.append(request.origin)
            self.run_observer = live.observer.run_started(self.session, causes)
            self.observer = self.run_observer.steps

    def _take(self, arrivals: Sequence[Arrival]) -> None:
        """Queue the arrivals: all of them, or none."""
        session = self.session
        if self._check_inputs(arrivals) and (self.command.arguments or session.arguments or session.missing_arguments):
            session.arguments.clear()
            session.arguments.update(self.command.arguments or {})
            session.missing_arguments, session.arguments_id = (), new_uuid()
        for arrival in arrivals:
            if not isinstance(arrival, Input) and arrival.request_id not in self.pending:
                raise ValueError(f"No request with the id {arrival.request_id!r} is pending. Answer each one once.")
            if self.graph.allows_changes and isinstance(arrival, Answer):
                self._refuse_if_unhandled(self.pending[arrival.request_id])
        for arrival in arrivals:
            if isinstance(arrival, Input):
                arrival.is_taken = True
                session.post(arrival.value)
                continue
            request = self.pending[arrival.request_id]
            asker = self.actors[request.executor_id]
            if not isinstance(arrival, Answer):
                session.withdraw(request.id, tell_asker=asker.takes_withdrawals)
            elif asker.accepts_answer(request, arrival.value):
                session.answer(request.id, arrival.value, time())
            else:
                loss = Loss(request.executor_id, type(arrival.value).__name__, "no_response_handler")
                session.answer(request.id, arrival.value, time(), loss)

    def _refuse_if_unhandled(self, request: Request) -> None:
        if not self.actors[request.executor_id].expects_answer(request):
            from twinflow.checkpoints import ChangedGraphError

            raise ChangedGraphError(
                f"In this graph, {request.executor_id!r} has no handler for the answer to {request.id!r}, so the "
                "request stays pending. Add the handler, or cancel the request."
            )

    def _check_inputs(self, arrivals: Sequence[Arrival]) -> bool:
        """Raises if the start executor cannot take one. Returns whether there are any."""
        has_input = False
        for arrival in arrivals:
            if isinstance(arrival, Input):
                has_input, start = True, self.actors[self.graph.start]
                if not start.accepts(arrival.value):
                    raise RuntimeError(describe_wrong_input(self.graph.start, start, arrival.value))
        return has_input

    async def _take_late(self) -> None:
        # With nothing else to do, what has arrived starts a run of its own, however early it came.
        if self._late and self.session.has_work and not self.graph.nodes[self.graph.start].waits_for_rest:
            arrivals = list(self._late)
            self._late.clear()
            await self._take_between_steps(arrivals)

    async def _take_between_steps(self, arrivals: Sequence[Arrival]) -> None:
        self._take(arrivals)

    def play(self, turns: list[Turn]) -> Awaitable[None]:
        return self._scheduler(turns, self)

    def after_commit(self, turns: list[Turn]) -> Awaitable[None] | None:
        return None

    def between_steps(self) -> Awaitable[None] | None:
        rests = self._count_to_rest() if AMONG_SIBLINGS.get() else perf_counter() > self._pacer.deadline
        if rests or self._late or self._deferred:
            return self._pause(rests=rests)
        if self.feed is None or not (self.session.held or self.session.inboxes):
            return None
        return self.feed.before_step()

    def _count_to_rest(self) -> bool:
        self._until_rest -= 1
        return self._until_rest % REST_EVERY == 0

    async def _pause(self, *, rests: bool) -> None:
        if rests:
            await self._pacer.rest()
        if self.feed is not None and self.session.has_work and (pause := self.feed.before_step()) is not None:
            await pause
        await self._take_late()

    def between_messages(self) -> Awaitable[None] | None:
        if self._count_to_rest() if AMONG_SIBLINGS.get() else perf_counter() > self._pacer.deadline:
            return self._pacer.rest()
        return None if self.feed is None else self.feed.wait_if_full()

    def backpressure(self) -> Awaitable[None] | None:
        if self.feed is not None:
            return self.feed.backpressure()
        return None if self.parent is None else self.parent.stage.backpressure()

    def before_request(self, turn: Turn, request: Request) -> None:
        if self.feed is not None:
            self.feed.has_news = True
        if self.on_request is not None:
            self.on_request(self, request.id)

    def as_failure(self, error: BaseException) -> Exception | None:
        task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
        if task is None or task.cancelling():
            return None
        failure = RuntimeError("Something that the handler awaited was cancelled, though the run was not.")
        failure.__cause__ = error
        return failure

    def log(self, mishap: Mishap) -> None:
        if self.feed is not None:
            self.feed.has_news = True
        if self.parent is None:
            self.live.engine.telemetry.warn(self.graph, self.session_id, mishap)
        elif isinstance(mishap, Loss):
            self.parent.turn.more().losses.append(mishap.inside(self.parent.turn.executor_id))

    def work_key(self) -> str:
        if self.parent is not None:
            return f"{self.parent.stage.work_key()}/{self.parent.turn.executor_id}"
        if self.session.unfinished is not None:
            return self.session.unfinished.key
        # A .NET run's id is its caller's to choose, and may be used again.
        self._own_key = self._own_key or new_uuid()
        return self._own_key

    def task_among_runs(self) -> object:
        with suppress(RuntimeError):  # It is a thread.
            return asyncio.current_task() if len(RUNNING) > len(FINDERS.get()) else None
        return None

    def spend(self, turn: Turn, executor_id: str, model: str, counts: Counts) -> bool:
        for tally in self.usage, self.session.usage:
            add(tally, (executor_id, model), counts)
        if self.parent is not None:
            is_measured = self.parent.charge(model, counts, executor_id)
        else:
            is_measured = self._caller is not None and self._caller.spend(model, counts, executor_id)
        if self.run_observer is None:
            return is_measured
        return self.run_observer.spent(executor_id, model, counts, is_measured=is_measured)

    def hint(self, call: Call, event: str, detail: str) -> None:
        self.live.engine.telemetry.hint(call, event, detail)

    @property
    def codec(self) -> Codec:
        return self.live.engine.codec if self.parent is None else self.parent.stage.codec

    @property
    def open_codec(self) -> Codec:
        return self.live.engine.open_codec if self.parent is None else self.parent.stage.open_codec

    def askers(self) -> dict[str, str]:
        return self.session.askers()

    def new_id(self) -> str:
        return new_uuid()

    def now(self) -> float:
        return time()
