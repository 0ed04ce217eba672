"""What a store knows about its checkpoints without reading them: their order, requests and answers."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple, Self

from ._answers import Claim
from ._checkpoint import WorkflowCheckpoint

SessionKey = tuple[str, str]
"""A workflow's name and a session's id. Two workflows may use one id for sessions that are unrelated."""

Selection = tuple[str | None, str | None]
"""A `SessionKey` in which None matches anything."""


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

    @classmethod
    def of(cls, checkpoint: WorkflowCheckpoint, parts: Iterable[str] = ()) -> Self:
        return cls(
            checkpoint.checkpoint_id,
            checkpoint.workflow_name,
            checkpoint.session_id,
            checkpoint.graph_signature_hash,
            checkpoint.timestamp,
            tuple(checkpoint.request_ids),
            tuple(checkpoint.answers),
            tuple(dict.fromkeys(parts)),
        )

    @property
    def key(self) -> SessionKey:
        return self.workflow, self.session


class Ledger:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries: dict[str, Entry] = {}
        self.answers: dict[SessionKey, dict[str, str]] = {}
        """Which checkpoint first showed each answer. This outlives that checkpoint, until its session has none."""
        self._selected: dict[Selection, dict[str, Entry]] = {(None, None): self.entries}
        self._asking: dict[str, dict[str, Entry]] = {}
        self.users_of_part: dict[str, dict[str, Entry]] = {}
        for entry in entries:
            self.add(entry)

    def ids(self, selection: Selection) -> list[str]:
        return list(self._selected.get(selection, ()))

    def latest(self, selection: Selection) -> str | None:
        return next(reversed(self._selected.get(selection, {})), None)

    def waiting(self, request_id: str, signature: str) -> list[str]:
        holders = self._asking.get(request_id, {}).values()
        return [entry.id for entry in holders if entry.signature == signature and self.latest(entry.key) == entry.id]

    def surplus(self, key: SessionKey, keep_last: int | None) -> list[str]:
        session = self._selected.get(key, {})
        return [] if keep_last is None else list(islice(session, max(0, len(session) - keep_last)))

    def check(self, claim: Claim) -> None:
        claim.check(self.answers.get(claim.key, {}).get, self.latest(claim.key))

    def add(self, entry: Entry) -> None:
        """A checkpoint that is saved again keeps its place in its session."""
        if (earlier := self.entries.get(entry.id)) is not None:
            if earlier.key == entry.key:
                self._unlist_contents(earlier)
            else:
                self.remove(entry.id)
        for selection in _selections(entry):
            self._selected.setdefault(selection, {})[entry.id] = entry
        self.entries[entry.id] = entry
        for request_id in entry.requests:
            self._asking.setdefault(request_id, {})[entry.id] = entry
        for name in entry.parts:
            self.users_of_part.setdefault(name, {})[entry.id] = entry
        for answer in entry.answers:
            self.answers.setdefault(entry.key, {}).setdefault(answer, entry.id)

    def remove(self, checkpoint_id: str) -> None:
        if (entry := self.entries.pop(checkpoint_id, None)) is not None:
            _unlist(self._selected, _selections(entry), entry.id)
            self._unlist_contents(entry)
            if entry.key not in self._selected:
                self.answers.pop(entry.key, None)

    def _unlist_contents(self, entry: Entry) -> None:
        _unlist(self._asking, entry.requests, entry.id)
        _unlist(self.users_of_part, entry.parts, entry.id)


def _selections(entry: Entry) -> tuple[Selection, ...]:
    return (entry.workflow, entry.session), (entry.workflow, None), (None, entry.session)


def _unlist(groups: dict[Any, dict[str, Entry]], keys: Iterable[object], checkpoint_id: str) -> None:
    for key in keys:
        del groups[key][checkpoint_id]
        if not groups[key]:
            del groups[key]
