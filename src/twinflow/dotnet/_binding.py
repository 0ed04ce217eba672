"""A node as the builder takes it."""

from attrs import field, frozen

from twinflow._core.graph import Node


@frozen
class ExecutorBinding:
    """An id, and what runs under it. One with no node is a placeholder, to be bound before `Build`."""

    Id: str
    node: Node | None = field(default=None, eq=False, repr=False)
    source: object = field(default=None, repr=False)
    """What was bound. Two bindings of one id must agree on it."""

    @property
    def IsPlaceholder(self) -> bool:
        """Whether only the id is known so far."""
        return self.node is None

    @property
    def ExecutorType(self) -> object:
        """The class of what runs under the id, or None for a placeholder."""
        return None if self.node is None else self.node.executor_type
