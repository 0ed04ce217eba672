"""Checkpoints: the codec that turns a session's values into JSON, and the stores that keep it."""

from ._codec import Codec, Json
from ._errors import AlreadyAnsweredError, CheckpointEncodingError, CheckpointNotFoundError, DamagedCheckpointError
from ._registry import register_checkpoint_type

__all__ = [
    "AlreadyAnsweredError",
    "CheckpointEncodingError",
    "CheckpointNotFoundError",
    "Codec",
    "DamagedCheckpointError",
    "Json",
    "register_checkpoint_type",
]
