"""Runs a store's jobs on PostgreSQL: in few round trips, and again if the connection is lost."""

import asyncio
import contextlib
import functools
import hashlib
import itertools
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import attrs
import psycopg
from psycopg_pool import PoolClosed

from twinflow._core.errors import WorkflowCheckpointException

from ._leases import SessionKey
from ._postgres_connections import Send, Source
from ._postgres_schema import ALREADY_MADE, LEASE_LOST, prepare_schema
from ._sql import PAIRS, escape, unescape
from ._storage import Job, Result, lease_lost

_SPELLINGS = {
    PAIRS: "json_each_text(CAST(? AS json))",
    "CAST(? AS TEXT)": "convert_from(?, 'UTF8')",
    "CAST(document AS BLOB)": "convert_to(document, 'UTF8')",
}
# A lost connection, a server that is stopping or starting, a former primary, a conflict, or too many connections.
_PASSING = re.compile(r"08...|57P0[1235]|25006|25P03|40001|40P01|53300")

_JOB_NUMBERS = itertools.count(1)

_Statement = tuple[str, Sequence[object]]


@attrs.define
class Attempt:
    """One try at one job."""

    send: Send
    job_number: int
    """The same in each attempt at a job, and higher for a later job."""
    in_transaction: bool = False
    fence: _Statement | None = None
    """A query that must succeed before any change is made."""
    changes: list[_Statement] = attrs.Factory(list)
    on_success: Callable[[], object] = lambda: None


class PostgresDatabase:
    """A `Database` for the job that the calling thread is doing.

    A job that never calls `hold` has all its changes made by one statement. So a runner's write takes one round trip,
    and a process that is paused holds no lock.
    """

    def __init__(
        self,
        source: Source,
        schema: str | None,
        location: str,
        lease_seconds: float,
        retry_seconds: float,
        create: bool,
    ) -> None:
        self.source, self.location = source, location
        self._schema, self._retry_seconds, self._create = schema, retry_seconds, create
        # The server ends the transaction of a process that is paused, or others would wait for its locks.
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL idle_in_transaction_session_timeout = {int(max(lease_seconds, 1) * 1000)}"
        )
        self._quoted_schema: str | None = None
        self._down_since: float | None = None
        self._local = threading.local()

    @property
    def attempt(self) -> Attempt:
        return cast(Attempt, self._local.attempt)

    def transact(self, job: Job[Result], loop: asyncio.AbstractEventLoop) -> Result:
        is_retry, pause, failed_at = False, 0.0, math.inf
        self._local.loop, number = loop, next(_JOB_NUMBERS)
        while True:
            try:
                with self.source.connection(loop) as send:
                    result = self._try(job, Attempt(send, number))
            except psycopg.errors.ProgramLimitExceeded as error:
                raise WorkflowCheckpointException(
                    f"Cannot {job.action:.200} in {self.location}: PostgreSQL indexes up to 2,600 bytes, and the "
                    "workflow's name, the session's id and a request's or checkpoint's id are together longer."
                ) from error
            except psycopg.Error as error:
                if error.sqlstate == LEASE_LOST:
                    raise lease_lost(job.action, job.key) from None
                # A database that was never reached is more likely misnamed than restarting.
                if self._quoted_schema is None or not _may_pass(error):
                    raise
                # The clock is the outage's, so jobs that have queued up during one do not each wait it out.
                self._down_since = self._down_since or time.monotonic()
                failed_at = min(failed_at, self._down_since or math.inf)
                if is_retry and time.monotonic() - failed_at >= self._retry_seconds:
                    raise
                time.sleep(pause)
                is_retry, pause = True, min(2 * pause + 0.01, 0.5)
            else:
                self._down_since = None
                return result

    def _try(self, job: Job[Result], attempt: Attempt) -> Result:
        self._local.attempt, result = attempt, cast(Result, None)
        try:
            if self._quoted_schema is None:
                attempt.in_transaction = True
                self._quoted_schema = prepare_schema(
                    attempt.send, self._schema, self.location, self._begin, create=self._create
                )
                attempt.in_transaction = False
            if job.access == "read":
                attempt.in_transaction = True
                attempt.send("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", ())
            result = job.work()
            self._flush()
            if attempt.in_transaction:
                attempt.send("COMMIT", ())
        except BaseException as error:
            if attempt.in_transaction:
                with contextlib.suppress(psycopg.Error):
                    attempt.send("ROLLBACK", ())
            if getattr(error, "sqlstate", None) != ALREADY_MADE:
                raise
        finally:
            del self._local.attempt
        attempt.on_success()
        return result

    def execute(self, statement: str, *parameters: object) -> list[Any]:
        return self.send(self.attempt.send, (statement,), parameters)

    def change(self, statement: str, *parameters: object) -> None:
        if (attempt := self.attempt).in_transaction:
            self.execute(statement, *parameters)
        else:
            attempt.changes.append((statement, parameters))

    def hold(self, *keys: SessionKey) -> None:
        attempt = self.attempt
        locks = "".join(f"; SELECT pg_advisory_xact_lock({lock})" for lock in sorted(map(self.lock_of, keys)))
        begin, attempt.in_transaction = "" if attempt.in_transaction else self._begin, True
        attempt.send(begin + locks, ())
        self._flush()

    def lock_of(self, key: SessionKey) -> int:
        """The number of the advisory lock that is held while anyone changes the session."""
        digest = hashlib.sha256("\0".join([self._quoted_schema or "", *key]).encode()).digest()
        return int.from_bytes(digest[:7])

    def send(self, send: Send, statements: tuple[str, ...], parameters: Sequence[object]) -> list[Any]:
        """Run statements in SQLite's spelling as one, and return the rows of the last."""
        values = [escape(value) if isinstance(value, str) else value for value in parameters]
        rows = send(_translate(statements, self._quoted_schema), values)
        return [tuple([unescape(value) if type(value) is str else value for value in row]) for row in rows]

    def aside(self, statement: str, *parameters: object) -> None:
        """Try a statement once, after the calling thread's job is over."""
        if self._quoted_schema is not None and self._down_since is None:
            with contextlib.suppress(psycopg.Error, UnicodeError), self.source.connection(self._local.loop) as send:
                self.send(send, (statement,), parameters)

    def _flush(self) -> None:
        attempt = self.attempt
        # PostgreSQL runs the main query first, and then the changes that WITH has put before it.
        batch = [*attempt.changes, *filter(None, [attempt.fence])]
        attempt.changes, attempt.fence = [], None
        if batch:
            statements, parameters = zip(*batch, strict=True)
            self.send(attempt.send, statements, list(itertools.chain.from_iterable(parameters)))


def _may_pass(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError) and not isinstance(error, PoolClosed)
    return _PASSING.fullmatch(error.sqlstate) is not None


@functools.lru_cache(maxsize=512)
def _translate(statements: tuple[str, ...], schema: str) -> str:
    *changes, text = statements
    if changes:
        text = f"WITH {', '.join(f'change_{place} AS ({each})' for place, each in enumerate(changes))} {text}"
    for sqlite, postgres in _SPELLINGS.items():
        text = text.replace(sqlite, postgres)
    numbers = itertools.count(1)
    text = re.sub(r"\?", lambda _: f"${next(numbers)}", re.sub(r" INDEXED BY \w+", "", text))
    return re.sub(r"\btwinflow_", lambda _: f"{schema}.twinflow_", text)
