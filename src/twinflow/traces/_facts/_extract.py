"""From spans to facts: assembles them, finds their sessions and graphs, and fills in what follows."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping

from twinflow.profiles import Profile
from twinflow.traces._facts._assemble import Assembly
from twinflow.traces._facts._causes import Joins, number_steps, set_aside_retries, settle_causes, settle_routings
from twinflow.traces._facts._graph import RecordedGraph
from twinflow.traces._facts._model import Build, Facts, Handling, Run, Session
from twinflow.traces._facts._orphans import answered_executor, nest_orphans, resumed_session, unnamed_session
from twinflow.traces._facts._outcomes import settle_outcome, settle_requests
from twinflow.traces._facts._protocols import mark_forwarded, mark_wrappers
from twinflow.traces._facts._readings import each_once, read_workflow_spans
from twinflow.traces._facts._type_names import AGENT_HOSTS, bare
from twinflow.traces._facts._vocabulary import Reading, as_profile
from twinflow.traces._spans._span import Span, SpanKey

_LOOK_BACK = 50
"""How many builds with one id or start executor are tried for a run, and how many sessions for an answer."""


def extract_facts(spans: Iterable[Span], profile: Profile | str | None = None) -> Facts:
    """Work out the sessions, runs, handlings and messages that spans show.

    Args:
        spans: Of any runtime, in any order.
        profile: The one that they follow. By default it is detected.

    Raises:
        NoWorkflowSpansError: None of the spans is a workflow's.
    """
    return facts_of(each_once(spans), profile)


def facts_of(
    spans: Mapping[SpanKey, Span],
    profile: Profile | str | None,
    *,
    guesses_sessions: bool = True,
    with_steps: bool = True,
) -> Facts:
    """Unless it `guesses_sessions`, a run with no session id has a session of its own.

    Unless it `with_steps`, steps have no numbers, and only the runs of sessions that nest have their outcome.
    """
    assembly = Assembly(*read_workflow_spans(spans, as_profile(profile) if profile else None))
    # What only a few traces have is looked for once, so that the rest pay nothing for it.
    readings = {node: reading for reading, node in assembly.nodes.items() if isinstance(node, Handling)}
    tolds = {id(reading.told): reading.told for reading in readings.values()}.values()
    has = {fact for told in tolds for fact in told}
    types = {bare(told.get("executor_type") or "") for told in tolds}
    supersteps = (
        {h: r.told["superstep"] for h, r in readings.items() if "superstep" in r.told} if "superstep" in has else {}
    )
    catalogue = _Catalogue(assembly.builds)
    for run, reading in assembly.runs.items():
        catalogue.identify(run, reading.span.start_ns)
        if "attempt" in has:
            set_aside_retries(run, supersteps)
    if "lost" in has:
        _find_unmarked_answers(assembly.runs, readings)
    if guesses_sessions and any(run.span is None for run in assembly.runs):
        nest_orphans(assembly.runs, spans)
    sessions = _sessions(assembly.runs, supersteps, guesses=guesses_sessions)
    for session in sessions:
        joins = Joins()
        for top in session.runs:
            for run in top.with_nested():
                settle_routings(run, assembly.linked, joins, is_first=top is session.runs[0])
                mark_wrappers(run)
                settle_causes(run)
                if AGENT_HOSTS[0] in types:
                    mark_forwarded(run)
                if with_steps:
                    number_steps(run, supersteps)
            top.stalled = joins.stalled()
        needs_outcomes = with_steps or any(run.nested for run in session.runs)
        if needs_outcomes or any(h.trigger == "response" for run in session.runs for h in run.handlings):
            settle_requests(session)
        if needs_outcomes:
            for run in reversed(list(session.all_runs())):
                settle_outcome(run, assembly.runs[run].told if run.span else {})
    return Facts(sessions, assembly.builds, assembly.nodes, spans)


def _find_unmarked_answers(runs: dict[Run, Reading], readings: dict[Handling, Reading]) -> None:
    """Where a format has lost the kind of a Python message, one from outside for any but the start is an answer."""
    starts: dict[str | None, str] = {}
    for run in runs:
        for handling in run.handlings:
            if handling.trigger is None and "message.payload_type" in readings[handling].told.get("lost", ()):
                start = run.graph.start if run.graph else starts.setdefault(run.workflow_id, handling.executor)
                if handling.executor != start and readings[handling].profile.runtime == "python":
                    handling.trigger = "response"


def _sessions(runs: dict[Run, Reading], supersteps: dict[Handling, int], *, guesses: bool) -> list[Session]:
    sessions: list[Session] = []
    by_id: dict[str, Session] = {}
    last_ran: dict[tuple[str | None, str | None], Session] = {}
    # Of runs that a coarse clock has start together, one that takes an answer is the later.
    outermost = sorted((run for run in runs if not run.outer), key=lambda run: (runs[run].start_ns, _is_answered(run)))
    for run in outermost:
        reading = runs[run]
        session_id = reading.told.get("session_id")
        if session_id is None and run.nested:  # A sub-workflow's run span can come first, and names the session too.
            session_id = next(filter(None, (runs[nested].told.get("session_id") for nested in run.with_nested())), None)
        if session_id is None and run.span is None and reading.above:
            session_id = reading.above.told.get("session_id")
        # Real Python has no session id: an answer continues the latest session in which its executor ran.
        answered = None if session_id else next((h.executor for h in run.handlings if h.trigger == "response"), None)
        if run.span is None and not _is_answered(run):  # With no run spans, an input and its answers share a run.
            answered = None if run.handlings else answered_executor(run)
        # A workflow that was built anew to resume a checkpoint has a new id, and is known by its name.
        workflow_id = run.workflow_id or (run.build.workflow_id if run.build else None)
        workflows = [workflow_id, run.name] if run.name else [workflow_id]
        asker = last_ran.get((workflows[0], answered)) or last_ran.get((workflows[-1], answered))
        session = by_id.get(session_id) if session_id else asker
        if guesses and not (session or session_id):
            session = resumed_session(run, sessions[-_LOOK_BACK:])
            if session and not run.graph:
                run.build, run.graph, run.name = session.runs[-1].build, session.runs[-1].graph, session.runs[-1].name
        if guesses and session_id and not session and (session := unnamed_session(run, sessions[-_LOOK_BACK:])):
            session.id = session_id
        if session is None:
            is_upstream = reading.origin.gaps and not _is_ours(run, reading, supersteps)
            session = Session(session_id, reading.origin.runtime if is_upstream else "twinflow")
            sessions.append(session)
        if session_id:
            by_id[session_id] = session
        elif guesses:
            last_ran.update({(key, handling.executor): session for key in workflows for handling in run.handlings})
        run.session = session
        session.runs.append(run)
    for run in runs:
        run.session = run.top.session
    return sessions


def _is_answered(run: Run) -> bool:
    return bool(run.handlings) and run.handlings[0].trigger == "response"


def _is_ours(run: Run, reading: Reading, supersteps: dict[Handling, int]) -> bool:
    """Under a release's profile, only our additions tell our spans from the release's own."""
    if "outcome" in reading.told or any(handling in supersteps for handling in run.handlings):
        return True
    lacks_links = reading.origin is reading.profile and "route_links" in reading.profile.gaps
    return lacks_links and any(routing.span.links for routing in run.routings)


class _Catalogue:
    """Finds the build and the graph of a run."""

    def __init__(self, builds: list[Build]) -> None:
        self._by_id: dict[str | None, list[Build]] = defaultdict(list)
        self._by_executor: dict[str, list[Build]] = defaultdict(list)
        self._by_edge: dict[str | None, tuple[Build | None, RecordedGraph]] = {}
        for build in builds:
            self._by_id[build.workflow_id].append(build)
            for graph in build.graph.with_nested() if build.graph else ():
                for edge_id in (*graph.edges_by_id, *graph.entrances):
                    self._by_edge.setdefault(edge_id, (build if graph is build.graph else None, graph))
            if build.graph:
                self._by_executor[build.graph.start].append(build)

    def identify(self, run: Run, start_ns: int) -> None:
        if run.workflow_id:
            run.build = _latest(self._by_id.get(run.workflow_id, []), start_ns, run, insist=False)
        elif by_edge := next((self._by_edge[r.edge_id] for r in run.routings if r.edge_id in self._by_edge), None):
            run.build, run.graph = by_edge
        else:
            first = next((routing.target for routing in run.routings if routing.is_external), None)
            first = first or (run.handlings[0].executor if run.handlings else None)
            first = first or next((message.source for message in run.messages), None)
            # A nested workflow may start at an executor with the same id as a workflow around it does.
            outer = (run.outer.build, run.top.build) if run.outer else ()
            run.build = _latest(self._by_executor.get(first or "", []), start_ns, run, insist=True, but=outer)
        if run.build:
            run.graph, run.name = run.build.graph, run.name or run.build.name
        if run.parent and run.parent.run.graph and not run.graph:
            run.graph = run.parent.run.graph.nested.get(run.parent.executor)


def _latest(
    builds: list[Build], start_ns: int, run: Run, *, insist: bool, but: tuple[Build | None, ...] = ()
) -> Build | None:
    """Real .NET names a workflow after its start executor, so several builds can answer to one id."""
    if len(builds) == 1 and not insist:
        return builds[0]
    ran = {handling.executor for handling in run.handlings}
    end = bisect_right(builds, start_ns, key=lambda build: build.span.start_ns) or len(builds)
    recent = builds[max(0, end - _LOOK_BACK) : end][::-1]
    fitting = (build for build in recent if build.graph and build not in but and ran <= build.graph.executors.keys())
    return next(fitting, None)
