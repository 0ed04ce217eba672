"""The fields of one session's executor: which of them the session has changed, and how they are saved.

Both hosts use this, so the rule is the same wherever a turn is played.
"""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

from twinflow._core.data import Image, set_attributes
from twinflow._core.errors import WorkflowException
from twinflow._core.patterns import FieldsImage, Pattern, fields_of

if TYPE_CHECKING:
    from twinflow._core.wire import Codec, Json

_REFERENCE = "$shared"
"""Begins a pair that stands for an object which every process makes for itself."""


class Fields:
    """`pattern` says which objects the executor shares with other sessions."""

    __slots__ = ("_baseline", "_references", "executor", "pattern", "unsaved")

    def __init__(self, executor: object, pattern: Pattern) -> None:
        self.executor = executor
        self.pattern = pattern
        self.unsaved: dict[str, str] = {}
        """The changed fields that `dump` had to leave out, each with the reason."""
        self._baseline: FieldsImage | None = None
        self._references: dict[str, Any] = {}

    def __contains__(self, key: object) -> bool:
        return key == id(self.executor) or key in self.pattern

    def image(self) -> FieldsImage:
        return FieldsImage(fields_of(self.executor), self)

    def track(self) -> FieldsImage:
        """Note the fields as the constructor left them. It must come before the first turn that is to be saved."""
        if self._baseline is None:
            self._baseline = self.image()
            for name, image in self._baseline.images.items():
                seen: Counter[str] = Counter()
                for other in image.others.values():
                    seen[kind := type(other).__name__] += 1
                    self._references[f"{name}:{kind}:{seen[kind]}"] = other
            self._references["self"] = self.executor
        return self._baseline

    def dump(self, codec: Codec) -> Json:
        """The fields that differ from what the constructor left."""
        baseline, fields, changed = self.track(), fields_of(self.executor), {}
        self.unsaved = {}
        for name, value in fields.items():
            if baseline.differs(name, fields):
                try:
                    changed[name] = codec.encode(self._with_references(value), f"the field {name}")
                except WorkflowException as error:
                    self.unsaved[name] = str(error)
        saved: Json = {"changed": changed, "removed": [name for name in baseline.values if name not in fields]}
        return saved | {"unsaved": list(self.unsaved)} if self.unsaved else saved

    def reset(self, saved: Json | None) -> None:
        """Go back to what the constructor left, but keep what `saved` had to leave out."""
        unsaved = saved.get("unsaved", ()) if saved else ()
        self.unsaved = {name: reason for name, reason in self.unsaved.items() if name in unsaved}
        self.track().put_back(self.executor, keep=self.unsaved)

    def load(self, saved: Json, codec: Codec) -> list[str]:
        """Set what `dump` gave. Returns the fields that it had left out, and that nothing has set again."""
        baseline, fields = self.track(), fields_of(self.executor)
        for name in fields.keys() & saved.get("removed", ()):
            object.__delattr__(self.executor, name)
        changed = {name: codec.decode(data, f"the field {name}") for name, data in saved.get("changed", {}).items()}
        set_attributes(self.executor, {name: self._resolved(value) for name, value in changed.items()})
        return [name for name in saved.get("unsaved", ()) if not baseline.differs(name, fields)]

    def _with_references(self, value: Any) -> Any:
        markers = {id(other): (_REFERENCE, key) for key, other in self._references.items()}
        image = Image([value], markers)
        return value if image.others.keys().isdisjoint(markers) else image.copy(value, markers)

    def _resolved(self, value: Any) -> Any:
        image = Image([value])
        shared = {
            key: self._references.get(items[1])
            for key, (part, items, _) in image.parts.items()
            if type(part) is tuple and len(items) == 2 and type(items[0]) is str and items[0] == _REFERENCE
        }
        return image.copy(value, shared) if shared else value
