"""What a workflow needs of a store."""

from datetime import timedelta
from typing import Protocol, runtime_checkable

from ._checkpoint import WorkflowCheckpoint
from ._leases import Lease, SessionRecord, SessionStatus, SessionUpdate, StoredSession


class CheckpointStorage(Protocol):
    """Upstream's six methods. A store with only these serves one process at a time."""

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        """Store a checkpoint, and return its id."""

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        """The checkpoint with that id. Raises `WorkflowCheckpointException` if there is none."""

    async def delete(self, checkpoint_id: str) -> bool:
        """Delete a checkpoint, and say whether it was there."""

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        """All checkpoints of a workflow."""

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]:
        """The ids of all checkpoints of a workflow."""

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None:
        """The checkpoint of a workflow that was saved last."""


@runtime_checkable
class SessionStorage(CheckpointStorage, Protocol):
    """A store that many processes may share. It gives each session one runner at a time.

    Its `save` also makes the checkpoint's `update`, if it has one, in the same step. Without one, the session's record
    follows from its latest checkpoint. `twinflow.testing.SessionStorageTests` checks all of this.
    """

    @property
    def location(self) -> str:
        """Names the store in errors, so it holds no secret. Two objects with one location are one store."""

    async def acquire(self, lease: Lease) -> StoredSession | None:
        """Take the session and read it, or return None at once if a runner that is still alive holds it."""

    async def update(self, update: SessionUpdate) -> None:
        """Write to a session, with no new checkpoint. Raises `LeaseLostError` if the lease does not hold it."""

    async def read_session(self, workflow_name: str, session_id: str) -> StoredSession:
        """Read a session without taking it."""

    async def find_sessions(self, request_id: str, *, workflow_name: str | None) -> list[SessionRecord]:
        """Sessions that have the request among their `request_ids`. If there are many, any ten will do."""

    async def find_answers(self, request_id: str, *, workflow_name: str, session_id: str | None) -> list[str]:
        """The entries for that request id in checkpoints' `answers`. They last while their session has a checkpoint.

        With no `session_id`, any one entry will do.
        """

    async def list_sessions(
        self,
        *,
        workflow_name: str | None = None,
        status: SessionStatus | None = None,
        limit: int = 100,
        after: SessionRecord | None = None,
    ) -> list[SessionRecord]:
        """A page of records, by workflow and then id. A `running` session whose runner has died is `interrupted`."""

    async def find_due(self, workflow_name: str, now: float) -> list[str]:
        """The ids of the `running` sessions whose runner has died, and of the `waiting` ones that are due by now."""

    async def prune(self, older_than: timedelta, workflow_name: str | None = None, *, dry_run: bool = False) -> int:
        """Delete the `completed` sessions that were last updated longer ago than that, and return how many.

        Their checkpoints, answers and journals go too. A session that a runner holds is left alone. With `dry_run`,
        they are only counted.
        """
