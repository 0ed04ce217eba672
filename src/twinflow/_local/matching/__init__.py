"""Finds which of an earlier attempt's steps a call is.

Each call is noted with its *subjects*: its own arguments, its task's, and the items of the loops that it is in. Timing
may change the order of calls, and a time or a random id may change their arguments, so neither alone will do. A call
gets the first of these that there is:

1. a note with the same arguments;
2. the only note of a name that holds the id of what the step works on;
3. the next note from the same place: the same task and items, or for a lane's own call, no loop;
4. the one note that differs only in values which this attempt has nowhere, since those were new in that attempt.

It is a new step if every note that is left has a value which something else in this attempt has. In any other case the
attempt fails, and runs nothing. So it does if the call that a note was for comes after another has taken it.
"""

import asyncio
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from twinflow._core.call import Call
from twinflow._core.errors import WorkflowException
from twinflow._local.matching.frames import callers
from twinflow._local.matching.loops import loop_items
from twinflow._local.matching.notes import Group, Note, groups_in
from twinflow._local.matching.search import Search
from twinflow._local.matching.siblings import Siblings
from twinflow._local.matching.subjects import Subjects, is_common

_MIXED_UP = (
    "The calls of the step {name!r} of {executor!r} came in another order than before, and one was given another's "
    "result. Try again, which will tell them apart."
)
_UNCLEAR = (
    "{executor!r} calls the step {name!r} in a loop or in tasks, and whatever told those calls apart in the earlier "
    "attempt has changed, so it is not known which have run. Get the items inside a step, so that each attempt has the "
    "same ones, or put an id that lasts in the step's name. Then send a new message, or end the session."
)


class Matcher:
    """That of one attempt at one message. Its notes are in `records`, and a replaced answer made the `inherited` ones.

    A workflow function knows its `own_tasks`, and keeps which steps are `finished` elsewhere. It is replayed in healthy
    runs too, so there a task's call with other lasting arguments is simply another call.
    """

    def __init__(
        self,
        call: Call,
        records: dict[str, Any],
        inherited: Container[str],
        finished: Container[str] | None = None,
        own_tasks: Callable[[], set[Any]] | None = None,
    ) -> None:
        self._executor_id, self._finished = call.turn.executor_id, records if finished is None else finished
        self._records, self._is_function = records, own_tasks is not None
        self._inherited = inherited
        self._subjects = Subjects(call.stage.open_codec)
        self._siblings = Siblings(call, self._subjects, own_tasks)
        self._groups = groups_in(records)
        self.refusal: WorkflowException | None = None
        """Set once the attempt must not go on."""

    def find(
        self,
        lane: str,
        is_in_order: bool,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> tuple[str, bool]:
        """The call's key, and whether its note must be saved before the step runs, for the key to outlast a crash."""
        task, frames = None if is_in_order else asyncio.current_task(), callers()
        prefix = f"{lane}\0{name}" if is_in_order else f"{lane}task\0{name}"
        group = self._groups.get(prefix) or self._groups.setdefault(prefix, Group(prefix, self._records))
        group.name = name
        items = loop_items(frames)
        call = Note(
            frozenset() if is_in_order else self._siblings.subject_of(task),
            self._subjects.of_loops(items),
            self._subjects.of_step(function, args, kwargs, task),
        )
        if (key := group.first(*call[:3])) is not None:
            return group.take(key), False
        caller = task or object()
        if len(call.step) > 1 and (key := group.first(None, None, call.step)) is not None:
            group.has_moves = True
            return group.take(key), False
        if len(call.step) > 1 and (key := group.take_back_guess(call.step, caller)) is not None:
            self._refuse(_MIXED_UP, group)
            return key, True
        is_unplaced = bool(call.items) and not call.telling_items and not all(is_common(d) for _, d in call.step)
        is_noted_first = not is_in_order or is_unplaced
        if len(group.ages) == len(group.free) == 1 and (only := next(iter(group.free))) not in self._inherited:
            values = (*args, *kwargs.values(), *(items or {}).values())
            if self._subjects.has_id_in(name, values, frames):
                return group.guess(only, None if only in self._finished else call, caller), False
        if group.free:
            self._siblings.look_around(frames)
            if (key := self._guess(group, call, task, caller)) is not None:
                return key, is_noted_first and key not in self._finished
        return ("", False) if self.refusal else (group.add(group.key_for(call), call), is_noted_first)

    def _guess(self, group: Group, call: Note, task: object, caller: object) -> str | None:
        search, is_by_value = (
            Search(group, self._siblings, call, task, self._inherited),
            self._is_function and task is not None,
        )
        if (key := search.likest) is None:
            return None
        note = group.free[key]
        if is_by_value:
            is_same = search.is_renewed(note)
        else:
            is_same = (search.is_renewed(note) or search.is_singled_out(note)) and not search.may_be_another_item(note)
        if not is_same:
            if not is_by_value and any(key in self._finished for key in search.possible()):
                self._refuse(_UNCLEAR, group)
            return None
        self._siblings.renewed.update(digest for _, digest in note.pairs - call.pairs)
        if task is not None and not search.shares_work:
            self._siblings.take_for(task, note.task)
            call = call._replace(task=note.task)
        return group.guess(key, None if key in self._finished else call, caller)

    def _refuse(self, text: str, group: Group) -> None:
        self.refusal = self.refusal or WorkflowException(text.format(name=group.name, executor=self._executor_id))
