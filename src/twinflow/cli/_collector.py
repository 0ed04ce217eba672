"""The garbage collector's settings, which a command may change since the process is its own."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def never_collecting() -> Iterator[None]:
    """For a command that reads a trace, prints and exits.

    A trace becomes millions of objects in cycles, none of them garbage. Scanning and freeing them is wasted time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """For a command that holds many spans, but runs for too long to keep its garbage."""
    usual = gc.get_threshold()
    gc.set_threshold(200_000, 5, 5)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
