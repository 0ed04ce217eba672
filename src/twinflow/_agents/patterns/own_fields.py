"""A user's manager belongs to one session, as an executor does. This saves what the session has changed in it."""

from functools import cache
from typing import Any, Generic, TypeVar

from twinflow._agents import is_agent
from twinflow._core.errors import WorkflowCheckpointException
from twinflow._core.fields import Fields
from twinflow._core.images import Image
from twinflow._core.patterns import Pattern
from twinflow._core.wire import Codec

M = TypeVar("M")


class Owned(Generic[M]):
    """One session's manager. `pattern` says which objects are not its own, and are not saved."""

    _twinflow_is_data = True

    def __init__(self, manager: M, pattern: Pattern | None = None) -> None:
        self.manager, self._pattern = manager, pattern or Pattern(manager)
        self._values = vars(manager)
        """Through this, the engine undoes what a failed turn did to the manager."""
        self._track()

    def _track(self) -> None:
        self._fields = Fields(self.manager, self._pattern)
        self._fields.track()

    def changes(self, hook: str) -> dict[str, Any]:
        """The fields that this session has changed. `hook` names the manager's method for saving any others.

        Raises:
            WorkflowCheckpointException: One of them would be lost, and the manager has no such method of its own.
        """
        saved: dict[str, Any] = self._fields.dump(_codec())
        for name, reason in self._fields.unsaved.items():
            # A client that is made on first use will be made again.
            is_client = id(value := self._values[name]) in Image([value]).others and not is_agent(value)
            if not is_client and getattr(self.manager, hook).__module__.startswith("twinflow."):
                raise WorkflowCheckpointException(f"The manager's field {name!r} needs saving in its {hook}. {reason}")
        return saved

    def restore(self, changes: dict[str, Any]) -> None:
        # A list that the constructor found elsewhere may be other sessions' too, so it must not be filled anew.
        for name in self._values.keys() & changes.get("in_place", ()):
            value = self._values[name]
            self._values[name] = Image([value], self._fields).copy(value, {})
        self._track()
        self._fields.load(changes, _codec())


@cache
def _codec() -> Codec:
    from twinflow.checkpoints import OpenCodec

    return OpenCodec()
