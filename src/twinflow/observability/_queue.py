"""A bounded queue in front of an exporter, which counts and reports all that it loses.

It stands in for the SDK's batch processors. Those size batches by count alone, so a batch of large spans passes gRPC's
message limit; they ignore failed exports; and they hold up exit for 30 s.
"""

import logging
import math
import os
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable
from time import monotonic, thread_time
from typing import Any, Generic, TypeVar

from attrs import frozen
from opentelemetry import context

Item = TypeVar("Item")

_logger = logging.getLogger("twinflow.export")

EXIT_STALL_SECONDS = 3.0
"""How long exit waits for a delivery, beyond twice the time that the last one took."""
EXIT_SECONDS = 60.0
"""How long exit waits in all, for a receiver that keeps taking batches. A full queue needs 550 records a second."""
_REPORT_EVERY_SECONDS = 60.0
_MAX_PATIENCE_SECONDS = 0.5
_ADVICE = "Check the endpoint and its protocol. If the receiver is slow, call flush_otel_providers() before exit."


class RejectedError(Exception):
    """The receiver took a batch, but for `count` of its records."""

    def __init__(self, count: int, reason: str) -> None:
        self.count = count
        self.reason = reason


@frozen
class Limits:
    """A size is an estimate, in characters, of an item once it is encoded."""

    queue_items: int = 32_768
    queue_size: int = 64_000_000
    batch_items: int = 1024
    batch_size: int = 1_000_000  # At four bytes a character, still below the 4 MiB that gRPC servers accept.
    delay_seconds: float = 1.0


class ExportQueue(Generic[Item]):
    """Hands items to `export` in batches, on a thread of its own.

    Encoding a span takes longer than making one, and both need the GIL, so a busy workflow outruns even an instant
    receiver. When the queue is full, the producer therefore waits, but only on credit: each delivered batch earns twice
    the CPU time that it took. That keeps up with a healthy receiver, while a slow one earns little and a dead one none.
    """

    def __init__(
        self,
        export: Callable[[list[Item]], bool],
        shut_down: Callable[[], object],
        noun: str,
        label: str,
        limits: Limits,
    ) -> None:
        self._export = export
        self._shut_down = shut_down
        self._noun = noun
        self.label = label
        self._limits = limits
        self.closed = False
        self._start()
        _QUEUES.add(self)

    def _start(self) -> None:
        # Re-entrant, because the garbage collector can end an abandoned run's spans at any allocation.
        self._lock = threading.RLock()
        self._work = threading.Condition(self._lock)
        self._progress = threading.Condition(self._lock)
        self._items: deque[tuple[Item, int]] = deque()
        self._size = 0
        # Counts of items since the start. Those between `_settled` and `_accepted` are queued or being exported.
        self._accepted = self._settled = self._wanted = 0
        self._undelivered_since = math.inf
        self._delivery_seconds = 0.0
        self._exit_began: float | None = None
        self._patience = 0.0
        self._lost: Counter[str] = Counter()
        self._rejection = ""
        self._reported = self._lost_at_flush = 0
        self._next_report = 0.0
        threading.Thread(target=self._drain, name=f"twinflow export of {self._noun}", daemon=True).start()

    def put(self, item: Item, size: int) -> None:
        with self._lock:
            if self.closed:
                cause = "made after shutdown"
            elif self._has_room() or self._wait_for_room():
                self._items.append((item, size))
                self._size += size
                self._accepted += 1
                if len(self._items) == 1 or self._has_batch():
                    self._work.notify()
                return
            else:
                cause = "did not fit in the queue"
            self._lost[cause] += 1
        self._report()

    def flush(self, seconds: float) -> bool:
        """Export what is queued now. True if that was done in time, and nothing was lost since the last flush."""
        with self._lock:
            target = self._hurry()
            in_time = self._progress.wait_for(lambda: self._settled >= target or self.closed, seconds)
            lost_before, self._lost_at_flush = self._lost_at_flush, self._lost.total()
            return in_time and self._lost_at_flush == lost_before

    def begin_exit(self) -> None:
        """Start the clock for `close`, so that several queues can run out their time side by side."""
        with self._lock:
            self._hurry()
            self._exit_began = self._exit_began or monotonic()

    def close(self) -> None:
        self.begin_exit()
        with self._lock:
            if self.closed:
                return
            # Not what arrives from now on, or a busy daemon thread would hold up exit.
            target = self._accepted
            while self._settled < target and (seconds := self._seconds_left()) > 0:
                self._progress.wait(min(seconds, EXIT_STALL_SECONDS))
            if unsent := self._accepted - self._settled:
                self._lost["unsent at shutdown"] += unsent
            self.closed = True
            self._items.clear()
            self._next_report = 0.0
            self._work.notify()
        self._report()
        try:
            self._shut_down()
        except Exception:
            _logger.exception("Could not shut down the exporter of %s to %s.", self._noun, self.label)

    def _seconds_left(self) -> float:
        assert self._exit_began is not None
        stalled = max(self._undelivered_since, self._exit_began) + EXIT_STALL_SECONDS + 2 * self._delivery_seconds
        return min(stalled, self._exit_began + EXIT_SECONDS) - monotonic()

    def _hurry(self) -> int:
        self._wanted = self._accepted
        self._work.notify()
        return self._wanted

    def _has_room(self) -> bool:
        return len(self._items) < self._limits.queue_items and self._size < self._limits.queue_size

    def _has_batch(self) -> bool:
        return len(self._items) >= self._limits.batch_items or self._size >= self._limits.batch_size

    def _is_due(self) -> bool:
        hurried = self._wanted > self._settled or self._exit_began is not None
        return hurried or self._has_batch()

    def _wait_for_room(self) -> bool:
        if self._patience <= 0:
            return False
        began = monotonic()
        has_room = self._progress.wait_for(self._has_room, self._patience)
        self._patience -= monotonic() - began
        return has_room

    def _drain(self) -> None:
        # Keeps an instrumented HTTP or gRPC client from tracing the export itself.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True))
        while batch := self._next_batch():
            count, began, cpu_before = len(batch), monotonic(), thread_time()
            lost, cause = self._send(batch)
            del batch
            with self._lock:
                if self.closed:
                    return
                if lost:
                    self._lost[cause] += lost
                if lost == count:
                    self._patience = 0.0
                else:
                    self._patience = min(self._patience + 2 * (thread_time() - cpu_before), _MAX_PATIENCE_SECONDS)
                    self._undelivered_since, self._delivery_seconds = math.inf, monotonic() - began
            self._report()  # Outside the lock, because a log handler may take locks of its own, or make spans.
            with self._lock:
                self._settled += count
                self._progress.notify_all()

    def _send(self, batch: list[Item]) -> tuple[int, str]:
        """How many items were lost, and why."""
        try:
            return (0, "") if self._export(batch) else (len(batch), "refused or undeliverable")
        except RejectedError as rejected:
            self._rejection = rejected.reason
            # Metrics are rejected by the point, and queued by the collection.
            return min(rejected.count, len(batch)), "rejected by the receiver"
        except Exception as error:
            return len(batch), f"failed with {type(error).__name__} in the exporter"

    def _next_batch(self) -> list[Item]:
        """Wait until a batch is due. It is empty once the queue is closed."""
        limits = self._limits
        batch: list[Item] = []
        with self._lock:
            self._work.wait_for(lambda: self._items or self.closed)
            self._work.wait_for(self._is_due, limits.delay_seconds)
            room = limits.batch_size
            # An item that is larger than a batch goes alone, so that it takes no others with it if it is refused.
            while self._items and len(batch) < limits.batch_items and (not batch or self._items[0][1] <= room):
                item, size = self._items.popleft()
                batch.append(item)
                room -= size
                self._size -= size
            self._undelivered_since = min(self._undelivered_since, monotonic())
            self._progress.notify_all()
        return batch

    def _report(self) -> None:
        if monotonic() < self._next_report or (lost := self._lost.total()) == self._reported:
            return
        self._next_report, self._reported = monotonic() + _REPORT_EVERY_SECONDS, lost
        _logger.warning(
            "telemetry.lost: %d %s did not reach %s (%s). %s",
            lost,
            self._noun,
            self.label,
            ", ".join(f"{count} {cause}" for cause, count in list(self._lost.items())),
            f"The receiver said: {self._rejection!r:.300}" if self._rejection else _ADVICE,
        )


_QUEUES: "weakref.WeakSet[ExportQueue[Any]]" = weakref.WeakSet()


def _restart_in_child() -> None:
    """A forked child has none of the threads, and must not send again what its parent has queued."""
    for queue in list(_QUEUES):
        queue._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
