"""What a handler's tasks work on in this attempt, which shows that a noted value was not new in its own."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from types import CoroutineType, FrameType, FunctionType, MethodType
from typing import Any

from twinflow._core.call import Call
from twinflow._core.data import Kind, attributes_of, contents_of, kind_of, package_of
from twinflow._local.matching.frames import awaiting, bound_to, frame_of, is_worker, locals_of, variables_of
from twinflow._local.matching.subjects import FUNCTION, Pair, Subject, Subjects, is_common


class Siblings:
    is_crowded = False
    """Whether two tasks of one function were under way together, so that the order of their calls is chance."""

    def __init__(self, call: Call, subjects: Subjects, own_tasks: Callable[[], set[Any]] | None) -> None:
        self._call, self._subjects, self._own_tasks = call, subjects, own_tasks
        self._tasks: dict[Any, Subject] = {}
        self._workers: set[Any] = set()
        self._looked_at: set[Any] = set()
        self._taken_for: dict[Any, Subject] = {}
        self._taken: set[Subject] = set()
        self._holders: Counter[Pair | Subject | str] = Counter()
        """How many tasks have each subject, each pair, and each digest in any variable."""
        self._in_hand: set[str] = set()
        self._entries: set[str] = set()
        self._digested: dict[int, Any] = {}
        self.renewed: set[str] = set()
        """The digests of values that are known to be new in each attempt. A step's result may still repeat one."""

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
        return self._holders[self._tasks[task]] == 1

    def is_only_holder(self, pair: Pair) -> bool:
        """Whether just one task has the value, or just one item of a list in the message."""
        return self._holders[pair] == 1 or self._listed[pair[1]] == 1

    def is_argument(self, pair: Pair) -> bool:
        return pair[0] == FUNCTION or pair in self._holders or pair[1] in self._holders

    def is_item(self, pair: Pair) -> bool:
        """Whether the value is in the message, or the handler has had it in a variable."""
        return pair[1] not in self.renewed and (pair[1] in self._in_hand or pair[1] in self._in_message)

    def is_entry(self, pair: Pair) -> bool:
        """Whether the value is in a list that the handler has had in a variable, such as the rows of a query."""
        return pair[1] in self._entries

    @cached_property
    def _messages(self) -> list[Any]:
        return [part.value for part in self._call.message.parts or [self._call.message]]

    @cached_property
    def _in_message(self) -> set[str]:
        return self._subjects.within(self._messages)

    @cached_property
    def _listed(self) -> Counter[str]:
        records = [each for each in self._messages if kind_of(type(each)) in (Kind.RECORD, Kind.TUPLE)]  # type: ignore[arg-type]
        parts = [part for items, fields in map(contents_of, records) for part in (*items, *fields.values())]
        lists = [each for each in (*self._messages, *parts) if isinstance(each, list | tuple | set)]
        return Counter(digest for each in lists for item in each for digest in self._subjects.within(item))

    def look_around(self, frames: list[FrameType]) -> None:
        """`frames` are the current task's."""
        current, new = asyncio.current_task(), []
        if current not in self._looked_at:
            tasks = asyncio.all_tasks() if self._own_tasks is None else self._own_tasks()
            new = [task for task in tasks - self._looked_at if self._own_tasks or self._is_sibling(task, current)]
            for task in new:
                self.subject_of(task)
            self._looked_at |= {*tasks, current}
            functions = [frame.f_code for task in tasks & self._tasks.keys() if (frame := frame_of(task))]
            self.is_crowded |= len(set(functions)) < len(functions)
        self._workers = {task for task in self._workers if not task.done()}
        for task in {current, *self._workers, *new}:
            for frame in frames if task is current else awaiting(task):
                for value in locals_of(frame, is_worker=task in self._workers):
                    if id(value) not in self._digested:
                        self._digested[id(value)] = value
                        self._in_hand |= self._subjects.within(value)
                        for entry in value if isinstance(value, list | tuple | set) else ():
                            self._entries |= self._subjects.within(entry)

    def _is_sibling(self, task: asyncio.Task[Any], current: object) -> bool:
        """Asyncio keeps no tree of tasks, so the handler's are known by its context, or else by their function."""
        if calls := _calls_held_by(task.get_coro()):
            return self._call in calls
        frame, own = frame_of(task), frame_of(current)
        return current in self._tasks and frame is not None and own is not None and frame.f_code is own.f_code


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
