"""A user's manager belongs to one session, as an executor does. This copies it, and saves what the session changed."""

from collections.abc import Collection
from copy import copy
from typing import Any, Generic, TypeVar

from twinflow._agents.sealed import Sealed
from twinflow._agents.upstream import Message
from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import Image

M = TypeVar("M")


class Owned(Generic[M]):
    """One session's manager: a copy of the one given, unless that `is_new`.

    The objects in `shared`, and what is not data, such as an agent, are neither copied nor saved.
    """

    _twinflow_is_data = True

    def __init__(self, given: M, shared: Collection[object] = (), *, is_new: bool = False) -> None:
        self._shared = {id(value) for value in shared if type(value) not in IMMUTABLE}
        twin = copy(given)
        vars(twin).update(Image([vars(given)], self._shared).copy(vars(given), {id(given): twin}))
        self.manager = given if is_new else twin
        self._at_first = Sealed(vars(twin if is_new else given))
        self._fields = vars(self.manager)
        """Through this, the engine undoes what a failed turn did to the manager."""

    def changes(self) -> dict[str, Any]:
        """The fields that this session has changed, as far as they hold plain values and messages."""
        before = self._at_first.value
        return {
            name: value
            for name, value in self._fields.items()
            if id(value) not in self._shared and _is_plain(value) and (name not in before or before[name] != value)
        }

    def restore(self, changes: dict[str, Any]) -> None:
        self._fields.update(changes)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) in (list, tuple, set):
        return all(map(_is_plain, value))
    return type(value) in IMMUTABLE or type(value) is Message
