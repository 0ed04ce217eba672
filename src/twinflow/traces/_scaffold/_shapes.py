"""Types inferred from the values that were seen."""

import re
from collections import defaultdict
from decimal import Decimal
from typing import Any

from attrs import define, field

from twinflow.traces._facts._type_names import bare, is_class
from twinflow.traces._scaffold._source import Names, can_be_field, field_name, literal
from twinflow.traces._values._chat import ChatMessage, field_key
from twinflow.traces._values._keys import has_one_type
from twinflow.traces._values._payloads import flaw_of
from twinflow.traces._values._times import duration, instant, may_be_time

_BUILT_IN = {
    "int": "int",
    "float": "float",
    "str": "str",
    "bool": "bool",
    "decimal.Decimal": "Decimal",
    "Decimal": "Decimal",
}
_MODULES = {"Decimal": "decimal", "UUID": "uuid", "Message": "agent_framework", "Any": "typing"}
_MODULES |= dict.fromkeys(("datetime", "date", "timedelta"), "datetime")
_MODULES |= {"TurnToken": "twinflow.dotnet", "AgentExecutorResponse": "twinflow"}
_TEXTS = {"datetime", "date", "timedelta", "UUID"}
_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@define(eq=False)
class Slot:
    """All that was seen in one place: a field, a list's items, or an executor's messages."""

    kinds: dict["str | Record", None] = field(factory=dict)
    items: "Slot | None" = None
    values: "Slot | None" = None
    """Of a dictionary."""

    def __bool__(self) -> bool:
        return bool(self.kinds or self.items is not None or self.values is not None)

    def add(self, other: "Slot") -> None:
        self.kinds |= other.kinds
        self.items = other.items if self.items is None else self.items
        self.values = other.values if self.values is None else self.values


@define(eq=False)
class Record:
    name: str
    clr_name: str | None = None
    fields: dict[str, Slot] = field(factory=dict)
    seen: int = 0


class Shapes:
    def __init__(self, names: Names) -> None:
        self._names = names
        self._records: list[Record] = []
        self._by_name: dict[str, Record] = {}
        self._by_keys: dict[frozenset[str], Record] = {}
        self._type_names: dict[frozenset[str], str] = {}
        self._has_decimals = False
        self._dictionaries: dict[str, bool] = {}
        self._texts: set[str] = set()
        self._key_sets: dict[str, set[frozenset[str]]] = defaultdict(set)
        """By a field's name, the keys of the objects in it whose values all have one type."""

    def learn(self, type_name: str | None, value: Any) -> None:
        """Comes before `observe`, so that a nested object gets its class's name, and a dictionary is known for one."""
        self._learn_keys(value, "")
        if type_name and isinstance(value, dict):
            self._type_names.setdefault(_keys(value), type_name)
        if (record := self._named(type_name, value)) and _is_record(value):
            self._by_keys.setdefault(_keys(value), record)

    def type_name_of(self, value: Any) -> str | None:
        """That of another message with the same keys. Real .NET names no type for a value that nobody handles."""
        return self._type_names.get(_keys(value)) if isinstance(value, dict) else None

    def _learn_keys(self, value: Any, name: str) -> None:
        if isinstance(value, str):
            self._texts.add(value)
        elif isinstance(value, list):
            for item in value:
                self._learn_keys(item, name)
        elif isinstance(value, dict):
            if name and "$type" not in value and has_one_type(value):
                self._key_sets[name].add(frozenset(value))
            for key, item in value.items():
                self._learn_keys(item, field_name(key))

    def _is_dictionary(self, value: dict[str, Any], name: str) -> bool:
        """Its keys are data elsewhere, or are not the same from one object in that field to the next."""
        if "$type" in value or not has_one_type(value):
            return False
        if name not in self._dictionaries:
            key_sets = self._key_sets.get(name, set())
            varies = len(key_sets) > 1 and not frozenset.intersection(*key_sets)
            self._dictionaries[name] = varies or any(keys and keys <= self._texts for keys in key_sets)
        return (self._dictionaries[name] or value.keys() <= self._texts) and _keys(value) not in self._by_keys

    def _named(self, type_name: str | None, value: Any) -> Record | None:
        if not type_name or type_name in _BUILT_IN or not is_class(type_name):
            return None
        if not (value is None or value == {} or _is_record(value)):
            return None
        if (key := type_name.partition("`")[0]) not in self._by_name:
            # One profile names a class in full, and another gives only its short name.
            same = (record for name, record in self._by_name.items() if key == bare(name) or name == bare(key))
            clr_name = type_name if "." in type_name and "`" not in type_name else None
            self._by_name[key] = next(same, None) or self._new(bare(key), clr_name)
        return self._by_name[key]

    def _new(self, name: str, clr_name: str | None = None) -> Record:
        self._records.append(Record(self._names.for_class(name), clr_name))
        return self._records[-1]

    def name_only(self, slot: Slot, type_name: str | None) -> None:
        """For a message whose value the trace does not hold."""
        slot.kinds[_BUILT_IN.get(type_name or "") or self._named(type_name, None) or "Any"] = None

    def observe(self, slot: Slot, value: Any, hint: str, type_name: str | None = None) -> None:
        if flaw_of(value):
            if type_name:
                self.name_only(slot, type_name)
        elif type_name in _BUILT_IN:
            slot.kinds[_BUILT_IN[type_name]] = None
        elif isinstance(value, ChatMessage):
            slot.kinds["Message"] = None
        elif isinstance(value, list):
            slot.items = Slot() if slot.items is None else slot.items
            for item in value:
                self.observe(slot.items, item, re.sub("(?<=[^s])s$", "", re.sub("ies$", "y", hint)))
        elif isinstance(value, dict):
            self._observe_object(slot, value, hint, type_name)
        else:
            slot.kinds[self._scalar(value)] = None

    def _observe_object(self, slot: Slot, value: dict[str, Any], hint: str, type_name: str | None) -> None:
        record = self._named(type_name, value)
        may_be_record = _is_record(value) and bare(type_name or "") != "dict"
        if record is None and (not may_be_record or self._is_dictionary(value, hint)):
            slot.values = Slot() if slot.values is None else slot.values
            for item in value.values():
                self.observe(slot.values, item, f"{hint} value")
            return
        keys = _keys(value)
        # A serializer may leave out nulls, so an object with other keys in the same place may be of the same class.
        similar = (r for r in slot.kinds if isinstance(r, Record) and not r.clr_name and "$type" not in value)
        record = record or self._by_keys.get(keys) or next(similar, None) or self._new(str(value.get("$type") or hint))
        self._by_keys.setdefault(keys, record)
        slot.kinds[record] = None
        present = {field_name(name): item for name, item in value.items() if name != "$type"}
        for name in {**record.fields, **present}:
            own = record.fields.setdefault(name, Slot({"None": None} if record.seen else {}))
            self.observe(own, present.get(name), name)
        record.seen += 1

    def _scalar(self, value: Any) -> str:
        if isinstance(value, Decimal):
            # Only a decimal keeps trailing zeros. A service that has one is likely to use it for all its fractions.
            self._has_decimals |= bool(re.search(r"\.\d+0$", str(value)))
            return "fraction"
        if not isinstance(value, str):
            return "None" if value is None else type(value).__name__
        is_time = may_be_time(value, "csharp") or may_be_time(value, "python")
        if is_time and instant(value):
            return "datetime"
        if _UUID.fullmatch(value):
            return "UUID"
        if _DATE.fullmatch(value) and instant(f"{value}T00:00:00"):
            return "date"
        return "timedelta" if is_time and duration(value) is not None else "str"

    def options(self, slot: Slot, *, imports: bool = True) -> list[str]:
        """The annotation of each thing that the slot can hold. With `imports`, it is going into the module."""
        use = self._names.use if imports else lambda module, name: name
        kinds = [kind for kind in slot.kinds if isinstance(kind, str)]
        if "fraction" in kinds:
            kinds = ["Decimal" if self._has_decimals else "float", *(k for k in kinds if k not in ("int", "fraction"))]
        if len(_TEXTS.intersection(kinds)) + ("str" in kinds) > 1:
            kinds = ["str", *(kind for kind in kinds if kind not in _TEXTS)]
        found = [kind.name for kind in slot.kinds if isinstance(kind, Record)]
        if "Any" in kinds or not (found or slot.items is not None or slot.values is not None or set(kinds) - {"None"}):
            return [use("typing", "Any")]
        found += [use(_MODULES[k], k) if k in _MODULES else k for k in kinds if k != "None"]
        if slot.items is not None:
            found.append(f"list[{' | '.join(self.options(slot.items, imports=imports))}]")
        if slot.values is not None:
            found.append(f"dict[str, {' | '.join(self.options(slot.values, imports=imports))}]")
        return list(dict.fromkeys(found)) + ["None"] * ("None" in kinds)

    def annotation(self, slot: Slot) -> str:
        return " | ".join(self.options(slot))

    def classes(self) -> list[str]:
        return [self._class(record) for record in self._records]

    def _class(self, record: Record) -> str:
        lines = [clr_name_line(record.clr_name, self._names)] if record.clr_name else []
        lines += [f"@{self._names.use('dataclasses', 'dataclass')}(frozen=True)", f"class {record.name}:"]
        fields = [f"    {name}: {self.annotation(slot)}" for name, slot in record.fields.items()]
        return "\n".join(lines + (fields or ['    """The traces show no fields."""']))


def clr_name_line(name: str, names: Names) -> str:
    decorator, text = names.use("twinflow", "clr_name"), literal(name, "    ")
    return f"@{decorator}(\n    {text}\n)" if "\n" in text or len(text) > 76 else f"@{decorator}({text})"


def _keys(value: dict[str, Any]) -> frozenset[str]:
    return frozenset(f"${item}" if name == "$type" else field_key(name) for name, item in value.items())


def _is_record(value: Any) -> bool:
    if not isinstance(value, dict) or isinstance(value, ChatMessage) or not 0 < len(_keys(value)) == len(value):
        return False
    return all(name == "$type" or can_be_field(name) for name in value)
