"""One run of a session, from its input to its halt."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from time import perf_counter, time
from typing import TYPE_CHECKING, Any

from twinflow._core.call import Call, hook_call
from twinflow._core.events import EventSink
from twinflow._core.execution import play_turn
from twinflow._core.findings import Failure, Halt, Loss, Mishap
from twinflow._core.messages import Origin
from twinflow._core.observer import RunObserver
from twinflow._core.stage import Stage
from twinflow._core.supersteps import run_until_halt
from twinflow._core.turn import Turn
from twinflow._local.arrivals import Answer, Arrival, Input, describe_wrong_input
from twinflow._local.feed import Feed
from twinflow._local.fields import restore_fields, set_fields_aside, take_seats
from twinflow._local.ids import new_uuid
from twinflow._local.live import LiveSession
from twinflow._local.pacing import THIS_THREAD
from twinflow._local.scheduler import SCHEDULER
from twinflow._local.seats import Tenant

if TYPE_CHECKING:
    from twinflow._core.wire import Codec
    from twinflow._local.checkpointing import Checkpointer


class Run(Stage):
    """`host` is the call that this run is nested in, if it is a sub-workflow's."""

    checkpoint_id: str | None = None
    run_observer: RunObserver | None = None

    def __init__(
        self, live: LiveSession, events: EventSink, feed: Feed | None = None, host: Call | None = None
    ) -> None:
        session = self.session = live.session
        self.live = live
        self.graph = session.graph
        self.session_id = session.id
        self.state = session.state
        self.pending = session.requests
        self.initialized = live.initialized
        self.events = events
        self.feed = feed
        self.host = host
        self._first_step = session.step + 1
        self._seats = live.engine.seats
        self._playing: list[Turn] = []
        self.has_own_fields = False
        if live.is_returning:
            live.tenant, live.is_returning = Tenant.returning(session.id), False
        self.tenant, self.path = live.tenant, ""
        if host is not None and isinstance(host.stage, Run):
            self.tenant, self.path = host.stage.tenant, f"{host.stage.path}/{host.turn.executor_id}"
        self._scheduler = SCHEDULER.get()
        self._pacer = THIS_THREAD.pacer

    async def execute(self, arrivals: Sequence[Arrival] = ()) -> Halt:
        """Raises only if the run cannot start, or is cancelled."""
        live, engine = self.live, self.live.engine
        if live.running is not self:
            while self.host is not None and engine.holder is not None and engine.holder.tenant is self.tenant:
                await engine.released.wait()  # Another host of the same parent is using this sub-workflow.
            if live.running is not None or engine.holder is not None:
                await live.make_way()
            self.claim()
        live.arrivals += arrivals
        if self.host is None:
            self._pacer.run_started()
        live.tenant.is_running = True
        halt = Halt("cancelled")
        try:
            self._observe()
            self.events.run_started()
            try:
                if self.feed is not None and (pause := self.feed.before_step()) is not None:
                    await pause
                await self._begin()
                halt = await run_until_halt(self.session, self)
                if arrivals and self.session.step < self._first_step and halt.outcome == "completed":
                    halt.outcome = "cancelled"  # The last request was withdrawn, and nothing came of it.
                if halt.failure is not None:
                    halt.failure = self.failure or halt.failure
                    self._abandon_work(keep_requests=False)
                if (live.kept_open or self.pending) and engine.seats_with_hooks:
                    await set_fields_aside(self)
            except Exception as error:
                halt = Halt("failed", failure=halt.failure or Failure(error))
                self._abandon_work(keep_requests=False)
        except asyncio.CancelledError:
            halt = Halt("cancelled")
            # Only a stream has shown its caller the requests that it made.
            self._abandon_work(keep_requests=self.streaming)
            if live.kept_open or self.pending:
                await set_fields_aside(self)
            raise
        finally:
            self._pacer.run_halted()
            live.tenant.is_running = False
            if self.feed is not None:
                self.feed.publish()
            self.release()
            if self.run_observer is not None:
                self.run_observer.halted(halt, self.checkpoint_id)
            if not (live.kept_open or self.pending):
                live.close()
            elif halt.failure is not None:
                live.end_observation()
        return halt

    def claim(self) -> None:
        """Take the session and the exclusive executors, which must be free."""
        self.live.running = self
        if self.live.engine.exclusive_executor is not None:
            self.live.engine.holder = self

    def release(self) -> None:
        if self.live.running is self:
            self.live.running = None
        if self.live.engine.holder is self:
            self.live.engine.holder = None
            if self.host is not None:
                self.live.engine.released.wake()

    def _observe(self) -> None:
        live = self.live
        if live.observer is None:
            live.begin_observation(nested=self.host is not None)
        if live.observer is not None:
            self.run_observer = live.observer.run_started(self.session, self._causes())
            self.observer = self.run_observer.steps

    def _causes(self) -> list[Origin]:
        causes = list(self.session.origins_in_flight()) if self.live.was_loaded else []
        for arrival in self.live.arrivals:
            request = self.pending.get(arrival.request_id) if isinstance(arrival, Answer) else None
            if request is not None and request.origin is not None:
                causes.append(request.origin)
        return causes

    async def _begin(self) -> None:
        live, engine = self.live, self.live.engine
        self.actors = live.actors or await live.make_actors()
        if engine.holder is self and engine.seats_with_hooks:
            await take_seats(self)
        if live.was_loaded:
            await restore_fields(self, self.actors)
        self.has_own_fields = True
        if live.checkpointer is not None:
            self.checkpoint_id = live.checkpointer.latest_id
        was_loaded, live.was_loaded = live.was_loaded, False
        await self._take_arrivals()
        if was_loaded and self.host is None:
            for request in self.pending.values():
                self.events.requested(request)

    async def _take_arrivals(self) -> None:
        live, session = self.live, self.session
        arrivals, live.arrivals = live.arrivals, []
        settled = []
        for arrival in arrivals:
            if isinstance(arrival, Input):
                start = self.actors[self.graph.start]
                if not start.accepts(arrival.value):
                    raise RuntimeError(describe_wrong_input(self.graph.start, start, arrival.value))
                session.post(arrival.value)
                continue
            request = self.pending.get(arrival.request_id)
            if request is None:
                raise ValueError(f"No request with the id {arrival.request_id!r} is pending. Answer each one once.")
            settled.append(request)
            asker = self.actors[request.executor_id]
            if isinstance(arrival, Answer):
                loss = None
                if not asker.accepts_answer(request, arrival.value):
                    loss = Loss(request.executor_id, type(arrival.value).__name__, "no_response_handler")
                session.answer(request.id, arrival.value, time(), loss)
            else:
                del session.requests[request.id]
                await self.call_hook(request.executor_id, asker.withdraw, request.id)
        if live.checkpointer is not None and arrivals:
            await live.checkpointer.save_arrivals(self, settled)

    def _abandon_work(self, *, keep_requests: bool) -> None:
        session = self.session
        self.live.arrivals.clear()
        interrupted, self._playing = self._playing, []
        asked = [request for turn in interrupted if turn.extras is not None for request in turn.extras.requests]
        if keep_requests and (self.pending or asked):
            session.salvage(interrupted, self.observer)
            return
        asked += [request for request in self.pending.values() if request.step >= self._first_step]
        if self.host is None:
            # A sub-workflow must not go on waiting for an answer that is dropped here.
            asked += [m.answers for turn in interrupted for m in turn.inbox[turn.handled :] if m.answers is not None]
        for request in {request.id: request for request in asked}.values():
            session.requests.pop(request.id, None)
            self.actors[request.executor_id].forget(request.id)
        session.drop_queued()

    async def call_hook(self, executor_id: str, hook: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        turn = Turn(executor_id, self.session.step, [], [])
        call = hook_call(self, turn)
        result = await hook(*arguments, call)
        call.is_open = False
        if call.sent:
            await call.route(call.sent, call.may_go_nowhere)
        self.session.commit([turn], self.observer)
        return result

    def play(self, turns: list[Turn]) -> Awaitable[None]:
        self._playing = turns
        return self._scheduler(turns, self)

    def begin_turn(self, turn: Turn) -> Coroutine[Any, Any, None]:
        seat = self._seats.get(turn.executor_id)
        return play_turn(turn, self) if seat is None else seat.play(turn, self, self.tenant, self.path)

    def after_commit(self) -> Awaitable[None] | None:
        self._playing = []
        checkpointer = self.live.checkpointer
        return None if checkpointer is None else self._save_step(checkpointer)

    async def _save_step(self, checkpointer: Checkpointer) -> None:
        await checkpointer.save_step(self)
        if self.feed is not None:
            self.feed.publish()

    def between_steps(self) -> Awaitable[None] | None:
        if self.live.arrivals or perf_counter() > self._pacer.deadline:
            return self._pause()
        if self.feed is None or not (self.session.held or self.session.inboxes):
            return None
        return self.feed.before_step()

    async def _pause(self) -> None:
        if perf_counter() > self._pacer.deadline:
            await self._pacer.rest()
        if self.feed is not None and self.session.has_work and (pause := self.feed.before_step()) is not None:
            await pause
        # With nothing else to do, what has arrived starts a run of its own, however early it came.
        if self.live.arrivals and self.session.has_work:
            await self._take_arrivals()

    def between_messages(self) -> Awaitable[None] | None:
        if perf_counter() > self._pacer.deadline:
            return self._pacer.rest()
        return None if self.feed is None else self.feed.backpressure()

    def backpressure(self) -> Awaitable[None] | None:
        if self.feed is not None:
            return self.feed.backpressure()
        return None if self.host is None else self.host.stage.backpressure()

    def before_request(self) -> None:
        # A reader may leave at the request and answer from another process, so it must be stored before it is seen.
        if self.feed is not None and self.live.checkpointer is not None:
            self.feed.withhold()

    def as_failure(self, error: BaseException) -> Exception | None:
        task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
        if task is None or task.cancelling():
            return None
        failure = RuntimeError("Something that the handler awaited was cancelled, though the run was not.")
        failure.__cause__ = error
        return failure

    def log(self, mishap: Mishap) -> None:
        if self.host is None:
            self.live.engine.telemetry.warn(self.graph, self.session_id, mishap)
        elif isinstance(mishap, Loss):
            self.host.turn.more().losses.append(mishap.inside(self.host.turn.executor_id))

    @property
    def codec(self) -> Codec:
        return self.live.engine.codec if self.host is None else self.host.stage.codec

    def new_id(self) -> str:
        return new_uuid()

    def now(self) -> float:
        return time()
