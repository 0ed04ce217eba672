"""The instance that a builder was given, as the pattern of each session's own executor.

No session runs on the instance itself, so whatever changes on it between runs is the caller's doing, and holds for
later sessions. So that a program can run once and then read its fields, it also shows the first session. While that
runs, the two have one `__dict__`. In between, the instance shows the fields which that session has changed, and the
pattern's own values of the rest.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Collection, Container
from functools import wraps
from typing import Any

from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import (
    APPLICATION_PACKAGES,
    PATTERN,
    Image,
    Kind,
    attributes_of,
    kind_of,
    package_of,
    set_attributes,
)
from twinflow._core.relinking import relinked
from twinflow._core.sharing import named_by_constructors, with_parts

_ABSENT: Any = object()
_LARGE = 10_000
_IS_LARGE = (
    "The field %r of %r holds %d objects, which each session copies. If sessions only read it, pass it to the "
    "constructor, and they will share it."
)
_set = object.__setattr__


def fields_of(executor: Any) -> dict[str, Any]:
    fields = attributes_of(executor) if executor._twinflow_has_slots else executor.__dict__.copy()
    fields.pop(PATTERN, None)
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

    executor_id: str | None = None
    """Set once the instance is in a graph."""
    _shared: dict[int, Any] | None = None
    _blank: FieldsImage | None = None
    """What a new session starts with."""
    _has_own_objects = False
    """Whether those are objects that no session has. At first they are the first session's, as they were."""
    _flat: dict[str, Any] | None = None
    """The same as a dictionary, if it and the instance hold only constants. Most executors need no more than this."""
    _shown: dict[str, Any] | None = None
    """What the instance was left with when the first session last stopped. None while that runs."""
    _first: FieldsImage | None = None
    """What the first session started with."""
    _changed_by_first: frozenset[str] = frozenset()
    _changed_by_caller: frozenset[str] = frozenset()
    """Since the first session last ran."""
    _plain: frozenset[int] = frozenset()
    """What was found not to lead back to the instance."""

    def __init__(self, instance: object, given: tuple[Any, ...] = ()) -> None:
        self._owner = id(instance)
        self._class = type(instance)
        self._given = given

    @staticmethod
    def of(instance: object) -> Pattern:
        pattern: Pattern | None = instance.__dict__.get(PATTERN)
        if pattern is None or pattern._owner != id(instance):  # A copy of an instance is a pattern of its own.
            pattern = instance.__dict__[PATTERN] = Pattern(instance, () if pattern is None else pattern._given)
        return pattern

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (None, self._given)

    def __contains__(self, key: object) -> bool:
        if self._shared is None:
            self._shared = {id(each): each for each in (*with_parts(self._given), *named_by_constructors(self._class))}
        return key == self._owner or key in self._shared

    @property
    def holds_objects(self) -> bool:
        return self._flat is None

    def take(self, instance: Any, may_show: bool) -> Any:
        """The executor for one more session. The one that the instance shows has the same `__dict__`."""
        own: Any = object.__new__(self._class)
        if (flat := self._flat) is not None and (self._shown is None or self._is_as_shown(instance)):
            own.__dict__.update(flat)
            return own
        with _LOCK:
            if self._blank is not None or self._flat is not None:
                self._fill(own, self._copies(self._take_callers_changes(instance), own))
            elif not may_show:
                self._fill(own, self._copies(FieldsImage(fields_of(instance), self), own))
            elif not instance._twinflow_has_slots and _are_constant((values := instance.__dict__).values()):
                self._flat = values.copy()
                _set(own, "__dict__", values)
            else:
                self._hand_over(instance, own)
        return own

    def pause(self, instance: Any, first: Any) -> None:
        """The first session has stopped running. What it has left running keeps `first`, and not the instance."""
        with _LOCK:
            if self._flat is not None and _are_equal(first.__dict__, self._flat):
                _set(instance, "__dict__", self._flat.copy())
                self._shown = self._flat
            elif self._shown is None:
                self._show_changes(instance, fields_of(first))

    def resume(self, instance: Any, first: Any) -> None:
        """The first session is about to run again, with what the caller has set since."""
        with _LOCK:
            if self._flat is None or not self._is_as_shown(instance):
                self._take_callers_changes(instance)
            if self._changed_by_caller and self._blank is not None:
                names, fields = self._changed_by_caller, fields_of(first)
                kept = {name: value for name, value in fields.items() if name not in names}
                new = {name: value for name, value in self._copies(self._blank, first).items() if name in names}
                self._first = FieldsImage(kept | new, self)
                self._first.put_back(first)
                self._changed_by_first, self._changed_by_caller = self._changed_by_first - names, frozenset()
            self._shown = None
            _set(instance, "__dict__", first.__dict__)

    def _hand_over(self, instance: Any, first: Any) -> None:
        """The first session gets the very objects, which the caller may hold too. Its callbacks lead to itself."""
        blank, copies = self._start_from(fields_of(instance)), {self._owner: first}
        linked = {name: relinked(blank.values[name], copies, self) for name, i in blank.images.items() if i.others}
        self._fill(first, blank.values | linked)
        is_same = all(value is blank.values[name] for name, value in linked.items())
        self._first = blank if is_same else FieldsImage(fields_of(first), self)
        _set(instance, "__dict__", first.__dict__)
        for name, image in blank.images.items():
            if len(image.parts) > _LARGE:
                logging.getLogger("twinflow").warning(_IS_LARGE, name, self.executor_id, len(image.parts))

    def _show_changes(self, instance: Any, fields: dict[str, Any]) -> None:
        blank = self._widen()
        first = self._first or blank
        if not self._has_own_objects:
            blank, self._has_own_objects = self._start_from(self._copies(blank, instance)), True
        unknown = (fields.keys() | first.values.keys()) - self._changed_by_first
        self._changed_by_first = changed = self._changed_by_first | {n for n in unknown if first.differs(n, fields)}
        shown = {name: value for name, value in blank.values.items() if name not in changed}
        shown |= {name: value for name, value in fields.items() if name in changed}
        _set(instance, "__dict__", shown | {PATTERN: self})
        set_attributes(instance, shown)  # For its slots.
        self._note_shown(instance, blank)
        if any(name in fields and _are_constant([fields[name]]) for name in changed):
            _watch_assignments(self._class)

    def _take_callers_changes(self, instance: object) -> FieldsImage:
        blank, shown = self._widen(), self._shown
        if shown is None:
            return blank
        fields = fields_of(instance)
        names = (fields.keys() | shown.keys()) - {PATTERN}
        assigned = {name for name in names if fields.get(name, _ABSENT) is not shown.get(name, _ABSENT)}
        if changed := assigned | {name for name, image in blank.images.items() if image.has_changed()}:
            values = {name: value for name, value in blank.values.items() if name not in assigned}
            blank = self._start_from(values | {name: fields[name] for name in assigned & fields.keys()})
            self._changed_by_caller |= changed
            self._note_shown(instance, blank)
        return blank

    def _note_shown(self, instance: Any, blank: FieldsImage) -> None:
        shown = fields_of(instance) | {PATTERN: self}
        is_flat = not (blank.images or instance._twinflow_has_slots) and _are_constant(shown.values())
        self._flat, self._shown = blank.values | {PATTERN: self} if is_flat else None, shown

    def _is_as_shown(self, instance: object) -> bool:
        return _are_equal(instance.__dict__, self._shown)

    def _widen(self) -> FieldsImage:
        if self._blank is None:
            values = {name: value for name, value in (self._flat or {}).items() if name != PATTERN}
            self._blank = self._first = FieldsImage(values, self)
            self._has_own_objects = True
        return self._blank

    def _start_from(self, values: dict[str, Any]) -> FieldsImage:
        self._blank, self._plain = FieldsImage(values, self), frozenset()
        return self._blank

    def _fill(self, own: object, values: dict[str, Any]) -> None:
        set_attributes(own, values | {PATTERN: self})

    def _copies(self, blank: FieldsImage, own: object) -> dict[str, Any]:
        """The fields' values for `own`."""
        if not blank.images:
            return blank.values
        copies = {self._owner: own}
        others = {key: value for image in blank.images.values() for key, value in image.others.items()}
        for image in blank.images.values():
            image.start_copies(copies)
        unknown = others.keys() - self._plain
        self._plain |= {key for key in unknown if relinked(others[key], copies, self) is others[key]}
        return blank.values | {name: image.copy(blank.values[name], copies) for name, image in blank.images.items()}


_CONSTANT_CLASSES: set[object] = {*IMMUTABLE, Pattern}
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def _are_equal(fields: dict[str, Any], constants: dict[str, Any] | None) -> bool:
    try:
        return fields == constants
    except Exception:  # An array cannot say whether it is equal.
        return False


def _watch_assignments(cls: Any) -> None:
    """If the caller sets a field to the constant that the first session left in it, no comparison can tell."""
    if "_twinflow_is_watched" in vars(cls):
        return
    inherited = cls.__setattr__

    def assign(instance: Any, name: str, value: Any) -> None:
        inherited(instance, name, value)
        pattern = instance.__dict__.get(PATTERN)
        if pattern is not None and pattern._owner == id(instance) and name in pattern._changed_by_first:
            with _LOCK:
                pattern._shown = pattern._shown and pattern._shown | {name: object()}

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
        vars(instance)[PATTERN] = Pattern(instance, (*arguments, *keywords.values()))
        return instance

    cls.__new__ = staticmethod(wraps(vars(cls).get("__init__", new))(new))
