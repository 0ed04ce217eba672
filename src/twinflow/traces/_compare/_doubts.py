"""Differences that a loss would explain as well, though no span is left to show one.

Nothing points at a span that is the last of its branch, nor at a run in a trace of its own that was sampled out.
"""

from collections.abc import Sequence

from twinflow.traces._compare._statements import Statement, numbered_runs, sentence
from twinflow.traces._compare._stories import Story
from twinflow.traces._compare._verdict import Difference
from twinflow.traces._facts._model import Run
from twinflow.traces._words import quoted


def lacks_one_span(
    stories: tuple[Story, Story], side: int, lacking: Sequence[Statement], found: Sequence[Difference]
) -> str | None:
    """The step whose span, if it was lost on that side, would explain all that was `found`.

    `lacking` are the statements that only the other side makes.
    """
    story, other = stories[side], stories[1 - side]
    runs = [run for session in story.sessions for run in session.all_runs()]
    first, *rest = [s for s in lacking if s.topic != "sent" or any(run.messages for run in runs)] or lacking
    # Only the call that takes a join's list has several statements, one for each source.
    is_one = all(
        s.topic == "handled" and s.other != first.other and s._replace(other=first.other) == first for s in rest
    )
    if not is_one or _would_show(runs, first):
        return None
    words = set(map(sentence, lacking))

    def follows(difference: Difference) -> bool:
        own, others = (difference.a, difference.b) if side == 0 else (difference.b, difference.a)
        match difference.topic:
            case "output":  # In the Python API, a message whose send is lost looks like an output.
                is_its = str(own or others).startswith(quoted(first.executor))
                return is_its and difference.path is None and first.topic == ("sent" if own else "handled")
            case "failed":  # The blame goes to the span above the one that failed.
                blamed = other.name(other.failure.executor or "") if other.failure else None
                return story.failure is not None and first.topic != "sent" and blamed == first.executor
            case "stalled" | "outcome":
                return first.topic == "joined"
        return own is None and others in words

    return sentence(first) if all(map(follows, found)) else None


def _would_show(runs: list[Run], lacking: Statement) -> bool:
    """Whether the other spans say how many there are of this kind. In a run that broke off they do not."""
    if any(run.outcome in ("failed", "cancelled") or not run.routings for run in runs):
        return False
    if lacking.topic == "handled":
        carriers = (routing for run in runs for routing in run.routings if not routing.is_drop)
        return all(routing.reached or (routing.target and not routing.refused) for routing in carriers)
    is_countable = all(run.graph and run.messages and all(m.source for m in run.messages) for run in runs)
    return is_countable and lacking.topic != "sent"


def runs_in_common(story: Story, other: Story) -> int | None:
    """If it has fewer runs, how many are sure to be the other's too."""
    own, others = (len(list(numbered_runs(one.sessions[0]))) for one in (story, other))
    if own >= others or len(story.sessions) > 1 or len(other.sessions) > 1:
        return None
    # Nothing in real Python ties an answer to its request, so any run after the first may be the missing one.
    return 1 if story.engines == {"python"} else own


def is_past(runs: int, side: int, difference: Difference) -> bool:
    """Whether it comes after that many runs or, if it has no run, is only more on the other side."""
    if difference.run is None:
        return (difference.a, difference.b)[side] is None or difference.topic == "outcome"
    return difference.run > runs
