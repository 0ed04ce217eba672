"""An executor's own fields, which belong to a session although its turns run on any worker's instance."""

import dataclasses
from collections.abc import Iterable
from enum import Enum
from functools import lru_cache
from typing import Any

import attrs

from twinflow._core.copying import IMMUTABLE, duplicate
from twinflow._core.wire import Json
from twinflow.checkpoints import CheckpointEncodingError, Codec
from twinflow.temporal._errors import PayloadError

_ABSENT: Any = object()


class Fields:
    """An instance's fields as they were when it was made.

    A field that can be encoded is data. Any other, such as a client or a lock, is a resource of this worker.
    """

    def __init__(self, executor: object, declared: tuple[Any, ...]) -> None:
        self._executor = executor
        self._made = self.current()
        self._codec = _codec_for(declared, frozenset(filter(_is_record, map(type, self._made.values()))))
        self._data = {name: data for name, value in self._made.items() if (data := self._try(value)) is not _ABSENT}
        self._copies = {name: duplicate(self._made[name]) for name in self._data}

    def current(self) -> dict[str, Any]:
        state: Any = object.__getstate__(self._executor)
        in_dict, in_slots = state if isinstance(state, tuple) else (state, None)
        return {**(in_dict or {}), **(in_slots or {})}

    def changes(self, executor_id: str, resources: dict[str, Any]) -> Json:
        """What differs by now. `resources` are the fields as the executor's own set-up left them."""
        current, changed = self.current(), {}
        for name in self._suspects(current):
            value = current[name]
            try:
                data = self._codec.encode(value, f"its field {name}")
            except CheckpointEncodingError as error:
                if resources.get(name, _ABSENT) is value and self._made.get(name, _ABSENT) is not value:
                    continue
                raise PayloadError(
                    f"Executor {executor_id!r} changed a field, which must go with the session to its next turn. "
                    f"{error} If the field is a resource, such as a client, set it in __init__, or give the executor "
                    "checkpoint hooks that say what to save."
                ) from error.__cause__
            if not _is_same(data, self._data.get(name, _ABSENT)):
                changed[name] = data
        return {"changed": changed, "removed": [name for name in self._made if name not in current]}

    def apply(self, changes: Json) -> None:
        for name, data in changes["changed"].items():
            object.__setattr__(self._executor, name, self._codec.decode(data, f"the field {name}"))
        self._remove(self.current().keys() & set(changes["removed"]))

    def reset(self) -> None:
        current = self.current()
        self._remove(current.keys() - self._made.keys())
        for name in {*self._suspects(current), *(self._made.keys() - current.keys())} & self._made.keys():
            if name not in self._data:
                object.__setattr__(self._executor, name, self._made[name])
            elif current.get(name) is not self._made[name] or not _is_same(self._try(current[name]), self._data[name]):
                self._made[name] = duplicate(self._copies[name])
                object.__setattr__(self._executor, name, self._made[name])

    def _suspects(self, current: dict[str, Any]) -> list[str]:
        """The fields that were assigned, or could have been changed in place."""
        return [
            name
            for name, value in current.items()
            if self._made.get(name, _ABSENT) is not value or (name in self._data and type(value) not in IMMUTABLE)
        ]

    def _try(self, value: Any) -> Any:
        try:
            return self._codec.encode(value)
        except CheckpointEncodingError:
            return _ABSENT

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            object.__delattr__(self._executor, name)


def _is_same(data: Any, other: Any) -> bool:
    # Equality alone takes True for 1, and overlooks the order of a dict.
    return bool(data == other) and repr(data) == repr(other)


def _is_record(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or attrs.has(cls) or issubclass(cls, Enum) or hasattr(cls, "model_fields")


@lru_cache(maxsize=256)
def _codec_for(declared: tuple[Any, ...], records: frozenset[type]) -> Codec:
    return Codec([*declared, *records])
