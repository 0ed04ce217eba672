"""Says in plain sentences what happened in a trace, and why."""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Literal

from attrs import frozen

from twinflow.profiles import Profile
from twinflow.traces._errors import TraceError
from twinflow.traces._explain._absence import Absences
from twinflow.traces._explain._causes import how_to_find_the_cause
from twinflow.traces._explain._drops import dropped_messages
from twinflow.traces._explain._ending import half_filled_join, how_it_ended, limits, path_of
from twinflow.traces._explain._left_out import BUILT_ONLY, left_out, tally
from twinflow.traces._explain._speakers import agent_totals, describe_reply
from twinflow.traces._explain._timing import critical_paths, waits_for_people
from twinflow.traces._facts._model import Build
from twinflow.traces._facts._outcomes import error_of
from twinflow.traces._spans._span import Span
from twinflow.traces._status._choosing import choose
from twinflow.traces._status._states import ENDINGS, SessionStatus, Survey
from twinflow.traces._words import counted, listed

__all__ = ["Account", "Explanation", "Sentence", "explain", "failed_build", "story"]

Topic = Literal[
    "outcome", "agents", "reply", "join", "not_run", "dropped", "critical_path", "people", "limit", "advice", "why"
]


@frozen
class Sentence:
    """One statement. Where it is about one executor, `executor` is its id and `inside` names its sub-workflows."""

    topic: Topic
    text: str
    inside: tuple[str, ...] = ()
    executor: str | None = None


@frozen
class Account:
    """What happened in one session, or in a build that failed.

    `outcome` is `completed`, `halted`, `waiting`, `stalled`, `cancelled`, `failed` or `unfinished`, or None where the
    trace does not say.
    """

    workflow: str | None
    session_id: str | None
    trace_id: str | None
    outcome: str | None
    sentences: tuple[Sentence, ...]


@frozen
class Explanation:
    """An account of each session. `str()` gives the report of `twinflow explain --all`.

    `notes` say what there is when a choice of sessions matches none, and which of those left out may have failed.
    """

    accounts: tuple[Account, ...]
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self, most: int | None = None) -> Iterator[str]:
        """With `most`, only that many accounts and that many sentences on a topic, the worst outcomes first."""
        accounts = list(enumerate(self.accounts, 1))
        if len(accounts) > 1:
            yield f"{tally(found.outcome or 'unknown' for found in self.accounts)}."
        shown = accounts
        if most is not None and len(accounts) > most:
            shown = sorted(accounts, key=lambda pair: ENDINGS.index(pair[1].outcome or "unknown"))[:most]
        for number, found in shown:
            if len(accounts) > 1:
                yield from ("", f"Session {number} (trace {found.trace_id}):")
            totals, said = Counter(sentence.topic for sentence in found.sentences), Counter[str]()
            for sentence in found.sentences:
                said[sentence.topic] += 1
                if most is None or said[sentence.topic] <= most:
                    yield sentence.text
                elif said[sentence.topic] == most + 1:
                    yield f"... and {totals[sentence.topic] - most:,} more like these."
        if len(shown) < len(accounts):
            yield from ("", f"... and {counted(len(accounts) - len(shown), 'more session')}.")
        if accounts and self.notes:
            yield ""
        yield from self.notes


def explain(
    spans: Iterable[Span],
    *,
    why: str | None = None,
    outcome: str | None = None,
    search: str | None = None,
    profile: Profile | str | None = None,
) -> Explanation:
    """Say how each session ended, with its agents, stuck joins, idle executors, drops, critical path and waits.

    Args:
        spans: Of any runtime, in any order.
        why: Say only why this executor did not run, or what made it run.
        outcome: Keep only the sessions that ended so. It is one of `OUTCOMES`.
        search: Keep only the sessions with this text in a name, id, error or payload.
        profile: The one that the spans follow. By default it is detected.

    Raises:
        TraceError: There is no workflow span, no executor of that name, or no such outcome.

    Example:
        ```python
        print(explain(read_spans("today.pb"), outcome="failed"))
        ```
    """
    survey = Survey(spans, profile)
    chosen = choose(survey, outcome, search)
    statuses = [owner for owner in chosen if isinstance(owner, SessionStatus)]
    notes = tuple(left_out(survey, len(chosen), outcome)) if outcome or search else ()
    if notes and not chosen:
        return Explanation((), notes)
    if why is not None:
        return Explanation(tuple(_answers(survey, statuses, why)), notes)
    failed = (owner for owner in chosen if isinstance(owner, Build))
    accounts = [Account(b.name, None, b.span.trace_id, "failed", (failed_build(b),)) for b in failed]
    accounts += [_account(status, story(status)) for status in statuses]
    if not accounts:
        builds = survey.facts.builds
        sentence = Sentence("limit", BUILT_ONLY)
        accounts.append(Account(builds[0].name if builds else None, None, None, None, (sentence,)))
    return Explanation(tuple(accounts), notes)


def story(status: SessionStatus) -> Iterator[Sentence]:
    """All that there is to say of a session, how it ended first."""
    path = path_of(status, status.failure) if status.failure else ()
    for text in how_it_ended(status):
        yield Sentence("outcome", text, path)
    for text in agent_totals(status):
        yield Sentence("agents", text)
    for reply in status.replies:
        executor = reply.handling.executor if reply.handling else None
        yield Sentence("reply", describe_reply(status, reply), reply.run.path, executor)
    for path, joins in status.joins.items():
        for join in joins.values():
            yield Sentence("join", half_filled_join(status, path, join), path, join.target)
    has_ended = status.ending != "unfinished"
    for scope in status.scopes if has_ended else ():
        if scope.graph and not scope.graph.executors.keys() <= scope.handlings.keys():
            for executor, text in Absences(status, scope).of_all():
                yield Sentence("not_run", text, scope.path, executor)
    for scope in status.scopes:
        for text in dropped_messages(scope):
            yield Sentence("dropped", text, scope.path)
    for text in waits_for_people(status.session):
        yield Sentence("people", text)
    for text in critical_paths(status) if has_ended else ():
        yield Sentence("critical_path", text)
    for text in limits(status):
        yield Sentence("limit", text)
    for text in how_to_find_the_cause(status):
        yield Sentence("advice", text)


def failed_build(build: Build) -> Sentence:
    name, text = error_of(build.span)
    detail = f": {text}" if (text := build.span.status_message or text) else "."
    return Sentence("outcome", f"A workflow failed to build, with {name or 'an error'}{detail}")


def _account(status: SessionStatus, sentences: Iterable[Sentence]) -> Account:
    first, ending = status.session.runs[0], None if status.ending == "unknown" else status.ending
    return Account(first.name, status.session.id, first.trace_id, ending, tuple(sentences))


def _answers(survey: Survey, statuses: list[SessionStatus], executor: str) -> Iterator[Account]:
    known: set[str] = set()
    answered = False
    for status in statuses:
        absences = {scope.path: Absences(status, scope) for scope in status.scopes}
        known.update(name for absence in absences.values() for name in absence.executors)
        paths = [path for path, absence in absences.items() if executor in absence.executors]
        # With no definition, an executor that left no mark may still be in the workflow.
        paths = paths or [()] * (not status.session.runs[0].graph)
        if sentences := [Sentence("why", text, path) for path in paths for text in absences[path].why(executor)]:
            answered = True
            yield _account(status, sentences)
    if answered:
        return
    built = [graph for build in survey.facts.builds if build.graph for graph in build.graph.with_nested()]
    if not any(executor in graph.executors for graph in built):
        known.update(name for graph in built for name in graph.executors)
        close = get_close_matches(executor, known) or sorted(known)
        raise TraceError(
            f"No workflow in this trace has an executor '{executor}'." + f" There is {listed(close)}." * bool(close)
        )
    where = "in this trace" if len(statuses) == len(survey.statuses) else "among the chosen sessions"
    text = f"'{executor}' did not run: the workflow that it belongs to was built, and has no run {where}."
    yield Account(None, None, None, None, (Sentence("why", text),))
