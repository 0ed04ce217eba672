"""What reflection on a workflow or an executor gives."""

from typing import Any

from attrs import frozen


@frozen
class EdgeConnection:
    """The ids of the executors at the two ends of an edge."""

    SourceIds: tuple[str, ...]
    SinkIds: tuple[str, ...]


@frozen
class EdgeInfo:
    """One edge, as `Workflow.ReflectEdges` gives it."""

    Kind: str
    SourceIds: tuple[str, ...]
    SinkIds: tuple[str, ...]
    HasCondition: bool
    Label: str | None

    @property
    def Connection(self) -> EdgeConnection:
        """The ids at its two ends."""
        return EdgeConnection(self.SourceIds, self.SinkIds)


@frozen
class ProtocolDescriptor:
    """The types that an executor or a workflow takes and gives. A workflow sends nothing."""

    Accepts: tuple[Any, ...]
    Yields: tuple[Any, ...]
    Sends: tuple[Any, ...] = ()

    @property
    def AcceptsAll(self) -> bool:
        """Whether it takes a message of any type."""
        return object in self.Accepts or Any in self.Accepts
