"""Makes a builder's instance stand for the right executor, whoever holds it.

Another executor, an edge's condition or a global may all refer to the instance. To code that runs in a session, it is
that session's own executor. To the caller, it is the pattern. Its class is swapped for a subclass that does this, so
the sessions' own executors, which are of the class itself, pay nothing.
"""

import inspect
import threading
import traceback
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import Any, Final

from twinflow._core.data import PATTERN, set_attributes
from twinflow._core.errors import WorkflowException
from twinflow._core.usage import PAYER, run_for

ABSENT: Final[Any] = object()
Finder = Callable[[Any], Any]
"""Gives a session's executor for a pattern, or None if its graph has no such pattern."""
FINDERS: ContextVar[tuple[Finder, ...]] = ContextVar("twinflow.finders", default=())
"""Those of the sessions that the code runs in, innermost first."""
RUNNING: dict[int, tuple[Any, tuple[Finder, ...]]] = {}
"""The actors and the finders of each run that is under way."""

_NEVER_PASSED_ON = frozenset({PATTERN, "id", "Id"})
_POOL = "concurrent.futures.thread"
_read = object.__getattribute__


def finders_of(executor: Any) -> tuple[Finder, ...]:
    """Those of the run that a session's own executor is in now, if any."""
    key = vars(executor).get("Id") or vars(executor).get("id", "")
    for actors, finders in list(RUNNING.values()):
        if (actor := actors.get(key)) is not None and actor.executor is executor and actor.fields is not None:
            return finders
    return ()


def make_stand_in(instance: Any) -> None:
    cls = type(instance)
    if "_twinflow_stands_for" not in vars(cls):
        if "_twinflow_stand_in" not in vars(cls):
            cls._twinflow_stand_in = _subclass_of(cls)
        object.__setattr__(instance, "__class__", cls._twinflow_stand_in)


def own_attributes(instance: Any) -> dict[str, Any]:
    """What the instance itself holds, past its stand-in."""
    attributes = dict(_read(instance, "__dict__"))
    for name in type(instance)._twinflow_slots:
        try:
            attributes[name] = _read(instance, name)
        except AttributeError:  # It is empty.
            continue
    return attributes


def write_past_stand_in(instance: Any, name: str, value: Any) -> None:
    if name in type(instance)._twinflow_slots:
        object.__setattr__(instance, name, value)
    else:
        _read(instance, "__dict__")[name] = value


def _subclass_of(cls: Any) -> type:
    members = {name: member for name, member in vars(_Members).items() if callable(member)}
    members |= {"__slots__": (), "__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    # A registry of subclasses, kept by a hook or a metaclass, must not hear of this one.
    hook = vars(cls).get("__init_subclass__")
    cls.__init_subclass__ = classmethod(lambda _: None)
    try:
        subclass: type = type.__new__(type(cls), cls.__name__, (cls,), members | {"_twinflow_stands_for": cls})
        return subclass
    finally:
        del cls.__init_subclass__
        if hook is not None:
            cls.__init_subclass__ = hook


def _in_session(instance: Any) -> Any:
    pattern = _read(instance, PATTERN)
    for find in FINDERS.get() or _finders_of_thread(pattern):
        if (own := find(pattern)) is not None:
            return own
    return None


def _finders_of_thread(pattern: Any) -> tuple[Finder, ...]:
    """A thread that `run_in_executor` starts has no context, so its stack must tell which session it works for."""
    if not RUNNING or threading.current_thread() is threading.main_thread():
        return ()
    stack = traceback.walk_stack(inspect.currentframe())
    frames = [frame for frame, _ in stack if frame.f_code is not run_for.__code__]
    for frame in frames:
        if "self" in frame.f_code.co_freevars or frame.f_code.co_varnames[:1] == ("self",):
            cls = type(holder := frame.f_locals.get("self"))
            is_executor = hasattr(cls, "_twinflow_slots") and not hasattr(cls, "_twinflow_stands_for")
            if is_executor and (finders := finders_of(holder)):
                return finders
    # A pool that was handed the application's own function, and not a server's request or an event loop.
    modules = [frame.f_globals.get("__name__", "") for frame in frames]
    job = frames[modules.index(_POOL) - 1] if _POOL in modules else None
    has_context = any(variable is not PAYER for variable in copy_context())
    if job is None or "-packages" in job.f_code.co_filename or "asyncio.runners" in modules or has_context:
        return ()
    sessions = {id(finders[-1]): finders for actors, finders in list(RUNNING.values()) if actors.holds(pattern)}
    if len(sessions) > 1:
        raise WorkflowException(
            f"A pool's thread used the executor {pattern.executor_id!r} while several sessions are running, and there "
            "is no telling for which. Start it with asyncio.to_thread, or pass it the values that it needs."
        )
    return next(iter(sessions.values()), ())


def _is_computed(cls: type, name: str) -> bool:
    """Whether a descriptor, such as a property, comes before the field of that name."""
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    return name != "__dict__" and inspect.isdatadescriptor(member) and not inspect.ismemberdescriptor(member)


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
            if not _is_computed(type(self), name) and (value := _read(self, PATTERN).shown(self, name)) is not ABSENT:
                return value
        return type(self)._twinflow_stands_for.__getattribute__(self, name)

    def __setattr__(self: Any, name: str, value: Any) -> None:
        if (own := _in_session(self)) is not None:
            setattr(own, name, value)
            return
        type(self)._twinflow_stands_for.__setattr__(self, name, value)
        _read(self, PATTERN).note_written(self, name)

    def __delattr__(self: Any, name: str) -> None:
        if (own := _in_session(self)) is not None:
            delattr(own, name)
            return
        pattern = _read(self, PATTERN)
        if (value := pattern.shown(self, name)) is not ABSENT:
            write_past_stand_in(self, name, value)
        type(self)._twinflow_stands_for.__delattr__(self, name)
        pattern.note_written(self, name)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        """A copy is of the class itself, with what the instance shows."""
        plain: Any = object.__new__(self.__class__)
        _read(self, PATTERN).shown(self, "__dict__")
        set_attributes(plain, own_attributes(self))
        return plain.__reduce_ex__(protocol)
