"""The instance that a builder was given, as the pattern of each session's own executor.

The first session works on the instance itself, so that a program can run once and then read its fields. Later ones
get a copy of it as it was before that, with whatever the caller has set on it since.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from typing import Any

from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import (
    APPLICATION_PACKAGES,
    Image,
    Kind,
    attributes_of,
    contents_of,
    kind_of,
    package_of,
    set_attributes,
)
from twinflow._core.relinking import relinked

_PATTERN = "_twinflow_pattern"
_ABSENT: Any = object()
_NOT_ADOPTED = (
    "The field %r of a %s was changed in place, perhaps by work that its first session left running, so later "
    "sessions do not get the change. To give them one, assign the field, or pass the object to the constructor."
)
_GIVEN_DEPTH, _GIVEN_WIDTH = 3, 1000
"""How far into a constructor's arguments the parts are looked for, which a field may hold without owning them."""


class Presence:
    """Stands for one run. Each task, timer and thread that the run starts keeps it alive, through its context."""

    __slots__ = ("__weakref__",)


IN_RUN: ContextVar[Presence | None] = ContextVar("twinflow.in_run", default=None)


def fields_of(executor: Any) -> dict[str, Any]:
    fields = attributes_of(executor) if executor._twinflow_has_slots else executor.__dict__.copy()
    fields.pop(_PATTERN, None)
    return fields


def _are_constant(values: Collection[Any]) -> bool:
    if _CONSTANT_CLASSES.issuperset(map(type, values)):
        return True
    classes: set[type] = set(map(type, values))
    _CONSTANT_CLASSES.update(cls for cls in classes if package_of(cls) == "twinflow" and kind_of(cls) is Kind.CONSTANT)
    return all(kind_of(cls) is Kind.CONSTANT for cls in classes)


class FieldsImage:
    """Fields as they are now. `shared` holds the ids of the objects that their executor does not own."""

    __slots__ = ("images", "values")

    def __init__(self, values: dict[str, Any], shared: Container[int]) -> None:
        self.values = values
        self.images: dict[str, Image] = {}
        if not _are_constant(values.values()):
            self.images = {name: Image([value], shared) for name, value in values.items() if not _are_constant([value])}

    def differs(self, name: str, fields: dict[str, Any]) -> bool:
        """Whether the field was set, deleted or changed in place."""
        if fields.get(name, _ABSENT) is not self.values.get(name, _ABSENT):
            return True
        return name in self.images and self.images[name].has_changed()

    def put_back(self, executor: object, keep: Container[str] = ()) -> None:
        for name in fields_of(executor):
            if name not in self.values and name not in keep:
                object.__delattr__(executor, name)
        for name, image in self.images.items():
            if name not in keep:
                self.values[name] = image.put_back(self.values[name])
        set_attributes(executor, {name: value for name, value in self.values.items() if name not in keep})


class Pattern:
    """It is kept on its instance, and stands for the set of the ids of the objects that the instance does not own."""

    _shared: dict[int, Any] | None = None
    _flat: dict[str, Any] | None = None
    """The instance's dictionary, for as long as that holds only constants and never changes. Most do no more."""
    _is_running = True
    _blank: FieldsImage | None = None
    """Otherwise: the fields before any run. Both are None until the instance is lent."""
    _left: FieldsImage | None = None
    """The fields as the first session left them when it last stopped."""
    _touched: Collection[str] = ()
    _has_stragglers = False
    """Work of the first session has outlived a run, so only an assignment from outside any run is the caller's."""
    _plain: frozenset[int] = frozenset()
    """What was found not to lead back to the instance."""

    def __init__(self, instance: object, given: tuple[Any, ...] = ()) -> None:
        self._owner = id(instance)
        self._class = type(instance)
        self._given = given

    @staticmethod
    def of(instance: object) -> Pattern:
        pattern: Pattern | None = instance.__dict__.get(_PATTERN)
        if pattern is None or pattern._owner != id(instance):  # A copy of an instance is a pattern of its own.
            pattern = instance.__dict__[_PATTERN] = Pattern(instance, () if pattern is None else pattern._given)
        return pattern

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (None, self._given)

    def __contains__(self, key: object) -> bool:
        if self._shared is None:
            self._shared = {id(value): value for value in (*_with_parts(self._given), *_named_by_init(self._class))}
        return key == self._owner or key in self._shared

    @property
    def holds_objects(self) -> bool:
        return self._flat is None

    def take(self, instance: Any, may_lend: bool) -> Any:
        """The executor for one more session."""
        if (flat := self._flat) is not None and (self._is_running or self._is_still_flat(instance)):
            own = object.__new__(self._class)
            own.__dict__.update(flat)
            return own
        with _LOCK:
            if self._blank is not None or self._flat is not None:
                return self._copy(self._take_callers_changes(instance))
            if not may_lend:
                return self._copy(FieldsImage(fields_of(instance), self))
            if not instance._twinflow_has_slots and _are_constant(instance.__dict__.values()):
                self._flat = instance.__dict__.copy()
            else:
                self._blank = FieldsImage(fields_of(instance), self)
            return instance

    def note_pause(self, instance: object, has_stragglers: bool) -> None:
        """The first session has stopped running, so what changes from here on is the caller's doing."""
        if has_stragglers:
            self._has_stragglers = True
            _watch_assignments(self._class)
        if not self._is_still_flat(instance):
            with _LOCK:
                blank, left = self._widen(), FieldsImage(fields_of(instance), self)
                self._left, self._touched = left, {name for name in blank.images if blank.differs(name, left.values)}
        self._is_running = False

    def note_resumption(self, instance: object) -> None:
        if not self._is_still_flat(instance):
            with _LOCK:
                self._take_callers_changes(instance)
        self._is_running = True

    def _is_still_flat(self, instance: object) -> bool:
        try:
            return instance.__dict__ == self._flat
        except Exception:  # An array cannot say whether it is equal.
            return False

    def _widen(self) -> FieldsImage:
        """Leave the quick way for good."""
        if self._blank is None:
            values = {name: value for name, value in (self._flat or {}).items() if name != _PATTERN}
            self._blank, self._left, self._flat = FieldsImage(values, self), FieldsImage(dict(values), self), None
        return self._blank

    def _take_callers_changes(self, instance: object) -> FieldsImage:
        blank, left = self._widen(), self._left
        if left is None or self._is_running:
            return blank
        fields = fields_of(instance)
        for name in fields.keys() | left.values.keys():
            value = fields.get(name, _ABSENT)
            # A change inside what the first session made or changed cannot be told apart from that session's data.
            is_set = value is not left.values.get(name, _ABSENT)
            is_blanks = value is blank.values.get(name, _ABSENT) and name not in self._touched
            if not is_set and not (is_blanks and left.differs(name, fields)):
                continue
            if not self._has_stragglers:
                self._adopt(name, value)
            elif not is_set:
                self._touched = {*self._touched, name}
                logging.getLogger("twinflow").warning(_NOT_ADOPTED, name, self._class.__name__)
        return blank

    def _adopt(self, name: str, value: Any) -> None:
        self._touched = {*self._touched} - {name}
        for image in filter(None, (self._widen(), self._left)):
            image.images.pop(name, None)
            image.values.pop(name, None)
            if value is not _ABSENT:
                image.values[name], image.images[name] = value, Image([value], self)

    def _copy(self, blank: FieldsImage) -> Any:
        own: Any = object.__new__(self._class)
        values = blank.values
        if blank.images:
            copies = {self._owner: own}
            others = {key: value for image in blank.images.values() for key, value in image.others.items()}
            for image in blank.images.values():
                image.start_copies(copies)
            unknown = others.keys() - self._plain
            self._plain |= {key for key in unknown if relinked(others[key], copies, self) is others[key]}
            values = values | {name: image.copy(values[name], copies) for name, image in blank.images.items()}
        set_attributes(own, values)
        return own


_CONSTANT_CLASSES: set[object] = {*IMMUTABLE, Pattern}
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def _watch_assignments(cls: Any) -> None:
    """Only the classes that need it pay for this."""
    if "_twinflow_is_watched" in vars(cls):
        return
    inherited = cls.__setattr__

    def assign(instance: Any, name: str, value: Any) -> None:
        inherited(instance, name, value)
        pattern = vars(instance).get(_PATTERN) if IN_RUN.get() is None else None
        if pattern is not None and pattern._has_stragglers and pattern._owner == id(instance):
            with _LOCK:
                pattern._adopt(name, fields_of(instance).get(name, _ABSENT))

    cls.__setattr__, cls._twinflow_is_watched = assign, True


def note_executor_class(cls: Any) -> None:
    """Have a subclass of an `Executor` remember what its constructor is given, which its sessions then share."""
    if package_of(cls) != "twinflow":
        APPLICATION_PACKAGES.add(package_of(cls))
    cls._twinflow_has_slots = any(vars(base).get("__slots__") for base in cls.__mro__)
    # With annotations, a decorator such as `dataclass` may be about to write a constructor.
    may_take_objects = "__init__" in vars(cls) or len(cls.__bases__) > 1 or getattr(cls, "__annotations__", None)
    if not may_take_objects or "__new__" in vars(cls):
        return

    def new(actual: type, /, *arguments: Any, **keywords: Any) -> Any:
        instance: Any = object.__new__(actual)
        vars(instance)[_PATTERN] = Pattern(instance, (*arguments, *keywords.values()))
        return instance

    cls.__new__ = staticmethod(wraps(vars(cls).get("__init__", new))(new))


def _with_parts(given: tuple[Any, ...]) -> Iterator[Any]:
    level = list(given)
    for _ in range(_GIVEN_DEPTH + 1):
        level = [value for value in level if kind_of(type(value)) is not Kind.CONSTANT]  # type: ignore[arg-type]
        yield from level
        holders, level = level[:_GIVEN_WIDTH], []
        for holder in holders:
            with suppress(TypeError):  # A class written in C.
                if not isinstance(holder, list | dict | set | tuple) or len(holder) <= _GIVEN_WIDTH:
                    items, attributes = contents_of(holder)
                    level += () if _PATTERN in attributes else (*items, *attributes.values())


def _named_by_init(cls: type) -> Iterator[Any]:
    """The globals, outer variables and attributes of those that the constructors mention. The executor made none."""
    for base in cls.__mro__:
        init = vars(base).get("__init__")
        if hasattr(init, "__code__") and package_of(base) != "twinflow":
            assert init is not None
            names = init.__code__.co_names
            named = [init.__globals__[name] for name in names if name in init.__globals__]
            for cell in init.__closure__ or ():
                with suppress(ValueError):  # It is still empty.
                    named.append(cell.cell_contents)
            for _ in range(_GIVEN_DEPTH + 1):  # As in `app.state.repository`.
                yield from named
                holders = [vars(holder) for holder in named if hasattr(holder, "__dict__")]
                named = [holder[name] for holder in holders for name in names if name in holder]
