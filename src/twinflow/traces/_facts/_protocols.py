"""Finds the messages that only .NET's ports and agents send."""

from collections import defaultdict

from twinflow.traces._facts._model import Handling, Message, Run
from twinflow.traces._facts._type_names import AGENT_HOSTS, RESPONSE_WRAPPER, RESPONSE_WRAPPER_TYPE, TURN_TOKEN, bare


def mark_wrappers(run: Run) -> None:
    """A port sends an `ExternalResponse`, and then the answer in it."""
    if run.session.engine == "python":
        return
    ports = run.graph.ports if run.graph and run.graph.ports else {h.executor for h in run.handlings if h.is_port}
    untyped: dict[tuple[str | None, Handling | None], list[Message]] = defaultdict(list)
    for message in run.messages:
        if message.type:
            message.is_wrapper = bare(message.type) == RESPONSE_WRAPPER
        elif message.source in ports:
            untyped[message.source, message.sender].append(message)
    for messages in untyped.values():
        if len(messages) == 2 and _looks_like_answer(messages[0]) and not _looks_like_answer(messages[1]):
            messages.reverse()
        for message in messages[::2]:
            message.is_wrapper, message.type = True, RESPONSE_WRAPPER_TYPE


def _looks_like_answer(message: Message) -> bool:
    if message.content:
        return not message.content.startswith('{"PortInfo":')
    return any(bare(handling.message_type or "") != RESPONSE_WRAPPER for handling in message.receivers)


def mark_forwarded(run: Run) -> None:
    """On a turn token, an agent passes on what it was given, and then sends its reply and the token.

    Real .NET also sends a reply that waits for an approval, but keeps the token.
    """
    given: dict[str, list[str]] = defaultdict(list)
    turns = []
    for handling in run.handlings:
        if handling.executor_type and bare(handling.executor_type) == AGENT_HOSTS[0]:
            if bare(handling.message_type or "") == TURN_TOKEN or handling.trigger == "response":
                turns.append(handling)
            elif handling.input and len(handling.input) > 2:
                given[handling.executor].append(handling.input.strip("[]"))
    for handling in turns:
        if handling.sent and _keeps_token(handling):
            for sent in handling.sent:
                sent.is_forwarded = True
            handling.sent[-1].is_unfinished = run.session.engine == "dotnet" and not handling.asked
        elif len(handling.sent) == 3 and (lists := [sent for sent in handling.sent if not sent.is_turn_token]):
            if len(lists) > 1 and _are_tied(lists[0], lists[1]):
                heard = given[handling.executor]
                lists.sort(key=lambda sent: not any(text in (sent.content or "") for text in heard))
            lists[0].is_forwarded = True


def _keeps_token(handling: Handling) -> bool:
    """Only a send that has a type or a payload can be known not to be the token."""
    is_known = all(sent.type or sent.content for sent in handling.sent)
    return bool(handling.asked) or (is_known and not any(sent.is_turn_token for sent in handling.sent))


def _are_tied(one: Message, other: Message) -> bool:
    return bool(one.span and other.span and one.span.start_ns == other.span.start_ns)
