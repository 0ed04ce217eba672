"""Copies of users' values, for state and for events. A value that cannot be copied is passed as it is."""

import copy
import pickle
from types import NoneType
from typing import Any

IMMUTABLE = frozenset({int, str, float, bool, bytes, NoneType, complex})


class Snapshot:
    """A value as it is now, to be read later or never.

    Pickling is several times quicker than `deepcopy`, and leaves half of the work to the reader.
    These bytes never leave the process.
    """

    __slots__ = ("_pickled", "_value")

    def __init__(self, value: Any) -> None:
        self._pickled: bytes | None = None
        self._value = value
        try:
            if hasattr(type(value), "__deepcopy__"):
                self._value = _deep_copy(value)
            else:
                self._pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except Exception:
            self._value = _deep_copy(value)

    def is_copy_of(self, value: Any) -> bool:
        return self._pickled is not None or self._value is not value

    def differs_from(self, value: Any) -> bool:
        """Whether the value is known to have changed since."""
        if self._pickled is None:
            return self._value is not value
        return Snapshot(value)._pickled != self._pickled

    def read(self) -> Any:
        if self._pickled is None:
            return self._value
        try:
            return pickle.loads(self._pickled)
        except Exception:
            return self._value


def duplicate(value: Any) -> Any:
    return value if type(value) in IMMUTABLE else Snapshot(value).read()


def _deep_copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception:
        return value
