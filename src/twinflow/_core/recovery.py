"""What can be done with a session whose run failed or was cut short. Like the session, it runs no user code."""

from collections.abc import Container, Iterator

from twinflow._core.messages import Message, Request
from twinflow._core.session import Session, origin_of
from twinflow._core.turn import LEFT, left_in, recorded_names
from twinflow._core.unfinished import Owed


def set_back(session: Session) -> None:
    """Forget what the unfinished turns of the open superstep have done, so that they can start again."""
    unfinished = [turn for turn in session.turns if not turn.is_finished]
    session.state.retract(unfinished)
    for turn in unfinished:
        turn.forget_attempt()


def owed_by(session: Session, call: int | None = None) -> Iterator[Owed]:
    """The outputs and requests of finished turns that the caller may not have had. `call` picks a parent's message."""
    if (unfinished := session.unfinished) is not None:
        yield from (item for item in unfinished.owed if call in (None, item.call))
        for turn in session.turns if call in (None, unfinished.calls) else ():
            if turn.is_finished and turn.extras is not None:
                yield from turn.extras.owed


def forget_seen(session: Session, unseen: Container[int]) -> None:
    """`unseen` holds the ids of the events that the caller has not had."""
    extras = [turn.extras for turn in session.turns if turn.is_finished]
    for holder in session.unfinished, *extras:
        if holder is not None:
            holder.owed = [item for item in holder.owed if id(item.event) in unseen]


def is_blocked(session: Session, request: Request) -> bool:
    """Whether the request was made by work that went on to fail."""
    unfinished = session.unfinished
    return unfinished is not None and unfinished.setback is not None and request.step > session.last_input_step


def drop_work(session: Session) -> list[Request]:
    """Give up the work in progress. Returns the requests that go with it.

    What finished turns did to state and fields stays, since their side effects have happened.
    """
    unfinished, since = session.unfinished, session.last_input_step
    finished = [turn for turn in session.turns if turn.is_finished]
    requests = dict(session.open_requests())
    unseen = {item.request_id for item in owed_by(session)}
    dropped = [r for r in requests.values() if is_blocked(session, r) or (r.step > since and r.id in unseen)]
    for request in dropped:
        del requests[request.id]
    session.requests.clear()
    session.requests.update(requests)
    if session.state.conflict(finished) is None:
        session.state.commit(finished)
    session.state.discard()
    session.held, session.inboxes, session.turns, session.losses = [], {}, [], []
    for index, join in list(session.joins.items()):
        kept = {source: [m for m in sent if m.joined_in <= since] for source, sent in join.arrivals.items()}
        join.arrivals, join.feeds = {source: sent for source, sent in kept.items() if sent}, None
        if not join.arrivals:
            del session.joins[index]
    if unfinished is not None:
        unfinished.message = unfinished.setback = None
        unfinished.owed = [item for item in unfinished.owed if item.step <= since]
    return dropped


def has_effects(session: Session) -> bool:
    """Whether an unfinished turn has started a recorded step, which may have had its effect even if it raised."""
    unfinished = [turn for turn in session.turns if not turn.is_finished]
    children = (session.children[turn.executor_id] for turn in unfinished if turn.executor_id in session.children)
    return any(turn.steps is not None for turn in unfinished) or any(map(has_effects, children))


def steps_run_for(session: Session, request_id: str | None = None) -> set[str]:
    """The names of the steps that unfinished turns have started, or those of them that have that answer."""
    names: set[str] = set()
    for turn in (turn for turn in session.turns if not turn.is_finished):
        answers = {message.answers.id for message in turn.inbox if message.answers is not None}
        if request_id is None or request_id in answers or not answers:
            stale = f"{request_id}\0" if request_id in answers else ""
            names.update(recorded_names(key for key in (*left_in(turn), *(turn.steps or ())) if key.startswith(stale)))
            if turn.executor_id in session.children:
                names |= steps_run_for(session.children[turn.executor_id], request_id)
    return names


def can_reopen(session: Session, request_id: str) -> bool:
    """Whether it was the answer's own handler that failed, so that nothing else has acted on the answer."""
    unfinished = session.unfinished
    if unfinished is None or unfinished.setback is None or request_id not in unfinished.answers:
        return False
    return unfinished.setback.answer == request_id or bool(_relayed(session, request_id))


def reopen(session: Session, request_id: str) -> None:
    """Take back an answer that `can_reopen`, which makes its request pending again."""
    unfinished = session.unfinished
    assert unfinished is not None
    relayed = _relayed(session, request_id)
    request = unfinished.answers.pop(request_id).request
    assert request is not None
    session.requests[request_id] = request
    unfinished.setback = None
    for turn in list(session.turns):
        kept = [m for m in turn.inbox if m not in relayed and (m.answers is None or m.answers.id != request_id)]
        if len(kept) < len(turn.inbox):
            origin = origin_of(next(message for message in turn.inbox if message not in kept))
            stale, steps = "" if relayed else f"{request_id}\0", turn.steps or {}
            left = {key: each for key, each in (left_in(turn) | steps).items() if key.startswith(stale) and key != LEFT}
            if left:
                session.left_steps.setdefault(origin, {})[turn.executor_id] = left
            turn.inbox, turn.steps = kept, {key: each for key, each in steps.items() if not key.startswith(stale)}
            if not kept:
                session.turns.remove(turn)
    if not session.turns:
        session.state.discard()
    child = session.children.get(request.executor_id)
    if child is not None and child.unfinished is not None and can_reopen(child, request_id):
        reopen(child, request_id)
        child.unfinished.calls -= 1


def _relayed(session: Session, request_id: str) -> list[Message]:
    """What a port has passed on for the answer, if no handler has finished with it. A port has no handler itself."""
    assert session.unfinished is not None
    answers = session.unfinished.answers
    receipt = answers[request_id]
    port = "" if receipt.request is None else receipt.request.executor_id
    together = [r for r in answers.values() if r.step == receipt.step and r.request and r.request.executor_id == port]
    if session.graph.nodes[port].port is None or session.step != receipt.step + 2 or len(together) > 1:
        return []
    if any(edge.kind == "fan_in" for edge in session.graph.outgoing[port]):
        return []
    takers = [turn for turn in session.turns if any(message.source == port for message in turn.inbox)]
    if any(turn.is_finished or turn.executor_id in session.children for turn in takers):
        return []
    return [message for turn in takers for message in turn.inbox if message.source == port]
