"""Workflows with the C# API of Microsoft Agent Framework, under its own names, so that code ports line by line."""

from typing import TYPE_CHECKING, Any

from twinflow._core.policy import Retry
from twinflow._core.usage import TokenUsage
from twinflow._lazy import lazy_export
from twinflow._local.steps import current_step_key as CurrentStepKey  # noqa: N812
from twinflow._telemetry.type_names import clr_name
from twinflow.dotnet._bind import BindAsExecutor, BindExecutor
from twinflow.dotnet._binding import ExecutorBinding
from twinflow.dotnet._builder import SwitchBuilder, WorkflowBuilder
from twinflow.dotnet._context import IWorkflowContext
from twinflow.dotnet._declarations import MessageHandler, SendsMessage, YieldsOutput
from twinflow.dotnet._descriptions import EdgeConnection, EdgeInfo, ProtocolDescriptor
from twinflow.dotnet._errors import InvalidOperationException, TargetInvocationException
from twinflow.dotnet._events import (
    CheckpointInfo,
    ExecutorCompletedEvent,
    ExecutorEvent,
    ExecutorFailedEvent,
    ExecutorInvokedEvent,
    OutputTag,
    RequestInfoEvent,
    SubworkflowErrorEvent,
    SubworkflowWarningEvent,
    SuperStepCompletedEvent,
    SuperStepCompletionInfo,
    SuperStepEvent,
    SuperStepStartedEvent,
    SuperStepStartInfo,
    WorkflowErrorEvent,
    WorkflowEvent,
    WorkflowOutputEvent,
    WorkflowStartedEvent,
    WorkflowWarningEvent,
)
from twinflow.dotnet._execution import InProcessExecution, InProcessExecutionEnvironment
from twinflow.dotnet._executor import Executor, IResettableExecutor
from twinflow.dotnet._external import ExternalRequest, ExternalResponse, RequestPortInfo
from twinflow.dotnet._functions import AggregatingExecutor, FunctionExecutor, StatefulExecutor
from twinflow.dotnet._handle import RunStatus
from twinflow.dotnet._options import ExecutorOptions, StatefulExecutorOptions, WorkflowTelemetryOptions
from twinflow.dotnet._ports import RequestPort
from twinflow.dotnet._protocol import ProtocolBuilder, RouteBuilder
from twinflow.dotnet._run import Run
from twinflow.dotnet._streaming import StreamingRun
from twinflow.dotnet._turn_token import TurnToken
from twinflow.dotnet._workflow import SessionInfo, Workflow

if TYPE_CHECKING:
    from twinflow.dotnet._agents import AgentResponseEvent as AgentResponseEvent
    from twinflow.dotnet._agents import AgentResponseUpdateEvent as AgentResponseUpdateEvent
    from twinflow.dotnet._agents import AIAgentHostOptions as AIAgentHostOptions
    from twinflow.dotnet._agents import ResetChatSignal as ResetChatSignal
    from twinflow.dotnet._chat import ChatForwardingExecutor as ChatForwardingExecutor
    from twinflow.dotnet._chat import ChatForwardingExecutorOptions as ChatForwardingExecutorOptions
    from twinflow.dotnet._chat import ChatProtocolExecutor as ChatProtocolExecutor
    from twinflow.dotnet._chat import ChatProtocolExecutorOptions as ChatProtocolExecutorOptions
    from twinflow.dotnet._checkpoints import (
        CheckpointManager,
        FileSystemJsonCheckpointStore,
        ICheckpointStore,
        InvalidDataException,
    )
    from twinflow.dotnet._orchestrations import AgentWorkflowBuilder as AgentWorkflowBuilder
    from twinflow.dotnet._orchestrations.concurrent import ConcurrentWorkflowBuilder as ConcurrentWorkflowBuilder
    from twinflow.dotnet._orchestrations.group_chat import GroupChatManager as GroupChatManager
    from twinflow.dotnet._orchestrations.group_chat import GroupChatWorkflowBuilder as GroupChatWorkflowBuilder
    from twinflow.dotnet._orchestrations.group_chat import RoundRobinGroupChatManager as RoundRobinGroupChatManager
    from twinflow.dotnet._orchestrations.handoff import (
        HandoffToolCallFilteringBehavior as HandoffToolCallFilteringBehavior,
    )
    from twinflow.dotnet._orchestrations.handoff import HandoffWorkflowBuilder as HandoffWorkflowBuilder
    from twinflow.dotnet._orchestrations.magentic import MagenticPlanCreatedEvent as MagenticPlanCreatedEvent
    from twinflow.dotnet._orchestrations.magentic import MagenticPlanReviewRequest as MagenticPlanReviewRequest
    from twinflow.dotnet._orchestrations.magentic import MagenticPlanReviewResponse as MagenticPlanReviewResponse
    from twinflow.dotnet._orchestrations.magentic import MagenticProgressLedger as MagenticProgressLedger
    from twinflow.dotnet._orchestrations.magentic import (
        MagenticProgressLedgerUpdatedEvent as MagenticProgressLedgerUpdatedEvent,
    )
    from twinflow.dotnet._orchestrations.magentic import MagenticPromptOverrides as MagenticPromptOverrides
    from twinflow.dotnet._orchestrations.magentic import MagenticReplannedEvent as MagenticReplannedEvent
    from twinflow.dotnet._orchestrations.magentic import MagenticWorkflowBuilder as MagenticWorkflowBuilder
    from twinflow.dotnet._orchestrations.sequential import SequentialWorkflowBuilder as SequentialWorkflowBuilder

__all__ = [
    "AggregatingExecutor",
    "BindAsExecutor",
    "BindExecutor",
    "CheckpointInfo",
    "CheckpointManager",
    "CurrentStepKey",
    "EdgeConnection",
    "EdgeInfo",
    "Executor",
    "ExecutorBinding",
    "ExecutorCompletedEvent",
    "ExecutorEvent",
    "ExecutorFailedEvent",
    "ExecutorInvokedEvent",
    "ExecutorOptions",
    "ExternalRequest",
    "ExternalResponse",
    "FileSystemJsonCheckpointStore",
    "FunctionExecutor",
    "ICheckpointStore",
    "IResettableExecutor",
    "IWorkflowContext",
    "InProcessExecution",
    "InProcessExecutionEnvironment",
    "InvalidDataException",
    "InvalidOperationException",
    "MessageHandler",
    "OutputTag",
    "ProtocolBuilder",
    "ProtocolDescriptor",
    "RequestInfoEvent",
    "RequestPort",
    "RequestPortInfo",
    "Retry",
    "RouteBuilder",
    "Run",
    "RunStatus",
    "SendsMessage",
    "SessionInfo",
    "StatefulExecutor",
    "StatefulExecutorOptions",
    "StreamingRun",
    "SubworkflowErrorEvent",
    "SubworkflowWarningEvent",
    "SuperStepCompletedEvent",
    "SuperStepCompletionInfo",
    "SuperStepEvent",
    "SuperStepStartInfo",
    "SuperStepStartedEvent",
    "SwitchBuilder",
    "TargetInvocationException",
    "TokenUsage",
    "TurnToken",
    "Workflow",
    "WorkflowBuilder",
    "WorkflowErrorEvent",
    "WorkflowEvent",
    "WorkflowOutputEvent",
    "WorkflowStartedEvent",
    "WorkflowTelemetryOptions",
    "WorkflowWarningEvent",
    "YieldsOutput",
    "clr_name",
]

# A program that uses none of these does not pay for importing them. Those for agents need an extra,
# so they are not in `__all__`.
_LAZY = {
    "AIAgentHostOptions": "_agents",
    "AgentResponseEvent": "_agents",
    "AgentResponseUpdateEvent": "_agents",
    "ChatForwardingExecutor": "_chat",
    "ChatForwardingExecutorOptions": "_chat",
    "ChatProtocolExecutor": "_chat",
    "ChatProtocolExecutorOptions": "_chat",
    "CheckpointManager": "_checkpoints",
    "FileSystemJsonCheckpointStore": "_checkpoints",
    "ICheckpointStore": "_checkpoints",
    "InvalidDataException": "_checkpoints",
    "AgentWorkflowBuilder": "_orchestrations",
    "ConcurrentWorkflowBuilder": "_orchestrations.concurrent",
    "GroupChatManager": "_orchestrations.group_chat",
    "GroupChatWorkflowBuilder": "_orchestrations.group_chat",
    "HandoffToolCallFilteringBehavior": "_orchestrations.handoff",
    "HandoffWorkflowBuilder": "_orchestrations.handoff",
    "MagenticPlanCreatedEvent": "_orchestrations.magentic",
    "MagenticPlanReviewRequest": "_orchestrations.magentic",
    "MagenticPlanReviewResponse": "_orchestrations.magentic",
    "MagenticProgressLedger": "_orchestrations.magentic",
    "MagenticProgressLedgerUpdatedEvent": "_orchestrations.magentic",
    "MagenticPromptOverrides": "_orchestrations.magentic",
    "MagenticReplannedEvent": "_orchestrations.magentic",
    "MagenticWorkflowBuilder": "_orchestrations.magentic",
    "ResetChatSignal": "_agents",
    "RoundRobinGroupChatManager": "_orchestrations.group_chat",
    "SequentialWorkflowBuilder": "_orchestrations.sequential",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        return lazy_export(__name__, _LAZY, name)
