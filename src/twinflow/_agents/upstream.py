"""The names that we need from the optional `agent-framework-core`."""

from twinflow._telemetry.settings import GLOBAL

try:
    import agent_framework
    from agent_framework import (
        AgentResponse,
        AgentResponseUpdate,
        AgentSession,
        ChatContext,
        ChatMiddleware,
        ChatMiddlewareLayer,
        ChatResponse,
        Content,
        FunctionInvocationContext,
        FunctionInvocationLayer,
        FunctionMiddleware,
        HistoryProvider,
        Message,
        add_usage_details,
    )
    from agent_framework.exceptions import MiddlewareException, UserInputRequiredException
except ModuleNotFoundError as error:
    if error.name != "agent_framework":
        raise
    raise ImportError('Agents need the extra `agents`. In twinflow\'s folder, run: pip install ".[agents]"') from error

GLOBAL.tell_agents()

__all__ = [
    "AgentResponse",
    "AgentResponseUpdate",
    "AgentSession",
    "ChatContext",
    "ChatMiddleware",
    "ChatMiddlewareLayer",
    "ChatResponse",
    "Content",
    "FunctionInvocationContext",
    "FunctionInvocationLayer",
    "FunctionMiddleware",
    "HistoryProvider",
    "Message",
    "MiddlewareException",
    "UserInputRequiredException",
    "add_usage_details",
    "agent_framework",
]
