"""Workflows with the Python API of Microsoft Agent Framework. The .NET API is `twinflow.dotnet`."""

from typing import TYPE_CHECKING, Any

from twinflow._agents.tokens import watch_for_upstream as _watch_for_upstream
from twinflow._core.errors import (
    EdgeDuplicationError,
    GraphConnectivityError,
    SessionBusyError,
    TypeCompatibilityError,
    ValidationTypeEnum,
    WorkflowCheckpointException,
    WorkflowConvergenceException,
    WorkflowException,
    WorkflowRunnerException,
    WorkflowStrictException,
    WorkflowValidationError,
)
from twinflow._core.policy import Retry
from twinflow._core.usage import TokenUsage
from twinflow._lazy import lazy_export
from twinflow._local.operating import SessionInfo
from twinflow._local.steps import current_step_key
from twinflow._python.builder import DEFAULT_MAX_ITERATIONS, Case, Default, WorkflowBuilder
from twinflow._python.context import WorkflowContext
from twinflow._python.events import WorkflowErrorDetails, WorkflowEvent, WorkflowEventSource, WorkflowRunState
from twinflow._python.executor import Executor
from twinflow._python.functions import FunctionExecutor, executor
from twinflow._python.handlers import handler, response_handler
from twinflow._python.nested import SubWorkflowRequestMessage, SubWorkflowResponseMessage, WorkflowExecutor
from twinflow._python.result import ResponseStream, WorkflowRunResult
from twinflow._python.runnable import WorkflowInvocationKwargs, WorkflowSession
from twinflow._python.workflow import Workflow
from twinflow._telemetry.settings import WorkflowTelemetryOptions
from twinflow._telemetry.type_names import clr_name
from twinflow._version import __version__

if TYPE_CHECKING:
    from twinflow._python.agents import AgentExecutor as AgentExecutor
    from twinflow._python.agents import AgentExecutorRequest as AgentExecutorRequest
    from twinflow._python.agents import AgentExecutorResponse as AgentExecutorResponse
    from twinflow._python.agents import resolve_agent_id as resolve_agent_id
    from twinflow._python.functional.agent import FunctionalWorkflowAgent as FunctionalWorkflowAgent
    from twinflow._python.functional.context import RunContext, get_run_context
    from twinflow._python.functional.steps import StepWrapper, step
    from twinflow._python.functional.workflow import FunctionalWorkflow, FunctionalWorkflowDefinition, workflow
    from twinflow._python.viz import WorkflowViz
    from twinflow._python.workflow_agent import WorkflowAgent as WorkflowAgent
    from twinflow.checkpoints import (
        AlreadyAnsweredError,
        CheckpointStorage,
        FileCheckpointStorage,
        InMemoryCheckpointStorage,
        SqliteCheckpointStorage,
        WorkflowCheckpoint,
        register_checkpoint_type,
    )
    from twinflow.checkpoints import PostgresCheckpointStorage as PostgresCheckpointStorage
    from twinflow.exceptions import AgentFrameworkException

__all__ = [
    "DEFAULT_MAX_ITERATIONS",
    "AgentFrameworkException",
    "AlreadyAnsweredError",
    "Case",
    "CheckpointStorage",
    "Default",
    "EdgeDuplicationError",
    "Executor",
    "FileCheckpointStorage",
    "FunctionExecutor",
    "FunctionalWorkflow",
    "FunctionalWorkflowDefinition",
    "GraphConnectivityError",
    "InMemoryCheckpointStorage",
    "ResponseStream",
    "Retry",
    "RunContext",
    "SessionBusyError",
    "SessionInfo",
    "SqliteCheckpointStorage",
    "StepWrapper",
    "SubWorkflowRequestMessage",
    "SubWorkflowResponseMessage",
    "TokenUsage",
    "TypeCompatibilityError",
    "ValidationTypeEnum",
    "Workflow",
    "WorkflowBuilder",
    "WorkflowCheckpoint",
    "WorkflowCheckpointException",
    "WorkflowContext",
    "WorkflowConvergenceException",
    "WorkflowErrorDetails",
    "WorkflowEvent",
    "WorkflowEventSource",
    "WorkflowException",
    "WorkflowExecutor",
    "WorkflowInvocationKwargs",
    "WorkflowRunResult",
    "WorkflowRunState",
    "WorkflowRunnerException",
    "WorkflowSession",
    "WorkflowStrictException",
    "WorkflowTelemetryOptions",
    "WorkflowValidationError",
    "WorkflowViz",
    "__version__",
    "clr_name",
    "current_step_key",
    "executor",
    "get_run_context",
    "handler",
    "register_checkpoint_type",
    "response_handler",
    "step",
    "workflow",
]

# A program that uses none of these does not pay for importing them. Those for agents and PostgreSQL need an extra,
# so they are not in `__all__`.
_LAZY = {
    "AgentExecutor": "_python.agents",
    "AgentExecutorRequest": "_python.agents",
    "AgentExecutorResponse": "_python.agents",
    "AgentFrameworkException": "exceptions",
    "AlreadyAnsweredError": "checkpoints",
    "CheckpointStorage": "checkpoints",
    "FileCheckpointStorage": "checkpoints",
    "FunctionalWorkflow": "_python.functional.workflow",
    "FunctionalWorkflowAgent": "_python.functional.agent",
    "FunctionalWorkflowDefinition": "_python.functional.workflow",
    "InMemoryCheckpointStorage": "checkpoints",
    "PostgresCheckpointStorage": "checkpoints",
    "RunContext": "_python.functional.context",
    "SqliteCheckpointStorage": "checkpoints",
    "StepWrapper": "_python.functional.steps",
    "WorkflowAgent": "_python.workflow_agent",
    "WorkflowCheckpoint": "checkpoints",
    "WorkflowViz": "_python.viz",
    "get_run_context": "_python.functional.context",
    "register_checkpoint_type": "checkpoints",
    "resolve_agent_id": "_python.agents",
    "step": "_python.functional.steps",
    "workflow": "_python.functional.workflow",
}

_watch_for_upstream()

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("Agent", "AgentResponse", "AgentResponseUpdate", "AgentSession", "Content", "Message"):
            raise AttributeError(f"twinflow has only workflows. Keep importing {name} from agent_framework.")
        return lazy_export(__name__, _LAZY, name)
