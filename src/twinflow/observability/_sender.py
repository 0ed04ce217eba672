"""Gets a batch of any signal to an OTLP receiver: it splits what is too large, and tries again after an outage."""

import logging
import os
import random
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from time import monotonic
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from twinflow.observability._encoding import LEVELS, REQUESTS, encoder_of
from twinflow.observability._otlp import OtlpTarget
from twinflow.observability._queue import LossError
from twinflow.observability._transports import Reply, Transport, transport_to

_logger = logging.getLogger("twinflow.export")

RETRY_SECONDS = 300.0
"""How long one request is tried, so that one which can never be delivered does not hold up the rest for good."""
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED_PAUSE = 0.1, 2.0, 60.0
# A receiver often takes a request that it is slow to answer, so giving up early sends its records twice.
_DEFAULT_TIMEOUT, _LONGEST_TIMEOUT = 30.0, 86_400.0
_WARN_AFTER_SECONDS, _WARN_EVERY_SECONDS = 1.0, 60.0
_MOST_BYTES, _FEWEST_BYTES = 4_000_000, 2000  # gRPC servers accept 4 MiB.
_jitter: Callable[[float, float], float] = random.SystemRandom().uniform

Loss = tuple[int, str, str]
"""How many records, the cause, and the detail."""


class OtlpSender:
    """The exporter behind a queue. Only that queue's thread calls `export`."""

    def __init__(self, target: OtlpTarget) -> None:
        self.transport = transport_to(target)
        self.retry_cause: Reply | None = None
        """Why the request in hand has to be sent again."""
        self.is_exiting: Callable[[], bool] = bool
        """Its queue sets this."""
        self._encode = encoder_of(target.signal)
        self._decode = REQUESTS[target.signal].FromString
        self._levels = LEVELS[target.signal]
        self._most_bytes = _MOST_BYTES
        self._next_warning = 0.0
        self._closed = threading.Event()
        self._pid = os.getpid()
        self._inherited: list[Transport] = []

    def export(self, batch: Sequence[Any]) -> None:
        """Raises `LossError` unless every record arrived."""
        if self._pid != os.getpid():
            # The connection is the parent's. It is kept, because letting it go would close it.
            self._inherited.append(self.transport)
            self._pid, self.transport = os.getpid(), transport_to(self.transport.target)
        if losses := self._export(batch):
            raise LossError(sum(count for count, _, _ in losses), *losses[-1][1:])

    def shutdown(self) -> None:
        self._closed.set()
        if self._pid == os.getpid():
            self.transport.close()

    def _export(self, batch: Sequence[Any]) -> list[Loss]:
        try:
            body = self._encode(batch)
        except Exception as error:
            if len(batch) == 1:
                return [(1, "could not be encoded", f"Encoding raised {type(error).__name__}.")]
            return self._export(batch[: len(batch) // 2]) + self._export(batch[len(batch) // 2 :])
        return self._deliver(body)

    def _deliver(self, body: bytes) -> list[Loss]:
        halves = _halves(self._decode(body), self._levels) if len(body) > self._most_bytes else []
        if not halves:
            reply = self._send(body)
            if reply.outcome == "accepted":
                return _rejections(reply.body)
            request = self._decode(body)
            if reply.outcome != "too large" or not (halves := _halves(request, self._levels)):
                count = _count(request, self._levels)
                return [(count, "refused or undeliverable", f"The cause: {reply.reason!r:.300}")]
            self._most_bytes = max(len(body) * 3 // 4, _FEWEST_BYTES)
        return [loss for half in halves for loss in self._deliver(half.SerializeToString())]

    def _send(self, body: bytes) -> Reply:
        began, pause = monotonic(), _FIRST_PAUSE
        while not self._closed.is_set():
            reply = self.transport.send(body, min(self.transport.target.timeout or _DEFAULT_TIMEOUT, _LONGEST_TIMEOUT))
            self.retry_cause = reply if reply.outcome in ("busy", "unreachable") else None
            if self.retry_cause is None or monotonic() - began > RETRY_SECONDS:
                return reply
            asked_until = monotonic() + min(reply.retry_after, _LONGEST_ASKED_PAUSE)
            self._warn_of_delay(reply, max(asked_until, monotonic()) - began)
            self._closed.wait(pause * _jitter(0.7, 1))
            # Exit would not outlast a long pause, and the receiver may be back sooner than it said.
            while (left := asked_until - monotonic()) > 0 and not self.is_exiting() and not self._closed.is_set():
                self._closed.wait(min(left, _FIRST_PAUSE))
            pause = min(2 * pause, _LONGEST_PAUSE)
        return Reply("refused", "export has been shut down")

    def _warn_of_delay(self, reply: Reply, seconds: float) -> None:
        if seconds >= _WARN_AFTER_SECONDS and monotonic() >= self._next_warning and not self._closed.is_set():
            self._next_warning = monotonic() + _WARN_EVERY_SECONDS
            target = self.transport.target
            _logger.warning(
                "telemetry.delayed: %s cannot be sent to %s (%.300r). They are queued, and will be sent again.",
                target.signal,
                target.label,
                reply.reason,
            )


def _rejections(body: bytes) -> list[Loss]:
    # The replies of all three signals are the same on the wire. Some receivers answer in JSON or plain text.
    with suppress(DecodeError):
        partial = ExportTraceServiceResponse.FromString(body).partial_success
        if partial.rejected_spans > 0:
            detail = f"The receiver said: {partial.error_message!r:.300}"
            return [(partial.rejected_spans, "rejected by the receiver", detail)]
    return []


def _children(message: Any, level: str) -> Any:
    return getattr(getattr(message, message.WhichOneof("data")) if level == "data_points" else message, level)


def _count(message: Any, levels: Sequence[str]) -> int:
    return sum(_count(child, levels[1:]) for child in _children(message, levels[0])) if levels else 1


def _halves(request: Any, levels: Sequence[str]) -> list[Any]:
    """Two requests that share its records, cut at the first level that has several. None if it holds one record."""
    if _count(request, levels) < 2:
        return []
    halves = first, second = [deepcopy(request), deepcopy(request)]
    for level in levels:
        head, tail = _children(first, level), _children(second, level)
        if middle := len(head) // 2:
            del head[middle:], tail[:middle]
            break
        first, second = head[0], tail[0]
    return halves
