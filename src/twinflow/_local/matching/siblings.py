"""What a handler's tasks work on in this attempt, which shows that a noted value was not new in its own."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from functools import cached_property, partial
from types import CoroutineType, FunctionType, MethodType
from typing import Any

from twinflow._core.call import Call
from twinflow._core.data import Kind, attributes_of, kind_of, package_of
from twinflow._local.matching.frames import bound_to, frame_of, is_worker, locals_of, variables_of
from twinflow._local.matching.subjects import FUNCTION, Pair, Subject, Subjects, is_common


class Siblings:
    is_crowded = False
    """Whether two tasks of one function were under way together, so that the order of their calls is chance."""

    def __init__(self, call: Call, subjects: Subjects) -> None:
        self._call, self._subjects = call, subjects
        self._tasks: dict[Any, Subject] = {}
        self._workers: set[Any] = set()
        self._looked_at: set[Any] = set()
        self._taken_for: dict[Any, Subject] = {}
        self._taken: set[Subject] = set()
        self._holders: Counter[Pair | Subject | str] = Counter()
        """How many tasks have each subject, each pair, and each digest in any variable."""
        self._in_hand: set[str] = set()
        self._digested: dict[int, Any] = {}

    def subject_of(self, task: Any) -> Subject:
        if task not in self._tasks:
            subject = self._tasks[task] = self._subjects.of_task(frame := frame_of(task))
            self._holders.update([subject, *subject, *(digest for _, digest in subject if not is_common(digest))])
            self._workers.update([task] * is_worker(frame))
        return self._taken_for.get(task, self._tasks[task])

    def take_for(self, task: Any, earlier: Subject) -> None:
        """From now on the task is that one of an earlier attempt, and no other task is."""
        self._taken_for[task] = earlier
        self._taken.add(earlier)

    def is_taken(self, earlier: Subject, own: Subject) -> bool:
        return earlier != own and earlier in self._taken

    def is_worker(self, task: Any) -> bool:
        return task in self._workers

    def is_unique(self, task: Any) -> bool:
        return len(self._tasks[task]) > 1 and self._holders[self._tasks[task]] == 1

    def is_only_holder(self, pair: Pair) -> bool:
        return pair[0] != FUNCTION and self._holders[pair] == 1

    def is_argument(self, pair: Pair) -> bool:
        return pair[0] == FUNCTION or pair in self._holders or pair[1] in self._holders

    def is_item(self, pair: Pair) -> bool:
        """Whether the value is in the message, or a worker has had it in hand."""
        return pair[1] in self._in_hand or pair[1] in self._in_message

    @cached_property
    def _in_message(self) -> set[str]:
        values = [part.value for part in self._call.message.parts or [self._call.message]]
        return {digest for digest in self._subjects.within(values) if not is_common(digest)}

    def look_around(self) -> None:
        """Asyncio keeps no tree of tasks, so the handler's are known by its context, or else by their function."""
        current = asyncio.current_task()
        if current not in self._looked_at:
            tasks, code = asyncio.all_tasks(), getattr(frame_of(current), "f_code", None)
            for task in tasks - self._looked_at:
                calls, frame = _calls_held_by(task.get_coro()), frame_of(task)
                if self._call in calls or (not calls and frame is not None and frame.f_code is code):
                    self.subject_of(task)
            self._looked_at |= tasks
            functions = [frame.f_code for task in tasks & self._tasks.keys() if (frame := frame_of(task))]
            self.is_crowded |= len(set(functions)) < len(functions)
        self._workers = {task for task in self._workers if not task.done()}
        for task in self._workers - {current}:
            for value in locals_of(frame_of(task)):
                if id(value) not in self._digested:
                    self._digested[id(value)] = value
                    self._in_hand |= self._subjects.within(value)


def _calls_held_by(holder: Any, depth: int = 4) -> list[Call]:
    """Those of the contexts that a coroutine has, itself or through a function or an object that it was given."""
    cls: type = type(holder)
    if package_of(cls) == "twinflow" and hasattr(holder, "_call"):
        return [holder._call]
    held: Iterable[Any] = ()
    if isinstance(holder, CoroutineType):
        held = (value for variables in variables_of(holder.cr_frame) for value in variables.values())
    elif isinstance(holder, FunctionType | MethodType | partial):
        held = bound_to(holder).values()
    elif kind_of(cls) in (Kind.PLAIN, Kind.RECORD) and not hasattr(cls, "_twinflow_slots"):
        held = attributes_of(holder).values()
    return [call for value in (held if depth else ()) for call in _calls_held_by(value, depth - 1)]
