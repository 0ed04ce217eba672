"""The store that keeps one JSON file for each checkpoint."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from twinflow._core.errors import WorkflowCheckpointException

from ._checkpoint import WorkflowCheckpoint
from ._directory import Directory, is_store
from ._disk import make_private_directory, retry
from ._document import damaged
from ._leases import SessionKey, SessionRecord
from ._ledger import Ledger, Selection
from ._locks import file_locks
from ._memory import LedgerStorage
from ._registry import as_declared
from ._storage import Job, Result, Saving, check_id, no_store_at

# A program that makes a store for each request should not read the index each time.
_directory_at = functools.lru_cache(maxsize=8)(Directory)


class FileCheckpointStorage(LedgerStorage):
    """Keeps each checkpoint as `<id>.json` in a directory, which several processes may share.

    Args:
        storage_path: The directory. It is made if need be.
        allowed_checkpoint_types: Classes, or their names as "module:qualname", that no handler declares
            but this store's checkpoints may hold.
        keep_last: How many checkpoints to keep for each session. All, by default.
        create: Whether to make the store if it is not there. If not, using it raises `WorkflowCheckpointException`.
    """

    _INDENTS = True

    def __init__(
        self,
        storage_path: str | os.PathLike[str],
        *,
        allowed_checkpoint_types: Iterable[str | type] | None = None,
        keep_last: int | None = None,
        create: bool = True,
    ) -> None:
        self.storage_path = Path(storage_path).expanduser().absolute()
        super().__init__(str(self.storage_path), keep_last, file_locks(self.storage_path / ".running"))
        self.allowed_types = as_declared(allowed_checkpoint_types or ())
        try:
            if not create and not is_store(self.storage_path):
                raise no_store_at(self.location)
            make_private_directory(self.storage_path)
        except OSError as error:
            raise WorkflowCheckpointException(f"Cannot use {self.location} as a directory: {error}") from error
        self._directory = _directory_at(self.storage_path)

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        # A file appears whole or not at all, so this needs no lock, and works in a directory that is read-only.
        check_id(checkpoint_id)
        try:
            return await self._directory.worker.run(lambda: self._load(checkpoint_id))
        except self._FAULTS as error:
            raise self._fault(f"load checkpoint {checkpoint_id!r}", error) from error

    async def close(self) -> None:
        """End the store's thread. Further use starts it again."""
        await self._directory.worker.stop()

    @property
    def _ledger(self) -> Ledger:
        return self._directory.ledger

    async def _run(self, job: Job[Result]) -> Result:
        def run_held() -> Result:
            with self._directory.held():
                return job.work()

        return await self._directory.worker.run(lambda: retry(run_held, _is_busy), job.then)

    def _put(self, saving: Saving) -> None:
        directory, entry = self._directory, saving.entry
        directory.put(entry, saving.body, saving.parts)
        if self.keep_last is not None and (surplus := directory.ledger.surplus(entry.key, self.keep_last)):
            directory.drop(surplus, durably=False)

    def _get(self, checkpoint_id: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return Path(self._directory.path_of(checkpoint_id)).read_bytes()
        return None

    def _get_parts(self, key: SessionKey, names: Collection[str]) -> dict[str, bytes]:
        parts = {}
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                parts[name] = (self.storage_path / name).read_bytes()
        return parts

    def _forget(self, keys: Collection[SessionKey]) -> None:
        self._directory.forget(keys)

    def _remove(self, checkpoint_id: str) -> bool:
        existed = checkpoint_id in self._directory.ledger.entries or self._exists(checkpoint_id)
        if existed:
            self._directory.drop([checkpoint_id], durably=True)
        return existed

    def _ids(self, selection: Selection) -> list[str]:
        self._directory.reconcile()
        self._require_all_readable()
        return self._directory.ledger.ids(selection)

    def _latest(self, selection: Selection) -> str | None:
        found = self._on_disk(lambda: list(filter(None, [self._directory.ledger.latest(selection)])))
        return found[0] if found else None

    def _set_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        # After most checkpoints the index can tell all this already.
        has_journal = entries or len(self._ledger.journals.get(record.key, ())) > start
        if has_journal or self._ledger.records.get(record.key) != record:
            self._directory.put_session(record, start, entries)

    def _holders(self, request_id: str, workflow_name: str | None) -> list[SessionRecord]:
        look_up = functools.partial(self._ledger.holders, request_id, workflow_name)
        self._on_disk(lambda: [record.checkpoint_id for record in look_up() if record.checkpoint_id])
        return look_up()

    def _on_disk(self, look_up: Callable[[], list[str]]) -> list[str]:
        """What the index says, allowing for whole sessions whose files were removed by hand."""
        self._require_all_readable()
        if not all(map(self._exists, look_up())):
            self._directory.reconcile()
        found = look_up()
        for checkpoint_id in found:
            if not self._exists(checkpoint_id):
                raise damaged(self._subject(checkpoint_id), "its file is missing")
        return found

    def _exists(self, checkpoint_id: str) -> bool:
        return Path(self._directory.path_of(checkpoint_id)).exists()

    def _require_all_readable(self) -> None:
        if self._directory.unreadable:
            self._directory.reconcile()
        for error in self._directory.unreadable:
            raise error

    def _subject(self, checkpoint_id: str) -> str:
        return f"Checkpoint {checkpoint_id!r} in {self._directory.path_of(checkpoint_id)}"


def _is_busy(error: Exception) -> bool:
    return isinstance(error, BlockingIOError)
