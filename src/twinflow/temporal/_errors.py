"""What can go wrong on Temporal that cannot in one process."""

from twinflow._core.errors import WorkflowException


class TemporalHostError(WorkflowException):
    """The base of this package's errors."""


class ServerError(TemporalHostError):
    """The server could not be reached, or refused a call."""


class NoWorkerError(TemporalHostError):
    """No worker serves a task queue. The session goes on when one does."""


class DifferentGraphError(TemporalHostError):
    """A worker or a client was given another graph than the one that the session started with."""


class SessionNotFoundError(TemporalHostError):
    """The server knows no such session, or no longer has the part of its history that was asked for."""


class RequestNotPendingError(TemporalHostError, ValueError):
    """The request has been answered or cancelled, has passed its deadline, or was never made."""


class PayloadError(TemporalHostError):
    """A value cannot be encoded, or is too large for Temporal."""


class WorkerLostError(TemporalHostError):
    """A turn lost its worker more often than its policy allows."""
