"""The nodes that a builder has met, in order of first mention."""

from collections.abc import Iterable

from twinflow._core.graph import Node
from twinflow.dotnet._bind import Bindable, bind
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._executor import Executor, node_of


class BoundNodes:
    def __init__(self) -> None:
        self._nodes: dict[str, Node | None] = {}
        self._sources: dict[str, object] = {}

    def add(self, participant: Bindable) -> str:
        node: Node | None
        source: object
        if isinstance(participant, Executor):
            if self._sources.get(getattr(participant, "Id", "")) is participant:
                return participant.Id
            node, source = node_of(participant), participant
            executor_id = node.id
        else:
            binding = bind(participant)
            executor_id, node, source = binding.Id, binding.node, binding.source
        if self._nodes.get(executor_id) is None:
            self._nodes[executor_id], self._sources[executor_id] = node, source
        elif node is not None and self._sources[executor_id] != source:
            raise InvalidOperationException(
                f"Two different executors have the id {executor_id!r}. Give each an id of its own."
            )
        return executor_id

    def add_all(self, participants: Iterable[Bindable | Iterable[Bindable]]) -> tuple[str, ...]:
        """Takes nodes, or lists of them, as C#'s `params` does."""
        groups = ([item] if isinstance(item, str) or not isinstance(item, Iterable) else item for item in participants)
        return tuple(self.add(participant) for group in groups for participant in group)

    def bound(self) -> dict[str, Node]:
        nodes = {executor_id: node for executor_id, node in self._nodes.items() if node is not None}
        if len(nodes) < len(self._nodes):
            unbound = ", ".join(repr(executor_id) for executor_id in self._nodes if executor_id not in nodes)
            raise InvalidOperationException(
                f"These executors are unbound, since only their ids were given: {unbound}. "
                "Check the spelling, or pass each executor to BindExecutor."
            )
        return nodes
