"""What agents did, read from the GenAI spans that lie under a workflow's spans."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

from attrs import define, field

from twinflow.traces._facts._model import Facts, Handling, Run, Session
from twinflow.traces._facts._type_names import bare
from twinflow.traces._spans._span import Span, SpanKey

Role = Literal["agent", "model", "tool"]
Part = Literal["agent", "handoff", "hub", "planner", "reviewer"]

_ROLES: dict[object, Role] = {
    "invoke_agent": "agent",
    "execute_tool": "tool",
    **dict.fromkeys(("chat", "text_completion", "generate_content", "embeddings"), "model"),
}
_PARTS: dict[str, Part] = {
    **dict.fromkeys(("AgentExecutor", "MagenticAgentExecutor", "AIAgentHostExecutor"), "agent"),
    **dict.fromkeys(("GroupChatOrchestrator", "AgentBasedGroupChatOrchestrator"), "hub"),
    "_Listener": "agent",  # A member of a team in our .NET API, under a profile that has Python's names.
    "HandoffAgentExecutor": "handoff",
    "MagenticOrchestrator": "planner",
    "AgentRequestInfoExecutor": "reviewer",
}


@define(eq=False)
class TracedAgentCall:
    """One call of an agent, or a call of a model that a handler made without an agent."""

    span: Span
    speaker: str
    run: Run
    handling: Handling | None
    """None in a functional workflow, or with executor spans off."""
    is_nested: bool = False
    """Whether another agent called this one, as a tool."""
    tools: list[Span] = field(factory=list)
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def failed(self) -> bool:
        return self.span.status == "ERROR"

    @property
    def ends_in_tool_call(self) -> bool:
        """The agent runs its own tools, so a call that is left over is a handoff or needs someone's approval."""
        return "tool_call" in str(self.span.attributes.get("gen_ai.response.finish_reasons"))


def role_of(span: Span) -> Role | None:
    operation = span.attributes.get("gen_ai.operation.name")
    return _ROLES.get(operation) if isinstance(operation, str) else None


def tool_name(span: Span) -> str:
    return str(span.attributes.get("gen_ai.tool.name") or span.name.partition(" ")[2])


def part_of(handling: Handling) -> Part | None:
    """The part that one of upstream's own executors plays. A user's class may have any name, and do anything."""
    return _part(handling.executor_type)


@lru_cache(maxsize=1024)
def _part(executor_type: str | None) -> Part | None:
    return _PARTS.get(bare(executor_type or ""))


def hosts_agent(handling: Handling) -> bool:
    return part_of(handling) in ("agent", "handoff")


def find_replies(spans: Sequence[Span], facts: Facts) -> dict[Session, list[TracedAgentCall]]:
    """The replies of each session that has any, in the order in which they began."""
    found = {span.key: span for span in spans if "gen_ai.operation.name" in span.attributes and role_of(span)}
    if not found:
        return {}
    by_key = {span.key: span for span in spans}
    nodes = {reading.span.key: node for reading, node in facts.readings.items() if isinstance(node, Run | Handling)}
    replies: dict[SpanKey, TracedAgentCall] = {}
    callers: list[tuple[Span, Span | None]] = []
    for key, span in found.items():
        *between, top = [span, *_ancestors(span, by_key, nodes)]
        if (node := nodes.get(top.key)) is None:
            continue
        above = [other for other in between[1:] if other.key in found]
        agent, role = next((other for other in above if role_of(other) == "agent"), None), role_of(span)
        if role == "model" and above and role_of(above[0]) == "model":
            continue  # Two libraries have traced one call.
        if role == "agent" or (role == "model" and agent is None):
            handling = node if isinstance(node, Handling) else None
            name = span.attributes.get("gen_ai.agent.name") or (handling.executor if handling else span.name)
            run = node.run if isinstance(node, Handling) else node
            replies[key] = TracedAgentCall(span, str(name), run, handling, is_nested=agent is not None)
        callers.append((span, agent))
    _add_tools_and_tokens(replies, sorted(callers, key=lambda pair: pair[0].start_ns))
    by_session = defaultdict(list)
    for reply in sorted(replies.values(), key=lambda reply: reply.span.start_ns):
        by_session[reply.run.session].append(reply)
    return by_session


def _ancestors(span: Span, spans: dict[SpanKey, Span], nodes: dict[SpanKey, Run | Handling]) -> Iterator[Span]:
    """Up to the nearest run or handling. Only a cycle of parents goes as deep as the limit."""
    for _ in range(200):
        if span.key in nodes or span.parent_key not in spans:
            return
        yield (span := spans[span.parent_key])


def _add_tools_and_tokens(replies: dict[SpanKey, TracedAgentCall], callers: list[tuple[Span, Span | None]]) -> None:
    """An agent's span repeats the sum of its model calls, so it counts only where nothing below it does."""
    itemised: set[TracedAgentCall] = set()
    for span, agent in callers:
        if agent is None or (reply := replies.get(agent.key)) is None:
            continue
        if role_of(span) == "tool":
            reply.tools.append(span)
        elif role_of(span) == "model" and any(_usage(span)):
            itemised.add(reply)
            _count(reply, span)
        elif span.parent_key == agent.key and any(_usage(span)):  # One agent that wraps another.
            itemised.add(reply)
    for reply in replies.values():
        if reply not in itemised:
            _count(reply, reply.span)


def _count(reply: TracedAgentCall, span: Span) -> None:
    taken, given = _usage(span)
    reply.input_tokens += taken
    reply.output_tokens += given


def _usage(span: Span) -> list[int]:
    """Console output and Application Insights turn numbers into text."""
    counts = (str(span.attributes.get(f"gen_ai.usage.{way}_tokens")) for way in ("input", "output"))
    return [int(count) if count.isdecimal() and len(count) < 19 else 0 for count in counts]
