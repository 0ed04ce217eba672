"""Keeps forks and gRPC requests apart. A child that was forked during a request can abort when it uses gRPC."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from twinflow._telemetry.process import after_fork
from twinflow.observability._waiting import wait_until

PATIENCE_SECONDS = 1.0
"""A fork waits for a request until that is this old."""

_forking = threading.RLock()
_requests: dict[int, float] = {}
"""When each thread's request began."""
_is_usable = True


def is_grpc_usable() -> bool:
    return _is_usable


@contextmanager
def grpc_request() -> Iterator[None]:
    with _forking:
        _requests[threading.get_ident()] = monotonic()
    try:
        yield
    finally:
        _requests.pop(threading.get_ident(), None)


def _wait_for_requests() -> None:
    _forking.acquire()
    if began := list(_requests.values()):
        wait_until(lambda: not _requests, min(began) + PATIENCE_SECONDS - monotonic())


def _restart_in_child() -> None:
    global _forking, _is_usable
    _forking, _is_usable = threading.RLock(), _is_usable and not _requests
    _requests.clear()


after_fork(_restart_in_child)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_requests, after_in_parent=lambda: _forking.release())
