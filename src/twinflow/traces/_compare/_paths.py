"""Compares what two sessions did: who ran, on whose messages, what the edges decided and how it ended."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set

from twinflow.traces._compare._matching import FIELDS, Bag, can_agree, match
from twinflow.traces._compare._statements import TOPICS, Statement, Topic, sentence
from twinflow.traces._compare._stories import Story
from twinflow.traces._compare._verdict import Cause, Difference
from twinflow.traces._facts._model import DROPS
from twinflow.traces._facts._type_names import is_common, is_scalar

_LAST = float("inf")
_SPANS: Mapping[Topic, str] = {"handled": "executor", "sent": "send", "routed": "edge", "joined": "edge"}
_ASIDES = {
    "wrapper": "A .NET port sends the response's wrapper ahead of the answer.",
    "turn": "A .NET agent waits for a TurnToken, and passes it on.",
    "forwarded": "A .NET agent passes on what it was given, ahead of its reply.",
    "ignored": "A .NET port takes any message, and ignores what is not its request.",
    "unrouted": "No edge carried it. .NET sends a handler's return value even from a final executor.",
}
_HIDDEN = "A real .NET trace shows no failures, so that run may have failed here too. Check its events or logs."
_FAILING_STEP = "In a failing superstep .NET routes what was sent and lets siblings finish, and Python does neither."
OVERTAKEN = "In the other, a sibling failed before it got that far."
_JOIN_TYPES = "A Python fan-in checks types on arrival, and a .NET one only on release, so they fill differently."
_OTHER_TYPE = "That is no new name for the class, since one of the two has classes of both names."
_TEST_ORDER = ".NET tests an edge's condition before the type, and Python after."


class Paths:
    """`absent` topics are left out. When `untimed`, so is the run and the superstep in which each thing happened.

    `types` has the names of each side's classes, such as those of the messages in all sessions of its trace.
    """

    def __init__(
        self, ours: Story, theirs: Story, absent: frozenset[Topic], types: tuple[Set[str], Set[str]], *, untimed: bool
    ) -> None:
        self.ours, self.theirs, self._absent, self._types = ours, theirs, absent, types
        self._lacking: dict[tuple[int, Cause], list[Statement]] = defaultdict(list)
        self._untimed = untimed or ours.depends_on_timing or theirs.depends_on_timing
        self.compared = min(
            sum(n for s, n in story.statements.items() if s.topic not in absent) if absent else story.statements.total()
            for story in (ours, theirs)
        )

    def differences(self) -> list[Difference]:
        if self.ours.statements.items() == self.theirs.statements.items():
            return []
        left, right = self._bags(self.ours, self.theirs)
        found: list[tuple[Statement | None, Statement | None, int]] = []
        # What only a .NET agent sends goes the same way as its reply, and must not be paired in that one's place.
        ours, theirs = (
            Counter({s: n for s, n in bag.items() if s.aside in ("turn", "forwarded")}) for bag in (left, right)
        )
        if not (ours and theirs and self.ours.forwards_as(self.theirs)):
            left, right = left - ours, right - theirs
            found.extend((statement, None, count) for statement, count in ours.items())
            found.extend((None, statement, count) for statement, count in theirs.items())
        _, left, right = match(left, right, FIELDS)
        for side, bag in enumerate((left, right)):  # Nor must a port's wrapper be, in the place of its answer.
            for statement in [s for s in bag if s.aside == "wrapper"]:
                count = bag.pop(statement)
                found.append((None, statement, count) if side else (statement, None, count))
        # What is left is paired on fewer and fewer fields, so that a difference shows both sides.
        for ignored in (("type",), ("type", "what", "reached"), ("type", "step"), ("type", "other")):
            if not left or not right:
                break
            pairs, left, right = match(left, right, tuple(name for name in FIELDS if name not in ignored))
            found.extend((*pair, count) for pair, count in pairs.items())
        found.extend((statement, None, count) for statement, count in left.items())
        found.extend((None, statement, count) for statement, count in right.items())
        return [self._difference(*entry) for entry in sorted(found, key=_position)]

    def lacking(self, side: int, runs: int | None) -> list[list[Statement]]:
        """After `differences`, what only the other side shows in so many runs: all that counts, or else each aside."""
        counting = [s for s in self._lacking[side, "behaviour"] if runs is None or (s.run or 0) <= runs]
        return [counting] if counting else [[statement] for statement in self._lacking[side, "runtime"]]

    def _bags(self, *stories: Story) -> list[Bag]:
        kept = [[(s, n) for s, n in story.statements.items() if s.topic not in self._absent] for story in stories]
        if self._untimed:
            kept = list(map(_out_of_time, kept))
        untimed = {s.run for side in kept for s, _ in side if s.step is None and s.topic == "handled"}
        bags: list[Bag] = [Counter(), Counter()]
        for bag, side in zip(bags, kept, strict=True):
            for statement, count in side:
                bag[statement._replace(step=None) if statement.run in untimed else statement] += count
        return bags

    def _difference(self, one: Statement | None, other: Statement | None, count: int) -> Difference:
        first = min(filter(None, (one, other)), key=lambda statement: statement.step or 0)
        moved = one and other and not can_agree(one.step, other.step)
        words = [s and sentence(s) + (f" in step {s.step}" if moved else "") for s in (one, other)]
        cause, reason = self._cause(one, other, first)
        if first.topic in _SPANS and not (one and other):
            self._lacking[int(other is None), cause] += [first] * count
        step = first.step
        if first.topic == "failed":
            steps = sorted(n or 0 for run, n in (self.ours if one else self.theirs).failing_steps if run == first.run)
            step = steps[len(steps) // 2] or None if steps else None
        return Difference(cause, first.topic, words[0], words[1], reason, count, run=first.run, step=step)

    def _cause(self, one: Statement | None, other: Statement | None, first: Statement) -> tuple[Cause, str]:
        if one and other and all(can_agree(getattr(one, f), getattr(other, f)) for f in FIELDS if f != "type"):
            if is_scalar(one.type or "") and is_scalar(other.type or ""):
                return "behaviour", ""
            if one.topic == "failed" and one.what == "executor" and not _may_be_one_error(one.type, other.type):
                return "behaviour", ""
            names = zip((other.type or "", one.type or ""), self._types, strict=True)
            if one.topic == "sent" and any(name in known and not is_common(name) for name, known in names):
                return "behaviour", _OTHER_TYPE
            return "spelling", "The types have different names."
        engines = self.ours.engines | self.theirs.engines
        silent = self.ours if one is None else self.theirs if other is None else None
        if first.topic == "failed" and silent and "dotnet" in silent.engines:
            return "hidden", _HIDDEN
        is_beside_failure = first.topic in _SPANS and self._is_in_failing_step(first)
        if is_beside_failure and silent and silent.was_overtaken(first.executor or ""):
            return "runtime", OVERTAKEN
        if engines in ({"dotnet"}, {"python"}):
            return "behaviour", ""
        if one and other and first.topic == "routed" and _only_drop_reasons_differ(one, other):
            return "runtime", _TEST_ORDER
        if is_beside_failure:
            return "runtime", _FAILING_STEP
        if silent and first.aside:
            return "runtime", _ASIDES[first.aside]
        if first.detail == "fan_in" and first.what == "type_mismatch":
            return "behaviour", _JOIN_TYPES
        return "behaviour", ""

    def _is_in_failing_step(self, statement: Statement) -> bool:
        stories = self.ours, self.theirs
        if not all(story.failing_steps or "dotnet" in story.engines for story in stories):
            return False
        places = {story.failure.place for story in stories if story.failure and not story.lacks_handlings}
        if places == {"run", "executor"}:  # One lacks the call that failed, and so may lack whole supersteps.
            return False
        steps = stories[0].failing_steps | stories[1].failing_steps
        return (statement.run, statement.step) in steps or (statement.step is None and bool(steps))


def _out_of_time(statements: list[tuple[Statement, int]]) -> list[tuple[Statement, int]]:
    """With no runs told apart, only the last one's ending is left."""
    last = max((s.run or 0 for s, _ in statements), default=0)
    kept = [(s, n) for s, n in statements if s.run == last or s.topic not in ("outcome", "stalled")]
    return [(s._replace(run=None, step=None), n) for s, n in kept]


def _may_be_one_error(*names: str | None) -> bool:
    """A C# exception may become any of Python's, but that of a handler that is yet to be written."""
    return any(str(name).endswith("Exception") for name in names) and "NotImplementedError" not in names


def _only_drop_reasons_differ(one: Statement, other: Statement) -> bool:
    verdicts = [s.what if isinstance(s.what, frozenset) else {s.what} for s in (one, other)]
    same_edge = can_agree(one.other, other.other) and can_agree(one.step, other.step)
    return same_edge and all(v <= DROPS for v in verdicts) and any("type_mismatch" in v for v in verdicts)


def _position(entry: tuple[Statement | None, Statement | None, int]) -> tuple[float, float, int, str]:
    return min(
        (s.run or 0, s.step or (0 if s.topic in _SPANS else _LAST), TOPICS.index(s.topic), sentence(s))
        for s in entry[:2]
        if s
    )
