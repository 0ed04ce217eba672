"""The state that a session's executors share. Writes are recorded on a turn, and committed with its superstep."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from twinflow._core.copying import duplicate
from twinflow._core.errors import StateConflictError, WorkflowCheckpointException
from twinflow._core.turn import DELETED, Turn, Writes

Convert = Callable[[Any, str], Any]
"""Encodes or decodes a value, given its name for errors."""


class State(ABC):
    __slots__ = ("_scopes",)

    def __init__(self) -> None:
        self._scopes: dict[str, dict[str, Any]] = {}

    def read(self, turn: Turn, scope: str, key: str, default: Any = None) -> Any:
        writes = self._visible_writes(turn)
        if writes and (scope, key) in writes:
            value = writes[scope, key]
        else:
            value = self._scopes[scope].get(key, DELETED) if scope in self._scopes else DELETED
        return default if value is DELETED else self._hand_out(value)

    def keys(self, turn: Turn, scope: str) -> list[str]:
        written = {key: value for (s, key), value in (self._visible_writes(turn) or {}).items() if s == scope}
        return [key for key, value in (self._scopes.get(scope, {}) | written).items() if value is not DELETED]

    def write(self, turn: Turn, scope: str, key: str, value: Any) -> None:
        """Set a key, or remove it if the value is DELETED."""
        if turn.writes is None:
            turn.writes = {}
        turn.writes[scope, key] = value

    def _apply(self, writes: Writes) -> None:
        for (scope, key), value in writes.items():
            if value is DELETED:
                self._scopes.get(scope, {}).pop(key, None)
            else:
                self._scopes.setdefault(scope, {})[key] = value

    def _hand_out(self, value: Any) -> Any:
        return value

    def discard(self) -> None:
        """Forget the writes of a superstep that did not commit."""

    @abstractmethod
    def _visible_writes(self, turn: Turn) -> Writes | None: ...

    @abstractmethod
    def commit(self, turns: Iterable[Turn]) -> None: ...

    @abstractmethod
    def dump(self, encode: Convert) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, data: dict[str, Any], decode: Convert) -> None: ...


class FlatState(State):
    """One scope, named "". Values are copied in and out, siblings see a write at once, and the last writer wins."""

    __slots__ = ("_encoded", "_live")

    def __init__(self) -> None:
        self._scopes = {}
        self._live: Writes = {}
        self._encoded: dict[str, tuple[Any, Any]] = {}

    def write(self, turn: Turn, scope: str, key: str, value: Any) -> None:
        value = self._live[scope, key] = value if value is DELETED else duplicate(value)
        super().write(turn, scope, key, value)

    def _visible_writes(self, turn: Turn) -> Writes:
        return self._live

    def _hand_out(self, value: Any) -> Any:
        return duplicate(value)

    def discard(self) -> None:
        self._live.clear()

    def commit(self, turns: Iterable[Turn]) -> None:
        for turn in turns:
            self._apply(turn.writes or {})
        # Turns that shared this view may have written in another order than they are listed in.
        self._apply(self._live)
        self._live.clear()

    def dump(self, encode: Convert) -> dict[str, Any]:
        # No user code holds a stored value, so one that is still the same object needs no second encoding.
        known, current = self._encoded, {}
        for key, value in self._scopes.get("", {}).items():
            if not isinstance(key, str):
                raise WorkflowCheckpointException(f"Cannot save the state key {key!r}: keys must be strings.")
            is_known = key in known and known[key][0] is value
            current[key] = known[key] if is_known else (value, encode(value, f"state[{key!r}]"))
        self._encoded = current
        return {key: encoded for key, (_, encoded) in current.items()}

    def load(self, data: dict[str, Any], decode: Convert) -> None:
        self._scopes = {"": {key: decode(encoded, f"state[{key!r}]") for key, encoded in data.items()}}


class ScopedState(State):
    """Many scopes. A writer sees its own write at once and others at the next superstep; two writers conflict."""

    __slots__ = ()

    def _visible_writes(self, turn: Turn) -> Writes | None:
        return turn.writes

    def commit(self, turns: Iterable[Turn]) -> None:
        writers: dict[tuple[str, str], str] = {}
        writes: Writes = {}
        for turn in turns:
            for place, value in (turn.writes or {}).items():
                if writers.setdefault(place, turn.executor_id) != turn.executor_id:
                    raise StateConflictError(
                        f"Executors {writers[place]!r} and {turn.executor_id!r} both wrote the key {place[1]!r} of "
                        f"the scope {place[0].partition(':')[2]!r} in superstep {turn.step}. "
                        "Give each a key of its own."
                    )
                writes[place] = value
        self._apply(writes)

    def dump(self, encode: Convert) -> dict[str, Any]:
        return {
            scope: {key: encode(value, f"state[{key!r}]") for key, value in keys.items()}
            for scope, keys in self._scopes.items()
        }

    def load(self, data: dict[str, Any], decode: Convert) -> None:
        self._scopes = {
            scope: {key: decode(value, f"state[{key!r}]") for key, value in keys.items()}
            for scope, keys in data.items()
        }
