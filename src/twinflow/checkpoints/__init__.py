"""Checkpoints: the codec that turns a session's values into JSON, and the stores that keep it."""

from ._checkpoint import StoredMessage, StoredRequest, WorkflowCheckpoint, answer_key
from ._codec import Codec, Json
from ._errors import (
    AlreadyAnsweredError,
    ChangedGraphError,
    CheckpointEncodingError,
    CheckpointNotFoundError,
    DamagedCheckpointError,
)
from ._file import FileCheckpointStorage
from ._memory import InMemoryCheckpointStorage
from ._registry import register_checkpoint_type
from ._sessions import find_waiting, latest_of_session, save_answers
from ._sqlite import SqliteCheckpointStorage
from ._storage import CheckpointStorage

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
    "Json",
    "SqliteCheckpointStorage",
    "StoredMessage",
    "StoredRequest",
    "WorkflowCheckpoint",
    "answer_key",
    "find_waiting",
    "latest_of_session",
    "register_checkpoint_type",
    "save_answers",
]
