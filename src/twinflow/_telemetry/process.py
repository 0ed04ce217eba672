"""Keeps telemetry's state true to the process that it is in, however that process was forked."""

import os
import random
import threading
from collections.abc import Callable

Action = Callable[[], None]

main_thread_actions: set[Action] = set()
"""What the main thread is to do, once, when it next records something."""

_pid = os.getpid()
_restarts: list[Action] = []
_restart_locks: dict[int, threading.RLock] = {}
_restarting_pid: int | None = None


def after_fork(restart: Action) -> None:
    """Have each forked child call `restart` before it records anything."""
    _restarts.append(restart)


def before_recording() -> None:
    """Call it where telemetry is entered: for a build, a session, a run, or a record of the application's."""
    notice_fork()
    while main_thread_actions and threading.current_thread() is threading.main_thread():
        main_thread_actions.pop()()


def notice_fork() -> None:
    """A server that forks in C, as uWSGI does, runs none of Python's hooks."""
    if _pid != os.getpid():
        # Python's own hook does this. The SDK draws ids from `random`, so all workers would make the same ones.
        random.seed()
        _restart_in_child()


def _restart_in_child() -> None:
    global _pid, _restarting_pid
    pid = os.getpid()
    with _restart_locks.setdefault(pid, threading.RLock()):
        if _restarting_pid != pid:
            _restarting_pid = pid
            try:
                for restart in _restarts:
                    restart()
            finally:
                _pid = pid


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
