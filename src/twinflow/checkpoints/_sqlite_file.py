"""The connection to a SQLite store, and its tables."""

import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any

from twinflow._core.errors import WorkflowCheckpointException
from twinflow._core.shape import lasting_name

from ._disk import Result, make_private_directory, retry
from ._leases import SessionKey
from ._storage import no_store_at
from ._threads import Gate

# Each script takes the tables from one version to the next.
_MIGRATIONS = (
    """
    CREATE TABLE twinflow_schema (version INTEGER NOT NULL);
    INSERT INTO twinflow_schema VALUES (1);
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
    CREATE TABLE twinflow_answers (
        workflow_name TEXT NOT NULL,
        session_id TEXT NOT NULL,
        answer TEXT NOT NULL,
        checkpoint_id TEXT NOT NULL,
        PRIMARY KEY (workflow_name, session_id, answer)
    ) WITHOUT ROWID
    """,
    """
    ALTER TABLE twinflow_answers ADD COLUMN request_id TEXT;
    UPDATE OR REPLACE twinflow_answers AS answered SET
        request_id = substr(answer, instr(answer, ':') + 1),
        workflow_name = lasting_name(workflow_name, coalesce((
            SELECT graph_signature_hash FROM twinflow_checkpoints
            WHERE workflow_name = answered.workflow_name AND session_id = answered.session_id
        ), ''));
    CREATE INDEX twinflow_by_answered ON twinflow_answers (request_id, workflow_name, session_id);
    ALTER TABLE twinflow_checkpoints ADD COLUMN saved_as TEXT;
    UPDATE twinflow_checkpoints
        SET saved_as = workflow_name, workflow_name = lasting_name(workflow_name, graph_signature_hash)
        WHERE workflow_name != lasting_name(workflow_name, graph_signature_hash);
    DROP INDEX twinflow_by_workflow_and_session;
    DROP INDEX twinflow_by_session;
    CREATE INDEX twinflow_by_workflow_and_session ON twinflow_checkpoints (session_id, workflow_name);
    CREATE INDEX twinflow_by_saved_as ON twinflow_checkpoints (saved_as) WHERE saved_as IS NOT NULL;
    CREATE TABLE twinflow_sessions (
        workflow_name TEXT NOT NULL,
        session_id TEXT NOT NULL,
        status TEXT NOT NULL,
        updated_at REAL NOT NULL,
        checkpoint_id TEXT,
        position INTEGER,
        request_ids TEXT NOT NULL,
        error TEXT,
        due_at REAL,
        journal_length INTEGER NOT NULL,
        PRIMARY KEY (workflow_name, session_id)
    ) WITHOUT ROWID;
    CREATE INDEX twinflow_by_status ON twinflow_sessions (status, workflow_name, session_id);
    CREATE INDEX twinflow_by_position ON twinflow_sessions (workflow_name, position);
    CREATE INDEX twinflow_by_deadline ON twinflow_sessions (workflow_name, due_at) WHERE due_at IS NOT NULL;
    DROP TABLE IF EXISTS twinflow_requests;
    CREATE TABLE twinflow_requests (
        workflow_name TEXT NOT NULL,
        session_id TEXT NOT NULL,
        request_id TEXT NOT NULL,
        PRIMARY KEY (workflow_name, session_id, request_id)
    ) WITHOUT ROWID;
    CREATE INDEX twinflow_by_request ON twinflow_requests (request_id, workflow_name);
    ALTER TABLE twinflow_checkpoints ADD COLUMN parts TEXT;
    CREATE TABLE twinflow_parts (
        workflow_name TEXT NOT NULL,
        session_id TEXT NOT NULL,
        name TEXT NOT NULL,
        document TEXT NOT NULL,
        PRIMARY KEY (workflow_name, session_id, name)
    );
    CREATE TABLE twinflow_journal (
        workflow_name TEXT NOT NULL,
        session_id TEXT NOT NULL,
        position INTEGER NOT NULL,
        entry TEXT NOT NULL,
        PRIMARY KEY (workflow_name, session_id, position)
    );
    UPDATE twinflow_schema SET version = 2
    """,
)


class _Connection(sqlite3.Connection):
    def __del__(self) -> None:
        # Python 3.13 warns of a connection that is dropped unclosed, and a store need not be closed.
        self.close()


class SqliteFile:
    """Connects on first use. It disconnects before a fork, since SQLite in a child would trust its parent's locks."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self._path, self._create = path, create
        connections = self._connections = list[sqlite3.Connection]()  # At most one. The gate must not hold `self`.
        self._gate = Gate(lambda: _disconnect(connections))

    def transact(self, job: Callable[[], Result], upgraded: Callable[[], None], *, writes: bool) -> Result:
        """Run the job in a transaction. `upgraded` is called in the one that brings the tables up to date."""

        def attempt() -> Result:
            with self._gate:
                if not self._connections:
                    self._connect(upgraded)
                with self._transaction(writes=writes):
                    return job()

        # Waiting for another writer happens outside the gate, so that a fork never waits for it.
        return retry(attempt, lambda error: getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"))

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        return self._connections[0].execute(statement, parameters).fetchall()

    def change(self, statement: str, *parameters: object) -> None:
        self._connections[0].execute(statement, parameters)

    def count_changes(self, statement: str, *parameters: object) -> int:
        return self._connections[0].execute(statement, parameters).rowcount

    def hold(self, *keys: SessionKey) -> None:
        """A job that writes has the whole database to itself."""

    def close(self) -> None:
        with self._gate:
            _disconnect(self._connections)

    def _transaction(self, *, writes: bool) -> sqlite3.Connection:
        """Begin one. The connection, as a context manager, ends it."""
        self.change("BEGIN IMMEDIATE" if writes else "BEGIN")
        return self._connections[0]

    def _connect(self, upgraded: Callable[[], None]) -> None:
        path = self._path
        if not self._create and not (path.is_file() and path.stat().st_size):
            raise no_store_at(path)
        make_private_directory(path.parent)
        # SQLite gives its journals the mode of the database. An existing file is not opened here, because closing it
        # would drop the locks of every connection in this process.
        with contextlib.suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
        if path.is_file() and not path.stat().st_size:
            path.chmod(0o600)
        self._connections.append(_Connection(path, timeout=0, isolation_level=None, check_same_thread=False))
        try:
            if not self._create and not self._version():
                raise no_store_at(path)
            self.execute("PRAGMA journal_mode = WAL")
            self.execute("PRAGMA synchronous = FULL")
            if self._version() < len(_MIGRATIONS):
                self._connections[0].create_function("lasting_name", 2, lasting_name)
                with self._transaction(writes=True):
                    for script in (scripts := _MIGRATIONS[self._version() :]):
                        for statement in script.split(";"):
                            self.execute(statement)
                    if scripts:
                        upgraded()
        except BaseException:
            _disconnect(self._connections)
            raise

    def _version(self) -> int:
        if not self.execute("SELECT 1 FROM sqlite_master WHERE name = 'twinflow_schema'"):
            return 0
        [(version,)] = self.execute("SELECT max(version) FROM twinflow_schema")
        if version not in range(1, len(_MIGRATIONS) + 1):
            raise WorkflowCheckpointException(
                f"The checkpoint database {self._path} has schema version {version!r}, and this twinflow reads up to "
                f"{len(_MIGRATIONS)}. Upgrade twinflow to read a newer one."
            )
        return int(version)


def _disconnect(connections: list[sqlite3.Connection]) -> None:
    while connections:
        connections.pop().close()
