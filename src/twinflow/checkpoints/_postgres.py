"""The store that keeps checkpoints in PostgreSQL."""

import asyncio
import contextlib
import itertools
from typing import Any, Self

from twinflow._core.errors import WorkflowCheckpointException

try:
    import psycopg
    import psycopg_pool
except ImportError as error:
    raise ImportError('PostgresCheckpointStorage needs psycopg. Run: pip install "twinflow[postgres]"') from error

from ._errors import DamagedCheckpointError
from ._leases import StoredSession
from ._postgres_connections import source_of
from ._postgres_database import PostgresDatabase
from ._postgres_leases import PostgresLeases
from ._sql import SqlStorage
from ._storage import IndexedStorage, Job, Result
from ._threads import Worker

_LANES = 4


class PostgresCheckpointStorage(SqlStorage):
    """Keeps checkpoints in PostgreSQL, which replicas on any number of machines may share.

    It connects, and makes its tables, on first use or on entering `async with`. It belongs to no event loop.

    Args:
        dsn: A connection URI or string, for which the store opens up to five connections. Or the application's
            open `ConnectionPool` or `AsyncConnectionPool`, beside which it opens one, to renew leases.
        schema: Where its tables go. It is made if need be. By default, the connection's current schema.
        keep_last: How many checkpoints to keep for each session. All, by default.
        lease_seconds: How long after a runner's last sign of life another may take its session.
        retry_seconds: How long a call keeps trying when the database has gone away.
        create: Whether to make the store if it is not there. If not, using it raises `WorkflowCheckpointException`.

    Raises:
        WorkflowCheckpointException: The DSN or an option is malformed.
    """

    _FAULTS = (*IndexedStorage._FAULTS, psycopg.Error)

    def __init__(
        self,
        dsn: "str | psycopg_pool.ConnectionPool[Any] | psycopg_pool.AsyncConnectionPool[Any]",
        *,
        schema: str | None = None,
        keep_last: int | None = None,
        lease_seconds: float = 10.0,
        retry_seconds: float = 15.0,
        create: bool = True,
    ) -> None:
        _check_seconds("lease_seconds", lease_seconds, least=0.1)
        _check_seconds("retry_seconds", retry_seconds, least=0)
        if schema is not None and not (
            isinstance(schema, str) and 0 < len(schema.encode()) < 64 and "\0" not in schema
        ):
            raise WorkflowCheckpointException(f"schema must be a name of 1 to 63 bytes, not {schema!r:.80}.")
        self._source = source_of(dsn)
        location = self._source.location if schema is None else f"{self._source.location}, schema {schema}"
        self._database = PostgresDatabase(self._source, schema, location, lease_seconds, retry_seconds, create)
        self._leases = PostgresLeases(self._database, lease_seconds)
        super().__init__(location, keep_last, self._leases, self._database)
        self._lanes = [Worker() for _ in range(_LANES)]
        self._turns = itertools.count()

    async def __aenter__(self) -> Self:
        try:
            await self._do("open the store", lambda: None, "glance")
        except BaseException:
            await self.close()
            raise
        return self

    async def read_session(self, workflow_name: str, session_id: str) -> StoredSession:
        """See `SessionStorage.read_session`."""
        # One statement reads most sessions whole. Only a journal, or a part that has just gone, needs a snapshot.
        key = workflow_name, session_id
        with contextlib.suppress(DamagedCheckpointError):
            stored = await self._do(f"read session {session_id!r}", lambda: self._read(key), "glance", key)
            if not stored.journal:
                return stored
        return await super().read_session(*key)

    async def close(self) -> None:
        """Close the store's own connections and end its threads. Further use opens them again."""
        await asyncio.gather(*(lane.stop(self._source.disconnect) for lane in self._lanes[1:]))
        await self._lanes[0].stop(self._stop_last)

    def _stop_last(self) -> None:
        self._source.disconnect()
        self._leases.rest()

    async def _run(self, job: Job[Result]) -> Result:
        # A session keeps to one lane, so that a write whose caller was cancelled is not overtaken by the next.
        lane = self._lanes[(next(self._turns) if job.key is None else hash(job.key)) % _LANES]
        loop = asyncio.get_running_loop()
        return await lane.run(lambda: self._database.transact(job, loop), job.then)


def _check_seconds(name: str, value: object, least: float) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= 86_400:
        raise WorkflowCheckpointException(f"{name} must be a number from {least} to 86400, not {value!r}.")
