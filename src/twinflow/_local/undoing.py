"""Plays turns so that one which does not finish leaves no trace, and tries it again if its policy says so."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Coroutine
from itertools import count
from random import random
from typing import Any

from twinflow._core.call import Call
from twinflow._core.events import EventSink
from twinflow._core.execution import play_turn
from twinflow._core.fields import Fields
from twinflow._core.observer import Recovery
from twinflow._core.policy import Policy
from twinflow._core.turn import Turn
from twinflow._core.undo import Undo
from twinflow._local import upkeep
from twinflow._local.arrivals import Command
from twinflow._local.attempts import HeldEvents, play_attempt
from twinflow._local.feed import Feed
from twinflow._local.invocation import Invocation
from twinflow._local.live import LiveSession


class UndoingInvocation(Invocation):
    """The half of `Resumable` that is about single turns."""

    is_resumable = True

    def __init__(
        self, live: LiveSession, command: Command, events: EventSink, feed: Feed | None, parent: Call | None
    ) -> None:
        super().__init__(live, command, events, feed, parent)
        self._loop = asyncio.get_running_loop()  # Before Python 3.12, finding it is a system call.
        self._playing: dict[Turn, object] = {}
        """The turns under way, each with its task."""
        self._undos: dict[Turn, Undo] = {}
        self._readers: dict[int, set[str]] = {}
        self._reached: set[tuple[str, ...]] = set()
        """The executors that other executors' turns have got hold of in this superstep."""

    @abstractmethod
    def _note_finished(self, turn: Turn) -> Awaitable[None] | None:
        """Something to wait for, if the turn must be written down before its siblings go on."""

    def play(self, turns: list[Turn]) -> Awaitable[None]:
        self._readers = {}
        self._reached.clear()
        return self._scheduler(turns, self)

    def begin_turn(self, turn: Turn) -> Coroutine[Any, Any, None]:
        policy = self.graph.policies.get(turn.executor_id)
        return self._play_once(turn) if policy is None else self._play_by_policy(turn, policy)

    async def _play_once(self, turn: Turn, attempt: Coroutine[Any, Any, None] | None = None) -> None:
        actor = self.actors[turn.executor_id]
        if self.is_saved and actor.fields is not None:
            actor.fields.track()
        # Until a stream has shown a request, nobody can come back to a session that has no store and no name.
        is_only_try = self.command.may_be_left and not self.pending and len(self.session.turns) == 1
        if (attempt is not None or not is_only_try) and Undo.is_needed(turn, actor):
            self._undo_of(turn)
        self._playing[turn], turn.is_finished = asyncio.current_task(self._loop), False
        try:
            await (attempt or play_turn(self, turn))
            if self.is_saved and turn.failure is None:
                await upkeep.save_after(self, turn)
                if self._reached:
                    busy = {each.executor_id for each in self._playing} - {turn.executor_id}
                    upkeep.save_fields(self, [path for path in self._reached if path[0] not in busy])
            turn.is_finished = turn.extras is None or turn.extras.failure is None
        finally:
            del self._playing[turn]
            if (undo := self._undos.pop(turn, None)) is not None and not turn.is_finished:
                undo.apply()
        if attempt is None and turn.is_finished and (saving := self._note_finished(turn)) is not None:
            await saving

    async def _play_by_policy(self, turn: Turn, policy: Policy) -> None:
        for number in count(1):
            held = None if policy.retry is None else HeldEvents()
            await self._play_once(turn, play_attempt(self, turn, number, policy.timeout, held or self.events))
            failure, retry = turn.failure, policy.retry
            if (
                failure is None
                or retry is None
                or (pause := retry.pause_after(number, failure.error, random())) is None
            ):
                break
            detail = f"Attempt {number} failed with {type(failure.error).__name__}. The next follows in {pause:.3g} s."
            self._report("retry", turn.executor_id, detail)
            self.state.retract([turn])
            turn.forget_attempt()
            await asyncio.sleep(pause)
        self.failure = self.failure or failure
        if held is not None:
            held.release(self.events, turn)
        if turn.is_finished and (saving := self._note_finished(turn)) is not None:
            await saving

    def _report(self, kind: Recovery, executor_id: str | None, detail: str) -> None:
        if self.run_observer is not None:
            self.run_observer.recovered(kind, executor_id, detail)

    def is_turns_task(self, turn: Turn) -> bool:
        try:
            return turn not in self._playing or self._playing[turn] is asyncio.current_task()
        except RuntimeError:  # It is a thread.
            return False

    def before_change(self, turn: Turn, value: Any) -> None:
        if turn in self._playing:
            self._undo_of(turn).note_read(value)

    def _on_found(self, path: tuple[str, ...], fields: Fields) -> None:
        """A turn may be about to change another executor's fields."""
        if self.is_saved:
            fields.track()
        playing = list(self._playing)
        if len(path) > 1 or any(turn.executor_id != path[0] for turn in playing):
            self._reached.add(path)
        # If it has a turn of its own in this superstep, the change cannot be told from that turn's.
        if all(turn.executor_id != path[0] for turn in self.session.turns):
            for turn in playing:
                if len(playing) == 1 or self.is_turns_task(turn):
                    self._undo_of(turn).note_reached(fields)
                elif turn in self._undos:
                    self._undos[turn].leave_alone(fields)

    def _undo_of(self, turn: Turn) -> Undo:
        if turn not in self._undos:
            self._undos[turn] = Undo(turn, self.actors[turn.executor_id], self.initialized, self._readers)
        return self._undos[turn]
