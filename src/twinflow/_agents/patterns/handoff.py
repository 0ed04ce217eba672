"""Handoff: the tools by which an agent passes the conversation on, what the next one is shown, and the limits."""

import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from typing import Any

from attrs import field, frozen

from twinflow._agents import AgentLike
from twinflow._agents.patterns import prompts
from twinflow._agents.patterns.team import check_limit, id_of
from twinflow._agents.transcript import with_contents
from twinflow._agents.upstream import Agent, Content, FunctionMiddleware, FunctionTool, Message, MiddlewareTermination
from twinflow._core.call import Call
from twinflow._core.errors import WorkflowConvergenceException

TOOL_PREFIX = "handoff_to_"
MAX_HANDOFFS = 100
AUTONOMOUS_TURNS = 50

# Keys of the state that the agents share. They are in the scope "", since the Python API saves no other.
_HANDOFFS, _NUDGES = "twinflow.handoff.handoffs", "twinflow.handoff.nudges"

Routes = dict[str, dict[str, str | None]]
"""For each source, its targets, each with the reason to choose it if one was given."""


class HandoffTool(FunctionTool):
    """Calling it ends the agent's turn. It runs inside the agent's middleware, which may refuse it like any tool."""

    def __init__(self, name: str, target: str, description: str | None, parameters: Mapping[str, Any]) -> None:
        super().__init__(
            name=name,
            description=description or prompts.HANDOFF_TOOL.format(target=target),
            func=lambda: None,  # A tool with no function would be the caller's to run.
            input_model={"type": "object", "properties": dict(parameters)},
        )
        self.target = target
        self.result = json.dumps({"handoff_to": target})

    async def invoke(self, **_: Any) -> Any:
        raise MiddlewareTermination(result=[Content.from_text(self.result)])


class _EndsTurn(FunctionMiddleware):
    """In agent-framework-core 1.26, only a middleware can end a turn with a result."""

    async def process(self, context: Any, call_next: Callable[[], Awaitable[None]]) -> None:
        try:
            await call_next()
        except MiddlewareTermination as ending:
            if isinstance(context.function, HandoffTool) and ending.result is not None:
                context.result = ending.result
            raise


def complete_routes(declared: Routes, agents: Mapping[str, AgentLike]) -> Routes:
    """With none declared, all may hand off to all. A target's description stands in for a missing reason."""
    routes = declared or {source: {key: None for key in agents if key != source} for source in agents}
    return {
        source: {key: why or getattr(agents[key], "description", None) for key, why in routes.get(source, {}).items()}
        for source in agents
    }


def with_tools(agent: Any, tools: Sequence[HandoffTool], *, first: bool, **options: Any) -> Any:
    """A copy of the agent that has these tools too, before or after its own, and these default options."""
    if not isinstance(agent, Agent):
        raise TypeError(f"Only an Agent can be given handoff tools, and {id_of(agent)!r} is a {type(agent).__name__}.")
    own = list(agent.default_options.get("tools") or ())
    names = {getattr(tool, "name", None) for tool in own}
    for tool in tools:
        if tool.name in names:
            raise ValueError(
                f"Agent {id_of(agent)!r} already has a tool named {tool.name!r}, which its handoff to {tool.target!r} "
                "needs. Rename the tool or the target."
            )
        names.add(tool.name)
    clone: Any = copy(agent)
    clone.context_providers = list(agent.context_providers)
    clone.middleware = [*(agent.middleware or ()), _EndsTurn()]
    clone.default_options = {**agent.default_options, **options, "tools": [*tools, *own] if first else [*own, *tools]}
    return clone


def chosen_target(reply: Sequence[Message], tools: Mapping[str, HandoffTool]) -> str | None:
    """Whom the reply hands off to: the last call of one of these tools that really ran."""
    if not reply or reply[-1].role != "tool":
        return None
    names = {c.call_id: c.name for message in reply for c in message.contents if c.type == "function_call"}
    for content in reversed(reply[-1].contents):
        tool = tools.get(names.get(content.call_id) or "")
        if tool is not None and content.result == tool.result:
            return tool.target
    return None


def without_calls(messages: Iterable[Message], names: Collection[str] | None) -> list[Message]:
    """The messages without the calls of these tools, or of any if None, and without their results."""
    hidden: set[str | None] = set()

    def is_shown(content: Content) -> bool:
        if content.type == "function_call":
            (hidden.add if names is None or content.name in names else hidden.discard)(content.call_id)
        return content.type not in ("function_call", "function_result") or content.call_id not in hidden

    kept = (with_contents(message, list(filter(is_shown, message.contents))) for message in messages)
    return [message for message in kept if message.contents]


@frozen
class Autonomy:
    """How an agent that does not hand off is told to go on, and how many times in a row."""

    prompt: str | None = None
    turn_limit: int | None = field(default=None, validator=lambda _, __, limit: check_limit(limit, "A turn limit"))


def note_user(call: Call) -> None:
    """The user has spoken, so both limits start again."""
    for key in (_HANDOFFS, _NUDGES):
        if call.read("", key):
            call.delete("", key)


def note_handoff(call: Call, target: str, limit: int) -> None:
    """Raises WorkflowConvergenceException if there have been `limit` handoffs since the user last spoke."""
    count = call.read("", _HANDOFFS, 0)
    if count >= limit:
        raise WorkflowConvergenceException(
            f"The agents have handed off {limit} times with no word from the user, and {call.turn.executor_id!r} now "
            f"wants {target!r}. Tell them when to answer instead, or raise the builder's limit on handoffs."
        )
    if call.read("", _NUDGES):
        call.delete("", _NUDGES)
    call.write("", _HANDOFFS, count + 1)


def next_nudge(call: Call, autonomy: Autonomy | None) -> Message | None:
    """After a reply with no handoff, the message that makes the agent go on. None if it is the user's turn."""
    if autonomy is None:
        return None
    count = call.read("", _NUDGES, 0)
    if count >= (AUTONOMOUS_TURNS if autonomy.turn_limit is None else autonomy.turn_limit):
        return None
    call.write("", _NUDGES, count + 1)
    return Message("user", [autonomy.prompt or prompts.GO_ON_ALONE])
