"""Finds the handler for a message: the one whose type is the most specific."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar
from weakref import WeakSet

from twinflow._core.annotations import Matcher, is_compatible, members, runtime_class, value_check

HandlerT = TypeVar("HandlerT")

_TABLES: "WeakSet[Dispatch[Any]]" = WeakSet()


class Dispatch(Generic[HandlerT]):
    """The handlers of one executor class. `mentions` holds the other types that the class declares."""

    def __init__(self, handlers: Iterable[tuple[Any, HandlerT]], mentions: Iterable[Any] = ()) -> None:
        self._entries = [(member, handler) for annotation, handler in handlers for member in members(annotation)]
        self.accepted = tuple(dict.fromkeys(member for member, _ in self._entries))
        self.declared = (*self.accepted, *mentions)
        self._by_class: dict[type, HandlerT] = {}
        self._by_value: dict[type, list[tuple[Matcher | None, HandlerT]]] = {}
        _TABLES.add(self)

    def find(self, value: object) -> HandlerT | None:
        cls = type(value)
        handler = self._by_class.get(cls)
        if handler is not None:
            return handler
        candidates = self._by_value.get(cls)
        if candidates is None:
            candidates = self._by_value[cls] = self._rank(value)
            if candidates and candidates[0][0] is None:
                self._by_class[cls] = candidates[0][1]
        for check, handler in candidates:
            if check is None or check(value):
                return handler
        return None

    def _rank(self, value: object) -> list[tuple[Matcher | None, HandlerT]]:
        ancestors = type(value).__mro__
        fitting = [entry for entry in self._entries if isinstance(value, runtime_class(entry[0]))]

        def generality(entry: tuple[Any, HandlerT]) -> tuple[int, int, bool]:
            member, cls = entry[0], runtime_class(entry[0])
            narrower = sum(is_compatible(other, member) for other, _ in fitting)
            distance = ancestors.index(cls) if cls in ancestors else len(ancestors)
            return narrower, distance, value_check(member) is None

        return [(value_check(member), handler) for member, handler in sorted(fitting, key=generality)]


def declared_in_process() -> Iterator[Any]:
    """Every type that an executor class in use declares."""
    for table in list(_TABLES):
        yield from table.declared
