"""The protocol of a store, and the part that the supplied stores have in common."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple, Protocol, TypeVar

from twinflow._core.errors import WorkflowCheckpointException

from ._answers import Claim
from ._checkpoint import WorkflowCheckpoint, fields_of, from_bytes
from ._document import damaged, seal
from ._errors import CheckpointNotFoundError
from ._ledger import Entry, Selection

Result = TypeVar("Result")

LOCK_TIMEOUT = 30.0
"""Seconds to wait for another process to let go of a store."""


class CheckpointStorage(Protocol):
    """What a workflow needs of a store."""

    async def save(self, checkpoint: WorkflowCheckpoint) -> str: ...

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint: ...

    async def delete(self, checkpoint_id: str) -> bool: ...

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]: ...

    async def list_checkpoint_ids(self, *, workflow_name: str) -> list[str]: ...

    async def get_latest(self, *, workflow_name: str) -> WorkflowCheckpoint | None: ...


class Saving(NamedTuple):
    """A checkpoint as it was when `save` was called."""

    body: bytes
    entry: Entry
    claim: Claim | None
    parts: dict[str, bytes]


class IndexedStorage(ABC):
    """A store that keeps the order of saving, and lets a request be answered once.

    A subclass supplies blocking steps. Each job given to `_run` sees the store as no other process can change it.
    """

    _FAULTS: ClassVar[tuple[type[Exception], ...]] = (OSError, UnicodeError)

    def __init__(self, place: str, keep_last: int | None) -> None:
        if keep_last is not None and (type(keep_last) is not int or keep_last < 1):
            raise WorkflowCheckpointException(f"keep_last must be None or a whole number from 1, not {keep_last!r}.")
        self._place = place
        self.keep_last = keep_last

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        """Store a checkpoint and return its id. Raises `AlreadyAnsweredError` if it repeats an answer."""
        if not isinstance(checkpoint, WorkflowCheckpoint):
            raise WorkflowCheckpointException(f"A store saves twinflow's WorkflowCheckpoint, not {type(checkpoint)}.")
        saving = self._prepare(checkpoint)
        await self._do(f"save checkpoint {saving.entry.id!r}", lambda: self._put(saving), writes=True)
        return saving.entry.id

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        """Raises `CheckpointNotFoundError` or `DamagedCheckpointError`."""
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
        return await self._load_all("list the checkpoints", lambda: self._ids((workflow_name, session_id)))

    async def get_latest(
        self, *, workflow_name: str | None = None, session_id: str | None = None
    ) -> WorkflowCheckpoint | None:
        """The checkpoint that was saved last. If it is damaged, that is an error."""

        def load_latest() -> WorkflowCheckpoint | None:
            latest = self._latest((workflow_name, session_id))
            return None if latest is None else self._load(latest)

        return await self._do("find the latest checkpoint", load_latest)

    async def find_waiting(self, request_id: str, *, graph_signature_hash: str) -> list[WorkflowCheckpoint]:
        """The latest checkpoint of each session of this graph that now waits for the request."""
        return await self._load_all(
            f"find request {request_id!r}", lambda: self._waiting(request_id, graph_signature_hash)
        )

    async def _load_all(self, action: str, ids: Callable[[], list[str]]) -> list[WorkflowCheckpoint]:
        return await self._do(action, lambda: [self._load(checkpoint_id) for checkpoint_id in ids()])

    async def _do(self, action: str, job: Callable[[], Result], *, writes: bool = False) -> Result:
        with self._naming_faults(action):
            return await self._run(job, writes=writes)

    @contextlib.contextmanager
    def _naming_faults(self, action: str) -> Iterator[None]:
        try:
            yield
        except self._FAULTS as error:
            raise WorkflowCheckpointException(f"Cannot {action} in {self._place}: {error}") from error

    def _prepare(self, checkpoint: WorkflowCheckpoint) -> Saving:
        return Saving(seal(fields_of(checkpoint)), Entry.of(checkpoint), Claim.of(checkpoint), {})

    def _load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        if (body := self._get(checkpoint_id)) is None:
            raise CheckpointNotFoundError(
                f"There is no checkpoint {checkpoint_id!r} in {self._place}. It may be in another store, or have been "
                "pruned by keep_last; get_latest() finds a session's newest."
            )
        checkpoint = from_bytes(body, self._subject(checkpoint_id))
        if checkpoint.checkpoint_id != checkpoint_id:
            raise damaged(self._subject(checkpoint_id), f"it holds checkpoint {checkpoint.checkpoint_id!r} instead")
        return checkpoint

    def _subject(self, checkpoint_id: str) -> str:
        return f"Checkpoint {checkpoint_id!r} in {self._place}"

    @abstractmethod
    async def _run(self, job: Callable[[], Result], *, writes: bool) -> Result: ...

    @abstractmethod
    def _put(self, saving: Saving) -> None:
        """Refuse a repeated answer, then store the checkpoint, then prune its session."""

    @abstractmethod
    def _get(self, checkpoint_id: str) -> bytes | None: ...

    @abstractmethod
    def _remove(self, checkpoint_id: str) -> bool: ...

    @abstractmethod
    def _ids(self, selection: Selection) -> list[str]: ...

    @abstractmethod
    def _latest(self, selection: Selection) -> str | None: ...

    @abstractmethod
    def _waiting(self, request_id: str, signature: str) -> list[str]: ...


def check_id(checkpoint_id: object) -> None:
    if not isinstance(checkpoint_id, str):
        raise WorkflowCheckpointException(
            f"A checkpoint id is a str, not {type(checkpoint_id).__name__}. Pass the checkpoint's checkpoint_id."
        )
