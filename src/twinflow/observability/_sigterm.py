"""Gets the last records out when SIGTERM ends the process, which runs no exit hook.

Only the signal's default action is replaced: the process still dies of SIGTERM, a little later. An application's own
handler is left to decide. But servers such as uvicorn shut down, put the default back and raise the signal again, so we
have to notice when a handler is taken away. We therefore stand in front of it, with an object that only the `signal`
module holds, and look again as soon as that object is let go.
"""

import os
import signal
import threading
import traceback
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

_GATHER_SECONDS, _DELIVER_SECONDS = 1.0, 75.0
_RETRY_SECONDS, _MOST_RETRIES = 0.001, 300
_RECORDING = ("twinflow._telemetry.", "twinflow.observability.", "opentelemetry.sdk.", "logging.")
"""The packages whose code may hold a lock that the last export needs, or a record that is not yet queued."""

Step = Callable[[], None]


def flush_on_sigterm(gather: Step, deliver: Step) -> None:
    """`gather` queues what is left, and `deliver` waits for it to arrive. Only the main thread can set a handler."""
    # In a container's first process, SIGTERM has no default action.
    if threading.current_thread() is not threading.main_thread() or os.getpid() == 1:
        return
    current = signal.getsignal(signal.SIGTERM)
    if isinstance(current, _Guard):
        current.steps[:] = gather, deliver
    elif current is signal.SIG_DFL or callable(current):
        guard = _Guard(current, [gather, deliver])
        guard.watch = weakref.finalize(guard, _look_again, guard.steps)
        guard.watch.atexit = False
        signal.signal(signal.SIGTERM, guard)


def _look_again(steps: list[Step]) -> None:
    flush_on_sigterm(*steps)


def _is_recording(frame: FrameType | None) -> bool:
    """Whether the signal interrupted telemetry's own code, which stands still until the handler returns."""
    stack = traceback.walk_stack(frame) if frame else ()
    return any(f"{each.f_globals.get('__name__')}.".startswith(_RECORDING) for each, _ in stack)


class _Guard:
    watch: "weakref.finalize[Any, Any]"

    def __init__(self, behind: Any, steps: list[Step]) -> None:
        self._behind = behind
        self.steps = steps
        self._retries = 0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if callable(self._behind):
            self._behind(number, frame)
        # A later handler that calls the one it replaced would not have called the default.
        elif id(signal.getsignal(signal.SIGTERM)) != id(self):
            return
        elif self._retries < _MOST_RETRIES and _is_recording(frame):
            self._retries += 1
            threading.Timer(_RETRY_SECONDS, os.kill, (os.getpid(), signal.SIGTERM)).start()
        else:
            self.watch.detach()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A second SIGTERM ends the wait.
            gathered = threading.Event()
            last = threading.Thread(target=self._finish, args=(gathered,), name="twinflow last export")
            last.start()
            # The code that the signal interrupted may still hold a lock that a step needs. If so, it has to go on.
            if gathered.wait(_GATHER_SECONDS):
                last.join(_DELIVER_SECONDS)

    def _finish(self, gathered: threading.Event) -> None:
        gather, deliver = self.steps
        try:
            gather()
            gathered.set()
            deliver()
        finally:
            os.kill(os.getpid(), signal.SIGTERM)
