"""Who spoke when, with their tools, handoffs and tokens."""

from collections import Counter
from collections.abc import Iterator, Sequence

from twinflow.traces._facts._outcomes import error_of
from twinflow.traces._status._agents import TracedAgentCall, hosts_agent, role_of, tool_name
from twinflow.traces._status._states import SessionStatus
from twinflow.traces._words import counted, format_duration, inside, listed, quoted


def agent_totals(status: SessionStatus) -> Iterator[str]:
    if replies := status.replies:
        speakers = {reply.speaker for reply in replies}
        tools = sum(len(reply.tools) for reply in replies)
        handoffs = sum(bool(handoff_after(status, reply)) for reply in replies)
        counts = [counted(count, noun) for count, noun in ((tools, "tool call"), (handoffs, "handoff")) if count]
        extras = f", with {' and '.join(counts)}" if counts else ""
        times = "once" if len(replies) == 1 else f"{len(replies):,} times"
        yield f"{counted(len(speakers), 'agent')} spoke {times}{extras}{_tokens(replies)}."
    for scope in status.scopes:
        agents = [executor for executor, handlings in scope.handlings.items() if hosts_agent(handlings[0])]
        if listeners := [agent for agent in agents if status.state_of(scope, agent).kind == "listened"]:
            yield f"{listed(listeners)} only listened{inside(scope.path)}."


def describe_reply(status: SessionStatus, reply: TracedAgentCall) -> str:
    first, span = status.session.runs[0], reply.span
    began = min(origin.start_ns for origin in (first.span, status.replies[0].span) if origin)
    took = format_duration(span.end_ns - span.start_ns)
    if reply.failed:
        deeds = [f"failed after {took} with {error_of(span)[0] or 'an error'}"]
    else:
        deeds = [f"{'spoke' if role_of(span) == 'agent' else 'called a model'} for {took}"]
    calls = Counter((tool_name(tool), tool.status == "ERROR") for tool in reply.tools)
    for (name, failed), count in calls.items():
        deeds.append(f"called {quoted(name)}" + f" {count:,} times" * (count > 1) + " (which failed)" * failed)
    if target := handoff_after(status, reply):
        deeds.append(f"handed off to '{target}'")
    done = " and ".join(filter(None, [", ".join(deeds[:-1]), deeds[-1]]))
    who = quoted(reply.speaker) + inside(reply.run.path) + ", called by another agent," * reply.is_nested
    return f"At {format_duration(span.start_ns - began)}, {who} {done}{_tokens([reply])}."


def handoff_after(status: SessionStatus, reply: TracedAgentCall) -> str | None:
    """Whom the agent handed off to with this reply, by the name that the target speaks under."""
    handling = reply.handling
    if handling is None or not (target := status.handoff(handling)):
        return None
    if reply is not next((own for own in reversed(status.replies_in(handling)) if not own.is_nested), None):
        return None
    receivers = (h for message in handling.sent for h in message.receivers if h.executor == target)
    return next((answer.speaker for receiver in receivers for answer in status.replies_in(receiver)), target)


def _tokens(replies: Sequence[TracedAgentCall]) -> str:
    taken, given = sum(reply.input_tokens for reply in replies), sum(reply.output_tokens for reply in replies)
    return f" ({taken:,} tokens in, {given:,} out)" if taken or given else ""
