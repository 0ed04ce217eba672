"""The store that lasts as long as the process."""

import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence

from ._leases import SessionKey, SessionRecord, SessionStatus
from ._ledger import Ledger, Selection
from ._locks import Locks
from ._storage import IndexedStorage, Result, Saving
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

    def _record(self, key: SessionKey) -> SessionRecord | None:
        return self._ledger.records.get(key)

    def _journal(self, key: SessionKey) -> Sequence[str]:
        return self._ledger.journals.get(key, ())

    def _put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        self._ledger.put_session(record, start, entries)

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
        self._gate = Gate()

    @property
    def _ledger(self) -> Ledger:
        return self._own_ledger

    async def _run(self, job: Callable[[], Result], *, writes: bool, then: Callable[[], None]) -> Result:
        try:
            with self._gate:
                return job()
        finally:
            then()

    def _put(self, saving: Saving) -> None:
        entry = saving.entry
        self._ledger.add(entry)
        self._bodies[entry.id] = saving.body
        for checkpoint_id in self._ledger.surplus(entry.key, self.keep_last):
            self._remove(checkpoint_id)

    def _get(self, checkpoint_id: str) -> bytes | None:
        return self._bodies.get(checkpoint_id)

    def _remove(self, checkpoint_id: str) -> bool:
        self._ledger.remove(checkpoint_id)
        return self._bodies.pop(checkpoint_id, None) is not None
