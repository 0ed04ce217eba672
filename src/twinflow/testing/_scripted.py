"""Agents whose model follows a script, for testing a team with no model."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any

from attrs import frozen

from twinflow._agents.upstream import (
    Agent,
    ChatMiddlewareLayer,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
)

# isort: split
# The import above says what to install if these are missing.
from agent_framework import BaseChatClient, ChatResponseUpdate, UsageDetails
from agent_framework.observability import ChatTelemetryLayer

_PARTS = ("text", "calls", "handoff", "error")
_WORDS = re.compile(r"\s*\S+\s*|\s+")


@frozen
class ModelCall:
    """What a scripted model was given in one call: its `messages`, its `instructions`, and the `tools` on offer."""

    messages: list[Message]
    instructions: str | None
    tools: list[Any]


Reply = str | Exception | Mapping[str, Any] | Callable[[ModelCall], Any]


class _BareClient(BaseChatClient[Any]):
    model = "scripted-model"

    def __init__(self, replies: Sequence[Reply], name: str = "model", **kwargs: Any) -> None:
        if isinstance(replies, str | Mapping) or not replies:
            raise ValueError(f"replies must be a list with at least one reply, not {replies!r}.")
        super().__init__(**kwargs)
        self.calls: list[ModelCall] = []
        self._replies, self._name, self._tool_calls = list(replies), name, 0

    def _inner_get_response(
        self, *, messages: Sequence[Message], stream: bool, options: Mapping[str, Any], **kwargs: Any
    ) -> Any:
        call = ModelCall(list(messages), options.get("instructions"), list(options.get("tools") or ()))
        usage = UsageDetails(input_token_count=10, output_token_count=5)

        async def whole() -> ChatResponse[Any]:
            contents, key = self._answer(call), f"{self._name}-reply-{len(self.calls)}"
            said = Message("assistant", contents, message_id=key)
            return ChatResponse(messages=[said], response_id=key, usage_details=usage)

        async def pieces() -> AsyncIterator[ChatResponseUpdate]:
            contents, key = self._answer(call), f"{self._name}-reply-{len(self.calls)}"
            words = [Content.from_text(word) for each in contents for word in _WORDS.findall(each.text or "")]
            for piece in (*words, *(each for each in contents if each.type != "text"), Content.from_usage(usage)):
                yield ChatResponseUpdate(role="assistant", contents=[piece], message_id=key, response_id=key)

        return self._build_response_stream(pieces()) if stream else whole()

    def _answer(self, call: ModelCall) -> list[Content]:
        self.calls.append(call)
        reply: Any = self._replies[min(len(self.calls), len(self._replies)) - 1]
        reply = reply(call) if callable(reply) else reply
        if isinstance(reply, Exception):
            raise reply
        reply = {"text": reply} if isinstance(reply, str) else reply
        if not isinstance(reply, Mapping) or reply.keys() - _PARTS:
            raise TypeError(f"A scripted reply is text, an exception, or a dict with keys of {_PARTS}, not {reply!r}.")
        if reply.get("error") is not None:
            raise RuntimeError(reply["error"])
        calls: list[Any] = [(each, {}) if isinstance(each, str) else each for each in reply.get("calls") or ()]
        if reply.get("handoff") is not None:
            calls.append((self._handoff_tool(reply["handoff"], call), {}))
        contents = [] if reply.get("text") is None else [Content.from_text(reply["text"])]
        for name, arguments in calls:
            self._tool_calls += 1
            key = f"{self._name}-{self._tool_calls}"
            contents.append(Content.from_function_call(key, name, arguments=json.dumps(arguments)))
        return contents

    def _handoff_tool(self, target: str, call: ModelCall) -> str:
        for tool in call.tools:
            if getattr(tool, "target", None) == target or getattr(tool, "name", None) == f"handoff_to_{target}":
                return str(tool.name)
        raise LookupError(f"{self._name} was offered no tool that hands off to {target!r}.")


class ScriptedChatClient(FunctionInvocationLayer[Any], ChatMiddlewareLayer[Any], ChatTelemetryLayer[Any], _BareClient):
    """A chat client that answers from a script. Tools, approvals, middleware and telemetry work as with a real one.

    It streams word by word, and reports 10 input and 5 output tokens for each call.

    Args:
        replies: One for each call of the model; the last one repeats. A reply is text, an exception to raise, a
            function that makes a reply of the `ModelCall`, or a dict. The dict may have `text`, `calls` (tool names,
            or pairs of a name and its arguments), `handoff` (an agent's name) and `error` (the text of a failure).
        name: Starts the ids of its messages and tool calls.

    Attributes:
        calls: Each `ModelCall` so far.

    Example:
        ```python
        client = ScriptedChatClient([{"calls": [("refund", {"order": 7})]}, "It is refunded."])
        ```
    """

    def __init__(self, replies: Sequence[Reply], name: str = "model", **kwargs: Any) -> None:
        super().__init__(replies=replies, name=name, **kwargs)


def scripted_agent(name: str, *replies: Reply, **options: Any) -> Agent[Any]:
    """An `Agent` on a `ScriptedChatClient`, fit for any orchestration. Its model's calls are in `agent.client.calls`.

    Args:
        name: Its name, and its id.
        replies: As for `ScriptedChatClient`.
        options: For `Agent`, such as `tools`, `instructions` and `description`.

    Example:
        ```python
        triage = scripted_agent("triage", {"handoff": "billing"}, "Anything else?")
        ```
    """
    options = {"id": name, "require_per_service_call_history_persistence": True, **options}
    return Agent(ScriptedChatClient(replies, name), name=name, **options)


def scripted_manager(*steps: str | Mapping[str, Any], name: str = "manager") -> Agent[Any]:
    """An agent to manage a Magentic team, under either API.

    Its n-th ledger has the instruction "Do step n.". To its n-th other question (facts, a plan, the final answer)
    it says "Manager note n.".

    Args:
        steps: One for each check of progress; the last one repeats. A step is the next speaker's name, or a dict that
            may have `speaker`, `stall` and `done`. After a last step that is a name, the task is done.
        name: The agent's name.

    Example:
        ```python
        manager = scripted_manager("researcher", {"stall": True, "speaker": "coder"}, {"done": True})
        ```
    """
    plan = [{"speaker": step} if isinstance(step, str) else step for step in steps]
    plan += [{"done": True}] if not steps or isinstance(steps[-1], str) else []
    checks = notes = 0

    def reply(call: ModelCall) -> str:
        nonlocal checks, notes
        if "is_request_satisfied" not in call.messages[-1].text:
            notes += 1
            return f"Manager note {notes}."
        checks += 1
        step = plan[min(checks, len(plan)) - 1]
        answers = {
            "is_request_satisfied": bool(step.get("done")),
            "is_in_loop": bool(step.get("stall")),
            "is_progress_being_made": not step.get("stall"),
            "next_speaker": step.get("speaker") or "",
            "instruction_or_question": f"Do step {checks}.",
        }
        return json.dumps({key: {"reason": "scripted", "answer": answer} for key, answer in answers.items()})

    return scripted_agent(name, reply, require_per_service_call_history_persistence=False)
