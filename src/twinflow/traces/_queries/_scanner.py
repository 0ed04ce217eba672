"""Judges one query: what in it would stop matching, or change meaning, under another profile."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from attrs import evolve

from twinflow.profiles import PROFILES, Profile
from twinflow.traces._facts._type_names import bare, from_clr, to_clr
from twinflow.traces._queries._changes import Change, profile_changes
from twinflow.traces._queries._definitions import field_changes

_NEARBY = 60
_KQL = re.compile(r"\|\s*(?:where|extend|summarize|project|join|distinct|mv-expand|take|top|order by|sort by)\b")
_PREFIX_TEST = re.compile(
    r"""(?:starts_?with(?:_cs)?|has(?:prefix|_any)?(?:_cs)?|contains(?:_cs)?|matches\s+regex)[\s(@]*\\*["'`][\^(]*\Z""",
    re.IGNORECASE,
)
_IGNORES_CASE = re.compile(
    r"""(?:[=!]~|\b(?:in~|has(?:_any|_all|prefix|suffix)?|contains|(?:starts|ends)with))"""
    r"""[\s(@]*(?:\\*["'][^"']*["']\s*,\s*)*\\*["']\Z"""
)
_WILDCARD = re.compile(r"\)?(?:\.[*+]|[*%]|\(\s|\s?\.\*)")
_SUFFIX = re.compile(r"""(?: |\\+s|\\+ )[^\s"'`\\|),}\]=]|\\+s| \\*["'`]""")
_QUOTES = ('"', "'", "`", "^", "|", "(", ": ", "- ")
_TYPE_KEYS = ("message.type", "message.payload.type", "executor.type", "error.type")
_CLR_TYPE = re.compile(r"""(?<=["'|])[A-Z]\w*(?:[.+][A-Z]\w*)+(?=\\*["'|])""")
_PYTHON_TYPE = re.compile(r"""(?<=["'|])(?:int|str|float|bool)(?=\\*["'|])""")
_STATUS = re.compile(
    r"""\[\s*["'][^]]*\]|(?<![\w"'.])([sS]uccess\b(?!\s*=[^=~])|status\s*!?=\s*(?:error|ok|unset)\b|"""
    r"""(?:otel[._])?status[._]code\b)"""
)
_OTHER_SPANS = re.compile(
    r"""invoke_agent|execute_tool|gen_ai[._](?!workflow)|\b(?:span_?)?[nN]ame\s*(?:=[=~]?|in\b|starts|contains|has)"""
)
# Other programs use these words too, so alone they do not make a query a workflow's.
_COMMON = re.compile(
    r"(session|error|build|exception|gen\.ai(?!\.workflow))\..*|message\.(type|content)"
    r"|delivered|buffered|exception|agent\.framework"
)
_HIDDEN = "real .NET marks no failed run or executor"


class Hit(NamedTuple):
    position: int
    text: str
    change: Change


class Mention(NamedTuple):
    name: str
    """In the spelling of `_plain`."""
    found: re.Match[str]

    @property
    def before(self) -> str:
        return self.found.string[max(0, self.found.start() - _NEARBY) : self.found.start()]

    @property
    def after(self) -> str:
        return self.found.string[self.found.end() : self.found.end() + _NEARBY]

    @property
    def tests_prefix(self) -> bool:
        """TraceQL and PromQL anchor a regular expression at both ends, so there only a wildcard helps."""
        return bool(_PREFIX_TEST.search(self.before) or _WILDCARD.match(self.after))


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


def _pattern(*, as_labels: bool, flags: int = 0) -> re.Pattern[str]:
    """The names of every profile, longest first, so that one is not found inside another.

    A dot may be escaped for a regular expression, and Prometheus makes it an underscore in a label's name.
    """
    names = {name: is_key for profile in PROFILES.values() for name, is_key in _names(profile)}
    spellings = (
        (r"(?:\\{0,4}\.|\[\.\]" + "|_" * (names[name] and as_labels) + ")").join(map(re.escape, name.split(".")))
        for name in sorted(names, key=len, reverse=True)
    )
    return re.compile(rf"(?:(?<!\w)|(?<=\\[nt]))(?:{'|'.join(spellings)})(?!\w|\\*\.(?!keyword\b)[A-Za-z])", flags)


def _plain(written: str) -> str:
    return re.sub(r"[\\\[\]]", "", written).replace("_", ".")


_NAMES = {_plain(name) for profile in PROFILES.values() for name, _ in _names(profile)}
_BY_LOWER = {name.lower(): name for name in sorted(_NAMES)}
_SPAN_NAMES = {_plain(shape.name): shape.name for profile in PROFILES.values() for shape in profile.spans.values()}


class Scanner:
    def __init__(self, source: Profile, target: Profile) -> None:
        self.source, self.target = source, target
        self.own_names = {_plain(name) for name, _ in _names(source)}
        self._spans = [{_plain(shape.name): shape for shape in p.spans.values()} for p in (source, target)]
        self._changes: dict[str, list[Change]] = defaultdict(list)
        for change in profile_changes(source, target):
            if change.old and change.part != "tree":
                self._changes[_plain(change.old.partition(" {")[0])].append(change)
        self._patterns = _pattern(as_labels=True), _pattern(as_labels=False, flags=re.IGNORECASE)

    def mentions(self, text: str) -> list[Mention]:
        """In KQL, a name with underscores is a column of the query's own, and many operators ignore case."""
        mentions = []
        for found in self._patterns[bool(_KQL.search(text))].finditer(text):
            if (name := _plain(found[0])) in _NAMES:
                mentions.append(Mention(name, found))
            elif name.lower() in _BY_LOWER and _IGNORES_CASE.search(text, max(0, found.start() - 400), found.start()):
                mentions.append(Mention(_BY_LOWER[name.lower()], found))
        return mentions

    @staticmethod
    def is_about_workflows(mentions: list[Mention]) -> bool:
        return not all(_COMMON.fullmatch(mention.name) for mention in mentions)

    @staticmethod
    def is_about_other_spans(text: str) -> bool:
        return _OTHER_SPANS.search(text) is not None

    def scan(self, text: str, mentions: list[Mention]) -> list[Hit]:
        """Each finding once, at its first place."""
        names = {mention.name for mention in mentions}
        spans = [shape.name for name, shape in self._spans[0].items() if name in names]
        hits = [*self._status(text, mentions, spans)]
        values = list(self._type_values(text, mentions))
        for mention in mentions:
            if mention.name in _SPAN_NAMES:
                changes = list(self._span_changes(mention, names, text))
            elif mention.name == "workflow.definition" and self.source.runtime != self.target.runtime:
                hits += [Hit(*found) for found in field_changes(text, mention.found.end(), self.source.runtime)]
                continue
            else:
                changes = self._other_changes(mention.name, names, spans)
                # The query names a type that stops matching, and that finding makes the general one needless.
                if values and mention.name in _TYPE_KEYS:
                    changes = [change for change in changes if change.effect != "changes meaning"]
            hits += [Hit(mention.found.start(), mention.found[0], change) for change in changes]
        first = {hit.change: hit for hit in sorted([*hits, *values], key=lambda hit: -hit.position)}
        return sorted(first.values(), key=lambda hit: hit.position)

    def _span_changes(self, mention: Mention, names: set[str], text: str) -> Iterator[Change]:
        old, new = (spans.get(mention.name) for spans in self._spans)
        name = _SPAN_NAMES[mention.name]
        if old is None:
            if not mention.before.endswith(_QUOTES):
                return
            if new is None:
                emitters = [p.name for p in PROFILES.values() if any(s.name == name for s in p.spans.values())]
                note = f"neither profile has it. It is in {', '.join(emitters)}, so --from may be wrong"
                yield Change("matches nothing", "span", name, None, note)
            elif new.name_suffix and not (mention.tests_prefix or _SUFFIX.match(mention.after)):
                note = f"the name is followed by {new.name_suffix} where there is one, which an exact test misses"
                yield Change("stops matching", "span", name, _prefix_test(name, text), note)
            return
        for change in self._changes.get(mention.name, ()):
            if change.part != "span":
                continue
            heir, has_suffix, _ = str(change.new).partition(" {")
            if heir != name and _plain(heir) in names:
                continue  # The query asks for both names already.
            if heir == name and old.name_suffix:
                if _SUFFIX.match(mention.after) and mention.before.endswith(_QUOTES):
                    yield change
            elif has_suffix and not mention.tests_prefix:
                yield evolve(change, new=_prefix_test(heir, text))
            elif heir != name:
                yield evolve(change, new=heir)

    def _other_changes(self, name: str, names: set[str], spans: list[str]) -> list[Change]:
        if name == "message.source.id" and any(other.startswith("dropped condition") for other in names):
            return []  # Only a direct edge has a condition, and there every profile means the sender.
        changes = [change for change in self._changes.get(name, []) if _plain(change.new or "") not in names - {name}]
        on_spans = [s.name for s in self.source.spans.values() if any(_plain(a.key) == name for a in s.attributes)]
        if named := [span for span in on_spans if span in spans]:  # The query says which span it is about.
            changes = [change for change in changes if change.span in named]
        elif len(on_spans) > len(changes):
            changes = [evolve(c, effect="changes meaning") if c.new is None else c for c in changes]
        return _merged(changes)

    def _type_values(self, text: str, mentions: list[Mention]) -> Iterator[Hit]:
        key = next((mention for mention in mentions if mention.name in _TYPE_KEYS), None)
        if key is None or self.source.runtime == self.target.runtime:
            return
        from_dotnet = self.source.runtime == "dotnet"
        for found in (_CLR_TYPE if from_dotnet else _PYTHON_TYPE).finditer(text, key.found.end()):
            if _plain(found[0]) not in self.own_names:
                new = bare(from_clr(found[0])) if from_dotnet else to_clr(found[0])
                attribute = key.name.replace("payload.type", "payload_type")
                yield Hit(
                    found.start(), found[0], Change("stops matching", "value", found[0], new, attribute=attribute)
                )

    def _status(self, text: str, mentions: list[Mention], spans: list[str]) -> Iterator[Hit]:
        hid, hides = ("failure_marks" in profile.gaps for profile in (self.source, self.target))
        marked = {shape.name for key, shape in self.source.spans.items() if key in ("session", "run", "handle")}
        if hid == hides or (spans and marked.isdisjoint(spans)):
            return
        uses = [(found.start(1), found[1]) for found in _STATUS.finditer(text) if found[1]]
        uses += [(mention.found.start(), mention.found[0]) for mention in mentions if mention.name == "error.type"]
        if uses:
            note = f"{_HIDDEN}, so failures will {'rise from' if hid else 'fall to'} 0 with no change in behaviour"
            yield Hit(*min(uses), Change("changes meaning", "status", "a span's success", None, note))


def _prefix_test(name: str, query: str) -> str:
    return f'startswith "{name}"' if _KQL.search(query) else f'=~ "{name}.*"'


def _merged(changes: list[Change]) -> list[Change]:
    """One change for all the spans on which it reads the same."""
    spans: dict[Change, list[str]] = defaultdict(list)
    for change in changes:
        spans[evolve(change, span=None)].extend(filter(None, [change.span]))
    return [evolve(change, span=", ".join(names) or None) for change, names in spans.items()]
