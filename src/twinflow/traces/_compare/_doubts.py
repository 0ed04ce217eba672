"""Differences that a loss would explain as well, though no span is left to show one.

Nothing points at a span that is the last of its branch, at those that began after an export's window had closed,
nor at a run in a trace of its own that was sampled out.
"""

from collections.abc import Sequence

from twinflow.traces._compare._statements import Statement, numbered_runs, sentence
from twinflow.traces._compare._stories import Story
from twinflow.traces._compare._verdict import Difference
from twinflow.traces._facts._model import Facts, Run
from twinflow.traces._facts._outcomes import error_of
from twinflow.traces._facts._type_names import bare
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


def ends_early(
    story: Story, trace: Facts, side: int, lacking: Sequence[Statement], found: Sequence[Difference]
) -> bool:
    """Whether an export that stops at this trace's last span would explain all that was `found`."""
    session = story.sessions[-1]
    last = session.runs[-1]
    if not any(map(trace.may_be_cut_in, [last.span] if last.span else last.step_spans)):
        return False
    handlings = [handling for run in last.with_nested() for handling in run.handlings]
    busy = {story.name(handling.executor) for handling in handlings if trace.may_be_cut_in(handling.span)}
    is_undelivered = any(s.topic != "handled" and (s.executor in busy or not s.step) for s in lacking)
    is_call = lacking and lacking[0].what == "message" and not is_undelivered
    if is_call and _would_show([run for own in story.sessions for run in own.all_runs()], lacking[0]):
        return False
    places = map(story.when, handlings or [h for own in session.runs for h in own.handlings])
    run, step = max(((run or 0, step or 0) for run, step in places), default=(0, 0))
    yet_to_run = {s.executor for s in lacking if s.topic == "handled" and s.step == step}

    def is_later(statement: Statement) -> bool:
        if statement.step is None or statement.run != run:
            return statement.run is None or statement.run >= run
        if statement.topic == "sent" and statement.step == step and statement.executor not in busy:
            return statement.executor in yet_to_run
        return statement.step >= step - (statement.topic in ("routed", "joined"))  # Python routes a superstep later.

    def follows(difference: Difference) -> bool:
        own = (difference.a, difference.b)[side]
        if difference.topic in ("failed", "stalled", "outcome"):  # Each is worked out from the spans that are left.
            return difference.run is None or difference.run >= run
        if difference.topic == "output" and own:  # In the Python API, a message whose send is lost looks like one.
            return own.startswith(tuple(map(quoted, busy)))
        if difference.topic == "output" and difference.step:
            return (difference.run or 0, difference.step) >= (run, step)
        return own is None

    return bool(lacking or not handlings) and all(map(is_later, lacking)) and all(map(follows, found))


def begins_inside(story: Story, other: Story) -> bool:
    """Whether it is only a sub-workflow of the other, which is what an export that starts late leaves of a session."""
    run, outermost = story.sessions[0].runs[0], other.sessions[0].runs[0]
    if not (outermost.nested and run.handlings) or (run.span and not run.span.parent_id):
        return False
    start = story.name(run.handlings[0].executor)
    runs = (nested for nested in outermost.with_nested() if start in (other.name(h.executor) for h in nested.handlings))
    return next(runs, outermost) is not outermost


def rival_failures(ours: Story, theirs: Story) -> tuple[str, str, bool] | None:
    """Two siblings of which either may end the run, and whether each is seen to fail alike in both."""
    one, other = ours.failure, theirs.failure
    if not (one and other and one.executor and other.executor and one.place == other.place == "executor"):
        return None
    names = ours.name(one.executor), theirs.name(other.executor)
    if names[0] == names[1] or ours.failing_steps != theirs.failing_steps:
        return None
    is_seen = True
    for story, name, failure in ((theirs, names[0], one), (ours, names[1], other)):
        errors = [error_of(call.span)[0] for call in story.calls_beside_failure(name) if call.failed]
        if not (errors or story.was_overtaken(name)):
            return None
        is_seen &= bare(failure.error_type or "") in (bare(error or "") for error in errors)
    return *names, is_seen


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
