"""What a store knows without reading its checkpoints: their order, and each session's record, journal and answers."""

import heapq
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple, Self

from twinflow._core.shape import is_generated, lasting_name

from ._checkpoint import WorkflowCheckpoint
from ._leases import SessionKey, SessionRecord, SessionStatus

Selection = tuple[str | None, str | None]
"""A `SessionKey` in which None matches anything."""

MAX_HOLDERS = 10
_PRUNED_AT_ONCE = 2000


class Entry(NamedTuple):
    id: str
    workflow: str
    session: str
    signature: str
    timestamp: str
    requests: Sequence[str]
    answers: Sequence[str]
    parts: Sequence[str] = ()
    """The files of large values that it refers to."""
    status: SessionStatus | None = None
    due_at: float | None = None

    @classmethod
    def of(cls, checkpoint: WorkflowCheckpoint, parts: Iterable[str] = ()) -> Self:
        update = checkpoint.update
        status, requests, due_at = (
            _read_status(checkpoint.session) if update is None else (update.status, update.request_ids, update.due_at)
        )
        return cls(
            checkpoint.checkpoint_id,
            checkpoint.workflow_name,
            checkpoint.session_id,
            checkpoint.graph_signature_hash,
            checkpoint.timestamp,
            requests,
            tuple(checkpoint.answers),
            tuple(dict.fromkeys(parts)),
            status,
            due_at,
        )

    @property
    def key(self) -> SessionKey:
        return lasting_name(self.workflow, self.signature), self.session

    def to_record(self) -> SessionRecord:
        """The record of a session whose latest checkpoint this is."""
        try:
            time = datetime.fromisoformat(self.timestamp).astimezone(UTC)
        except (ValueError, OverflowError):
            time = datetime.now(UTC)
        status = self.status or ("waiting" if self.requests else "completed")
        return SessionRecord(*self.key, status, time, self.id, tuple(self.requests), None, self.due_at)


def _read_status(session: Mapping[str, Any]) -> tuple[SessionStatus, tuple[str, ...], float | None]:
    requests = session.get("requests", {})
    due_at = min((request["deadline"] for request in requests.values() if request.get("deadline")), default=None)
    if session.get("held") or session.get("inboxes") or session.get("turns"):
        return "interrupted", (*requests, *(session.get("unfinished") or {}).get("answers", ())), due_at
    is_stalled = session.get("joins") or session.get("nested_stalls")
    return "waiting" if requests else "stalled" if is_stalled else "completed", tuple(requests), due_at


def request_id_of(answer: str) -> str:
    """The id in an entry of a checkpoint's `answers`."""
    return answer.partition(":")[2]


class Ledger:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: dict[str, Entry] = {}
        self.records: dict[SessionKey, SessionRecord] = {}
        self.journals: dict[SessionKey, list[str]] = {}
        self.answers: dict[SessionKey, dict[str, str]] = {}
        """Which checkpoint first showed each answer. This outlives that checkpoint, until its session has none."""
        self.users_of_part: dict[str, dict[str, Any]] = {}
        self._selected: dict[Selection, dict[str, Entry]] = {(None, None): self.entries}
        self._by_request: dict[tuple[str | None, str], dict[SessionKey, Any]] = {}
        self._by_answered: dict[tuple[str, str], dict[SessionKey, Any]] = {}
        self._by_status: dict[SessionStatus, dict[SessionKey, Any]] = {}
        for entry in entries:
            self.add(entry)

    def ids(self, selection: Selection) -> list[str]:
        return list(self._selected.get(selection, ()))

    def latest(self, selection: Selection) -> str | None:
        return next(reversed(self._selected.get(selection, {})), None)

    def keys_for(self, workflow: str, session: str) -> set[SessionKey]:
        """The key of a session, given the name that its checkpoints were saved under."""
        if not is_generated(workflow):
            return {(workflow, session)}
        return {entry.key for entry in self._selected.get((workflow, session), {}).values()}

    def holders(self, request_id: str, workflow_name: str | None) -> list[SessionRecord]:
        keys = self._by_request.get((workflow_name, request_id), ())
        return [self.records[key] for key in islice(keys, MAX_HOLDERS)]

    def find_answers(self, request_id: str, workflow_name: str, session_id: str | None) -> list[str]:
        holders = self._by_answered.get((workflow_name, request_id), {})
        key = next(iter(holders), ("", "")) if session_id is None else (workflow_name, session_id)
        return [answer for answer in self.answers[key] if request_id_of(answer) == request_id] if key in holders else []

    def page(
        self, workflow_name: str | None, statuses: Collection[SessionStatus], after: SessionKey | None, limit: int
    ) -> list[SessionRecord]:
        keys = (key for status in statuses for key in self._by_status.get(status, ()))
        wanted = (key for key in keys if workflow_name in (None, key[0]) and (after is None or key > after))
        return [self.records[key] for key in heapq.nsmallest(limit, wanted)]

    def overdue(self, workflow_name: str, now: float) -> list[str]:
        waiting = (self.records[key] for key in self._by_status.get("waiting", ()) if key[0] == workflow_name)
        return [record.id for record in waiting if record.due_at is not None and record.due_at <= now]

    def completed_before(self, time: float, workflow_name: str | None, after: SessionKey | None) -> list[SessionKey]:
        keys = (key for key in self._by_status.get("completed", ()) if workflow_name in (None, key[0]))
        old = (key for key in keys if self.records[key].updated_at.timestamp() < time)
        return heapq.nsmallest(_PRUNED_AT_ONCE, (key for key in old if after is None or key > after))

    def surplus(self, key: SessionKey, keep_last: int | None) -> list[str]:
        session = self._selected.get(key, {})
        return [] if keep_last is None else list(islice(session, max(0, len(session) - keep_last)))

    def add(self, entry: Entry) -> None:
        """A checkpoint that is saved again keeps its place in its session."""
        key, selections = entry.key, _selections(entry)
        if (earlier := self.entries.get(entry.id)) is not None:
            if _selections(earlier) == selections:
                _unlist(self.users_of_part, earlier.parts, entry.id)
            else:
                self.remove(entry.id)
        _list(self._selected, selections, entry.id, entry)
        _list(self.users_of_part, entry.parts, entry.id)
        self.entries[entry.id] = entry
        if entry.answers:
            self.add_answers(key, dict.fromkeys(entry.answers, entry.id))
        if earlier is None or self.latest(key) == entry.id:
            self._set_record(key, entry.to_record())

    def add_answers(self, key: SessionKey, answers: Mapping[str, str]) -> None:
        for answer, checkpoint_id in answers.items():
            self.answers.setdefault(key, {}).setdefault(answer, checkpoint_id)
            _list(self._by_answered, [(key[0], request_id_of(answer))], key)

    def remove(self, checkpoint_id: str) -> None:
        if (entry := self.entries.pop(checkpoint_id, None)) is None:
            return
        key = entry.key
        _unlist(self._selected, _selections(entry), entry.id)
        _unlist(self.users_of_part, entry.parts, entry.id)
        if (latest := self.latest(key)) is None:
            answered = {(key[0], request_id_of(answer)) for answer in self.answers.pop(key, ())}
            _unlist(self._by_answered, answered, key)
        if key in self.records and self.records[key].checkpoint_id == entry.id:
            self.journals.pop(key, None)
            self._set_record(key, None if latest is None else self.entries[latest].to_record())

    def forget(self, key: SessionKey) -> None:
        """For a session that has no checkpoints left."""
        self.journals.pop(key, None)
        self._set_record(key, None)

    def put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        self._set_record(record.key, record)
        journal = self.journals.setdefault(record.key, [])
        journal[start:] = entries
        if not journal:
            del self.journals[record.key]

    def _set_record(self, key: SessionKey, record: SessionRecord | None) -> None:
        earlier = self.records.pop(key, None)
        if earlier and record and (earlier.status, earlier.request_ids) == (record.status, record.request_ids):
            self.records[key] = record
            return
        if earlier is not None:
            _unlist(self._by_request, _request_keys(earlier), key)
            _unlist(self._by_status, [earlier.status], key)
        if record is not None:
            self.records[key] = record
            _list(self._by_request, _request_keys(record), key)
            _list(self._by_status, [record.status], key)


def _selections(entry: Entry) -> set[Selection]:
    name, session = entry.key
    return {(None, session), (name, session), (name, None), (entry.workflow, session), (entry.workflow, None)}


def _request_keys(record: SessionRecord) -> set[tuple[str | None, str]]:
    return {(name, request_id) for request_id in record.request_ids for name in (record.workflow_name, None)}


def _list(groups: dict[Any, dict[Any, Any]], keys: Iterable[object], member: object, value: object = None) -> None:
    for key in keys:
        groups.setdefault(key, {})[member] = value


def _unlist(groups: dict[Any, dict[Any, Any]], keys: Iterable[object], member: object) -> None:
    for key in keys:
        del groups[key][member]
        if not groups[key]:
            del groups[key]
