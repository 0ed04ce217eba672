"""What the messages of one call mean to a session: old news, answers to its requests, or a new turn."""

import json
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import Any

from twinflow._agents.transcript import (
    CALLS,
    CANCELLED,
    RESULTS,
    as_echo,
    asks_for_chat,
    is_known,
    keys_of,
    with_contents,
)
from twinflow._agents.upstream import AgentInvalidResponseException, Content, Message
from twinflow._core.annotations import is_compatible, matcher
from twinflow._core.messages import Request
from twinflow._core.recovery import is_blocked, owed_by
from twinflow._core.session import Session
from twinflow._local.coercion import checked_response

WITHDRAWN: Any = object()
"""In place of an answer, for a request that the caller has cancelled."""


class EarlierAnswerUnfinished(Exception):
    """New words have come, and the work that an earlier answer began must end before it is clear what they mean."""


def as_input(given: Any) -> list[Message]:
    """A string or a `Content` is a user's message."""
    items = () if given is None else [given] if isinstance(given, str | Content | Message) else given
    if not is_chat(items := list(items) if isinstance(items, Iterable) else [items]):
        wrong = next(item for item in items if not is_chat(item))
        raise TypeError(f"An agent takes strings, Contents and Messages, and not a {type(wrong).__name__}.")
    return [item if isinstance(item, Message) else Message("user", [item]) for item in items]


def is_chat(given: Any) -> bool:
    return all(isinstance(item, str | Content | Message) for item in (given if isinstance(given, list) else [given]))


def count_resent(
    given: list[Message], history: list[Message], session: Session, *, has_spoken: bool, asks_by: Container[str]
) -> int:
    """How many of the first messages are the conversation so far, which a browser sends again with each turn.

    With `has_spoken` and no history, every reply among them is taken for one of the workflow's own.
    """
    keys, asked = set(keys_of(history)), _by_call(answerable(session))

    def is_old(message: Message) -> bool:
        if any(_is_request(c, asks_by) or (c.type in CALLS and c.call_id in asked) for c in message.contents):
            return True
        return is_known(as_echo(message), keys) if history else has_spoken and message.role == "assistant"

    return max((place for place, message in enumerate(given[:-1], 1) if is_old(message)), default=0)


def _is_request(content: Content, asks_by: Container[str]) -> bool:
    return content.type == "function_approval_request" or (content.type == "function_call" and content.name in asks_by)


def _by_call(requests: dict[str, Request]) -> dict[str, str]:
    """The ids of the requests for a tool's result, by those of their calls."""
    return {r.data.call_id: key for key, r in requests.items() if isinstance(r.data, Content) and r.data.call_id}


def words_only(messages: Iterable[Message]) -> list[Message]:
    """Without calls, results and approvals, which the workflow's own agents have in their own histories."""
    kept = (with_contents(m, [content for content in m.contents if not _is_tool_traffic(content)]) for m in messages)
    return [message for message in kept if message.contents]


def _is_tool_traffic(content: Content) -> bool:
    return content.type in (*CALLS, *RESULTS) or content.type.startswith("function_approval_")


def answer_key(content: Content) -> str | None:
    """The id by which an answer names its request, or None if this is no answer."""
    if content.type != "function_approval_response" and content.type not in RESULTS:
        return None
    if not (key := content.call_id if content.type in RESULTS else content.id):
        raise AgentInvalidResponseException(f"This {content.type} has no id, so it answers no request.")
    return key


def answerable(session: Session) -> dict[str, Request]:
    """The pending requests, and those whose answers a failed call has left, since that call may be repeated."""
    receipts = {} if session.unfinished is None else session.unfinished.answers
    return {key: each.request for key, each in receipts.items() if each.request} | session.open_requests()


def waiting_requests(session: Session) -> list[Request]:
    """Without those that the caller has not seen, or may not answer yet. They come again when the call is repeated."""
    unseen = {item.request_id for item in owed_by(session)}
    return [r for r in session.open_requests().values() if r.id not in unseen and not is_blocked(session, r)]


def read_answers(new: list[Message], session: Session) -> dict[str, Any]:
    """The answers among the messages, by request id. With none, the messages begin a new turn.

    Raises:
        AgentInvalidResponseException: The session waits, and some of this answers nothing.
        EarlierAnswerUnfinished: As that says.
    """
    requests = answerable(session)
    by_call = _by_call(requests)
    own_calls = {content.call_id for message in new for content in message.contents if content.type in CALLS}
    answers, plain = {}, words_only(new)
    for content in (content for message in new for content in message.contents):
        if (key := answer_key(content)) is not None and (key in requests or key not in own_calls):
            key = key if key in requests else by_call.get(key, key)
            answers[key] = _value_of(content, requests[key]) if key in requests else content
    if not plain:
        return answers
    waiting = waiting_requests(session)
    answered = [each.request for each in session.unfinished.answers.values()] if session.unfinished else []
    if len(asking := waiting or answered) == 1 and (request := asking[0]) is not None and takes_chat(request):
        return {request.id: _as_chat_answer(plain, request)}
    if not (answers or waiting) and answered:
        raise EarlierAnswerUnfinished
    if answers or waiting:
        raise AgentInvalidResponseException(
            f"Unexpected content while the workflow waits for answers to {', '.join(map(repr, requests or answers))}. "
            "Send only approval responses and function results, or end the session. A call with no message shows the "
            "requests again."
        )
    return answers


def takes_chat(request: Request) -> bool:
    """As a handoff's request for the user's next message does, also when it comes from a workflow that is a step."""
    is_chat_type = not matcher(request.response_type)("") and is_compatible(list[Message], request.response_type)
    return is_chat_type or asks_for_chat(request.data)


def words_can_answer(waiting: list[Request]) -> bool:
    return len(waiting) == 1 and takes_chat(waiting[0])


def _as_chat_answer(messages: list[Message], request: Request) -> list[Message] | Content:
    if not asks_for_chat(request.data):
        return messages
    return Content.from_function_result(request.data.call_id, result=json.dumps([m.to_dict() for m in messages]))


def _value_of(answer: Content, request: Request) -> Any:
    if answer.exception == CANCELLED:
        return WITHDRAWN
    fits = matcher(request.response_type)
    if answer.type == "function_approval_response":
        return answer if fits(answer) else answer.approved
    if answer.type != "function_result" or (request.response_type is Content and not fits(answer.result)):
        return answer
    if isinstance(text := answer.result, str) and not fits(text):
        with suppress(ValueError):  # `Content.from_function_result` turns any value into JSON text.
            return checked_response(request.id, request.response_type, json.loads(text))
        if takes_chat(request):
            return [Message("user", [text])]
    return answer.result
