"""Drives upstream's agents, for both APIs. This module itself does not import them."""

from typing import Any, Protocol, TypeGuard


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
