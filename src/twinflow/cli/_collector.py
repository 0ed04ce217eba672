"""For a command that reads a trace, prints and exits."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from twinflow.traces._memory import collector_paused


@contextmanager
def never_collecting() -> Iterator[None]:
    """What is read from a trace is millions of objects in cycles. Freeing them takes a quarter of a command's time."""
    with collector_paused():
        yield
        gc.freeze()
