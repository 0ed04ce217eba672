"""What a choice of sessions leaves out, where it would otherwise mislead."""

from collections import Counter
from collections.abc import Iterable, Iterator

from twinflow.traces._explain._causes import causes
from twinflow.traces._status._states import ENDINGS, Survey
from twinflow.traces._words import counted, some

BUILT_ONLY = "A workflow was built, but the trace holds no run of it."


def tally(outcomes: Iterable[str]) -> str:
    """`3 sessions: 1 failed, 2 completed`."""
    counts = Counter(outcomes)
    parts = ", ".join(f"{counts[ending]:,} {ending}" for ending in ENDINGS if counts[ending])
    return f"{counted(counts.total(), 'session')}: {parts}"


def left_out(survey: Survey, kept: int, outcome: str | None) -> Iterator[str]:
    if not kept:
        outcomes = ["failed"] * len(survey.failed_builds) + [status.ending for status in survey.statuses]
        yield f"No session matches. The trace has {tally(outcomes)}." if outcomes else BUILT_ONLY
    hiding = [s for s in survey.statuses if outcome == "failed" and s.session.hides_failures and s.ending != "failed"]
    if not hiding:
        return
    endings = " or ".join(ending for ending in ENDINGS if any(status.ending == ending for status in hiding))
    yield (
        f"Real .NET marks no failure, so {counted(len(hiding), 'session')} that the trace shows as {endings} "
        "may have failed. Leave out --outcome to see all."
    )
    if traces := list(dict.fromkeys(str(status.last.trace_id) for status in hiding if any(causes(status)))):
        yield f"Errors were recorded in {counted(len(traces), 'trace')}: {some(traces)}. Try --search {traces[0]}."
