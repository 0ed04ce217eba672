"""The notes of what steps work on, which are kept beside their records."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection
from typing import Any, NamedTuple

from twinflow._core.digests import digest_of
from twinflow._local.matching.subjects import Pair, Subject

NOTE = "\0subject"
"""After a step's key, it gives the key of the step's note."""


class Note(NamedTuple):
    task: Subject
    step: Subject
    is_certain: bool = False
    """Set once a guess at it has proved wrong, so that there is no other."""

    @property
    def pairs(self) -> Subject:
        return self.task | self.step


class Group:
    """The steps of one name that a lane runs itself, or those that its tasks run."""

    name = ""
    size = 0
    """How many notes the earlier attempts left."""
    has_moves = False
    """Whether some arguments have come again in another place, so that places say nothing."""

    def __init__(self, prefix: str, records: dict[str, Any]) -> None:
        self.prefix, self._records = prefix, records
        self.free: dict[str, Note] = {}
        """The earlier notes that no call has taken, oldest first."""
        self.reasons: dict[str, Pair] = {}
        """For some of those, a value that a call must have to be theirs."""
        self._by_subject: defaultdict[tuple[Subject | None, Subject | None], deque[str]] = defaultdict(deque)
        self._by_pair: defaultdict[Pair, list[str]] = defaultdict(list)
        self._guesses: dict[Subject, tuple[object, str, Note]] = {}
        self._unnoted: set[str] = set()
        self._numbers: defaultdict[str, int] = defaultdict(int)

    def load(self, key: str, note: Note) -> None:
        self.free[key], self.size = note, self.size + 1
        self.has_moves |= note.is_certain and not note.task
        for subjects in (note.task, note.step), (None, note.step), (note.task, None):
            self._by_subject[subjects].append(key)
        for pair in note.pairs:
            self._by_pair[pair].append(key)

    def first(self, task: Subject | None, step: Subject | None) -> str | None:
        """The oldest free note with those subjects, where None is any."""
        keys = self._by_subject.get((task, step))
        while keys and keys[0] not in self.free:
            keys.popleft()
        return keys[0] if keys else None

    def rarest(self, pairs: Subject) -> Collection[str]:
        """The notes that have one of these values which few others have."""
        lists = [self._by_pair[pair] for pair in pairs if self.is_rare(pair)]
        fewest = min(map(len, lists), default=0)
        return [key for keys in lists if len(keys) <= 2 * fewest for key in keys]

    def is_rare(self, pair: Pair) -> bool:
        return 0 < len(self._by_pair.get(pair, ())) < self.size

    def take(self, key: str) -> str:
        del self.free[key]
        return key

    def take_unnoted(self, key: str) -> bool:
        """A thread's result that came after its attempt may have been saved without its note."""
        is_free = key + NOTE not in self._records and key not in self._unnoted
        self._unnoted.add(key)
        return is_free

    def guess(self, key: str, call: Note, task: object) -> tuple[str, bool]:
        """Take a note with other arguments. If its step has no record, it is about to be this call's."""
        note, is_recorded = self.free.pop(key), key in self._records
        owner = note if is_recorded else Note(note.task, call.step)
        self._guesses[note.step] = task, key, owner
        return (key, False) if is_recorded else (self.add(key, owner), bool(note.task))

    def take_back_guess(self, step: Subject, task: object) -> str | None:
        """If another task has taken a note with these arguments, see that the next attempt does not."""
        guesser, key, owner = self._guesses.get(step, (task, "", None))
        return None if guesser is task or owner is None else self.add(key, owner._replace(is_certain=True))

    def add(self, key: str, note: Note) -> str:
        number = earlier[0] if type(earlier := self._records.get(key + NOTE)) is list else len(self._records)
        task, step = ([list(pair) for pair in sorted(subject)] for subject in note[:2])
        self._records[key + NOTE] = [number, task, step, note.is_certain]
        return key

    def next_place(self) -> str:
        return self._unused(f"{self.prefix}\0")

    def key_for(self, call: Note) -> str:
        return self._unused(f"{self.prefix}\0{digest_of([sorted(call.task), sorted(call.step)])[:16]} ")

    def _unused(self, stem: str) -> str:
        while True:
            self._numbers[stem] += 1
            if (key := f"{stem}{self._numbers[stem]}") + NOTE not in self._records and key not in self._records:
                return key


def groups_in(records: dict[str, Any]) -> dict[str, Group]:
    """By the prefix of their keys."""
    groups: dict[str, Group] = {}
    notes = [(note, key) for key, note in records.items() if key.endswith(NOTE) and type(note) is list]
    for (_, task, step, is_certain), noted in sorted(notes, key=lambda each: each[0][0]):
        prefix = (key := noted.removesuffix(NOTE)).rpartition("\0")[0]
        group = groups.get(prefix) or groups.setdefault(prefix, Group(prefix, records))
        group.load(key, Note(frozenset(map(tuple, task)), frozenset(map(tuple, step)), is_certain))
    return groups
