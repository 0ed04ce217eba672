"""The fields of one session's executor: which of them the session has changed, and how they are saved.

Both hosts use this, so the rule is the same wherever a turn is played.
"""

from __future__ import annotations

import os
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from twinflow._core.aliases import find_aliases, restore_aliases
from twinflow._core.copying import IMMUTABLE
from twinflow._core.data import set_attributes
from twinflow._core.errors import WorkflowException
from twinflow._core.field_forms import (
    SHARED,
    NotHereError,
    are_changes,
    changes_to,
    poured,
    resolved,
    saveable,
    without_clients,
)
from twinflow._core.field_images import FieldsImage, fields_of, is_constant
from twinflow._core.images import Image
from twinflow._core.patterns import Pattern

if TYPE_CHECKING:
    from twinflow._core.wire import Codec, Json


class Fields:
    """`pattern` says which objects the executor shares with other sessions."""

    __slots__ = ("_baseline", "_holder", "_references", "_revision", "executor", "pattern", "unsaved")

    def __init__(
        self, executor: object, pattern: Pattern, baseline: FieldsImage | None = None, revision: int = 0
    ) -> None:
        self.executor = executor
        self.pattern = pattern
        self.unsaved: dict[str, str] = {}
        """The changed fields that `dump` had to leave out, each with the reason."""
        self._holder = ""
        """Saved beside the names of those fields. If another is saved, this executor's values are out of date."""
        self._baseline = baseline
        self._revision = revision
        self._references: dict[str, Any] = {}

    def __contains__(self, key: object) -> bool:
        return key == id(self.executor) or key in self.pattern or (key in self.pattern.outer and self._is_outer(key))

    def _is_outer(self, key: object) -> bool:
        """The caller may have put the first session's own data in a variable."""
        return self._baseline is not None and not any(key in each.parts for each in self._baseline.images.values())

    def _look_outside(self, fields: dict[str, Any]) -> None:
        made = {} if self._baseline is None else self._baseline.values
        if not IMMUTABLE.issuperset(map(type, fields.values())) and self._baseline is not None:
            self.pattern.look_outside([n for n, v in fields.items() if v is not made.get(n) and not is_constant(v)])

    def has_made(self, value: Any) -> bool:
        return self.pattern.has_made(value)

    def image(self) -> FieldsImage:
        self._look_outside(fields := fields_of(self.executor))
        return FieldsImage(fields, self)

    def track(self) -> FieldsImage:
        """Note the fields as the constructor left them. It must come before the first turn that is to be saved."""
        if self._baseline is None:
            self._baseline = self.image()
        return self._baseline

    def follow_pattern(self, instance: object) -> None:
        """Take what the caller has set on the instance. A stored session would have it too, if it were loaded now."""
        if self._baseline is not None:
            self.pattern.note_written(instance)
            revision = self.pattern.pass_on(self.executor, self._baseline, self._revision)
            if revision != self._revision:
                self._revision, self._references = revision, {}

    def _shared_objects(self) -> dict[str, Any]:
        """What its constructor's fields refer to that is not its own data, under names that every process agrees on."""
        if not self._references:
            self._references["self"] = self.executor
            for name, image in self.track().images.items():
                seen: Counter[str] = Counter()
                for other in image.others.values():
                    seen[kind := type(other).__name__] += 1
                    self._references[f"{name}:{kind}:{seen[kind]}"] = other
        return self._references

    def dump(self, codec: Codec) -> Json:
        """The fields that differ from what the constructor left."""
        baseline, fields, changed, in_place = self.track(), fields_of(self.executor), {}, []
        self.unsaved, images = {}, {}
        self._look_outside(fields)
        markers: dict[int, Any] = {key: (SHARED, name) for key, (name, _) in self.pattern.outer.items() if key in self}
        markers |= {id(other): (SHARED, key) for key, other in self._shared_objects().items()}
        for name, value in fields.items():
            if baseline.differs(name, fields):
                is_in_place = value is baseline.values.get(name) and name in baseline.images
                image = Image([value], markers, self.has_made)
                form = changes_to(value, baseline.images[name]) if is_in_place else value
                try:
                    changed[name] = self._encoded(name, form, image if form is value else None, markers, codec)
                    images[name] = image
                except WorkflowException as error:
                    self.unsaved[name] = str(error)
                    if are_changes(form):
                        rest = without_clients(form, image.others.keys() - markers.keys())
                        with suppress(WorkflowException):
                            changed[name] = self._encoded(name, rest, None, markers, codec)
                in_place += [name] * (is_in_place and name in changed)
        self._holder = (self._holder or os.urandom(8).hex()) if self.unsaved else ""
        optional: Json = {"in_place": in_place, "unsaved": list(self.unsaved), "holder": self._holder}
        optional["aliases"] = self._aliases(fields, images, in_place)
        removed = [name for name in baseline.values if name not in fields]
        return {"changed": changed, "removed": removed} | {key: names for key, names in optional.items() if names}

    def _encoded(self, name: str, form: Any, image: Image | None, markers: dict[int, Any], codec: Codec) -> Any:
        image = image or Image([form], markers, self.has_made)
        return codec.encode(saveable(form, image, markers), f"the field {name}")

    def reset(self, saved: Json | None) -> None:
        """Go back to what the constructor left, but keep what `saved` had to leave out."""
        unsaved = saved.get("unsaved", ()) if saved and saved.get("holder") == self._holder else ()
        self.unsaved = {name: reason for name, reason in self.unsaved.items() if name in unsaved}
        self.track().put_back(self.executor, keep=self.unsaved)

    def load(self, saved: Json, codec: Codec) -> list[str]:
        """Set what `dump` gave. Returns the fields that it had left out, and that nothing has set again."""
        baseline, fields = self.track(), fields_of(self.executor)
        lost = [name for name in saved.get("unsaved", ()) if not baseline.differs(name, fields)]
        for name in fields.keys() & saved.get("removed", ()):
            object.__delattr__(self.executor, name)
        for name, data in saved.get("changed", {}).items():
            try:
                value = resolved(codec.decode(data, f"the field {name}"), self._shared_object)
            except NotHereError:
                lost.append(name)
                continue
            if name in saved.get("in_place", ()) and name in baseline.images:
                value = poured(value, baseline.values[name], baseline.images[name], set())
            elif are_changes(value):  # The constructor no longer makes that object.
                continue
            set_attributes(self.executor, {name: value})
        restore_aliases(self.executor, saved.get("aliases", []))
        return lost

    def _shared_object(self, name: str) -> Any:
        """The name of outer data is a path, with spaces. It may be made on first use, and so not be there yet."""
        if " " not in name:
            return self._shared_objects().get(name)
        if name not in dict(self.pattern.outer.values()):
            self.pattern.find_outer_data()
        if name not in (outer := dict(self.pattern.outer.values())):
            raise NotHereError
        return outer[name]

    def _aliases(self, fields: dict[str, Any], saved: dict[str, Image], in_place: list[str]) -> list[Any]:
        """The objects that the constructor made come first, so that it is the others that are replaced."""
        if not any(image.parts for image in saved.values()):
            return []
        held = {
            name: image
            for name, image in self.track().images.items()
            if name in fields and name not in saved and name not in self.unsaved
            if any(not image.parts.keys().isdisjoint(other.parts.keys()) for other in saved.values())
        }
        images = held | {name: saved[name] for name in in_place if name in saved} | saved
        found = find_aliases({name: (fields[name], image.parts) for name, image in images.items()})
        return [[list(path), list(first)] for path, first in found if path[0] in saved]
