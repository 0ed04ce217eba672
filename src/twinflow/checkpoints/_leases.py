"""The values that a runner and a `SessionStorage` exchange."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import attrs
import orjson

if TYPE_CHECKING:
    from ._checkpoint import WorkflowCheckpoint

SessionStatus = Literal["running", "waiting", "interrupted", "failed", "stalled", "completed"]
"""How a stored session stands. `interrupted` means that its runner died, or that its caller cancelled."""
STATUSES: tuple[SessionStatus, ...] = get_args(SessionStatus)

SessionKey = tuple[str, str]
"""A workflow's name and a session's id. Two workflows may use one id for sessions that are unrelated."""


@attrs.frozen(eq=False)
class Lease:
    """One runner's hold on one session, from `acquire` until an update releases it. `token` is unique to it."""

    workflow_name: str
    session_id: str
    token: str = attrs.Factory(lambda: os.urandom(16).hex())

    @property
    def key(self) -> SessionKey:
        """The workflow's name and the session's id."""
        return self.workflow_name, self.session_id


@attrs.frozen
class SessionRecord:
    """What a store knows of a session without reading its checkpoints.

    Attributes:
        status: As its runner last wrote it.
        updated_at: When that was.
        checkpoint_id: Its latest checkpoint, if it has one.
        request_ids: The requests that it waits for, and those whose answers it has not finished with.
        error: What it failed with.
        due_at: The earliest deadline of its requests, in seconds since the epoch.
    """

    workflow_name: str
    id: str
    status: SessionStatus
    updated_at: datetime = attrs.field(eq=False)
    checkpoint_id: str | None = None
    request_ids: tuple[str, ...] = attrs.field(default=(), converter=tuple[str, ...])
    error: str | None = None
    due_at: float | None = None

    @property
    def key(self) -> SessionKey:
        """The workflow's name and the session's id."""
        return self.workflow_name, self.id

    def to_row(self) -> list[Any]:
        """The attributes in order, as JSON data."""
        time = self.updated_at.timestamp()
        return [*self.key, self.status, time, self.checkpoint_id, list(self.request_ids), self.error, self.due_at]

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        """The record that `to_row` was called on."""
        return cls(row[0], row[1], row[2], datetime.fromtimestamp(row[3], UTC), *row[4:])


@attrs.frozen
class SessionUpdate:
    """One write of a runner. A store makes all of it or none, and the same update twice does no harm.

    Attributes:
        lease: The store refuses the update with `LeaseLostError` unless this lease holds the session.
        status: With `request_ids`, `error` and `due_at`, the session's new record. None changes nothing, and only
            makes sense with `releases`.
        journal_start: The position at which `journal` replaces the rest of the session's journal.
        journal: Entries, each a text that the store need not read.
        opens: The session's id is new and random, so this update acquires it too.
        releases: The session is free afterwards. That holds even if the write fails.
    """

    lease: Lease
    status: SessionStatus | None
    request_ids: tuple[str, ...] = ()
    error: str | None = None
    due_at: float | None = None
    journal_start: int = 0
    journal: tuple[str, ...] = ()
    opens: bool = False
    releases: bool = False

    def to_record(self, checkpoint_id: str | None) -> SessionRecord:
        """The record that the update leaves, given the session's latest checkpoint."""
        assert self.status is not None
        now = datetime.now(UTC)
        return SessionRecord(
            *self.lease.key, self.status, now, checkpoint_id, self.request_ids, self.error, self.due_at
        )


@attrs.frozen
class StoredSession:
    """All that a runner needs to go on. For a session that the store does not know, it is empty."""

    record: SessionRecord | None = None
    checkpoint: WorkflowCheckpoint | None = None
    journal: tuple[str, ...] = ()
    """What has happened since the checkpoint."""

    @property
    def requests(self) -> list[Any]:
        """The pending requests, those in the journal too, as JSON data. This needs none of the workflow's classes."""
        data = {} if self.checkpoint is None else self.checkpoint.session
        serial = None if self.checkpoint is None else data.get("serial", self.checkpoint.checkpoint_id)
        for entry in map(orjson.loads, self.journal):
            if "session" in entry and not entry["path"] and serial in entry["after"]:
                data = entry["session"]
        extras = (turn.get("outcome", {}).get("extras", {}) for turn in data.get("turns", ()))
        return [
            *data.get("requests", {}).values(),
            *(request for each in extras for request in each.get("requests", ())),
        ]
