"""What happened in a trace, in no profile's words. None always means that the trace does not say."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from operator import attrgetter
from typing import Literal, get_args

from attrs import define, field, frozen

from twinflow.profiles import EdgeKind, Verdict
from twinflow.traces._facts._graph import RecordedEdge, RecordedGraph
from twinflow.traces._facts._type_names import AGENT_HOSTS, PORT, TURN_TOKEN, bare
from twinflow.traces._facts._vocabulary import Reading
from twinflow.traces._spans._span import Span, SpanKey

Outcome = Literal["completed", "waiting", "stalled", "cancelled", "failed"]
OUTCOMES: frozenset[Outcome] = frozenset(get_args(Outcome))
Place = Literal["executor", "edge", "run"]
Trigger = Literal["input", "response", "message"]
DROPS: frozenset[Verdict] = frozenset({"type_mismatch", "target_mismatch", "condition_false", "none_selected"})
_EXTERNAL = frozenset(map(frozenset, (["input"], ["response"], ["input", "response"])))
_JOIN = frozenset({"fan_in"})

# These refer to each other in cycles, so they compare and print by identity.


@define(eq=False, repr=False)
class Build:
    """One build of a workflow. `graph` is None if it failed, or if its definition was cut."""

    span: Span
    workflow_id: str | None
    name: str | None
    description: str | None
    graph: RecordedGraph | None


@define(eq=False, repr=False)
class Message:
    """One send. It has no span when send spans are off, or when it was sent before the trace begins."""

    span: Span | None
    source: str | None = None
    sender: "Handling | None" = None
    type: str | None = None
    named_target: str | None = None
    run: "Run | None" = None
    routings: list["Routing"] = field(factory=list)
    receivers: list["Handling"] = field(factory=list)
    is_wrapper: bool = False
    """Whether this is the `ExternalResponse` that a .NET port sends ahead of the answer itself."""
    content: str | None = None
    """Its JSON, if the trace has payloads."""
    is_forwarded: bool = False
    """Whether with this a .NET agent passes on what it was given, ahead of its reply."""
    is_unfinished: bool = False
    """Whether it is a reply that still waits for an approval, which real .NET passes on too."""
    target_is_lost: bool = False
    """Whether the format has lost `named_target`."""

    @property
    def is_turn_token(self) -> bool:
        """Whether it is the `TurnToken` that tells a .NET agent to speak."""
        # Real .NET names a type only where the message is handled, and a last agent's token never is.
        return bare(self.type) == TURN_TOKEN if self.type else (self.content or "").startswith('{"EmitEvents":')


@define(eq=False, repr=False)
class Routing:
    """What one edge did with one message. `kinds` and `verdicts` hold all that the span can mean."""

    span: Span
    run: "Run"
    kinds: frozenset[EdgeKind]
    verdicts: frozenset[Verdict]
    source: str | None
    target: str | None
    """Where the edge leads, unless it has several targets."""
    message: Message | None = None
    edge_id: str | None = None
    edge: RecordedEdge | None = None
    reached: tuple[str, ...] | None = None
    refused: tuple[str, ...] | None = None
    released: list[Message] = field(factory=list)
    """All that a join handed over, if this released it."""

    @property
    def is_external(self) -> bool:
        """Whether it delivers the caller's input or answer."""
        return self.kinds in _EXTERNAL

    @property
    def says_something(self) -> bool:
        """An input that was delivered shows as a handling, and old Python releases have no span for it."""
        return self.kinds not in _EXTERNAL or self.verdicts != {"delivered"}

    @property
    def is_join(self) -> bool:
        """Whether the edge is a fan-in."""
        return self.kinds == _JOIN

    @property
    def is_drop(self) -> bool:
        """Whether the edge did not carry the message, and raised nothing."""
        return bool(self.verdicts) and self.verdicts <= DROPS


@define(eq=False, repr=False)
class Handling:
    """An executor's handler ran, on one message or on a join's list."""

    span: Span
    executor: str
    executor_type: str | None
    message_type: str | None
    run: "Run" = field(init=False)
    trigger: Trigger | None = None
    inputs: list[Message] = field(factory=list)
    inputs_inferred: bool = False
    release: Routing | None = None
    sent: list[Message] = field(factory=list)
    nested: list["Run"] = field(factory=list)
    step: int | None = None
    """Its superstep, from 1 in each run."""
    cancelled: bool = False
    attempt: int = 1
    asked: tuple[str, ...] = ()
    asker: "Handling | None" = None
    waited_seconds: float | None = None
    input: str | None = None
    """The JSON of what it was given, if the trace has payloads."""
    output: str | None = None
    """The JSON of a .NET handler's return value, or of the list of all that a Python handler sent and yielded."""
    request_id: str | None = None

    @property
    def is_ignored_by_port(self) -> bool:
        """A .NET port takes any message, and returns a request only for those of its type. Payloads show that."""
        return (
            self.output is None
            and self.input is not None
            and self.trigger == "message"
            and not self.asked
            and self.is_port
        )

    @property
    def is_agent(self) -> bool:
        """Whether the executor is either runtime's wrapper around an agent."""
        return bare(self.executor_type or "") in AGENT_HOSTS

    @property
    def failed(self) -> bool:
        """Whether its span is marked as an error. Real .NET marks none."""
        return self.span.status == "ERROR"

    @property
    def is_port(self) -> bool:
        """Whether the executor is a .NET request port."""
        return bare(self.executor_type or "") == PORT


@frozen
class StalledJoin:
    """A fan-in into `target` that holds messages from the sources that `arrived`, and lacks the `missing` ones."""

    target: str | None
    missing: tuple[str, ...] | None
    arrived: tuple[str, ...]


@frozen
class Failure:
    """Where a run's failure began: in an executor, on an edge that leaves it, or in the run itself."""

    place: Place
    executor: str | None
    error_type: str | None
    text: str
    """The start of the exception's message, if the trace holds it."""
    span: Span = field(repr=False)


@define(eq=False, repr=False)
class Run:
    """A workflow's work from an input or a response to a halt. A nested workflow has runs of its own."""

    span: Span | None
    session: "Session" = field(init=False)
    outer: "Run | None" = None
    parent: Handling | None = None
    """In a sub-workflow, the call of the executor in `outer` that it ran in."""
    is_flat: bool = False
    """Whether it is a nested run whose spans lie beside its parent executor's, as real .NET puts them."""
    workflow_id: str | None = None
    name: str | None = None
    build: Build | None = None
    graph: RecordedGraph | None = None
    handlings: list[Handling] = field(factory=list)
    retried: list[Handling] = field(factory=list)
    """Attempts that a later one replaced."""
    messages: list[Message] = field(factory=list)
    routings: list[Routing] = field(factory=list)
    nested: list["Run"] = field(factory=list)
    outcome: Outcome | None = None
    possible_outcomes: frozenset[Outcome] = frozenset()
    """`outcome` is what the trace suggests, and these are all that it cannot rule out."""
    failure: Failure | None = None
    stalled: list[StalledJoin] = field(factory=list)
    """The joins that are half filled when an outermost run ends, those of nested workflows included."""
    waiting_on: list[str] = field(factory=list)
    """The executors that are known to have a request open when it ends."""
    top: "Run" = field(init=False)
    path: tuple[str, ...] = field(init=False)
    """The ids of the executors that it is nested in, outermost first."""

    def __attrs_post_init__(self) -> None:
        self.top = self.outer.top if self.outer else self
        self.path = (*self.outer.path, self.parent.executor if self.parent else self.name or "") if self.outer else ()
        if self.outer:
            self.outer.nested.append(self)
        if self.parent:
            self.parent.nested.append(self)

    @property
    def may_have_ignored_input(self) -> bool:
        """Real .NET drops an input of the wrong type in silence, which looks the same as all inner spans being off."""
        return self.session.hides_failures and not (self.handlings or self.routings or self.messages)

    @property
    def trace_id(self) -> str | None:
        """The trace that its spans lie in."""
        span = self.span or next(iter(self.step_spans), None)
        return span.trace_id if span else None

    @property
    def step_spans(self) -> list[Span]:
        """The spans of its handlings and routings."""
        return [handling.span for handling in self.handlings] + [routing.span for routing in self.routings]

    def with_nested(self) -> Iterator["Run"]:
        """This run and those of its sub-workflows at any depth, each before those inside it."""
        return self._walk() if self.nested else iter((self,))

    def _walk(self) -> Iterator["Run"]:
        waiting = [self]
        while waiting:
            yield (run := waiting.pop())
            waiting.extend(reversed(run.nested))


@define(eq=False, repr=False)
class Session:
    """An input and all that followed from it, across pauses for people. `runs` are the outermost ones."""

    id: str | None
    engine: Literal["dotnet", "python", "twinflow"]
    runs: list[Run] = field(factory=list)

    @property
    def hides_failures(self) -> bool:
        """Whether it ran on real .NET, where a failed run looks like a completed one."""
        return self.engine == "dotnet"

    @property
    def is_resumed(self) -> bool:
        """Whether the trace begins after the input."""
        handlings = self.runs[0].handlings
        return bool(handlings) and all(handling.trigger != "input" for handling in handlings)

    def all_runs(self) -> Iterator[Run]:
        """Its runs in order, each followed by those of its sub-workflows."""
        return iter([nested for run in self.runs for nested in run.with_nested()])


@define(eq=False, repr=False)
class Facts:
    """What `extract_facts` found: the `sessions` in the order of their starts, and the `builds`."""

    sessions: list[Session]
    builds: list[Build]
    readings: dict[Reading, Build | Run | Handling | Message | Routing | None]
    """Each workflow span in order, with what it stands for."""
    spans: Mapping[SpanKey, Span]
    """Every span that was given, of a workflow or not, by its `key`."""

    @cached_property
    def operations(self) -> frozenset[str]:
        """The kinds of span that there are."""
        return frozenset(reading.operation for reading in self.readings)

    @cached_property
    def strays(self) -> dict[str, list[tuple[Session | None, Span]]]:
        """By trace id, what hangs from a missing span: each run's first span, with its session, and agents' spans."""
        found: list[tuple[Session | None, Span | None]] = [
            (run.session, run.span or next(iter(run.step_spans), None)) for run in self.runs
        ]
        if len(self.spans) > len(self.readings):
            found += [(None, span) for span in self.spans.values() if span.name.startswith(("chat ", "execute_tool "))]
        strays: dict[str, list[tuple[Session | None, Span]]] = {}
        for session, span in found:
            if span and self.lacks_parent(span):
                strays.setdefault(span.trace_id, []).append((session, span))
        return strays

    @cached_property
    def _last_start_ns(self) -> int:
        return max(span.start_ns for span in self.spans.values())

    def may_be_cut_in(self, span: Span) -> bool:
        """Whether nothing starts after its end. A time window or a row limit may then have cut off its children."""
        return span.end_ns >= self._last_start_ns

    def lacks_parent(self, span: Span) -> bool:
        """Whether it has a parent that is not among the spans."""
        return span.parent_id is not None and (span.trace_id, span.parent_id) not in self.spans

    @cached_property
    def runtimes(self) -> frozenset[str]:
        """Those of the profiles under which the spans were first emitted."""
        kinds = {id(reading.told): reading for reading in self.readings}.values()  # Like spans share what they tell.
        return frozenset(reading.origin.runtime for reading in kinds)

    @cached_property
    def profiles(self) -> list[str]:
        return list(dict.fromkeys(map(attrgetter("profile.name"), self.readings)))

    @property
    def runs(self) -> list[Run]:
        """The outermost runs of all sessions."""
        return [run for session in self.sessions for run in session.runs]
