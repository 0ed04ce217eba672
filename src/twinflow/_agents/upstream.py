"""The classes that we need from the optional `agent-framework-core`."""

try:
    from agent_framework import AgentResponse, AgentResponseUpdate, AgentSession, Content, Message
except ModuleNotFoundError as error:
    if error.name != "agent_framework":
        raise
    raise ImportError('Agents need the extra `agents`. In twinflow\'s folder, run: pip install ".[agents]"') from error

__all__ = ["AgentResponse", "AgentResponseUpdate", "AgentSession", "Content", "Message"]
