"""Spans that differ only in ids, times, payloads, events and links. The rest is checked once for them all."""

from attrs import define

from twinflow.profiles import Operation, Profile, SpanShape
from twinflow.traces._facts._vocabulary import Told
from twinflow.traces._spans._span import Attributes, Span


@define(eq=False)
class Alike:
    spans: list[Span]
    operation: Operation
    profile: Profile
    shape: SpanShape
    told: Told
    unknown: tuple[str, ...]
    """What a translation could not know."""

    @property
    def attributes(self) -> Attributes:
        return self.spans[0].attributes

    @property
    def failed(self) -> bool:
        return self.spans[0].status == "ERROR"

    @property
    def is_external(self) -> bool:
        """Whether these are the edge spans of an input or a response."""
        return bool(self.told.get("edge_kind", frozenset()) & {"input", "response"})

    @property
    def may_be_functional(self) -> bool:
        """A functional workflow has no graph, and so no id. Its run is its only span."""
        attributes = self.attributes
        return self.operation == "run" and "gen_ai.workflow.name" in attributes and "workflow.id" not in attributes

    @property
    def is_join(self) -> bool:
        return bool(self.told.get("edge_kind") == {"fan_in"})
