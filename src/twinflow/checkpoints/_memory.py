"""The store that lasts as long as the process."""

import os
from abc import abstractmethod
from collections.abc import Collection, Sequence

import attrs

from ._leases import SessionKey, SessionRecord, SessionStatus, SessionUpdate, StoredSession
from ._ledger import Entry, Ledger, Selection
from ._locks import Locks
from ._storage import IndexedStorage, Job, Result, Saving
from ._threads import Gate


class LedgerStorage(IndexedStorage):
    """A store that answers its look-ups from memory."""

    @property
    @abstractmethod
    def _ledger(self) -> Ledger: ...

    def _ids(self, selection: Selection) -> list[str]:
        return self._ledger.ids(selection)

    def _latest(self, selection: Selection) -> str | None:
        return self._ledger.latest(selection)

    def _read(self, key: SessionKey) -> StoredSession:
        checkpoint = self._load_latest(key)
        return StoredSession(self._ledger.records.get(key), checkpoint, tuple(self._ledger.journals.get(key, ())))

    def _records_of(self, keys: Collection[SessionKey]) -> list[SessionRecord]:
        return [self._ledger.records[key] for key in keys if key in self._ledger.records]

    def _follows_from_put(self, update: SessionUpdate) -> bool:
        has_journal = update.journal or len(self._ledger.journals.get(update.lease.key, ())) > update.journal_start
        return not has_journal and update.error is None

    def _put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        if record.checkpoint_id is None:
            record = attrs.evolve(record, checkpoint_id=self._latest(record.key))
        self._set_session(record, start, entries)

    def _set_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        self._ledger.put_session(record, start, entries)

    def _completed_before(self, time: float, workflow_name: str | None, after: SessionKey | None) -> list[SessionKey]:
        return self._ledger.completed_before(time, workflow_name, after)

    def _holders(self, request_id: str, workflow_name: str | None) -> list[SessionRecord]:
        return self._ledger.holders(request_id, workflow_name)

    def _answers(self, request_id: str, workflow_name: str, session_id: str | None) -> list[str]:
        return self._ledger.find_answers(request_id, workflow_name, session_id)

    def _page(
        self, workflow_name: str | None, statuses: Collection[SessionStatus], after: SessionKey | None, limit: int
    ) -> list[SessionRecord]:
        return self._ledger.page(workflow_name, statuses, after, limit)

    def _overdue(self, workflow_name: str, now: float) -> list[str]:
        return self._ledger.overdue(workflow_name, now)


class InMemoryCheckpointStorage(LedgerStorage):
    """Keeps checkpoints in memory, encoded as the other stores keep them, so a test meets the same faults.

    Args:
        keep_last: How many checkpoints to keep for each session. All, by default.
    """

    def __init__(self, *, keep_last: int | None = None) -> None:
        super().__init__(f"the in-memory store {os.urandom(6).hex()}", keep_last, Locks())
        self._own_ledger = Ledger()
        self._bodies: dict[str, bytes] = {}
        self._parts: dict[str, bytes] = {}
        self._gate = Gate()

    @property
    def _ledger(self) -> Ledger:
        return self._own_ledger

    async def _run(self, job: Job[Result]) -> Result:
        try:
            with self._gate:
                return job.work()
        finally:
            if job.then is not None:
                job.then()

    def _put(self, saving: Saving) -> None:
        entry, replaced = saving.entry, self._ledger.entries.get(saving.entry.id)
        self._ledger.add(entry)
        self._bodies[entry.id] = saving.body
        self._parts.update(saving.parts)
        self._free_parts(replaced)
        for checkpoint_id in self._ledger.surplus(entry.key, self.keep_last):
            self._remove(checkpoint_id)

    def _get(self, checkpoint_id: str) -> bytes | None:
        return self._bodies.get(checkpoint_id)

    def _get_parts(self, key: SessionKey, names: Collection[str]) -> dict[str, bytes]:
        return {name: self._parts[name] for name in names if name in self._parts}

    def _remove(self, checkpoint_id: str) -> bool:
        entry = self._ledger.entries.get(checkpoint_id)
        self._ledger.remove(checkpoint_id)
        self._free_parts(entry)
        return self._bodies.pop(checkpoint_id, None) is not None

    def _forget(self, keys: Collection[SessionKey]) -> None:
        for key in keys:
            for checkpoint_id in self._ledger.ids(key):
                self._remove(checkpoint_id)
            self._ledger.forget(key)

    def _free_parts(self, gone: Entry | None) -> None:
        for name in () if gone is None else gone.parts:
            if name not in self._ledger.users_of_part:
                del self._parts[name]
