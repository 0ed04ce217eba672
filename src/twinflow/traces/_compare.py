"""Whether two traces tell the same story, as far as both can tell it."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping

from attrs import frozen

from twinflow.traces._extract import extract_facts
from twinflow.traces._facts import DROPS, Facts, Session
from twinflow.traces._matching import FIELDS, Bag, can_agree, match
from twinflow.traces._memory import collector_paused
from twinflow.traces._span import Span
from twinflow.traces._statements import TOPICS, Statement, Teller, Topic, numbered_runs, sentence
from twinflow.traces._type_names import is_scalar
from twinflow.traces._verdict import Cause, Comparison, Difference

_LAST = float("inf")
_SPANS: Mapping[Topic, str] = {"handled": "executor", "sent": "send", "routed": "edge", "joined": "edge"}
_ASIDES = {
    "wrapper": "A .NET port sends the response's wrapper ahead of the answer.",
    "turn": "A .NET agent waits for a TurnToken, and passes it on.",
    "unrouted": "No edge carried it. .NET sends a handler's return value even from a final executor.",
}
_HIDDEN = "A real .NET trace shows no failures, so that run may have failed here too. Check its events or logs."
_BLANK = "The .NET run is empty: it ignored an input of the wrong type, or its inner spans were all off."
_FAILING_STEP = "In a failing superstep .NET routes what was sent and lets siblings finish, and Python does neither."
_JOIN_TYPES = "A Python fan-in checks types on arrival, and a .NET one only on release, so they fill differently."
_TEST_ORDER = ".NET tests an edge's condition before the type, and Python after."


def diff(
    a: Iterable[Span],
    b: Iterable[Span],
    *,
    names: tuple[str, str] = ("A", "B"),
    rename: Mapping[str, str] | None = None,
) -> Comparison:
    """Compare what two sets of spans say happened. `rename` maps executor ids in `a` to those in `b`."""
    return compare_facts(extract_facts(a), extract_facts(b), names=names, rename=rename)


def compare_facts(
    a: Facts, b: Facts, *, names: tuple[str, str] = ("A", "B"), rename: Mapping[str, str] | None = None
) -> Comparison:
    """Compare two sets of facts, as far as both express them. `rename` maps executor ids in `a` to those in `b`."""
    with collector_paused():
        operations: list[set[str]] = [{reading.operation for reading in facts.readings} for facts in (a, b)]
        pooled = not all("run" in seen for seen in operations)
        stories = [_stories(a, Teller(rename or {}), pooled), _stories(b, Teller({}), pooled)]
        absent = _absent_topics(stories, operations, pooled)
        differences = [*_builds(a, b), *_blank_runs(a, b)]
        for number, ours, theirs in _pair_stories(*stories):
            session = number if max(map(len, stories)) > 1 else None
            if ours and theirs:
                differences.extend(_Pair(ours, theirs, session, absent).differences())
            else:
                extras = ("there is a further session" if story else None for story in (ours, theirs))
                differences.append(Difference("behaviour", "sessions", next(extras), next(extras), session=session))
        compared = min(
            sum(count for story in side for s, count in story.statements.items() if s.topic not in absent)
            for side in stories
        )
        return Comparison(names, tuple(differences), tuple(_notes(a, b, names, operations)), compared)


@frozen
class _Story:
    statements: Bag
    engines: frozenset[str]
    failing_steps: frozenset[tuple[int | None, int | None]]


def _stories(facts: Facts, teller: Teller, pooled: bool) -> list[_Story]:
    """One for each session. Without run spans nothing sets sessions apart for sure, so all are one."""
    stories = []
    for sessions in [facts.sessions] if pooled else [[session] for session in facts.sessions]:
        statements = [statement for session in sessions for statement in teller.tell(session)]
        failing = {step for session in sessions for step in _failing_steps(session)}
        if pooled:
            statements = [statement._replace(run=None, step=None) for statement in statements]
        stories.append(_Story(Counter(statements), frozenset(s.engine for s in sessions), frozenset(failing)))
    return stories


def _failing_steps(session: Session) -> Iterator[tuple[int | None, int | None]]:
    for number, run in numbered_runs(session):
        if run.failure:
            last = max((handling.step or 0 for handling in run.handlings), default=0)
            # Python meets a predicate's exception one superstep after the send, and .NET inside it.
            spread = (-1, 0, 1) if run.failure.place == "edge" else (0,)
            yield from ((number, last + offset) for offset in spread)


def _absent_topics(stories: list[list[_Story]], operations: list[set[str]], pooled: bool) -> frozenset[Topic]:
    """What one side cannot express, because those spans were switched off."""
    absent: set[Topic] = {"outcome", "stalled"} if pooled else set()
    for side, seen in zip(stories, operations, strict=True):
        statements = [statement for story in side for statement in story.statements]
        messages_flowed = any(s.topic in ("routed", "joined") or s.what == "message" for s in statements)
        if "handle" not in seen and seen & {"send", "route"}:
            absent.add("handled")
        if "send" not in seen and messages_flowed:
            absent.add("sent")
        if "route" not in seen and seen & {"send", "handle"}:
            absent.update(("routed", "joined", "stalled"))
        if not seen & {"handle", "send", "route"} and not any(s.topic == "failed" for s in statements):
            absent.update(("handled", "sent", "routed", "joined", "stalled"))
        if pooled and "handle" not in seen:
            absent.add("failed")
    return frozenset(absent)


def _pair_stories(ours: list[_Story], theirs: list[_Story]) -> Iterator[tuple[int, _Story | None, _Story | None]]:
    """Sessions overlap and finish in any order, so pair those that took the same path before going by order."""

    def path(story: _Story) -> frozenset[tuple[tuple[str | None, str | None], int]]:
        ran: Counter[tuple[str | None, str | None]] = Counter()
        for statement, count in story.statements.items():
            if statement.topic == "handled":
                ran[statement.executor, statement.other] += count
        return frozenset(ran.items())

    partners: dict[int, int] = {}
    for key in (lambda story: frozenset(story.statements.items()), path):
        free = defaultdict[object, deque[int]](deque)
        for place in sorted(set(range(len(theirs))) - set(partners.values())):
            free[key(theirs[place])].append(place)
        for place, story in enumerate(ours):
            if place not in partners and (candidates := free.get(key(story))):
                partners[place] = candidates.popleft()
    rest = deque(sorted(set(range(len(theirs))) - set(partners.values())))
    for place, story in enumerate(ours):
        partner = partners[place] if place in partners else rest.popleft() if rest else None
        yield place + 1, story, None if partner is None else theirs[partner]
    yield from ((place + 1, None, theirs[place]) for place in rest)


@frozen
class _Pair:
    ours: _Story
    theirs: _Story
    session: int | None
    absent: frozenset[Topic]

    def differences(self) -> list[Difference]:
        if self.ours.statements == self.theirs.statements:
            return []
        left, right = self._bags(self.ours, self.theirs)
        found: list[tuple[Statement | None, Statement | None, int]] = []
        # A turn token goes the same way as the message before it, and must not be paired in that one's place.
        ours, theirs = (Counter({s: n for s, n in bag.items() if s.aside == "turn"}) for bag in (left, right))
        if not (ours and theirs):
            left, right = left - ours, right - theirs
            found.extend((statement, None, count) for statement, count in ours.items())
            found.extend((None, statement, count) for statement, count in theirs.items())
        _, left, right = match(left, right, FIELDS)
        # What is left is paired on fewer and fewer fields, so that a difference shows both sides.
        for ignored in (("type",), ("type", "what", "reached"), ("type", "step"), ("type", "other")):
            if not left or not right:
                break
            pairs, left, right = match(left, right, tuple(name for name in FIELDS if name not in ignored))
            found.extend((*pair, count) for pair, count in pairs.items())
        found.extend((statement, None, count) for statement, count in left.items())
        found.extend((None, statement, count) for statement, count in right.items())
        return [self._difference(*entry) for entry in sorted(found, key=_position)]

    def _bags(self, *stories: _Story) -> list[Bag]:
        kept = [[(s, n) for s, n in story.statements.items() if s.topic not in self.absent] for story in stories]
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
        return Difference(cause, first.topic, words[0], words[1], reason, count, self.session, first.run, first.step)

    def _cause(self, one: Statement | None, other: Statement | None, first: Statement) -> tuple[Cause, str]:
        if one and other and all(can_agree(getattr(one, f), getattr(other, f)) for f in FIELDS if f != "type"):
            if is_scalar(one.type or "") and is_scalar(other.type or ""):
                return "behaviour", ""
            return "spelling", "The types have different names."
        engines = self.ours.engines | self.theirs.engines
        silent = self.ours if one is None else self.theirs if other is None else None
        if first.topic == "failed" and silent and "dotnet" in silent.engines:
            return "hidden", _HIDDEN
        if engines in ({"dotnet"}, {"python"}):
            return "behaviour", ""
        if one and other and first.topic == "routed" and _only_drop_reasons_differ(one, other):
            return "runtime", _TEST_ORDER
        if first.topic in _SPANS and self._is_in_failing_step(first):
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
        steps = stories[0].failing_steps | stories[1].failing_steps
        return (statement.run, statement.step) in steps or (statement.step is None and bool(steps))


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


def _notes(a: Facts, b: Facts, names: tuple[str, str], operations: list[set[str]]) -> Iterator[str]:
    kinds = {"run": "run", "handle": "executor", "send": "send", "route": "edge"}
    lists = []
    for facts, name, seen, others in zip((a, b), names, operations, reversed(operations), strict=True):
        lacking = [
            kind
            for operation, kind in kinds.items()
            if operation not in seen and (operation in others or operation == "handle")
        ]
        if lacking:
            yield f"{name} has no {' or '.join(lacking)} spans, which limits what can be compared."
        if any(session.hides_failures for session in facts.sessions):
            yield f"{name} is a real .NET trace, in which a failed run looks like a completed one."
        runs = [run for session in facts.sessions for run in session.all_runs()]
        lists.append(any(len(handling.inputs) > 1 for run in runs for handling in run.handlings))
    if lists[0] != lists[1] and all("handle" in seen for seen in operations):
        yield f"A fan-in hands over one list in {names[lists[1]]}, which is compared message by message."
