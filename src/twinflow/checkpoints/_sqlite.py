"""The store that keeps checkpoints in one SQLite database."""

import os
import sqlite3
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import orjson

from twinflow._core.errors import WorkflowCheckpointException

from ._errors import DamagedCheckpointError
from ._leases import SessionKey, SessionRecord, SessionStatus
from ._ledger import MAX_HOLDERS, Entry, Selection, request_id_of
from ._locks import file_locks
from ._sqlite_file import Database
from ._storage import IndexedStorage, Result, Saving
from ._threads import Worker

_IN_SESSION = "workflow_name = ? AND session_id = ?"
_RECORD = "workflow_name, session_id, status, updated_at, checkpoint_id, request_ids, error, due_at"


class SqliteCheckpointStorage(IndexedStorage):
    """Keeps checkpoints in a SQLite database, which the processes of one machine may share.

    Args:
        path: The database file. It is made if need be, and may hold other tables.
        keep_last: How many checkpoints to keep for each session. All, by default.
    """

    _FAULTS = (*IndexedStorage._FAULTS, sqlite3.Error)

    def __init__(self, path: str | os.PathLike[str], *, keep_last: int | None = None) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise WorkflowCheckpointException("Give the database a file's path, or use InMemoryCheckpointStorage.")
        self.path = Path(path).expanduser().absolute()
        super().__init__(str(self.path), keep_last, file_locks(Path(f"{self.path.resolve()}-running")))
        self._worker = Worker()
        self._database = Database(self.path)
        self._execute = self._database.execute

    async def close(self) -> None:
        """Let go of the file and the store's thread. Further use opens them again."""
        await self._worker.stop(self._database.close)

    async def _run(self, job: Callable[[], Result], *, writes: bool, then: Callable[[], None]) -> Result:
        return await self._worker.run(lambda: self._database.transact(job, self._add_records, writes=writes), then)

    def _add_records(self) -> None:
        """Give each session a record, in a database whose tables have just been upgraded."""
        for key in self._execute("SELECT DISTINCT workflow_name, session_id FROM twinflow_checkpoints"):
            self._follow_latest(key)

    def _put(self, saving: Saving) -> None:
        entry, key = saving.entry, saving.entry.key
        if (earlier := self._session_of(entry.id)) not in (None, key):
            self._remove(entry.id)
        self._execute(
            "INSERT INTO twinflow_checkpoints VALUES (NULL, ?, ?, ?, ?, CAST(? AS TEXT), ?) "
            "ON CONFLICT (checkpoint_id) DO UPDATE "
            "SET graph_signature_hash = excluded.graph_signature_hash, document = excluded.document",
            *(entry.id, *key, entry.signature, saving.body, None if entry.workflow == key[0] else entry.workflow),
        )
        for answer in entry.answers:
            row = *key, answer, entry.id, request_id_of(answer)
            self._execute("INSERT OR IGNORE INTO twinflow_answers VALUES (?, ?, ?, ?, ?)", *row)
        if not saving.has_update and (earlier != key or self._select(key, "DESC LIMIT 1") == [entry.id]):
            self._put_session(entry.to_record(), len(self._journal(key)), ())
        if self.keep_last is not None:
            for checkpoint_id in self._select(key, f"DESC LIMIT -1 OFFSET {min(self.keep_last, 2**62)}"):
                self._execute("DELETE FROM twinflow_checkpoints WHERE checkpoint_id = ?", checkpoint_id)

    def _get(self, checkpoint_id: str) -> bytes | None:
        query = "SELECT CAST(document AS BLOB) FROM twinflow_checkpoints WHERE checkpoint_id = ?"
        body: bytes | None = self._one(query, checkpoint_id)
        return body

    def _remove(self, checkpoint_id: str) -> bool:
        if (key := self._session_of(checkpoint_id)) is None:
            return False
        self._execute("DELETE FROM twinflow_checkpoints WHERE checkpoint_id = ?", checkpoint_id)
        if (record := self._record(key)) is None or record.checkpoint_id == checkpoint_id:
            self._follow_latest(key)
        return True

    def _follow_latest(self, key: SessionKey) -> None:
        """Give a session the record that follows from its latest checkpoint, or forget it if it has none."""
        for checkpoint_id in self._select(key, "DESC LIMIT 1"):
            try:
                entry = Entry.of(self._load(checkpoint_id))
            except WorkflowCheckpointException:  # Whoever opens the session is told.
                entry = Entry(checkpoint_id, *key, "", "", (), (), status="interrupted")
            record = entry.to_record()
            self._put_session(SessionRecord.from_row([*key, *record.to_row()[2:]]), 0, ())
            return
        self._set_requests(key, ())
        for table in "twinflow_sessions", "twinflow_journal", "twinflow_answers":
            self._execute(f"DELETE FROM {table} WHERE {_IN_SESSION}", *key)

    def _ids(self, selection: Selection) -> list[str]:
        ids = self._select(selection, "ASC")
        self._check_latest(selection, ids[-1] if ids else None)
        return ids

    def _latest(self, selection: Selection) -> str | None:
        latest = next(iter(self._select(selection, "DESC LIMIT 1")), None)
        self._check_latest(selection, latest)
        return latest

    def _check_latest(self, selection: Selection, latest: str | None) -> None:
        """SQLite keeps no checksum of an index, so what one says is checked against the sessions' own table."""
        workflow_name, session_id = selection
        if workflow_name is None and latest is not None:
            workflow_name = (self._session_of(latest) or ("", ""))[0]
        if workflow_name is None or self._is_earlier_name(workflow_name):
            return
        if session_id is None:
            query = "SELECT checkpoint_id FROM twinflow_sessions WHERE workflow_name = ? ORDER BY position DESC LIMIT 1"
            recorded = self._one(query, workflow_name)
        else:
            query = f"SELECT checkpoint_id FROM twinflow_sessions WHERE {_IN_SESSION}"
            recorded = self._one(query, workflow_name, session_id)
        if recorded != latest:
            raise self._damaged(f"one index gives {latest!r} as the latest checkpoint, and another {recorded!r}")

    def _damaged(self, reason: str) -> DamagedCheckpointError:
        return DamagedCheckpointError(
            f"The database {self.location} is damaged: {reason}. Run REINDEX on it, or restore it from a backup."
        )

    def _record(self, key: SessionKey) -> SessionRecord | None:
        return next(iter(self._records(f"WHERE {_IN_SESSION}", *key)), None)

    def _journal(self, key: SessionKey) -> Sequence[str]:
        if not (length := self._one(f"SELECT journal_length FROM twinflow_sessions WHERE {_IN_SESSION}", *key)):
            return ()
        rows = self._execute(f"SELECT entry FROM twinflow_journal WHERE {_IN_SESSION} ORDER BY position", *key)
        if len(rows) != length:
            raise self._damaged(f"the journal of session {key[1]!r} has {len(rows)} of its {length} entries")
        return [entry for (entry,) in rows]

    def _put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        key, row = record.key, record.to_row()
        self._set_requests(key, record.request_ids)
        row[5] = orjson.dumps(row[5]).decode()
        self._execute(
            f"INSERT OR REPLACE INTO twinflow_sessions ({_RECORD}, journal_length, position) VALUES "
            "(?, ?, ?, ?, ?, ?, ?, ?, ?, (SELECT position FROM twinflow_checkpoints WHERE checkpoint_id = ?))",
            *(*row, start + len(entries), record.checkpoint_id),
        )
        self._execute(f"DELETE FROM twinflow_journal WHERE {_IN_SESSION} AND position >= ?", *key, start)
        for position, entry in enumerate(entries, start):
            self._execute("INSERT INTO twinflow_journal VALUES (?, ?, ?, ?)", *key, position, entry)

    def _set_requests(self, key: SessionKey, request_ids: Collection[str]) -> None:
        stored = self._one(f"SELECT request_ids FROM twinflow_sessions WHERE {_IN_SESSION}", *key)
        before, after = set(orjson.loads(stored or "[]")), set(request_ids)
        for request_id in before - after:
            self._execute(f"DELETE FROM twinflow_requests WHERE request_id = ? AND {_IN_SESSION}", request_id, *key)
        for request_id in after - before:
            self._execute("INSERT OR IGNORE INTO twinflow_requests VALUES (?, ?, ?)", request_id, *key)

    def _holders(self, request_id: str, workflow_name: str | None) -> list[SessionRecord]:
        tests, values = _where({"request_id = ?": request_id, "workflow_name = ?": workflow_name})
        query = f"SELECT workflow_name, session_id FROM twinflow_requests WHERE {tests} LIMIT {MAX_HOLDERS}"
        return [record for key in self._execute(query, *values) if (record := self._record(key))]

    def _answers(self, request_id: str, workflow_name: str, session_id: str | None) -> list[str]:
        tests = {"request_id = ?": request_id, "workflow_name = ?": workflow_name, "session_id = ?": session_id}
        where, values = _where(tests)
        query = f"SELECT answer FROM twinflow_answers INDEXED BY twinflow_by_answered WHERE {where} LIMIT ?"
        return [answer for (answer,) in self._execute(query, *values, 1 if session_id is None else -1)]

    def _page(
        self, workflow_name: str | None, statuses: Collection[SessionStatus], after: SessionKey | None, limit: int
    ) -> list[SessionRecord]:
        records = []
        for status in statuses:
            if workflow_name is None:
                rest, values = "(workflow_name, session_id) > (?, ?)", after or ("", "")
            elif after is None or after[0] <= workflow_name:
                last = after[1] if after is not None and after[0] == workflow_name else None
                rest, values = (
                    f"workflow_name = ? AND session_id {'>=' if last is None else '>'} ?",
                    (workflow_name, last or ""),
                )
            else:
                break
            query = f"WHERE status = ? AND {rest} ORDER BY workflow_name, session_id LIMIT ?"
            records += self._records(f"INDEXED BY twinflow_by_status {query}", status, *values, limit)
        return records

    def _overdue(self, workflow_name: str, now: float) -> list[str]:
        query = "INDEXED BY twinflow_by_deadline WHERE workflow_name = ? AND due_at <= ? AND status = 'waiting'"
        return [record.id for record in self._records(query, workflow_name, now)]

    def _records(self, condition: str, *parameters: object) -> list[SessionRecord]:
        rows = self._execute(f"SELECT {_RECORD} FROM twinflow_sessions {condition}", *parameters)
        return [SessionRecord.from_row([*row[:5], orjson.loads(row[5]), *row[6:]]) for row in rows]

    def _session_of(self, checkpoint_id: str) -> SessionKey | None:
        query = "SELECT workflow_name, session_id FROM twinflow_checkpoints WHERE checkpoint_id = ?"
        return next(iter(self._execute(query, checkpoint_id)), None)

    def _is_earlier_name(self, workflow_name: str | None) -> bool:
        """Whether it is the random name under which format 1.0 saved an unnamed workflow."""
        return self._one("SELECT 1 FROM twinflow_checkpoints WHERE saved_as = ? LIMIT 1", workflow_name) is not None

    def _select(self, selection: Selection, order: str) -> list[str]:
        column = "saved_as" if self._is_earlier_name(selection[0]) else "workflow_name"
        tests, values = _where({f"{column} = ?": selection[0], "session_id = ?": selection[1]})
        query = f"SELECT checkpoint_id FROM twinflow_checkpoints WHERE {tests} ORDER BY position {order}"
        return [checkpoint_id for (checkpoint_id,) in self._execute(query, *values)]

    def _one(self, query: str, *parameters: object) -> Any:
        rows = self._execute(query, *parameters)
        return rows[0][0] if rows else None


def _where(tests: dict[str, str | None]) -> tuple[str, list[str]]:
    """The tests that have a value, joined, and their values."""
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given) or "1", list(given.values())
