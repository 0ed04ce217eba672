"""What the five builders share: participants, the choice of outputs, and the engine's settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, Self, TypedDict

from attrs import evolve

from twinflow._agents import AgentLike, is_agent
from twinflow._agents.conversation import Conversation
from twinflow._agents.patterns.group_chat import Chat
from twinflow._agents.patterns.team import check_names, id_of
from twinflow._core.actor import Actor
from twinflow._core.fields import Fields
from twinflow._core.graph import Node
from twinflow._core.patterns import Pattern
from twinflow._core.policy import Retry
from twinflow._python.builder import DEFAULT_MAX_ITERATIONS, WorkflowBuilder
from twinflow._python.executor import Executor
from twinflow.checkpoints import CheckpointStorage

Member = AgentLike | Executor
Outputs = Sequence[Member | str] | Literal["all"] | None
Intermediates = Sequence[Member | str] | Literal["all", "all_other"] | None


class EngineOptions(TypedDict, total=False):
    """Keywords that go to `WorkflowBuilder` as they are."""

    strict: bool
    busy_timeout: float
    allow_changed_graph: bool


def member_id(member: Member | str) -> str:
    if isinstance(member, str | Executor):
        return member if isinstance(member, str) else member.id
    if not is_agent(member):
        raise TypeError(f"Expected a participant or its name, but got a {type(member).__name__}.")
    return id_of(member)


def checked_members(participants: Iterable[Member] | None, *, by_name: bool = False) -> list[Member]:
    """With `by_name`, a model or a function will choose among them, so each agent needs a name."""
    members = list(participants or ())
    if not members:
        raise ValueError("The list of participants cannot be empty. Give at least one agent or executor.")
    for member in members:
        if not isinstance(member, Executor) and not is_agent(member):
            raise TypeError(f"Participants must be agents or twinflow executors, and {member!r} is neither.")
        if by_name and not isinstance(member, Executor) and not member.name:
            raise ValueError("Speakers are chosen by name, so agent participants must have a non-empty name.")
    if not by_name:
        check_names((m.id for m in members if isinstance(m, Executor)), "executor participant")
        check_names((id_of(m) for m in members if not isinstance(m, Executor)), "agent participant")
    check_names(map(member_id, members))
    return members


class OrchestrationBuilder:
    def __init__(
        self,
        name: str,
        storage: CheckpointStorage | None,
        outputs: Outputs,
        intermediates: Intermediates,
        options: EngineOptions,
    ) -> None:
        for keyword in options.keys() - EngineOptions.__optional_keys__:
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {keyword!r}.")
        self._name = name
        self._checkpoint_storage = storage
        self._outputs = _selection("output_from", outputs, ("all",))
        self._intermediates = _selection("intermediate_output_from", intermediates, ("all", "all_other"))
        self._options = options
        self._policies: list[Callable[[WorkflowBuilder], object]] = []
        self._trace: Callable[[WorkflowBuilder], object] = lambda builder: None

    def with_checkpointing(self, checkpoint_storage: CheckpointStorage) -> Self:
        """Keep the workflow's sessions in this store."""
        self._checkpoint_storage = checkpoint_storage
        return self

    def with_policy(self, *executors: Member | str, timeout: float | None = None, retry: Retry | None = None) -> Self:
        """Limit how long turns may take, and have failed ones tried again, as `WorkflowBuilder.with_policy` does.

        Args:
            executors: Participants, or the ids of any of the workflow's executors. With none, it holds for all.
            timeout: Seconds for one attempt.
            retry: How to try again.
        """
        ids = list(map(member_id, executors))
        self._policies.append(lambda builder: builder.with_policy(*ids, timeout=timeout, retry=retry))
        return self

    def with_open_telemetry(self, options: Any = None, **settings: Any) -> Self:
        """Trace this workflow whatever the global switch says. The arguments are those of `WorkflowBuilder`'s."""
        self._trace = lambda builder: builder.with_open_telemetry(options, **settings)
        return self

    def _graph(
        self,
        start: Executor,
        members: Sequence[Executor],
        *,
        supersteps: int,
        default_outputs: Sequence[Executor] = (),
        final: Executor | None = None,
        description: str | None = None,
    ) -> WorkflowBuilder:
        """A builder that lacks only its edges. `supersteps` is the most that the pattern's own limit allows."""
        outputs, intermediates = self._designated({m.id: m for m in members}, [m.id for m in default_outputs])
        builder = WorkflowBuilder(
            max(supersteps + 3, DEFAULT_MAX_ITERATIONS),  # The last messages may take a few more.
            self._name,
            description,
            start_executor=start,
            checkpoint_storage=self._checkpoint_storage,
            output_from=outputs if final is None else [final, *outputs],
            intermediate_output_from=intermediates,
            **self._options,
        )
        executors, roster = [start, *members, *filter(None, [final])], builder._roster
        # With a user's executor in the graph, a tool or a condition may lead to it, and the engine must look for that.
        if all(type(executor).__module__.startswith("twinflow.") for executor in executors):
            for key in dict.fromkeys(map(roster.add, executors)):
                roster.nodes[key] = _made_directly(roster.nodes[key], roster.executors[key])
        for apply in (*self._policies, self._trace):
            apply(builder)
        return builder

    def _designated(self, members: dict[str, Executor], defaults: list[str]) -> tuple[list[Executor], list[Executor]]:
        outputs, intermediates = self._outputs, self._intermediates
        if not outputs and not intermediates and (outputs, intermediates) != (None, None):
            raise ValueError("Name a participant: output_from and intermediate_output_from cannot both be empty.")
        for kind, chosen in (("output", outputs), ("intermediate", intermediates)):
            if isinstance(chosen, list):
                check_names(chosen, f"{kind} participant")
                for stranger in (key for key in chosen if key not in members):
                    raise ValueError(f"Unknown {kind} participant {stranger!r}. Choose from {sorted(members)}.")
        if outputs is None:
            outputs = [] if isinstance(intermediates, str) else [k for k in defaults if k not in (intermediates or ())]
        outputs = list(members) if outputs == "all" else outputs
        if isinstance(intermediates, str):
            intermediates = [key for key in members if intermediates == "all" or key not in outputs]
        if both := sorted(set(outputs) & set(intermediates or ())):
            raise ValueError(f"The participants {both} cannot be both output and intermediate. Choose one for each.")
        return [members[key] for key in outputs], [members[key] for key in intermediates or ()]


def _made_directly(node: Node, pattern: Executor) -> Node:
    """We know which fields of our own executors change in place, so a session's copy needs no search for data."""
    actor = node.actor
    changing = {name: value for name, value in vars(pattern).items() if isinstance(value, Conversation | Chat)}
    if actor is None or not changing:
        return node

    shared = Pattern.of(pattern)

    def make(session_id: str) -> Actor:
        own = object.__new__(type(pattern))
        fields = own.__dict__ = pattern.__dict__.copy()
        for name, value in changing.items():
            fields[name] = value.anew()
        made = actor.acting_for(own)
        made.fields = Fields(own, shared)
        return made

    return evolve(node, actor=None, is_pattern=False, factory=make)


def _selection(keyword: str, chosen: Intermediates, words: tuple[str, ...]) -> list[str] | str | None:
    if isinstance(chosen, str) and chosen not in words:
        raise ValueError(f"{keyword}={chosen!r} is invalid. Give {' or '.join(map(repr, words))}, or a list.")
    return chosen if chosen is None or isinstance(chosen, str) else list(map(member_id, chosen))
