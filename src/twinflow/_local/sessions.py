"""The one owner of a workflow's sessions: it opens them, gives each one runner at a time, and lets them go."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from functools import cached_property
from time import monotonic, time
from typing import TYPE_CHECKING, Any

from twinflow._core.errors import AlreadyAnsweredError, SessionBusyError
from twinflow._core.events import EventSink
from twinflow._core.findings import Failure, Halt
from twinflow._core.recovery import is_blocked, owed_by
from twinflow._local.admission import NothingDue, NotPending, Plan, admit
from twinflow._local.arrivals import Command
from twinflow._local.cache import Cache
from twinflow._local.engine import Engine
from twinflow._local.feed import Feed
from twinflow._local.ids import new_hex_id
from twinflow._local.invocation import Invocation
from twinflow._local.lifecycle import MOVES, Move
from twinflow._local.live import Key, LiveSession
from twinflow._local.lookup import Lookup
from twinflow._local.resumable import Resumable
from twinflow._local.step_threads import record_threads, turns_with_threads
from twinflow._local.turnstile import Ticket, turnstile_of

if TYPE_CHECKING:
    from twinflow._local.recorder import Recorder
    from twinflow.checkpoints import SessionStatus, SessionStorage

_MOMENT = 1.0
_THREAD_SECONDS = 600.0
_CLEAN_UP_SECONDS = 1.0
"""How long a cancelled call waits for its session to be saved. After that, saving goes on without it."""
_CLEANING_UP: set[asyncio.Task[None]] = set()

_MOVE_TO: dict[str, Move] = {state: move for move, state in MOVES["running"].items()}


class Sessions:
    """A caller names a session by its id and store, or holds the `LiveSession` itself, as a .NET run does."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._known: dict[Key, LiveSession] = {}

    @cached_property
    def _cache(self) -> Cache:
        return Cache(self.close)

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.engine)

    async def start(
        self, live: LiveSession, command: Command, events: EventSink, feed: Feed | None = None
    ) -> Invocation:
        """The first run of a session that has no store, and that no other call can know of yet."""
        invocation = (Resumable if command.may_be_left or self.engine.has_policies else Invocation)(
            live, command, events, feed
        )
        if not live.is_held:
            invocation.on_request = self._note_request
        self._move(live, "start")
        try:
            await invocation.execute(Plan(command.arrivals))
        finally:
            self._settle(live, invocation)
            if live.ticket is not None:
                live.ticket.leave()
        return invocation

    async def run(
        self,
        target: LiveSession | str | None,
        store: SessionStorage | None,
        command: Command,
        events: EventSink,
        feed: Feed | None = None,
        *,
        named: bool = False,
    ) -> Invocation:
        """Wait for the session's turn, and run it. A `target` of None is a new one. A refusal is raised."""
        is_new, target = target is None or command.is_first, new_hex_id() if target is None else target
        called_at, deadline = time(), monotonic() + self._patience(command)
        ticket = await self._take_turn(target, store, feed, command)
        live = target if isinstance(target, LiveSession) else self._open(target, store, named=named)
        recorder: Recorder | None = None
        invocation: Resumable | None = None
        try:
            if store is not None:
                from twinflow._local.recorder import Recorder

                recorder = Recorder(live, store, is_new=is_new, moves_owed=feed is None or command.retells_whole)
                if not is_new:
                    await self._load(live, recorder, command, deadline, has_waited=ticket.has_waited)
                    await self._cache.check_oldest(store, self.engine.name)
            if command.is_sweep and not command.only_takes and not _is_due(live, recorder):
                raise NothingDue
            if command.compose is not None:
                command.arrivals = command.compose(live.session)
            plan = await self._admit(live, store, recorder, command, called_at)
            self._move(live, "start")
            invocation = Resumable(live, command, events, feed, recorder=recorder)
            if store is None and not live.is_held:
                invocation.on_request = self._note_request
            await invocation.execute(plan)
            return invocation
        except GeneratorExit:
            recorder = None
            raise
        finally:
            if recorder is None or (recorder.is_released and (invocation is None or invocation.has_succeeded)):
                self._depart(live, invocation, ticket)
            elif invocation is not None and not invocation.has_succeeded and turns_with_threads(live.session):
                self._depart(live, invocation, None)
                _in_background(self._record_ending(live, recorder, invocation, ticket, has_departed=True))
            else:
                await see_through(self._record_ending(live, recorder, invocation, ticket))

    async def let_go(self, target: LiveSession | str, store: SessionStorage | None, *, end: bool = False) -> None:
        """Forget the session, which lives on if it is stored. With `end`, it ends in its store too."""
        await turnstile_of(self._turnstile_key(target, store)).stop_stream()
        ticket = await self._take_turn(target, store, None, Command())
        live = target if isinstance(target, LiveSession) else self._open(target, store, named=False)
        recorder = None
        try:
            if end and store is not None:
                from twinflow._local.recorder import Recorder

                recorder = Recorder(live, store, is_new=False)
                if not await recorder.acquire(self.engine.graph.busy_timeout):
                    raise self._busy(live.session.id, is_time_travel=False)
                was_waiting = recorder.found.record is not None and recorder.found.record.status == "waiting"
                await recorder.end()
                if was_waiting:
                    _observe_cancellation(live)
            elif end:
                if live.state == "waiting":
                    _observe_cancellation(live)
                self.lookup.note_settled(live, live.session.requests)
            self.close(live, has_ended=end)
        finally:
            ticket.leave()
            if recorder is not None:
                await see_through(recorder.let_go())

    def close(self, live: LiveSession, *, has_ended: bool = False) -> None:
        """Drop an idle session from memory."""
        if live.state != "closed":
            has_ended = has_ended or live.state == "completed"
            self._move(live, "close")
            live.release()
            if self._known and self._known.get(live.key) is live:
                del self._known[live.key]
                if live.location is not None:
                    self._cache.remove(live, has_ended=has_ended)
                self.lookup.forget(live)

    def unstored(self) -> list[LiveSession]:
        return [live for (location, _), live in list(self._known.items()) if location is None]

    def find_unstored(self, session_id: str) -> LiveSession | None:
        return self._known.get((None, session_id))

    def _move(self, live: LiveSession, move: Move) -> None:
        live.state, live.moved_at = MOVES[live.state][move], time()

    def _open(self, session_id: str, store: SessionStorage | None, *, named: bool) -> LiveSession:
        key = None if store is None else store.location, session_id
        live = self._known.get(key)
        if live is None or live.state == "running":  # It can be running only in the parent of a forked process.
            live = self._known[key] = LiveSession(self.engine, session_id, key[0])
        live.engine = self.engine.for_store(store)
        if store is not None:
            self._cache.take(live)
        live.store = store
        live.is_named |= named
        return live

    def _note_request(self, invocation: Invocation, request_id: str) -> None:
        """From now on other calls can find the session, so they must wait their turn."""
        live = invocation.live
        if (key := (None, live.session.id)) not in self._known:
            self._known[key] = live
            live.ticket = turnstile_of(self._turnstile_key(live.session.id, None)).join(invocation.feed)
        self.lookup.note_request(live, request_id)

    def _turnstile_key(self, target: LiveSession | str, store: SessionStorage | None) -> tuple[object, ...]:
        if store is None:
            return (id(target),) if isinstance(target, LiveSession) else (id(self), target)
        return store.location, self.engine.name, target.session.id if isinstance(target, LiveSession) else target

    def _patience(self, command: Command) -> float:
        """A call that names a checkpoint is refused on a running session. If that is a pause, it waits a moment first,
        since the other call may only be looking at it, or giving the same answer."""
        if (checkpoint := command.checkpoint) is None:
            return 0 if command.is_sweep and not command.only_takes else self.engine.graph.busy_timeout
        return 0 if checkpoint.session.get("held") or checkpoint.session.get("inboxes") else _MOMENT

    async def _take_turn(
        self, target: LiveSession | str, store: SessionStorage | None, feed: Feed | None, command: Command
    ) -> Ticket:
        ticket = turnstile_of(self._turnstile_key(target, store)).join(feed)
        try:
            if not await ticket.wait(self._patience(command)):
                session_id = target if isinstance(target, str) else target.session.id
                raise self._busy(session_id, is_time_travel=command.checkpoint is not None)
        except BaseException:
            ticket.leave()
            raise
        return ticket

    def _busy(self, session_id: str, *, is_time_travel: bool) -> SessionBusyError:
        if is_time_travel:
            return SessionBusyError(
                f"Session {session_id!r} is running, so it cannot go on from a checkpoint. To wait for that run and "
                "finish what it leaves, resume the session."
            )
        return SessionBusyError(
            f"Session {session_id!r} is still running after a wait of {self.engine.graph.busy_timeout:g} s, and this "
            "call has changed nothing. Try it again, or give the builder a longer busy_timeout."
        )

    async def _load(
        self, live: LiveSession, recorder: Recorder, command: Command, deadline: float, *, has_waited: bool
    ) -> None:
        checkpoint = command.checkpoint
        if not await recorder.acquire(deadline - monotonic()):
            raise self._busy(live.session.id, is_time_travel=checkpoint is not None)
        await live.make_actors()  # A factory may not declare its types until it has been called.
        if checkpoint is None or recorder.is_latest(checkpoint, command):
            recorder.catch_up(force=checkpoint is not None)
        else:
            await recorder.go_back(checkpoint, replay=command.replay)
            if (has_waited or recorder.has_waited) and not live.session.spent:
                raise self._busy(live.session.id, is_time_travel=True)  # It would undo the run that it waited for.

    async def _admit(
        self, live: LiveSession, store: SessionStorage | None, recorder: Recorder | None, command: Command, at: float
    ) -> Plan:
        try:
            try:
                return admit(live.engine, live.session, command, at)
            except NotPending as missing:
                is_alone = len(command.arrivals) == 1
                raise await self.lookup.explain(missing.request_id, store, live, is_alone=is_alone) from None
        except AlreadyAnsweredError as error:
            if recorder is not None and recorder.found.checkpoint is not None:
                error.checkpoint_id = recorder.found.checkpoint.checkpoint_id
                if command.checkpoint is not None or live.is_held:
                    error.args = (f"{error} Resume from checkpoint {error.checkpoint_id!r}, the session's latest.",)
            raise

    async def _record_ending(
        self,
        live: LiveSession,
        recorder: Recorder,
        invocation: Resumable | None,
        ticket: Ticket,
        *,
        has_departed: bool = False,
    ) -> None:
        try:
            if invocation is None or not invocation.has_begun or invocation.has_succeeded:
                await recorder.let_go()
                return
            # A step's thread cannot be stopped. The session is held until it ends, or another runner would repeat it.
            deadline = monotonic() + _THREAD_SECONDS
            while turns := turns_with_threads(live.session):
                with suppress(asyncio.CancelledError):  # An event loop that shuts down waits for the thread anyway.
                    await record_threads(turns, live.engine.open_codec, deadline - monotonic())
                    break
            with suppress(Exception):  # The caller hears of the run's own failure.
                await recorder.leave("running" if invocation.is_left_to_sweep else _status_of(live, invocation))
        finally:
            if has_departed:
                ticket.leave()
            else:
                self._depart(live, invocation, ticket)

    def _depart(self, live: LiveSession, invocation: Resumable | None, ticket: Ticket | None) -> None:
        try:
            if invocation is not None:
                self._settle(live, invocation)
                if live.location is None and not live.is_held:
                    self.lookup.note_settled(live, invocation.settled)
            elif live.state == "new" and not live.is_held:
                self.close(live)
            if live.location is not None and live.state != "closed" and not live.is_held:
                self._cache.add(live)
        finally:
            if ticket is not None:
                ticket.leave()

    def _settle(self, live: LiveSession, invocation: Invocation) -> None:
        """Move a session on from `running`, and close it if nothing can come back to it."""
        session, failure = live.session, invocation.halt.failure
        live.is_left_to_sweep = invocation.is_left_to_sweep
        self._move(live, _MOVE_TO[_status_of(live, invocation)])
        if failure is not None:
            _name_origin(failure, session.id)
        if invocation.has_succeeded:
            is_wanted = live.is_named or live.is_held or bool(session.requests)
        elif live.is_left_to_sweep:
            is_wanted = True
        elif not invocation.is_resumable or live.is_named or live.is_held or live.location is not None:
            is_wanted = invocation.is_resumable
        else:
            unseen = {item.request_id for item in owed_by(session)}
            is_wanted = bool(session.unfinished and session.unfinished.answers) or any(
                key not in unseen and not is_blocked(session, request)
                for key, request in session.open_requests().items()
            )
        if not is_wanted:
            self.close(live)
        elif failure is not None or (live.state == "interrupted" and not (session.requests or live.is_named)):
            live.end_observation()


def _observe_cancellation(live: LiveSession) -> None:
    """Ending a waiting session shows as cancelling its requests does: as a run that is cancelled."""
    session = live.session
    live.observer = live.observer or live.engine.telemetry.open_session(session.graph, session.id, False)
    if live.observer is not None:
        causes = [request.origin for request in session.requests.values() if request.origin is not None]
        live.observer.run_started(session, causes).halted(Halt("cancelled"), None)


def _is_due(live: LiveSession, recorder: Recorder | None) -> bool:
    if recorder is None:
        return live.is_due(time())
    status = recorder.found.record and recorder.found.record.status
    return status == "running" or (status == "waiting" and bool(live.session.overdue(time())))


def _status_of(live: LiveSession, invocation: Invocation) -> SessionStatus:
    if invocation.halt.failure is not None or (invocation.command.only_takes and _has_setback(live)):
        return "failed"
    if invocation.was_cut_short and (live.session.unfinished is not None or not invocation.is_resumable):
        return "interrupted"
    return live.session.status()


def _has_setback(live: LiveSession) -> bool:
    return live.session.unfinished is not None and live.session.unfinished.setback is not None


def _name_origin(failure: Failure, session_id: str) -> None:
    culprit = "" if failure.executor_id is None else f", at executor {failure.executor_id!r}"
    notes = [note for note in getattr(failure.error, "__notes__", ()) if not note.startswith("In twinflow session")]
    with suppress(AttributeError):  # A frozen exception.
        failure.error.__notes__ = [*notes, f"In twinflow session {session_id!r}{culprit}."]


def _in_background(clean_up: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    _CLEANING_UP.add(task := asyncio.Task(clean_up))
    task.add_done_callback(_CLEANING_UP.discard)
    return task


async def see_through(clean_up: Coroutine[Any, Any, None]) -> None:
    """Run it to its end in a task of its own, since the caller has been cancelled, or may be."""
    task, caller = _in_background(clean_up), asyncio.current_task()
    try:
        await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS if caller is not None and caller.cancelling() else None)
    except asyncio.CancelledError:
        await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)
        raise
    if task.done() and not task.cancelled():
        task.result()
