"""Gets the last records out when SIGTERM ends the process, which runs no exit hook.

Only the signal's default action is replaced: the process still dies of SIGTERM, at most `LIMIT_SECONDS` later.

A handler in Python cannot promise that. It runs only on the main thread, and only between two instructions, so it never
runs if the signal comes just as that thread begins to wait for a lock. So the work is shared out:

- Python's handler in C writes to the wakeup socket, which wakes the two threads of `_Watch`.
- One of those does the last export, and the other ends the process when that is done or time is up.
- `_Guard`, the handler in Python, stops the main thread meanwhile, as the default action would have.

An application's own handler is left to decide. But servers such as uvicorn shut down, put the default back and raise
the signal again, so we have to notice when a handler is taken away. A `_Guard` therefore stands in front of it too.
Only the `signal` module holds that object, and we look again as soon as it is let go.

Only the main thread can set a handler, so another thread asks it to. For as long as the main thread is waiting and
cannot answer, `faulthandler` writes to the socket. That is no use at other times: it may crash on a running thread.
"""

import _thread
import faulthandler
import os
import signal
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from signal import SIG_DFL, SIGTERM
from time import sleep
from types import FrameType
from typing import Any

from twinflow.observability._c_signals import (
    DEFAULT,
    MainThreadCall,
    handler_address,
    relay_address,
    set_handler_address,
)

LIMIT_SECONDS = 75.0
_GATHER_SECONDS, _CHECK_SECONDS = 5.0, 1.0
_TRIES_TO_STOP, _RETRY_SECONDS = 300, 0.001
_RECORDING = ("twinflow._telemetry.", "twinflow.observability.", "opentelemetry.sdk.", "logging.")
"""The packages whose code may hold a lock that the last export needs, or a record that is not yet queued."""
# On the socket, besides the numbers of signals. The letters that `faulthandler` writes are above those too.
_RELAY_SET, _TERMINATE = 0, 255

Step = Callable[[], None]

_watch: "_Watch | None" = None
_forking = threading.local()


def flush_on_sigterm(gather: Step, deliver: Step) -> None:
    """`gather` queues what is left, and `deliver` waits for it to arrive. Any thread may call this."""
    global _watch
    if sys.platform == "win32":
        return
    if _watch is None:
        _watch = _Watch(gather, deliver)
        os.register_at_fork(before=_hold_back, after_in_parent=_let_through, after_in_child=_restart_in_child)
    _watch.steps = gather, deliver
    _install()


def _install() -> None:
    # In a container's first process, SIGTERM has no default action.
    if _watch is None or _watch.signalled.is_set() or _watch.is_closed or os.getpid() == 1:
        return
    if threading.current_thread() is not threading.main_thread():
        if not _watch.awaits_main_thread and not isinstance(signal.getsignal(SIGTERM), _Guard):
            _watch.ask_main_thread()
        return
    _watch.main_thread_answered()
    current = signal.getsignal(SIGTERM)
    if current is SIG_DFL or (callable(current) and not isinstance(current, _Guard)):
        signal.signal(SIGTERM, _Guard(current))
        _watch.pythons_handler = handler_address(SIGTERM)
    if _guards_default() and _watch.take_wakeup_socket():
        _watch.set_relay()


_INSTALL = MainThreadCall(_install)
_DROP_WAKEUP_SOCKET = MainThreadCall(lambda: signal.set_wakeup_fd(-1))


def _guards_default() -> bool:
    handler = signal.getsignal(SIGTERM)
    return isinstance(handler, _Guard) and handler.behind is SIG_DFL


def _die() -> None:
    set_handler_address(SIGTERM, DEFAULT)
    os.kill(os.getpid(), SIGTERM)


def _is_recording(frame: FrameType | None) -> bool:
    """Whether the signal interrupted telemetry's own code, which stands still until the handler returns."""
    stack = traceback.walk_stack(frame) if frame else ()
    return any(f"{each.f_globals.get('__name__')}.".startswith(_RECORDING) for each, _ in stack)


class _Guard:
    def __init__(self, behind: Any) -> None:
        self.behind = behind
        weakref.finalize(self, _install).atexit = False

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if callable(self.behind):
            self.behind(number, frame)
        # A later handler that calls the one it replaced would not have called the default.
        elif signal.getsignal(SIGTERM) is self and _watch is not None:
            _watch.terminate()
            if not _is_recording(frame):
                _watch.stop_main_thread()


class _Watch:
    """The two threads of one process that wait for SIGTERM. They start now, since none can while Python exits."""

    def __init__(self, gather: Step, deliver: Step, pythons_handler: int | None = None) -> None:
        self.steps = gather, deliver
        self.signalled, self._gathered, self._delivered = threading.Event(), threading.Event(), threading.Event()
        self.awaits_main_thread = self._uses_faulthandler = self._has_stopped_main_thread = self.is_closed = False
        self.pythons_handler = pythons_handler
        self._relays_set = 0
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(True)
        self._writer.setblocking(False)
        threading.Thread(target=self._export, name="twinflow export at SIGTERM", daemon=True).start()
        threading.Thread(target=self._keep_time, name="twinflow time limit of SIGTERM", daemon=True).start()

    def ask_main_thread(self) -> None:
        self.awaits_main_thread = True
        if signal.getsignal(SIGTERM) is SIG_DFL:
            self._uses_faulthandler = True
            faulthandler.register(SIGTERM, self._writer, all_threads=False)
        _INSTALL.request()

    def main_thread_answered(self) -> None:
        if self._uses_faulthandler:
            faulthandler.unregister(SIGTERM)
            signal.signal(SIGTERM, signal.getsignal(SIGTERM))  # In case the application has set one meanwhile.
        self.awaits_main_thread = self._uses_faulthandler = False

    def take_wakeup_socket(self) -> bool:
        """False if an event loop has it. That loop then wakes the main thread itself."""
        earlier = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        if is_taken := earlier not in (-1, self._writer.fileno()):
            signal.set_wakeup_fd(earlier)
        return not is_taken

    def set_relay(self) -> bool:
        """Any `signal.signal` replaces the relay. So while it stands, no SIGTERM has gone to another handler."""
        if handler_address(SIGTERM) != self.pythons_handler:
            return False  # It stands already, or C code has set a handler.
        self._relays_set += 1
        self._writer.send(bytes([_RELAY_SET]))
        # Looked at again, because sending lets other threads run.
        if _guards_default():
            set_handler_address(SIGTERM, relay_address())
        return True

    def leave_to_parent(self) -> None:
        self.main_thread_answered()
        earlier = signal.set_wakeup_fd(-1)
        if earlier != self._writer.fileno() and not _guards_default():
            signal.set_wakeup_fd(earlier)
        if not self.is_closed:
            self._reader.close()
            self._writer.close()

    def terminate(self) -> None:
        if self.is_closed:
            _die()
        try:
            self._writer.send(bytes([_TERMINATE]))
        except BlockingIOError:
            pass  # It has been told often enough.
        except OSError:
            _die()

    def stop_main_thread(self) -> None:
        if not self._has_stopped_main_thread:
            self._has_stopped_main_thread = True
            # The code that the signal interrupted may hold a lock that the export needs. If so, it has to go on.
            if self._gathered.wait(_GATHER_SECONDS):
                sleep(LIMIT_SECONDS)

    def _wait_for_sigterm(self) -> bool:
        """False if the program has closed every file, as one does that turns itself into a daemon."""
        relays_seen = 0
        with suppress(OSError):
            while byte := self._reader.recv(1):
                relays_seen += byte[0] == _RELAY_SET
                was_relayed = relays_seen == self._relays_set and handler_address(SIGTERM) == relay_address()
                if byte[0] >= signal.NSIG or (byte[0] == SIGTERM and was_relayed):
                    return True
        return False

    def _export(self) -> None:
        if not self._wait_for_sigterm():
            self.is_closed = True
            _DROP_WAKEUP_SOCKET.request()
            return
        self.signalled.set()
        try:
            for _ in range(_TRIES_TO_STOP):
                if self._has_stopped_main_thread or not _guards_default():
                    break
                _thread.interrupt_main(SIGTERM)
                sleep(_RETRY_SECONDS)
            set_handler_address(SIGTERM, DEFAULT)  # A second SIGTERM ends the wait.
            gather, deliver = self.steps
            gather()
            self._gathered.set()
            deliver()
        finally:
            self._delivered.set()

    def _keep_time(self) -> None:
        while not self.signalled.wait(_CHECK_SECONDS):
            if self.is_closed:
                return
            # The program has put the guard back after a handler of its own, or its event loop had the wakeup socket.
            if _guards_default() and self.set_relay():
                _INSTALL.request()
        self._delivered.wait(LIMIT_SECONDS)
        _die()


def _hold_back() -> None:
    """Until a child has threads of its own, its SIGTERM would be forgotten, or would wake its parent's."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])


def _let_through() -> None:
    if SIGTERM not in getattr(_forking, "mask", ()):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [SIGTERM])


def _restart_in_child() -> None:
    global _watch
    assert _watch is not None
    try:
        _watch.leave_to_parent()
        _watch = _Watch(*_watch.steps, _watch.pythons_handler)
        _install()
    finally:
        _let_through()
