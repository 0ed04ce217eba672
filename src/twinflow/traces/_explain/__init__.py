"""Says in plain sentences what happened in a trace, and why."""

from collections import Counter
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Literal

from attrs import frozen

from twinflow.profiles import Profile
from twinflow.traces._errors import TraceError
from twinflow.traces._explain._absence import Absences
from twinflow.traces._explain._drops import dropped_messages
from twinflow.traces._explain._ending import limits, outcome, stuck_joins
from twinflow.traces._explain._timing import critical_paths, waits_for_people
from twinflow.traces._extract import extract_facts
from twinflow.traces._facts import Facts, Session
from twinflow.traces._memory import collector_paused
from twinflow.traces._outcomes import error_type
from twinflow.traces._scopes import scopes_of
from twinflow.traces._span import Span
from twinflow.traces._words import counted, listed

__all__ = ["Account", "Explanation", "Sentence", "account", "explain"]

Topic = Literal["outcome", "join", "not_run", "dropped", "critical_path", "people", "limit", "why"]
_URGENCY = ("failed", "stalled", "cancelled", "waiting", None, "completed")


@frozen
class Sentence:
    topic: Topic
    text: str


@frozen
class Account:
    """What happened in one session, or in a build that failed."""

    workflow: str | None
    session_id: str | None
    trace_id: str | None
    outcome: str | None
    sentences: tuple[Sentence, ...]


@frozen
class Explanation:
    accounts: tuple[Account, ...]

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self, most: int | None = None) -> Iterator[str]:
        """With `most`, only that many accounts and that many sentences on a topic, the worst outcomes first."""
        accounts = list(enumerate(self.accounts, 1))
        if len(accounts) > 1:
            tally = Counter(found.outcome or "unknown" for found in self.accounts)
            yield f"{counted(len(accounts), 'session')}: {', '.join(f'{n:,} {name}' for name, n in tally.items())}."
        shown = sorted(sorted(accounts, key=lambda pair: _URGENCY.index(pair[1].outcome))[:most], key=lambda p: p[0])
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


def explain(spans: Iterable[Span], *, why: str | None = None, profile: Profile | str | None = None) -> Explanation:
    """The outcome of each session, with its stuck joins, idle executors, dropped messages, critical path and waits.

    With `why`, only why that executor did not run, or what made it run.
    """
    with collector_paused():
        facts = extract_facts(spans, profile)
        if why is not None:
            return Explanation(tuple(_answers(facts, why)))
        accounts = [*_failed_builds(facts), *(account(session) for session in facts.sessions)]
    if not accounts:
        sentence = Sentence("limit", "A workflow was built, but the trace holds no run of it.")
        accounts.append(Account(facts.builds[0].name if facts.builds else None, None, None, None, (sentence,)))
    return Explanation(tuple(accounts))


def account(session: Session) -> Account:
    scopes = scopes_of(session)
    parts: dict[Topic, Iterable[str]] = {
        "outcome": outcome(session),
        "join": stuck_joins(session),
        "not_run": (text for scope in scopes for text in Absences(session, scope).of_all()),
        "dropped": (text for scope in scopes for text in dropped_messages(scope)),
        "people": waits_for_people(session),
        "critical_path": critical_paths(session),
        "limit": limits(session),
    }
    return _account(session, [Sentence(topic, text) for topic, texts in parts.items() for text in texts])


def _account(session: Session, sentences: list[Sentence]) -> Account:
    first = session.runs[0]
    return Account(first.name, session.id, first.trace_id, session.runs[-1].outcome, tuple(sentences))


def _failed_builds(facts: Facts) -> Iterator[Account]:
    for build in facts.builds:
        if build.span.status == "ERROR":
            detail = f": {build.span.status_message}" if build.span.status_message else "."
            text = f"A workflow failed to build, with {error_type(build.span) or 'an error'}{detail}"
            yield Account(build.name, None, build.span.trace_id, "failed", (Sentence("outcome", text),))


def _answers(facts: Facts, executor: str) -> Iterator[Account]:
    known: set[str] = set()
    answered = False
    for session in facts.sessions:
        absences = [Absences(session, scope) for scope in scopes_of(session)]
        known.update(name for absence in absences for name in absence.executors)
        asked = [absence for absence in absences if executor in absence.executors]
        # With no definition, an executor that left no mark may still be in the workflow.
        asked = asked or [absence for absence in absences[:1] if not session.runs[0].graph]
        if texts := [text for absence in asked for text in absence.why(executor)]:
            answered = True
            yield _account(session, [Sentence("why", text) for text in texts])
    if answered:
        return
    built = [graph for build in facts.builds if build.graph for graph in build.graph.with_nested()]
    if not any(executor in graph.executors for graph in built):
        known.update(name for graph in built for name in graph.executors)
        close = get_close_matches(executor, known) or sorted(known)
        raise TraceError(
            f"No workflow in this trace has an executor '{executor}'." + f" There is {listed(close)}." * bool(close)
        )
    text = f"'{executor}' did not run: the workflow that it belongs to was built, and has no run in this trace."
    yield Account(None, None, None, None, (Sentence("why", text),))
