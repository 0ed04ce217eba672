"""Checkpoints under their .NET names."""

from __future__ import annotations

from typing import Any, ClassVar

from twinflow._local.checkpointing import Checkpointer, revive
from twinflow._local.engine import Engine
from twinflow._local.live import LiveSession
from twinflow.checkpoints import CheckpointStorage, FileCheckpointStorage, InMemoryCheckpointStorage
from twinflow.dotnet._events import CheckpointInfo


class FileSystemJsonCheckpointStore(FileCheckpointStorage):
    """One JSON file for each checkpoint, under a directory."""


class CheckpointManager:
    Default: ClassVar[CheckpointManager]

    def __init__(self, store: CheckpointStorage) -> None:
        self._store: Any = store

    @staticmethod
    def CreateInMemory() -> CheckpointManager:
        return CheckpointManager(InMemoryCheckpointStorage())

    @staticmethod
    def CreateJson(store: CheckpointStorage) -> CheckpointManager:
        return CheckpointManager(store)

    async def GetLatestCheckpointAsync(self, sessionId: str) -> CheckpointInfo | None:
        latest = await self._store.get_latest(session_id=sessionId)
        return None if latest is None else CheckpointInfo(sessionId, latest.checkpoint_id)

    def _attach(self, live: LiveSession) -> None:
        live.checkpointer = Checkpointer(self._store, saves_input=False)

    async def _revive(self, engine: Engine, info: CheckpointInfo, *, replay: bool) -> LiveSession:
        checkpoint = await self._store.load(info.CheckpointId)
        live = await revive(engine, checkpoint, kept_open=True)
        live.checkpointer = Checkpointer(self._store, saves_input=False, resumed=checkpoint, replay=replay)
        return live


CheckpointManager.Default = CheckpointManager.CreateInMemory()
