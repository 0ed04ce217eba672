"""The sessions that `explain` or `stats` is asked about."""

from collections.abc import Sequence
from difflib import get_close_matches

from twinflow.traces._errors import TraceError
from twinflow.traces._facts._model import Build
from twinflow.traces._spans._search import TextSearch
from twinflow.traces._status._states import ENDINGS, SessionStatus, Survey
from twinflow.traces._words import listed


def choose(survey: Survey, outcome: str | None, search: str | None) -> list[SessionStatus | Build]:
    """The failed builds and the sessions that have that outcome and hold that text, where either is given."""
    check_choice("outcome", outcome, ENDINGS)
    owners: list[SessionStatus | Build] = [*survey.failed_builds] if outcome in (None, "failed") else []
    owners += [status for status in survey.statuses if outcome in (None, status.ending)]
    if not search:
        return owners
    finder = TextSearch(search)
    return [owner for owner in owners if finder.first_match(survey.members[owner])]


def check_choice(what: str, chosen: str | None, known: Sequence[str]) -> None:
    if chosen is not None and chosen not in known:
        close = get_close_matches(chosen, known) or known
        raise TraceError(f"There is no {what} '{chosen}'." + f" There is {listed(close)}." * bool(close))
