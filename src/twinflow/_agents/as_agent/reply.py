"""The reply of one call, put together from what the workflow's executors say."""

from __future__ import annotations

from collections.abc import Iterable
from copy import copy
from datetime import UTC, datetime
from typing import Any

from twinflow._agents.as_agent.incoming import is_chat, words_only
from twinflow._agents.tokens.meter import counts_of
from twinflow._agents.transcript import with_contents
from twinflow._agents.upstream import AgentResponse, AgentResponseUpdate, Content, Message
from twinflow._core.usage import Counts, Payer, summed
from twinflow._local.ids import new_uuid

_Key = tuple[str | None, str | None]
"""An executor's id and a message's."""


class Reply:
    """Each method that adds to it returns the updates that a stream shows for that.

    The run's tokens pass through it on their way to `outer`, the turn that has called the agent, if there is one.
    """

    def __init__(self, outer: Payer | None, *, is_streamed: bool) -> None:
        self._is_streamed = is_streamed
        self.id = new_uuid()
        self._outer = outer
        self.value: Any = None
        """The last output that is neither text nor a message."""
        self._parts: dict[_Key, Message | list[AgentResponseUpdate]] = {}
        """By message, so that the words of agents who speak at once stay apart."""
        self._updates: list[AgentResponseUpdate] = []
        self._speaking: dict[str | None, tuple[str | None, str]] = {}
        """By executor, the role and the id of the message that it is streaming."""
        self._roles: dict[_Key, str] = {}
        self._withheld: set[_Key] = set()
        self._responses: list[AgentResponse[Any]] = []
        self._metered: Counts = {}
        self._shown: Counts = {}
        self.held: list[AgentResponseUpdate] = []

    def spend(self, model: str, counts: Counts, inner_id: str = "") -> bool:
        self._metered = summed(self._metered, counts)
        return self._outer is not None and self._outer.spend(model, counts, inner_id)

    def replied(self, response: AgentResponse[Any]) -> None:
        self._responses.append(response)

    def begin_turn(self, source: str) -> None:
        self._speaking.pop(source, None)

    def paced(self, updates: list[AgentResponseUpdate]) -> list[AgentResponseUpdate]:
        """Those to show now. A reader may leave at a sign of the end, so that waits for more words or the real end."""
        due: list[AgentResponseUpdate] = []
        for update in (part for whole in updates for part in _with_reason_apart(whole)):
            if update.user_input_requests:  # It goes first, or that reader would miss it.
                due.append(update)
                continue
            ends = update.finish_reason is not None or any(content.type == "usage" for content in update.contents)
            self.held.append(update)
            if not (_is_silent(update) and (ends or len(self.held) > 1)):
                due += self.held
                self.held = []
        return due

    def recall(self, output: Any) -> None:
        """Take the value, and not the words, of an earlier attempt's output."""
        if isinstance(output, AgentResponse):
            self.replied(output)
        elif not (is_chat(output) or isinstance(output, AgentResponseUpdate)):
            self.value = output

    def placed(self, source: str | None, update: AgentResponseUpdate) -> AgentResponseUpdate:
        """A copy with an author and a message's id. Some models give no ids, and a change of role starts a message."""
        update = copy(update)
        update.contents, update.author_name = list(update.contents), update.author_name or source
        role, message_id = self._speaking.get(source, (None, ""))
        if not message_id or (role is not None and update.role not in (None, role)):
            message_id = new_uuid()
        update.message_id = update.message_id or message_id
        self._speaking[source] = update.role or role, update.message_id
        if update.role is not None:
            self._roles[source, update.message_id] = update.role
        return update

    def role_of(self, source: str | None, update: AgentResponseUpdate) -> str:
        """Only the first update of a message need give its role."""
        return self._roles.get((source, update.message_id), "assistant")

    def withhold(self, source: str | None, update: AgentResponseUpdate) -> None:
        """The caller does not get this `placed` update, and awaited would get no part of its message."""
        self._withheld.add((source, update.message_id))

    def add_update(self, source: str | None, update: AgentResponseUpdate) -> list[AgentResponseUpdate]:
        """`update` is a `placed` one."""
        self._updates.append(update)
        said = [content for content in update.contents if content.type != "usage"]
        for place, content in enumerate(update.contents if len(said) < len(update.contents) else ()):
            counts = counts_of(content.usage_details)
            if content.type == "usage" and content.merge_mode == "replace" and self._metered:
                # One agent's running total would wipe out the tokens of the others, for a reader who adds them up.
                update.contents[place] = _usage(counts := self._unshown(counts))
            self._shown = summed(self._shown, counts)
        if said or update.merge_mode == "replace":
            part = self._parts.setdefault(key := (source, update.message_id), [])
            if not isinstance(part, list):
                part = self._parts[key] = []
            part.append(with_contents(update, said))
        return [update]

    def add_messages(self, source: str | None, messages: Iterable[Message]) -> list[AgentResponseUpdate]:
        updates = []
        for message in messages:
            if message.message_id is None or (source, message.message_id) in self._parts:
                message = copy(message)
                message.message_id = new_uuid()
            if self._is_streamed and message.author_name is None:
                message = copy(message)
                message.author_name = source
            self._parts[source, message.message_id] = message
            update = AgentResponseUpdate(
                contents=message.contents,
                role=message.role,
                author_name=message.author_name or source,
                response_id=self.id,
                message_id=message.message_id,
                created_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
                raw_representation=message if message.raw_representation is None else message.raw_representation,
            )
            updates.append(update)
        self._updates += updates
        return updates

    def add_response(
        self, source: str | None, response: AgentResponse[Any], shown: list[Message]
    ) -> list[AgentResponseUpdate]:
        """`shown` holds those of its messages that the caller gets. Its tokens count in any case."""
        self.replied(response)
        updates, counts = self.add_messages(source, shown), counts_of(response.usage_details)
        if counts and not updates:
            self._updates.append(AgentResponseUpdate(role="assistant", response_id=self.id))
            updates = self._updates[-1:]
        for update in updates:
            update.response_id = response.response_id or self.id
            update.created_at = response.created_at or update.created_at
        for last in updates[-1:]:
            last.agent_id, last.finish_reason = response.agent_id, response.finish_reason
            last.continuation_token = response.continuation_token
            last.additional_properties = dict(response.additional_properties)
            # A turn that had paused reports the tokens from before the pause again.
            if counts := self._unshown(counts) if self._metered else counts:
                self._shown = summed(self._shown, counts)
                last.contents.append(_usage(counts))
        return updates

    def add_value(self, source: str | None, value: Any) -> list[AgentResponseUpdate]:
        """Any other output, as its executor's words."""
        if not (contents := _contents_of(value)):
            return []
        if not all(isinstance(item, str | Content) for item in (value if isinstance(value, list) else [value])):
            self.value = value
        return self.add_messages(source, [Message("assistant", contents, author_name=source, raw_representation=value)])

    def last_updates(self) -> list[AgentResponseUpdate]:
        """The tokens of agents whose words the caller does not get."""
        rest = self._unshown(self._metered)
        return [AgentResponseUpdate(contents=[_usage(rest)], response_id=self.id)] if rest else []

    def _unshown(self, counts: Counts) -> Counts:
        rest = {name: min(n, self._metered.get(name, 0) - self._shown.get(name, 0)) for name, n in counts.items()}
        return {name: count for name, count in rest.items() if count > 0}

    def messages(self) -> list[Message]:
        return _joined(self._parts.values())

    def history(self) -> list[Message]:
        """What later turns are told of it, which is the same whether it was streamed or awaited."""
        return words_only(_joined(part for key, part in self._parts.items() if key not in self._withheld))

    def asides(self) -> list[str]:
        """The words that were streamed before their message turned out to hold a tool call."""
        return [m.text for m in _joined(part for key, part in self._parts.items() if key in self._withheld) if m.text]

    def response(self, only: list[Message] | None = None) -> AgentResponse[Any]:
        """All that was added, or `only` those messages."""
        folded = AgentResponse.from_updates(self._updates, value=self.value)
        messages = self.messages() if only is None else only
        last = _last_text(messages)
        source = next((each for each in reversed(self._responses) if last and _last_text(each.messages) == last), None)
        # A copy of the response that said the last words has their structured value.
        response = folded if source is None else copy(source)
        for name in "created_at", "finish_reason", "continuation_token", "additional_properties", "raw_representation":
            setattr(response, name, getattr(folded, name))
        counts: Any = dict(self._metered or self._shown)
        response.messages, response.response_id, response.usage_details = messages, self.id, counts or None
        return response


def _is_silent(update: AgentResponseUpdate) -> bool:
    return all(c.type == "usage" or (c.type == "text" and not c.text) for c in update.contents)


def _with_reason_apart(update: AgentResponseUpdate) -> list[AgentResponseUpdate]:
    """Some models give their `finish_reason` with their last words, which must not wait."""
    if update.finish_reason is None or _is_silent(update):
        return [update]
    words = copy(update)
    words.finish_reason = None
    names = "role", "author_name", "agent_id", "response_id", "message_id", "created_at", "finish_reason"
    return [words, AgentResponseUpdate(**{name: getattr(update, name) for name in names})]


def _joined(parts: Iterable[Message | list[AgentResponseUpdate]]) -> list[Message]:
    return [m for p in parts for m in (AgentResponse.from_updates(p).messages if isinstance(p, list) else [p])]


def _usage(counts: Any) -> Content:
    return Content.from_usage(dict(counts))  # type: ignore[arg-type]


def _last_text(messages: list[Message]) -> str:
    return next((message.text for message in reversed(messages) if message.role == "assistant" and message.text), "")


def _contents_of(value: Any) -> list[Content]:
    if isinstance(value, list):
        return [content for item in value for content in _contents_of(item)]
    return [value if isinstance(value, Content) else Content.from_text(str(value))]
