"""A built workflow."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from twinflow._core.graph import Designation, Graph
from twinflow._core.validation import check_session_id
from twinflow._local.engine import Engine
from twinflow._local.ids import new_hex_id
from twinflow._local.operating import SessionInfo, list_sessions, sweep
from twinflow._python.events import WorkflowEvent, WorkflowRunState
from twinflow._python.executor import Executor
from twinflow._python.result import WorkflowRunResult
from twinflow._python.runnable import AgentArguments, Runnable, WorkflowSession
from twinflow._python.runner import Runner
from twinflow._python.sink import request_event
from twinflow._telemetry.gateway import TELEMETRY

if TYPE_CHECKING:
    from twinflow._python.workflow_agent import WorkflowAgent
    from twinflow.checkpoints import CheckpointStorage, SessionStatus


class Workflow(Runnable):
    """A built graph of executors, which `WorkflowBuilder.build` makes. Build it once, and let every caller run it.

    Each `run(message)` is a new session, which shares no state with another. For one that lasts from message to
    message, use `session(id)`.
    """

    def __init__(self, graph: Graph, executors: dict[str, Executor], storage: CheckpointStorage | None) -> None:
        self._graph = graph
        self._engine = Engine(graph, TELEMETRY, saves_input=True)
        self._runner = Runner(self._engine, executors, storage)
        self._storage = storage
        self.executors = executors

    def session(self, id: str | None = None) -> WorkflowSession:
        """A handle on the session of that id, which goes on from its latest state, or starts with its first run."""
        return WorkflowSession(self, new_hex_id() if id is None else check_session_id(id))

    def as_agent(
        self,
        name: str | None = None,
        *,
        description: str | None = None,
        context_providers: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> WorkflowAgent:
        """This workflow as an `agent_framework` agent, each of whose sessions is one session of the workflow.

        Args:
            name: The agent's name, and by default the workflow's.
            description: What the agent does, and by default the workflow's description.
            context_providers: Their hooks run around each call, and their messages go to the workflow.
            **kwargs: The other arguments of `WorkflowAgent`.

        Raises:
            ValueError: The start executor does not take `list[Message]`.

        Example:
            ```python
            agent = workflow.as_agent("team")
            session = agent.create_session()
            reply = await agent.run("Plan a picnic.", session=session)
            ```
        """
        from twinflow._python.workflow_agent import WorkflowAgent

        name, description = name or self.name, self.description if description is None else description
        return WorkflowAgent(self, name=name, description=description, context_providers=context_providers, **kwargs)

    async def list_sessions(
        self,
        status: SessionStatus | None = None,
        limit: int = 100,
        after: SessionInfo[Any] | str | None = None,
        *,
        checkpoint_storage: CheckpointStorage | None = None,
    ) -> list[SessionInfo[WorkflowEvent[Any]]]:
        """A page of this workflow's sessions, in the order of their ids. With no store, those that memory has.

        Args:
            status: Only those that are `running`, `waiting`, `interrupted`, `failed`, `stalled` or `completed`.
            limit: The size of the page.
            after: The last record of the page before, or its id.
            checkpoint_storage: A store in place of the builder's.
        """
        store = self._runner.store_of(self._call(checkpoint_storage))
        return await list_sessions(self._runner.sessions, store, request_event, status, limit, after)

    async def sweep(
        self, *, checkpoint_storage: CheckpointStorage | None = None, **arguments: Unpack[AgentArguments]
    ) -> list[WorkflowRunResult]:
        """Resume the sessions whose runner died, and apply the deadlines that are due. Call it every few seconds.

        It is safe on every replica at once, and leaves alone what failed or what its caller cancelled. It returns
        the results of its runs. One that fails is not raised: its outcome is `failed`, and it has the `error`.
        """
        call = self._call(checkpoint_storage)
        call.set_arguments(arguments)
        return await sweep(self._runner.sessions, self._runner.store_of(call), partial(self._runner.sweep_one, call))

    @property
    def id(self) -> str:
        """A random id, which is new for each build."""
        return self._graph.id

    @property
    def name(self) -> str:
        """The name that the builder was given, or one that follows from the graph."""
        return self._graph.label

    @property
    def description(self) -> str | None:
        """The description that the builder was given."""
        return self._graph.description

    @property
    def start_executor_id(self) -> str:
        """The id of the executor that gets the input."""
        return self._graph.start

    @property
    def max_iterations(self) -> int | None:
        """The most supersteps that may follow one message or answer."""
        return self._graph.max_iterations

    @property
    def status(self) -> WorkflowRunState:
        """The state that a run reported last. Where runs overlap, ask each one's result."""
        return self._runner.status

    @property
    def input_types(self) -> list[Any]:
        """The types that the start executor handles."""
        return self.get_start_executor().input_types

    @property
    def output_types(self) -> list[Any]:
        """The types that the executors declare to yield."""
        return list(dict.fromkeys(t for executor in self.executors.values() for t in executor.workflow_output_types))

    @property
    def edge_groups(self) -> list[dict[str, Any]]:
        """As `to_dict` describes them."""
        return list(self.to_dict()["edge_groups"])

    @property
    def graph_signature(self) -> dict[str, Any]:
        """The graph's shape as plain data, which a stored session must match."""
        from twinflow._core.shape import shape_of

        return shape_of(self._graph)

    @property
    def graph_signature_hash(self) -> str:
        """A hash of `graph_signature`. Each checkpoint holds it. An agent with no name counts by its place."""
        return self._graph.stored_signature

    def get_start_executor(self) -> Executor:
        """The executor that gets the input."""
        return self.executors[self._graph.start]

    def get_executors_list(self) -> list[Executor]:
        """All the executors, in the order in which the builder met them."""
        return list(self.executors.values())

    def get_output_executors(self) -> list[Executor]:
        """The executors whose yields are outputs."""
        return [executor for key, executor in self.executors.items() if self.is_terminal_executor(key)]

    def get_intermediate_executors(self) -> list[Executor]:
        """The executors whose yields are intermediate outputs."""
        return [executor for key, executor in self.executors.items() if self.is_intermediate_executor(key)]

    def is_terminal_executor(self, executor_id: str) -> bool:
        """Whether the yields of the executor with that id are outputs."""
        return self._designation(executor_id) == "output"

    def is_intermediate_executor(self, executor_id: str) -> bool:
        """Whether the yields of the executor with that id are intermediate outputs."""
        return self._designation(executor_id) == "intermediate"

    def _designation(self, executor_id: str) -> Designation | None:
        return "output" if self._graph.outputs is None else self._graph.outputs.get(executor_id)

    def get_last_checkpoint_id(self) -> str | None:
        """The one that any run saved last. Where runs overlap, use each result's `checkpoint_id`."""
        return self._runner.last_checkpoint_id

    async def resolve_pause_checkpoint_id(
        self,
        request_ids: Iterable[str],
        *,
        checkpoint_storage: CheckpointStorage | None = None,
        known_checkpoint_id: str | None = None,
        baseline_checkpoint_id: object = None,
    ) -> str | None:
        """The checkpoint to answer these requests from, or None unless exactly one session waits for them all.

        Args:
            request_ids: The ids of the requests.
            checkpoint_storage: A store in place of the builder's.
            known_checkpoint_id: Decides between several sessions that wait under the same ids.
            baseline_checkpoint_id: One from before the run, which is not returned unless it is also the known one.
        """
        storage, wanted = self._storage if checkpoint_storage is None else checkpoint_storage, set(request_ids)
        if storage is None or not wanted:
            return None
        from twinflow.checkpoints import session_storage

        records = await session_storage(storage).find_sessions(min(wanted), workflow_name=self._engine.name)
        found = [record.checkpoint_id for record in records if wanted <= set(record.request_ids)]
        if known_checkpoint_id is not None and known_checkpoint_id in found:
            return known_checkpoint_id
        found = [key for key in found if key != baseline_checkpoint_id]
        return found[0] if len(found) == 1 else None

    def to_dict(self) -> dict[str, Any]:
        """The executors and edges as plain data, in upstream's shape. It cannot rebuild the workflow."""
        from twinflow._telemetry.definitions import python_definition

        return python_definition(self._graph)

    def to_json(self) -> str:
        """`to_dict` as JSON text."""
        from twinflow._telemetry.definitions import python_definition_text

        return python_definition_text(self._graph)
