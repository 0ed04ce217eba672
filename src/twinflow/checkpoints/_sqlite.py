"""The store that keeps checkpoints in one SQLite database."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from twinflow._core.errors import WorkflowCheckpointException

from ._leases import SessionKey, SessionRecord, StoredSession
from ._ledger import Selection
from ._locks import file_locks
from ._sql import IN_SESSION, SqlStorage
from ._sqlite_file import SqliteFile
from ._storage import IndexedStorage, Job, Result
from ._threads import Worker


class SqliteCheckpointStorage(SqlStorage):
    """Keeps checkpoints in a SQLite database, which the processes of one machine may share.

    Args:
        path: The database file. It is made if need be, and may hold other tables.
        keep_last: How many checkpoints to keep for each session. All, by default.
        create: Whether to make the store if it is not there. If not, using it raises `WorkflowCheckpointException`.
    """

    _FAULTS = (*IndexedStorage._FAULTS, sqlite3.Error)

    def __init__(self, path: str | os.PathLike[str], *, keep_last: int | None = None, create: bool = True) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise WorkflowCheckpointException("Give the database a file's path, or use InMemoryCheckpointStorage.")
        self.path = Path(path).expanduser().absolute()
        self._database = SqliteFile(self.path, create=create)
        super().__init__(str(self.path), keep_last, file_locks(Path(f"{self.path.resolve()}-running")), self._database)
        self._worker = Worker()

    async def close(self) -> None:
        """Let go of the file and the store's thread. Further use opens them again."""
        await self._worker.stop(self._database.close)

    async def _run(self, job: Job[Result]) -> Result:
        if (
            job.access == "write"
        ):  # Those that have gathered share one flush. A session's next write must see its release.
            return await self._worker.run(job.work, job.then, together=self._commit, key=job.key)
        return await self._worker.run(
            lambda: self._database.transact(job.work, self._add_records, writes=False), job.then
        )

    def _commit(self, works: Sequence[Callable[[], Any]]) -> list[Any]:
        return self._database.transact(lambda: [work() for work in works], self._add_records, writes=True)

    def _add_records(self) -> None:
        """Give each session a record, in a database whose tables have just been upgraded."""
        for key in self._execute("SELECT DISTINCT workflow_name, session_id FROM twinflow_checkpoints"):
            self._follow_latest(key)

    def _put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        # Most writes only move a running session on to its next checkpoint, which leaves most pages as they are.
        position = "(SELECT position FROM twinflow_checkpoints WHERE checkpoint_id = ?)"  # For `_check_latest`.
        latest, key = record.checkpoint_id, record.key
        is_plain = latest and not (start or entries or record.request_ids or record.error or record.due_at is not None)
        if is_plain and self._database.count_changes(
            f"UPDATE twinflow_sessions SET updated_at = ?, checkpoint_id = ?, position = {position} WHERE {IN_SESSION} "
            "AND status = ? AND request_ids = '[]' AND journal_length = 0 AND error IS NULL AND due_at IS NULL",
            *(record.updated_at.timestamp(), latest, latest, *key, record.status),
        ):
            return
        super()._put_session(record, start, entries)
        if latest is not None:
            self._change(f"UPDATE twinflow_sessions SET position = {position} WHERE {IN_SESSION}", latest, *key)

    def _ids(self, selection: Selection) -> list[str]:
        ids = super()._ids(selection)
        self._check_latest(selection, ids[-1] if ids else None)
        return ids

    def _latest(self, selection: Selection) -> str | None:
        latest = super()._latest(selection)
        self._check_latest(selection, latest)
        return latest

    def _read(self, key: SessionKey) -> StoredSession:
        stored = super()._read(key)
        if not self._is_earlier_name(key[0]):
            self._compare(super()._latest(key), None if stored.record is None else stored.record.checkpoint_id)
        return stored

    def _check_latest(self, selection: Selection, latest: str | None) -> None:
        """SQLite keeps no checksum of an index, so what one says is checked against the sessions' own table."""
        workflow_name, session_id = selection
        if workflow_name is None and latest is not None:
            workflow_name = (self._session_of(latest) or ("", ""))[0]
        if workflow_name is None or self._is_earlier_name(workflow_name):
            return
        if session_id is None:
            query = "SELECT checkpoint_id FROM twinflow_sessions WHERE workflow_name = ? ORDER BY position DESC LIMIT 1"
            self._compare(latest, self._one(query, workflow_name))
        else:
            query = f"SELECT checkpoint_id FROM twinflow_sessions WHERE {IN_SESSION}"
            self._compare(latest, self._one(query, workflow_name, session_id))

    def _compare(self, latest: str | None, recorded: str | None) -> None:
        if recorded != latest:
            raise self._damaged(f"one index gives {latest!r} as the latest checkpoint, and another {recorded!r}")
