"""The instance that a builder was given, as the pattern of each session's own executor.

No session runs on the instance itself, so whatever changes on it is the caller's doing. So that a program can run once
and then read its fields, it shows those that the first session has changed, and the pattern's own values of the rest.
"""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import wraps
from inspect import ismemberdescriptor
from operator import is_
from typing import Any

from twinflow._core.data import (
    APPLICATION_PACKAGES,
    PATTERN,
    Kind,
    attributes_of,
    kind_of,
    package_of,
    set_attributes,
)
from twinflow._core.field_images import FieldsImage, fields_of, is_constant
from twinflow._core.outer_data import outer_data
from twinflow._core.relinking import relinked
from twinflow._core.sharing import named_by_code, named_by_constructors, with_parts
from twinflow._core.stand_ins import ABSENT, finders_of, make_stand_in, own_attributes, write_past_stand_in

_LARGE = 10_000
_IS_SHARED = (
    "The field %r of %r has a %s, which counts as a client, so all sessions share it, and a run has changed it. "
    "If that is one session's data, make the executor with a factory. If not, pass the object to the constructor."
)
_IS_LARGE = (
    "The field %r of %r holds %d objects, which each session copies. If sessions only read it, pass it to the "
    "constructor, and they will share it."
)


class Pattern:
    """It is kept on its instance, and stands for the set of the ids of the objects that the instance does not own."""

    executor_id: str | None = None
    """Set once the instance is in a graph."""
    revision = 0
    """How often the caller has changed the instance since the first session began."""
    _shared: dict[int, Any] | None = None
    _blank: FieldsImage | None = None
    """What a new session starts with. It is None until the first."""
    _has_own_objects = False
    """Whether those are objects that no session has. At first they are the first session's, as they were."""
    _first: tuple[Any, FieldsImage] | None = None
    """The first session's executor, and what it started with."""
    _plain: frozenset[int] = frozenset()
    """What was found not to lead back to the instance."""
    _flat: dict[str, Any] | None = None
    """Set if all its data is in lists, dicts and sets that hold no further data, as most is: an unused copy of each."""
    _named: Mapping[type, dict[int, Any] | None] = {}
    """By class, the instances that its code can reach by name, or None if it does not name the class."""
    outer: Mapping[int, tuple[str, Any]] = {}
    """By id, the outer data that has been found, with its name."""
    _rebound: frozenset[str] = frozenset()
    """The fields for which that has been looked for."""
    _clients: tuple[tuple[str, Any, FieldsImage], ...] = ()
    """The application's own objects that count as clients, though it did not pass them in: field, object and image."""

    def __init__(self, instance: object, given: tuple[Any, ...] = ()) -> None:
        self._owner = id(instance)
        self._class: Any = instance.__class__
        self._given = given
        self._revisions: dict[str, int] = {}
        self._on_instance: dict[str, Any] = {}
        """What the instance itself held when that was last looked at."""
        self._hidden: dict[str, FieldsImage] = {}
        """The first session's values of the fields that the caller has set, which show again once they change."""

    @staticmethod
    def of(instance: object) -> Pattern:
        pattern: Pattern | None = getattr(instance, PATTERN, None)
        if pattern is None or pattern._owner != id(instance):  # A copy of an instance is a pattern of its own.
            pattern = instance.__dict__[PATTERN] = Pattern(instance, () if pattern is None else pattern._given)
        return pattern

    def __reduce__(self) -> tuple[Any, ...]:
        return Pattern, (None,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Pattern:
        """The copy of an instance shares the copies of what its constructor was given."""
        return Pattern(None, deepcopy(self._given, memo))

    def __contains__(self, key: object) -> bool:
        if self._shared is None:
            self._shared = {id(each): each for each in (*with_parts(self._given), *named_by_constructors(self._class))}
        return key == self._owner or key in self._shared

    def has_made(self, value: Any) -> bool:
        """Whether its code names the object's class, and cannot reach the object itself by name."""
        if (cls := type(value)) not in self._named:
            named = named_by_code(self._class, self._given).values()
            own = getattr(value, "__dict__", self)  # The instances of a class may all have one dictionary.
            is_named = any(each is cls for each in named) and all(each is not own for each in named)
            found = {id(each): each for each in named if type(each) is cls} if is_named else None
            self._named = {**self._named, cls: found}
        return (others := self._named[cls]) is not None and id(value) not in others

    def look_outside(self, fields: Iterable[str]) -> None:
        """These fields have new objects. Once a field has had one, any outer data that it may get exists."""
        if not self._rebound.issuperset(fields):
            self.find_outer_data()
            self._rebound = self._rebound.union(fields)

    def find_outer_data(self) -> None:
        found = {id(value): (name, value) for name, value in outer_data(self._class, self._given).items()}
        self.outer = found | dict(self.outer)

    @property
    def given(self) -> tuple[Any, ...]:
        """The constructor's arguments."""
        return self._given

    def take(self, instance: Any, may_show: bool) -> tuple[Any, FieldsImage | None, int]:
        """The executor for one more session, its fields' image if it is the first, and the pattern's revision."""
        own: Any = object.__new__(self._class)
        with _LOCK:
            if self._blank is None and may_show:
                return own, self._hand_over(instance, own), self.revision
            self.note_written(instance)
            if self._clients:
                self._warn_of_changed_clients()
            blank = self._brought_up_to_date() or FieldsImage(self._fields_on(instance), self)
            self._fill(own, self._copies(blank, own))
            return own, None, self.revision

    def pass_on(self, executor: Any, baseline: FieldsImage, since: int) -> int:
        """Give a session's executor what the caller has set since that revision, unless it has changed those fields.

        Returns the present revision.
        """
        with _LOCK:
            blank = self._brought_up_to_date()
            if blank is not None and since < self.revision:
                fields, values = fields_of(executor), self._copies(blank, executor)
                for name in (name for name, revision in self._revisions.items() if revision > since):
                    is_own = baseline.differs(name, fields)
                    baseline.note(name, values.get(name, ABSENT), self)
                    if not is_own and name in values:
                        set_attributes(executor, {name: values[name]})
                    elif not is_own and name in fields:
                        object.__delattr__(executor, name)
            return self.revision

    def shown(self, instance: Any, name: str) -> Any:
        """What the caller reads, or `ABSENT` if that is whatever the instance itself holds."""
        if self._first is None:
            return ABSENT
        with _LOCK:
            self.note_written(instance)
            if name != "__dict__":
                return self._value_shown(instance, name)
            # The caller gets the real dictionary, so that what it writes there counts.
            for each in self._on_instance | fields_of(self._first[0]):
                if (value := self._value_shown(instance, each)) is not ABSENT:
                    write_past_stand_in(instance, each, value)
            self._on_instance = own_attributes(instance)
            return ABSENT

    def note_written(self, instance: Any, name: str | None = None) -> None:
        """Find what the caller has assigned or deleted. `name` is known to have been, though perhaps to the same."""
        with _LOCK:
            if self._blank is None or self._first is None:
                return
            now, before = own_attributes(instance), self._on_instance
            if name is None and len(now) == len(before) and all(map(is_, now.values(), before.values())):
                return
            self._on_instance, (first, baseline) = now, self._first
            for each in now | before:
                if each == name or now.get(each, ABSENT) is not before.get(each, ABSENT):
                    self._blank.note(each, now.get(each, ABSENT), self)
                    self._note_changed(each)
                    if finders_of(first):  # As a stop flag needs, a run that is under way gets it in any case.
                        baseline.note(each, fields_of(first).get(each, ABSENT), self)
                    self.pass_on(first, baseline, self.revision - 1)
                    own = fields_of(first)
                    self._hidden[each] = FieldsImage({each: own[each]} if each in own else {}, self)

    def _value_shown(self, instance: Any, name: str) -> Any:
        assert self._first is not None
        assert self._blank is not None
        first, baseline = self._first
        fields = fields_of(first)
        is_hidden = name in self._hidden and not self._hidden[name].differs(name, fields)
        if (name in fields and finders_of(first)) or (not is_hidden and baseline.differs(name, fields)):
            return fields.get(name, ABSENT)
        if name in self._blank.images and not (self._has_own_objects or name in self._revisions):
            self._brought_up_to_date()
            assigned = {name: value for name, value in self._blank.values.items() if name in self._revisions}
            self._start_from(self._copies(self._blank, instance) | assigned)
            self._has_own_objects = True
        return self._blank.values.get(name, ABSENT)

    def _brought_up_to_date(self) -> FieldsImage | None:
        """Find what the caller has changed in place."""
        blank = self._blank
        if blank is not None and (self._has_own_objects or self._revisions):
            for name, image in list(blank.images.items()):
                if (self._has_own_objects or name in self._revisions) and image.has_changed():
                    blank.note(name, blank.values[name], self)
                    self._note_changed(name)
        return blank

    def _note_changed(self, name: str) -> None:
        self.revision += 1
        self._revisions[name], self._plain, self._flat = self.revision, frozenset(), None

    def _hand_over(self, instance: Any, first: Any) -> FieldsImage:
        """The first session gets the very objects, which the caller may hold too. Its callbacks lead to itself."""
        make_stand_in(instance)
        blank, copies = self._start_from(self._fields_on(instance)), {self._owner: first}
        linked = {name: relinked(blank.values[name], copies, self) for name, i in blank.images.items() if i.others}
        self._fill(first, blank.values | linked)
        baseline = FieldsImage({}, self)
        baseline.values, baseline.images = dict(blank.values), dict(blank.images)
        for name, value in linked.items():
            if value is not blank.values[name]:
                baseline.note(name, value, self)
        self._first, self._on_instance = (first, baseline), own_attributes(instance)
        for name, image in blank.images.items():
            if len(image.parts) > _LARGE:
                logging.getLogger("twinflow").warning(_IS_LARGE, name, self.executor_id, len(image.parts))
            for key, other in image.others.items():
                if key not in self and kind_of(type(other)) is Kind.PLAIN and not hasattr(other, "_twinflow_slots"):  # type: ignore[arg-type]
                    self._clients += ((name, other, FieldsImage(attributes_of(other), self)),)
        return baseline

    def _warn_of_changed_clients(self) -> None:
        """Nothing tells a client that keeps a count from one user's data that has a socket, so the program must say."""
        for name, client, image in self._clients:
            now = attributes_of(client)
            if any(image.differs(each, now) for each in now):
                logging.getLogger("twinflow").warning(_IS_SHARED, name, self.executor_id, type(client).__name__)
                self._clients = tuple(each for each in self._clients if each[1] is not client)

    def _fields_on(self, instance: Any) -> dict[str, Any]:
        fields = own_attributes(instance)
        del fields[PATTERN]
        return fields

    def _start_from(self, values: dict[str, Any]) -> FieldsImage:
        self._blank, self._plain, self._flat = FieldsImage(values, self), frozenset(), None
        return self._blank

    def _fill(self, own: object, values: dict[str, Any]) -> None:
        if self._class._twinflow_slots:
            set_attributes(own, values)
        else:
            own.__dict__.update(values)

    def _copies(self, blank: FieldsImage, own: object) -> dict[str, Any]:
        """The fields' values for `own`."""
        if not blank.images:
            return blank.values
        if self._flat is not None:
            return blank.values | {name: container.copy() for name, container in self._flat.items()}
        copies = {self._owner: own}
        others = {key: value for image in blank.images.values() for key, value in image.others.items()}
        for image in blank.images.values():
            image.start_copies(copies)
        unknown = others.keys() - self._plain
        self._plain |= {key for key in unknown if relinked(others[key], copies, self) is others[key]}
        values = {name: image.copy(blank.values[name], copies) for name, image in blank.images.items()}
        data = {name: values[name] for name, image in blank.images.items() if image.parts or image.buffers}
        objects = sum(len(image.parts) + len(image.buffers) for image in blank.images.values())
        is_flat = objects == len(data) and all(type(value) in (list, dict, set) for value in data.values())
        is_unlinked = others.keys() <= self._plain and len(set(map(id, data.values()))) == len(data)
        if is_flat and is_unlinked and blank is self._blank:
            self._flat = {name: container.copy() for name, container in data.items()}
        return blank.values | values


_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def borrowed_fields(instances: dict[str, Any]) -> dict[str, list[tuple[str, str, str]]]:
    """By executor, each field that was given another's own data, with that executor and its name for the data."""
    given = {id(value) for each in instances.values() for value in Pattern.of(each).given if not is_constant(value)}
    holders: dict[int, list[tuple[str, str]]] = {}
    for key, instance in instances.items() if given else ():
        for name, value in own_attributes(instance).items():
            if id(value) in given and kind_of(type(value)) is not Kind.RESOURCE:  # type: ignore[arg-type]
                holders.setdefault(id(value), []).append((key, name))
    borrowed: dict[str, list[tuple[str, str, str]]] = {}
    for identity, fields in holders.items():
        owners = [field for field in fields if len(fields) > 1 and identity not in Pattern.of(instances[field[0]])]
        for key, name in (field for field in fields if owners and field not in owners):
            borrowed.setdefault(key, []).append((name, *owners[0]))
    return borrowed


def note_executor_class(cls: Any) -> None:
    """Have a subclass of an `Executor` remember what its constructor is given, which its sessions then share."""
    if package_of(cls) != "twinflow":
        APPLICATION_PACKAGES.add(package_of(cls))
    slotted = (base for base in cls.__mro__ if vars(base).get("__slots__"))
    cls._twinflow_slots = [
        name for base in slotted for name, member in vars(base).items() if ismemberdescriptor(member)
    ]
    # With annotations, a decorator such as `dataclass` may be about to write a constructor.
    may_take_objects = "__init__" in vars(cls) or len(cls.__bases__) > 1 or getattr(cls, "__annotations__", None)
    if not may_take_objects or "__new__" in vars(cls):
        return

    def new(actual: type, /, *arguments: Any, **keywords: Any) -> Any:
        instance: Any = object.__new__(actual)
        vars(instance)[PATTERN] = Pattern(instance, (*arguments, *keywords.values()))
        return instance

    cls.__new__ = staticmethod(wraps(vars(cls).get("__init__", new))(new))
