"""Finds which recorded step a call is, when a task that the handler has started makes it.

Such calls come in an order that depends on timing, so each is noted with what it and its task work on. A later attempt
gives a call the first note that is free and has, in this order of preference:

1. the same task and the same arguments;
2. the same arguments, since workers that share a queue get other items each time;
3. the same task, since arguments may hold a time or a random id;
4. no difference but in values that this attempt has nowhere, since a task's arguments may hold those too.

The last two are guesses. If the call that a note is for comes after all, the attempt fails, and the next one knows.
"""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from twinflow._core.call import Call
from twinflow._core.data import package_of
from twinflow._core.digests import digest_of
from twinflow._core.errors import WorkflowException
from twinflow._local.subjects import Subject, Subjects, frame_of, is_worker, variables_of

NOTE = "\0subject"
"""After a step's key, it gives the key of the step's note."""


class _Note(NamedTuple):
    number: int
    task: Subject
    step: Subject
    is_certain: bool = False
    """Set once a guess at it has proved wrong."""


class TaskSteps:
    """Those of one attempt at one message. A *group* is the steps of one name, in the handler or in one outer step."""

    def __init__(self, call: Call, records: dict[str, Any]) -> None:
        self._call, self._records = call, records
        self._subjects = Subjects(call.stage.open_codec)
        self.mix_up: WorkflowException | None = None
        """Set if a call was given another's record."""
        self._free: dict[str, _Note] = {}
        self._index: defaultdict[tuple[str, Subject | None, Subject | None], deque[str]] = defaultdict(deque)
        notes = {key.removesuffix(NOTE): note for key, note in records.items() if key.endswith(NOTE)}
        for key, note in sorted((each for each in notes.items() if type(each[1]) is list), key=lambda each: each[1][0]):
            task, step = (frozenset((label, digest) for label, digest in subject) for subject in note[1:3])
            self._free[key], group = _Note(note[0], task, step, note[3]), key.rsplit("\0", 2)[0]
            for entry in (group, task, step), (group, None, step), (group, task, None), (group, None, None):
                self._index[entry].append(key)
        self._equal_calls: Counter[str] = Counter()
        self._tasks: dict[Any, Subject | None] = {}
        """What each task works on, or None if it is not this handler's."""
        self._adopted: dict[Any, Subject] = {}
        """The earlier task that one has been taken for."""
        self._seen: set[str] = set()
        self._has_seen_message = False
        self._matched: set[str] = set()
        self._moved: set[str] = set()
        """The groups in which the same arguments have come again, and those in which they came from another task."""
        self._guesses: dict[tuple[str, Subject], tuple[Any, str, _Note]] = {}

    def key_for(
        self, base: str, name: str, function: Callable[..., Any], args: Iterable[Any], kwargs: Mapping[str, Any]
    ) -> tuple[str, str | None]:
        """The call's key, and that of a note which must be saved before the step runs."""
        current, group = asyncio.current_task(), f"{base}task\0{name}"
        task = self._adopted.get(current) or self._tasks.get(current) or self._take_in(current)
        step = self._subjects.of_step(function, args, kwargs)
        call = _Note(len(self._records), task, step)
        if (key := self._first_free(group, task, step)) is None and step:
            if (key := self._first_free(group, None, step)) is not None:
                self._moved.add(group)
            elif (guess := self._guesses.get((group, step))) is not None and guess[0] is not current:
                return self._give_up(name, *guess[1:])
        if key is not None:
            self._matched.add(group)
            del self._free[key]
            return key, None
        if (key := self._guess(group, call)) is None:
            return self._noted(self._new_key(group, call), call)
        note = self._free.pop(key)
        is_recorded = key in self._records
        self._adopted[current] = note.task
        self._guesses[group, note.step] = current, key, note if is_recorded else call
        return key, None

    def _first_free(self, group: str, task: Subject | None, step: Subject | None) -> str | None:
        keys = self._index.get((group, task, step), deque())
        while keys and keys[0] not in self._free:
            keys.popleft()
        return keys[0] if keys else None

    def _guess(self, group: str, call: _Note) -> str | None:
        if self._first_free(group, None, None) is None:
            return None
        others = self._other_tasks()
        shares_work = group in self._moved or call.task in others or is_worker(frame_of(asyncio.current_task()))
        if shares_work and group in self._matched:
            return None
        key = None if shares_work else self._first_free(group, call.task, None)
        if key is not None and not self._free[key].is_certain:
            return key
        if not self._has_seen_message:
            message, self._has_seen_message = self._call.message, True
            self._seen |= self._subjects.within([part.value for part in message.parts or [message]])
        taken, own = set(self._adopted.values()) - {call.task}, call.task | call.step
        likeness = {}
        for key in self._index[group, None, None]:
            if (note := self._free.get(key)) is not None and not note.is_certain and note.task not in taken:
                lost = (note.task - call.task) | (note.step - call.step)
                if not any(label == "function" or digest in self._seen for label, digest in lost):
                    likeness[key] = len(own & (note.task | note.step))
        return max(likeness, key=likeness.__getitem__, default=None)

    def _other_tasks(self) -> list[Subject | None]:
        """What the handler's other tasks work on. Asyncio keeps no tree of tasks, so they are known by its context."""
        current, tasks = asyncio.current_task(), asyncio.all_tasks()
        code = getattr(frame_of(current), "f_code", None)
        for task in tasks - self._tasks.keys():
            calls = _calls_held_by(frame := frame_of(task))
            self._tasks[task] = None
            if self._call in calls or (not calls and frame is not None and frame.f_code is code):
                self._take_in(task)
        return [self._tasks[task] for task in tasks if task is not current]

    def _take_in(self, task: Any) -> Subject:
        subject = self._tasks[task] = self._subjects.of_task(frame_of(task))
        self._seen.update(digest for _, digest in subject)
        return subject

    def _new_key(self, group: str, call: _Note) -> str:
        stem = f"{group}\0{digest_of([sorted(call.task), sorted(call.step)])[:16]}"
        while True:
            self._equal_calls[stem] += 1
            if (key := f"{stem}\0{self._equal_calls[stem]}") + NOTE not in self._records:
                return key

    def _noted(self, key: str, note: _Note) -> tuple[str, str]:
        subjects = [[list(pair) for pair in sorted(subject)] for subject in (note.task, note.step)]
        self._records[key + NOTE] = [note.number, *subjects, note.is_certain]
        return key, key + NOTE

    def _give_up(self, name: str, key: str, owner: _Note) -> tuple[str, str]:
        self.mix_up = self.mix_up or WorkflowException(
            f"Tasks of {self._call.turn.executor_id!r} called the step {name!r} in another order than before, and one "
            "was given another's result. Try again, which will tell them apart. Passing each task what it works on, "
            "or giving each step a name of its own, prevents this."
        )
        return self._noted(key, owner._replace(is_certain=True))


def _calls_held_by(frame: Any, depth: int = 3) -> list[Call]:
    """Those of the contexts that a coroutine has, itself or through one that it was given."""
    calls = []
    for variables in variables_of(frame) if depth else ():
        for value in variables.values():
            if hasattr(type(value), "cr_frame"):
                calls += _calls_held_by(value.cr_frame, depth - 1)
            elif package_of(type(value)) == "twinflow" and hasattr(value, "_call"):
                calls.append(value._call)
    return calls
