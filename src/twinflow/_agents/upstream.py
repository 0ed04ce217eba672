"""The names that we need from the optional `agent-framework-core`."""

from twinflow._agents.tokens import join_upstream

try:
    import agent_framework
    from agent_framework import (
        Agent,
        AgentResponse,
        AgentResponseUpdate,
        AgentSession,
        BaseChatClient,
        ChatContext,
        ChatMiddleware,
        ChatMiddlewareLayer,
        ChatResponse,
        Content,
        FunctionInvocationContext,
        FunctionInvocationLayer,
        FunctionMiddleware,
        FunctionTool,
        HistoryProvider,
        Message,
        MiddlewareTermination,
        RawAgent,
        SessionContext,
        add_usage_details,
    )
    from agent_framework.exceptions import (
        AgentInvalidRequestException,
        AgentInvalidResponseException,
        MiddlewareException,
        UserInputRequiredException,
    )
except ModuleNotFoundError as error:
    if error.name != "agent_framework":
        raise
    raise ImportError('Agents need the extra `agents`. In twinflow\'s folder, run: pip install ".[agents]"') from error

join_upstream()  # In case another import hook has loaded it before ours was asked.

__all__ = [
    "Agent",
    "AgentInvalidRequestException",
    "AgentInvalidResponseException",
    "AgentResponse",
    "AgentResponseUpdate",
    "AgentSession",
    "BaseChatClient",
    "ChatContext",
    "ChatMiddleware",
    "ChatMiddlewareLayer",
    "ChatResponse",
    "Content",
    "FunctionInvocationContext",
    "FunctionInvocationLayer",
    "FunctionMiddleware",
    "FunctionTool",
    "HistoryProvider",
    "Message",
    "MiddlewareException",
    "MiddlewareTermination",
    "RawAgent",
    "SessionContext",
    "UserInputRequiredException",
    "add_usage_details",
    "agent_framework",
]
