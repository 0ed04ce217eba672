"""Gives a store that has only upstream's six methods what a session needs, by listing it."""

import contextlib
from typing import Any, cast

import attrs

from twinflow._core.errors import WorkflowCheckpointException
from twinflow._core.shape import is_generated

from ._checkpoint import WorkflowCheckpoint, oldest_first
from ._envelope import enveloped, opened
from ._errors import LeaseLostError
from ._leases import STATUSES, Lease, SessionRecord, SessionStatus, SessionUpdate, StoredSession
from ._ledger import Entry, Ledger
from ._locks import Locks
from ._protocol import CheckpointStorage, SessionStorage

_JOURNAL = "journal"
_NO_SESSION = {"serial": None, "ended": True}
_LOCKS = Locks()
"""Two objects of one class may well be one store, so they share their locks."""


@attrs.define
class _Held:
    """What is known of a session while its lease lasts."""

    lock: Lease
    checkpoint: WorkflowCheckpoint | None = None
    journal: list[str] = attrs.Factory(list)
    interim_id: str | None = None
    """A copy of the checkpoint that was saved only to carry the journal."""
    status: SessionStatus | None = None
    """What a reader of the latest checkpoint would take the status to be."""


class ListedStorage:
    """The journal goes into an interim checkpoint, which the next true one replaces. Locks hold within the process."""

    def __init__(self, store: CheckpointStorage) -> None:
        self.store = store
        self.location = f"the {type(store).__name__} at {id(store):#x}"
        self._held: dict[str, _Held] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.store, name)

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        stored = await self.store.load(checkpoint_id)
        if stored is None:
            raise WorkflowCheckpointException(f"The store has no checkpoint with the id {checkpoint_id!r}.")
        if (checkpoint := opened(stored)) is None:
            raise WorkflowCheckpointException(
                f"Agent Framework wrote checkpoint {checkpoint_id!r}, so only Agent Framework can finish that run."
            )
        return checkpoint

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        stored = await self.store.list_checkpoints(workflow_name=workflow_name)
        return [checkpoint for checkpoint in map(opened, stored) if checkpoint is not None]

    async def _put(self, checkpoint: WorkflowCheckpoint) -> str:
        is_our_adapter = type(self.store).__module__.startswith("twinflow.")
        return await self.store.save(checkpoint if is_our_adapter else enveloped(checkpoint, self.store))

    async def acquire(self, lease: Lease) -> StoredSession | None:
        if (held := self._take(lease)) is None:
            return None
        stored = await self.read_session(*lease.key)
        held.checkpoint, held.journal = stored.checkpoint, list(stored.journal)
        held.status = None if stored.record is None else stored.record.status
        return stored

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        update, checkpoint.update = checkpoint.update, None
        if update is None:
            return await self._put(checkpoint)
        try:
            held = self._holding(update)
            journal = [*held.journal[: update.journal_start], *update.journal]
            return await self._save(held, checkpoint, update, journal, is_interim=False)
        finally:
            self._release(update)

    async def update(self, update: SessionUpdate) -> None:
        try:
            held = self._holding(update)
            journal = [*held.journal[: update.journal_start], *update.journal]
            is_news = update.journal or update.status != held.status
            # Upstream's stores cannot delete in the .NET API, so there only the end of a run adds a checkpoint.
            if update.status is not None and is_news and (update.releases or self._can_delete):
                base = held.checkpoint or WorkflowCheckpoint(update.lease.workflow_name, "", session=_NO_SESSION)
                fresh = WorkflowCheckpoint("", "")
                copy = attrs.evolve(
                    base,
                    checkpoint_id=fresh.checkpoint_id,
                    timestamp=fresh.timestamp,
                    previous_checkpoint_id=None if held.checkpoint is None else base.checkpoint_id,
                    session_id=update.lease.session_id,
                    answers=(),
                )
                await self._save(held, copy, update, journal, is_interim=True)
            held.journal = journal
        finally:
            self._release(update)

    async def read_session(self, workflow_name: str, session_id: str) -> StoredSession:
        ledger, checkpoints = await self._list(workflow_name)
        key = workflow_name, session_id
        checkpoint = checkpoints.get(ledger.latest(key) or "")
        return StoredSession(ledger.records.get(key), checkpoint, tuple(ledger.journals.get(key, ())))

    async def find_sessions(self, request_id: str, *, workflow_name: str | None) -> list[SessionRecord]:
        return [] if workflow_name is None else (await self._list(workflow_name))[0].holders(request_id, workflow_name)

    async def find_answers(self, request_id: str, *, workflow_name: str, session_id: str | None) -> list[str]:
        ledger, _ = await self._list(workflow_name)
        names = {name for name, _ in ledger.records if is_generated(name)} or {workflow_name}
        return [answer for name in names for answer in ledger.find_answers(request_id, name, session_id)]

    async def list_sessions(
        self,
        *,
        workflow_name: str | None = None,
        status: SessionStatus | None = None,
        limit: int = 100,
        after: SessionRecord | None = None,
    ) -> list[SessionRecord]:
        if workflow_name is None:
            raise WorkflowCheckpointException(f"A {type(self.store).__name__} is listed by workflow. Give its name.")
        ledger, _ = await self._list(workflow_name)
        records = map(
            self._as_now, ledger.page(workflow_name, STATUSES, after.key if after else None, len(ledger.records))
        )
        return [record for record in records if status in (None, record.status)][:limit]

    async def find_due(self, workflow_name: str, now: float) -> list[str]:
        ledger, _ = await self._list(workflow_name)
        running = ledger.page(workflow_name, ["running"], None, len(ledger.records))
        return [*(r.id for r in running if self._as_now(r).status != "running"), *ledger.overdue(workflow_name, now)]

    @property
    def _can_delete(self) -> bool:
        return getattr(self.store, "can_delete", True)

    def _as_now(self, record: SessionRecord) -> SessionRecord:
        if _LOCKS.is_held(self._lock_for(record.workflow_name, record.id).key):
            return attrs.evolve(record, status="running")
        return attrs.evolve(record, status="interrupted") if record.status == "running" else record

    def _lock_for(self, workflow_name: str, session_id: str) -> Lease:
        return Lease(f"{type(self.store).__qualname__} {workflow_name}", session_id)

    def _take(self, lease: Lease) -> _Held | None:
        lock = self._lock_for(*lease.key)
        return self._held.setdefault(lease.token, _Held(lock)) if _LOCKS.take(lock) else None

    def _holding(self, update: SessionUpdate) -> _Held:
        held = self._held.get(update.lease.token) or (self._take(update.lease) if update.opens else None)
        if held is None:
            raise LeaseLostError(f"This runner no longer holds session {update.lease.session_id!r}.")
        return held

    def _release(self, update: SessionUpdate) -> None:
        if update.releases and (held := self._held.pop(update.lease.token, None)) is not None:
            _LOCKS.release(held.lock)

    async def _save(
        self,
        held: _Held,
        checkpoint: WorkflowCheckpoint,
        update: SessionUpdate,
        journal: list[str],
        *,
        is_interim: bool,
    ) -> str:
        checkpoint.session = {key: value for key, value in checkpoint.session.items() if key != _JOURNAL}
        record = Entry.of(checkpoint).to_record()
        # A checkpoint with nothing left to do needs no record, which saves a write at the end of each run.
        if is_interim or record.status == "interrupted":
            record = update.to_record(None)
            checkpoint.session[_JOURNAL] = {"record": record.to_row(), "entries": journal}
        saved_as = await self._put(checkpoint) or checkpoint.checkpoint_id
        replaced, held.interim_id = held.interim_id, saved_as if is_interim else None
        held.journal, held.status = journal, record.status
        if not is_interim:
            held.checkpoint = attrs.evolve(checkpoint, checkpoint_id=saved_as)
        if replaced is not None:
            with contextlib.suppress(Exception):  # One that is left over is only an older checkpoint.
                await self.store.delete(replaced)
        return saved_as

    async def _list(self, workflow_name: str) -> tuple[Ledger, dict[str, WorkflowCheckpoint]]:
        checkpoints = oldest_first(await self.list_checkpoints(workflow_name=workflow_name))
        ledger, by_id = Ledger(map(Entry.of, checkpoints)), {each.checkpoint_id: each for each in checkpoints}
        for record in list(ledger.records.values()):
            if (carried := by_id[record.checkpoint_id or ""].session.get(_JOURNAL)) is not None:
                written = attrs.evolve(SessionRecord.from_row(carried["record"]), checkpoint_id=record.checkpoint_id)
                ledger.put_session(written, 0, carried["entries"])
        return ledger, by_id


def session_storage(store: CheckpointStorage) -> SessionStorage:
    """The store itself if it knows sessions, or else a stand-in that lists it."""
    return cast(SessionStorage, store if hasattr(store, "find_sessions") else ListedStorage(store))
