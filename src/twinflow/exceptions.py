"""The exceptions, where upstream's `agent_framework.exceptions` has them."""

from twinflow._core.errors import (
    AgentFrameworkException,
    WorkflowCheckpointException,
    WorkflowConvergenceException,
    WorkflowException,
    WorkflowRunnerException,
)

__all__ = [
    "AgentFrameworkException",
    "WorkflowCheckpointException",
    "WorkflowConvergenceException",
    "WorkflowException",
    "WorkflowRunnerException",
]
