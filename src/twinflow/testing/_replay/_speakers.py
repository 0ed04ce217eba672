"""Picks the recorded reply for each call of an agent, and checks what the agent was told."""

from typing import Any

from twinflow.testing._replay._engine import PLAYING
from twinflow.testing._replay._recording import NotRecordedError, Recording
from twinflow.traces import Difference
from twinflow.traces._values._chat import field_key, is_chat
from twinflow.traces._values._replies import RecordedReply
from twinflow.traces._words import quoted


class Speakers:
    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._replies: dict[str, list[RecordedReply]] = {}
        self._given: dict[str, list[RecordedReply]] = {}
        self.differences: list[Difference] = []
        """Those that no span of the replay shows."""

    def begin_turn(self, executor: str, *, is_retry: bool) -> None:
        """A turn that is tried again hears the same replies."""
        if (given := self._given.pop(executor, None)) and is_retry:
            self._replies[executor][:0] = given

    def speak(self, agent: Any, prompt: list[Any]) -> RecordedReply:
        executor = PLAYING.get() or ""
        handlings, has_spoken = self._recording.handlings[executor], executor in self._replies
        if not has_spoken:
            self._replies[executor] = list(self._recording.cast.replies.of(handlings))
        replies, name = self._replies[executor], getattr(agent, "name", None)
        if not replies and (has_spoken or not handlings):
            raise NotRecordedError(f"The recording has no further reply of the agent in {quoted(executor)}.")
        reply = (
            next((reply for reply in replies if reply.agent == name), replies[0]) if replies else RecordedReply(None)
        )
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
        return reply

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
            recorded["prompt"] = [m["text"] for m in reply.prompt if m["text"] and m["role"] != "system"]
            texts = (getattr(m, "text", m) for m in prompt if getattr(m, "role", None) != "system")
            live["prompt"] = [str(text) for text in texts if text]
        if reply.instructions and isinstance(options := getattr(agent, "default_options", None), dict):
            own = options.get("instructions") or ""
            # Context providers add theirs after the agent's own, and do not run in a replay.
            recorded["instructions"] = own if reply.instructions.startswith(f"{own}\n") else reply.instructions
            live["instructions"] = own
        if (found := self._recording.cast.equality.mismatch(recorded, live)) and not found.flaw:
            ours, theirs = (f"the agent in {quoted(executor)} has as {found.place} {side}" for side in found.sides())
            run, step = self._recording.story.when(self._recording.handlings[executor][0])
            self.differences.append(
                Difference("behaviour", "received", ours, theirs, run=run, step=step, path=found.place)
            )
