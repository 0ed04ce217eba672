"""Says which session of one trace goes with which of the other, since sessions overlap and end in any order."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from itertools import islice, product

from twinflow.traces._compare._stories import Story
from twinflow.traces._values._chat import as_chat
from twinflow.traces._values._equality import Equality, two_way_fields

_Shapes = dict[Hashable, deque[Story]]

_MAX_TRIED = 50
"""How many sessions are tried for one, whose inputs differ at most in enums or in which the same executors ran."""


def pair_stories(
    ours: list[Story], theirs: list[Story], equality: Equality, agree: Callable[[Story, Story], bool]
) -> Iterator[tuple[int, Story | None, Story | None]]:
    """Each pair with its number: by input where both have one, then by path, and the rest in order.

    `agree` says whether two took the same path, as far as both can tell it.
    """
    pairs = _Pairs(ours, theirs)
    if any(story.inputs for story in ours) and any(story.inputs for story in theirs):
        _pair_by_input(pairs, equality)
    pairs.add(lambda story: story.shape)
    _pair_by_agreement(pairs, agree)
    pairs.add(_path)
    pairs.add(lambda story: 0)
    for number, story in enumerate(ours, 1):
        yield number, story, pairs.partners.get(story)
    yield from ((number, None, story) for number, story in enumerate(theirs, 1) if story in pairs.free)


class _Pairs:
    def __init__(self, ours: list[Story], theirs: list[Story]) -> None:
        self.waiting, self.free = dict.fromkeys(ours), dict.fromkeys(theirs)
        self.partners: dict[Story, Story] = {}

    def add(self, key: Callable[[Story], Hashable], fits: Callable[[Story, Story], bool] | None = None) -> None:
        """Pair the stories that have the same key, unless that is None, and that fit."""
        if not (self.waiting and self.free):
            return
        groups = defaultdict[Hashable, tuple[list[Story], deque[Story]]](lambda: ([], deque()))
        for story in self.waiting:
            groups[key(story)][0].append(story)
        for story in self.free:
            groups[key(story)][1].append(story)
        groups.pop(None, None)
        # Those with one candidate go first, since they show which enum number has which name.
        for stories, candidates in sorted(groups.values(), key=lambda group: len(group[1])):
            for story in stories:
                fitting = (other for other in islice(candidates, _MAX_TRIED) if fits is None or fits(story, other))
                if partner := next(fitting, None):
                    candidates.remove(partner)
                    self.join(story, partner)

    def join(self, story: Story, partner: Story) -> None:
        self.partners[story] = partner
        del self.waiting[story], self.free[partner]


def _pair_by_agreement(pairs: _Pairs, agree: Callable[[Story, Story], bool]) -> None:
    """Two profiles tell one story in two shapes. Of sessions with one path, one of each shape is tried."""
    paths = defaultdict[Hashable, tuple[_Shapes, _Shapes]](lambda: (defaultdict(deque), defaultdict(deque)))
    for side, stories in enumerate((pairs.waiting, pairs.free)):
        for story in stories:
            paths[_path(story)][side][story.shape].append(story)
    for sides in paths.values():
        is_only = len(sides[0]) == len(sides[1]) == 1
        for ours, theirs in product(*(islice(shapes.values(), _MAX_TRIED) for shapes in sides)):
            if ours and theirs and (is_only or agree(ours[0], theirs[0])):
                while ours and theirs:
                    pairs.join(ours.popleft(), theirs.popleft())


def _pair_by_input(pairs: _Pairs, equality: Equality) -> None:
    given = {story: _given(story) for story in (*pairs.waiting, *pairs.free)}
    blind = two_way_fields(*([given[story] for story in side] for side in (pairs.waiting, pairs.free)))
    inputs = {story: equality.fingerprint(values[0], blind) for story, values in given.items() if story.inputs}

    def with_answers(story: Story) -> Hashable:
        return (inputs[story], equality.fingerprint(given[story][1], blind)) if story.inputs else None

    # Inputs prove an enum's names, but not those of sessions that only the enum tells apart.
    forms = defaultdict[Hashable, set[Hashable]](set)
    for story in inputs if blind else ():
        forms[inputs[story], story in pairs.free].add(equality.fingerprint(given[story]))

    def agree(parts: int) -> Callable[[Story, Story], bool]:
        def fits(one: Story, other: Story) -> bool:
            is_sure = len(forms[inputs[one], False]) == len(forms[inputs[other], True]) == 1
            found = equality.mismatch(given[one][:parts], given[other][:parts], given=is_sure)
            return found is None or found.flaw is not None

        return fits if blind else lambda one, other: True

    # Of several sessions on one input, those with the same answers, path and ending go together.
    pairs.add(lambda story: (with_answers(story), _path(story), not story.failure) if story.inputs else None, agree(2))
    pairs.add(with_answers, agree(2))
    pairs.add(inputs.get, agree(1))
    pairs.add(inputs.get)


def _given(story: Story) -> list[list[object]]:
    transcript = story.transcript
    inputs = [as_chat(e.value) if e.executor in transcript.agents else e.value for e in transcript.of("input")]
    return [inputs, [entry.value for entry in transcript.of("answer")]]


def _path(story: Story) -> Hashable:
    ran: Counter[tuple[str | None, str | None]] = Counter()
    for statement, count in story.statements.items():
        if statement.topic == "handled":
            ran[statement.executor, statement.other] += count
    return frozenset(ran.items())
