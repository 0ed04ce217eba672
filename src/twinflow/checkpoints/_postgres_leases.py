"""Who is running which session, across machines. A lease runs out by the database's clock unless it is renewed."""

import logging
import os
import threading
import weakref
from collections.abc import Collection, Sequence

import orjson
import psycopg

from ._leases import Lease, SessionKey, SessionUpdate
from ._postgres_database import PostgresDatabase
from ._sql import IN_SESSION, escape
from ._threads import Gate

_LOG = logging.getLogger("twinflow.checkpoints")
_RENEWALS_PER_LEASE = 4

_LISTED = "SELECT item ->> 0, item ->> 1 FROM json_array_elements(CAST(? AS json)) AS item"
# A lease whose row is locked is being written with, which renews it too.
_RENEW = (
    "UPDATE twinflow_leases SET expires_at = clock_timestamp() + make_interval(secs => ?) "
    "WHERE (workflow_name, session_id) IN (SELECT workflow_name, session_id FROM twinflow_leases "
    "WHERE token IN (SELECT json_array_elements_text(CAST(? AS json))) FOR UPDATE SKIP LOCKED)"
)


class PostgresLeases:
    """`SessionLocks` in a table. A thread renews them, so a handler that blocks its event loop keeps its session.

    A lease that has run out stays good until another runner takes the session. So a run outlasts an outage of the
    database, unless somebody else has gone on with it.
    """

    def __init__(self, database: PostgresDatabase, seconds: float) -> None:
        self._database, self._seconds = database, float(seconds)
        self._gate = Gate()
        self._held: dict[str, weakref.ref[Lease]] = {}
        self._process = os.getpid()
        self._renewing: tuple[threading.Thread, threading.Event] | None = None

    def take(self, lease: Lease) -> bool:
        [(is_taken,)] = self._database.execute("SELECT twinflow_take(?, ?, ?, ?, ?)", *self._arguments(lease))
        if is_taken:
            self._keep(lease)
        return bool(is_taken)

    def admit(self, update: SessionUpdate) -> bool:
        """The verdict comes with the write, since it must be part of the same transaction."""
        attempt, lease = self._database.attempt, update.lease
        attempt.fence = (
            "SELECT twinflow_fence(?, ?, ?, ?, ?, CAST(? AS bigint), ?, ?)",
            (*self._arguments(lease), str(attempt.job_number), update.opens, update.releases),
        )
        if update.opens:
            self._keep(lease)
        if update.releases:
            attempt.on_success = lambda: self._drop(lease)
        return True

    def release(self, lease: Lease) -> None:
        if self._drop(lease):  # The write that was to release it has failed.
            self._database.aside(
                f"DELETE FROM twinflow_leases WHERE {IN_SESSION} AND token = ?", *lease.key, lease.token
            )

    def reserve(self, leases: Sequence[Lease]) -> list[SessionKey]:
        keys = [lease.key for lease in leases]
        self._database.hold(*keys)
        free = self.unheld(keys)
        self._database.change(
            f"DELETE FROM twinflow_leases WHERE (workflow_name, session_id) IN ({_LISTED})", _listed(free)
        )
        return list(free)

    def unheld(self, keys: Collection[SessionKey]) -> set[SessionKey]:
        query = (
            "SELECT workflow_name, session_id FROM twinflow_leases "
            f"WHERE (workflow_name, session_id) IN ({_LISTED}) AND NOT twinflow_has_run_out(expires_at, ?)"
        )
        return set(keys).difference(self._database.execute(query, _listed(keys), self._seconds) if keys else ())

    def rest(self) -> None:
        """End the renewing thread now, unless a lease still needs it."""
        with self._gate:
            if self._tokens() or self._renewing is None:
                return
            (thread, stop), self._renewing = self._renewing, None
        stop.set()
        thread.join()

    def _arguments(self, lease: Lease) -> tuple[object, ...]:
        return self._database.lock_of(lease.key), *lease.key, lease.token, self._seconds

    def _keep(self, lease: Lease) -> None:
        with self._gate:
            self._leave_to_parent()
            self._held[lease.token] = weakref.ref(lease)
            if self._renewing is None:
                stop = threading.Event()
                thread = threading.Thread(target=self._renew, args=(stop,), name="twinflow-leases", daemon=True)
                thread.start()
                self._renewing = thread, stop

    def _drop(self, lease: Lease) -> bool:
        with self._gate:
            self._leave_to_parent()
            return self._held.pop(lease.token, None) is not None

    def _leave_to_parent(self) -> None:
        """A forked child does not keep its parent's leases alive."""
        if self._process != os.getpid():
            self._process, self._held, self._renewing = os.getpid(), {}, None

    def _tokens(self) -> list[str]:
        self._leave_to_parent()
        self._held = {token: lease for token, lease in self._held.items() if lease() is not None}
        return list(self._held)

    def _renew(self, stop: threading.Event) -> None:
        database, is_failing = self._database, False
        pause = self._seconds / _RENEWALS_PER_LEASE
        while not stop.wait(min(pause, 0.1) if is_failing else pause):
            with self._gate:
                if not (tokens := self._tokens()):
                    if self._renewing is not None and self._renewing[1] is stop:
                        self._renewing = None
                    break
            try:
                listed = orjson.dumps(list(map(escape, tokens))).decode()
                database.send(database.source.own_connection(), (_RENEW,), (self._seconds, listed))
                is_failing = False
            except psycopg.Error as error:
                if not is_failing:
                    _LOG.warning("Cannot renew the leases in %s, and will try again: %s", database.location, error)
                is_failing = True
        database.source.disconnect()


def _listed(keys: Collection[SessionKey]) -> str:
    return orjson.dumps([list(map(escape, key)) for key in keys]).decode()
