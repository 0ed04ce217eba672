"""What the workflow has said in a streamed call, in case that fails or its reader leaves. The next call takes it up.

It waits in the state of the `AgentSession`, as plain data, since the caller may store that.
"""

from typing import Any

from twinflow._agents.as_agent.call import AgentCall
from twinflow._agents.as_agent.incoming import words_only
from twinflow._agents.as_agent.past_calls import open_work
from twinflow._agents.transcript import wording_of
from twinflow._agents.upstream import Message
from twinflow._core.session import Session
from twinflow._local.admission import work_of

_KEY = "left"


def keep(state: dict[str, Any], call: AgentCall, session: Session, said: list[Message], *, is_over: bool) -> None:
    """`said` holds the words of the finished turns, which their agents remember whatever comes next."""
    work = session.unfinished
    # A message that has failed stays out of the history, or it would fail each later call too.
    counts = is_over or work is None or (work.setback is None and (bool(said) or work.message is None))
    facts = {"work": work_of(session), "progress": None if is_over else _progress(session), "counts": counts}
    state[_KEY] = call.kept = {**facts, "earlier": call.earlier, "new": call.new, "said": said}


def take(state: dict[str, Any], call: AgentCall, session: Session, given: list[Message]) -> list[Message]:
    """The messages that the history lacks. A call that repeats the one that was left gets its words as `again`."""
    left: dict[str, Any] = state.get(_KEY, {})
    if not left:
        return []
    left["is_taken"] = True
    words, before = (list(map(wording_of, words_only(messages))) for messages in (given, left["new"]))
    is_repeat = left["work"] == open_work(session) != "" and (not words or words[-len(before) :] == before)
    if is_repeat and left["progress"] in (None, _progress(session)):
        call.again = left["work"], left["said"]
    if is_repeat or not left["counts"]:
        return list(left["earlier"])
    # Work that came from an answer is never dropped, so the session is about to tell of its unread outputs again.
    call.is_behind = left["work"] == work_of(session)
    return [*left["earlier"], *left["new"], *left["said"]]


def release(state: dict[str, Any], call: AgentCall) -> bool:
    """For a call that has been read to its end. False if a later one has taken it for left, and so will save it."""
    if call.kept is not None and call.kept.get("is_taken"):
        return False
    if (left := state.get(_KEY)) is not None and (left is call.kept or left.get("is_taken")):
        del state[_KEY]
    return True


def _progress(session: Session) -> list[Any]:
    """It differs if another process has gone on with the work, or if the store lacks some of it."""
    return [session.step, *(turn.executor_id for turn in session.turns if turn.is_finished)]
