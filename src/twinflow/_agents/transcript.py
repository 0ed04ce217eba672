"""Lists of chat messages: telling one message from another, and keeping tool calls with their results."""

import hashlib
import json
from collections.abc import Container, Iterable
from copy import copy
from functools import lru_cache
from itertools import count, groupby
from json.encoder import encode_basestring_ascii
from typing import Any, TypeVar

from twinflow._agents import MADE_UP_ID
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, AgentSession, Content, Message

CALLS = ("function_call", "computer_tool_call")
RESULTS = ("function_result", "computer_tool_result")
_TOOL_TRAFFIC = frozenset((*CALLS, *RESULTS))

CANCELLED = "cancelled"
"""The `exception` of the result that stands in for a cancelled call's."""
ASKS_FOR_CHAT = "twinflow_asks_for_chat"
"""Marks the call by which a workflow that is an agent asks for the user's next message."""
_ECHO, _HISTORY = "twinflow_echo", "twinflow_history"
_APPROVALS = frozenset({"function_approval_request", "function_approval_response"})

_Holder = TypeVar("_Holder", Message, AgentResponseUpdate)
_Copied = TypeVar("_Copied")
_ONE_MESSAGE = str | Message
_PLAIN_CLASSES = (Message, AgentResponse, AgentSession)


def as_messages(given: str | Message | Iterable[str | Message]) -> list[Message]:
    """A string is a user's message."""
    items = [given] if isinstance(given, _ONE_MESSAGE) else given
    return [Message("user", [item]) if isinstance(item, str) else item for item in items]


def asks_for_chat(request: object) -> bool:
    return isinstance(request, Content) and ASKS_FOR_CHAT in request.additional_properties


def shallow_copy(value: _Copied) -> _Copied:
    """As `copy.copy`, which takes several times as long for upstream's own classes."""
    if type(value) not in _PLAIN_CLASSES:
        return copy(value)
    own = object.__new__(type(value))
    own.__dict__ = value.__dict__.copy()
    return own


def with_contents(holder: _Holder, contents: list[Content]) -> _Holder:
    """A copy with these contents, unless they are the ones that it has."""
    if len(contents) != len(holder.contents):
        holder = shallow_copy(holder)
        holder.contents = contents
    return holder


Key = tuple[str | None, ...]


def key_of(message: Message) -> Key:
    """The same for one message by whichever route it comes, and different once its words or media are edited."""
    text, is_all = _text_of(message)
    key = message.message_id, message.author_name, text
    return key if is_all else (*key, *[content.uri for content in message.contents if content.uri])


class Known:
    """A set of keys. A checkpoint holds their digests, which are not made until one is written."""

    _twinflow_is_data = True

    def __init__(self, digests: Iterable[str] = ()) -> None:
        self._digests = frozenset(digests)
        self._keys: set[Key] = set()

    def __bool__(self) -> bool:
        return bool(self._keys or self._digests)

    def __contains__(self, key: Any) -> bool:
        return key in self._keys or (bool(self._digests) and _key_digest(key) in self._digests)

    def add(self, messages: Iterable[Message]) -> None:
        self._keys.update(keys_of(messages))

    def with_keys(self, keys: Iterable[Key]) -> "Known":
        """A copy that has these too."""
        more = Known(self._digests)
        more._keys = self._keys.union(keys)
        return more

    def digests(self) -> list[str]:
        if self._keys:
            self._digests, self._keys = self._digests.union(_key_digest(key) for key in self._keys), set()
        return sorted(self._digests)


def wording_of(message: Message) -> str:
    """The same for all messages that say the same, whatever their ids and authors."""
    text, is_all = _text_of(message)
    others = () if is_all else tuple((c.call_id, c.uri) for c in message.contents if c.call_id or c.uri)
    return _digest(message.role, text, others)


def as_echo(message: Message) -> Message:
    """Marks a reply that the caller has had and now sends back. It may have lost its id, so it is known by its text."""
    if message.role == "assistant" and message.text:
        message = copy(message)
        message.additional_properties = {**message.additional_properties, _ECHO: True}
    return message


def as_history(message: Message) -> Message:
    """Marks a message of the conversation so far, which a workflow that is an agent is given before what is new."""
    message = shallow_copy(as_echo(message))
    message.additional_properties = {**message.additional_properties, _HISTORY: True}
    return message


def without_history(messages: list[Message]) -> list[Message]:
    """For an executor that keeps its own record. If nothing is new, some executor has sent these again on purpose."""
    return [message for message in messages if _HISTORY not in message.additional_properties] or messages


def keys_of(messages: Iterable[Message]) -> list[Key]:
    """What `is_known` needs in order to know these messages again."""
    keys = []
    for message in messages:
        keys.append(key := key_of(message))
        if key[2] and (message.role == "assistant" or key[1]):  # Another agent's reply may be put as a user's.
            keys.append((key[2],))
    return keys


def is_known(message: Message, keys: Container[Key]) -> bool:
    return key_of(message) in keys or (_ECHO in message.additional_properties and (message.text,) in keys)


def without_echoes(messages: list[Message]) -> list[Message]:
    """Without the echoes of replies that come before any echo."""
    first = next((place for place, m in enumerate(messages) if _ECHO in m.additional_properties), 0)
    if not first:
        return messages
    keys = set(keys_of(messages[:first]))
    return [m for m in messages if _ECHO not in m.additional_properties or (m.text,) not in keys]


def unheard(messages: Iterable[Message], history: list[Message]) -> list[Message]:
    """The messages that are not in the history. One with no id is always new."""
    if not history:
        return list(messages)
    keys = set(keys_of(history))
    return [message for message in messages if message.message_id is None or not is_known(message, keys)]


def after_resent(messages: list[Message], history: list[Message]) -> list[Message]:
    """What is new, from a sender that may send the conversation again, with or without its ids."""
    if not (messages and history):
        return messages
    keys, starts_alike = set(keys_of(history)), wording_of(messages[0]) == wording_of(history[0])

    def is_old(message: Message) -> bool:
        if starts_alike and is_known(as_echo(message), keys) and message.role == "assistant":
            return True
        return message.message_id is not None and key_of(message) in keys

    return messages[max((place for place, message in enumerate(messages, 1) if is_old(message)), default=0) :]


def identified(message: Message, occasion: str, taken: Container[Key], wording: str | None = None) -> Message:
    """A copy with an id whose key is not taken. Agents that are given one message on one occasion agree on it."""
    seed, message = _digest(occasion, wording or wording_of(message)), shallow_copy(message)
    for number in count():
        message.message_id = f"msg_{seed}{number}"
        if key_of(message) not in taken:
            break
    return message


def _text_of(message: Message) -> tuple[str, bool]:
    """Its text, and whether that is all it holds, as with most. Asking the message takes ten times as long."""
    contents = message.contents
    if len(contents) == 1 and contents[0].type == "text":
        return contents[0].text or "", True
    return " ".join([content.text or "" for content in contents if content.type == "text"]), False


@lru_cache(maxsize=8)  # Agents that are given one message at once ask for the same.
def _key_digest(key: Key) -> str:
    """An author with no name is called otherwise in the process that reads this."""
    if len(key) > 1 and key[1] and MADE_UP_ID.fullmatch(key[1]):
        key = key[0], None, *key[2:]
    return _digest(*key)


def _digest(*parts: object) -> str:
    """Stored sessions hold these, so the text is that of `json.dumps(parts)`, which would take three times as long."""
    texts = [encode_basestring_ascii(p) if type(p) is str else "[]" if p == () else json.dumps(p) for p in parts]
    return hashlib.blake2b(f"[{', '.join(texts)}]".encode(), digest_size=10).hexdigest()


def told_apart(message: Message, mark: str) -> Message:
    """A copy whose words and media equal no earlier message's. A model is not sent their ids."""
    message = shallow_copy(message)
    message.contents = list(message.contents)
    for place, content in enumerate(message.contents):
        if content.type in ("text", "data", "uri") and content.id is None:
            message.contents[place] = copy(content)
            message.contents[place].id = message.message_id or mark
    return message


def by_role(answers: Iterable[Content]) -> list[Message]:
    """Results are a tool's messages, and they come first. Any other answer, such as an approval, is the user's."""

    def role(answer: Content) -> str:
        return "tool" if answer.type in RESULTS else "user"

    return [Message(key, list(group)) for key, group in groupby(sorted(answers, key=role), role)]


def _holds(messages: list[Message], types: Container[str]) -> bool:
    for message in messages:
        for content in message.contents:
            if content.type in types:
                return True
    return False


def without_approvals(messages: list[Message]) -> list[Message]:
    """An approval is between one agent and the caller. Another agent would try to act on it."""
    if not _holds(messages, _APPROVALS):
        return messages
    pairs = ((message, [c for c in message.contents if c.type not in _APPROVALS]) for message in messages)
    return [with_contents(message, kept) for message, kept in pairs if kept or not message.contents]


def paired(messages: list[Message]) -> list[Message]:
    """As a model's provider wants them: results straight after their calls, and neither without the other."""
    if not _holds(messages, _TOOL_TRAFFIC):
        return messages
    open_calls: dict[str | None, tuple[int, Content]] = {}
    whole: set[int] = set()
    follows: dict[int, int] = {}
    """For a message of results, the place of the message with their calls."""
    for place, message in enumerate(messages):
        for content in message.contents:
            if content.type in CALLS:
                open_calls[content.call_id] = place, content
            elif content.type in RESULTS and content.call_id in open_calls:
                called_at, call = open_calls.pop(content.call_id)
                whole |= {id(call), id(content)}
                if message.role == "tool":
                    follows[place] = max(called_at, follows.get(place, 0))
            elif content.type == "function_approval_response" and content.function_call is not None:
                # The caller brings its own approval, so the agent is about to make the result.
                whole.add(id(open_calls.get(content.function_call.call_id, (0, None))[1]))
    kept = []
    for place in sorted(range(len(messages)), key=lambda place: (follows.get(place, place), place)):
        message = messages[place]
        contents = [c for c in message.contents if id(c) in whole or c.type not in _TOOL_TRAFFIC]
        if contents or not message.contents:
            kept.append(with_contents(message, contents))
    return kept
