"""What all the supplied stores have in common."""

import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import ClassVar, Generic, Literal, NamedTuple, Self, TypeVar

import attrs

from twinflow._core.errors import WorkflowCheckpointException
from twinflow._core.shape import lasting_name

from ._checkpoint import WorkflowCheckpoint, fields_of, from_bytes
from ._document import damaged, seal
from ._errors import CheckpointNotFoundError, LeaseLostError
from ._large_values import LargeValues, references
from ._leases import STATUSES, Lease, SessionKey, SessionRecord, SessionStatus, SessionUpdate, StoredSession
from ._ledger import Entry, Selection
from ._locks import SessionLocks

Result = TypeVar("Result")

Access = Literal["glance", "read", "write"]
"""The steps of a read see the store at one moment. Those of a glance need not."""

_ALL = 2**62


class Job(NamedTuple, Generic[Result]):
    """Blocking work on a store. It may be run again, if an attempt is rolled back."""

    action: str
    """For errors, as in "Cannot load checkpoint 'a'"."""
    work: Callable[[], Result]
    access: Access
    key: SessionKey | None
    """The jobs for one session are done in order."""
    then: Callable[[], None] | None
    """Follows the work and its commit, even if they fail or the caller is cancelled."""


class Saving(NamedTuple):
    """A checkpoint as it was when `save` was called."""

    body: bytes
    entry: Entry
    parts: dict[str, bytes]
    has_update: bool


class IndexedStorage(ABC):
    """A `SessionStorage` whose subclass supplies blocking steps, and runs the jobs that are made of them."""

    _FAULTS: ClassVar[tuple[type[Exception], ...]] = (OSError, UnicodeError)
    _INDENTS: ClassVar[bool] = False
    allowed_types: tuple[object, ...] = ()

    def __init__(self, location: str, keep_last: int | None, locks: SessionLocks) -> None:
        if keep_last is not None and (type(keep_last) is not int or keep_last < 1):
            raise WorkflowCheckpointException(f"keep_last must be None or a whole number from 1, not {keep_last!r}.")
        self.location = location
        self.keep_last = keep_last
        self._locks = locks
        self._large_values = LargeValues()

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        """Store a checkpoint and return its id."""
        if not isinstance(checkpoint, WorkflowCheckpoint):
            raise WorkflowCheckpointException(f"A store saves twinflow's WorkflowCheckpoint, not {type(checkpoint)}.")
        saving, update = self._prepare(checkpoint), checkpoint.update
        checkpoint.update = None  # It is made once. Saving this object again is a plain save.
        await self._write(f"save checkpoint {saving.entry.id!r}", update, saving)
        return saving.entry.id

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        """The checkpoint with that id. Raises `CheckpointNotFoundError` or `DamagedCheckpointError`."""
        check_id(checkpoint_id)
        return await self._do(f"load checkpoint {checkpoint_id!r}", lambda: self._load(checkpoint_id))

    async def delete(self, checkpoint_id: str) -> bool:
        """Delete a checkpoint, damaged or not, and say whether it was there."""
        check_id(checkpoint_id)
        return await self._do(f"delete checkpoint {checkpoint_id!r}", lambda: self._remove(checkpoint_id), "write")

    async def list_checkpoint_ids(
        self, *, workflow_name: str | None = None, session_id: str | None = None
    ) -> list[str]:
        """The ids, in the order of saving."""
        return await self._do("list the checkpoints", lambda: self._ids((workflow_name, session_id)))

    async def list_checkpoints(
        self, *, workflow_name: str | None = None, session_id: str | None = None
    ) -> list[WorkflowCheckpoint]:
        """The checkpoints, in the order of saving. A damaged one is an error, since it may be the latest."""
        selection = workflow_name, session_id
        return await self._do("list the checkpoints", lambda: list(map(self._load, self._ids(selection))))

    async def get_latest(
        self, *, workflow_name: str | None = None, session_id: str | None = None
    ) -> WorkflowCheckpoint | None:
        """The checkpoint that was saved last. If it is damaged, that is an error."""
        return await self._do("find the latest checkpoint", lambda: self._load_latest((workflow_name, session_id)))

    async def acquire(self, lease: Lease) -> StoredSession | None:
        """See `SessionStorage.acquire`."""

        def take() -> StoredSession | None:
            return self._read(lease.key) if self._locks.take(lease) else None

        return await self._do(f"open session {lease.session_id!r}", take, "glance", lease.key)

    async def update(self, update: SessionUpdate) -> None:
        """See `SessionStorage.update`."""
        await self._write(f"write to session {update.lease.session_id!r}", update, None)

    async def read_session(self, workflow_name: str, session_id: str) -> StoredSession:
        """See `SessionStorage.read_session`."""
        key = workflow_name, session_id
        return await self._do(f"read session {session_id!r}", lambda: self._read(key), "read", key)

    async def find_sessions(self, request_id: str, *, workflow_name: str | None) -> list[SessionRecord]:
        """See `SessionStorage.find_sessions`."""
        return await self._do(
            f"find request {request_id!r}", lambda: self._holders(request_id, workflow_name), "glance"
        )

    async def find_answers(self, request_id: str, *, workflow_name: str, session_id: str | None) -> list[str]:
        """See `SessionStorage.find_answers`."""
        return await self._do(
            f"find request {request_id!r}", lambda: self._answers(request_id, workflow_name, session_id), "glance"
        )

    async def list_sessions(
        self,
        *,
        workflow_name: str | None = None,
        status: SessionStatus | None = None,
        limit: int = 100,
        after: SessionRecord | None = None,
    ) -> list[SessionRecord]:
        """See `SessionStorage.list_sessions`."""
        if status is not None and status not in STATUSES:
            raise WorkflowCheckpointException(f"A session's status is one of {', '.join(STATUSES)}; not {status!r}.")
        if type(limit) is not int or limit < 0:
            raise WorkflowCheckpointException(f"limit must be a whole number from 0, not {limit!r}.")
        start = None if after is None else after.key
        if status is not None and status not in ("running", "interrupted"):
            page = functools.partial(self._page, workflow_name, [status], start, limit)
            return await self._do("list the sessions", page, "glance")
        running, free = await self._do("list the sessions", lambda: self._running(workflow_name, start), "glance")

        def list_page() -> list[SessionRecord]:
            statuses = [each for each in STATUSES if status in (None, each) or each == "running"]
            records = self._page(workflow_name, statuses, start, limit + (len(running) if status else 0))
            # A runner lets go only after its last write, so it is dead if its session was free and still is.
            dead = self._locks.unheld([each.key for each in records if each.status == "running" and each.key in free])
            records = [attrs.evolve(each, status="interrupted") if each.key in dead else each for each in records]
            return [each for each in records if status in (None, each.status)][:limit]

        return await self._do("list the sessions", list_page, "glance")

    async def find_due(self, workflow_name: str, now: float) -> list[str]:
        """See `SessionStorage.find_due`."""

        def find() -> list[str]:
            dead = sorted(session_id for _, session_id in self._running(workflow_name, None)[1])
            return [*dead, *self._overdue(workflow_name, now)]

        return await self._do("list the sessions", find, "glance")

    async def prune(self, older_than: timedelta, workflow_name: str | None = None, *, dry_run: bool = False) -> int:
        """See `SessionStorage.prune`."""
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise WorkflowCheckpointException(f"older_than must be a timedelta from zero up, not {older_than!r}.")
        before, count = time.time() - older_than.total_seconds(), 0
        find = functools.partial(self._completed_before, before, workflow_name)
        keys = await self._do("prune the sessions", lambda: find(None), "glance")
        while keys:  # In batches, so that runners are not kept waiting.
            if dry_run:
                count += len(
                    await self._do("prune the sessions", functools.partial(self._locks.unheld, keys), "glance")
                )
            else:
                count += await self._prune(keys, before)
            keys = await self._do("prune the sessions", functools.partial(find, keys[-1]), "glance")
        return count

    async def close(self) -> None:
        """Let go of the store's threads and files. Further use opens them again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _prune(self, keys: list[SessionKey], before: float) -> int:
        leases = [Lease(*key) for key in keys]

        def forget() -> int:
            records = self._records_of(self._locks.reserve(leases))
            old = [each.key for each in records if each.status == "completed" and each.updated_at.timestamp() < before]
            self._forget(old)
            return len(old)

        return await self._do("prune the sessions", forget, "write", then=lambda: self._release(*leases))

    def _release(self, *leases: Lease) -> None:
        for lease in leases:
            self._locks.release(lease)

    def _running(self, workflow_name: str | None, after: SessionKey | None) -> tuple[list[SessionKey], set[SessionKey]]:
        """The sessions that are recorded as running, and those of them that nobody holds."""
        keys = [record.key for record in self._page(workflow_name, ["running"], after, _ALL)]
        return keys, self._locks.unheld(keys)

    async def _write(self, action: str, update: SessionUpdate | None, saving: Saving | None) -> None:
        def write() -> None:
            if update is not None and not self._locks.admit(update):
                raise lease_lost(action, key)
            if saving is not None:
                self._put(saving)
            if update is not None and update.status is not None and not (saving and self._follows_from_put(update)):
                record = update.to_record(None if saving is None else saving.entry.id)
                self._put_session(record, update.journal_start, update.journal)

        key = update.lease.key if update is not None else saving and saving.entry.key
        then = functools.partial(self._release, update.lease) if update is not None and update.releases else None
        await self._do(action, write, "write" if saving or (update and update.status) else "glance", key, then)

    async def _do(
        self,
        action: str,
        work: Callable[[], Result],
        access: Access = "read",
        key: SessionKey | None = None,
        then: Callable[[], None] | None = None,
    ) -> Result:
        try:
            return await self._run(Job(action, work, access, key, then))
        except self._FAULTS as error:
            raise self._fault(action, error) from error

    def _fault(self, action: str, error: Exception) -> WorkflowCheckpointException:
        return WorkflowCheckpointException(f"Cannot {action} in {self.location}: {error}")

    def _prepare(self, checkpoint: WorkflowCheckpoint) -> Saving:
        fields = fields_of(checkpoint)
        session_key = checkpoint.workflow_name, checkpoint.session_id
        fields["session"], parts = self._large_values.split(checkpoint.session, session_key)
        body = seal(fields, indent=self._INDENTS)
        return Saving(body, Entry.of(checkpoint, parts), parts, checkpoint.update is not None)

    def _load_latest(self, selection: Selection) -> WorkflowCheckpoint | None:
        latest = self._latest(selection)
        return None if latest is None else self._load(latest)

    def _load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        return self._open(checkpoint_id, self._get(checkpoint_id))

    def _open(self, checkpoint_id: str, body: bytes | None) -> WorkflowCheckpoint:
        if body is None:
            raise CheckpointNotFoundError(
                f"There is no checkpoint {checkpoint_id!r} in {self.location}. It may be in another store, or have "
                "been pruned by keep_last; get_latest() finds a session's newest."
            )
        checkpoint = from_bytes(body, self._subject(checkpoint_id))
        if checkpoint.checkpoint_id != checkpoint_id:
            raise damaged(self._subject(checkpoint_id), f"it holds checkpoint {checkpoint.checkpoint_id!r} instead")
        checkpoint.allowed_types = self.allowed_types
        if names := references(checkpoint.session):
            key = lasting_name(checkpoint.workflow_name, checkpoint.graph_signature_hash), checkpoint.session_id
            parts = self._get_parts(key, names)
            checkpoint.session = self._large_values.join(checkpoint.session, parts, self._subject(checkpoint_id))
        return checkpoint

    def _follows_from_put(self, update: SessionUpdate) -> bool:
        """Whether saving the update's checkpoint has left nothing more to write."""
        return False

    def _subject(self, checkpoint_id: str) -> str:
        return f"Checkpoint {checkpoint_id!r} in {self.location}"

    @abstractmethod
    async def _run(self, job: Job[Result]) -> Result: ...

    @abstractmethod
    def _put(self, saving: Saving) -> None:
        """Store the checkpoint, give its session the record that follows from it, and prune the session."""

    @abstractmethod
    def _get(self, checkpoint_id: str) -> bytes | None: ...

    @abstractmethod
    def _get_parts(self, key: SessionKey, names: Collection[str]) -> dict[str, bytes]:
        """Those that are there."""

    @abstractmethod
    def _remove(self, checkpoint_id: str) -> bool: ...

    @abstractmethod
    def _ids(self, selection: Selection) -> list[str]: ...

    @abstractmethod
    def _latest(self, selection: Selection) -> str | None: ...

    @abstractmethod
    def _read(self, key: SessionKey) -> StoredSession: ...

    @abstractmethod
    def _records_of(self, keys: Collection[SessionKey]) -> list[SessionRecord]: ...

    @abstractmethod
    def _put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        """A record that names no checkpoint leaves the session the one that it has."""

    @abstractmethod
    def _completed_before(self, time: float, workflow_name: str | None, after: SessionKey | None) -> list[SessionKey]:
        """The next batch of them, in order."""

    @abstractmethod
    def _forget(self, keys: Collection[SessionKey]) -> None:
        """Delete all that these sessions have."""

    @abstractmethod
    def _holders(self, request_id: str, workflow_name: str | None) -> list[SessionRecord]: ...

    @abstractmethod
    def _answers(self, request_id: str, workflow_name: str, session_id: str | None) -> list[str]: ...

    @abstractmethod
    def _page(
        self, workflow_name: str | None, statuses: Collection[SessionStatus], after: SessionKey | None, limit: int
    ) -> list[SessionRecord]:
        """The first records after that key, in order."""

    @abstractmethod
    def _overdue(self, workflow_name: str, now: float) -> list[str]: ...


def no_store_at(location: object) -> WorkflowCheckpointException:
    return WorkflowCheckpointException(f"There is no twinflow store in {location}, and none was made.")


def lease_lost(action: str, key: SessionKey | None) -> LeaseLostError:
    return LeaseLostError(f"Cannot {action}: this runner no longer holds session {key and key[1]!r}.")


def check_id(checkpoint_id: object) -> None:
    if not isinstance(checkpoint_id, str):
        raise WorkflowCheckpointException(
            f"A checkpoint id is a str, not {type(checkpoint_id).__name__}. Pass the checkpoint's checkpoint_id."
        )
