"""A turn's view of the committed state. A value is decoded only if the turn reads it."""

from typing import Any

from twinflow._core.rules import Rules
from twinflow._core.state import FlatState, ScopedState, State
from twinflow._core.turn import Turn
from twinflow._core.wire import Json
from twinflow.temporal._payloads import ValueCodec


class StateView(State):
    def __init__(self, data: Json, codec: ValueCodec) -> None:
        super().__init__()
        self.load(data, lambda stored, *_: stored)
        self._codec = codec
        self._opened: dict[tuple[str, str], Any] = {}

    def read(self, turn: Turn, scope: str, key: str, default: Any = None) -> Any:
        values = self._scopes.get(scope, {})
        if key in values and (scope, key) not in self._opened:
            stored = values[key]
            values[key] = self._codec.decode(stored, f"state[{key!r}]")
            self._opened[scope, key] = stored
        return super().read(turn, scope, key, default)

    def write(self, turn: Turn, scope: str, key: str, value: Any) -> None:
        if not isinstance(key, str):
            raise TypeError(f"On Temporal a state key must be a string, and {turn.executor_id!r} used {key!r}.")
        super().write(turn, scope, key, value)

    def keys_read(self) -> list[str | None]:
        """What the turn has read that a sibling's write would have changed locally. None stands for the keys' list."""
        return []

    def write_changes_in_place(self, turn: Turn) -> None:
        """Add to the turn's writes what it changed without saying so."""


class _FlatView(StateView, FlatState):
    def __init__(self, data: Json, codec: ValueCodec) -> None:
        super().__init__(data, codec)
        self._read: dict[str | None, None] = {}

    def read(self, turn: Turn, scope: str, key: str, default: Any = None) -> Any:
        if isinstance(key, str) and (scope, key) not in (turn.writes or ()):
            self._read[key] = None
        return super().read(turn, scope, key, default)

    def keys(self, turn: Turn, scope: str) -> list[str]:
        self._read[None] = None
        return super().keys(turn, scope)

    def keys_read(self) -> list[str | None]:
        return list(self._read)


class _ScopedView(StateView, ScopedState):
    def write_changes_in_place(self, turn: Turn) -> None:
        # Scoped state hands out the stored object itself, so locally such a change lasts.
        for (scope, key), stored in self._opened.items():
            value = self._scopes[scope][key]
            is_written = (scope, key) in (turn.writes or ())
            if not is_written and self._codec.encode(value, f"state[{key!r}]") != self._codec.blobs.decode(stored):
                self.write(turn, scope, key, value)


def view_of(rules: Rules, data: Json, codec: ValueCodec) -> StateView:
    return (_FlatView if rules.state is FlatState else _ScopedView)(data, codec)
