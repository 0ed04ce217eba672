"""Checkpoints: the codec that turns a session's values into JSON, and the stores that keep it.

The names that are imported as themselves, and left out of `__all__`, are for twinflow's hosts and not for users.
"""

from ._checkpoint import StoredMessage, StoredRequest, WorkflowCheckpoint
from ._checkpoint import answer_key as answer_key
from ._codec import Codec
from ._codec import Json as Json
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
from ._sessions import find_waiting as find_waiting
from ._sessions import latest_of_session as latest_of_session
from ._sessions import save_answers as save_answers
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
    "SqliteCheckpointStorage",
    "StoredMessage",
    "StoredRequest",
    "WorkflowCheckpoint",
    "register_checkpoint_type",
]
