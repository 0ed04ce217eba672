"""Pairs two bags of statements, some of whose fields are unknown or have several possible values."""

from collections import Counter, defaultdict, deque
from typing import Any

from twinflow.traces._compare._statements import Statement

Bag = Counter[Statement]
FIELDS = tuple(name for name in Statement._fields if name != "aside")


def match(left: Bag, right: Bag, fields: tuple[str, ...]) -> tuple[Counter[tuple[Statement, Statement]], Bag, Bag]:
    """As many pairs as possible that can agree on `fields`, and what is left over on each side."""
    pairs: Counter[tuple[Statement, Statement]] = Counter()
    left, right = left.copy(), right.copy()
    groups = [(list(left), list(right), [Statement._fields.index(name) for name in fields])]
    while groups:
        ours, theirs, open_fields = groups.pop()
        if not ours or not theirs:
            continue
        # A field that one side never knows cannot tell statements apart, so it is dropped.
        # Those that are certain throughout split the work into small groups.
        open_fields = [i for i in open_fields if all(any(s[i] is not None for s in side) for side in (ours, theirs))]
        certain = [i for i in open_fields if all(_is_certain(s[i]) for side in (ours, theirs) for s in side)]
        if not certain:
            _pair(ours, theirs, open_fields, left, right, pairs)
            continue
        split: dict[tuple[Any, ...], tuple[list[Statement], list[Statement]]] = defaultdict(lambda: ([], []))
        for place, side in enumerate((ours, theirs)):
            for statement in side:
                split[tuple(statement[i] for i in certain)][place].append(statement)
        groups.extend((*group, [i for i in open_fields if i not in certain]) for group in split.values())
    return +pairs, +left, +right


def _is_certain(value: Any) -> bool:
    return value is not None and not isinstance(value, frozenset)


def can_agree(one: Any, other: Any) -> bool:
    if one is None or other is None:
        return True
    options = [value if isinstance(value, frozenset) else {value} for value in (one, other)]
    return not options[0].isdisjoint(options[1])


def _pair(
    ours: list[Statement],
    theirs: list[Statement],
    fields: list[int],
    left: Bag,
    right: Bag,
    pairs: Counter[tuple[Statement, Statement]],
) -> None:
    """A maximum matching, by augmenting paths over the distinct statements."""
    partners: dict[Statement, set[Statement]] = defaultdict(set)

    def move(one: Statement, other: Statement, count: int) -> None:
        pairs[one, other] += count
        partners[other].add(one)

    waiting = deque(theirs)
    for one in ours:  # Equal statements first, and with nothing to compare any will do: most groups end here.
        while left[one] and (other := one if fields else next(iter(waiting), None)) and right[other]:
            count = min(left[one], right[other])
            move(one, other, count)
            left[one] -= count
            right[other] -= count
            if not fields and not right[other]:
                waiting.popleft()
    for start in ours if fields else ():
        while left[start] and (path := _path(start, theirs, fields, right, pairs, partners)):
            forward, backward = path[::2], path[1::2]
            count = min(left[start], right[path[0][1]], *(pairs[pair] for pair in backward))
            for pair in forward:
                move(*pair, count)
            for pair in backward:
                pairs[pair] -= count
            left[start] -= count
            right[path[0][1]] -= count


def _path(
    start: Statement,
    theirs: list[Statement],
    fields: list[int],
    right: Bag,
    pairs: Counter[tuple[Statement, Statement]],
    partners: dict[Statement, set[Statement]],
) -> list[tuple[Statement, Statement]]:
    """From a free statement of theirs back to `start`: pairs to make and to undo, by turns."""
    came_by: dict[Statement, list[tuple[Statement, Statement]]] = {start: []}
    queue, seen = deque([start]), set()
    while queue:
        one = queue.popleft()
        for other in theirs:
            if other in seen or not all(can_agree(one[i], other[i]) for i in fields):
                continue
            seen.add(other)
            path = [(one, other), *came_by[one]]
            if right[other]:
                return path
            for partner in partners[other]:
                if pairs[partner, other] and partner not in came_by:
                    came_by[partner] = [(partner, other), *path]
                    queue.append(partner)
    return []
