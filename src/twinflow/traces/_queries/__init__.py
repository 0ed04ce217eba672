"""Finds what in dashboards and alert rules would break under another profile."""

import json
import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from attrs import frozen

from twinflow.profiles import Profile
from twinflow.traces._errors import TraceError
from twinflow.traces._facts._vocabulary import as_profile
from twinflow.traces._queries._changes import Change
from twinflow.traces._queries._scanner import Scanner
from twinflow.traces._queries._splitting import queries_in
from twinflow.traces._words import counted

_MAX_BYTES = 64 << 20
_BINARY = re.compile(r"[\x00-\x08]")


@frozen
class QueryHit:
    """One finding, at its first place in a query. `query` is the name of the panel or rule, if it has one."""

    path: str
    line: int
    column: int
    text: str
    change: Change
    query: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}: {f'[{self.query}] ' if self.query else ''}{self.change}"


@frozen
class QueryReport:
    """What `check_queries` found. `str()` of it is a report for people."""

    source: str
    target: str
    files: int
    names_seen: int
    """How many workflow queries mention anything of the source profile's, whether it changes or not."""
    hits: tuple[QueryHit, ...]
    queries_affected: int = 0

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        """The report of `twinflow queries`, line by line."""
        yield from map(str, self.hits)
        files = counted(self.files, "file")
        if self.hits:
            effects = Counter(hit.change.effect for hit in self.hits)
            breaking, shifting = effects["stops matching"], effects["changes meaning"]
            counts = f"{breaking:,} would stop matching, and {shifting:,} would change meaning"
            idle = f" {effects['matches nothing']:,} cannot match under either." * bool(effects["matches nothing"])
            queries = f"{self.queries_affected:,} {'query' if self.queries_affected == 1 else 'queries'}"
            yield from ("", f"From {self.source} to {self.target}, in {queries} of {files}: {counts}.{idle}")
        elif self.names_seen:
            yield f"Nothing in {files} would change from {self.source} to {self.target}."
        else:
            yield f"Found no query on the workflow spans of {self.source} in {files}."


def check_queries(paths: Iterable[str | os.PathLike[str]], source: Profile | str, target: Profile | str) -> QueryReport:
    """Find what in dashboards and alert rules would stop matching or change meaning, once for each query.

    Args:
        paths: Files, or folders of them.
        source: The profile that the queries are written for.
        target: The profile to move to.

    Raises:
        TraceError: A path cannot be read, or holds no text.
    """
    scanner = Scanner(as_profile(source), as_profile(target))
    hits: list[QueryHit] = []
    files = seen = affected = 0
    for given in map(Path, paths):
        before = files
        for path in _files(given):
            if (text := _text(path)) is not None:
                files += 1
                try:
                    found, queries, with_hits = _scan(scanner, str(path), text)
                except RecursionError:
                    raise TraceError(f"{path}: the JSON is nested too deep for a dashboard. Leave it out.") from None
                hits += found
                seen, affected = seen + queries, affected + with_hits
        if files == before:
            raise TraceError(f"{given}: {'holds no text files' if given.is_dir() else 'is empty, or is not text'}.")
    return QueryReport(scanner.source.name, scanner.target.name, files, seen, tuple(hits), affected)


def _files(given: Path) -> Iterator[Path]:
    if not given.is_dir():
        yield given
        return
    for folder, folders, names in os.walk(given):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (path for name in sorted(names) if (path := Path(folder, name)).is_file())


def _text(path: Path) -> str | None:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise TraceError(f"{path}: is past the limit of {_MAX_BYTES >> 20} MiB for a dashboard. Leave it out.")
        data = path.read_bytes()
    except OSError as error:
        raise TraceError(f"{path}: cannot be read: {error.strerror}.") from error
    # Every name that matters is ASCII, so other bytes need not come out right.
    text = data.decode(json.detect_encoding(data), "replace")
    text = re.sub(r"\r\n?", "\n", text)
    return text if text.strip() and not _BINARY.search(text, 0, 4096) else None


def _scan(scanner: Scanner, path: str, text: str) -> tuple[list[QueryHit], int, int]:
    """The hits, how many queries are about workflows, and how many of those have a hit."""
    queries = [(query, mentions) for query in queries_in(text) if (mentions := scanner.mentions(query.text))]
    if not any(scanner.is_about_workflows(mentions) for _, mentions in queries):
        return [], 0, 0
    line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
    hits, seen, affected = [], 0, 0
    for query, mentions in queries:
        if scanner.is_about_workflows(mentions) or not scanner.is_about_other_spans(query.text):
            found = scanner.scan(query.text, mentions)
            seen += any(mention.name in scanner.own_names for mention in mentions)
            affected += bool(found)
            for hit in found:
                line = bisect_right(line_starts, position := query.place(hit.position))
                hits.append(
                    QueryHit(path, line, position - line_starts[line - 1] + 1, hit.text, hit.change, query.name)
                )
    return hits, seen, affected
