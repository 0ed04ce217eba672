"""The faults that callers may want to tell apart."""

from twinflow._core.errors import WorkflowCheckpointException


class CheckpointEncodingError(WorkflowCheckpointException):
    """A value cannot be written to a checkpoint, or cannot be rebuilt from one."""


class CheckpointNotFoundError(WorkflowCheckpointException):
    """The store holds no checkpoint with the id given."""


class DamagedCheckpointError(WorkflowCheckpointException):
    """A stored checkpoint is cut short, altered or malformed."""


class ChangedGraphError(WorkflowCheckpointException):
    """The checkpoint was saved by a workflow with another graph."""


class LeaseLostError(WorkflowCheckpointException):
    """A runner tried to write to a session that it no longer holds. Nothing was written."""
