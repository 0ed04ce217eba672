"""What the stores of one machine have in common."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import ClassVar, NamedTuple, Self, TypeVar

import attrs

from twinflow._core.errors import WorkflowCheckpointException

from ._checkpoint import WorkflowCheckpoint, fields_of, from_bytes
from ._document import damaged, seal
from ._errors import CheckpointNotFoundError, LeaseLostError
from ._leases import STATUSES, Lease, SessionKey, SessionRecord, SessionStatus, SessionUpdate, StoredSession
from ._ledger import Entry, Selection
from ._locks import Locks

Result = TypeVar("Result")

_ALL = 2**62


class Saving(NamedTuple):
    """A checkpoint as it was when `save` was called."""

    body: bytes
    entry: Entry
    parts: dict[str, bytes]
    has_update: bool


class IndexedStorage(ABC):
    """A `SessionStorage` whose subclass supplies blocking steps.

    Each job given to `_run` sees the store as no other process can change it.
    """

    _FAULTS: ClassVar[tuple[type[Exception], ...]] = (OSError, UnicodeError)

    def __init__(self, location: str, keep_last: int | None, locks: Locks) -> None:
        if keep_last is not None and (type(keep_last) is not int or keep_last < 1):
            raise WorkflowCheckpointException(f"keep_last must be None or a whole number from 1, not {keep_last!r}.")
        self.location = location
        self.keep_last = keep_last
        self._locks = locks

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
        return await self._do(f"delete checkpoint {checkpoint_id!r}", lambda: self._remove(checkpoint_id), writes=True)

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
        return await self._do(
            f"open session {lease.session_id!r}", lambda: self._read(lease.key) if self._locks.take(lease) else None
        )

    async def update(self, update: SessionUpdate) -> None:
        """See `SessionStorage.update`."""
        await self._write(f"write to session {update.lease.session_id!r}", update, None)

    async def read_session(self, workflow_name: str, session_id: str) -> StoredSession:
        """See `SessionStorage.read_session`."""
        return await self._do(f"read session {session_id!r}", lambda: self._read((workflow_name, session_id)))

    async def find_sessions(self, request_id: str, *, workflow_name: str | None) -> list[SessionRecord]:
        """See `SessionStorage.find_sessions`."""
        return await self._do(f"find request {request_id!r}", lambda: self._holders(request_id, workflow_name))

    async def find_answers(self, request_id: str, *, workflow_name: str, session_id: str | None) -> list[str]:
        """See `SessionStorage.find_answers`."""
        return await self._do(
            f"find request {request_id!r}", lambda: self._answers(request_id, workflow_name, session_id)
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
        start = None if after is None else after.key
        # A runner lets go of its session only after its last write, so one that is still `running` afterwards is dead.
        free = await self._do("list the sessions", lambda: self._without_runner(workflow_name, start))

        def list_page() -> list[SessionRecord]:
            statuses = [each for each in STATUSES if status in (None, each) and each != "running"]
            records = self._page(workflow_name, statuses, start, limit)
            for record in self._page(workflow_name, ["running"], start, _ALL):
                is_dead = record.key in free and not self._locks.is_held(record.key)
                records.append(attrs.evolve(record, status="interrupted") if is_dead else record)
            return sorted((r for r in records if status in (None, r.status)), key=lambda r: r.key)[:limit]

        return await self._do("list the sessions", list_page)

    async def find_due(self, workflow_name: str, now: float) -> list[str]:
        """See `SessionStorage.find_due`."""

        def find() -> list[str]:
            dead = sorted(session_id for _, session_id in self._without_runner(workflow_name, None))
            return [*dead, *self._overdue(workflow_name, now)]

        return await self._do("list the sessions", find)

    async def close(self) -> None:
        """Let go of the store's threads and files. Further use opens them again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _without_runner(self, workflow_name: str | None, after: SessionKey | None) -> set[SessionKey]:
        running = self._page(workflow_name, ["running"], after, _ALL)
        return {record.key for record in running if not self._locks.is_held(record.key)}

    def _read(self, key: SessionKey) -> StoredSession:
        checkpoint = self._load_latest(key)
        return StoredSession(self._record(key), checkpoint, tuple(self._journal(key)))

    async def _write(self, action: str, update: SessionUpdate | None, saving: Saving | None) -> None:
        def write() -> None:
            if update is not None and not (self._locks.take if update.opens else self._locks.holds)(update.lease):
                raise LeaseLostError(
                    f"Cannot {action}: this runner no longer holds session {update.lease.session_id!r}."
                )
            if saving is not None:
                self._put(saving)
            if update is not None and update.status is not None:
                latest = self._latest(update.lease.key) if saving is None else saving.entry.id
                self._put_session(update.to_record(latest), update.journal_start, update.journal)

        def release() -> None:
            if update is not None and update.releases:
                self._locks.release(update.lease)

        await self._do(action, write, writes=update is None or update.status is not None, then=release)

    async def _do(
        self, action: str, job: Callable[[], Result], *, writes: bool = False, then: Callable[[], None] = lambda: None
    ) -> Result:
        with self._naming_faults(action):
            return await self._run(job, writes=writes, then=then)

    @contextlib.contextmanager
    def _naming_faults(self, action: str) -> Iterator[None]:
        try:
            yield
        except self._FAULTS as error:
            raise WorkflowCheckpointException(f"Cannot {action} in {self.location}: {error}") from error

    def _prepare(self, checkpoint: WorkflowCheckpoint) -> Saving:
        return Saving(seal(fields_of(checkpoint)), Entry.of(checkpoint), {}, checkpoint.update is not None)

    def _load_latest(self, selection: Selection) -> WorkflowCheckpoint | None:
        latest = self._latest(selection)
        return None if latest is None else self._load(latest)

    def _load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        if (body := self._get(checkpoint_id)) is None:
            raise CheckpointNotFoundError(
                f"There is no checkpoint {checkpoint_id!r} in {self.location}. It may be in another store, or have "
                "been pruned by keep_last; get_latest() finds a session's newest."
            )
        checkpoint = from_bytes(body, self._subject(checkpoint_id))
        if checkpoint.checkpoint_id != checkpoint_id:
            raise damaged(self._subject(checkpoint_id), f"it holds checkpoint {checkpoint.checkpoint_id!r} instead")
        return checkpoint

    def _subject(self, checkpoint_id: str) -> str:
        return f"Checkpoint {checkpoint_id!r} in {self.location}"

    @abstractmethod
    async def _run(self, job: Callable[[], Result], *, writes: bool, then: Callable[[], None]) -> Result:
        """`then` follows the job and its commit, even if they fail or the caller is cancelled."""

    @abstractmethod
    def _put(self, saving: Saving) -> None:
        """Store the checkpoint, give its session the record that follows from it, and prune the session."""

    @abstractmethod
    def _get(self, checkpoint_id: str) -> bytes | None: ...

    @abstractmethod
    def _remove(self, checkpoint_id: str) -> bool: ...

    @abstractmethod
    def _ids(self, selection: Selection) -> list[str]: ...

    @abstractmethod
    def _latest(self, selection: Selection) -> str | None: ...

    @abstractmethod
    def _record(self, key: SessionKey) -> SessionRecord | None: ...

    @abstractmethod
    def _journal(self, key: SessionKey) -> Sequence[str]: ...

    @abstractmethod
    def _put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None: ...

    @abstractmethod
    def _holders(self, request_id: str, workflow_name: str | None) -> list[SessionRecord]: ...

    @abstractmethod
    def _answers(self, request_id: str, workflow_name: str, session_id: str | None) -> list[str]: ...

    @abstractmethod
    def _page(
        self, workflow_name: str | None, statuses: Collection[SessionStatus], after: SessionKey | None, limit: int
    ) -> list[SessionRecord]: ...

    @abstractmethod
    def _overdue(self, workflow_name: str, now: float) -> list[str]: ...


def check_id(checkpoint_id: object) -> None:
    if not isinstance(checkpoint_id, str):
        raise WorkflowCheckpointException(
            f"A checkpoint id is a str, not {type(checkpoint_id).__name__}. Pass the checkpoint's checkpoint_id."
        )
