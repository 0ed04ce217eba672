"""Who is running which session, on one machine. The system frees a lock when its process dies, so nothing expires."""

import contextlib
import hashlib
import os
import struct
import sys
import threading
import weakref
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

from ._disk import make_private_directory
from ._leases import Lease, SessionKey, SessionUpdate


class SessionLocks(Protocol):
    """How a store keeps each session to one runner. All but `release` are called within its jobs."""

    def take(self, lease: Lease) -> bool: ...

    def admit(self, update: SessionUpdate) -> bool:
        """Whether the update's lease holds its session, having taken it if the update opens it."""

    def release(self, lease: Lease) -> None: ...

    def reserve(self, leases: Sequence[Lease]) -> list[SessionKey]:
        """Keep runners from those of the sessions that are free, to the end of the job, and say which they are."""

    def unheld(self, keys: Collection[SessionKey]) -> set[SessionKey]: ...


class Locks:
    """Within one process. A lease that is dropped without a release lets go of its session too."""

    def __init__(self) -> None:
        self._held: dict[SessionKey, tuple[str, weakref.ref[Lease]]] = {}
        self._mutex = threading.RLock()
        _ALL.add(self)

    def take(self, lease: Lease) -> bool:
        key, token = lease.key, lease.token
        with self._mutex:
            if key not in self._held and self._lock(key):
                self._held[key] = token, weakref.ref(lease, lambda _: self._free(key, token))
            return self.holds(lease)

    def holds(self, lease: Lease) -> bool:
        return self._held.get(lease.key, ("",))[0] == lease.token

    def admit(self, update: SessionUpdate) -> bool:
        return self.take(update.lease) if update.opens else self.holds(update.lease)

    def reserve(self, leases: Sequence[Lease]) -> list[SessionKey]:
        return [lease.key for lease in leases if self.take(lease)]

    def unheld(self, keys: Collection[SessionKey]) -> set[SessionKey]:
        return {key for key in keys if not self.is_held(key)}

    def is_held(self, key: SessionKey) -> bool:
        return key in self._held

    def release(self, lease: Lease) -> None:
        self._free(lease.key, lease.token)

    def _free(self, key: SessionKey, token: str) -> None:
        with self._mutex:
            if self._held.get(key, ("",))[0] == token:
                del self._held[key]
                self._unlock(key)

    def _lock(self, key: SessionKey) -> bool:
        return True

    def _unlock(self, key: SessionKey) -> None: ...

    def _forget(self) -> None:
        """A child holds none of its parent's sessions."""
        self._held, self._mutex = {}, threading.RLock()


class _FileLocks(Locks):
    """Each session is one byte of an empty file, which exists only while some process is running a session.

    There is one object for each file, since outside Linux, closing any descriptor drops all of a process's locks on it.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._descriptor: int | None = None

    def is_held(self, key: SessionKey) -> bool:
        with self._mutex:
            if key in self._held:
                return True
            try:
                self._path.stat()  # From Python 3.14, `exists` takes any error for absence.
            except FileNotFoundError:
                return False
            try:
                return _is_locked(self._open(), _offset_of(key))
            finally:
                self._close_if_unused()

    def _lock(self, key: SessionKey) -> bool:
        if _try_lock(self._open(), _offset_of(key)):
            return True
        self._close_if_unused()
        return False

    def _unlock(self, key: SessionKey) -> None:
        assert self._descriptor is not None
        _unlock(self._descriptor, _offset_of(key))
        self._close_if_unused()

    def _open(self) -> int:
        while self._descriptor is None:
            try:
                descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            except FileNotFoundError:
                make_private_directory(self._path.parent)
                continue
            _announce_use(descriptor)
            with contextlib.suppress(FileNotFoundError):  # Its last user may have removed it meanwhile.
                if os.path.samestat(os.fstat(descriptor), self._path.stat()):
                    self._descriptor = descriptor
                    break
            os.close(descriptor)
        return self._descriptor

    def _close_if_unused(self) -> None:
        if not self._held and self._descriptor is not None:
            descriptor, self._descriptor = self._descriptor, None
            _close_and_remove(descriptor, self._path)

    def _forget(self) -> None:
        super()._forget()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


_ALL: weakref.WeakSet[Locks] = weakref.WeakSet()
_BY_PATH: dict[Path, weakref.ref[Locks]] = {}
_FINDING = threading.RLock()


def file_locks(path: Path) -> Locks:
    """The locks that this process shares with all others that name the same file."""
    path = path.resolve()
    with _FINDING:
        locks = _BY_PATH[path]() if path in _BY_PATH else None
        if locks is None:
            locks = _FileLocks(path)
            _BY_PATH[path] = weakref.ref(locks, lambda _: _BY_PATH.pop(path, None))
        return locks


def _offset_of(key: SessionKey) -> int:
    # Some file systems cannot seek much further than 40 bits. Two sessions that collide only wait for each other.
    return 1 + int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:5])


if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int, offset: int) -> bool:
        os.lseek(descriptor, offset, os.SEEK_SET)
        with contextlib.suppress(PermissionError):
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
            return True
        return False

    def _unlock(descriptor: int, offset: int) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

    def _is_locked(descriptor: int, offset: int) -> bool:
        if is_free := _try_lock(descriptor, offset):
            _unlock(descriptor, offset)
        return not is_free

    def _announce_use(descriptor: int) -> None:
        """Windows does not remove a file that another process has open."""

    def _close_and_remove(descriptor: int, path: Path) -> None:
        os.close(descriptor)
        with contextlib.suppress(OSError):
            path.unlink()

else:
    import fcntl

    if sys.platform == "linux":
        # These locks belong to the descriptor, so they survive other code's reading the file, as for a backup.
        _KINDS = {fcntl.LOCK_SH: fcntl.F_RDLCK, fcntl.LOCK_EX: fcntl.F_WRLCK, fcntl.LOCK_UN: fcntl.F_UNLCK}
        _FLOCK = struct.Struct("hhqqi0q")

        def _set_lock(descriptor: int, operation: int, offset: int) -> None:
            command = fcntl.F_OFD_SETLK if operation & fcntl.LOCK_NB else fcntl.F_OFD_SETLKW
            fcntl.fcntl(descriptor, command, _FLOCK.pack(_KINDS[operation & ~fcntl.LOCK_NB], os.SEEK_SET, offset, 1, 0))

    else:

        def _set_lock(descriptor: int, operation: int, offset: int) -> None:
            fcntl.lockf(descriptor, operation, 1, offset)

    def _try_lock(descriptor: int, offset: int) -> bool:
        with contextlib.suppress(BlockingIOError, PermissionError):
            _set_lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, offset)
            return True
        return False

    def _unlock(descriptor: int, offset: int) -> None:
        _set_lock(descriptor, fcntl.LOCK_UN, offset)

    def _is_locked(descriptor: int, offset: int) -> bool:
        os.lseek(descriptor, offset, os.SEEK_SET)
        with contextlib.suppress(BlockingIOError, PermissionError):
            os.lockf(descriptor, os.F_TEST, 1)
            return False
        return True

    def _announce_use(descriptor: int) -> None:
        """Every process that has the file open shares byte 0, so one that gets it alone may remove the file."""
        _set_lock(descriptor, fcntl.LOCK_SH, 0)

    def _close_and_remove(descriptor: int, path: Path) -> None:
        if _try_lock(descriptor, 0):
            path.unlink(missing_ok=True)
        _unlock(descriptor, 0)  # A child that is being forked shares the descriptor, and would keep the lock.
        os.close(descriptor)

    def _after_fork() -> None:
        global _FINDING
        _FINDING = threading.RLock()
        for locks in list(_ALL):
            locks._forget()

    os.register_at_fork(after_in_child=_after_fork)
