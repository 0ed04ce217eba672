"""The notes of what steps work on, which are kept beside their records."""

from __future__ import annotations

from collections import defaultdict, deque
from typing import Any, NamedTuple

from twinflow._core.digests import digest_of
from twinflow._core.turn import NOTE
from twinflow._local.matching.subjects import FUNCTION, STEP, Pair, Subject, is_common, looks_new

_LASTING = "\0lasting"


class Note(NamedTuple):
    task: Subject
    """The arguments of the task that made the call. A lane's own calls have none."""
    items: Subject
    """Those of the loops that it was in."""
    step: Subject
    is_certain: bool = False
    """Set once a guess at it has proved wrong, so that there is no other."""

    @property
    def pairs(self) -> Subject:
        return self.task | self.items | self.step

    @property
    def telling_items(self) -> Subject:
        """A small number is as often a place in a list as an item of it."""
        return frozenset(pair for pair in self.items if not is_common(pair[1]))


class Group:
    """The steps of one name that a lane runs itself, or those that its tasks run."""

    name = ""
    has_moves = False
    """Whether some arguments have come again in another place, so that places say nothing."""

    def __init__(self, prefix: str, records: dict[str, Any]) -> None:
        self.prefix, self._records = prefix, records
        self.free: dict[str, Note] = {}
        """The earlier notes that no call has taken, oldest first."""
        self.ages: dict[str, int] = {}
        """The order of all the notes that earlier attempts left."""
        self.reasons: dict[str, Pair] = {}
        """For some notes, a value that a call must have to be theirs."""
        self.lasting: set[str] = set(records.get(prefix + _LASTING, ()))
        """The arguments that have had the same time or id again, which therefore is not new in each attempt."""
        self._by_subject: defaultdict[tuple[Subject | None, ...], deque[str]] = defaultdict(deque)
        self._by_pair: defaultdict[Pair, list[str]] = defaultdict(list)
        self._guesses: dict[Subject, tuple[object, str, Note]] = {}
        self._numbers: defaultdict[str, int] = defaultdict(int)

    def load(self, key: str, note: Note) -> None:
        self.free[key], self.ages[key] = note, len(self.ages)
        self.has_moves |= note.is_certain and not note.task
        for subjects in note[:3], (None, None, note.step), (note.task, note.items, None):
            self._by_subject[subjects].append(key)
        for pair in note.pairs:
            self._by_pair[pair].append(key)

    def first(self, *subjects: Subject | None) -> str | None:
        """The oldest free note with that task, items and step, where None is any."""
        keys = self._by_subject.get(subjects)
        while keys and keys[0] not in self.free:
            keys.popleft()
        return keys[0] if keys else None

    def rarest(self, pairs: Subject) -> list[str]:
        """The free notes that have one of these values which few others have."""
        lists = [self._by_pair[pair] for pair in pairs if self.is_rare(pair)]
        fewest = min(map(len, lists), default=0)
        return [key for keys in lists if len(keys) <= 2 * fewest for key in keys if key in self.free]

    def is_rare(self, pair: Pair) -> bool:
        return pair[0] not in (FUNCTION, STEP) and 0 < len(self._by_pair.get(pair, ())) < len(self.ages)

    def take(self, key: str) -> str:
        """For a call with the note's arguments."""
        if found := {pair[0] for pair in self.free.pop(key).step if looks_new(pair)} - self.lasting:
            self.lasting |= found
            self._records[self.prefix + _LASTING] = sorted(self.lasting)
        return key

    def guess(self, key: str, new: Note | None, guesser: object) -> str:
        """Take a note with other arguments. If its step has not run, it is about to be the `new` call's."""
        note = self.free.pop(key)
        self._guesses[note.step] = guesser, key, new or note
        return key if new is None else self.add(key, new)

    def take_back_guess(self, step: Subject, caller: object) -> str | None:
        """If another call has taken a note with these arguments, see that the next attempt does not."""
        guesser, key, owner = self._guesses.get(step, (caller, "", None))
        return None if guesser is caller or owner is None else self.add(key, owner._replace(is_certain=True))

    def add(self, key: str, note: Note) -> str:
        number = earlier[0] if type(earlier := self._records.get(key + NOTE)) is list else len(self._records)
        subjects = ([list(pair) for pair in sorted(subject)] for subject in note[:3])
        self._records[key + NOTE] = [number, *subjects, note.is_certain]
        return key

    def key_for(self, call: Note) -> str:
        """It leaves out the arguments, so that a step whose note a crash has lost gets the same key again."""
        place = digest_of(sorted(call.task | call.items))[:16] + " " if call.task or call.items else ""
        stem = f"{self.prefix}\0{place}"
        while True:
            self._numbers[stem] += 1
            if (key := f"{stem}{self._numbers[stem]}") + NOTE not in self._records and key not in self._records:
                return key


def groups_in(records: dict[str, Any]) -> dict[str, Group]:
    """By the prefix of their keys."""
    groups: dict[str, Group] = {}
    notes = [(note, key) for key, note in records.items() if key.endswith(NOTE) and type(note) is list]
    for (_, *subjects, is_certain), noted in sorted(notes, key=lambda each: each[0][0]):
        prefix = (key := noted.removesuffix(NOTE)).rpartition("\0")[0]
        group = groups.get(prefix) or groups.setdefault(prefix, Group(prefix, records))
        task, items, step = (frozenset(map(tuple, subject)) for subject in subjects)
        group.load(key, Note(task, items, step, is_certain))
    return groups
