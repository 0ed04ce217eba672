"""The store that keeps checkpoints in one SQLite database."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from twinflow._core.errors import WorkflowCheckpointException

from ._disk import make_private_directory, retry
from ._ledger import Selection
from ._storage import LOCK_TIMEOUT, IndexedStorage, Result, Saving
from ._worker import Worker

_SCHEMA_VERSION = 1
_SCHEMA = f"""
CREATE TABLE twinflow_schema (version INTEGER NOT NULL);
INSERT INTO twinflow_schema VALUES ({_SCHEMA_VERSION});
CREATE TABLE twinflow_checkpoints (
    position INTEGER PRIMARY KEY,
    checkpoint_id TEXT NOT NULL UNIQUE,
    workflow_name TEXT NOT NULL,
    session_id TEXT NOT NULL,
    graph_signature_hash TEXT NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX twinflow_by_workflow ON twinflow_checkpoints (workflow_name);
CREATE INDEX twinflow_by_session ON twinflow_checkpoints (session_id);
CREATE INDEX twinflow_by_workflow_and_session ON twinflow_checkpoints (workflow_name, session_id);
CREATE TABLE twinflow_requests (
    checkpoint_id TEXT NOT NULL,
    request_id TEXT NOT NULL,
    PRIMARY KEY (checkpoint_id, request_id)
) WITHOUT ROWID;
CREATE INDEX twinflow_by_request ON twinflow_requests (request_id);
CREATE TABLE twinflow_answers (
    workflow_name TEXT NOT NULL,
    session_id TEXT NOT NULL,
    answer TEXT NOT NULL,
    checkpoint_id TEXT NOT NULL,
    PRIMARY KEY (workflow_name, session_id, answer)
) WITHOUT ROWID
"""
_IN_SESSION = "workflow_name = ? AND session_id = ?"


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
        super().__init__(str(self.path), keep_last)
        self._worker = Worker()
        self._thread = threading.local()  # The connection belongs to the worker's thread, and ends with it.

    async def close(self) -> None:
        """Let go of the file, as Windows requires before it is moved or deleted. Further use opens it again."""

        def disconnect() -> None:
            if (connection := vars(self._thread).pop("connection", None)) is not None:
                connection.close()

        await self._worker.run(disconnect)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, job: Callable[[], Result], *, writes: bool) -> Result:
        def transact() -> Result:
            if not hasattr(self._thread, "connection"):
                self._thread.connection = _connect(self.path)
            with _transaction(self._thread.connection, writes=writes):
                return job()

        return await self._worker.run(transact)

    def _put(self, saving: Saving) -> None:
        entry = saving.entry
        if saving.claim is not None:
            answered_in = f"SELECT checkpoint_id FROM twinflow_answers WHERE {_IN_SESSION} AND answer = ?"
            saving.claim.check(lambda key: self._one(answered_in, *entry.key, key), self._latest(entry.key))
        if self._session_of(entry.id) not in (None, entry.key):
            self._remove(entry.id)
        self._execute(
            "INSERT INTO twinflow_checkpoints VALUES (NULL, ?, ?, ?, ?, CAST(? AS TEXT)) ON CONFLICT (checkpoint_id) "
            "DO UPDATE SET graph_signature_hash = excluded.graph_signature_hash, document = excluded.document",
            *(entry.id, *entry.key, entry.signature, saving.body),
        )
        self._execute("DELETE FROM twinflow_requests WHERE checkpoint_id = ?", entry.id)
        for request_id in entry.requests:
            self._execute("INSERT INTO twinflow_requests VALUES (?, ?)", entry.id, request_id)
        for answer in entry.answers:
            self._execute("INSERT OR IGNORE INTO twinflow_answers VALUES (?, ?, ?, ?)", *entry.key, answer, entry.id)
        if self.keep_last is not None:
            for checkpoint_id in self._select(entry.key, f"DESC LIMIT -1 OFFSET {min(self.keep_last, 2**62)}"):
                self._remove(checkpoint_id)

    def _get(self, checkpoint_id: str) -> bytes | None:
        query = "SELECT CAST(document AS BLOB) FROM twinflow_checkpoints WHERE checkpoint_id = ?"
        body: bytes | None = self._one(query, checkpoint_id)
        return body

    def _remove(self, checkpoint_id: str) -> bool:
        if (key := self._session_of(checkpoint_id)) is None:
            return False
        self._execute("DELETE FROM twinflow_checkpoints WHERE checkpoint_id = ?", checkpoint_id)
        self._execute("DELETE FROM twinflow_requests WHERE checkpoint_id = ?", checkpoint_id)
        if self._latest(key) is None:
            self._execute(f"DELETE FROM twinflow_answers WHERE {_IN_SESSION}", *key)
        return True

    def _ids(self, selection: Selection) -> list[str]:
        return self._select(selection, "ASC")

    def _latest(self, selection: Selection) -> str | None:
        return next(iter(self._select(selection, "DESC LIMIT 1")), None)

    def _waiting(self, request_id: str, signature: str) -> list[str]:
        query = (
            "SELECT checkpoint_id FROM twinflow_requests JOIN twinflow_checkpoints AS holder USING (checkpoint_id) "
            "WHERE request_id = ? AND graph_signature_hash = ? AND position = (SELECT max(position) FROM "
            "twinflow_checkpoints WHERE workflow_name = holder.workflow_name AND session_id = holder.session_id) "
            "ORDER BY position"
        )
        return [checkpoint_id for (checkpoint_id,) in self._execute(query, request_id, signature)]

    def _session_of(self, checkpoint_id: str) -> Selection | None:
        query = "SELECT workflow_name, session_id FROM twinflow_checkpoints WHERE checkpoint_id = ?"
        return next(iter(self._execute(query, checkpoint_id)), None)

    def _select(self, selection: Selection, order: str) -> list[str]:
        columns = zip(("workflow_name = ?", "session_id = ?"), selection, strict=True)
        tests = {test: value for test, value in columns if value is not None}
        query = f"SELECT checkpoint_id FROM twinflow_checkpoints WHERE {' AND '.join(tests) or 1} ORDER BY position"
        return [checkpoint_id for (checkpoint_id,) in self._execute(f"{query} {order}", *tests.values())]

    def _one(self, query: str, *parameters: object) -> Any:
        rows = self._execute(query, *parameters)
        return rows[0][0] if rows else None

    def _execute(self, statement: str, *parameters: object) -> list[Any]:
        rows: list[Any] = self._thread.connection.execute(statement, parameters).fetchall()
        return rows


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        # Python 3.13 warns of a connection that is dropped unclosed, and a store need not be closed.
        self.close()


@contextlib.contextmanager
def _transaction(connection: sqlite3.Connection, *, writes: bool) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
    with connection:
        yield


def _connect(path: Path) -> sqlite3.Connection:
    make_private_directory(path.parent)
    # SQLite gives its journals the mode of the database. An existing file is not opened here, because closing it
    # would drop the locks of every connection in this process.
    with contextlib.suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
    if path.is_file() and not path.stat().st_size:
        path.chmod(0o600)
    connection = _Connection(path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)
    try:
        _set_up(connection, path)
    except BaseException:
        connection.close()  # The traceback would keep it open.
        raise
    return connection


def _set_up(connection: sqlite3.Connection, path: Path) -> None:
    # SQLite does not wait for the lock that a change of journal mode takes.
    retry(
        lambda: connection.execute("PRAGMA journal_mode = WAL"),
        lambda error: getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"),
    )
    connection.execute("PRAGMA synchronous = FULL")
    if not _has_schema(connection):
        with _transaction(connection, writes=True):
            if not _has_schema(connection):
                for statement in _SCHEMA.split(";"):
                    connection.execute(statement)
    (version,) = connection.execute("SELECT max(version) FROM twinflow_schema").fetchone()
    if version != _SCHEMA_VERSION:
        raise WorkflowCheckpointException(
            f"The checkpoint database {path} has schema version {version!r}, and this twinflow reads only "
            f"{_SCHEMA_VERSION}. Upgrade twinflow to read a newer one."
        )


def _has_schema(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'twinflow_schema'").fetchall())
