"""Looks for the note of a call whose arguments no earlier call had."""

from collections.abc import Container, Iterator
from itertools import islice

from twinflow._local.matching.notes import Group, Note
from twinflow._local.matching.siblings import Siblings
from twinflow._local.matching.subjects import FUNCTION, IN_A_LOOP, STEP, Subject, is_common, looks_new


class Search:
    """That for one call. Its `task` is None if a lane makes it itself."""

    def __init__(self, group: Group, siblings: Siblings, call: Note, task: object, inherited: Container[str]) -> None:
        self._group, self._siblings, self._call, self._task = group, siblings, call, task
        self._pairs, self._inherited = call.pairs, inherited
        self.shares_work = (
            siblings.is_worker(task) or call.items == IN_A_LOOP or (group.has_moves and not call.telling_items)
        )
        """Whether its task and its loops say nothing of what it works on."""
        self._has_place = not self.shares_work and (task is None or siblings.is_unique(task) or not siblings.is_crowded)
        fitting = [key for key in dict.fromkeys(group.rarest(self._pairs)) if self._fits(key)] + self._next_in_place()
        self._fitting = fitting or list(islice(self.possible(), 2))
        self.likest = max(self._fitting, key=self._rank, default=None)

    def possible(self) -> Iterator[str]:
        """The notes that are not plainly those of other calls."""
        return filter(self._fits, self._group.free)

    def is_renewed(self, note: Note) -> bool:
        """Whether the call is in the note's place, has its items, or differs from it only in times and ids."""
        if self._is_in_place(note) or (note.telling_items and note.telling_items <= self._call.items):
            return True
        return bool(self._shared(note)) and all(map(looks_new, self._compared(note) - self._pairs))

    def may_be_another_item(self, note: Note) -> bool:
        """Where a loop does not show its item, a value that the note lacks may be the next item, and not a new id."""
        call, siblings = self._call, self._siblings
        if not self.shares_work and (call.telling_items or not call.items):
            return False
        is_unlike = all(is_common(digest) for _, digest in note.step & call.step)
        return any(
            siblings.is_entry(pair)
            or pair[0] in self._group.lasting
            or (is_unlike and (siblings.is_item(pair) or not looks_new(pair)))
            for pair in call.step - note.step
            if not is_common(pair[1])
        )

    def is_singled_out(self, note: Note) -> bool:
        """Whether the call has a value of the note's that no other call would have."""
        group, siblings, shared = self._group, self._siblings, self._shared(note)
        equals = (other for key in self._fitting if (other := group.free[key]) is not note and shared <= other.pairs)
        if any(self.shares_work or other[:2] != note[:2] for other in equals):
            return False
        return any(group.is_rare(pair) or siblings.is_only_holder(pair) for pair in shared)

    def _compared(self, note: Note) -> Subject:
        return note.step if self.shares_work else note.step | note.task

    def _shared(self, note: Note) -> Subject:
        """Nothing, if a loop's item has changed: two rows of a table may differ in their ids alone."""
        shared = self._compared(note) & self._pairs if note.telling_items <= self._call.items else ()
        return frozenset(pair for pair in shared if pair[0] not in (FUNCTION, STEP))

    def _is_in_place(self, note: Note) -> bool:
        return self._has_place and note[:2] == self._call[:2]

    def _next_in_place(self) -> list[str]:
        group, call = self._group, self._call
        key = group.first(call.task, call.items, None) if self._has_place else None
        if key is None or self._is_barred(key):
            return []
        # Where a place has one call, or a task or an item of its own, no value can show that call to be another.
        is_sure = call.telling_items or (not call.items and (self._task is not None or len(group.ages) == 1))
        return [key] if is_sure or self._fits(key) else []

    def _rank(self, key: str) -> tuple[bool, bool, int, int, int]:
        note, call = self._group.free[key], self._call
        shared = {pair for pair in note.pairs & self._pairs if not (self._has_place and is_common(pair[1]))}
        is_here = self._is_in_place(note) and bool(call.task or call.telling_items)
        is_like = all(map(looks_new, note.step - call.step))
        return is_here, is_like, len(shared & call.step), len(shared), -self._group.ages[key]

    def _fits(self, key: str) -> bool:
        note = self._group.free[key]
        return not (
            self._is_barred(key) or self._siblings.is_taken(note.task, self._call.task) or self._is_anothers(key)
        )

    def _is_barred(self, key: str) -> bool:
        """Another answer may well lead to other steps, so its notes allow only for new times and ids."""
        note, step = self._group.free[key], self._call.step
        return note.is_certain or (key in self._inherited and not all(map(looks_new, note.step - step)))

    def _is_anothers(self, key: str) -> bool:
        """Whether the note has a value that the call lacks, though this attempt has it. A worker's own name is none."""
        group, siblings, call = self._group, self._siblings, self._call
        if key in group.reasons and group.reasons[key] not in self._pairs:
            return True
        note = group.free[key]
        names = {digest for _, digest in note.task} if self.shares_work else ()
        for pair in note.pairs - self._pairs:
            if (siblings.is_item(pair) and pair[1] not in names) or (
                not self.shares_work and siblings.is_argument(pair)
            ):
                group.reasons[key] = pair
                return True
        # A small number is the item after all, if it is all that the step has to go by.
        numbers = {digest for _, digest in note.items - call.items} & {digest for _, digest in note.step - call.step}
        return any(map(is_common, numbers)) and all(is_common(digest) for _, digest in note.step & call.step)
