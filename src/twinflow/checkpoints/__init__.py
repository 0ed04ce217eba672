"""Checkpoints: the codec that turns a session's values into JSON, and the stores that keep it.

The names that are imported as themselves, and left out of `__all__`, are for twinflow's hosts and not for users.
"""

from typing import TYPE_CHECKING, Any

from twinflow._core.errors import AlreadyAnsweredError
from twinflow._lazy import lazy_export

from ._checkpoint import StoredMessage, StoredRequest, WorkflowCheckpoint
from ._checkpoint import answer_key as answer_key
from ._codec import Codec
from ._codec import Json as Json
from ._codec import OpenCodec as OpenCodec
from ._errors import (
    ChangedGraphError,
    CheckpointEncodingError,
    CheckpointNotFoundError,
    DamagedCheckpointError,
    LeaseLostError,
)
from ._file import FileCheckpointStorage
from ._leases import Lease, SessionRecord, SessionStatus, SessionUpdate, StoredSession
from ._listed import session_storage as session_storage
from ._memory import InMemoryCheckpointStorage
from ._protocol import CheckpointStorage, SessionStorage
from ._registry import register_checkpoint_type
from ._sqlite import SqliteCheckpointStorage

if TYPE_CHECKING:
    from ._postgres import PostgresCheckpointStorage as PostgresCheckpointStorage
else:
    # It needs an extra, so it is not in `__all__`.
    def __getattr__(name: str) -> Any:
        return lazy_export(__name__, {"PostgresCheckpointStorage": "_postgres"}, name)


__all__ = [
    "AlreadyAnsweredError",
    "ChangedGraphError",
    "CheckpointEncodingError",
    "CheckpointNotFoundError",
    "CheckpointStorage",
    "Codec",
    "DamagedCheckpointError",
    "FileCheckpointStorage",
    "InMemoryCheckpointStorage",
    "Lease",
    "LeaseLostError",
    "SessionRecord",
    "SessionStatus",
    "SessionStorage",
    "SessionUpdate",
    "SqliteCheckpointStorage",
    "StoredMessage",
    "StoredRequest",
    "StoredSession",
    "WorkflowCheckpoint",
    "register_checkpoint_type",
]
