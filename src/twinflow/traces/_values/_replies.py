"""What agents were told and what they replied, for playing them back."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from attrs import evolve, frozen

from twinflow.traces._facts._model import Facts, Handling
from twinflow.traces._spans._span import Span, SpanKey
from twinflow.traces._values._chat import Approval, ChatMessage, Part, chat_of, is_chat
from twinflow.traces._values._payloads import decode


@frozen
class RecordedReply:
    """`prompt` and `instructions` are known only from the agent's own spans."""

    messages: Any
    agent: str | None = None
    prompt: list[ChatMessage] | None = None
    instructions: str | None = None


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
        for place, handling in enumerate(handlings):
            if handling.is_agent and (handling.asked or any(sent.is_unfinished for sent in handling.sent)):
                told = next(iter(self._told.get(handling.span.key, [])), RecordedReply(None))
                yield evolve(told, messages=[ChatMessage("assistant", _requests(handling, handlings[place + 1 :]))])
            else:
                yield from self._final(handling)

    def _final(self, handling: Handling) -> list[RecordedReply]:
        told = self._told.get(handling.span.key, [])
        sent = [m.content for m in handling.sent if m.content and not (m.is_forwarded or m.is_turn_token)]
        if not (handling.is_agent and sent):
            return told
        return [evolve(told[0], messages=decode(sent[-1])) if told else RecordedReply(decode(sent[-1]))]


def _requests(asker: Handling, later: list[Handling]) -> list[Part]:
    """The approvals that an agent asked for. Only their answers say for which tools."""
    answers: dict[str, Any] = {}
    for handling in later:
        if handling.trigger == "response":
            answers[handling.request_id or handling.span.span_id] = decode(handling.input or "")
            if handling.sent or handling.asked:  # It had all its answers, and went on.
                break
    keys = asker.asked or list(answers) or [asker.span.span_id]
    calls = (answer.call if isinstance(answer := answers.get(key), Approval) else Part("call", None) for key in keys)
    return [call._replace(kind="approval", call_id=key) for key, call in zip(keys, calls, strict=True)]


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
