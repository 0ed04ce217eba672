"""What the SQLite and PostgreSQL stores have in common: every statement about checkpoints and sessions.

The statements are in SQLite's spelling. Those of a runner's write depend neither on a read nor on each other's
results, so a database that is a network away may take them all at once.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, Protocol

import attrs
import orjson

from twinflow._core.errors import WorkflowCheckpointException
from twinflow._core.shape import is_generated

from ._errors import DamagedCheckpointError
from ._leases import SessionKey, SessionRecord, SessionStatus, StoredSession
from ._ledger import MAX_HOLDERS, Entry, Selection, request_id_of
from ._locks import SessionLocks
from ._storage import IndexedStorage, Saving

_UNESCAPED = "replace(replace({0}, char(1, 1), char(0)), char(1, 2), char(1)) AS {0}"
PAIRS = f"(SELECT {_UNESCAPED.format('key')}, {_UNESCAPED.format('value')} FROM json_each(?))"
"""The rows of a parameter that `_pairs` made."""

IN_SESSION = "workflow_name = ? AND session_id = ?"
_RECORD = "workflow_name, session_id, status, updated_at, checkpoint_id, request_ids, error, due_at"
_TABLES_OF_A_SESSION = ("sessions", "checkpoints", "parts", "requests", "journal", "answers")
_PRUNED_AT_ONCE = 200


class Database(Protocol):
    """A connection, as a job of the store sees it."""

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        """Run a statement now, and return its rows."""

    def change(self, statement: str, *parameters: object) -> None:
        """Run a statement by the end of the job. Unless `hold` was called, nothing else in the job may depend on it."""

    def hold(self, *keys: SessionKey) -> None:
        """From here to the end of the job, statements run in order and nobody else writes to these sessions."""


class SqlStorage(IndexedStorage):
    def __init__(self, location: str, keep_last: int | None, locks: SessionLocks, database: Database) -> None:
        super().__init__(location, keep_last, locks)
        self._execute, self._change, self._hold = database.execute, database.change, database.hold

    def _put(self, saving: Saving) -> None:
        entry, key = saving.entry, saving.entry.key
        if saving.has_update:  # A runner's checkpoint is new, and becomes the latest.
            frees_parts = self.keep_last is not None and self._has_parts(key)
            if frees_parts or saving.parts:
                self._hold(key)
            self._insert(saving)
            self._keep_last(key, besides=entry.id)
        else:
            self._hold(key)
            if (earlier := self._session_of(entry.id)) not in (None, key):
                self._remove(entry.id)
            self._insert(saving)
            if self._select(key, "DESC LIMIT 1") == [entry.id]:
                self._put_session(entry.to_record(), len(self._journal(key)), ())
            self._keep_last(key)
            frees_parts = self.keep_last is not None or earlier == key
        if frees_parts:
            self._free_parts(key)

    def _insert(self, saving: Saving) -> None:
        entry, key = saving.entry, saving.entry.key
        self._change(
            "INSERT INTO twinflow_checkpoints "
            "(checkpoint_id, workflow_name, session_id, graph_signature_hash, saved_as, parts, document) "
            "VALUES (?, ?, ?, ?, ?, ?, CAST(? AS TEXT)) ON CONFLICT (checkpoint_id) DO UPDATE "
            "SET graph_signature_hash = excluded.graph_signature_hash, parts = excluded.parts, "
            "document = excluded.document",
            *(entry.id, *key, entry.signature, None if entry.workflow == key[0] else entry.workflow),
            *(" ".join(saving.parts) or None, saving.body),
        )
        if entry.answers:
            self._change(
                f"INSERT INTO twinflow_answers SELECT ?, ?, key, ?, value FROM {PAIRS} WHERE true "
                "ON CONFLICT DO NOTHING",
                *(*key, entry.id, _pairs((answer, request_id_of(answer)) for answer in entry.answers)),
            )
        if saving.parts:
            query = f"SELECT name FROM twinflow_parts WHERE {IN_SESSION} AND name IN (SELECT key FROM {PAIRS})"
            for name in saving.parts.keys() - self._column(query, *key, _members(saving.parts)):
                self._change(
                    "INSERT INTO twinflow_parts VALUES (?, ?, ?, CAST(? AS TEXT))", *key, name, saving.parts[name]
                )

    def _keep_last(self, key: SessionKey, besides: str = "") -> None:
        if self.keep_last is not None:
            others = f"FROM twinflow_checkpoints WHERE {IN_SESSION} AND checkpoint_id != ?"
            self._change(
                f"DELETE {others} AND position <= (SELECT position {others} ORDER BY position DESC LIMIT 1 OFFSET ?)",
                *(*key, besides, *key, besides, min(self.keep_last, 2**62) - bool(besides)),
            )

    def _has_parts(self, key: SessionKey) -> bool:
        return bool(self._execute(f"SELECT 1 FROM twinflow_parts WHERE {IN_SESSION} LIMIT 1", *key))

    def _free_parts(self, key: SessionKey) -> None:
        if not (unused := set(self._column(f"SELECT name FROM twinflow_parts WHERE {IN_SESSION}", *key))):
            return
        query = f"SELECT DISTINCT parts FROM twinflow_checkpoints WHERE {IN_SESSION} AND parts IS NOT NULL"
        for names in self._column(query, *key):
            unused.difference_update(names.split())
        for name in unused:
            self._change(f"DELETE FROM twinflow_parts WHERE {IN_SESSION} AND name = ?", *key, name)

    def _get(self, checkpoint_id: str) -> bytes | None:
        query = "SELECT CAST(document AS BLOB) FROM twinflow_checkpoints WHERE checkpoint_id = ?"
        body: bytes | None = self._one(query, checkpoint_id)
        return body

    def _get_parts(self, key: SessionKey, names: Collection[str]) -> dict[str, bytes]:
        query = (
            "SELECT name, CAST(document AS BLOB) FROM twinflow_parts "
            f"WHERE {IN_SESSION} AND name IN (SELECT key FROM {PAIRS})"
        )
        return dict(self._execute(query, *key, _members(names)))

    def _remove(self, checkpoint_id: str) -> bool:
        if (key := self._session_of(checkpoint_id)) is None:
            return False
        self._hold(key)
        if self._session_of(checkpoint_id) != key:  # Somebody else was quicker.
            return False
        self._change("DELETE FROM twinflow_checkpoints WHERE checkpoint_id = ?", checkpoint_id)
        self._free_parts(key)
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
            self._put_session(attrs.evolve(entry.to_record(), workflow_name=key[0], id=key[1]), 0, ())
            return
        self._forget([key])

    def _forget(self, keys: Collection[SessionKey]) -> None:
        for workflow_name, session_ids in _by_workflow(keys):
            for table in _TABLES_OF_A_SESSION:
                self._change(
                    f"DELETE FROM twinflow_{table} WHERE workflow_name = ? AND session_id IN (SELECT key FROM {PAIRS})",
                    *(workflow_name, session_ids),
                )

    def _completed_before(self, time: float, workflow_name: str | None, after: SessionKey | None) -> list[SessionKey]:
        rest, values = _after(workflow_name, after)
        return self._execute(
            "SELECT workflow_name, session_id FROM twinflow_sessions INDEXED BY twinflow_by_status "
            f"WHERE status = 'completed' AND {rest} AND updated_at < ? "
            f"ORDER BY workflow_name, session_id LIMIT {_PRUNED_AT_ONCE}",
            *(*values, time),
        )

    def _records_of(self, keys: Collection[SessionKey]) -> list[SessionRecord]:
        query = f"WHERE workflow_name = ? AND session_id IN (SELECT key FROM {PAIRS})"
        return [record for group in _by_workflow(keys) for record in self._records(query, *group)]

    def _ids(self, selection: Selection) -> list[str]:
        return self._select(selection, "ASC")

    def _latest(self, selection: Selection) -> str | None:
        return next(iter(self._select(selection, "DESC LIMIT 1")), None)

    def _read(self, key: SessionKey) -> StoredSession:
        rows = self._execute(
            f"SELECT {_RECORD}, journal_length, (SELECT CAST(document AS BLOB) FROM twinflow_checkpoints "
            f"WHERE checkpoint_id = session.checkpoint_id) FROM twinflow_sessions AS session WHERE {IN_SESSION}",
            *key,
        )
        for *row, length, body in rows:
            record, journal = _record_from(row), self._journal(key) if length else ()
            if len(journal) != length:
                raise self._damaged(f"the journal of session {key[1]!r} has {len(journal)} of its {length} entries")
            checkpoint = None if record.checkpoint_id is None else self._open(record.checkpoint_id, body)
            return StoredSession(record, checkpoint, tuple(journal))
        return StoredSession()

    def _damaged(self, reason: str) -> DamagedCheckpointError:
        return DamagedCheckpointError(
            f"The database {self.location} is damaged: {reason}. Run REINDEX on it, or restore it from a backup."
        )

    def _record(self, key: SessionKey) -> SessionRecord | None:
        return next(iter(self._records(f"WHERE {IN_SESSION}", *key)), None)

    def _journal(self, key: SessionKey) -> Sequence[str]:
        return self._column(f"SELECT entry FROM twinflow_journal WHERE {IN_SESSION} ORDER BY position", *key)

    def _put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        key, row, length = record.key, record.to_row(), start + len(entries)
        row[5] = orjson.dumps(row[5]).decode()
        self._change(
            f"INSERT INTO twinflow_sessions AS session ({_RECORD}, journal_length) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (workflow_name, session_id) DO UPDATE SET status = excluded.status, "
            "updated_at = excluded.updated_at, request_ids = excluded.request_ids, error = excluded.error, "
            "checkpoint_id = coalesce(excluded.checkpoint_id, session.checkpoint_id), due_at = excluded.due_at, "
            "journal_length = excluded.journal_length",
            *(*row, length),
        )
        self._change(f"DELETE FROM twinflow_journal WHERE {IN_SESSION} AND position >= ?", *key, length)
        if entries:
            self._change(
                f"INSERT INTO twinflow_journal SELECT ?, ?, CAST(key AS INTEGER), value FROM {PAIRS} WHERE true "
                "ON CONFLICT (workflow_name, session_id, position) DO UPDATE SET entry = excluded.entry",
                *(*key, _pairs((str(position), entry) for position, entry in enumerate(entries, start))),
            )
        self._set_requests(key, record.request_ids)

    def _set_requests(self, key: SessionKey, request_ids: Collection[str]) -> None:
        delete = f"DELETE FROM twinflow_requests WHERE {IN_SESSION}"
        if not request_ids:
            self._change(delete, *key)
            return
        members = _members(request_ids)
        self._change(f"{delete} AND request_id NOT IN (SELECT key FROM {PAIRS})", *key, members)
        self._change(
            f"INSERT INTO twinflow_requests SELECT ?, ?, key FROM {PAIRS} WHERE true ON CONFLICT DO NOTHING",
            *(*key, members),
        )

    def _holders(self, request_id: str, workflow_name: str | None) -> list[SessionRecord]:
        tests, values = _where({"request_id = ?": request_id, "workflow_name = ?": workflow_name})
        asking = (
            "SELECT workflow_name, session_id FROM twinflow_requests INDEXED BY twinflow_by_request "
            f"WHERE {tests} LIMIT {MAX_HOLDERS}"
        )
        return self._records(f"WHERE (workflow_name, session_id) IN ({asking})", *values)

    def _answers(self, request_id: str, workflow_name: str, session_id: str | None) -> list[str]:
        tests = {"request_id = ?": request_id, "workflow_name = ?": workflow_name, "session_id = ?": session_id}
        where, values = _where(tests)
        query = f"SELECT answer FROM twinflow_answers INDEXED BY twinflow_by_answered WHERE {where}"
        return self._column(f"{query} LIMIT 1" if session_id is None else query, *values)

    def _page(
        self, workflow_name: str | None, statuses: Collection[SessionStatus], after: SessionKey | None, limit: int
    ) -> list[SessionRecord]:
        rest, values = _after(workflow_name, after)
        # In one statement, so that a session whose status changes meanwhile is listed once.
        query = " UNION ALL ".join(
            f"SELECT * FROM (SELECT {_RECORD} FROM twinflow_sessions INDEXED BY twinflow_by_status "
            f"WHERE status = '{status}' AND {rest} ORDER BY workflow_name, session_id LIMIT ?) AS page"
            for status in statuses
        )
        rows = sorted(self._execute(query, *(*values, min(limit, 2**62)) * len(statuses)), key=lambda row: row[:2])
        return list(map(_record_from, rows[:limit]))

    def _overdue(self, workflow_name: str, now: float) -> list[str]:
        return self._column(
            "SELECT session_id FROM twinflow_sessions INDEXED BY twinflow_by_deadline "
            "WHERE workflow_name = ? AND due_at <= ? AND status = 'waiting' ORDER BY due_at",
            *(workflow_name, float(now)),
        )

    def _records(self, condition: str, *parameters: object) -> list[SessionRecord]:
        rows = self._execute(f"SELECT {_RECORD} FROM twinflow_sessions {condition}", *parameters)
        return list(map(_record_from, rows))

    def _session_of(self, checkpoint_id: str) -> SessionKey | None:
        query = "SELECT workflow_name, session_id FROM twinflow_checkpoints WHERE checkpoint_id = ?"
        return next(iter(self._execute(query, checkpoint_id)), None)

    def _is_earlier_name(self, workflow_name: str | None) -> bool:
        """Whether it is the random name under which format 1.0 saved an unnamed workflow."""
        query = "SELECT 1 FROM twinflow_checkpoints WHERE saved_as = ? LIMIT 1"
        return is_generated(workflow_name or "") and bool(self._execute(query, workflow_name))

    def _select(self, selection: Selection, order: str) -> list[str]:
        column = "saved_as" if self._is_earlier_name(selection[0]) else "workflow_name"
        tests, values = _where({f"{column} = ?": selection[0], "session_id = ?": selection[1]})
        query = f"SELECT checkpoint_id FROM twinflow_checkpoints WHERE {tests} ORDER BY position {order}"
        return self._column(query, *values)

    def _column(self, query: str, *parameters: object) -> list[Any]:
        return [value for (value,) in self._execute(query, *parameters)]

    def _one(self, query: str, *parameters: object) -> Any:
        return next(iter(self._column(query, *parameters)), None)


def escape(text: str) -> str:
    """The text without NUL, which neither PostgreSQL nor SQLite's JSON can hold. Texts keep their order."""
    return text.replace("\1", "\1\2").replace("\0", "\1\1")


def unescape(text: str) -> str:
    return text.replace("\1\1", "\0").replace("\1\2", "\1")


def _pairs(pairs: Iterable[tuple[str, str]]) -> str:
    return orjson.dumps({escape(key): escape(value) for key, value in pairs}).decode()


def _members(keys: Iterable[str]) -> str:
    return _pairs((key, "") for key in keys)


def _by_workflow(keys: Iterable[SessionKey]) -> list[tuple[str, str]]:
    """Each workflow's name, with its sessions' ids as `_members`."""
    groups: dict[str, list[str]] = {}
    for workflow_name, session_id in keys:
        groups.setdefault(workflow_name, []).append(session_id)
    return [(workflow_name, _members(session_ids)) for workflow_name, session_ids in groups.items()]


def _record_from(row: Sequence[Any]) -> SessionRecord:
    return SessionRecord.from_row([*row[:5], orjson.loads(row[5]), *row[6:]])


def _where(tests: dict[str, str | None]) -> tuple[str, list[str]]:
    """The tests that have a value, joined, and their values."""
    given = {test: value for test, value in tests.items() if value is not None}
    return " AND ".join(given) or "true", list(given.values())


def _after(workflow_name: str | None, after: SessionKey | None) -> tuple[str, Sequence[str]]:
    """The test for a workflow's sessions that come after a key, in a form that an index can serve, and its values."""
    if workflow_name is None:
        return ("true", ()) if after is None else ("(workflow_name, session_id) > (?, ?)", after)
    if after is None or after[0] < workflow_name:
        return "workflow_name = ?", [workflow_name]
    return ("workflow_name = ? AND session_id > ?", after) if after[0] == workflow_name else ("false", ())
