"""Makes a builder's instance stand for the right executor, whoever holds it.

Another executor, an edge's condition or a global may all refer to the instance. To code that runs in a session, it is
that session's own executor. To the caller, it is the pattern. Its class is swapped for a subclass that does this, so
the sessions' own executors, which are of the class itself, pay nothing.
"""

from collections.abc import Callable
from contextvars import ContextVar
from inspect import ismemberdescriptor
from typing import Any, Final

from twinflow._core.data import PATTERN, set_attributes

ABSENT: Final[Any] = object()
Finder = Callable[[Any], Any]
"""Gives a session's executor for a pattern, or None if its graph has no such pattern."""
FINDERS: ContextVar[tuple[Finder, ...]] = ContextVar("twinflow.finders", default=())
"""Those of the sessions that the code runs in, innermost first."""

_NEVER_PASSED_ON = frozenset({PATTERN, "id", "Id"})
_read = object.__getattribute__


def make_stand_in(instance: Any) -> None:
    cls = type(instance)
    if "_twinflow_stands_for" not in vars(cls):
        if "_twinflow_stand_in" not in vars(cls):
            cls._twinflow_stand_in = _subclass_of(cls)
        object.__setattr__(instance, "__class__", cls._twinflow_stand_in)


def own_attributes(instance: Any) -> dict[str, Any]:
    """What the instance itself holds, past its stand-in."""
    attributes = dict(_read(instance, "__dict__"))
    for name in instance.__class__._twinflow_slots:
        try:
            attributes[name] = _read(instance, name)
        except AttributeError:  # It is empty.
            continue
    return attributes


def _subclass_of(cls: Any) -> type:
    members = {name: member for name, member in vars(_Members).items() if callable(member)}
    members |= {"__slots__": (), "__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    # It is made under the class that added `__dict__` and then moved, so that no `__init_subclass__` registers it.
    root = cls
    while root.__base__.__dictoffset__:
        root = root.__base__
    try:
        subclass: Any = type(cls.__name__, (root,), members)
        subclass.__bases__ = (cls,)
    except TypeError:  # The class has slots.
        subclass = type(cls.__name__, (cls,), members)
    for name in [name for name in vars(subclass) if name.startswith("_twinflow")]:
        delattr(subclass, name)
    subclass._twinflow_stands_for = cls
    return subclass  # type: ignore[no-any-return]


def _in_session(instance: Any) -> Any:
    pattern = _read(instance, PATTERN)
    for find in FINDERS.get():
        if (own := find(pattern)) is not None:
            return own
    return None


class _Members:
    def __new__(cls: Any, *arguments: Any, **keywords: Any) -> Any:
        """For `type(instance)(...)`."""
        return cls._twinflow_stands_for(*arguments, **keywords)

    def __getattribute__(self: Any, name: str) -> Any:
        if name == "__class__":
            return type(self)._twinflow_stands_for
        if name not in _NEVER_PASSED_ON and not name.startswith("_twinflow"):
            if (own := _in_session(self)) is not None:
                return getattr(own, name)
            if (value := _read(self, PATTERN).shown(self, name)) is not ABSENT:
                return value
        return type(self)._twinflow_stands_for.__getattribute__(self, name)

    def __setattr__(self: Any, name: str, value: Any) -> None:
        if (own := _in_session(self)) is not None:
            setattr(own, name, value)
            return
        cls = type(self)._twinflow_stands_for
        cls.__setattr__(self, name, value)
        if name in _read(self, "__dict__") or ismemberdescriptor(getattr(cls, name, None)):
            _read(self, PATTERN).note_set(name, _read(self, name))

    def __delattr__(self: Any, name: str) -> None:
        if (own := _in_session(self)) is not None:
            delattr(own, name)
            return
        pattern = _read(self, PATTERN)
        if (value := pattern.shown(self, name)) is not ABSENT:
            object.__setattr__(self, name, value)
        type(self)._twinflow_stands_for.__delattr__(self, name)
        pattern.note_set(name, ABSENT)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        """A copy is of the class itself, with what the instance shows."""
        plain: Any = object.__new__(self.__class__)
        set_attributes(plain, _read(self, PATTERN).shown(self, "__dict__"))
        return plain.__reduce_ex__(protocol)
