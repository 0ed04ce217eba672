"""Takes files out of gzip, zstd and zip, within one set of limits."""

import gzip
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from twinflow.traces._read._common import MAX_BYTES, BadInputError

_CHUNK = 4 << 20
_MAX_RATIO = 250
_RATIO_FROM = 64 << 20
_ZSTD = b"\x28\xb5\x2f\xfd"
# The other folders of an Aspire export, and what the Finder adds to any zip.
_NOT_TRACES = {"resources", "consolelogs", "structuredlogs", "metrics", "__MACOSX"}
# What people and file managers keep beside traces. Any other file is read, so that a damaged trace is not passed over.
_COMPANION = re.compile(
    r"(?:readme|license|notes)(?:\.txt)?|thumbs\.db|~\$.*"
    r"|.*\.(?:md|rst|ini|html|pdf|png|jpe?g|svg|kql|py|cs|sh|ps1|ya?ml)",
    re.IGNORECASE,
)


def is_companion(name: str) -> bool:
    """Whether a file of this name, in a folder or a zip, is no trace."""
    return name.startswith(".") or _COMPANION.fullmatch(name) is not None


class Budget:
    """Counts the bytes that come out of one file, however many parts it has. `packed` is what is being read."""

    def __init__(self, packed: io.BytesIO | None = None) -> None:
        self._packed, self._size = packed, 0

    def drain(self, stream: IO[bytes] | io.BufferedIOBase) -> bytes:
        content = io.BytesIO()
        while chunk := stream.read(_CHUNK):
            content.write(chunk)
            self.spend(len(chunk))
        return content.getvalue()

    def spend(self, size: int) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise BadInputError(f"is past the limit of {MAX_BYTES >> 30} GiB. Export a shorter period.")
        if self._packed and self._size > max(_RATIO_FROM, self._packed.tell() * _MAX_RATIO):
            raise BadInputError(
                f"unpacks to over {_MAX_RATIO} times its size, which is the limit. "
                "If it really is a trace, unpack it first."
            )


def unpacked(data: bytes) -> Iterator[tuple[str, bytes]]:
    """Each file in the data, with the words that say where it is. Data that is not packed is its own only file."""
    packed = io.BytesIO(data)
    budget = Budget(packed)
    if data.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        yield from _entries(packed, budget)
    else:
        yield from (("", content) for content in _decompressed(packed, budget))


def _decompressed(packed: io.BytesIO, budget: Budget) -> Iterator[bytes]:
    data = packed.getvalue()
    if data.startswith(b"\x1f\x8b"):
        try:
            yield budget.drain(gzip.GzipFile(fileobj=packed))
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            cause = f"the gzip data is cut short or damaged ({error})"
            raise BadInputError(f"near byte {packed.tell():,}: {cause}.") from None
    elif data.startswith(_ZSTD):
        yield _unzstd(packed, 0, budget)
    elif data[4:8] == _ZSTD:  # The Collector compresses each request alone, and puts its length first.
        while length := packed.read(4):
            start = packed.tell()
            yield _unzstd(io.BytesIO(packed.read(int.from_bytes(length))), start, budget)
    else:
        yield data


def _unzstd(packed: io.BytesIO, start: int, budget: Budget) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    try:
        return budget.drain(zstd.ZstdFile(packed))
    except (EOFError, zstd.ZstdError) as error:
        raise BadInputError(f"from byte {start:,}: the zstd data is cut short or damaged ({error}).") from None


def _entries(packed: io.BytesIO, budget: Budget) -> Iterator[tuple[str, bytes]]:
    try:
        with zipfile.ZipFile(packed) as archive:
            if "xl/workbook.xml" in archive.namelist():
                raise BadInputError("is a spreadsheet's workbook. Export the query's results to CSV.")
            for entry in archive.infolist():
                path = PurePosixPath(entry.filename.replace("\\", "/"))
                if entry.is_dir() or not entry.file_size or is_companion(path.name) or _NOT_TRACES & {*path.parts}:
                    continue
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise NotImplementedError("only deflate can be unpacked within the limits")
                with archive.open(entry) as stream:
                    content = budget.drain(stream)
                yield from ((f"{entry.filename}: ", part) for part in _decompressed(io.BytesIO(content), budget))
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise BadInputError(f"the zip is cut short or damaged ({error}).") from None
    except RuntimeError as error:  # A password, or another method.
        raise BadInputError(f"the zip cannot be opened ({error}). Unpack it first.") from None
