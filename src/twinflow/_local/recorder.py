"""One runner's writes to a stored session, from taking its lease to letting go.

A superstep that commits gets a checkpoint. What finishes sooner, such as a sibling's turn, goes into the session's
journal, which the next checkpoint replaces.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from random import random
from time import monotonic

import orjson
from attrs import evolve

from twinflow._core.errors import WorkflowCheckpointException
from twinflow._core.messages import Request
from twinflow._core.wire import Json
from twinflow._local.arrivals import Answer, Command
from twinflow._local.ids import new_hex_id, new_uuid
from twinflow._local.live import LiveSession
from twinflow._local.stored import AT_REST, read_earlier, read_latest, serial_of
from twinflow.checkpoints import (
    CheckpointEncodingError,
    Lease,
    LeaseLostError,
    SessionStatus,
    SessionStorage,
    SessionUpdate,
    StoredSession,
    WorkflowCheckpoint,
    answer_key,
)

_SHORT_OUTLINE = 30
"""A longer outline of the graph goes only into the checkpoints at which a session rests."""
_OWED_PER_ENTRY = 8
"""Owed outputs move to the journal in batches, or a long run would write all of them into every checkpoint."""


class Recorder:
    """With `is_new`, the session's id is random, so its first write takes the lease.

    `moves_owed` is for a caller that is owed everything until the run is over, so that what it is owed only grows.
    """

    def __init__(self, live: LiveSession, store: SessionStorage, *, is_new: bool, moves_owed: bool = False) -> None:
        self.latest_id: str | None = None
        self.found = StoredSession()
        self.is_ahead = False
        """The session differs from its latest checkpoint."""
        self.has_unsaved_arrivals = self.has_waited = False
        self._live, self._engine, self._store = live, live.engine, store
        self._lease = Lease(live.engine.name, live.session.id)
        self._opens, self._moves_owed = is_new, moves_owed
        self._may_hold = self._is_releasing = False
        self._serial: str | None = None
        self._last_update: SessionUpdate | None = None
        self._in_flight: WorkflowCheckpoint | None = None
        self._maybe_saved: list[str | None] = []
        """Checkpoints whose save raised. The store may have them all the same."""
        self._journal_length = self._last_entry = 0
        self._queued: list[str] = []
        self._flushing = asyncio.Lock()
        self._owed_entries = self._owed_in_entries = 0

    async def acquire(self, seconds: float) -> bool:
        """Take the lease, waiting that long for a runner in another process."""
        deadline, pause = monotonic() + seconds, 0.002
        self._may_hold = True
        while (found := await self._store.acquire(self._lease)) is None:
            if monotonic() >= deadline:
                self._may_hold = False
                return False
            self.has_waited = True
            await asyncio.sleep(pause * (0.5 + random()))
            pause = min(pause * 1.5, 0.05)
        self.found, self._serial, self._journal_length = found, serial_of(found.checkpoint), len(found.journal)
        self._last_entry = hash(tuple(found.journal[-1:]))
        self.latest_id = None if found.checkpoint is None else found.checkpoint.checkpoint_id
        return True

    def catch_up(self, *, force: bool = False) -> None:
        """Load the session, unless memory has it as it is stored."""
        found, live = self.found, self._live
        version = self._version(None if found.record is None else found.record.status)
        if force or live.version != version:
            live.version = None
            live.replace(read_latest(self._engine, live.session.id, found))
            live.version = version
        self.is_ahead = live.session.unfinished is not None or bool(found.journal)

    def _version(self, status: SessionStatus | None) -> tuple[object, ...]:
        """Two runs that fail in one superstep each leave a journal of one entry, so its length is not enough."""
        return self._serial, self._journal_length, self._last_entry, status

    def is_latest(self, checkpoint: WorkflowCheckpoint, command: Command) -> bool:
        """Whether a call that names the checkpoint means the latest state, as it does when it repeats its answers."""
        record = self.found.record
        if serial_of(checkpoint) == self._serial or record is None or record.status in AT_REST or command.replay:
            return serial_of(checkpoint) == self._serial
        given = [arrival.request_id for arrival in command.arrivals if isinstance(arrival, Answer)]
        asked = {} if self.found.checkpoint is None else self.found.checkpoint.session.get("requests", {})
        return bool(given) and all(key in record.request_ids and key not in asked for key in given)

    async def go_back(self, checkpoint: WorkflowCheckpoint, *, replay: bool) -> None:
        """Time travel. Requests that were answered since stay answered, unless this is a replay."""
        live = self._live
        session = read_earlier(self._engine, checkpoint)
        spent = []
        for request in () if replay else session.requests.values():
            for name in {self._lease.workflow_name, checkpoint.workflow_name}:
                answers = await self._store.find_answers(request.id, workflow_name=name, session_id=session.id)
                spent += [request.id] if answer_key(request.id, request.asked_at) in answers else []
        session.spent = tuple(spent)
        live.replace(session)
        live.version, self.latest_id = None, checkpoint.checkpoint_id
        # Only looking at an old pause must not undo what has been answered since.
        self.is_ahead = not spent

    def note(self, path: Sequence[str], entry: Json) -> None:
        """Queue a journal entry for the next `flush`. `path` leads to the sub-workflow that it is about."""
        self.is_ahead = True
        place = {"after": [self._serial, *self._maybe_saved], "path": path}
        self._queued.append(_text(place | entry | self._engine.identity))

    def note_session(self) -> None:
        self._owed_entries = self._owed_in_entries = 0
        session = self._engine.wire.dump_session(self._live.session)
        self._last_update = None
        session["graph"] = self._engine.outline
        self.note((), {"session": session, "signature": self._engine.graph.stored_signature})

    async def flush(self) -> None:
        """Write the queued entries. Those that gather meanwhile share the next write."""
        async with self._flushing:
            if entries := tuple(self._queued):
                record = self._last_update or self._update("running", 0, ())
                await self._write(
                    evolve(record, journal_start=self._journal_length, journal=entries, opens=self._opens)
                )
                del self._queued[: len(entries)]

    async def checkpoint(self, settled: Sequence[Request] = (), *, last: SessionStatus | None = None) -> str:
        """Save the session. With `last`, the run is over and has this status, and the same write lets go of it."""
        session, wire = self._live.session, self._engine.wire
        self.is_ahead = True
        data = wire.dump_session(session, owed_from=None if last else self._owed_in_entries) | self._engine.identity
        data["serial"], data["owed_entries"] = new_hex_id(), 0 if last else self._owed_entries
        if not session.has_work or len(self._engine.outline) <= _SHORT_OUTLINE:
            data["graph"] = self._engine.outline
        owed = data.get("unfinished", {}).get("owed", ())
        batch = (
            (_text({"owed": owed} | self._engine.identity),)
            if len(owed) >= _OWED_PER_ENTRY and self._moves_owed
            else ()
        )
        update = self._update(last or "running", data["owed_entries"], batch, releases=last is not None)
        await self._save(self._checkpoint_of(data, settled), update)
        self._owed_entries, self._owed_in_entries = self._journal_length, self._owed_in_entries + len(batch and owed)
        assert self.latest_id is not None
        return self.latest_id

    async def end(self) -> None:
        """Cancel the session's requests, and leave its id as if it were new. This needs none of its values."""
        if (checkpoint := self.found.checkpoint) is not None or self.found.record is not None:
            asked = {} if checkpoint is None else checkpoint.session.get("requests", {})
            ended = self._checkpoint_of({"id": self._lease.session_id, "ended": True, "serial": new_hex_id()}, ())
            ended.answers = tuple(answer_key(key, request["asked_at"]) for key, request in asked.items())
            await self._save(ended, SessionUpdate(self._lease, "completed", releases=True))

    async def finish(self, status: SessionStatus) -> None:
        """Let go of a session whose caller is about to get the result."""
        if self.is_ahead:
            await self.checkpoint(last=status)
        elif self._last_update is not None or (self.found.record and self.found.record.status not in AT_REST):
            await self._write(self._update(status, 0, (), releases=True))
        else:
            await self.let_go()

    @property
    def is_released(self) -> bool:
        return not self._may_hold

    async def leave(self, status: SessionStatus) -> None:
        """Write down how far a run got that failed or was cut short, and let go. If that fails, memory still has it."""
        live, unfinished = self._live, self._live.session.unfinished
        error = unfinished.setback.error if unfinished and unfinished.setback else None
        try:
            if (checkpoint := self._in_flight) is not None and self.has_unsaved_arrivals:
                # Nobody knows whether the cancelled write was made, so it is made again.
                await self._save(checkpoint, self._update("running", 0, ()))
            if self.has_unsaved_arrivals:
                live.version = None
            elif self._is_releasing and unfinished is None:
                await self._write_ending(status, error)  # If the last write was made after all, the lease is gone.
            elif self._is_releasing:
                await self._give_back(status, error)
            else:
                if checkpoint is not None:
                    await self._save(checkpoint, self._update("running", self._owed_entries, ()))
                await self._write_ending(status, error)
        except (CheckpointEncodingError, LeaseLostError):
            live.version = None
            if self._last_update is not None or self.found.record is not None:
                await self._write_status_alone(status, error)
        finally:
            await self.let_go()

    async def let_go(self) -> None:
        """Release the lease, and change nothing."""
        if self._may_hold:
            with suppress(Exception):  # A lease that cannot be released runs out.
                await self._store.update(SessionUpdate(self._lease, None, releases=True))
            self._may_hold = False

    async def _give_back(self, status: SessionStatus, error: str | None) -> None:
        """The last write may have said that the caller had its result, and another runner may have come since."""
        live, mine = self._live, self._live.session.unfinished
        as_left = {self._version(None), (self._serial, 0), (serial_of(self._in_flight), 0)}
        assert mine is not None
        await self.let_go()
        self._lease, self._opens, self._is_releasing = evolve(self._lease, token=new_hex_id()), False, False
        if not await self.acquire(self._engine.graph.busy_timeout):
            live.version = None
            return
        if as_left.isdisjoint([self._version(None), (self._serial, self._journal_length)]):
            self.catch_up(force=True)
            theirs = live.session.unfinished
            if theirs is not None:
                theirs.owed[:0], theirs.answers = mine.owed, mine.answers | theirs.answers
                status, error = ("interrupted", None) if theirs.setback is None else ("failed", theirs.setback.error)
            live.session.unfinished = theirs or evolve(mine, message=None)
        await self._write_ending(status, error)

    async def _write_ending(self, status: SessionStatus, error: str | None) -> None:
        """The whole session takes the place of its journal, whatever a failed write has left of that."""
        self._queued.clear()
        self.note_session()
        await self._write(self._update(status, 0, tuple(self._queued), error, releases=True))

    async def _write_status_alone(self, status: SessionStatus, error: str | None) -> None:
        earlier = self._last_update or self.found.record
        request_ids, due_at = (earlier.request_ids, earlier.due_at) if earlier else ((), None)
        update = SessionUpdate(self._lease, status, request_ids, error, due_at, self._journal_length, releases=True)
        with suppress(LeaseLostError):
            await self._store.update(update)

    def _update(
        self,
        status: SessionStatus,
        start: int,
        entries: tuple[str, ...],
        error: str | None = None,
        *,
        releases: bool = False,
    ) -> SessionUpdate:
        session = self._live.session
        requests = session.open_requests()
        answered = () if status in AT_REST or session.unfinished is None else session.unfinished.answers
        ids = tuple(dict.fromkeys([*requests, *answered]))
        return SessionUpdate(
            self._lease, status, ids, error, session.next_deadline(), start, entries, self._opens, releases
        )

    def _checkpoint_of(self, data: Json, settled: Sequence[Request]) -> WorkflowCheckpoint:
        return WorkflowCheckpoint(
            workflow_name=self._lease.workflow_name,
            graph_signature_hash=self._engine.graph.stored_signature,
            checkpoint_id=new_uuid(),
            previous_checkpoint_id=self.latest_id,
            iteration_count=data.get("step", 0),
            session_id=self._lease.session_id,
            session=data,
            answers=tuple(answer_key(request.id, request.asked_at) for request in settled),
        )

    async def _save(self, checkpoint: WorkflowCheckpoint, update: SessionUpdate) -> None:
        self._in_flight, checkpoint.update = checkpoint, update
        try:
            await self._write(update, checkpoint)
        except Exception:
            self._maybe_saved.append(serial_of(checkpoint))
            if not update.releases:
                self._in_flight = None
            raise
        self._in_flight, self.is_ahead, self.has_unsaved_arrivals = None, False, False
        self._queued.clear()

    async def _write(self, update: SessionUpdate, checkpoint: WorkflowCheckpoint | None = None) -> None:
        self._may_hold = True
        self._is_releasing = update.releases
        try:
            if checkpoint is None:
                await self._store.update(update)
            else:
                self.latest_id = await self._store.save(checkpoint) or checkpoint.checkpoint_id
                self._serial = serial_of(checkpoint)
        except WorkflowCheckpointException:
            raise
        except Exception as error:
            step = self._live.session.step
            message = f"Could not save the checkpoint of superstep {step}: {type(error).__name__}: {error}"
            raise WorkflowCheckpointException(message) from error
        self._opens, self._may_hold, self._last_update = False, not update.releases, update
        self._journal_length = update.journal_start + len(update.journal)
        self._last_entry = hash(update.journal[-1:])
        self._live.version = self._version(update.status)


def _text(entry: Json) -> str:
    try:
        return orjson.dumps(entry).decode()
    except orjson.JSONEncodeError as error:
        raise CheckpointEncodingError(f"Cannot save the session's progress as JSON: {error}.") from error
