"""Private files, durable writes and a lock between processes."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable, Iterator
from io import FileIO
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

LOCK_TIMEOUT = 30.0
"""Seconds to wait for another process to let go of a store."""

if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _unlock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def sync_directory(directory: str | Path) -> None:
        """Windows cannot open a directory to flush it. NTFS journals a rename."""

else:
    import fcntl

    def _try_lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)

    def sync_directory(directory: str | Path) -> None:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Some network file systems have nothing to flush for a directory.
                raise
        finally:
            os.close(descriptor)


def open_private(path: str, mode: str) -> FileIO:
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


def make_private_directory(directory: Path) -> None:
    if not directory.is_dir():
        make_private_directory(directory.parent)
        directory.mkdir(mode=0o700, exist_ok=True)
        sync_directory(directory.parent)


def write_all(file: FileIO, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def write_durably(path: str, data: bytes) -> None:
    try:
        with open_private(path, "w") as file:
            write_all(file, data)
            os.fsync(file.fileno())
    except OSError:
        Path(path).unlink(missing_ok=True)
        raise


def retry(attempt: Callable[[], Result], busy: Callable[[Exception], bool]) -> Result:
    deadline, pause = time.monotonic() + LOCK_TIMEOUT, 0.0002
    while True:
        try:
            return attempt()
        except Exception as error:
            if not busy(error):
                raise
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has held its lock for {LOCK_TIMEOUT:g} s") from error
            time.sleep(pause := min(2 * pause, 0.005))


@contextlib.contextmanager
def locked(path: str) -> Iterator[None]:
    """Raises BlockingIOError if another process holds the lock. The system releases it when its holder dies."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    except FileNotFoundError:
        make_private_directory(Path(path).parent)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            _try_lock(descriptor)
        except PermissionError as error:  # As Windows says it.
            raise BlockingIOError from error
        try:
            yield
        finally:
            _unlock(descriptor)
    finally:
        os.close(descriptor)
