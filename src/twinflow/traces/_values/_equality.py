"""Whether two decoded payloads are the same value, however each runtime spells it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, TypeVar

from attrs import evolve, frozen

from twinflow.traces._values._chat import ChatMessage, as_chat, field_key, is_chat
from twinflow.traces._values._keys import Evidence, Live, judge_keys, judge_null
from twinflow.traces._values._payloads import (
    LiveMapping,
    LiveObject,
    LiveTime,
    Member,
    Secret,
    Unordered,
    Unreadable,
    flaw_of,
    is_only_a_mask,
    shown,
    tuple_items,
)
from twinflow.traces._values._times import duration, instant, may_be_time, time_key

Path = tuple[str | int, ...]
Enums = Mapping[str, Sequence[str] | Mapping[str, int]]
"""For a field or an enum's type, the names of the enum: in C#'s order, or each with its number."""
T = TypeVar("T")

MISSING: Any = object()
NEVER_IGNORED = "No value has a field {!r} to ignore."
_NAME = re.compile(r"[^\W\d][\w -]{0,63}")
_MAY_BE_COMPUTED = "If it is a Python property, or has an alias, no span shows that. Replay does."
_TELL = "Make them alike or, if C# has a class there, pass --field {}"
_TIME_AS_TEXT = "which is one time but another text. Spell it alike, or give it a time's type on both sides"
_UNKNOWN_CLASS = "names a subclass in only one. In a replay, give the class that name. Or else pass --ignore '$type'"
_NO_FIELDS = "is {} in C#, which writes neither a tuple's items nor a class's fields. Make it a record, or ignore it"
_MAY_BE_SECRET = "is {} in one, which is how a trace holds pydantic's SecretStr. Replay against a text, or ignore it"
_ASSUMED_FIELDS = "The spelling of keys such as {}: they were taken for fields, and not for data. Replay can tell."
_ASSUMED_TIMES = "The spelling of {}: each is as its runtime writes a time, but could be a text. Replay can tell."
_ASSUMED_SET = "The order of {}: the port has a set there. If the original has a list, make it one."
_OTHER_ORDER = "The items are the same, but come in another order."
_MAY_BE_SET = " If one is a set, no span shows that. Replay does."
_IS_SET = "The port has a set there, which drops repeats and has no order. The original may have a list."
_NUMBER_AS_KEY = "which is one number but another key. Spell it alike, or use replay"
_FRACTION = re.compile(r"-?\d+\.\d+")
_CSHARP_PLACES = 28
_MAX_SEARCH = 200
"""How many values that are out of order are tried against each other."""


@frozen
class Mismatch:
    """The first field that differs. With a `flaw`, nothing differs but one value could not be read."""

    path: Path
    ours: Any
    theirs: Any
    flaw: str | None = None
    hint: str = ""

    @property
    def place(self) -> str:
        return dotted(self.path)

    def sides(self) -> tuple[str, str]:
        """Both values in words. Long texts are shown from where they part."""
        ours, theirs = self.ours, self.theirs
        if type(ours) is type(theirs) is str:
            common = next((n for n, (x, y) in enumerate(zip(ours, theirs, strict=False)) if x != y), None)
            if (start := (min(len(ours), len(theirs)) if common is None else common) - 30) > 20:
                ours, theirs = "..." + ours[start:], "..." + theirs[start:]
        one, other = ("missing" if value is MISSING else shown(value) for value in (ours, theirs))
        return one, other


def dotted(path: Path) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def field_of(path: Path) -> str:
    return next((part for part in reversed(path) if isinstance(part, str)), "")


class Equality:
    """Compares values for one pair of traces, and remembers which enum number went with which name.

    `ignore` holds fields, each as the end of a dotted path. `fields` are keys that only a class has.
    If both sides' values are `live`, what looks redacted is the workflow's own text, and a number and a plain text
    are never one enum.
    """

    def __init__(
        self,
        ignore: Iterable[str] = (),
        enums: Enums | None = None,
        fields: Iterable[str] = (),
        *,
        live: Live = "neither",
    ) -> None:
        if isinstance(ignore, str):
            raise TypeError(f"ignore takes a list of fields. For one, pass [{ignore!r}].")
        self._ignored = {tuple(map(_key, re.sub(r"\[\d*\]", "", name).strip(".").split("."))): name for name in ignore}
        self._fields = set(map(_key, [fields] if isinstance(fields, str) else fields))
        self._lengths = {len(path) for path in self._ignored}
        self.never_ignored = dict.fromkeys(self._ignored.values())
        self._numbers: dict[tuple[str, str], int] = {}
        self._names: dict[str, dict[int, str]] = {}
        for name, members in (enums or {}).items():
            numbers = members if isinstance(members, Mapping) else {member: n for n, member in enumerate(members)}
            self._numbers |= {(_key(name), member_key(member)): number for member, number in numbers.items()}
            self._names[_key(name)] = {number: member for member, number in numbers.items()}
        self._seen: dict[Hashable, Any] = {}
        self._trial: dict[Hashable, Any] = {}
        self._proves = False
        self._flaw: Mismatch | None = None
        self.live = live
        self.evidence = Evidence()
        """Of the two sessions under comparison."""
        self.assumed: dict[str, dict[str, None]] = defaultdict(dict)
        """What was taken for spelling without proof: a sentence, and the fields that go into it."""
        self.other_form: Callable[[Any], Any] | None = None
        """Gives a second form of our value, which counts as well as the first."""

    @property
    def ignored(self) -> tuple[str, ...]:
        """The fields that were left out of some value."""
        return tuple(name for name in self._ignored.values() if name not in self.never_ignored)

    def name_of(self, field: str, number: int) -> str | None:
        """The name that the user gave for this number."""
        return self._names.get(_key(field), {}).get(number)

    def has_enum(self, name: str) -> bool:
        return _key(name) in self._names

    def number_of(self, field: str, member: Member | str) -> int | None:
        """The number that the user gave for this name, in its field or its class, or else that of a live member."""
        names, own = ((member.name, member), member.number) if isinstance(member, Member) else ((member,), None)
        if not self._numbers:
            return own
        if not (field or isinstance(member, Member)):  # A whole value has no field, so any list may hold its name.
            numbers = {self._numbers.get((key, member_key(member))) for key in self._names} - {None}
            return numbers.pop() if len(numbers) == 1 else None
        keys = (field, member.enum) if isinstance(member, Member) else (field,)
        given = (self._numbers.get((_key(key), member_key(name))) for key in keys for name in names)
        return next((number for number in given if number is not None), own)

    def first_flaw(self, value: Any, path: Path = ()) -> tuple[Path, str] | None:
        """The first place that is not ignored and does not hold the true value, and why."""
        if not isinstance(value, dict | list):
            return (path, flaw) if (flaw := flaw_of(value)) else None
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not (self._ignored and self.ignores((*path, key))) and (found := self.first_flaw(item, (*path, key))):
                return found
        return None

    def mismatch(self, ours: Any, theirs: Any, *, owner: Hashable = None, given: bool = False) -> Mismatch | None:
        """None if they are the same. `given` values, such as inputs, are alike by design and so prove an enum's names.

        A number and a name that nothing proves to be the same are a flaw. `owner` tells apart the enums that are whole
        values, and so have no field.
        """
        self._proves = given
        found = self._try(ours, theirs, owner)
        if found and self.other_form and not self._try(self.other_form(ours), theirs, owner):
            found = None
        if found is None or found.flaw:
            self._seen.update(self._trial)
        return found

    def _try(self, ours: Any, theirs: Any, owner: Hashable) -> Mismatch | None:
        self._trial, self._flaw = {}, None
        if any(isinstance(value, ChatMessage) or is_chat(value) for value in (ours, theirs)):
            ours, theirs = as_chat(ours), as_chat(theirs)
        return self._walk(ours, theirs, (), "", owner) or self._flaw

    def _walk(self, ours: Any, theirs: Any, path: Path, field: str, owner: Hashable) -> Mismatch | None:
        if isinstance(ours, dict) and isinstance(theirs, list) and (items := tuple_items(ours)):
            ours = items
        if ours == {} and theirs and self.evidence.writers[0] == "csharp" and self._may_be_unwritten(theirs):
            self._doubt(path, _NO_FIELDS)
            return None
        if isinstance(ours, dict) and isinstance(theirs, dict):
            return self._walk_fields(ours, theirs.named_as(ours) if isinstance(theirs, LiveObject) else theirs, path)
        if isinstance(ours, list) and isinstance(theirs, list):
            return self._walk_items(ours, theirs, path, field, owner)
        is_equal = (type(ours) is type(theirs) or isinstance(ours, str)) and ours == theirs
        if flaw := flaw_of(ours) or flaw_of(theirs):
            is_own_text = is_equal and flaw == "was redacted" and isinstance(ours, str) and self.live != "neither"
            if not is_own_text or (self.live == "theirs" and is_only_a_mask(ours)):
                self._doubt(path, flaw)
            return None
        if is_equal or _same_number(ours, theirs):
            return None
        if self._may_hide_secret(ours, theirs):
            self._doubt(path, _MAY_BE_SECRET)
            return None
        if _same_time(ours, theirs):
            return self._as_times(ours, theirs, path)
        return self._as_enums(ours, theirs, path, field, owner)

    def _walk_items(
        self, ours: list[Any], theirs: list[Any], path: Path, field: str, owner: Hashable
    ) -> Mismatch | None:
        is_new_set = isinstance(theirs, Unordered) and not isinstance(ours, Unordered) and len(ours) > 1
        if is_new_set and self.live == "both":
            return Mismatch(path, ours, theirs, hint="The second is a set and the first a list, whose order counts.")
        if is_new_set:
            self.assumed[_ASSUMED_SET][field_of(path) or shown(ours, 40)] = None
        if has_set := isinstance(ours, Unordered) or isinstance(theirs, Unordered):
            ours, theirs = (sorted(items, key=self._rank(field, theirs, ours)) for items in (ours, theirs))
        for place in range(max(len(ours), len(theirs))):
            one, other = (items[place] if place < len(items) else MISSING for items in (ours, theirs))
            if (found := self._walk(one, other, (*path, place), field, owner)) is None:
                continue
            if is_new_set and len(ours) > len(theirs):
                return evolve(found, hint=_IS_SET)
            if not has_set and Counter(map(self.fingerprint, ours)) == Counter(map(self.fingerprint, theirs)):
                return evolve(found, hint=found.hint or _OTHER_ORDER + _MAY_BE_SET * (self.live == "neither"))
            return found
        return None

    def _may_be_unwritten(self, value: Any) -> bool:
        is_instance = self.live == "theirs" and isinstance(value, dict) and not isinstance(value, LiveMapping)
        return isinstance(value, list) or (is_instance and any(v is not None for k, v in value.items() if k != "$type"))

    def _may_hide_secret(self, ours: Any, theirs: Any) -> bool:
        if self.live != "neither":
            return self.live == "theirs" and ours == {} and isinstance(theirs, Secret)
        sides = zip((ours, theirs), (theirs, ours), self.evidence.writers, strict=True)
        return any(one == {} and isinstance(other, str) and writer != "csharp" for one, other, writer in sides)

    def _as_times(self, ours: str, theirs: str, path: Path) -> Mismatch | None:
        """The spelling of a time does not count, but that of a text does."""
        evidence, is_live = self.evidence, (self.live == "both", self.live != "neither")
        are_texts = [
            not isinstance(text, LiveTime) and (live or text in evidence.strings or not may_be_time(text, writer))
            for text, live, writer in zip((ours, theirs), is_live, evidence.writers, strict=True)
        ]
        one, other = (moment and moment[0].utcoffset() for moment in (instant(ours), instant(theirs)))
        has_one_writer = evidence.writers[0] == evidence.writers[1] is not None and self.live == "neither"
        if all(are_texts) or (one == other and has_one_writer):
            return Mismatch(path, ours, theirs)
        if any(are_texts) and self.live != "both":
            self._doubt(path, f"is {shown(ours)} and {shown(theirs)}, {_TIME_AS_TEXT}")
        elif one == other and self.live == "neither":
            self.assumed[_ASSUMED_TIMES][field_of(path) or ours] = None
        return None

    def _doubt(self, path: Path, flaw: str) -> None:
        self._flaw = self._flaw or Mismatch(path, None, None, flaw)

    def _walk_fields(self, ours: dict[str, Any], theirs: dict[str, Any], path: Path) -> Mismatch | None:
        owner = tuple(ours)
        pairs, respelled = _paired_names(owner, tuple(theirs))
        if respelled and (found := self._by_keys(ours, theirs, respelled, path)):
            return found
        for name, their_name, field in pairs:
            here = (*path, name)
            if self._ignored and self.ignores(here):
                continue
            one, other = ours.get(name, MISSING), theirs.get(their_name, MISSING)
            if name == "$type" and MISSING in (one, other):
                # C# names a subclass only inside another value, and a live object may be named anywhere.
                if one is not MISSING or self.live == "neither":
                    self._doubt(here, _UNKNOWN_CLASS)
                continue
            if (one is None and other is MISSING) or (one is MISSING and other is None):
                found = self._by_null(ours, theirs, Mismatch(here, one, other))
            elif other is MISSING and self.live == "neither" and name.isidentifier() and not flaw_of(one):
                found = Mismatch(here, one, other, hint=_MAY_BE_COMPUTED)
            else:
                found = self._walk(one, other, here, field, owner)
            if found:
                return found
        return None

    def _is_class(self, value: dict[str, Any]) -> bool:
        """Whether the user has said so."""
        return bool(self._fields) and not self._fields.isdisjoint(map(_key, value))

    def _by_null(self, ours: dict[str, Any], theirs: dict[str, Any], found: Mismatch) -> Mismatch | None:
        keys = judge_null(str(found.path[-1]), ours, theirs, self.evidence, self.live)
        if keys == "unknown" and not self._is_class(ours | theirs):
            advice = _TELL.format(found.path[-1])
            self._doubt(
                found.path, f"is null in one and missing in the other, and may be a dictionary's entry. {advice}"
            )
        return found if keys == "data" else None

    def _by_keys(
        self, ours: dict[str, Any], theirs: dict[str, Any], respelled: list[tuple[str, str]], path: Path
    ) -> Mismatch | None:
        """The spelling of a field does not count, but that of a dictionary's key does."""
        if self._ignored and not (respelled := [pair for pair in respelled if not self.ignores((*path, pair[0]))]):
            return None
        name, their_name = respelled[0]
        if not name.isidentifier() and getattr(theirs, "has_text_keys", True) and self.live != "both":
            return next(filter(None, (self._as_other_keys(*pair, path) for pair in respelled)), None)
        if self._proves or self._is_class(ours):
            return None
        match judge_keys(ours, theirs, respelled, self.evidence, self.live, is_whole=not field_of(path)):
            case "data":
                hint = f"The other has the key {shown(their_name)}. Here a key is data, so its spelling counts."
                return Mismatch((*path, name), ours[name], MISSING, hint=hint)
            case "unknown":
                flaw = (
                    f"is spelled {shown(their_name)} in the other, and may be a dictionary's key. {_TELL.format(name)}"
                )
                self._doubt((*path, name), flaw)
            case "assumed fields":
                self.assumed[_ASSUMED_FIELDS][name] = None
        return None

    def _as_other_keys(self, name: str, their_name: str, path: Path) -> Mismatch | None:
        """One time or number in two spellings, where either key may be a text."""
        if time_key(name):
            return self._as_times(name, their_name, (*path, name))
        self._doubt((*path, name), f"is spelled {shown(their_name)} in the other, {_NUMBER_AS_KEY}")
        return None

    def _rank(self, field: str, *sides: list[Any]) -> Callable[[Any], str]:
        """Sorts the items of two sets alike, with each spelling of an enum's member as its number."""
        numbers = {
            spelling: self.number_of(field, item)
            for side in sides
            for item in side
            if isinstance(item, Member)
            for spelling in (member_key(item), member_key(item.name))
        }
        blind = two_way_fields(*([item for item in side if isinstance(item, dict)] for side in sides))

        def rank(item: Any) -> str:
            item = numbers.get(member_key(item), item) if isinstance(item, str) else item
            return repr(_without_scale(self.fingerprint(item, blind)))

        return rank

    def ignores(self, path: Path) -> bool:
        fields = tuple(_key(part) for part in path if isinstance(part, str))
        for length in self._lengths:
            if name := self._ignored.get(fields[-length:]):
                self.never_ignored.pop(name, None)
                return True
        return False

    def _as_enums(self, ours: Any, theirs: Any, path: Path, field: str, owner: Hashable) -> Mismatch | None:
        if isinstance(ours, str) and isinstance(theirs, str):
            return self._as_names(ours, theirs, path, field)
        number, name = (ours, theirs) if type(ours) is int else (theirs, ours)
        if type(number) is not int or not isinstance(name, str) or isinstance(name, Secret):
            return Mismatch(path, ours, theirs)
        if (known := self.number_of(field, name)) is not None:
            hint = f"The number of {shown(name)} is {known}."
            return None if known == number else Mismatch(path, ours, theirs, hint=hint)
        if self.live == "both" or not _NAME.fullmatch(name):
            return Mismatch(path, ours, theirs)
        # One name has one number wherever the field is. One number has one name in one type, as fields' names repeat.
        for key, value in ((("name", field, name), number), (("number", field, owner, number), name)):
            if (earlier := self._trial.setdefault(key, self._seen.get(key, value))) != value:
                went = f"{name!r} went with {earlier}" if value is number else f"{number} went with {earlier!r}"
                return Mismatch(path, ours, theirs, hint=f"As an enum it does not fit either: elsewhere {went}.")
        self._doubt_unless_proven(ours, theirs, path, field, name)
        return None

    def _as_names(self, ours: str, theirs: str, path: Path, field: str) -> Mismatch | None:
        """A trace holds a member of an `auto()` enum as its name, which a port writes in capitals."""
        one, other = (self._numbers.get((field, member_key(name))) for name in (ours, theirs))
        if (one is not None and one == other) or _spell_one_member(ours, theirs):
            return None
        if self.live != "neither" or member_key(ours) != member_key(theirs):
            return Mismatch(path, ours, theirs)
        if self.number_of(field, ours) is not None:
            return None
        name, capitals = (theirs, ours) if ours.isupper() else (ours, theirs)
        if not (capitals.isupper() and capitals.isidentifier() and name.isalnum() and name[0].isupper()):
            return Mismatch(path, ours, theirs)
        evidence = self.evidence
        is_text = any(text in evidence.texts or text in evidence.strings for text in (ours, theirs))
        if is_text or evidence.is_one_runtime or evidence.writers[capitals is theirs] == "csharp":
            return Mismatch(path, ours, theirs)
        self._doubt_unless_proven(ours, theirs, path, field, capitals)
        return None

    def _doubt_unless_proven(self, ours: Any, theirs: Any, path: Path, field: str, name: str) -> None:
        if self._proves:
            self._trial["proven", field, name] = True
        elif ("proven", field, name) not in self._seen:
            option = f"--enum {field_of(path) or getattr(name, 'enum', 'TYPE')}=NAME,NAME"
            flaw = f"is {shown(ours)} and {shown(theirs)}. If that is an enum, give its names in C#'s order: {option}"
            self._doubt(path, flaw)

    def fingerprint(self, value: Any, blind: frozenset[str] = frozenset(), path: Path = ()) -> Hashable:
        """Equal for values that are the same, if `blind` names the fields in which enums are spelled in two ways."""
        if isinstance(value, dict):
            kept = [
                (_key(name), self.fingerprint(item, blind, (*path, name)))
                for name, item in value.items()
                if item is not None and name != "$type" and not (self._ignored and self.ignores((*path, name)))
            ]
            return tuple(sorted(kept, key=lambda pair: pair[0]))
        if isinstance(value, list):
            return "list", *(self.fingerprint(item, blind, path) for item in value)
        if isinstance(value, Unreadable) or (blind and _key(str(path[-1]) if path else "") in blind):
            return None
        if isinstance(value, str):
            return moment[0] if (moment := instant(value)) else duration(value) or value
        return str(value) if isinstance(value, bool) else value

    def pair_off(
        self, ours: Sequence[T], theirs: Sequence[T], value: Callable[[T], Any], same: Callable[[T, T], bool]
    ) -> tuple[list[T], list[T]]:
        """What is left of each side when all that is the same has been paired, in any order."""
        if len(ours) == len(theirs) == 1:
            return ([], []) if same(ours[0], theirs[0]) else (list(ours), list(theirs))
        blind = two_way_fields(map(value, ours), map(value, theirs))
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for place in reversed(range(len(theirs))):
            alike[self.fingerprint(value(theirs[place]), blind)].append(place)
        left, free = [], dict(enumerate(theirs))
        for one in ours:
            places = alike.get(self.fingerprint(value(one), blind), [])
            tried = range(len(places) - 1, max(-1, len(places) - 1 - _MAX_SEARCH), -1)
            if (index := next((n for n in tried if same(one, theirs[places[n]])), None)) is None:
                left.append(one)
            else:
                del free[places.pop(index)]
        if len(left) * len(free) > _MAX_SEARCH**2:
            return left, list(free.values())
        unpaired = []
        for one in left:  # A fingerprint knows nothing of sets, other forms or text that stands for a chat message.
            if (partner := next((n for n, other in free.items() if same(one, other)), None)) is None:
                unpaired.append(one)
            else:
                del free[partner]
        return unpaired, list(free.values())


def two_way_fields(ours: Iterable[Any], theirs: Iterable[Any]) -> frozenset[str]:
    """The fields that may hold an enum in two spellings: a number and a text, or a text and one in capitals."""
    one, other = ({leaf for value in side for leaf in _leaves(value, "")} for side in (ours, theirs))
    numbered = (field for field, kind in one if kind == "number" and {(field, "text"), (field, "capitals")} & other)
    named = (field for field, kind in one if kind != "number" and (field, "number") in other)
    recased = (f for a, b in ((one, other), (other, one)) for f, k in a - b if k == "text" and (f, "capitals") in b)
    return frozenset((*numbered, *named, *recased))


def _leaves(value: Any, field: str) -> Iterator[tuple[str, Literal["number", "text", "capitals"]]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, _key(name))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, field)
    elif type(value) in (int, str, Member):
        yield field, "number" if type(value) is int else "capitals" if value.isupper() else "text"


def _spell_one_member(ours: str, theirs: str) -> bool:
    """Two texts that differ are the same only if one is a live member, and the other its name or its value."""
    if not (isinstance(ours, Member) or isinstance(theirs, Member)):
        return False
    one, other = ({member_key(text), member_key(getattr(text, "name", "") or text)} for text in (ours, theirs))
    return not one.isdisjoint(other)


def _without_scale(fingerprint: Any) -> Any:
    """So that `1.50`, `1.5` and `2`, `2.0` are written alike."""
    if isinstance(fingerprint, tuple):
        return tuple(map(_without_scale, fingerprint))
    return Decimal(fingerprint).normalize() if type(fingerprint) in (int, Decimal) else fingerprint


@lru_cache(maxsize=4096)
def _key(name: str) -> str:
    """The same for all spellings of a field's name, and of a time or a number that is a dictionary's key."""
    if name.isidentifier():
        return field_key(name)
    return name.rstrip("0").rstrip(".") if _FRACTION.fullmatch(name) else time_key(name) or name


def member_key(name: str) -> str:
    return re.sub("[-_ ,|]", "", name).lower()


@lru_cache(maxsize=1024)
def _paired_names(
    ours: tuple[str, ...], theirs: tuple[str, ...]
) -> tuple[list[tuple[str, str, str]], list[tuple[str, str]]]:
    """Our name, their name and the key of each field, and the pairs of names that differ."""
    one, other = ({_key(name): name for name in names} for names in (ours, theirs))
    if len(one) < len(ours) or len(other) < len(theirs):  # Keys that differ only in spelling are data.
        one, other = ({name: name for name in names} for names in (ours, theirs))
    pairs = [(one.get(key, name), other.get(key, name), key) for key, name in (one | other).items()]
    return pairs, [(name, their_name) for name, their_name, _ in pairs if name != their_name]


def _same_time(ours: Any, theirs: Any) -> bool:
    if type(ours) not in (str, LiveTime) or type(theirs) not in (str, LiveTime):
        return False
    if isinstance(theirs, LiveTime) and ours == f"{theirs}T00:00:00":  # C# often keeps a date in a DateTime.
        return True
    if (one := instant(ours)) and (other := instant(theirs)):
        return one[0] == other[0] and (one[1] == other[1] or not (one[1] and other[1]))
    return (length := duration(ours)) is not None and length == duration(theirs)


def _same_number(ours: Any, theirs: Any) -> bool:
    if type(ours) not in (int, Decimal) or type(theirs) not in (int, Decimal):
        return False
    if ours == theirs:
        return True
    one, other = _rounding_of(ours), _rounding_of(theirs)
    return bool(one and other and abs(ours - theirs) <= max(one, other))


def _rounding_of(number: int | Decimal) -> Decimal | None:
    """How far off a quotient that never ends may be. Python keeps 28 digits, and C# 28 or 29 but at most 28 places."""
    if not isinstance(number, Decimal) or abs(number.adjusted()) > 100:
        return None
    _, digits, exponent = number.as_tuple()
    slack = Decimal(1).scaleb(number.adjusted() - 23)
    if exponent == -_CSHARP_PLACES and number:
        kept = number.normalize().as_tuple()  # Multiplying it has put zeros where its lost digits would be.
        return max(slack, Decimal(1).scaleb(int(kept.exponent) if len(kept.digits) > 17 else exponent))
    return slack if len(digits) > 24 else None
