"""Ways to make one profile from another."""

from types import MappingProxyType

from attrs import evolve

from twinflow.profiles._model import Attribute, Profile, SpanShape


def with_spans(profile: Profile, **spans: SpanShape) -> Profile:
    replaced = {operation: spans.get(operation, shape) for operation, shape in profile.spans.items()}
    return evolve(profile, spans=MappingProxyType(replaced))


def respell_span(shape: SpanShape, *attributes: Attribute) -> SpanShape:
    """Replace the attributes that have the same keys as these."""
    by_key = {attribute.key: attribute for attribute in attributes}
    return evolve(shape, attributes=tuple(by_key.get(old.key, old) for old in shape.attributes))


def respell(profile: Profile, *attributes: Attribute) -> Profile:
    return with_spans(profile, **{name: respell_span(shape, *attributes) for name, shape in profile.spans.items()})
