"""The store that lasts as long as the process."""

import threading
from collections.abc import Callable

from ._ledger import Ledger, Selection
from ._storage import IndexedStorage, Result, Saving


class InMemoryCheckpointStorage(IndexedStorage):
    """Keeps checkpoints in memory, encoded as the other stores keep them, so a test meets the same faults.

    Args:
        keep_last: How many checkpoints to keep for each session. All, by default.
    """

    def __init__(self, *, keep_last: int | None = None) -> None:
        super().__init__("the in-memory store", keep_last)
        self._ledger = Ledger()
        self._bodies: dict[str, bytes] = {}
        self._lock = threading.Lock()

    async def _run(self, job: Callable[[], Result], *, writes: bool) -> Result:
        with self._lock:
            return job()

    def _put(self, saving: Saving) -> None:
        entry = saving.entry
        if saving.claim is not None:
            self._ledger.check(saving.claim)
        self._ledger.add(entry)
        self._bodies[entry.id] = saving.body
        for checkpoint_id in self._ledger.surplus(entry.key, self.keep_last):
            self._remove(checkpoint_id)

    def _get(self, checkpoint_id: str) -> bytes | None:
        return self._bodies.get(checkpoint_id)

    def _remove(self, checkpoint_id: str) -> bool:
        self._ledger.remove(checkpoint_id)
        return self._bodies.pop(checkpoint_id, None) is not None

    def _ids(self, selection: Selection) -> list[str]:
        return self._ledger.ids(selection)

    def _latest(self, selection: Selection) -> str | None:
        return self._ledger.latest(selection)

    def _waiting(self, request_id: str, signature: str) -> list[str]:
        return self._ledger.waiting(request_id, signature)
