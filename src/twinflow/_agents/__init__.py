"""Drives upstream's agents, for both APIs. This module itself does not import them."""

import re
from typing import Any, Protocol, TypeGuard

_MADE_UP_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|WorkflowAgent_[0-9a-f]{8}")


class AgentLike(Protocol):
    """What we use of `agent_framework.SupportsAgentRun`."""

    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str | None: ...

    @property
    def run(self) -> Any: ...

    @property
    def create_session(self) -> Any: ...


def is_agent(candidate: object) -> TypeGuard[AgentLike]:
    return not isinstance(candidate, type) and hasattr(candidate, "create_session") and hasattr(candidate, "run")


def has_random_id(agent: AgentLike, executor_id: str) -> bool:
    """Whether the agent's place in a graph has the id that an agent with no name makes up."""
    return not agent.name and executor_id == agent.id and _MADE_UP_ID.fullmatch(executor_id) is not None
