"""Where a PostgreSQL store gets its connections: from a DSN, or from the application's pool."""

import asyncio
import concurrent.futures
import contextlib
import os
import re
import threading
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.rows import tuple_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from twinflow._core.errors import WorkflowCheckpointException

Send = Callable[[str, Sequence[object]], list[Any]]
"""Runs a statement, with `$1` for its first parameter, on a connection that commits by itself. Returns its rows.

One without parameters may be several statements, so it is never prepared.
"""

_Result = TypeVar("_Result")

# Without these, a server that has vanished is waited for as long as the system likes.
_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "fallback_application_name": "twinflow",
}


class _Own:
    """One thread's connection. A forked child neither uses nor closes its parent's.

    It calls libpq's blocking functions. A cursor gives up the GIL several times for each statement, which costs as much
    as the statement does when several threads are at work.
    """

    def __init__(self, parameters: dict[str, Any]) -> None:
        self.process = 0
        parameters = {**_DEFAULTS, **parameters, "client_encoding": "UTF8"}
        self.connection = psycopg.Connection.connect(**parameters, autocommit=True)
        self.process = os.getpid()
        self._adapter = Transformer(self.connection)
        self._prepared: dict[object, bytes] = {}

    def send(self, statement: str, parameters: Sequence[object]) -> list[Any]:
        link, adapter = self.connection.pgconn, self._adapter
        if parameters:
            values: Any = adapter.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
            if (name := self._prepared.get(key := (statement, adapter.types))) is None:
                name = b"twinflow_%d" % len(self._prepared)
                self._check(link.prepare(name, statement.encode(), adapter.types))
                self._prepared[key] = name
            result = self._check(link.exec_prepared(name, values, adapter.formats))
        else:
            result = self._check(link.exec_(statement.encode()))
        adapter.set_pgresult(result)
        return adapter.load_rows(0, result.ntuples, tuple) if result.ntuples else []

    def _check(self, result: PGresult) -> PGresult:
        if result.status in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
            return result
        message = result.get_error_message()
        if self.connection.closed or (state := result.error_field(DiagnosticField.SQLSTATE)) is None:
            self.connection.close()
            raise psycopg.OperationalError(message)
        try:
            error = psycopg.errors.lookup(state.decode())(message)
        except KeyError:  # One of the store's own.
            error = psycopg.DatabaseError(message)
            error.sqlstate = state.decode()
        raise error

    def __del__(self) -> None:
        if self.process == os.getpid():
            self.connection.close()


class Source:
    """Gives each thread a connection of its own, which lasts until that thread ends or disconnects."""

    def __init__(self, parameters: dict[str, Any], location: str) -> None:
        self.location = location
        self._parameters = parameters
        self._local = threading.local()

    def connection(self, loop: asyncio.AbstractEventLoop) -> AbstractContextManager[Send]:
        """`loop` is that of the store's caller."""
        return contextlib.nullcontext(self.own_connection())

    def own_connection(self) -> Send:
        own: _Own | None = getattr(self._local, "own", None)
        if own is None or own.process != os.getpid() or own.connection.closed:
            own = self._local.own = _Own(self._parameters)
        return own.send

    def disconnect(self) -> None:
        if (own := getattr(self._local, "own", None)) is not None and own.process == os.getpid():
            own.connection.close()
        self._local.own = None


class _Pool(Source):
    """Leases are renewed on a connection like the pool's, since the pool may be empty or its event loop blocked."""

    def __init__(self, pool: Any) -> None:
        given = pool.conninfo if isinstance(pool.conninfo, str) else ""
        known = _parse(given) | (pool.kwargs if isinstance(pool.kwargs, dict) else {})
        super().__init__({}, _location(known) if given or pool.kwargs else f"the PostgreSQL pool {pool.name}")
        self._pool = pool
        self._copied: tuple[int, ...] = ()

    def _copy_parameters(self, info: psycopg.ConnectionInfo) -> None:
        """From each connection that is new, in case the pool's password changes over time."""
        if info.backend_pid not in self._copied:
            self._parameters = info.get_parameters() | {"password": info.password or None}
            self._copied = (info.backend_pid, *self._copied[: self._pool.max_size])


class _SyncPool(_Pool):
    @contextlib.contextmanager
    def connection(self, loop: asyncio.AbstractEventLoop) -> Iterator[Send]:
        connection = self._pool.getconn()
        autocommit = connection.autocommit
        try:
            self._copy_parameters(connection.info)
            connection.autocommit = True
            yield _sender(connection)
        finally:
            with contextlib.suppress(psycopg.Error):  # The pool replaces a connection that is broken.
                connection.autocommit = autocommit
            self._pool.putconn(connection)


class _AsyncPool(_Pool):
    @contextlib.contextmanager
    def connection(self, loop: asyncio.AbstractEventLoop) -> Iterator[Send]:
        async def borrow() -> tuple[psycopg.AsyncConnection[Any], bool]:
            connection = await self._pool.getconn()
            autocommit = connection.autocommit
            with contextlib.suppress(psycopg.Error):  # The first statement reports it.
                self._copy_parameters(connection.info)
                await connection.set_autocommit(True)
            return connection, autocommit

        async def send(statement: str, parameters: Sequence[object]) -> list[Any]:
            cursor = psycopg.AsyncRawCursor(connection, row_factory=tuple_row)
            await cursor.execute(statement.encode(), parameters or None, prepare=None if parameters else False)
            return await cursor.fetchall() if _has_rows(cursor) else []

        async def give_back() -> None:
            with contextlib.suppress(psycopg.Error):
                await connection.set_autocommit(autocommit)
            await self._pool.putconn(connection)

        connection, autocommit = _wait_for(borrow(), loop)
        try:
            yield lambda statement, parameters: _wait_for(send(statement, parameters), loop)
        finally:
            _wait_for(give_back(), loop)


def source_of(dsn: object) -> Source:
    if isinstance(dsn, ConnectionPool):
        return _SyncPool(dsn)
    if isinstance(dsn, AsyncConnectionPool):
        return _AsyncPool(dsn)
    if not isinstance(dsn, str):
        raise WorkflowCheckpointException(
            "PostgresCheckpointStorage takes a DSN, a ConnectionPool or an AsyncConnectionPool, "
            f"not a {type(dsn).__name__}."
        )
    parameters = _parse(dsn.strip())
    return Source(parameters, _location(parameters))


def _parse(dsn: str) -> dict[str, Any]:
    """No error quotes the DSN. libpq's own do, and it takes the end of a password with @ or / for the host or name."""
    with contextlib.suppress(psycopg.Error, UnicodeError):
        parameters = conninfo_to_dict(dsn)
        is_cut = re.match(r"postgres(ql)?://([^/?]*/[^?]*@|[^@/]*@[^?]*@)", dsn)
        if not is_cut and "\0" not in dsn and re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
            return parameters
    raise WorkflowCheckpointException(
        "The PostgreSQL DSN is malformed. It is not shown, since it may hold a password. Write it as "
        "postgresql://user:password@host:5432/database, with any of @ / % or a space in the password percent-encoded, "
        "or as host=... dbname=... user=... password='...'."
    )


def _location(parameters: dict[str, Any]) -> str:
    def given(name: str, variable: str) -> str:
        return str(parameters.get(name) or os.environ.get(variable, ""))

    user, port = given("user", "PGUSER"), given("port", "PGPORT")
    host = given("host", "PGHOST") or given("hostaddr", "PGHOSTADDR") or given("service", "PGSERVICE")
    location = f"postgresql://{user and f'{user}@'}{host}{port and f':{port}'}/{given('dbname', 'PGDATABASE')}"
    path = re.search(r"search_path=\S+", given("options", "PGOPTIONS"))
    return f"{location}, {path[0]}" if path else location


def _sender(connection: psycopg.Connection[Any]) -> Send:
    cursor = psycopg.RawCursor(connection, row_factory=tuple_row)

    def send(statement: str, parameters: Sequence[object]) -> list[Any]:
        cursor.execute(statement.encode(), parameters or None, prepare=None if parameters else False)
        return cursor.fetchall() if _has_rows(cursor) else []

    return send


def _has_rows(cursor: psycopg.Cursor[Any] | psycopg.AsyncCursor[Any]) -> bool:
    return cursor.pgresult is not None and cursor.pgresult.nfields > 0


def _wait_for(work: Coroutine[Any, Any, _Result], loop: asyncio.AbstractEventLoop) -> _Result:
    if loop.is_closed():
        work.close()
    else:
        future = asyncio.run_coroutine_threadsafe(work, loop)
        while not loop.is_closed() and not future.cancelled():
            with contextlib.suppress(concurrent.futures.CancelledError, TimeoutError):
                future.exception(timeout=0.5)
                return future.result()
    raise psycopg.InterfaceError("the event loop of the application's pool has ended")
