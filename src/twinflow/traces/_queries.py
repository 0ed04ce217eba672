"""Finds what in dashboards and alert rules would break under another profile. It reads them as text."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from attrs import evolve, frozen

from twinflow.profiles import CLR_NAMES, PROFILES, Profile
from twinflow.traces._changes import Change, profile_changes
from twinflow.traces._errors import TraceError
from twinflow.traces._vocabulary import as_profile

_MAX_BYTES = 64 << 20
_NEARBY = 300
"""How far to each side of a name the rest of its query is looked for. Exported JSON can be one long line."""

_BINARY = re.compile(r"[\x00-\x08]")
_PREFIX_TEST = re.compile(
    r"""(?:=~|!~|starts_?with(?:_cs)?|has(?:prefix)?(?:_cs)?|contains(?:_cs)?|matches\s+regex)[\s(@]*\\*["'`][\^(]*\Z""",
    re.IGNORECASE,
)
_WILDCARD = re.compile(r"\)?(?:\.[*+]|[*%]|\(\s|\s?\.\*)")
_SUFFIX = re.compile(r"""(?: |\\+s|\\+ )[^\s"'`\\|),}\]=]|\\+s| \\*["'`]""")
_TYPE_KEYS = re.compile(r"(?:message[._](?:payload_)?type|executor[._]type)")


@frozen
class QueryHit:
    path: str
    line: int
    column: int
    text: str
    change: Change

    def __str__(self) -> str:
        return f"{self.path}:{self.line}:{self.column}: {self.change}"


@frozen
class QueryReport:
    source: str
    target: str
    files: int
    names_seen: int
    """How often the files mention anything of the source profile's, whether it changes or not."""
    hits: tuple[QueryHit, ...]

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        yield from map(str, self.hits)
        files = f"{self.files:,} file{'s' * (self.files != 1)}"
        if self.hits:
            breaking = sum(hit.change.effect == "stops matching" for hit in self.hits)
            rest = len(self.hits) - breaking
            yield ""
            counts = f"{breaking:,} would stop matching, and {rest:,} would change meaning"
            yield f"From {self.source} to {self.target}, in {files}: {counts}."
        elif self.names_seen:
            yield f"Nothing in {files} would change from {self.source} to {self.target}."
        else:
            yield f"Found no span name, attribute or value of {self.source} in {files}."


def check_queries(paths: Iterable[str | os.PathLike[str]], source: Profile | str, target: Profile | str) -> QueryReport:
    """Each span name, attribute or value in these files and folders that would stop matching or change meaning."""
    scanner = _Scanner(as_profile(source), as_profile(target))
    hits: list[QueryHit] = []
    files = 0
    for given in map(Path, paths):
        before = files
        for path in _files(given):
            if (text := _text(path)) is not None:
                files += 1
                hits.extend(scanner.scan(str(path), text))
        if files == before:
            raise TraceError(f"{given}: {'holds no text files' if given.is_dir() else 'is empty, or is not text'}.")
    return QueryReport(scanner.source.name, scanner.target.name, files, scanner.names_seen, tuple(hits))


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
    return text if text.strip() and not _BINARY.search(text, 0, 4096) else None


def _names(profile: Profile) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is an attribute's key."""
    yield profile.scope, False
    for shape in profile.spans.values():
        yield shape.name, False
        if events := shape.events:
            yield from ((name, False) for name in (events.started, events.completed, events.error))
            yield events.error_type_key, True
        for attribute in shape.attributes:
            yield attribute.key, True
            yield from ((value, False) for value in attribute.fixed_values if isinstance(value, str))


def _spelling(name: str, is_key: bool) -> str:
    """A dot may be escaped for a regular expression, and Prometheus makes it an underscore in a label's name."""
    dot = r"(?:\\{0,4}\.|\[\.\]|_)" if is_key else r"(?:\\{0,4}\.|\[\.\])"
    return dot.join(map(re.escape, name.split(".")))


def _plain(written: str) -> str:
    return re.sub(r"[\\\[\]]", "", written).replace("_", ".")


class _Scanner:
    def __init__(self, source: Profile, target: Profile) -> None:
        self.source, self.target, self.names_seen = source, target, 0
        self._own = {_plain(name) for name, _ in _names(source)}
        self._changes: dict[str, list[Change]] = defaultdict(list)
        for change in profile_changes(source, target):
            if change.old and change.part != "tree":
                self._changes[_plain(change.old.partition(" {")[0])].append(change)
        self._types = dict(self._type_changes())
        # The names of every profile are looked for, longest first, so that one is not found inside another.
        names = {name: is_key for profile in PROFILES.values() for name, is_key in _names(profile)}
        names.update(dict.fromkeys(self._types, False))
        spellings = "|".join(_spelling(name, names[name]) for name in sorted(names, key=len, reverse=True))
        self._pattern = re.compile(rf"(?:(?<!\w)|(?<=\\[nt]))(?:{spellings})(?!\w|\\*\.(?!keyword\b)[A-Za-z])")

    def _type_changes(self) -> Iterator[tuple[str, Change]]:
        if self.source.runtime == self.target.runtime:
            return
        for python in ("int", "str", "float", "bool"):
            old, new = (CLR_NAMES[python], python) if self.source.runtime == "dotnet" else (python, CLR_NAMES[python])
            yield old, Change("stops matching", "value", old, new, attribute="message.type")

    def scan(self, path: str, text: str) -> Iterator[QueryHit]:
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            for found in self._pattern.finditer(line):
                before = line[max(0, found.start() - _NEARBY) : found.start()]
                after = line[found.end() : found.end() + _NEARBY]
                self.names_seen += _plain(found[0]) in self._own
                for change in self._changes_of(found[0], before, after):
                    yield QueryHit(path, number, found.start() + 1, found[0], change)

    def _changes_of(self, written: str, before: str, after: str) -> list[Change]:
        name = _plain(written)
        if name in self._types:
            is_meant = "." in name or (_TYPE_KEYS.search(before[-60:]) and before.endswith(('"', "'", "|")))
            return [self._types[name]] if is_meant else []
        changes = self._changes.get(name, [])
        if changes and changes[0].part == "span":
            return [change for change in changes if _name_breaks(change, before, after)]
        on_spans = [
            shape.name for shape in self.source.spans.values() if any(_plain(a.key) == name for a in shape.attributes)
        ]
        named = [span for span in on_spans if re.search(_spelling(span, False), before + after)]
        if named:  # The query says which span it is about.
            changes = [change for change in changes if change.span in named]
        elif len(on_spans) > len(changes):
            changes = [evolve(c, effect="changes meaning") if c.new is None else c for c in changes]
        return _merged(changes)


def _name_breaks(change: Change, before: str, after: str) -> bool:
    """Where only a suffix comes or goes, it depends on how the query tests the name."""
    old, new = (str(pattern).partition(" {") for pattern in (change.old, change.new))
    if old[0] != new[0]:
        return True
    if old[2]:
        is_quoted = before.endswith(('"', "'", "`", "^", "|", "(", ": ", "- "))
        return bool(_SUFFIX.match(after)) and is_quoted
    # TraceQL and PromQL anchor a regular expression at both ends, so there only a wildcard helps.
    tests_prefix = (found := _PREFIX_TEST.search(before[-40:])) is not None and found[0][0] not in "=!"
    return not (tests_prefix or _WILDCARD.match(after))


def _merged(changes: list[Change]) -> list[Change]:
    """One change for all the spans on which it reads the same."""
    spans: dict[Change, list[str]] = defaultdict(list)
    for change in changes:
        spans[evolve(change, span=None)].extend(filter(None, [change.span]))
    return [evolve(change, span=", ".join(names) or None) for change, names in spans.items()]
