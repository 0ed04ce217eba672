"""Builds a workflow."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from attrs import define, evolve

from twinflow._core.durations import check_seconds
from twinflow._core.graph import BUSY_TIMEOUT, Arm, Edge, EdgeKind, Graph, Selector, Wait
from twinflow._core.policy import Policies, Retry
from twinflow._core.rules import PYTHON_RULES
from twinflow._core.validation import check_callable, check_reachable, check_storage, check_wait
from twinflow._local.ids import new_uuid
from twinflow._python.roster import Participant, Roster
from twinflow._python.validation import Selection, check_designated, check_edges, designate
from twinflow._python.workflow import Workflow
from twinflow._telemetry.gateway import TELEMETRY
from twinflow._telemetry.settings import OptionKeywords, Settings, WorkflowTelemetryOptions, own_settings

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider

    from twinflow.checkpoints import CheckpointStorage

DEFAULT_MAX_ITERATIONS = 100
"""The most supersteps that may follow one message or answer, unless the builder is given another number."""

EdgeCondition = Callable[[Any], bool | Awaitable[bool]]


@define
class Case:
    """One branch of a switch: `target` gets the message if `condition(message)` is true and no earlier case's was."""

    condition: EdgeCondition
    target: Participant


@define
class Default:
    """The branch of a switch whose `target` gets what no `Case` takes."""

    target: Participant


class WorkflowBuilder:
    """Joins executors with edges, and builds the `Workflow`.

    Wherever it takes an executor, it also takes an agent, or a factory of no arguments that is called once a session.
    Each method but `build` returns the builder.

    Args:
        max_iterations: The most supersteps that may follow one message or answer.
        name: The workflow's name, under which a store files its sessions. By default it follows from the graph.
        description: What the workflow does.
        start_executor: The one that gets the input.
        checkpoint_storage: Where sessions are saved. With none, they live in memory.
        output_from: Whose yields are outputs. If this and the next are left out, all are. Otherwise the yields of
            an executor in neither list are not shown. `"all"` is every executor that declares a type to yield.
        intermediate_output_from: Whose yields are intermediate outputs. `"all_other"` is all that are no outputs.
        output_executors: Upstream's other name for `output_from`.
        strict: A lost message or a stalled join fails the run, where it would only warn.
        busy_timeout: How many seconds a call waits for a session that another call is running.
        allow_changed_graph: A session that another graph has stored goes on, if its executors, joins and queued
            messages still have a place.

    Example:
        ```python
        workflow = WorkflowBuilder(start_executor=parse).add_edge(parse, check).build()
        ```
    """

    def __init__(
        self,
        max_iterations: int = DEFAULT_MAX_ITERATIONS,
        name: str | None = None,
        description: str | None = None,
        *,
        start_executor: Participant,
        checkpoint_storage: CheckpointStorage | None = None,
        output_from: Sequence[Participant] | Literal["all"] | None = None,
        intermediate_output_from: Sequence[Participant] | Literal["all", "all_other"] | None = None,
        output_executors: Sequence[Participant] | None = None,
        strict: bool = False,
        busy_timeout: float = BUSY_TIMEOUT,
        allow_changed_graph: bool = False,
    ) -> None:
        if not isinstance(max_iterations, int) or max_iterations < 1:
            raise ValueError(f"max_iterations must be a whole number of at least 1, but is {max_iterations!r}.")
        if output_executors is not None and output_from is not None:
            raise ValueError("output_executors is upstream's other name for output_from. Pass one of the two.")
        check_storage(checkpoint_storage)
        self._max_iterations = max_iterations
        self._name = name
        self._description = description
        self._storage = checkpoint_storage
        self._outputs = _selection("output_from", output_executors if output_from is None else output_from, ("all",))
        self._intermediates = _selection("intermediate_output_from", intermediate_output_from, ("all", "all_other"))
        self._strict = strict
        self._allows_changes = allow_changed_graph
        self._policies = Policies()
        self._busy_timeout = check_seconds(busy_timeout, "busy_timeout")
        self._settings: Settings | None = None
        self._edges: list[Edge] = []
        self._roster = Roster()
        self._start = self._roster.add(start_executor)

    def add_edge(self, source: Participant, target: Participant, condition: EdgeCondition | None = None) -> Self:
        """Deliver what `source` sends to `target`.

        Args:
            source: The sender.
            target: The receiver, which gets only the messages that it has a handler for.
            condition: A function of the message, async or not. If it is false, the message does not pass.
        """
        sources, targets = (self._roster.add(source),), (self._roster.add(target),)
        arms = () if condition is None else (Arm(check_callable(condition, "An edge's condition"), targets),)
        self._edges.append(Edge(len(self._edges), "direct", sources, targets, arms))
        return self

    def add_chain(self, executors: Sequence[Participant]) -> Self:
        """Add an edge from each executor to the next.

        Raises:
            ValueError: There are fewer than two.
        """
        edges = self._edges
        ends = [(executor_id,) for executor_id in self._add_several(executors, "members of a chain")]
        edges += [Edge(index, "direct", *pair) for index, pair in enumerate(pairwise(ends), len(edges))]
        return self

    def add_fan_out_edges(self, source: Participant, targets: Sequence[Participant]) -> Self:
        """Deliver each message of `source` to all the `targets`, which then run at the same time.

        Raises:
            ValueError: There are fewer than two targets.
        """
        return self._fan_out("fan_out", source, targets, None)

    def add_multi_selection_edge_group(
        self,
        source: Participant,
        targets: Sequence[Participant],
        selection_func: Callable[[Any, list[str]], Iterable[str] | Awaitable[Iterable[str]]],
    ) -> Self:
        """Deliver each message of `source` to those of the `targets` that a function picks.

        Args:
            source: The sender.
            targets: All the possible receivers.
            selection_func: Called as `selection_func(message, target_ids)`, and returns the ids that get the message.
                It may be async.
        """
        return self._fan_out("multi_select", source, targets, check_callable(selection_func, "selection_func"))

    def add_switch_case_edge_group(self, source: Participant, cases: Sequence[Case | Default]) -> Self:
        """Deliver each message of `source` to the first case whose condition holds, or else to the default.

        Raises:
            ValueError: `cases` does not hold at least one `Case` and exactly one `Default`.
        """
        defaults = [case for case in cases if isinstance(case, Default)]
        if len(cases) < 2 or len(defaults) != 1 or not all(isinstance(case, Case | Default) for case in cases):
            raise ValueError("A switch needs at least one Case, exactly one Default, and nothing else.")
        sources = (self._roster.add(source),)
        arms = [
            Arm(
                check_callable(case.condition, "A case's condition") if isinstance(case, Case) else None,
                (self._roster.add(case.target),),
            )
            for case in cases
        ]
        targets = tuple(dict.fromkeys(arm.targets[0] for arm in arms))
        # Wherever the default was listed, it is for what no case takes.
        arms.sort(key=lambda arm: arm.condition is None)
        self._edges.append(Edge(len(self._edges), "switch", sources, targets, tuple(arms)))
        return self

    def add_fan_in_edges(self, sources: Sequence[Participant], target: Participant, *, wait: Wait = "all") -> Self:
        """Hand `target` one list of the sources' messages, once they have all sent.

        Args:
            sources: Two or more senders. The list is in their order.
            target: The receiver, whose handler takes a list.
            wait: With `"taken"`, it does not wait for a source that no message can reach any more.

        Raises:
            ValueError: There are fewer than two sources.
        """
        source_ids = self._add_several(sources, "sources of a fan-in")
        targets = (self._roster.add(target),)
        self._edges.append(Edge(len(self._edges), "fan_in", source_ids, targets, wait=check_wait(wait)))
        return self

    def with_policy(
        self, *executors: Participant | str, timeout: float | None = None, retry: Retry | None = None
    ) -> Self:
        """Limit how long these executors' turns may take, and have failed ones tried again.

        A failed attempt leaves no messages, outputs, state or fields, so with `retry` a turn's events come when it
        ends. Its recorded steps are kept.

        Args:
            executors: Executors or their ids. With none, it holds for all that have no such setting of their own.
            timeout: Seconds for one attempt, which then fails with `TimeoutError`.
            retry: How to try again. By default a failure fails the run.
        """
        ids = [each if isinstance(each, str) else self._roster.add(each) for each in executors]
        self._policies.add(ids, timeout, retry)
        return self

    def with_open_telemetry(
        self,
        options: WorkflowTelemetryOptions | Callable[[WorkflowTelemetryOptions], object] | None = None,
        *,
        profile: str | None = None,
        tracer: Tracer | TracerProvider | None = None,
        enable_sensitive_data: bool | None = None,
        **changes: Unpack[OptionKeywords],
    ) -> Self:
        """Trace this workflow, whatever the global switch says.

        Args:
            options: What its telemetry holds, or a function that edits the default options.
            profile: The vocabulary of its spans, and by default `dotnet`.
            tracer: A tracer or a provider in place of the global one.
            enable_sensitive_data: Put messages and exceptions' texts in spans.
            **changes: Other fields of `WorkflowTelemetryOptions`.
        """
        chosen = options if isinstance(options, WorkflowTelemetryOptions) else WorkflowTelemetryOptions()
        if options is not None and options is not chosen:
            check_callable(options, "What is not a WorkflowTelemetryOptions")(chosen)
        chosen = evolve(chosen, **changes)
        if enable_sensitive_data is not None:
            chosen.enable_sensitive_data = enable_sensitive_data
        self._settings = own_settings(chosen, profile, tracer)
        return self

    def build(self) -> Workflow:
        """Check the graph, and make the workflow.

        Raises:
            EdgeDuplicationError: Two edges join the same pair.
            TypeCompatibilityError: A target takes nothing that its source declares to send.
            GraphConnectivityError: No path leads from the start to some executor.
            WorkflowValidationError: An output is not in the graph, is listed twice, or declares nothing to yield.
        """
        graph = TELEMETRY.build(self._settings, self._validated_graph)
        return Workflow(graph, dict(self._roster.executors), self._storage)

    def _validated_graph(self) -> Graph:
        protocols = self._roster.protocols
        designations = designate(self._ids(self._outputs), self._ids(self._intermediates), protocols)
        check_edges(self._edges, protocols)
        graph = Graph(
            id=new_uuid(),
            rules=PYTHON_RULES,
            start=self._start,
            nodes=dict(self._roster.nodes),
            edges=tuple(self._edges),
            outputs=designations,
            name=self._name,
            description=self._description,
            max_iterations=self._max_iterations,
            strict=self._strict,
            policies=self._policies.by_executor(self._roster.nodes),
            allows_changes=self._allows_changes,
            busy_timeout=self._busy_timeout,
            settings=self._settings,
        )
        check_reachable(graph)
        if designations is not None:
            check_designated(designations, protocols)
        return graph

    def _fan_out(
        self, kind: EdgeKind, source: Participant, targets: Sequence[Participant], selector: Selector | None
    ) -> Self:
        sources = (self._roster.add(source),)
        target_ids = self._add_several(targets, "targets of a fan-out")
        self._edges.append(Edge(len(self._edges), kind, sources, target_ids, selector=selector))
        return self

    def _add_several(self, participants: Iterable[Participant], role: str) -> tuple[str, ...]:
        ids = tuple(map(self._roster.add, participants))
        if len(ids) < 2:
            raise ValueError(f"There must be at least two {role}, but got {len(ids)}. For one, use add_edge.")
        return ids

    def _ids(self, selection: Any) -> Selection:
        return list(map(self._roster.id_of, selection)) if isinstance(selection, list) else selection


def _selection(name: str, selection: Any, words: tuple[str, ...]) -> Any:
    if selection is None or selection in words:
        return selection
    if isinstance(selection, str) or not isinstance(selection, Iterable):
        raise ValueError(f"{name} takes a list of executors or {' or '.join(map(repr, words))}, not {selection!r}.")
    return list(selection)
