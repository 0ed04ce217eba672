"""Teams of agents, with the names of `agent_framework.orchestrations`. They need the extra `agents`.

Each builder gives an ordinary `Workflow`, so sessions, stores, policies and telemetry work as they do for any other.
"""

from twinflow._agents.patterns.ledgers import (
    MagenticContext,
    MagenticProgressLedger,
    MagenticProgressLedgerItem,
    MagenticTaskLedger,
)
from twinflow._agents.patterns.manager import MAGENTIC_MANAGER_NAME, MagenticManagerBase, StandardMagenticManager
from twinflow._agents.patterns.team import words_only as clean_conversation_for_handoff
from twinflow._version import __version__
from twinflow.orchestrations._concurrent import ConcurrentBuilder
from twinflow.orchestrations._group_chat import (
    AgentBasedGroupChatOrchestrator,
    AgentOrchestrationOutput,
    GroupChatBuilder,
    GroupChatOrchestrator,
    GroupChatSelectionFunction,
    GroupChatState,
)
from twinflow.orchestrations._handoff import (
    HandoffAgentExecutor,
    HandoffAgentUserRequest,
    HandoffBuilder,
    HandoffConfiguration,
    HandoffSentEvent,
)
from twinflow.orchestrations._hub import (
    BaseGroupChatOrchestrator,
    GroupChatParticipantMessage,
    GroupChatRequestMessage,
    GroupChatRequestSentEvent,
    GroupChatResponseMessage,
    GroupChatResponseReceivedEvent,
    OrchestrationState,
    ParticipantRegistry,
    TerminationCondition,
    create_completion_message,
)
from twinflow.orchestrations._magentic import (
    ORCH_MSG_KIND_INSTRUCTION,
    ORCH_MSG_KIND_NOTICE,
    ORCH_MSG_KIND_TASK_LEDGER,
    ORCH_MSG_KIND_USER_TASK,
    MagenticAgentExecutor,
    MagenticBuilder,
    MagenticOrchestrator,
    MagenticOrchestratorEvent,
    MagenticOrchestratorEventType,
    MagenticPlanReviewRequest,
    MagenticPlanReviewResponse,
    MagenticResetSignal,
)
from twinflow.orchestrations._review import AgentApprovalExecutor, AgentRequestInfoExecutor, AgentRequestInfoResponse
from twinflow.orchestrations._sequential import SequentialBuilder

__all__ = [
    "MAGENTIC_MANAGER_NAME",
    "ORCH_MSG_KIND_INSTRUCTION",
    "ORCH_MSG_KIND_NOTICE",
    "ORCH_MSG_KIND_TASK_LEDGER",
    "ORCH_MSG_KIND_USER_TASK",
    "AgentApprovalExecutor",
    "AgentBasedGroupChatOrchestrator",
    "AgentOrchestrationOutput",
    "AgentRequestInfoExecutor",
    "AgentRequestInfoResponse",
    "BaseGroupChatOrchestrator",
    "ConcurrentBuilder",
    "GroupChatBuilder",
    "GroupChatOrchestrator",
    "GroupChatParticipantMessage",
    "GroupChatRequestMessage",
    "GroupChatRequestSentEvent",
    "GroupChatResponseMessage",
    "GroupChatResponseReceivedEvent",
    "GroupChatSelectionFunction",
    "GroupChatState",
    "HandoffAgentExecutor",
    "HandoffAgentUserRequest",
    "HandoffBuilder",
    "HandoffConfiguration",
    "HandoffSentEvent",
    "MagenticAgentExecutor",
    "MagenticBuilder",
    "MagenticContext",
    "MagenticManagerBase",
    "MagenticOrchestrator",
    "MagenticOrchestratorEvent",
    "MagenticOrchestratorEventType",
    "MagenticPlanReviewRequest",
    "MagenticPlanReviewResponse",
    "MagenticProgressLedger",
    "MagenticProgressLedgerItem",
    "MagenticResetSignal",
    "MagenticTaskLedger",
    "OrchestrationState",
    "ParticipantRegistry",
    "SequentialBuilder",
    "StandardMagenticManager",
    "TerminationCondition",
    "__version__",
    "clean_conversation_for_handoff",
    "create_completion_message",
]
