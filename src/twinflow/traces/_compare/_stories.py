"""One side of a comparison: what a session did, and with which values."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property

from attrs import frozen

from twinflow.traces._compare._matching import Bag
from twinflow.traces._compare._statements import StatementMaker, numbered_runs, outermost_step
from twinflow.traces._facts._graph import RecordedGraph
from twinflow.traces._facts._model import Facts, Failure, Handling, Run, Session
from twinflow.traces._facts._type_names import TURN_TOKEN, bare
from twinflow.traces._values._payloads import shown
from twinflow.traces._values._transcript import Api, Transcript, transcribe


@frozen(eq=False, slots=False)
class Story:
    """It has one session, or all of a trace that does not set them apart."""

    sessions: list[Session]
    rename: Mapping[str, str]
    api: Api | None = None

    def name(self, executor: str) -> str:
        return self.rename.get(executor, executor)

    @cached_property
    def statements(self) -> Bag:
        maker = StatementMaker(self.rename)
        return Counter([statement for session in self.sessions for statement in maker.statements(session)])

    @cached_property
    def shape(self) -> Hashable:
        """Equal for stories that make the same statements."""
        return frozenset(self.statements.items())

    @cached_property
    def transcript(self) -> Transcript:
        return transcribe(self.sessions, self.api)

    @cached_property
    def inputs(self) -> list[object]:
        return [entry.value for entry in self.transcript.of("input")]

    @property
    def label(self) -> str | None:
        """Its first input, by which people know it."""
        return shown(self.inputs[0], 60) if self.inputs and len(self.sessions) == 1 else None

    @property
    def engines(self) -> frozenset[str]:
        return frozenset(session.engine for session in self.sessions)

    def forwards_as(self, other: "Story") -> bool:
        """Around an approval, real .NET's agents pass on more than ours."""
        return self.engines == other.engines or not any(
            message.is_unfinished
            for session in (*self.sessions, *other.sessions)
            for run in session.all_runs()
            for message in run.messages
        )

    @property
    def lacks_handlings(self) -> bool:
        return not any(run.handlings for session in self.sessions for run in session.runs)

    @cached_property
    def _run_numbers(self) -> dict[Run, int]:
        return {run: number for session in self.sessions for number, run in numbered_runs(session)}

    def when(self, handling: Handling | None) -> tuple[int | None, int | None]:
        """The run and the superstep."""
        if handling is None:
            return None, None
        return self._run_numbers.get(handling.run.top), outermost_step(handling.run, handling.step)

    @cached_property
    def failing_steps(self) -> frozenset[tuple[int | None, int | None]]:
        return frozenset(step for session in self.sessions for step in _failing_steps(session))

    @property
    def failure(self) -> Failure | None:
        return next((run.failure for session in self.sessions for run in session.runs if run.failure), None)

    def calls_beside_failure(self, executor: str) -> list[Handling]:
        """Those of this executor in a superstep that failed."""
        handlings = (h for session in self.sessions for run in session.all_runs() for h in run.handlings)
        return [h for h in handlings if self.name(h.executor) == executor and self.when(h) in self.failing_steps]

    def was_overtaken(self, executor: str) -> bool:
        """Whether a sibling's failure stopped this executor. In real Python, only its span's later end shows that."""
        if (failure := self.failure) is None:
            return False
        unmarked = self.engines == {"python"}
        return any(
            call.cancelled or (unmarked and not call.failed and call.span.end_ns >= failure.span.end_ns)
            for call in self.calls_beside_failure(executor)
        )

    def may_have_thrown(self, executor: str) -> bool:
        """Whether a call of this executor ended with no return value, as one that throws does."""
        runs = (run for session in self.sessions for run in session.all_runs())
        return any(self.name(h.executor) == executor and h.output is None for run in runs for h in run.handlings)

    @property
    def depends_on_timing(self) -> bool:
        """Whether an answer came while a run went on, or a turn token in a run of its own.

        The runs and supersteps then depend on the caller's timing.
        """
        return any(
            (handling.trigger == "response" and handling.asker and handling.asker.run is run)
            or (handling.trigger == "response" and (handling.step or 1) > 1)
            or (handling is run.handlings[0] and bare(handling.message_type or "") == TURN_TOKEN)
            for session in self.sessions
            for run in session.runs
            for handling in run.handlings
        )

    @property
    def graphs(self) -> dict[tuple[str, ...], RecordedGraph | None]:
        """The graph of each workflow that ran, by the ids of the executors that it is nested in."""
        graphs: dict[tuple[str, ...], RecordedGraph | None] = {}
        for session in self.sessions:
            for run in session.all_runs():
                path = tuple(map(self.name, run.path))
                graphs[path] = graphs.get(path) or run.graph
        return graphs


def stories_of(facts: Facts, rename: Mapping[str, str], *, pooled: bool) -> list[Story]:
    """Without run spans nothing sets sessions apart for sure, so when `pooled` all are one story."""
    return [Story(facts.sessions, rename)] if pooled else [Story([session], rename) for session in facts.sessions]


def _failing_steps(session: Session) -> Iterator[tuple[int | None, int | None]]:
    for number, run in numbered_runs(session):
        if run.failure:
            last = max((handling.step or 0 for handling in run.handlings), default=0)
            # Python meets a predicate's exception one superstep after the send, and .NET inside it.
            spread = (-1, 0, 1) if run.failure.place == "edge" else (0,)
            yield from ((number, last + offset) for offset in spread)
