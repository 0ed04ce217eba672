"""One call of a workflow's agent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attrs import Factory, define

from twinflow._agents.upstream import AgentResponse, AgentSession, Message
from twinflow._core.unfinished import Unfinished
from twinflow._local.invocation import Invocation

if TYPE_CHECKING:
    from twinflow.checkpoints import CheckpointStorage


@define
class AgentCall:
    """One call of `run`: its arguments, and what has come of it."""

    given: Any
    stream: bool
    session: AgentSession | None
    checkpoint_id: str | None
    storage: CheckpointStorage | None
    arguments: Mapping[str, Any]
    responses: Mapping[str, Any] = Factory(dict)
    earlier: list[Message] = Factory(list)
    """The conversation before it, if the agent's history providers lack that."""
    new: list[Message] = Factory(list)
    """What the caller has said that is new."""
    has_new_words: bool = False
    """Whether it brings words, and not answers that name their requests."""
    remark: str = ""
    """What the caller must know about a failure, beyond its cause."""
    outputs: list[Message] = Factory(list)
    """Under the .NET API, the messages of the workflow's own outputs."""
    kept: dict[str, Any] | None = None
    """What stands for it in the agent's session, in case its reader leaves."""
    again: tuple[str, list[Message]] | None = None
    """If it repeats a call that failed or was left: the key of that one's work, and its words."""
    resumes: bool = False
    """It goes on with an earlier call's work, which may have been streamed."""
    shows_requests: bool = False
    """It brings nothing new, so its caller may lack the pending requests."""
    at_rest: tuple[Unfinished, int] | None = None
    """Once its work is done: what the session owed for it, and the superstep."""
    is_behind: bool = False
    """The outputs that an earlier call has left unread are in the history already."""
    invocation: Invocation | None = None
    response: AgentResponse[Any] = Factory(AgentResponse)
