"""What agents were told and what they replied, for playing them back."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen

from twinflow.traces._facts._model import Facts, Handling
from twinflow.traces._spans._span import Span, SpanKey
from twinflow.traces._values._chat import Approval, ChatMessage, Part, chat_of, is_chat, tool_result
from twinflow.traces._values._payloads import decode


@frozen
class RecordedReply:
    """`prompt` and `instructions` are known only from the agent's own spans."""

    messages: Any
    agent: str | None = None
    prompt: list[ChatMessage] | None = None
    instructions: str | None = None

    @property
    def tools(self) -> dict[str, bool]:
        """The name of each that the agent called, and whether it asked for approval."""
        parts = [part for message in self.messages for part in message.parts] if is_chat(self.messages) else []
        called = {part.name: False for part in parts if part.kind in ("call", "request") and part.name}
        return called | {part.name: True for part in parts if part.kind == "approval" and part.name}


class RecordedReplies:
    """Finds replies in what an agent's executor sent, or else in the `gen_ai` spans below a handler."""

    def __init__(self, spans: list[Span], facts: Facts) -> None:
        self._told: dict[SpanKey, list[RecordedReply]] = defaultdict(list)
        calls = [span for span in spans if span.attributes.get("gen_ai.operation.name") == "invoke_agent"]
        by_key = {span.key: span for span in spans} if calls else {}
        handlers = {reading.span.key for reading in facts.readings if reading.operation == "handle"} if calls else set()
        chats = {span.parent_key: span for span in by_key.values() if "gen_ai.system_instructions" in span.attributes}
        inner = {span.key for span in calls}  # An agent that another's tool calls is not called in a replay.
        for call in sorted(calls, key=lambda span: span.start_ns):
            above, passed = call.parent_key, {call.key}
            while above in by_key and not (above in handlers or above in inner or above in passed):
                passed.add(above)
                above = by_key[above].parent_key
            if above in handlers:
                self._told[above].append(_reply_in(call, chats.get(call.key, call)))

    def of(self, handlings: list[Handling]) -> Iterator[RecordedReply]:
        """What agents replied in the calls of one executor, in one session."""
        rest: Any = None  # Of a turn that has paused for the caller's tools, the messages that are still to come.
        for place, handling in enumerate(handlings):
            told = self._told.get(handling.span.key, [])
            first = told[0] if told else RecordedReply(None)
            if handling.is_agent and (handling.asked or any(sent.is_unfinished for sent in handling.sent)):
                later = handlings[place + 1 :]
                turn = rest or next(filter(None, map(_sent_reply, later)), None)
                asked, after = _paused(_answers(handling, later), turn)
                rest = after or rest
                yield evolve(first, messages=asked)
            elif handling.is_agent and (whole := _sent_reply(handling)) is not None:
                yield evolve(first, messages=rest or whole)
                rest = None
            else:
                yield from told


def _sent_reply(handling: Handling) -> Any:
    sent = [m.content for m in handling.sent if m.content and not (m.is_forwarded or m.is_turn_token)]
    return decode(sent[-1]) if sent else None


def _answers(asker: Handling, later: list[Handling]) -> dict[str, Any]:
    """By request, or None where it got none. Only the answers say what an agent asked for."""
    answers: dict[str, Any] = {}
    for handling in later:
        if handling.trigger == "response":
            answers[handling.request_id or handling.span.span_id] = decode(handling.input or "")
            if handling.sent or handling.asked:  # It had all its answers, and went on.
                break
    return {key: answers.get(key) for key in asker.asked or list(answers) or [asker.span.span_id]}


def _paused(answers: dict[str, Any], turn: Any) -> tuple[list[ChatMessage] | None, Any]:
    """What an agent said before it paused, and the rest of the `turn` if it paused for tools that its caller runs."""
    results = {key: tool_result(answer) for key, answer in answers.items()}
    requests = {result.call_id: key for key, result in results.items() if result}
    approvals = [
        (answer.call if isinstance(answer, Approval) else Part("call", None))._replace(kind="approval", call_id=key)
        for key, answer in answers.items()
        if not results[key]
    ]
    said = [ChatMessage("assistant", approvals)] if approvals else []
    if not requests:
        return said, None

    def is_answer(part: Part) -> bool:
        return part.kind == "result" and part.call_id in requests

    def as_request(part: Part) -> Part:
        is_asked = part.kind == "call" and part.call_id in requests
        return part._replace(kind="request", request_id=requests[part.call_id]) if is_asked else part

    messages: list[ChatMessage] = turn if is_chat(turn) else []
    end = next((place for place, message in enumerate(messages) if any(map(is_answer, message.parts))), 0)
    if not end:
        return None, None
    before = [ChatMessage(m["role"], list(map(as_request, m.parts)), m.author) for m in messages[:end]]
    after = (ChatMessage(m["role"], [p for p in m.parts if not is_answer(p)], m.author) for m in messages[end:])
    return [*before, *said], [message for message in after if message.parts]


def _reply_in(call: Span, chat: Span) -> RecordedReply:
    def messages(key: str) -> Any:
        value = decode(text) if isinstance(text := call.attributes.get(key), str) else None
        return [chat_of(m, "parts") if isinstance(m, dict) else m for m in value] if isinstance(value, list) else value

    parts = decode(str(chat.attributes.get("gen_ai.system_instructions")))
    texts = [str(part.get("content")) for part in parts if isinstance(part, dict)] if isinstance(parts, list) else []
    prompt = messages("gen_ai.input.messages")
    return RecordedReply(
        messages("gen_ai.output.messages"),
        call.attributes.get("gen_ai.agent.name"),
        prompt if is_chat(prompt) else None,
        "\n".join(texts) or None,
    )
