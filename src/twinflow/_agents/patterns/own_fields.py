"""A user's manager belongs to one session, as an executor does. This saves what the session has changed in it."""

from collections.abc import Container
from typing import Any, Generic, TypeVar

from twinflow._agents.sealed import Sealed
from twinflow._agents.upstream import Message
from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import Image

M = TypeVar("M")


class Owned(Generic[M]):
    """One session's manager. The objects whose ids are in `shared`, and what is not data, are not saved."""

    _twinflow_is_data = True

    def __init__(self, manager: M, shared: Container[int] = ()) -> None:
        self.manager, self._shared = manager, shared
        self._at_first = Sealed(Image([vars(manager)], shared).copy(vars(manager), {id(manager): manager}))
        self._fields = vars(self.manager)
        """Through this, the engine undoes what a failed turn did to the manager."""

    def changes(self) -> dict[str, Any]:
        """The fields that this session has changed, as far as they hold plain values and messages."""
        before, shared = self._at_first.value, self._shared
        own = {name: v for name, v in self._fields.items() if type(v) in IMMUTABLE or id(v) not in shared}
        return {name: v for name, v in own.items() if _is_plain(v) and (name not in before or before[name] != v)}

    def restore(self, changes: dict[str, Any]) -> None:
        self._fields.update(changes)


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if type(value) in (list, tuple, set):
        return all(map(_is_plain, value))
    return type(value) in IMMUTABLE or type(value) is Message
