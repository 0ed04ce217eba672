"""Runs a workflow of either API on Temporal: its session as a Temporal workflow, and its turns as activities."""

from importlib.util import find_spec

if find_spec("temporalio") is None:
    raise ModuleNotFoundError(
        'Running on Temporal needs the extra twinflow[temporal]. In twinflow\'s folder, run: pip install ".[temporal]"',
        name="temporalio",
    )

from twinflow.temporal._client import WorkflowClient
from twinflow.temporal._connection import connect
from twinflow.temporal._errors import (
    DifferentGraphError,
    NoWorkerError,
    PayloadError,
    RequestNotPendingError,
    ServerError,
    SessionNotFoundError,
    TemporalHostError,
    WorkerLostError,
)
from twinflow.temporal._policy import TurnPolicy
from twinflow.temporal._remote import RemoteRun, RemoteSession, RunResult
from twinflow.temporal._worker import WorkflowWorker

__all__ = [
    "DifferentGraphError",
    "NoWorkerError",
    "PayloadError",
    "RemoteRun",
    "RemoteSession",
    "RequestNotPendingError",
    "RunResult",
    "ServerError",
    "SessionNotFoundError",
    "TemporalHostError",
    "TurnPolicy",
    "WorkerLostError",
    "WorkflowClient",
    "WorkflowWorker",
    "connect",
]
