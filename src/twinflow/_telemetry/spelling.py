"""Turns facts into a span's name and attributes, as one profile spells them."""

from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from opentelemetry.trace import SpanKind

from twinflow._core.graph import Edge
from twinflow._core.messages import Message
from twinflow._telemetry.definitions import dotnet_definition_text, python_definition_text
from twinflow._telemetry.type_names import SPELLING_CACHES, bare_name_of, clr_name_of, qualified_name_of
from twinflow.profiles import ByEdgeKind, Constant, Fact, Operation, SpanShape, Spelling, Style, Table, get_profile

FactValues = Mapping[Fact, Any]
Spell = Callable[[Any], Any]

_NONE: dict[str, Any] = {}
_STYLES: Mapping[Style, Spell | None] = {
    "plain": None,
    "json": None,  # `Payloads` has written it already, since that takes the workflow's options.
    "bare_name": bare_name_of,
    "qualified_name": qualified_name_of,
    "clr_name": clr_name_of,
    "dotnet_definition": dotnet_definition_text,
    "python_definition": python_definition_text,
}


class Speller:
    """One span shape, indexed by fact."""

    def __init__(self, shape: SpanShape) -> None:
        self.shape = shape
        self.name, self.name_suffix = shape.name, shape.name_suffix or ""
        self.kind = SpanKind[shape.kind]
        self.constants: dict[str, Any] = {}
        self._common: dict[tuple[Fact, ...], Callable[..., dict[str, Any]]] = {}
        self._plain: dict[Fact, str] = {}
        self._spelled: dict[Fact, list[tuple[str, Spell]]] = {}
        for attribute in shape.attributes:
            if isinstance(attribute.spelling, Constant):
                self.constants[attribute.key] = attribute.spelling.value
            elif (spell := _spell(attribute.spelling)) is None:
                self._plain[attribute.fact] = attribute.key
            else:
                self._spelled.setdefault(attribute.fact, []).append((attribute.key, spell))
        self.uses = frozenset({*self._plain, *self._spelled})

    def common(self, *facts: Fact) -> Callable[..., dict[str, Any]]:
        """A function from the values of these facts to their attributes, for facts that take few values."""
        if facts not in self._common:
            self._common[facts] = lru_cache(maxsize=256)(
                lambda *values: self.attributes(dict(zip(facts, values, strict=True)), self.constants)
            )
        return self._common[facts]

    def attributes(self, facts: FactValues, known: Mapping[str, Any] = _NONE) -> dict[str, Any]:
        """`known`, and these facts. A fact that is None, or that the shape has no use for, is left out."""
        attributes = {**known}
        plain, spelled = self._plain, self._spelled
        for fact, value in facts.items():
            if value is None:
                continue
            if fact in plain:
                attributes[plain[fact]] = value
            elif fact in spelled:
                for key, spell in spelled[fact]:
                    if (text := spell(value)) is not None:
                        attributes[key] = text
        return attributes


def _spell(spelling: Spelling) -> Spell | None:
    if isinstance(spelling, Table):
        return dict(spelling.values).__getitem__
    if isinstance(spelling, ByEdgeKind):
        return _endpoint_speller(spelling)
    assert isinstance(spelling, str)
    return _STYLES[spelling]


def _endpoint_speller(spelling: ByEdgeKind) -> Spell:
    templates = {
        kind: text.replace("{source}", "{0}").replace("{target}", "{1}") for kind, text in spelling.templates.items()
    }
    otherwise = spelling.otherwise

    def spell(endpoints: tuple[Edge, Message]) -> str | None:
        edge, message = endpoints
        if edge.kind in templates:
            return templates[edge.kind].format(message.source, edge.targets[0])
        return message.source if otherwise == "source_id" else message.target if otherwise == "named_target" else None

    return spell


@cache
def spellers_of(profile_name: str) -> Mapping[Operation, Speller]:
    return {operation: Speller(shape) for operation, shape in get_profile(profile_name).spans.items()}


SPELLING_CACHES.append(spellers_of)
