"""A run that can fail or be cut short, and be taken up again where it stopped."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, Any

from twinflow._core.call import Call
from twinflow._core.events import EventSink
from twinflow._core.findings import Failure, Halt, Notice
from twinflow._core.messages import Request
from twinflow._core.recovery import can_reopen, forget_seen, has_effects, owed_by, reopen, set_back, steps_run_for
from twinflow._core.session_wire import SessionWire
from twinflow._core.supersteps import run_until_halt
from twinflow._core.turn import NOTE, Turn
from twinflow._core.unfinished import Receipt, Setback, Unfinished
from twinflow._local import upkeep
from twinflow._local.admission import Plan, given_values, note_as_left, receipt_for, work_of
from twinflow._local.arrivals import Arrival, Command, Input, Withdrawal
from twinflow._local.feed import Feed
from twinflow._local.ids import new_hex_id
from twinflow._local.invocation import Invocation
from twinflow._local.live import LiveSession
from twinflow._local.pacing import pause_for
from twinflow._local.undoing import UndoingInvocation

if TYPE_CHECKING:
    from twinflow._local.recorder import Recorder

_EARLIER_WORK_FAILED = (
    "This is an earlier call's unfinished work, which comes first, so what this call brought was not taken. Mend the "
    "cause and repeat the call, or end the session. A new message drops work that came from a message."
)


class Resumable(UndoingInvocation):
    """With a `recorder`, what finishes is written to the store too."""

    has_begun = False
    """Whether it has done anything to the session."""

    def __init__(
        self,
        live: LiveSession,
        command: Command,
        events: EventSink,
        feed: Feed | None = None,
        parent: Call | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        super().__init__(live, command, events, feed, parent)
        self.recorder: Recorder | None = recorder
        self.is_saved = recorder is not None if parent is None else parent.stage.is_saved
        self.settled: list[str] = []
        """The ids of the requests that it has answered or cancelled."""
        if parent is not None:
            self.path, self.recorder = (*parent.stage.path, parent.turn.executor_id), parent.stage.recorder
        self.checkpoint_id = None if recorder is None else recorder.latest_id
        self._asking: set[Turn] = set()
        self._saving_step = asyncio.Lock()
        self._turns_left = 0
        self._only_withdraws = self._is_reopening = False

    async def _run(self, plan: Plan) -> Halt:
        unfinished = self.session.unfinished
        may_set_aside = unfinished is not None and unfinished.setback is not None and not plan.is_repeat
        if self.command.only_takes:
            return await self._only_take(plan)
        await self._prepare(plan)
        self._deferred = plan.arrivals
        self._only_withdraws = bool(plan.arrivals) and all(type(each) is Withdrawal for each in plan.arrivals)
        halt = await self._go_on()
        if halt.failure is not None and self._deferred and may_set_aside and await self._set_aside(halt.failure):
            halt = await self._go_on()
        if halt.failure is not None and self._deferred:
            with suppress(AttributeError):  # A frozen exception.
                (self.failure or halt.failure).error.add_note(_EARLIER_WORK_FAILED)
        if self._only_withdraws and halt.outcome == "completed":
            halt.outcome = "cancelled"  # The last request was withdrawn, and nothing came of it.
        return halt

    async def _only_take(self, plan: Plan) -> Halt:
        """It ends as a run that is cut short, and so leaves the work to the next call."""
        if self.live.needs_restore:
            await upkeep.restore(self)
        if plan.arrivals:
            await self._take_between_steps(plan.arrivals)
        if self.command.gives_back:
            unfinished = self.session.unfinished = self.session.unfinished or Unfinished(new_hex_id())
            self.has_begun, unfinished.owed[:0] = True, self.command.gives_back
        return Invocation.halt

    async def _prepare(self, plan: Plan) -> None:
        session = self.session
        self._check_inputs(plan.arrivals)
        if self.live.needs_restore:
            for notice in await upkeep.restore(self):
                self._warn(notice)
        for request_id in plan.reopens:
            if names := steps_run_for(session, request_id):
                self._warn(Notice.of_left_steps(f"The answer to {request_id!r} that this one replaces", names))
            reopen(session, request_id)
        if plan.drops_work:
            if names := steps_run_for(session):
                self._warn(Notice.of_left_steps("The unfinished message that this one replaces", names))
            await self._drop_work()
        if session.unfinished is not None:
            self.has_begun, session.unfinished.setback = True, None
            if self.parent is None and not plan.drops_work:
                self._report("resume", None, f"Work that was left unfinished goes on from superstep {session.step}.")
        for request in plan.overdue:
            fate = "takes its default" if request.default else "is cancelled"
            self._report("deadline", request.executor_id, f"Request {request.id!r} is past its deadline, and {fate}.")
        if self.command.arguments:
            session.arguments |= self.command.arguments
            session.missing_arguments = tuple(k for k in session.missing_arguments if k not in session.arguments)
        if plan.retells:
            self.retell({each.request_id for each in plan.arrivals if not isinstance(each, Input)})

    async def _go_on(self) -> Halt:
        """What was cut short is finished before anything new is taken."""
        session = self.session
        if self._deferred and (session.unfinished is None or not session.has_work):
            await self._take_deferred()
        elif session.has_work:
            self.has_begun, session.unfinished = True, session.unfinished or Unfinished(new_hex_id())
            await upkeep.judge_again(self)
            await self._record_session()
        self._is_reopening = bool(session.turns)
        return await run_until_halt(session, self)

    def retell(self, being_settled: set[str]) -> None:
        """Give the caller what it has not had. After a checkpoint's id, that includes every pending request."""
        session = self.session
        requests, told = session.open_requests(), set(being_settled)
        for item in owed_by(session, call=None if self.parent is None else self.parent.number + 1):
            if item.designation is not None:
                item.event = self.events.output(item.executor_id, item.value, item.designation)
            elif item.request_id in requests and item.request_id not in told:
                told.add(item.request_id)
                item.event = self.events.requested(requests[item.request_id])
            elif item.request_id is None:
                self._warn(
                    Notice(f"An output of {item.executor_id!r} could not be saved, so it was lost in a restart.")
                )
        for request in requests.values() if self.command.checkpoint is not None or self.command.shows_requests else ():
            if request.id not in told:
                self.events.requested(request)

    async def _drop_work(self) -> None:
        askers = {request.executor_id for request in self.session.open_requests().values()}
        upkeep.drop(self.live)
        if self.session.unfinished is not None:
            self.session.unfinished.key, self.session.unfinished.has_steps = new_hex_id(), False
        if self.is_saved:
            # Those who have forgotten a request must be saved now, since the run may fail before any checkpoint.
            await upkeep.call_save_hooks(self, self.graph.nodes.keys() - askers, nested_too=True)

    async def _set_aside(self, failure: Failure) -> bool:
        """Keep work that has failed twice from blocking other callers, if nothing has come of it."""
        session, unfinished = self.session, self.session.unfinished
        assert unfinished is not None
        set_back(session)
        setback = unfinished.setback = Setback.of(self.failure or failure)
        if has_effects(session):
            return False
        # A request with a deadline would take its default, although it was answered in time.
        answers = (key for key, each in unfinished.answers.items() if each.request and each.request.deadline is None)
        if request_id := next((key for key in answers if can_reopen(session, key)), None):
            reopen(session, request_id)
            self._warn(Notice(f"The answer to {request_id!r} failed again ({setback.error}), so it is pending again."))
        elif unfinished.message is not None and not unfinished.has_steps:
            await self._drop_work()
            self._warn(Notice(f"An earlier message failed again ({setback.error}), so its work was dropped."))
        else:
            return False
        self.failure = None
        return True

    def _warn(self, notice: Notice) -> None:
        run: Any = self
        while isinstance(run, Invocation) and run.parent is not None:
            run = run.parent.stage
        run.events.warning(notice)

    async def _take_deferred(self) -> None:
        arrivals, self._deferred = self._deferred, ()
        await self._take_between_steps(arrivals)

    async def _take_late(self) -> None:
        if not self._deferred:
            await super()._take_late()
        elif not self.session.has_work or self.session.halt_requested:
            await self._take_deferred()

    async def _take_between_steps(self, arrivals: Sequence[Arrival]) -> None:
        session, recorder, had_work = self.session, self.recorder, self.session.has_work
        answers = [each for each in arrivals if not isinstance(each, Input)]
        settled = [self.pending[each.request_id] for each in answers if each.request_id in self.pending]
        if not had_work:
            session.losses = []
        self._take(arrivals)
        unfinished = session.unfinished = session.unfinished or Unfinished(new_hex_id())
        self.has_begun, unfinished.message = True, None
        unfinished.calls += self.parent is not None
        self.settled += [request.id for request in settled]
        for arrival, request in zip(answers, settled, strict=True):
            receipt = unfinished.answers[request.id] = self._receipt_for(given_values(arrival))
            receipt.request, receipt.step = request, session.step
        if not (answers or had_work):
            unfinished.message = self._receipt_for([each.value for each in arrivals if isinstance(each, Input)])
        if recorder is None or self.parent is not None:
            await self._record_session()
            return
        recorder.has_unsaved_arrivals = bool(settled) or self.live.engine.saves_input
        await (self._checkpoint((), settled) if recorder.has_unsaved_arrivals else self._record_session())

    def _receipt_for(self, values: list[Any]) -> Receipt:
        if self.parent is not None:
            return Receipt(None)  # A parent gives each message once.
        return receipt_for(self.live.engine, values, is_saved=self.is_saved)

    def play(self, turns: list[Turn]) -> Awaitable[None]:
        if self._is_reopening:
            turns, self._is_reopening = [turn for turn in turns if not turn.is_finished], False
        self._turns_left = len(turns)
        return super().play(turns)

    def _note_finished(self, turn: Turn) -> Awaitable[None] | None:
        self._turns_left -= 1
        self._asking.discard(turn)
        if self.recorder is None:
            if self.feed is not None and not self._asking:
                self.feed.publish()
        elif self._turns_left and self._reached:
            return pause_for(self._record_step(self.recorder))
        elif self._turns_left and not self.actors[turn.executor_id].only_listened(turn):
            # The last turn is saved with its superstep.
            self.recorder.note(self.path, self._wire.dump_finished_turn(self.session, turn))
            return pause_for(self.recorder.flush())
        return None

    def note_step(self) -> None:
        if self.parent is not None:
            self.parent.stage.note_step()
        elif self.session.unfinished is not None:
            self.session.unfinished.has_steps = True

    async def record_step(self, turn: Turn, *keys: str) -> None:
        if self.recorder is not None and turn in self._playing and turn.steps is not None:
            limit = self.live.engine.checkpointed_steps if self.parent is None and not keys[0].endswith(NOTE) else 0
            is_early = len(turn.steps) <= 2 * limit and sum(not key.endswith(NOTE) for key in turn.steps) <= limit
            if is_early or self._saving_step.locked():
                async with self._saving_step:
                    await self._checkpoint([turn])
                return
            self.recorder.note(self.path, {"turn": turn.executor_id, "steps": {key: turn.steps[key] for key in keys}})
            await self.recorder.flush()

    def before_request(self, turn: Turn, request: Request) -> None:
        super().before_request(turn, request)
        # A reader may leave at a request and answer it, so the request is shown only once it is sure to last.
        if self.feed is not None:
            self._asking.add(turn)
            self.feed.withhold()

    def after_commit(self, turns: list[Turn]) -> Awaitable[None] | None:
        if self._only_withdraws:
            self._only_withdraws = all(map(_only_withdrew, turns))
        for turn in turns if self.session.children else ():
            if turn.executor_id in self.session.children:
                self.session.children[turn.executor_id].unfinished = None
        if self.command.on_rest is not None and not self._deferred and self._may_be_left():
            self.command.on_rest(self.session)
        if self.recorder is None:
            return None
        return self._checkpoint(turns) if self.parent is None else pause_for(self._record_step(self.recorder))

    def _may_be_left(self) -> bool:
        """Whether a caller may take its call for done: at a request too, or if what is left goes nowhere."""
        session = self.session
        if session.halt_requested or not session.has_work:
            return True
        is_due = session.inboxes or any(route.targets for message in session.held for route in message.routes)
        has_asked = any(request.step > session.last_input_step for request in session.requests.values())
        return self.feed is not None and (has_asked or not is_due)

    async def _record_step(self, recorder: Recorder) -> None:
        await self._record_session()
        await recorder.flush()

    async def _record_session(self) -> None:
        """Put the whole session in the journal. A sub-workflow's is written with the next entry that needs it."""
        if self.recorder is None:
            return
        if self.parent is not None:
            self.recorder.note(self.path, {"session": self._wire.dump_session(self.session)})
        else:
            self._forget_read()
            self.recorder.note_session()
            await self.recorder.flush()

    async def _checkpoint(self, turns: Sequence[Turn], settled: Sequence[Request] = ()) -> None:
        assert self.recorder is not None
        session, started = self.session, perf_counter()
        await upkeep.call_save_hooks(self, {turn.executor_id for turn in turns})
        self._forget_read()
        is_last = not (session.has_work or self._deferred or self._late is not None or self._has_unread())
        status = session.status()
        is_last = is_last and not (status == "stalled" and self.graph.strict)
        self.checkpoint_id = await self.recorder.checkpoint(settled, last=status if is_last else None)
        if self.run_observer is not None:
            self.run_observer.checkpoint_saved(self.checkpoint_id, perf_counter() - started)
        if self.feed is not None:
            self.feed.has_news = True
            self.feed.publish()

    async def _conclude(self, halt: Halt) -> Halt:
        """The session is let go of only once its caller is sure to have its outputs and requests."""
        if self.command.only_takes:
            return halt
        if self.feed is not None:
            self.feed.publish()
            # Reading an event wakes nobody, and a reader that answers a request at once must find the session free.
            pause = 0.001
            while self.feed.pace != "ahead" and self._has_unread():
                wanted, pause = self.feed.wanted, min(2 * pause, 0.25)
                timer = asyncio.get_running_loop().call_later(pause, wanted.wake)
                await wanted.wait()
                timer.cancel()
            if self.command.retells_whole and halt.failure is None and self._has_unread():
                return Invocation.halt  # It has made way for another call, which may be a repetition.
        recorder = self.recorder
        if self.parent is None and recorder is not None and halt.failure is None and not recorder.is_released:
            try:
                await recorder.finish(self.session.status())
            except Exception as error:
                return Halt("failed", failure=Failure(error))
            self.checkpoint_id = recorder.latest_id
        return halt

    def _note_ending(self) -> None:
        session, halt, feed = self.session, self.halt, self.feed
        if self.command.only_takes:
            return
        is_handed_over = self.has_succeeded or (not self.was_cut_short and feed is not None and feed.pace == "ahead")
        if self.command.told is not None and is_handed_over:
            self.command.told += (item for item in owed_by(session) if item.designation is not None)
        if self.has_succeeded:
            if self.parent is None:
                session.unfinished = None
        elif session.unfinished is not None and self.has_begun:
            set_back(session)
            note_as_left(session.unfinished)
            session.unfinished.setback = None if halt.failure is None else Setback.of(halt.failure)
            if feed is None:
                if self.parent is None and halt.outcome not in self.command.unseen_after:
                    forget_seen(session, unseen=())
            elif feed.pace == "ahead" and not self.was_cut_short:
                forget_seen(session, unseen=())
            elif not feed.is_awaited:
                self._forget_read(has_ended=True)
                if self.was_cut_short and not session.has_work and not session.unfinished.owed:
                    session.unfinished = None  # The reader left with all that there was.
        if feed is not None:
            feed.left_work = work_of(session) if self.was_cut_short else None
            feed.publish()

    def _forget_read(self, *, has_ended: bool = False) -> None:
        if self.feed is None or self.feed.is_awaited or (self.command.retells_whole and not has_ended):
            return
        if owed := list(owed_by(self.session)):
            unseen = self.feed.unseen()
            if self.command.retells_whole and (self._has_unread() or not any(item.request_id for item in owed)):
                unseen.update(id(item.event) for item in owed if item.designation is not None)
            forget_seen(self.session, unseen)

    def _has_unread(self) -> bool:
        if self.feed is None or self.feed.is_awaited:
            return False
        if self.command.retells_whole:
            return not self.feed.unseen().isdisjoint(id(item.event) for item in owed_by(self.session))
        self._forget_read()
        return any(owed_by(self.session))

    @property
    def _wire(self) -> SessionWire:
        return SessionWire(self.graph, self.codec, self.open_codec)


def _only_withdrew(turn: Turn) -> bool:
    return all(m.withdraws for m in turn.inbox) and not turn.sends and not (turn.extras and turn.extras.owed)
