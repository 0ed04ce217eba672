"""A directory of checkpoint files, and the index that orders them.

The files are the truth: renaming one into place is what saves a checkpoint. The index is a log of changes, which each
process follows under a lock. It is flushed only when it gains what no file holds, such as a session's journal. A line
gets its newline only once its change is made, so a process that dies half-way leaves a mark for the next.
"""

import contextlib
import hashlib
import os
import re
import uuid
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from io import FileIO
from itertools import filterfalse
from pathlib import Path
from typing import Any

import orjson

from twinflow._core.errors import WorkflowCheckpointException

from ._checkpoint import from_bytes, oldest_first
from ._disk import locked, open_private, sync_directory, write_all, write_durably
from ._document import FORMAT, ForeignDocumentError
from ._large_values import FILE_NAME, references
from ._leases import SessionKey, SessionRecord
from ._ledger import Entry, Ledger
from ._threads import Gate, Worker

# Lower case only, and no device name, so that the name means the same file on every system.
_SAFE_ID = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)\Z)[a-z0-9_][a-z0-9_-]{0,99}")
_SPARE_LINES = 1000

_Found = tuple[Entry, str | None]
"""With the id of the previous checkpoint."""


def file_name(checkpoint_id: str) -> str:
    if _SAFE_ID.fullmatch(checkpoint_id):
        return f"{checkpoint_id}.json"
    return f"+{hashlib.sha256(checkpoint_id.encode()).hexdigest()}.json"


def is_store(root: Path) -> bool:
    """Whether the directory has an index, or checkpoint files from which to make one."""
    files = (path for path in root.glob("*.json") if path.is_file())
    return (root / ".index").exists() or any(f'"{FORMAT}"'.encode() in path.read_bytes() for path in files)


class Directory:
    """Use it on `worker`, and all but `path_of` within `held()`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.worker = Worker()
        self._gate = Gate()
        self.ledger = Ledger()
        self.unreadable: list[WorkflowCheckpointException] = []
        """Files that the index does not know and that cannot be read. Any of them may be a session's latest."""
        self._prefix = f"{root}{os.sep}"
        self._scratch = self._prefix + ".saving"
        self._written_parts: set[str] = set()  # One left by an earlier process is not trusted to be sound.
        self._log: FileIO | None = None
        self._header = b""  # Differs each time that the index is written anew.
        self._offset = 0
        self._lines = 0

    def path_of(self, checkpoint_id: str) -> str:
        return self._prefix + file_name(checkpoint_id)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Lock the directory, and catch up with what other processes have done."""
        with self._gate, locked(self._prefix + ".lock"):
            self._log = open_private(self._prefix + ".index", "a+")
            try:
                self._catch_up(self._log)
                yield
            except OSError:
                self._header = b""  # A change may be half made, so trust nothing in memory.
                raise
            finally:
                self._log.close()

    def put(self, entry: Entry, body: bytes, parts: dict[str, bytes]) -> None:
        for name, text in parts.items():
            if name not in self._written_parts or not _touch(self._prefix + name):
                write_durably(self._scratch, text)
                self._move_scratch(self._prefix + name)
                self._written_parts.add(name)
        replaced = self.ledger.entries.get(entry.id)
        write_durably(self._scratch, body)
        self._change(["put", *entry], lambda: self._move_scratch(self.path_of(entry.id)))
        if replaced is not None:
            self._unlink_unused_parts([replaced])

    def put_session(self, record: SessionRecord, start: int, entries: Sequence[str]) -> None:
        assert self._log is not None
        self._change(["session", record.to_row(), start, entries], lambda: None)
        if entries:
            os.fsync(self._log.fileno())

    def forget(self, keys: Collection[SessionKey]) -> None:
        if keys:
            self.drop([checkpoint_id for key in keys for checkpoint_id in self.ledger.ids(key)], durably=True)
            self._change(["forget", *keys], lambda: None)

    def drop(self, checkpoint_ids: list[str], *, durably: bool) -> None:
        assert self._log is not None
        dropped = [self.ledger.entries[key] for key in checkpoint_ids if key in self.ledger.entries]
        if any(entry.answers for entry in dropped):
            os.fsync(self._log.fileno())  # The index is about to be the only record of an answer.
        self._change(["drop", *checkpoint_ids], lambda: self._unlink(checkpoint_ids))
        self._unlink_unused_parts(dropped)
        if durably:
            sync_directory(self.root)
            os.fsync(self._log.fileno())
        if self._lines > 2 * (len(self.ledger.entries) + len(self.ledger.records)) + _SPARE_LINES:
            self._rewrite()

    def reconcile(self, *, reread: Iterable[str] = (), rewrite: bool = False) -> None:
        """Bring the index into line with the files, reading only those that it does not know."""
        before = self.ledger
        names = {name for name in os.listdir(self.root) if name.endswith(".json") and name[0] != "."}  # noqa: PTH208
        known = {file_name(key): entry for key, entry in before.entries.items()}
        surviving = {entry.key for name, entry in known.items() if name in names}
        # A session's latest stays listed when its file is gone, or the session would silently step back.
        kept = [
            entry
            for name, entry in known.items()
            if name in names or (entry.key in surviving and before.latest(entry.key) == entry.id)
        ]
        found = self._read(names - known.keys() | names & set(map(file_name, reread)))
        if not (found or rewrite or len(kept) < len(known)):
            return
        self.ledger = _merge(Ledger(kept), found)
        for key, answers in before.answers.items():
            if self.ledger.latest(key) is not None:
                self.ledger.add_answers(key, answers)
        for key, record in before.records.items():
            if record.checkpoint_id == self.ledger.latest(key):
                self.ledger.put_session(record, 0, before.journals.get(key, ()))
        self._rewrite()

    def _catch_up(self, log: FileIO) -> None:
        log.seek(0)
        afresh = not self._header or log.read(len(self._header)) != self._header
        if afresh:
            self.ledger, self._offset, self._lines = Ledger(), 0, 0
        log.seek(self._offset)
        news = log.readall()
        if not news and not afresh:
            return
        *lines, unfinished = news.split(b"\n")
        self._offset += len(news)
        if afresh:
            self._header = lines[0] + b"\n" if lines else b""
        sound = bool(self._header) and not unfinished
        for line in lines:
            sound &= self._apply(_parse(line))
        reread = []
        match _parse(unfinished):
            case ["put", checkpoint_id, *_]:
                reread.append(checkpoint_id)
            case ["drop", *checkpoint_ids] as change:
                self._apply(change)
                self._unlink(checkpoint_ids)
        if afresh or not sound:
            self.reconcile(reread=reread, rewrite=not sound)

    def _apply(self, change: Any) -> bool:
        self._lines += 1
        match change:
            case ["put", *fields]:
                self.ledger.add(Entry(*fields))
            case ["drop", *checkpoint_ids]:
                for checkpoint_id in checkpoint_ids:
                    self.ledger.remove(checkpoint_id)
            case ["answered", str(workflow), str(session), dict(answers)]:
                for key in self.ledger.keys_for(workflow, session):
                    self.ledger.add_answers(key, answers)
            case ["session", list(row), int(start), list(entries) | tuple(entries)]:
                self.ledger.put_session(SessionRecord.from_row(row), start, entries)
            case ["forget", *keys]:
                for workflow, session in keys:
                    self.ledger.forget((workflow, session))
            case ["index", str()]:
                pass
            case _:
                return False
        return True

    def _change(self, change: list[Any], make: Callable[[], None]) -> None:
        assert self._log is not None
        line = _line(change)
        try:
            write_all(self._log, line)
        except OSError:
            self._log.truncate(self._offset)  # Mending the index later would need room that a full disk lacks.
            raise
        make()
        write_all(self._log, b"\n")
        self._offset += len(line) + 1
        self._apply(change)

    def _rewrite(self) -> None:
        assert self._log is not None
        changes: list[list[Any]] = [
            ["index", uuid.uuid4().hex],
            *(["put", *entry] for entry in self.ledger.entries.values()),
            *(["answered", *key, answers] for key, answers in self.ledger.answers.items()),
            *(["session", r.to_row(), 0, self.ledger.journals.get(k, [])] for k, r in self.ledger.records.items()),
        ]
        lines = [_line(change) + b"\n" for change in changes]
        write_durably(self._scratch, b"".join(lines))
        self._log.close()  # Windows does not replace an open file.
        self._move_scratch(self._prefix + ".index")
        self._log = open_private(self._prefix + ".index", "a+")
        self._header, self._offset, self._lines = lines[0], sum(map(len, lines)), len(lines)

    def _move_scratch(self, path: str) -> None:
        os.replace(self._scratch, path)  # noqa: PTH105
        sync_directory(self._prefix)

    def _unlink(self, checkpoint_ids: list[str]) -> None:
        for checkpoint_id in checkpoint_ids:
            Path(self.path_of(checkpoint_id)).unlink(missing_ok=True)

    def _unlink_unused_parts(self, entries: list[Entry]) -> None:
        for name in {name for entry in entries for name in entry.parts if name not in self.ledger.users_of_part}:
            self._written_parts.discard(name)
            if FILE_NAME.fullmatch(name):
                (self.root / name).unlink(missing_ok=True)

    def _read(self, names: set[str]) -> list[_Found]:
        """The checkpoints in these files, oldest first."""
        found, outlines, self.unreadable = {}, [], []
        for name in sorted(filterfalse(FILE_NAME.fullmatch, names)):
            path = self.root / name
            try:
                checkpoint = from_bytes(path.read_bytes(), f"The checkpoint file {path}") if path.is_file() else None
            except ForeignDocumentError:
                continue
            except WorkflowCheckpointException as error:
                self.unreadable.append(error)
                continue
            if checkpoint is not None and file_name(checkpoint.checkpoint_id) == name:
                found[checkpoint.checkpoint_id] = Entry.of(checkpoint, references(checkpoint.session))
                checkpoint.session = {}  # A whole directory of sessions may not fit in memory.
                outlines.append(checkpoint)
        return [(found[each.checkpoint_id], each.previous_checkpoint_id) for each in oldest_first(outlines)]


def _touch(path: str) -> bool:
    """Keep a file that is in use as new as its newest user, in case old files are cleared by their age."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True


def _merge(ledger: Ledger, found: list[_Found]) -> Ledger:
    """A file that is older than its session's latest, such as one from a backup, goes after its previous or first."""
    older: dict[str | None, list[Entry]] = {}
    for entry, previous in found:
        latest = ledger.latest(entry.key)
        is_next = latest in (None, previous) or entry.timestamp > ledger.entries[str(latest)].timestamp
        if is_next or entry.id in ledger.entries:
            ledger.add(entry)
        else:
            older.setdefault(previous if previous in ledger.entries else None, []).append(entry)
    placed = (each for entry in ledger.entries.values() for each in (entry, *older.get(entry.id, ())))
    return Ledger([*older.get(None, ()), *placed])


def _line(change: list[Any]) -> bytes:
    data = orjson.dumps(change)
    return b"%08x %b" % (zlib.crc32(data), data)


def _parse(line: bytes) -> Any:
    """The change on a line, or None if the line is damaged."""
    checksum, _, data = line.rstrip(b"\r").partition(b" ")
    return orjson.loads(data) if data and checksum == b"%08x" % zlib.crc32(data) else None
