"""The state that a session's executors share. Writes are recorded on a turn, and committed with its superstep."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from typing import Any

from twinflow._core.copying import duplicate
from twinflow._core.errors import StateConflictError, WorkflowCheckpointException
from twinflow._core.turn import DELETED, Turn, Writes

Place = tuple[str, str]
"""A scope and a key."""
Convert = Callable[[Any, str], Any]
"""Encodes or decodes a value, given its name for errors."""


class State(ABC):
    __slots__ = ("_scopes",)

    is_by_reference = True
    """Whether a reader gets the stored object itself."""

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

    def retract(self, turns: Collection[Turn]) -> None:
        """Take back what these turns, which did not finish, have let their siblings see."""

    def discard(self) -> None:
        """Forget the writes of a superstep that will never commit."""

    def dump_open(self, unfinished: Collection[Turn], encode: Convert, only: Turn | None = None) -> list[Any]:
        """What siblings have shared in this superstep, less what the unfinished ones would retract."""
        return []

    def load_open(self, data: list[Any], decode: Convert) -> None: ...

    def conflict(self, turns: Iterable[Turn]) -> Exception | None:
        """Why these turns cannot be committed together."""
        return None

    @abstractmethod
    def _visible_writes(self, turn: Turn) -> Writes | None: ...

    @abstractmethod
    def commit(self, turns: Iterable[Turn]) -> None: ...

    @abstractmethod
    def dump(self, encode: Convert) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, data: dict[str, Any], decode: Convert) -> None: ...


class FlatState(State):
    """One scope, named "". Values are copied in and out, siblings see a write at once, and the last writer wins.

    A turn that did not finish may have written a value that a sibling then built on, as with a counter. That write
    cannot be taken back, so it is *absorbed*: when the turn is played again, it reads what it read the first time,
    and its write is passed over.
    """

    __slots__ = ("_absorbed", "_encoded", "_history", "_live")

    is_by_reference = False

    def __init__(self) -> None:
        self._scopes = {}
        self._live: Writes = {}
        self._history: dict[Place, list[tuple[str, Any]]] = {}
        """For each key, who wrote it in this superstep, and the value that each write replaced."""
        self._absorbed: dict[tuple[str, Place], list[Any]] = {}
        self._encoded: dict[str, tuple[Any, Any]] = {}

    def read(self, turn: Turn, scope: str, key: str, default: Any = None) -> Any:
        if self._absorbed and (earlier := self._absorbed.get((turn.executor_id, (scope, key)))):
            return default if earlier[0] is DELETED else duplicate(earlier[0])
        return super().read(turn, scope, key, default)

    def write(self, turn: Turn, scope: str, key: str, value: Any) -> None:
        place = scope, key
        if self._absorbed and (earlier := self._absorbed.get((turn.executor_id, place))):
            del earlier[0]
            return
        before = self._live[place] if place in self._live else self._scopes.get(scope, {}).get(key, DELETED)
        self._history.setdefault(place, []).append((turn.executor_id, before))
        value = self._live[place] = value if value is DELETED else duplicate(value)
        super().write(turn, scope, key, value)

    def _visible_writes(self, turn: Turn) -> Writes:
        return self._live

    def _hand_out(self, value: Any) -> Any:
        return duplicate(value)

    def retract(self, turns: Collection[Turn]) -> None:
        ids = {turn.executor_id for turn in turns}
        self._absorbed = {key: earlier for key, earlier in self._absorbed.items() if key[0] not in ids}
        for place in self._history:
            self._live[place], self._history[place] = self._without(place, ids)
            for writer, before in self._history[place]:
                if writer in ids:
                    self._absorbed.setdefault((writer, place), []).append(before)

    def _without(self, place: Place, ids: Collection[str]) -> tuple[Any, list[tuple[str, Any]]]:
        """A key's value and history, less the last writes if these executors made them."""
        value, history = self._live[place], list(self._history[place])
        while history and history[-1][0] in ids:
            value = history.pop()[1]
        return value, history

    def discard(self) -> None:
        self._live, self._history, self._absorbed = {}, {}, {}

    def dump_open(self, unfinished: Collection[Turn], encode: Convert, only: Turn | None = None) -> list[Any]:
        def encoded(value: Any) -> list[Any]:
            return [] if value is DELETED else [encode(value, f"state[{place[1]!r}]")]

        ids, dumped = {turn.executor_id for turn in unfinished}, []
        for place in self._history if only is None else only.writes or ():
            value, history = self._without(place, ids)
            writes = [[writer, encoded(before) if writer in ids else []] for writer, before in history]
            dumped.append([place[1], encoded(value), writes])
        return dumped

    def load_open(self, data: list[Any], decode: Convert) -> None:
        def decoded(value: list[Any]) -> Any:
            return decode(value[0], f"state[{key!r}]") if value else DELETED

        for key, value, writes in data:
            self._live["", key] = decoded(value)
            self._history["", key] = [(writer, decoded(before)) for writer, before in writes]

    def commit(self, turns: Iterable[Turn]) -> None:
        for turn in turns:
            self._apply(turn.writes or {})
        # Turns that shared this view may have written in another order than they are listed in.
        self._apply(self._live)
        self.discard()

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

    def conflict(self, turns: Iterable[Turn]) -> Exception | None:
        writers: dict[Place, str] = {}
        for turn in turns:
            for place in turn.writes or ():
                if writers.setdefault(place, turn.executor_id) != turn.executor_id:
                    return StateConflictError(
                        f"Executors {writers[place]!r} and {turn.executor_id!r} both wrote the key {place[1]!r} of "
                        f"the scope {place[0].partition(':')[2]!r} in superstep {turn.step}. "
                        "Give each a key of its own."
                    )
        return None

    def commit(self, turns: Iterable[Turn]) -> None:
        for turn in turns:
            self._apply(turn.writes or {})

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
