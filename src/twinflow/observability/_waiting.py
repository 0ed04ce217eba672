"""The one way in which a flush waits for a receiver."""

from collections.abc import Callable
from time import monotonic, sleep


def wait_until(is_done: Callable[[], bool], seconds: float) -> bool:
    """Whether it was done in time. Unlike a condition's wait it never holds a lock, so SIGTERM can flush from here."""
    began = monotonic()
    while not is_done():
        if (waited := monotonic() - began) >= seconds:
            return False
        sleep(min(0.001 + waited / 10, 0.05, seconds - waited))
    return True
