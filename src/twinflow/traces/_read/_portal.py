"""The CSV that the Azure portal exports, also after a spreadsheet or PowerShell has saved it again."""

import csv
import io
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from twinflow.traces._read import _azure
from twinflow.traces._read._common import MAX_BYTES, BadInputError, Decoded, iso_time
from twinflow.traces._read._documents import line_at, refuse_undecodable
from twinflow.traces._spans._span import Span

_LOG = logging.getLogger("twinflow.traces")
# A line of names, one of them the time's. PowerShell and spreadsheets put lines of their own above it.
_HEADER = re.compile(
    r"""^(?=(?:[\w \[\]"$.()/+:-]*[,;\t])*[ "]*(?:timestamp|TimeGenerated)(?:[ ]\[[^]\n]*\])?[ "]*(?:[,;\t]|\r?$))
    (?=[^,;\t\n{]*([,;\t]))(?!.*":)""",
    re.VERBOSE | re.MULTILINE | re.IGNORECASE,
)
_FENCE = re.compile(r"^ *(?:```|~~~)", re.MULTILINE)
_MAX_LINES_ABOVE = 8
_LOCAL_TIME = re.compile(
    r"(\d{1,4})[-/.] ?(\d\d?)[-/.] ?(\d{1,4})\.?,?\s+(\d\d?)[:.](\d\d)[:.](\d\d)[.,](\d+)\s*(?:([ap])\.?\s?m\.?)?",
    re.IGNORECASE,
)


def looks_like(text: str) -> bool:
    return _header(text) is not None


def _header(text: str) -> re.Match[str] | None:
    top = "\n".join(re.sub("\r(?!\n)", "\n", text[:20_000]).split("\n")[: _MAX_LINES_ABOVE + 1])
    return None if top.lstrip().startswith(("{", "[")) else _HEADER.search(top)


def read(text: str, tables: _azure.Tables) -> list[Span]:
    header = _header(text)
    assert header is not None
    if fence := _FENCE.search(text, 0, header.start()):
        raise BadInputError(f"{line_at(text, fence.start())}: is a code fence. Remove what surrounds the export.")
    refuse_undecodable(text, 0, len(text))
    lines = csv.reader(
        io.StringIO(text[header.end() :], newline=""), delimiter=header[1], skipinitialspace=True, strict=True
    )
    limit = csv.field_size_limit(MAX_BYTES - 1)
    try:
        columns = [column.partition(" [")[0].strip(' "') for column in next(lines)]
        rows = list(_azure.rows_of(columns, (line for line in lines if any(map(str.strip, line)))))
        return tables.read(rows, _time_reader({row["time"] for row in rows if "time" in row}))
    except csv.Error as error:
        raise BadInputError(f"line {lines.line_num:,}: the CSV is cut short or damaged ({error}).") from None
    except ValueError as error:
        raise BadInputError(f"as an export of Application Insights, {error}.") from None
    finally:
        csv.field_size_limit(limit)


def _time_reader(written: set[str]) -> Callable[[str], int]:
    """The portal writes dates in the user's culture. Of two readings, that with the rows closer together is taken."""
    found = {text: _LOCAL_TIME.fullmatch(text.strip()) for text in written if "T" not in text}
    if not found:
        return Decoded(iso_time).__getitem__
    if odd := min((text for text, parts in found.items() if parts is None), default=None):
        raise ValueError(
            f"the time {odd[:40]!r} is not a date and a time with milliseconds. A spreadsheet drops those: "
            "use the file as it was downloaded"
        )
    is_american = any(text.endswith(("AM", "PM")) for text in written)
    readings = []
    for month_first in (is_american, not is_american):
        with suppress(ValueError):
            readings.append({text: _moment(parts, month_first) for text, parts in found.items() if parts})
    if not readings:
        raise ValueError("its dates fit neither day first nor month first")
    times = min(readings, key=lambda times: max(times.values()) - min(times.values()))
    if any(other != times for other in readings):
        text = min(times)
        day = datetime.fromtimestamp(times[text] // 10**9, UTC)
        _LOG.warning("The day and month in %r could be either way round. It is read as %s.", text, day.date())
    return lambda text: times[text] if text in times else iso_time(text)


def _moment(parts: re.Match[str], month_first: bool) -> int:
    first, second, third, hour, minute, seconds = map(int, parts.groups()[:6])
    if len(parts[1]) == 4:
        year, month, day = first, second, third
    else:
        year, (month, day) = third + 2000 * (third < 100), (first, second) if month_first else (second, first)
    if parts[8]:
        hour = hour % 12 + 12 * (parts[8].lower() == "p")
    return iso_time(f"{datetime(year, month, day, hour, minute, seconds).isoformat()}.{parts[7]}")
