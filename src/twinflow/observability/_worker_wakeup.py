"""Makes sure that a `multiprocessing` worker runs its handler of SIGTERM.

Python runs a handler between two instructions of the main thread. If the signal comes just as that thread begins to
wait for a lock, the wait is not interrupted and there is no next instruction. `Pool.terminate` often hits that moment.

So a thread learns of the signal through `signal.set_wakeup_fd`, and interrupts the wait with SIGURG, which does nothing
else. A second SIGTERM would not be harmless: the first may have been handled after all.
"""

import os
import signal
import threading
from contextlib import suppress
from multiprocessing.util import register_after_fork
from time import sleep

_NUDGE_SECONDS = 0.05

_writer: int | None = None
_is_awake = False


def wake_on_sigterm() -> bool:
    """Call it on the main thread. False if the application uses the wakeup descriptor or SIGURG, which it keeps."""
    global _writer
    if signal.getsignal(signal.SIGURG) not in (signal.SIG_DFL, _note_awake):
        return False
    try:
        if _writer is None:
            reader, writer = os.pipe()
            os.set_blocking(writer, False)
            threading.Thread(target=_watch, args=[reader], name="twinflow watch for SIGTERM", daemon=True).start()
            _writer = writer
        earlier = signal.set_wakeup_fd(_writer, warn_on_full_buffer=False)
        if earlier not in (-1, _writer):
            signal.set_wakeup_fd(earlier)  # The only way to ask who has it is to take it.
            return False
    except (OSError, RuntimeError, ValueError):  # Out of descriptors or threads, or the program has closed the pipe.
        return False
    signal.signal(signal.SIGURG, _note_awake)
    return True


def _note_awake(*_: object) -> None:
    global _is_awake
    _is_awake = True


def _watch(reader: int) -> None:
    global _is_awake
    with suppress(OSError):
        while numbers := os.read(reader, 64):
            _is_awake = signal.SIGTERM not in numbers
            while not _is_awake and signal.getsignal(signal.SIGURG) is _note_awake:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
                sleep(_NUDGE_SECONDS)


def _leave_to_parent() -> None:
    global _writer
    if _writer is not None:
        _writer = None
        signal.set_wakeup_fd(-1)


def _drop_parents_descriptor(_: object) -> None:
    """A forked worker never returns to its parent's event loop. From Python 3.12, asyncio does this itself."""
    signal.set_wakeup_fd(-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
    register_after_fork(signal, _drop_parents_descriptor)
