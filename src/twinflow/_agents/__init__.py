"""Drives upstream's agents, for both APIs. This module itself does not import them."""

import re
from typing import Any, Protocol, TypeGuard

MADE_UP_ID = re.compile(
    r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}|WorkflowAgent_[0-9a-f]{8}"
)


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
    """Whether the agent's place in a graph has an id such as an agent with no name makes up. It may be fixed."""
    return not agent.name and executor_id == agent.id and MADE_UP_ID.fullmatch(executor_id) is not None
