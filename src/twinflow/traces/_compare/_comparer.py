"""Gathers what differs between pairs of sessions, and what could not be compared, into one verdict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from attrs import evolve

from twinflow.traces._compare._doubts import (
    begins_inside,
    ends_early,
    is_past,
    lacks_one_span,
    rival_failures,
    runs_in_common,
)
from twinflow.traces._compare._graphs import graph_differences
from twinflow.traces._compare._losses import cut_short
from twinflow.traces._compare._paths import Paths
from twinflow.traces._compare._statements import Topic, sentence
from twinflow.traces._compare._stories import Story
from twinflow.traces._compare._values import Values
from twinflow.traces._compare._verdict import Comparison, Difference, Unchecked
from twinflow.traces._facts._graph import RecordedGraph
from twinflow.traces._facts._model import Facts, Session
from twinflow.traces._facts._type_names import bare
from twinflow.traces._values._equality import NEVER_IGNORED, Equality
from twinflow.traces._values._keys import Evidence
from twinflow.traces._values._payloads import HOW_TO_RECORD
from twinflow.traces._values._times import Writer
from twinflow.traces._values._transcript import Role
from twinflow.traces._words import listed, quoted

_BLANK = "The .NET run is empty: it ignored an input of the wrong type, or its inner spans were all off."
_MADE_ANEW = "If that is made anew each time, ignore the field"
_UNSEEN = "What {} yields: .NET traces hold only return values."
_MAY_HAVE_THROWN = (
    "{} failed in {} with {}, and the .NET run ends there with no result. Real .NET marks no failure, so look in its "
    "logs. If it threw too, pass --allow-failure {}"
)
_MAY_BE_LOST = "has lost the span of it, which no other would show"
_MAY_BE_CUT = (
    "only in {1}, {2}. Either they differ in that, or the export of {0} stops before it: no span there starts later. "
    "Export a longer period, or more rows"
)
_RACE = "{} failed first in {}, and its sibling {} in {}. Nothing shows whether each fails alike in the other"
_BOTH_FAIL = "Two siblings fail, and either may be the first."
_LOST_BUILD = "{} has workflow.build spans, but none for this session's workflow. Export that span too"
_FEWER_RUNS = "they agree until {1} is given an answer or an input that {0} has no run for"
_SPAN_KINDS = {"run": "run", "handle": "executor", "send": "send", "route": "edge"}
_LAST = float("inf")
# Within a superstep, a cause comes before its effects.
_TOPIC_ORDER = (
    "input",
    "answer",
    "handled",
    "received",
    "prompt",
    "failed",
    "sent",
    "asked",
    "output",
    "routed",
    "joined",
)


class Comparer:
    """Call `survey`, then `add` for each pair, then `result`.

    Only values in these `roles` are compared.
    `allow_unseen` names the executors whose outputs need not be compared where a trace does not hold them, and
    `allow_failure` those that are known to throw where a real .NET trace shows nothing.
    """

    def __init__(
        self,
        names: tuple[str, str],
        equality: Equality,
        roles: Iterable[Role] = get_args(Role),
        *,
        allow_unseen: Iterable[str] = (),
        allow_failure: Iterable[str] = (),
    ) -> None:
        self.allowed_unseen, self._allowed_failures = _as_set(allow_unseen), _as_set(allow_failure)
        self._unseen: set[str] = set()
        self._types: set[str] = set()
        self.their_types: set[str] = set()
        """The names of the classes that the other side is known to have."""
        self.equality, self.names, self._roles = equality, names, frozenset(roles)
        self.pooled = False
        self._absent: set[Topic] = set()
        self._traces: dict[Session, Facts] = {}
        """The trace of each session that was recorded. A live one has none, and loses nothing."""
        self._has_losses = False
        self._doubts: dict[str, list[tuple[Unchecked, list[Difference]]]] = defaultdict(list)
        self._of_traces: list[Difference] = []
        self._of_sessions: list[Difference] = []
        self._of_graphs: dict[Difference, None] = {}
        self._graphs_seen: set[tuple[RecordedGraph, RecordedGraph]] = set()
        self._lost_builds: dict[str, Unchecked] = {}
        """By the workflow's start executor."""
        self._unchecked: list[Unchecked] = []
        self._gaps: dict[str, None] = {}
        self._notes: list[str] = []
        self._sessions = self._without_inputs = self._facts = self._values = 0

    def survey(self, a: Facts, b: Facts | None) -> None:
        """Note what holds for the traces as a whole. `b` is None for runs that are yet to come, with all spans on."""
        sides = [a] if b is None else [a, b]
        seen = [facts.operations for facts in sides]
        if self.equality.live != "both":
            self._traces = {session: facts for facts in sides for session in facts.sessions}
        self._types, self.their_types = _message_types(a), _message_types(b) if b else set()
        self.pooled = not all("run" in operations for operations in seen)
        self._absent = {topic for facts in sides for topic in _absent_topics(facts, self.pooled)}
        anywhere = set(_SPAN_KINDS) if b is None else seen[0] | seen[1] | {"handle"}
        if not any(map(_messages_flowed, sides)):
            anywhere -= {"send"}
        for name, facts in zip((name[0].upper() + name[1:] for name in self.names), sides, strict=False):
            if lacking := [kind for key, kind in _SPAN_KINDS.items() if key in anywhere - facts.operations]:
                self._notes.append(f"{name} has no {' or '.join(lacking)} spans, which limits what can be compared.")
            if any(session.hides_failures for session in facts.sessions):
                self._notes.append(f"{name} is from real .NET, where a failed run looks like a completed one.")
        if b is not None:
            self._of_traces += [*_builds(a, b), *_blank_runs(a, b)]

    def add(
        self,
        ours: Story,
        theirs: Story,
        number: int | None,
        more: Iterable[Difference] = (),
        their_error: str = "",
        doubts: Sequence[str] = (),
    ) -> bool:
        """Compare a pair, and say whether all of it could be checked.

        `more` are differences that no span shows, and `doubts` are reasons why it cannot pass.
        """
        for part, whole in ((ours, theirs), (theirs, ours)):
            if part.sessions and whole.sessions and part.sessions[0] in self._traces and begins_inside(part, whole):
                self.skip(whole, number, "one of the traces begins after its input, inside a sub-workflow")
                return False
        self._sessions += 1
        unchecked = len(self._unchecked)
        self._compare_graphs(ours, theirs, number)
        paths = self._paths(ours, theirs)
        self._facts += paths.compared
        found = [*self._compare_values(ours, theirs, number), *more, *paths.differences()]
        if doubts and len(self._unchecked) == unchecked:
            self._unchecked.append(Unchecked(number, ours.label, doubts[0]))
        label = (ours.label or theirs.label) if found else None
        found = _with_failure_explained(_without_echoes(sorted(found, key=_position)), their_error)
        found = self._with_hidden_failure_settled(found, (ours, theirs), number, their_error)
        found = self._with_race_settled(found, (ours, theirs), number)
        found = [evolve(difference, session=number, input=label) for difference in found]
        real = [difference for difference in found if difference.cause == "behaviour"]
        reason = self.loss_in(ours, theirs, or_maybe=bool(real))
        if reason := reason or (self._doubt((ours, theirs), paths, real) if real else None):
            del self._unchecked[unchecked:]
            self._doubts[reason].append((Unchecked(number, ours.label or theirs.label, reason), found))
            return False
        self._of_sessions += self._with_reservation(found, (ours, theirs)) if real else found
        return len(self._unchecked) == unchecked

    def _paths(self, ours: Story, theirs: Story) -> Paths:
        return Paths(ours, theirs, frozenset(self._absent), (self._types, self.their_types), untimed=self.pooled)

    def agree(self, ours: Story, theirs: Story) -> bool:
        return all(found.cause in ("runtime", "spelling") for found in self._paths(ours, theirs).differences())

    def loss_in(self, *stories: Story, or_maybe: bool = True) -> str | None:
        """Why one of these is not whole in its trace, if that shows."""
        sessions = (session for story in stories for session in story.sessions if session in self._traces)
        loss = next(filter(None, (cut_short(s, self._traces[s], or_maybe=or_maybe) for s in sessions)), None)
        self._has_losses |= loss is not None
        return loss

    def _doubt(self, stories: tuple[Story, Story], paths: Paths, found: list[Difference]) -> str | None:
        """What else would explain these differences, in two sessions that show no loss."""
        if stories[0].sessions[0].is_resumed != stories[1].sessions[0].is_resumed:
            return "one of the traces begins after its input"
        recorded = [side for side, story in enumerate(stories) if story.sessions[0] in self._traces]
        if len(recorded) == 2 and found[0].topic == "input" and found[0].session:
            return f"no session has the same input. In one {found[0].a}, and in the other {found[0].b}. {_MADE_ANEW}"
        for side in recorded:
            names, runs = (self.names[side], self.names[1 - side]), runs_in_common(stories[side], stories[1 - side])
            early = [difference for difference in found if runs is None or not is_past(runs, side, difference)]
            if not early and len(recorded) == 2:
                return _FEWER_RUNS.format(*names)
            for lacking in paths.lacking(side, runs) if early else ():
                if step := lacks_one_span(stories, side, lacking, early):
                    return f"only in {names[1]}, {step}. Either they differ in that, or {names[0]} {_MAY_BE_LOST}"
            lacking = [statement for some in paths.lacking(side, None) for statement in some if not statement.aside]
            if ends_early(stories[side], self._traces[stories[side].sessions[0]], side, lacking, found):
                return _MAY_BE_CUT.format(*names, sentence(lacking[0]) if lacking else "the session goes on")
        return None

    def _with_reservation(self, found: list[Difference], stories: tuple[Story, Story]) -> list[Difference]:
        """A branch whose spans were all dropped looks like one that was not taken."""
        first, *rest = real = [difference for difference in found if difference.cause == "behaviour"]
        side = int(first.b is None)
        is_less = first.topic in ("handled", "sent") and all((d.a, d.b)[side] is None for d in real)
        if not (rest and is_less and stories[side].sessions[0] in self._traces):
            return found
        reason = f"{first.reason} That is unless {self.names[side]} lost every span of this branch.".strip()
        return [evolve(first, reason=reason) if difference is first else difference for difference in found]

    def _with_race_settled(
        self, found: list[Difference], stories: tuple[Story, Story], number: int | None
    ) -> list[Difference]:
        """Of two siblings that fail, the blame goes to the quicker."""
        if not (found and (rivals := rival_failures(*stories))):
            return found
        if not rivals[2]:
            reason = _RACE.format(quoted(rivals[0]), self.names[0], quoted(rivals[1]), self.names[1])
            self._unchecked.append(Unchecked(number, stories[0].label or stories[1].label, reason))
        return [evolve(d, cause="runtime", reason=_BOTH_FAIL) if d.topic == "failed" else d for d in found]

    def _with_hidden_failure_settled(
        self, found: list[Difference], stories: tuple[Story, Story], number: int | None, error: str
    ) -> list[Difference]:
        """Where one side fails and real .NET shows no failure, its payloads show whether it could have failed too."""
        match [difference for difference in found if difference.cause in ("behaviour", "hidden")]:
            case [Difference(cause="hidden", topic="failed") as hidden] if all(story.inputs for story in stories):
                silent, failed = stories if hidden.b else stories[::-1]
            case _:
                return found
        failure, rest = failed.failure, [difference for difference in found if difference is not hidden]
        if failure is None or failure.place != "executor" or failure.executor is None:
            return found
        executor = failed.name(failure.executor)
        if failure.error_type == "NotImplementedError" or not silent.may_have_thrown(executor):
            return [evolve(hidden, cause="behaviour", reason=error), *rest]
        if executor in self._allowed_failures:
            self.leave_out(f"Whether {quoted(executor)} threw in .NET too: that was taken on trust.")
        else:
            raised = error or failure.error_type or "an exception"
            reason = _MAY_HAVE_THROWN.format(quoted(executor), self.names[bool(hidden.b)], raised, executor)
            self._unchecked.append(Unchecked(number, silent.label, reason))
        return rest

    def add_difference(self, story: Story, number: int | None, difference: Difference) -> None:
        """Count a session that has nothing to be compared with."""
        if loss := self.loss_in(story):
            self.skip(story, number, loss)
            return
        self._sessions += 1
        self._of_sessions.append(evolve(difference, session=number, input=story.label))

    def skip(self, story: Story, number: int | None, reason: str) -> None:
        """Count a session that could not be compared at all."""
        self._sessions += 1
        self._unchecked.append(Unchecked(number, story.label, reason))

    def leave_out(self, gap: str) -> None:
        self._gaps[gap] = None

    def _compare_graphs(self, ours: Story, theirs: Story, number: int | None) -> None:
        one, other = ours.graphs, theirs.graphs
        for path in one.keys() & other.keys():
            if (left := one[path]) and (right := other[path]):
                if (left, right) not in self._graphs_seen:
                    self._graphs_seen.add((left, right))
                    found = graph_differences(left, right, ours.name, path, theirs.name)
                    self._of_graphs.update(dict.fromkeys(found))
                continue
            what = f"The graph in {quoted('/'.join(path))}" if path else "The graphs"
            self.leave_out(f"{what}: {self.names[bool(left)]} has no whole workflow.build span for it.")
            story = theirs if left else ours
            if (trace := self._traces.get(story.sessions[0])) and trace.builds:
                lost = Unchecked(number, story.label, _LOST_BUILD.format(self.names[bool(left)]))
                runs = (run for session in story.sessions for run in session.all_runs() if run.handlings)
                starts = (run.handlings[0] for run in runs if not (run.graph or run.build))
                self._lost_builds |= {h.executor: lost for h in starts if h.trigger == "input"}

    def _compare_values(self, ours: Story, theirs: Story, number: int | None) -> list[Difference]:
        self._without_inputs += not (ours.inputs and theirs.inputs)
        if lacking := [n for n, s in zip(self.names, (ours, theirs), strict=True) if not s.transcript.entries]:
            self.leave_out(f"Payloads and outputs: there are none in {' or '.join(lacking)}. {HOW_TO_RECORD}")
            return []
        self.equality.evidence = Evidence(
            (ours.transcript, theirs.transcript), (self._writer(ours), self._writer(theirs))
        )
        values = Values(ours, theirs, self.equality, self._roles)
        self._values += values.compared
        self._gaps.update(dict.fromkeys(values.gaps))
        self._unseen.update(values.unseen)
        if values.flaws:
            self._unchecked.append(Unchecked(number, ours.label or theirs.label, values.flaws[0]))
        return [evolve(d, reason=d.reason or f"{_MADE_ANEW}.") if d.topic == "input" else d for d in values.differences]

    def _writer(self, story: Story) -> Writer | None:
        if story.engines == {"dotnet"}:
            return "csharp"
        trace = self._traces.get(story.sessions[0])
        runtimes = trace.runtimes if trace else {"python"}
        return (
            None if "dotnet" in story.engines or len(runtimes) != 1 else "dotnet" if "dotnet" in runtimes else "python"
        )

    def result(self) -> Comparison:
        notes = [*self._notes, *map(NEVER_IGNORED.format, self.equality.never_ignored)]
        assumed = (doubt.format(listed(names)) for doubt, names in self.equality.assumed.items())
        of_sessions, unchecked = list(self._of_sessions), list(self._unchecked)
        for reason, doubts in self._doubts.items():
            # Losses do not take the same span from session after session, and no other.
            if reason.endswith(_MAY_BE_LOST) and len(doubts) > 1 and not self._has_losses:
                of_sessions += [difference for _, found in doubts for difference in found]
            else:
                unchecked += [doubt for doubt, _ in doubts]
        compared = {graph.start for pair in self._graphs_seen for graph in pair}
        known = {skipped.session for skipped in unchecked}
        lost = {skipped.session: skipped for start, skipped in self._lost_builds.items() if start not in compared}
        unchecked += [skipped for session, skipped in lost.items() if session not in known]
        return Comparison(
            self.names,
            (*self._of_traces, *sorted(of_sessions, key=lambda found: found.session or 0), *self._of_graphs),
            tuple(notes),
            self._facts,
            self._values,
            self._sessions,
            self._without_inputs,
            tuple(sorted(unchecked, key=lambda skipped: skipped.session or 0)),
            (*self._gaps, *assumed, *map(_UNSEEN.format, map(quoted, sorted(self._unseen)))),
            tuple(sorted(self._unseen - self.allowed_unseen)),
            self.equality.ignored,
        )


def _message_types(facts: Facts) -> set[str]:
    return {bare(m.type) for session in facts.sessions for run in session.all_runs() for m in run.messages if m.type}


def _as_set(names: Iterable[str]) -> set[str]:
    return {names} if isinstance(names, str) else set(names)


def _position(difference: Difference) -> tuple[float, float, int]:
    is_in_step = difference.topic in _TOPIC_ORDER
    order = _TOPIC_ORDER.index(difference.topic) if is_in_step else len(_TOPIC_ORDER)
    if difference.topic in ("output", "asked") and difference.run is None:
        return _LAST, _LAST, order
    return difference.run or 0, difference.step or (0 if is_in_step else _LAST), order


def _without_echoes(found: list[Difference]) -> list[Difference]:
    """A wrong value travels on, so after the first only those that reach the caller are worth a line."""
    first = next((difference for difference in found if difference.path is not None), None)
    return [d for d in found if d is first or d.path is None or d.topic in ("output", "asked")]


def _with_failure_explained(found: list[Difference], error: str) -> list[Difference]:
    """Real .NET may hide a failure, but not in a run that went on past it."""
    went_on = any(d.cause == "behaviour" and d.topic == "handled" and None in (d.a, d.b) for d in found)
    for place, difference in enumerate(found):
        if difference.topic == "failed":
            if went_on and difference.cause == "hidden":
                difference = evolve(difference, cause="behaviour", reason="")
            found[place] = (
                evolve(difference, reason=f"{error} {difference.reason}".strip()) if difference.b else difference
            )
    return found


def _absent_topics(facts: Facts, pooled: bool) -> Iterator[Topic]:
    """What a trace cannot express, because those spans were switched off."""
    seen = facts.operations
    if pooled:
        yield from ("outcome", "stalled")
    if "handle" not in seen and seen & {"send", "route"}:
        yield "handled"
    if "send" not in seen and _messages_flowed(facts):
        yield "sent"
    if "route" not in seen and seen & {"send", "handle"}:
        yield from ("routed", "joined", "stalled")
    if not seen & {"handle", "send", "route"} and not any(run.failure for run in facts.runs):
        yield from ("handled", "sent", "routed", "joined", "stalled")
    if pooled and "handle" not in seen:
        yield "failed"


def _messages_flowed(facts: Facts) -> bool:
    return any(
        any(handling.inputs for handling in run.handlings) or any(routing.says_something for routing in run.routings)
        for session in facts.sessions
        for run in session.all_runs()
    )


def _builds(a: Facts, b: Facts) -> Iterator[Difference]:
    failed = [any(build.span.status == "ERROR" for build in facts.builds) for facts in (a, b)]
    if failed[0] != failed[1]:
        ours, theirs = ("a workflow failed to build" if has_failed else None for has_failed in failed)
        yield Difference("behaviour", "build", ours, theirs)


def _blank_runs(a: Facts, b: Facts) -> Iterator[Difference]:
    for blank, other in ((a, b), (b, a)):
        ran = any(run.handlings for run in other.runs)
        if ran and blank.runs and all(run.may_have_ignored_input for run in blank.runs):
            ours, theirs = ("executors ran" if side is other else None for side in (a, b))
            yield Difference("hidden", "handled", ours, theirs, _BLANK)
