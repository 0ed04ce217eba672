"""Checkpoints under their .NET names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, ClassVar, Protocol, cast, runtime_checkable

from attrs import evolve

from twinflow._core.errors import WorkflowCheckpointException
from twinflow._telemetry.type_names import clr_name
from twinflow.checkpoints import (
    ChangedGraphError,
    CheckpointStorage,
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    Json,
    SessionStorage,
    WorkflowCheckpoint,
    session_storage,
)
from twinflow.dotnet._events import CheckpointInfo


@clr_name("System.IO.InvalidDataException")
class InvalidDataException(ChangedGraphError):
    """The checkpoint was saved by a workflow with another graph."""


@runtime_checkable
class ICheckpointStore(Protocol):
    """A store of JSON data, as C# has it. It chooses the checkpoints' ids."""

    async def CreateCheckpointAsync(
        self, sessionId: str, value: Json, parent: CheckpointInfo | None = None
    ) -> CheckpointInfo:
        """Store `value`, which follows `parent`, under a new id of your choice."""

    async def RetrieveCheckpointAsync(self, sessionId: str, key: CheckpointInfo) -> Json:
        """The value that was stored under `key`."""

    async def RetrieveIndexAsync(self, sessionId: str) -> Iterable[CheckpointInfo]:
        """A session's checkpoints, oldest first."""


class FileSystemJsonCheckpointStore(FileCheckpointStorage):
    """One JSON file for each checkpoint, under a directory."""

    async def CreateCheckpointAsync(
        self, sessionId: str, value: Json, parent: CheckpointInfo | None = None
    ) -> CheckpointInfo:
        """Store a checkpoint that is given as JSON data."""
        return CheckpointInfo(sessionId, await self.save(WorkflowCheckpoint.from_dict(value)))

    async def RetrieveCheckpointAsync(self, sessionId: str, key: CheckpointInfo) -> Json:
        """A stored checkpoint, as JSON data."""
        return (await self.load(key.CheckpointId)).to_dict()

    async def RetrieveIndexAsync(self, sessionId: str) -> list[CheckpointInfo]:
        """A session's checkpoints, oldest first."""
        return [CheckpointInfo(sessionId, key) for key in await self.list_checkpoint_ids(session_id=sessionId)]

    def Dispose(self) -> None:
        """Does nothing, as the store keeps no file open between calls."""


class _SessionInStore:
    """One session of an `ICheckpointStore`, as the part of a `CheckpointStorage` that a run uses."""

    can_delete = False

    def __init__(self, store: ICheckpointStore, session_id: str) -> None:
        self._store = store
        self._session_id = session_id

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        previous = checkpoint.previous_checkpoint_id
        parent = None if previous is None else CheckpointInfo(self._session_id, previous)
        return (await self._store.CreateCheckpointAsync(self._session_id, checkpoint.to_dict(), parent)).CheckpointId

    async def load(self, checkpoint_id: str) -> WorkflowCheckpoint:
        key = CheckpointInfo(self._session_id, checkpoint_id)
        stored = WorkflowCheckpoint.from_dict(await self._store.RetrieveCheckpointAsync(self._session_id, key))
        return evolve(stored, checkpoint_id=checkpoint_id)

    async def list_checkpoints(self, *, workflow_name: str) -> list[WorkflowCheckpoint]:
        return [await self.load(info.CheckpointId) for info in await self._store.RetrieveIndexAsync(self._session_id)]


class CheckpointManager:
    """Gives runs a store for their sessions. Make one with `CreateInMemory` or `CreateJson`."""

    Default: ClassVar[CheckpointManager]
    """One in-memory store for the whole process."""

    def __init__(self, store: CheckpointStorage | ICheckpointStore) -> None:
        if not isinstance(store, ICheckpointStore) and not hasattr(store, "save"):
            raise TypeError(f"Expected a store, such as FileSystemJsonCheckpointStore(directory), but got {store!r}.")
        self._store = store

    @staticmethod
    def CreateInMemory() -> CheckpointManager:
        """A manager with a new store of its own, which lasts as long as the process."""
        return CheckpointManager(InMemoryCheckpointStorage())

    @staticmethod
    def CreateJson(store: CheckpointStorage | ICheckpointStore) -> CheckpointManager:
        """Takes any store of `twinflow.checkpoints`, or one of your own in the style of either API."""
        return CheckpointManager(store)

    async def GetLatestCheckpointAsync(self, sessionId: str, workflowName: str | None = None) -> CheckpointInfo | None:
        """A session's newest checkpoint, or None. A `CheckpointStorage` of your own needs `workflowName` too."""
        if isinstance(self._store, ICheckpointStore) and not hasattr(self._store, "save"):
            return next(reversed(list(await self._store.RetrieveIndexAsync(sessionId))), None)
        store: Any = self._store
        if hasattr(store, "find_sessions"):
            latest = await store.get_latest(workflow_name=workflowName, session_id=sessionId)
        elif workflowName is None:
            raise WorkflowCheckpointException(
                f"A {type(store).__name__} is listed by workflow. Give the workflow's name."
            )
        else:
            latest = (await self._storage(sessionId).read_session(workflowName, sessionId)).checkpoint
        return None if latest is None else CheckpointInfo(sessionId, latest.checkpoint_id)

    def _storage(self, session_id: str) -> SessionStorage:
        store = self._store
        return session_storage(
            cast(CheckpointStorage, store if hasattr(store, "save") else _SessionInStore(store, session_id))
        )

    def _searchable_storage(self) -> SessionStorage:
        if not hasattr(self._store, "save"):
            raise TypeError("An ICheckpointStore cannot list its sessions. Use a store of twinflow.checkpoints.")
        return self._storage("")

    async def _load(self, info: CheckpointInfo) -> WorkflowCheckpoint:
        if not isinstance(info, CheckpointInfo):
            raise TypeError(f"Expected a CheckpointInfo(sessionId, checkpointId), but got {info!r}.")
        checkpoint = await self._storage(info.SessionId).load(info.CheckpointId)
        if checkpoint.session_id != info.SessionId:
            raise WorkflowCheckpointException(
                f"Checkpoint {info.CheckpointId!r} does not belong to session {info.SessionId!r}. Check both ids."
            )
        return checkpoint


CheckpointManager.Default = CheckpointManager.CreateInMemory()
