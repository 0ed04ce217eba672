"""What a workflow's session remembers of the calls of its agent, for a caller who brings nothing but its id."""

import orjson

from twinflow._agents.as_agent.incoming import waiting_requests
from twinflow._agents.upstream import Message
from twinflow._core.errors import WorkflowException
from twinflow._core.session import Session
from twinflow._core.wire import Codec
from twinflow._local.admission import work_of

_WHERE = "a message of the conversation"


def finished_calls(session: Session) -> list[list[str]]:
    """Without one that is yet to be repeated."""
    current = open_work(session)
    return [each for each in session.agent_calls if each[0] != current]


def open_work(session: Session) -> str:
    """The key of the call that a repetition would finish. A caller who left at a request has had all of its call."""
    return "" if waiting_requests(session) else work_of(session)


def note_call(session: Session, messages: list[Message], codec: Codec) -> None:
    """Keep what was said in the current call. A later attempt at that call replaces it."""
    try:
        encoded = codec.encode(messages, _WHERE)
    except WorkflowException:  # Something is attached to a message that no checkpoint can hold.
        plain = [Message(m.role, [m.text], author_name=m.author_name, message_id=m.message_id) for m in messages]
        encoded = codec.encode(plain, _WHERE)
    work = work_of(session)
    earlier = (each for each in session.agent_calls if each[0] != work)
    session.agent_calls = [*earlier, [work, orjson.dumps(encoded).decode()]]


def conversation_of(session: Session, codec: Codec) -> list[Message]:
    return [message for _, text in finished_calls(session) for message in codec.decode(orjson.loads(text), _WHERE)]
