"""A half-filled join."""

from attrs import Factory, define

from twinflow._core.graph import Edge
from twinflow._core.messages import Message


@define(eq=False)
class Join:
    """What has arrived, by source in order of first arrival. A source whose message was unusable has an empty list."""

    edge: Edge
    arrivals: dict[str, list[Message]] = Factory(dict)
    feeds: dict[str, str] | None = None
    """A cache for `taken.py`: by executor, a source that it can reach and that was missing then."""

    def add(self, source: str, message: Message | None) -> bool:
        """Record an arrival, and say whether every source has now sent."""
        messages = self.arrivals.get(source)
        if messages is None:
            messages = self.arrivals[source] = []
        if message is not None:
            messages.append(message)
        return len(self.arrivals) == len(self.edge.sources)

    @property
    def missing(self) -> tuple[str, ...]:
        return tuple(source for source in self.edge.sources if source not in self.arrivals)

    def contents(self, by_declared_source: bool) -> list[Message]:
        arrivals = self.arrivals
        order = self.edge.sources if by_declared_source else arrivals
        return [message for source in order for message in arrivals.get(source, ())]
