"""Picks the recorded reply for each call of an agent, and checks what the agent was told."""

from typing import Any

from twinflow.testing._replay._engine import PLAYING
from twinflow.testing._replay._recording import NotRecordedError, Recording
from twinflow.traces import Difference
from twinflow.traces._values._chat import field_key, is_chat
from twinflow.traces._values._replies import RecordedReply
from twinflow.traces._words import quoted

_MAX_TRIED = 1000
_TOOL_SOURCES = ("mcp_tools", "context_providers", "middleware")


class Speakers:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._replies: dict[str, list[RecordedReply]] = {}
        self._given: dict[str, list[RecordedReply]] = {}
        self.differences: list[Difference] = []
        """Those that no span of the replay shows."""
        self.gaps: dict[str, None] = {}
        """What could not be compared."""
        self.unrun_tools: set[tuple[str, str]] = set()
        """The executor and the name of each tool that has code of its own."""

    def begin_turn(self, executor: str, *, is_retry: bool) -> None:
        """A turn that is tried again hears the same replies."""
        if (given := self._given.pop(executor, None)) and is_retry:
            self._replies[executor][:0] = given

    def speak(self, agent: Any, prompt: list[Any], arguments: dict[str, Any]) -> RecordedReply:
        executor = PLAYING.get() or ""
        handlings, has_spoken = self._recording.handlings[executor], executor in self._replies
        if not has_spoken:
            self._replies[executor] = list(self._recording.cast.replies.of(handlings))
        replies, name = self._replies[executor], getattr(agent, "name", None)
        if not replies and (has_spoken or not handlings):
            raise NotRecordedError(f"The recording has no further reply of the agent in {quoted(executor)}.")
        own, texts = [reply for reply in replies if reply.agent == name] or replies, _live_texts(prompt)
        # Calls that overlap may begin in any order, so the prompt says which is which.
        same = (reply for reply in own[:_MAX_TRIED] if _recorded_texts(reply) == texts)
        reply = next(same, own[0]) if own else RecordedReply(None)
        self._recording.check_readable(reply.messages, f"the reply of the agent in {quoted(executor)}")
        if not is_chat(reply.messages):
            raise self._recording.stop(
                f"the trace has no reply of the agent in {quoted(executor)}. Record the agent's own spans with "
                "sensitive data, or stub that executor"
            )
        replies.remove(reply)
        self._given.setdefault(executor, []).append(reply)
        self._compare_briefing(executor, reply, agent, prompt)
        self._compare_tools(executor, reply, agent)
        self._find_called_tools(executor, reply, agent, arguments)
        return reply

    def _find_called_tools(self, executor: str, reply: RecordedReply, agent: Any, arguments: dict[str, Any]) -> None:
        """The recorded reply would hide that the agent lacks a tool which it called."""
        options = getattr(agent, "default_options", None)
        given = [(source or {}).get("tools") or [] for source in (options, arguments, arguments.get("options"))]
        tools = [tool for each in given for tool in (each if isinstance(each, list | tuple) else [each])]
        names = [getattr(tool, "name", None) or getattr(tool, "__name__", None) for tool in tools]
        self.unrun_tools |= {
            (executor, name) for tool, name in zip(tools, names, strict=True) if name and _has_code(tool)
        }
        known, who = {field_key(name) for name in names if name}, f"the agent in {quoted(executor)}"
        may_gain_more = options is None or None in names or any(getattr(agent, key, None) for key in _TOOL_SOURCES)
        for name in (name for name in reply.tools if field_key(name) not in known):
            if may_gain_more:
                self.gaps[f"Whether {who} has the tool {quoted(name)}: it may get tools as it runs."] = None
            else:
                words = f"{who} called the tool {quoted(name)}", f"{who} has no such tool"
                self.differences.append(Difference("behaviour", "asked", *words))

    def _compare_tools(self, executor: str, reply: RecordedReply, agent: Any) -> None:
        """The recorded reply would hide that a tool now runs with nobody's approval, or without the caller."""
        tools = (getattr(agent, "default_options", None) or {}).get("tools") or ()
        free = {field_key(tool.name) for tool in tools if getattr(tool, "approval_mode", None) == "never_require"}
        own = {field_key(tool.name) for tool in tools if getattr(tool, "declaration_only", True) is False}
        for part in (part for message in reply.messages for part in message.parts):
            if part.kind == "request" and field_key(part.name or "") in own:
                tool = f"the tool {quoted(part.name)} of the agent in {quoted(executor)}"
                self.differences.append(
                    Difference("behaviour", "asked", f"{tool} was run by the caller", f"{tool} is run by the agent")
                )
            if part.kind == "approval" and field_key(part.name or "") in free:
                tool = f"the tool {quoted(part.name)} of the agent in {quoted(executor)}"
                self.differences.append(
                    Difference("behaviour", "asked", f"{tool} needed approval", f"{tool} needs none")
                )

    def _compare_briefing(self, executor: str, reply: RecordedReply, agent: Any, prompt: list[Any]) -> None:
        """The recorded reply would hide that the model is asked something else."""
        recorded: dict[str, Any] = {}
        live: dict[str, Any] = {}
        if reply.prompt is not None:
            recorded["prompt"], live["prompt"] = _recorded_texts(reply), _live_texts(prompt)
        options = getattr(agent, "default_options", None)
        own = (options.get("instructions") or "") if isinstance(options, dict) else None
        if not reply.instructions and (own or reply.prompt is None):
            gap = f"The instructions of the agent in {quoted(executor)}: the trace has no span of it that holds them."
            self.gaps[gap] = None
        if reply.instructions and own is not None:
            # Context providers add theirs after the agent's own, and do not run in a replay.
            recorded["instructions"] = own if reply.instructions.startswith(f"{own}\n") else reply.instructions
            live["instructions"] = own
        if (found := self._recording.cast.equality.mismatch(recorded, live)) and not found.flaw:
            ours, theirs = (f"the agent in {quoted(executor)} has as {found.place} {side}" for side in found.sides())
            run, step = self._recording.story.when(self._recording.handlings[executor][0])
            self.differences.append(
                Difference("behaviour", "received", ours, theirs, run=run, step=step, path=found.place)
            )


def _has_code(tool: Any) -> bool:
    """A handoff's tool is the engine's, and shows in the path. One that is only declared is run by the caller."""
    from twinflow._agents.patterns.handoff import HandoffTool  # It needs the extra, which a tool shows to be there.

    return not (isinstance(tool, HandoffTool) or getattr(tool, "declaration_only", False))


def _recorded_texts(reply: RecordedReply) -> list[str] | None:
    if reply.prompt is None:
        return None
    return [m["text"] for m in reply.prompt if m["text"] and m["role"] != "system"]


def _live_texts(prompt: list[Any]) -> list[str]:
    texts = (getattr(m, "text", m) for m in prompt if getattr(m, "role", None) != "system")
    return [str(text) for text in texts if text]
