"""A bounded queue in front of an exporter, which counts and reports all that it loses.

It stands in for the SDK's batch processors. Those size batches by count alone, so a batch of large spans passes gRPC's
message limit; they ignore failed exports; and they hold up exit for 30 s.
"""

import logging
import math
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from time import monotonic, sleep
from typing import Any, Generic, TypeVar

from attrs import frozen

from twinflow._telemetry.process import after_fork
from twinflow.observability._transports import Reply
from twinflow.observability._waiting import wait_until

Item = TypeVar("Item")

_logger = logging.getLogger("twinflow.export")

EXIT_STALL_SECONDS = 20.0
"""How long a receiver may be slow or busy before exit gives up on it. Kubernetes allows 30 s for the whole stop."""
EXIT_ABSENT_SECONDS = 3.0
"""How long exit waits for a receiver that cannot be reached, or that had stalled long before."""
EXIT_SECONDS = 60.0
"""How long exit waits in all, for a receiver that keeps taking batches. A full queue needs 550 records a second."""
_REPORT_EVERY_SECONDS = 60.0
_DUE_ITEMS = 1024
_LOOKS_PER_DELAY = 5
_ADVICE = "Check the endpoint and its protocol. If the receiver is slow, call flush_otel_providers() before exit."


class LossError(Exception):
    """`count` of a batch's records did not arrive. `cause` follows a number, and `detail` is a sentence."""

    def __init__(self, count: int, cause: str, detail: str) -> None:
        self.count = count
        self.cause = cause
        self.detail = detail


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

    `put` never waits for the exporter, since it runs on the event loop: what does not fit is dropped, and counted.
    `retry_cause` gives the reply after which the exporter is trying again, if it is.
    """

    def __init__(
        self,
        export: Callable[[list[Item]], bool],
        shut_down: Callable[[], object],
        noun: str,
        label: str,
        limits: Limits,
        retry_cause: Callable[[], Reply | None] = lambda: None,
    ) -> None:
        self._retry_cause = retry_cause
        self._export = export
        self._shut_down = shut_down
        self._noun = noun
        self.label = label
        self._limits = limits
        self._due_items = min(limits.batch_items, _DUE_ITEMS, limits.queue_items)
        self._crowded = limits.queue_items * 3 // 4
        self.closed = False
        self._start()
        _QUEUES.add(self)

    def _start(self) -> None:
        # Re-entrant, because the garbage collector can end an abandoned run's spans at any allocation.
        self._lock = threading.RLock()
        self._work = threading.Condition(self._lock)
        self._items: deque[Item] = deque()
        self._sizes: deque[int] = deque()
        self._size = 0
        # Counts of items since the start. Those between `_settled` and `_accepted` are queued or being exported.
        self._accepted = self._settled = self._wanted = 0
        self._undelivered_since = math.inf
        self._delivery_seconds = 0.0
        self._exit_began: float | None = None
        self._lost: Counter[str] = Counter()
        self._detail = ""
        self._reported = self._lost_at_flush = 0
        self._next_report = 0.0
        threading.Thread(target=self._drain, name=f"twinflow export of {self._noun}", daemon=True).start()

    def put(self, item: Item, size: int) -> None:
        limits = self._limits
        with self._lock:
            count, before = len(self._items) + 1, self._size
            if is_kept := count <= limits.queue_items and before < limits.queue_size and not self.closed:
                self._sizes.append(size)
                self._items.append(item)
                self._size += size
                self._accepted += 1
                if count == 1 or count == self._due_items or before < limits.batch_size <= before + size:
                    self._work.notify()
            else:
                self._lost["made after shutdown" if self.closed else "did not fit in the queue"] += 1
        if not is_kept:
            self._report()
        elif count > self._crowded:
            # An exporter that encodes more slowly than a busy workflow makes spans needs more than half of the GIL.
            sleep(0)

    def hurry(self) -> int:
        """Start exporting what is queued now. Returns how many items have been accepted so far."""
        with self._lock:
            self._wanted = self._accepted
            self._work.notify()
            return self._wanted

    def flush(self, seconds: float) -> bool:
        """Export what is queued now. True if that was done in time, and nothing was lost since the last flush."""
        target = self.hurry()
        in_time = wait_until(lambda: self._settled >= target or self.closed, seconds)
        with self._lock:
            lost_before, self._lost_at_flush = self._lost_at_flush, self._lost.total()
            return in_time and self._lost_at_flush == lost_before

    def begin_exit(self) -> None:
        """Start the clock for `close`, so that several queues can run out their time side by side."""
        with self._lock:
            self.hurry()
            self._exit_began = self._exit_began or monotonic()

    def is_exiting(self) -> bool:
        return self._exit_began is not None

    def flush_at_exit(self) -> None:
        """Wait as `close` does, but stay open if the receiver took everything."""
        if self._wait_for_receiver():
            self._next_report = 0.0
            self._report()
        else:
            self.close_now()

    def close(self) -> None:
        self._wait_for_receiver()
        self.close_now()

    def _wait_for_receiver(self) -> bool:
        self.begin_exit()
        # Not what arrives from now on, or a busy daemon thread would hold up exit.
        target = self._accepted
        if not self._wait_at_exit(target, EXIT_ABSENT_SECONDS) and self._seconds_left() > 0:
            # Said now, because a process manager may not wait for the total.
            _logger.warning(
                "telemetry.delayed: exit waits for %s to take %d %s.", self.label, target - self._settled, self._noun
            )
            self._wait_at_exit(target, EXIT_SECONDS)
        return self._settled >= target

    def close_now(self) -> None:
        with self._lock:
            if self.closed:
                return
            if unsent := self._accepted - self._settled:
                self._lost["unsent at shutdown"] += unsent
                if retry_cause := self._retry_cause():
                    self._detail = f"The cause: {retry_cause.reason!r:.300}. {_ADVICE}"
            self.closed = True
            self._items.clear()
            self._next_report = 0.0
            self._work.notify()
        self._report()
        try:
            self._shut_down()
        except Exception:
            _logger.exception("Could not shut down the exporter of %s to %s.", self._noun, self.label)

    def _wait_at_exit(self, target: int, seconds: float) -> bool:
        """Whether nothing is left to wait for."""
        wait_until(lambda: self._settled >= target or self.closed or self._seconds_left() <= 0, seconds)
        return self._settled >= target or self.closed

    def _seconds_left(self) -> float:
        assert self._exit_began is not None
        since = self._undelivered_since
        least = max(since, self._exit_began) + min(EXIT_ABSENT_SECONDS, EXIT_STALL_SECONDS)
        stalled = since + EXIT_STALL_SECONDS + 2 * self._delivery_seconds
        retry_cause = self._retry_cause()
        until = least if retry_cause and retry_cause.outcome == "unreachable" else max(least, stalled)
        return min(until, self._exit_began + EXIT_SECONDS) - monotonic()

    def _is_due(self) -> bool:
        hurried = self._wanted > self._settled or self.is_exiting()
        return hurried or len(self._items) >= self._due_items or self._size >= self._limits.batch_size

    def _drain(self) -> None:
        while batch := self._next_batch():
            count, began = len(batch), monotonic()
            lost, cause = self._send(batch)
            del batch
            with self._lock:
                if self.closed:
                    return
                if lost:
                    self._lost[cause] += lost
                if lost < count:
                    self._undelivered_since, self._delivery_seconds = math.inf, monotonic() - began
            self._report()  # Outside the lock, because a log handler may take locks of its own, or make spans.
            with self._lock:
                self._settled += count

    def _send(self, batch: list[Item]) -> tuple[int, str]:
        """How many items were lost, and why."""
        try:
            with _untraced():
                return (0, "") if self._export(batch) else (len(batch), "refused or undeliverable")
        except LossError as loss:
            self._detail = loss.detail
            # Metrics are lost by the point, and queued by the collection.
            return min(loss.count, len(batch)), loss.cause
        except Exception as error:
            return len(batch), f"failed with {type(error).__name__} in the exporter"

    def _next_batch(self) -> list[Item]:
        """Wait until a batch is due. It is empty once the queue is closed."""
        limits = self._limits
        batch: list[Item] = []
        with self._lock:
            self._work.wait_for(lambda: self._items or self.closed)
            for _ in range(_LOOKS_PER_DELAY):
                # An idle process sends early, so that little is left if it is killed.
                accepted = self._accepted
                if self._work.wait_for(self._is_due, limits.delay_seconds / _LOOKS_PER_DELAY):
                    break
                if self._accepted == accepted:
                    break
            room = limits.batch_size
            if len(self._items) <= limits.batch_items and self._size <= room:
                batch, self._size = list(self._items), 0
                self._items.clear()
                self._sizes.clear()
            # An item that is larger than a batch goes alone, so that it takes no others with it if it is refused.
            while self._items and len(batch) < limits.batch_items and (not batch or self._sizes[0] <= room):
                item, size = self._items.popleft(), self._sizes.popleft()
                batch.append(item)
                room -= size
                self._size -= size
            self._undelivered_since = min(self._undelivered_since, monotonic())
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
            self._detail or _ADVICE,
        )


def _find_suppression() -> Callable[[], AbstractContextManager[object]]:
    """What keeps an instrumented HTTP or gRPC client from tracing the export. Every instrumentation brings it."""
    try:
        return import_module("opentelemetry.instrumentation.utils").suppress_instrumentation  # type: ignore[no-any-return]
    except ImportError:
        return nullcontext


_untraced = _find_suppression()

_QUEUES: "weakref.WeakSet[ExportQueue[Any]]" = weakref.WeakSet()


def _restart_in_child() -> None:
    """A forked child has none of the threads, and must not send again what its parent has queued."""
    for queue in list(_QUEUES):
        queue._start()


after_fork(_restart_in_child)
