"""Reads a session back from what its store holds: a checkpoint, and the journal of what has happened since."""

import orjson

from twinflow._core.recovery import set_back
from twinflow._core.refitting import NoPlace, RefittingWire
from twinflow._core.session import Session
from twinflow._core.session_wire import SessionWire
from twinflow._core.shape import describe_change, renamed
from twinflow._core.unfinished import Setback, Unfinished
from twinflow._core.wire import Json
from twinflow._local.admission import receipt_for
from twinflow._local.engine import Engine
from twinflow._local.ids import new_hex_id
from twinflow.checkpoints import ChangedGraphError, DamagedCheckpointError, StoredSession, WorkflowCheckpoint

AT_REST = ("waiting", "stalled", "completed")
"""The statuses in which a session's last caller has had its result."""


def serial_of(checkpoint: WorkflowCheckpoint | None) -> str | None:
    """What the journal entries that follow a checkpoint call it. A store may give it another id, or copy it."""
    return None if checkpoint is None else checkpoint.session.get("serial", checkpoint.checkpoint_id)


def read_latest(engine: Engine, session_id: str, stored: StoredSession) -> Session:
    """Raises `ChangedGraphError` or `DamagedCheckpointError`."""
    checkpoint, record = stored.checkpoint, stored.record
    try:
        journal: list[Json] = [orjson.loads(entry) for entry in stored.journal]
        entries = [entry for entry in journal if serial_of(checkpoint) in entry.get("after", ())]
        whole = [place for place, entry in enumerate(entries) if "session" in entry and not entry["path"]]
        if whole:
            first, *entries = entries[whole[-1] :]
            signature = _signature_of(engine, first, first["signature"])
            session = _load(engine, _as_ours(engine, first, signature)["session"], signature, f"Session {session_id!r}")
        elif checkpoint is None or "ended" in checkpoint.session:
            return Session(engine.graph, session_id)
        else:
            session = _load_checkpoint(engine, checkpoint)
            signature = _signature_of(engine, checkpoint.session, checkpoint.graph_signature_hash)
            if session.unfinished is not None:
                earlier = [_as_ours(engine, e, signature) for e in journal[: checkpoint.session.get("owed_entries", 0)]]
                session.unfinished.owed[:0] = engine.wire.load_owed([i for e in earlier for i in e.get("owed", ())])
        for entry in entries:
            session = _wire_for(engine, {}, signature, "").apply(session, _as_ours(engine, entry, signature))
    except NoPlace as lack:
        raise _no_place(f"Session {session_id!r}", lack) from None
    except _MALFORMED as error:
        raise _damaged(f"The journal of session {session_id!r}", error) from error
    _set_back(session)
    # Format 1.0 does not say whether its queued messages were left on purpose.
    if record is not None and record.status in AT_REST and not (checkpoint and checkpoint.version == "1.0"):
        session.unfinished = None
    elif session.unfinished is None:
        session.unfinished = _work_in(engine, session)
    if record is not None and record.status == "failed" and session.unfinished and not session.unfinished.setback:
        session.unfinished.setback = Setback(record.error or "")
    return session


def read_earlier(engine: Engine, checkpoint: WorkflowCheckpoint) -> Session:
    """The session as it was at that checkpoint. Whatever it had output by then, it does not owe."""
    session = _load_checkpoint(engine, checkpoint)
    session.unfinished = _work_in(engine, session)
    return session


_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, StopIteration)


def _load_checkpoint(engine: Engine, checkpoint: WorkflowCheckpoint) -> Session:
    if "ended" in checkpoint.session:
        return Session(engine.graph, checkpoint.session_id)
    subject = f"Checkpoint {checkpoint.checkpoint_id!r}"
    signature = _signature_of(engine, checkpoint.session, checkpoint.graph_signature_hash)
    return _load(engine, _as_ours(engine, checkpoint.session, signature), signature, subject)


def _signature_of(engine: Engine, data: Json, signature: str) -> str:
    """This graph's own if it is the one that saved the data. An id that both know was fixed, and keeps its place."""
    if signature != engine.graph.stored_signature:
        return signature
    ours = engine.identity.get("random_ids", [])
    is_moved = any(old != new and old in ours for old, new in zip(data.get("random_ids", ()), ours, strict=False))
    return "" if is_moved else engine.graph.signature


def _as_ours(engine: Engine, data: Json, signature: str) -> Json:
    """With this process's random ids. In a graph that has changed, nothing tells which is which."""
    if "random_ids" not in data or signature != engine.graph.signature:
        return data
    pairs = zip(data["random_ids"], engine.identity.get("random_ids", ()), strict=False)
    return renamed(data, {old: new for old, new in pairs if old != new})


def _load(engine: Engine, data: Json, signature: str, subject: str) -> Session:
    try:
        return _wire_for(engine, data, signature, subject).load_session(data)
    except NoPlace as lack:
        raise _no_place(subject, lack) from None
    except _MALFORMED as error:
        raise _damaged(subject, error) from error


def _wire_for(engine: Engine, data: Json, signature: str, subject: str) -> SessionWire:
    if signature == engine.graph.signature:
        return engine.wire
    if engine.graph.allows_changes:
        return RefittingWire(engine.graph, engine.codec, engine.open_codec)
    change = "its executors, edges or conditions have changed"
    if "graph" in data:
        change = describe_change(data["graph"], engine.outline)
    raise ChangedGraphError(
        f"{subject} was saved by a different graph: {change}. Resume it with the workflow as it was built then, or "
        "build this one with allow_changed_graph=True."
    )


def _no_place(subject: str, lack: NoPlace) -> ChangedGraphError:
    return ChangedGraphError(f"{subject} was saved by a different graph, and does not fit this one: {lack}.")


def _damaged(subject: str, error: Exception) -> DamagedCheckpointError:
    return DamagedCheckpointError(
        f"{subject} does not hold a session as a run saves it ({error!r}). Resume one that a run saved."
    )


def _set_back(session: Session) -> None:
    set_back(session)
    for child in session.children.values():
        _set_back(child)


def _work_in(engine: Engine, session: Session) -> Unfinished | None:
    """What can be told from the queued messages alone."""
    if not session.has_work:
        return None
    unfinished = Unfinished(new_hex_id())
    for message in (message for queue in session.queues() for message in queue):
        if message.answers is not None:
            receipt = receipt_for(engine, [] if message.withdraws else [message.value], is_saved=True)
            receipt.request, receipt.step = message.answers, session.last_input_step
            unfinished.answers[message.answers.id] = receipt
    return unfinished
