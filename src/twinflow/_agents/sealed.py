"""A value that never changes again, so that the engine need not copy it or encode it twice.

A long conversation is otherwise walked for every turn and every checkpoint, by every agent that holds it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


class Sealed(Generic[T]):
    """A checkpoint stores the value alone, so whoever reads one back calls `sealed` or `unsealed` on it."""

    __slots__ = ("_encoded", "value")

    def __init__(self, value: T) -> None:
        self.value = value
        self._encoded: Any = None
        """For a list, it may cover only the first items."""

    def extended(self: Sealed[list[Item]], items: Iterable[Item]) -> Sealed[list[Item]]:
        """A longer list, of which only the new items are yet to be encoded."""
        longer = Sealed([*self.value, *items])
        longer._encoded = self._encoded
        return longer

    def __deepcopy__(self, memo: dict[int, Any]) -> Sealed[T]:
        return self

    def _twinflow_encoded(self, encode: Callable[[Any], Any]) -> Any:
        if self._encoded is None:
            self._encoded = encode(self.value)
        elif isinstance(self.value, list) and len(self._encoded) < len(self.value):
            self._encoded = self._encoded + encode(self.value[len(self._encoded) :])
        return self._encoded


def sealed(value: Sealed[T] | T) -> Sealed[T]:
    return value if isinstance(value, Sealed) else Sealed(value)


def unsealed(value: Sealed[T] | T) -> T:
    return value.value if isinstance(value, Sealed) else value
