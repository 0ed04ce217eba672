"""Chat messages in one form, whether .NET, Python or OpenTelemetry's `gen_ai` conventions wrote them."""

from typing import Any, Literal, NamedTuple, TypeGuard

PartKind = Literal["text", "call", "result", "uri", "approval", "request", "other"]
"""An `approval` and a `request` are calls that wait: for a person's leave, and for the caller to run the tool."""

_KINDS: dict[str, PartKind] = {
    "text": "text",
    **dict.fromkeys(("functioncall", "toolcall"), "call"),
    **dict.fromkeys(("functionresult", "toolcallresponse"), "result"),
    **dict.fromkeys(("uri", "data"), "uri"),
}
# An object with messages and none but these is an agent's request or response, and not a type of the user's.
_ENVELOPE = frozenset(
    "messages shouldrespond text value type agentid responseid createdat finishreason usage usagedetails "  # noqa: SIM905
    "continuationtoken rawrepresentation additionalproperties".split()
)
_MESSAGE = _ENVELOPE | {"role", "contents", "parts", "name", "authorname", "messageid"}


class Part(NamedTuple):
    kind: PartKind
    value: Any
    """The text, a call's arguments, a tool's result, the address, or the name of any other type."""
    name: str | None = None
    """The tool that is called, or the media type."""
    call_id: str | None = None
    request_id: str | None = None


class ChatMessage(dict[str, Any]):
    """As a mapping it has only what is compared. Ids, times and the author's name differ from run to run."""

    def __init__(self, role: str, parts: list[Part], author: str | None = None) -> None:
        super().__init__(role=role, text="".join(str(part.value) for part in parts if part.kind == "text"))
        if calls := [part.name for part in parts if part.kind == "call"]:
            self["calls"] = calls
        if addresses := [part.value for part in parts if part.kind == "uri"]:
            self["attachments"] = addresses
        self.parts, self.author = parts, author


class AgentReply(list[ChatMessage]):
    """The messages of a Python agent's response. `prompt` is what it was given."""

    def __init__(self, messages: list[ChatMessage], conversation: Any) -> None:
        super().__init__(messages)
        self.prompt = conversation[: -len(messages)] if is_chat(conversation) else []


class Approval(dict[str, Any]):
    """A person's answer to an agent that asked to call a tool. As a mapping it has only what is compared."""

    def __init__(self, approved: bool, call: Part) -> None:
        super().__init__(approved=approved, tool=field_key(call.name or ""))
        self.call = call


def field_key(name: str) -> str:
    """The same for `ReturnId` and `return_id`."""
    return name.replace("_", "").lower()


def chat_of(data: dict[str, Any], parts_key: str = "contents") -> Any:
    """A chat message, or the messages of an agent's request or response, or an approval. Any other is given back."""
    fields = {field_key(key): value for key, value in data.items()}
    role, parts = fields.get("role"), fields.get(parts_key)
    is_message = bool(parts) or fields.keys() <= _MESSAGE
    if is_message and isinstance(role, str) and isinstance(parts, list) and all(map(_is_part, parts)):
        return ChatMessage(role, list(map(_part, parts)), fields.get("authorname") or fields.get("name"))
    call = fields.get("functioncall") or fields.get("toolcall")
    if isinstance(fields.get("approved"), bool) and _is_part(call) and (part := _part(call)).kind == "call":
        return Approval(fields["approved"], part)
    if "fullconversation" in fields and is_chat(fields.get("agentresponse")):
        return AgentReply(fields["agentresponse"], fields["fullconversation"])
    return fields["messages"] if is_chat(fields.get("messages")) and fields.keys() <= _ENVELOPE else data


def tool_result(value: Any) -> Part | None:
    """The answer with which a caller gives an agent the result of a tool, if this is one."""
    if not isinstance(value, dict):
        return None
    part = _part(value if _is_part(value) else {**value, "type": "function_result"})
    return part if part.kind == "result" and part.call_id else None


def is_chat(value: Any) -> bool:
    """Whether it is a list of chat messages, with at least one."""
    return isinstance(value, list) and bool(value) and all(isinstance(item, ChatMessage) for item in value)


def as_chat(value: Any) -> Any:
    """An agent takes text, one message or a list alike. This makes a list of each."""
    if isinstance(value, str):
        return [ChatMessage("user", [Part("text", value)])]
    return [value] if isinstance(value, ChatMessage) else value


def _is_part(part: Any) -> TypeGuard[dict[str, Any]]:
    return isinstance(part, dict) and ("$type" in part or "type" in part or isinstance(part, Approval))


def _part(data: dict[str, Any]) -> Part:
    fields = {field_key(key): value for key, value in data.items()}
    name, call_id = str(fields.get("$type") or fields.get("type")), fields.get("callid") or fields.get("id")
    match _KINDS.get(field_key(name)):
        case "text":
            return Part("text", fields.get("text") or fields.get("content") or "")
        case "call":
            return Part("call", fields.get("arguments"), fields.get("name"), call_id)
        case "result":
            return Part("result", fields.get("result", fields.get("response")), None, call_id)
        case "uri":
            return Part("uri", fields.get("uri"), fields.get("mediatype"))
        case _:
            return Part("other", name)
