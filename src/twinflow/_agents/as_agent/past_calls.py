"""What a workflow's session remembers of the calls of its agent, for a caller who brings nothing but its id."""

import orjson

from twinflow._agents.as_agent.incoming import answer_key, waiting_requests, words_can_answer, words_only
from twinflow._agents.transcript import wording_of
from twinflow._agents.upstream import Message
from twinflow._core.digests import digest_of
from twinflow._core.errors import WorkflowException
from twinflow._core.session import Session
from twinflow._core.unfinished import Owed
from twinflow._core.wire import Codec
from twinflow._local.admission import work_of

_WHERE = "a message of the conversation"


def finished_calls(session: Session, given: list[Message]) -> list[list[str]]:
    """Without the one that these messages repeat."""
    current, words = open_work(session), list(map(wording_of, words_only(given[-1:])))
    return [each for each in session.agent_calls if each[0] != current or words not in ([], each[2:3])]


def open_work(session: Session) -> str:
    """The key of the call that a repetition would finish. A caller who left at a request has had all of its call."""
    return "" if waiting_requests(session) else work_of(session)


def asks_again(session: Session, given: list[Message]) -> bool:
    """Whether these are the words that led to the pending requests, which words cannot answer."""
    waiting = waiting_requests(session)
    if not (given and waiting and session.agent_calls) or words_can_answer(waiting):
        return False
    return not any(map(answer_key, given[-1].contents)) and session.agent_calls[-1][2:3] == [wording_of(given[-1])]


def is_repetition(session: Session, new: list[Message]) -> bool:
    """Whether the unfinished work came from these messages, whatever history and context were sent with them."""
    if session.unfinished is None or session.unfinished.message is None or not (marks := _marks(new)):
        return False
    return any(each[0] == work_of(session) and each[2:] == marks for each in session.agent_calls[-1:])


def _marks(new: list[Message]) -> list[str]:
    """A digest of the last one's words, and one of all of them with their ids."""
    if not words_only(new[-1:]):
        return []
    return [wording_of(new[-1]), digest_of([[message.message_id, wording_of(message)] for message in new])]


def take_for_unseen(session: Session) -> bool:
    """Have a message's unfinished work owe its requests again, so that the message can be repeated."""
    if (work := session.unfinished) is None or work.message is None:
        return False
    work.owed += [Owed(each.executor_id, each.step, request_id=each.id) for each in waiting_requests(session)]
    return True


def note_start(session: Session, new: list[Message]) -> None:
    """A reader may be shown a request, and leave, before there is anything else to keep of its call."""
    work = work_of(session)
    if (marks := _marks(new)) and all(each[0] != work for each in session.agent_calls[-1:]):
        session.agent_calls = [*session.agent_calls, [work, "[]", *marks]]


def note_call(session: Session, new: list[Message], messages: list[Message], codec: Codec) -> None:
    """Keep what was said in the current call. A later attempt at that call replaces it."""
    try:
        encoded = codec.encode(messages, _WHERE)
    except WorkflowException:  # Something is attached to a message that no checkpoint can hold.
        plain = [Message(m.role, [m.text], author_name=m.author_name, message_id=m.message_id) for m in messages]
        encoded = codec.encode(plain, _WHERE)
    work = work_of(session)
    earlier = (each for each in session.agent_calls if each[0] != work)
    session.agent_calls = [*earlier, [work, orjson.dumps(encoded).decode(), *_marks(new)]]


def conversation_of(calls: list[list[str]], codec: Codec) -> list[Message]:
    return [message for each in calls for message in codec.decode(orjson.loads(each[1]), _WHERE)]
