"""Gets the last records out when SIGTERM ends the process, which runs no exit hook.

Only the signal's default action is replaced: `_Handler` flushes, and the process then dies of SIGTERM.

An application's own handler decides for itself. It may put the default back and raise the signal again, as uvicorn does
after its graceful stop. The `signal` module lets go of a handler when it is replaced, so that is when we look again.
"""

import inspect
import os
import signal
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import current_process, parent_process
from signal import SIG_DFL, SIGTERM
from time import monotonic, sleep
from types import FrameType
from typing import Any

from twinflow._telemetry.process import Action, main_thread_actions
from twinflow.observability._waiting import wait_until
from twinflow.observability._worker_wakeup import wake_on_sigterm

GATHER_SECONDS, DELIVER_SECONDS = 5.0, 70.0
_POSTPONE_SECONDS, _REPEAT_SECONDS = 2.0, 0.002
_RECORDING = ("twinflow._telemetry.", "twinflow.observability.", "opentelemetry.sdk.", "logging.")
"""The packages whose code may hold a lock that the flush needs, or a record that is not yet queued."""

_steps: tuple[Action, Action] | None = None
_ending: "_Ending | None" = None
_forking = threading.local()


def flush_on_sigterm(steps: tuple[Action, Action] | None) -> None:
    """The first step queues what is left, and the second waits for it to arrive. None takes our handler away."""
    global _steps
    # In a container's first process, SIGTERM has no default action.
    if sys.platform != "win32" and os.getpid() != 1:
        _steps = steps
        _install()


def _install() -> None:
    if threading.current_thread() is not threading.main_thread():
        main_thread_actions.add(_install)
        return
    main_thread_actions.discard(_install)
    current = signal.getsignal(SIGTERM)
    if isinstance(current, _Handler):
        if _steps is None:
            signal.signal(SIGTERM, current.replaced)
    elif _steps is None:
        pass
    elif current is SIG_DFL:
        # `multiprocessing` sends a daemon one SIGTERM and waits for ever, so there no handler may miss it.
        if parent_process() is None or wake_on_sigterm() or not current_process().daemon:
            signal.signal(SIGTERM, _Handler(SIG_DFL))
    elif inspect.ismethod(current):
        # A server's. Only `signal` holds this bound method, so it can stay, and with it gunicorn's `siginterrupt`.
        _look_again_after(current)
    elif callable(current):
        signal.signal(SIGTERM, _Handler(current))
        if getattr(current, "__module__", None) == "asyncio.unix_events":
            signal.siginterrupt(SIGTERM, False)  # As `add_signal_handler` left it.


def _look_again_after(handler: object) -> None:
    weakref.finalize(handler, _look_again).atexit = False


def _look_again() -> None:
    if _ending is None and _install not in main_thread_actions and not sys.is_finalizing():
        _install()


class _Handler:
    """Stands in for the default action, or in front of an application's handler."""

    def __init__(self, replaced: Any) -> None:
        self.replaced = replaced
        _look_again_after(self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        global _ending
        if self.replaced is SIG_DFL:
            _ending = _ending or _Ending()
            _ending.proceed(frame)
            return
        current: object = signal.getsignal(SIGTERM)
        if current is self:
            # This call holds `self`, so only a copy is let go if the application's handler puts the default back.
            signal.signal(SIGTERM, _Handler(self.replaced))
        self.replaced(number, frame)


class _Ending:
    """The way from SIGTERM to the death of the process."""

    def __init__(self) -> None:
        self._postpone_until = monotonic() + _POSTPONE_SECONDS
        self._is_flushing = self._is_postponed = False
        self._repeating = threading.Lock()

    def proceed(self, interrupted: FrameType | None) -> None:
        if self._is_flushing:
            return
        if _is_recording(interrupted) and monotonic() < self._postpone_until and self._postpone():
            return
        self._is_flushing = True
        try:
            if _steps is not None:
                gather, deliver = _steps
                _run_for_at_most(GATHER_SECONDS, gather)
                with self._repeating:
                    # Changing the mask runs pending handlers, so our last repeat of the signal arrives here.
                    signal.pthread_sigmask(signal.SIG_BLOCK, [])
                signal.signal(SIGTERM, SIG_DFL)  # A second SIGTERM ends the wait.
                _run_for_at_most(DELIVER_SECONDS, deliver)
        finally:
            signal.signal(SIGTERM, SIG_DFL)
            os.kill(os.getpid(), SIGTERM)

    def _postpone(self) -> bool:
        """The interrupted code stands still until the handler returns. So it returns, and the signal is repeated."""
        if self._is_postponed:
            return True
        self._is_postponed = True
        signal.signal(SIGTERM, handler := _Handler(SIG_DFL))  # Or a handler that chains to ours would run again.
        return _start_thread(lambda: self._repeat_signal(handler)) is not None

    def _repeat_signal(self, handler: _Handler) -> None:
        while signal.getsignal(SIGTERM) is handler:
            sleep(_REPEAT_SECONDS)
            with self._repeating:
                if self._is_flushing:
                    return
                signal.pthread_kill(threading.main_thread().ident or 0, SIGTERM)


def _is_recording(interrupted: FrameType | None) -> bool:
    for frame, _ in traceback.walk_stack(interrupted) if interrupted else ():
        if frame.f_code is wait_until.__code__:
            return False
        module = frame.f_globals.get("__name__")
        if module != __name__ and f"{module}.".startswith(_RECORDING):
            return True
    return False


def _run_for_at_most(seconds: float, step: Action) -> None:
    if thread := _start_thread(step):
        thread.join(seconds)
    else:
        step()


def _start_thread(work: Callable[[], None]) -> threading.Thread | None:
    """None while Python 3.12 exits, when it starts no thread."""
    thread = threading.Thread(target=work, name="twinflow flush at SIGTERM", daemon=True)
    with suppress(RuntimeError):
        thread.start()
        return thread
    return None


def _hold_back() -> None:
    """Python forgets a signal that it caught for a new child before that child's first instruction."""
    _forking.holds_back = _steps is not None and SIGTERM not in signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])


def _let_through() -> None:
    if getattr(_forking, "holds_back", False):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])


def _restore_default_in_child() -> None:
    """A child has nothing to flush until it records something, and many never do."""
    global _ending
    _ending = None
    main_thread_actions.add(_install)
    current = signal.getsignal(SIGTERM)
    if isinstance(current, _Handler) and current.replaced is SIG_DFL:
        signal.signal(SIGTERM, SIG_DFL)
    _let_through()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_back, after_in_parent=_let_through, after_in_child=_restore_default_in_child)
