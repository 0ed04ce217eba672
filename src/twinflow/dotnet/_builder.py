"""Builds a workflow."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from twinflow._core.annotations import matcher
from twinflow._core.durations import check_seconds
from twinflow._core.errors import GraphConnectivityError
from twinflow._core.graph import BUSY_TIMEOUT, Arm, Designation, Edge, Graph, Wait
from twinflow._core.policy import Policies, Retry
from twinflow._core.rules import DOTNET_RULES
from twinflow._core.validation import check_callable, check_distinct, check_reachable, check_wait
from twinflow._local.ids import new_uuid
from twinflow._telemetry.gateway import TELEMETRY
from twinflow._telemetry.settings import Settings, own_settings
from twinflow.dotnet._bind import Bindable
from twinflow.dotnet._bound_nodes import BoundNodes
from twinflow.dotnet._errors import InvalidOperationException
from twinflow.dotnet._events import OutputTag
from twinflow.dotnet._options import WorkflowTelemetryOptions, translate_options
from twinflow.dotnet._ports import RequestPort
from twinflow.dotnet._predicates import by_index, typed
from twinflow.dotnet._workflow import Workflow

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider

Predicate = Callable[[Any], bool]
Nodes = Bindable | Iterable[Bindable]


class SwitchBuilder:
    """The first case that holds gets the message, or else the default, if there is one."""

    def __init__(self, nodes: BoundNodes) -> None:
        self._nodes = nodes
        self._cases: list[Arm] = []
        self._default: tuple[str, ...] = ()
        self._targets: dict[str, None] = {}

    def AddCase(self, predicate: Predicate, *executors: Nodes, messageType: Any = None) -> Self:
        """Send to these executors when `predicate(message)` is true. `messageType` stands for C#'s generic argument."""
        self._cases.append(Arm(typed(predicate, messageType, "A case's predicate"), self._add(executors)))
        return self

    def WithDefault(self, *executors: Nodes) -> Self:
        """Send to these executors when no case holds."""
        self._default = tuple(dict.fromkeys(self._default + self._add(executors)))
        return self

    def _add(self, executors: Iterable[Nodes]) -> tuple[str, ...]:
        targets = dict.fromkeys(self._nodes.add_all(executors))
        self._targets |= targets
        return tuple(targets)


class WorkflowBuilder:
    """Joins nodes with edges, and builds the `Workflow`. Each method but `Build` returns the builder.

    A node is an executor, a port, an agent, an `ExecutorBinding`, or an id that `BindExecutor` binds later. A generic
    argument of the C#, such as that of `AddEdge<T>`, is the predicate's annotation or `messageType`.

    Args:
        start: The node that gets the input.

    Example:
        ```python
        workflow = WorkflowBuilder(parse).AddEdge(parse, check).WithOutputFrom(check).Build()
        ```
    """

    def __init__(self, start: Bindable) -> None:
        self._nodes = BoundNodes()
        self._policies = Policies()
        self._start = self._nodes.add(start)
        self._edges: list[Edge] = []
        self._unconditional: set[tuple[str, str]] = set()
        self._repeated: tuple[str, str] | None = None
        self._outputs: dict[str, Designation] = {}
        self._name: str | None = None
        self._description: str | None = None
        self._settings: Settings | None = None

    def AddEdge(
        self,
        source: Bindable,
        target: Bindable,
        condition: Predicate | str | None = None,
        label: str | None = None,
        idempotent: bool = False,
        *,
        messageType: Any = None,
    ) -> Self:
        """Deliver what `source` sends to `target`.

        Args:
            source: The sender.
            target: The receiver, which gets only the messages that it has a handler for.
            condition: A function of the message. If it is false, the message does not pass.
            label: What diagrams write on the edge.
            idempotent: Adding an unconditional edge that is there already does nothing, where `Build` would refuse it.
            messageType: The type that `condition` is for, if it has no annotation. It gets None for any other.
        """
        if isinstance(condition, str):  # C#'s overload with no condition.
            condition, label = None, condition
        if condition is not None:
            condition = typed(condition, messageType, "An edge's condition")
        return self._connect(self._nodes.add(source), self._nodes.add(target), condition, label, idempotent)

    def AddFanOutEdge(
        self,
        source: Bindable,
        targets: Iterable[Bindable],
        targetSelector: Callable[[Any, int], Iterable[int]] | str | None = None,
        label: str | None = None,
        *,
        messageType: Any = None,
    ) -> Self:
        """Deliver each message of `source` to all the `targets`, or to those that a function picks.

        Args:
            source: The sender.
            targets: The receivers, which run at the same time.
            targetSelector: Called as `targetSelector(message, count)`, and returns the indexes of those that get it.
            label: What diagrams write on the edge.
            messageType: The type that `targetSelector` is for, if it has no annotation.

        Raises:
            ValueError: A target is listed twice.
        """
        if isinstance(targetSelector, str):  # C#'s overload with no selector.
            targetSelector, label = None, targetSelector
        target_ids = self._add_some(targets, "targets of a fan-out")
        edge = Edge(len(self._edges), "fan_out", (self._nodes.add(source),), target_ids, label=label)
        if targetSelector is not None:
            edge.kind, edge.selector = "multi_select", by_index(typed(targetSelector, messageType, "targetSelector"))
        self._edges.append(edge)
        return self

    def AddFanInBarrierEdge(
        self, sources: Iterable[Bindable], target: Bindable, label: str | None = None, *, wait: Wait = "all"
    ) -> Self:
        """Hold the sources' messages until each has sent one, and then hand them to `target` one by one.

        Args:
            sources: The senders.
            target: The receiver.
            label: What diagrams write on the edge.
            wait: With `"taken"`, it does not wait for a source that no message can reach any more.
        """
        source_ids = self._add_some(sources, "sources of a barrier")
        targets = (self._nodes.add(target),)
        self._edges.append(Edge(len(self._edges), "fan_in", source_ids, targets, wait=check_wait(wait), label=label))
        return self

    def AddSwitch(self, source: Bindable, configureSwitch: Callable[[SwitchBuilder], object]) -> Self:
        """Route each message of `source` by the cases that `configureSwitch` adds to its `SwitchBuilder`.

        Raises:
            ValueError: It added no target.
        """
        switch = SwitchBuilder(self._nodes)
        check_callable(configureSwitch, "configureSwitch")(switch)
        if not switch._targets:
            raise ValueError("A switch needs a target. Call AddCase or WithDefault on the builder that it is given.")
        arms = (*switch._cases, *([Arm(None, switch._default)] if switch._default else ()))
        self._edges.append(Edge(len(self._edges), "switch", (self._nodes.add(source),), tuple(switch._targets), arms))
        return self

    def AddChain(self, source: Bindable, executors: Iterable[Bindable], allowRepetition: bool = False) -> Self:
        """Add an edge from `source` to the first executor, and from each to the next.

        Raises:
            ValueError: One comes twice, and `allowRepetition` is false.
        """
        ids = self._nodes.add_all([source, executors])
        if not allowRepetition:
            check_distinct(ids, "members of a chain")
        for source_id, target_id in pairwise(ids):
            self._connect(source_id, target_id, None, None, idempotent=True)
        return self

    def ForwardMessage(
        self, messageType: Any, source: Bindable, targets: Nodes, condition: Predicate | None = None
    ) -> Self:
        """Deliver to the `targets` the messages of that type for which `condition`, if there is one, is true."""
        fits = matcher(messageType)
        return self._forward(source, targets, lambda m: fits(m) and (condition is None or condition(m)))

    def ForwardExcept(self, messageType: Any, source: Bindable, targets: Nodes) -> Self:
        """Deliver to the `targets` all messages but those of that type."""
        fits = matcher(messageType)
        return self._forward(source, targets, lambda message: not fits(message))

    def AddExternalCall(self, requestType: Any, responseType: Any, source: Bindable, portId: str) -> Self:
        """Add a port, with edges from the source and back to it."""
        port = RequestPort(portId, requestType, responseType)
        return self.AddEdge(source, port).AddEdge(port, source)

    def BindExecutor(self, executor: Bindable) -> Self:
        """Say what runs under an id that was used as a placeholder."""
        self._nodes.add(executor)
        return self

    def WithOutputFrom(self, *executors: Nodes | OutputTag) -> Self:
        """Name the executors whose yields reach the caller. Without this, nobody's do.

        An `OutputTag` among them marks those yields.
        """
        designation: Designation = "intermediate" if any(isinstance(e, OutputTag) for e in executors) else "output"
        ids = self._nodes.add_all(executor for executor in executors if not isinstance(executor, OutputTag))
        self._outputs |= dict.fromkeys(ids, designation)
        return self

    def WithIntermediateOutputFrom(self, *executors: Nodes) -> Self:
        """Name executors whose yields reach the caller with `OutputTag.Intermediate`."""
        return self.WithOutputFrom(*executors, OutputTag.Intermediate)

    def WithName(self, name: str) -> Self:
        """Name the workflow. A store files its sessions under that name."""
        self._name = name
        return self

    def WithDescription(self, description: str) -> Self:
        """Say what the workflow does, for its telemetry."""
        self._description = description
        return self

    def WithOpenTelemetry(
        self,
        configure: WorkflowTelemetryOptions | Callable[[WorkflowTelemetryOptions], object] | None = None,
        activitySource: Tracer | TracerProvider | None = None,
        *,
        profile: str | None = None,
    ) -> Self:
        """Trace this workflow, whatever the global switch says.

        Args:
            configure: A `WorkflowTelemetryOptions`, or a function that edits the default one.
            activitySource: A tracer or a provider in place of the global one.
            profile: The vocabulary of its spans, and by default `dotnet`.
        """
        options = configure if isinstance(configure, WorkflowTelemetryOptions) else WorkflowTelemetryOptions()
        if configure is not None and configure is not options:
            check_callable(configure, "What is not a twinflow.dotnet.WorkflowTelemetryOptions")(options)
        self._settings = own_settings(translate_options(options), profile, activitySource)
        return self

    def WithPolicy(self, *executors: Bindable, timeout: float | None = None, retry: Retry | None = None) -> Self:
        """Limit how long these executors' turns may take, and have failed ones tried again.

        A failed attempt leaves no messages, outputs, state or fields, so with `retry` a turn's events come when it
        ends. Its recorded steps are kept.

        Args:
            executors: With none, it holds for all that have no such setting of their own.
            timeout: Seconds for one attempt, which then fails with `TimeoutError`.
            retry: How to try again. By default a failure fails the run.
        """
        self._policies.add(self._nodes.add_all(executors), timeout, retry)
        return self

    def Build(
        self,
        validateOrphans: bool = True,
        *,
        strict: bool = False,
        busyTimeout: float = BUSY_TIMEOUT,
        allowChangedGraph: bool = False,
    ) -> Workflow:
        """Check the graph, and make the workflow.

        Args:
            validateOrphans: Refuse an executor that no edge leads to.
            strict: A lost message or a stalled barrier fails the run, where it would only warn.
            busyTimeout: How many seconds a call waits for a session that another call is running.
            allowChangedGraph: A session that another graph has stored goes on, if its executors, barriers and queued
                messages still have a place.

        Raises:
            InvalidOperationException: An id is unbound, an edge is repeated, or no edge leads to some executor.
        """
        wait = check_seconds(busyTimeout, "busyTimeout")
        make_graph = partial(self._validated_graph, validateOrphans, strict, wait, allowChangedGraph)
        return Workflow(TELEMETRY.build(self._settings, make_graph))

    def _validated_graph(
        self, validate_orphans: bool, strict: bool, busy_timeout: float, allows_changes: bool
    ) -> Graph:
        if self._repeated is not None:
            raise InvalidOperationException(
                f"The edge from {self._repeated[0]!r} to {self._repeated[1]!r} was added twice, so its messages "
                "would arrive twice. Remove the duplicate, or pass idempotent=True."
            )
        nodes = self._nodes.bound()
        graph = Graph(
            id=new_uuid(),
            rules=DOTNET_RULES,
            start=self._start,
            nodes=nodes,
            edges=tuple(self._edges),
            outputs=dict(self._outputs),
            name=self._name,
            description=self._description,
            strict=strict,
            policies=self._policies.by_executor(nodes),
            allows_changes=allows_changes,
            busy_timeout=busy_timeout,
            has_ports=any(node.port for node in nodes.values()),
            settings=self._settings,
        )
        if validate_orphans:
            try:
                check_reachable(graph)
            except GraphConnectivityError as error:
                raise InvalidOperationException(error.message) from None
        return graph

    def _connect(
        self, source: str, target: str, condition: Predicate | None, label: str | None, idempotent: bool
    ) -> Self:
        if condition is None:
            pair = (source, target)
            if pair in self._unconditional:
                self._repeated = self._repeated or (None if idempotent else pair)
                return self
            self._unconditional.add(pair)
        arms = () if condition is None else (Arm(condition, (target,)),)
        self._edges.append(Edge(len(self._edges), "direct", (source,), (target,), arms, None, "all", label))
        return self

    def _forward(self, source: Bindable, targets: Nodes, passes: Predicate) -> Self:
        ids = self._nodes.add_all([targets])
        if len(ids) == 1:
            return self.AddEdge(source, ids[0], passes)
        return self.AddFanOutEdge(source, ids, lambda message, count: range(count) if passes(message) else ())

    def _add_some(self, participants: Iterable[Bindable], role: str) -> tuple[str, ...]:
        ids = self._nodes.add_all([participants])
        if not ids:
            raise ValueError(f"The list of {role} is empty. Name at least one executor.")
        check_distinct(ids, role)
        return ids
