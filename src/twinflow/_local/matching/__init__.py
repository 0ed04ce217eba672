"""Finds which of an earlier attempt's steps a call is.

Each call is noted with its *subject*: what it and its task work on. Timing may change the order of calls, and a time or
a random id may change their subjects, so neither alone will do. A call gets the first of these that there is:

1. a note with the same arguments;
2. in the handler itself, the note in the same place; in a task, that task's next note;
3. the one note that differs only in values which this attempt has nowhere, since those were new in that attempt.

It is a new step if every note that is left has a value which something else in this attempt has. In any other case the
attempt fails, and runs nothing. So it does if the call that a note was for comes after another has taken it.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from twinflow._core.call import Call
from twinflow._core.errors import WorkflowException
from twinflow._local.matching.notes import Group, Note, groups_in
from twinflow._local.matching.siblings import Siblings
from twinflow._local.matching.subjects import Pair, Subject, Subjects, looks_new

_MIXED_UP = (
    "The calls of the step {name!r} of {executor!r} came in another order than before, and one was given another's "
    "result. Try again, which will tell them apart."
)
_UNCLEAR = (
    "Several tasks of {executor!r} call the step {name!r}, and whatever told those calls apart in the earlier attempt "
    "has changed, so it is not known which have run. Pass each task or step an id that lasts, or make what changes "
    "inside a step. Then send a new message, or end the session."
)


class Matcher:
    """That of one attempt at one message."""

    def __init__(self, call: Call, records: dict[str, Any]) -> None:
        self._executor_id, self._records = call.turn.executor_id, records
        self._subjects = Subjects(call.stage.open_codec)
        self._siblings = Siblings(call, self._subjects)
        self._groups = groups_in(records)
        self._places: Counter[str] = Counter()
        self.refusal: WorkflowException | None = None
        """Set once the attempt must not go on."""

    def key_in_order(
        self, lane: str, name: str, function: Callable[..., Any], args: Iterable[Any], kwargs: Mapping[str, Any]
    ) -> tuple[str, bool]:
        """The call's key, and whether its note must be saved before the step runs."""
        group = self._group(f"{lane}\0{name}", name)
        call = Note(frozenset(), self._subjects.of_step(function, args, kwargs))
        self._places[group.prefix] += 1
        own = f"{group.prefix}\0{self._places[group.prefix]}"
        note = group.free.get(own)
        if note is None and own in self._records and group.take_unnoted(own):
            return own, False
        if note is not None and note.step == call.step:
            return group.take(own), False
        if (found := self._same_arguments(group, call, object())) is not None:
            return found
        if note is None or group.has_moves or (group.size > 1 and self._reason_against(note, call, shares_work=False)):
            return group.add(group.next_place(), call), False
        return group.guess(own, call, None)

    def key_in_task(
        self, lane: str, name: str, function: Callable[..., Any], args: Iterable[Any], kwargs: Mapping[str, Any]
    ) -> tuple[str, bool]:
        """Likewise. A new note is saved first, so that the step has the same key after a crash."""
        group, task = self._group(f"{lane}task\0{name}", name), asyncio.current_task()
        call = Note(self._siblings.subject_of(task), self._subjects.of_step(function, args, kwargs, task))
        if (key := group.first(call.task, call.step)) is not None:
            return group.take(key), False
        if (found := self._same_arguments(group, call, task)) is not None:
            return found
        shares_work = group.has_moves or self._siblings.is_worker(task)
        is_known = not shares_work and self._siblings.is_unique(task)
        key = group.first(call.task, None) if is_known else None
        if (key is None or group.free[key].is_certain) and group.free:
            key = self._likest(group, call, shares_work=shares_work)
        if key is None:
            return ("", False) if self.refusal else (group.add(group.key_for(call), call), True)
        if not shares_work:
            self._siblings.take_for(task, group.free[key].task)
        return group.guess(key, call, task)

    def _group(self, prefix: str, name: str) -> Group:
        group = self._groups.get(prefix) or self._groups.setdefault(prefix, Group(prefix, self._records))
        group.name = name
        return group

    def _same_arguments(self, group: Group, call: Note, task: object) -> tuple[str, bool] | None:
        if call.step and (key := group.first(None, call.step)) is not None:
            group.has_moves = True
            return group.take(key), False
        if call.step and (key := group.take_back_guess(call.step, task)) is not None:
            self._refuse(_MIXED_UP, group)
            return key, True
        return None

    def _likest(self, group: Group, call: Note, *, shares_work: bool) -> str | None:
        siblings, own = self._siblings, call.pairs
        siblings.look_around()
        fitting: dict[str, Subject] = {}
        for keys in group.rarest(own), group.free:
            for key in keys if not fitting else ():
                note = group.free.get(key)
                if note is None or note.is_certain or (key in group.reasons and group.reasons[key] not in own):
                    continue
                if (reason := self._reason_against(note, call, shares_work=shares_work)) is not None:
                    group.reasons[key] = reason
                elif not siblings.is_taken(note.task, call.task):
                    fitting[key] = note.pairs & own
        if not fitting:
            return None
        best = max(fitting, key=lambda key: (len(fitting[key] & call.step), len(fitting[key])))
        note = group.free[best]
        lost = note.step - call.step if shares_work else note.pairs - own
        if not siblings.is_crowded or all(map(looks_new, lost)):
            return best
        shared = fitting[best] & call.step if shares_work else fitting[best]
        equals = (key for key in fitting if key != best and shared <= fitting[key])
        has_equal = any(shares_work or group.free[key].task != note.task for key in equals)
        if not has_equal and any(group.is_rare(pair) or siblings.is_only_holder(pair) for pair in shared):
            return best
        self._refuse(_UNCLEAR, group)
        return None

    def _reason_against(self, note: Note, call: Note, *, shares_work: bool) -> Pair | None:
        """A value of the note's that the call lacks, though this attempt has it. A worker's own name is none."""
        siblings = self._siblings
        lost = note.pairs - call.pairs
        return next(
            (pair for pair in lost if siblings.is_item(pair) or (not shares_work and siblings.is_argument(pair))), None
        )

    def _refuse(self, text: str, group: Group) -> None:
        self.refusal = self.refusal or WorkflowException(text.format(name=group.name, executor=self._executor_id))
