"""The exceptions, where upstream's `agent_framework.exceptions` has them."""

from contextlib import suppress
from typing import TYPE_CHECKING

from twinflow._core.errors import (
    AgentFrameworkException,
    WorkflowCheckpointException,
    WorkflowConvergenceException,
    WorkflowException,
    WorkflowRunnerException,
)

if not TYPE_CHECKING:
    # With upstream installed, the root is upstream's own, so that one clause catches a model's errors and ours. It is
    # joined on here, and not where the classes are defined, so that `import twinflow` does not import upstream.
    with suppress(ImportError):
        from agent_framework import exceptions as _upstream

        AgentFrameworkException = _upstream.AgentFrameworkException
        """The root of all these. With the extra `agents` it is upstream's class, and catches a model's errors too."""
        WorkflowException.__bases__ = (AgentFrameworkException,)

__all__ = [
    "AgentFrameworkException",
    "WorkflowCheckpointException",
    "WorkflowConvergenceException",
    "WorkflowException",
    "WorkflowRunnerException",
]
