"""Places boxes in layers from top to bottom, and leads lines between them, by Sugiyama's method.

A line has its own place in each layer that it passes, and moves sideways only between layers. So it crosses no box.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import fmean
from typing import NamedTuple

from attrs import define, field

Pair = tuple[int, int]
Point = tuple[float, float]

MOST_PASSINGS = 20_000
"""Of a line through a layer. Long lines in a deep graph make their number grow with the square of its size."""
_SWEEPS = 6

# In pixels.
_BOX_GAP, _LINE_GAP, _CORNER, _TIP, _LOOP = 22, 22, 22, 9, 40
_LEAST_LAYER_GAP, _MOST_LAYER_GAP = 44, 140


class Layout(NamedTuple):
    """A box is its centre and size. A line runs from its source's border to its target's, and is upright at each of
    its points, but for one from a box to itself, whose four points are those of a Bézier curve."""

    size: Point
    boxes: list[tuple[float, float, int, int]]
    lines: list[list[Point]]


@define(eq=False)
class _Place:
    """A box or, with no size, a line that passes through a layer."""

    layer: int
    width: int = 0
    height: int = 0
    margin: float = _LINE_GAP / 2
    x: float = 0
    above: list["_Link"] = field(factory=list)
    below: list["_Link"] = field(factory=list)

    def neighbours(self, downwards: bool) -> list["_Place"]:
        """Those that a sweep in that direction has just placed."""
        return [link.upper for link in self.above] if downwards else [link.lower for link in self.below]


@define(eq=False)
class _Link:
    """The part of a line between two layers."""

    upper: _Place
    lower: _Place
    upper_x: float = 0
    lower_x: float = 0


def lay_out(sizes: Sequence[Pair], lines: Sequence[Pair]) -> Layout | None:
    """Lines are pairs of places in `sizes`, and the first box is the start. None past `MOST_PASSINGS`."""
    depths = _depths(len(sizes), lines)
    if sum(max(0, abs(depths[source] - depths[target]) - 1) for source, target in lines) > MOST_PASSINGS:
        return None
    boxes = [_Place(depth, *size, _BOX_GAP / 2) for depth, size in zip(depths, sizes, strict=True)]
    chains = [_chain(boxes[source], boxes[target]) for source, target in lines]
    layers = _untangled(_layers(boxes))
    _align(layers)
    bands = _bands(layers)

    def middle(place: _Place) -> float:
        return fmean(bands[place.layer])

    def points(source: _Place, target: _Place, chain: list[_Link]) -> list[Point]:
        if source is target:
            x, y = source.x + source.width / 2, middle(source)
            return [(x, y - 9), (x + _LOOP, y - 22), (x + _LOOP, y + 22), (x, y + 9)]
        first, last = chain[0], chain[-1]
        found = [(first.upper_x, middle(first.upper) + first.upper.height / 2)]
        for link in chain:
            found.append((link.upper_x, bands[link.upper.layer][1] + _TIP))
            found.append((link.lower_x, bands[link.lower.layer][0] - _TIP))
        found.append((last.lower_x, middle(last.lower) - last.lower.height / 2))
        return found if source is first.upper else found[::-1]

    paths = [points(boxes[source], boxes[target], chain) for (source, target), chain in zip(lines, chains, strict=True)]
    xs = [x for path in paths for x, _ in path] + [box.x + side * box.width / 2 for box in boxes for side in (-1, 1)]
    left = min(xs, default=0)
    return Layout(
        (round(max(xs, default=0) - left, 1), bands[-1][1] if bands else 0),
        [(round(box.x - left, 1), middle(box), box.width, box.height) for box in boxes],
        [[(round(x - left, 1), y) for x, y in path] for path in paths],
    )


def _depths(count: int, lines: Sequence[Pair]) -> list[int]:
    """Each box lies below all that lead to it, but for the lines that close a loop."""
    targets: list[list[int]] = [[] for _ in range(count)]
    for source, target in lines:
        targets[source].append(target)
    unvisited, left = dict(enumerate(map(iter, targets))), []
    for root in range(count):
        path = [(root, unvisited.pop(root))] if root in unvisited else []
        while path:
            if (onward := next((box for box in path[-1][1] if box in unvisited), None)) is None:
                left.append(path.pop()[0])
            else:
                path.append((onward, unvisited.pop(onward)))
    # A depth-first search leaves a line's target before its source, unless the line closes a loop.
    turns, depths = {box: turn for turn, box in enumerate(left)}, [0] * count
    for upper, lower in sorted(
        (sorted(line, key=lambda box: -turns[box]) for line in lines), key=lambda line: -turns[line[0]]
    ):
        depths[lower] = max(depths[lower], depths[upper] + (upper != lower))
    return depths


def _chain(source: _Place, target: _Place) -> list[_Link]:
    """A line's links, from the top."""
    if source is target:
        source.margin += _LOOP
        return []
    top, bottom = sorted((source, target), key=lambda box: box.layer)
    places = [top, *map(_Place, range(top.layer + 1, bottom.layer)), bottom]
    links = [_Link(upper, lower) for upper, lower in pairwise(places)]
    for link in links:
        link.upper.below.append(link)
        link.lower.above.append(link)
    return links


def _layers(boxes: Sequence[_Place]) -> list[list[_Place]]:
    layers: list[dict[_Place, None]] = [{} for _ in range(max((box.layer + 1 for box in boxes), default=0))]
    for box in boxes:
        if not box.above:
            layers[box.layer][box] = None
    for upper, lower in pairwise(layers):
        lower.update({link.lower: None for place in upper for link in place.below})
    return [list(layer) for layer in layers]


def _untangled(layers: list[list[_Place]]) -> list[list[_Place]]:
    """Sorts each layer by where its neighbours are, down and up in turn, and keeps the order with fewest crossings."""
    for layer in layers:
        _number(layer)
    best, fewest = [list(layer) for layer in layers], _crossings(layers)
    for downwards in (False, True) * _SWEEPS:
        if not fewest:
            break
        for layer in layers if downwards else reversed(layers):
            # One that has no neighbour on that side keeps its place.
            movable = [place for place in layer if place.neighbours(downwards)]
            moved = iter(sorted(movable, key=lambda place: _wanted_x(place, downwards)))
            layer[:] = [next(moved) if place.neighbours(downwards) else place for place in layer]
            _number(layer)
        if (crossings := _crossings(layers)) < fewest:
            best, fewest = [list(layer) for layer in layers], crossings
    return best


def _number(layer: Sequence[_Place]) -> None:
    for number, place in enumerate(layer):
        place.x = number


def _crossings(layers: Sequence[Sequence[_Place]]) -> int:
    count = 0
    for layer in layers:
        ends: list[float] = []
        for _, end in sorted((place.x, link.lower.x) for place in layer for link in place.below):
            ends.insert(at := bisect_right(ends, end), end)
            count += len(ends) - 1 - at
    return count


def _wanted_x(place: _Place, downwards: bool) -> float:
    return fmean([other.x for other in place.neighbours(downwards) or [place]])


def _align(layers: Sequence[Sequence[_Place]]) -> None:
    """Moves each place as near to its neighbours as its layer allows, and then each line's ends along their boxes."""
    for downwards in (True, False, True, False, True):
        for layer in layers if downwards else reversed(layers):
            gaps = [a.width / 2 + a.margin + b.margin + b.width / 2 for a, b in pairwise(layer)]
            wanted = [_wanted_x(place, downwards) for place in layer]
            for place, x in zip(layer, _spread(wanted, gaps, [_pull(p, downwards) for p in layer]), strict=True):
                place.x = x
    for place in (place for layer in layers for place in layer):
        place.above.sort(key=lambda link: link.upper_x)
        for link, x in zip(place.above, _ends(place, [link.upper_x for link in place.above]), strict=True):
            link.lower_x = x
        place.below.sort(key=lambda link: link.lower.x)
        for link, x in zip(place.below, _ends(place, [link.lower.x for link in place.below]), strict=True):
            link.upper_x = x


def _pull(place: _Place, downwards: bool) -> float:
    """A long line keeps its course before a box does, and a box with no neighbour gives way to all."""
    neighbours = place.neighbours(downwards)
    if not neighbours:
        return 0.01
    return 1 if place.width else 0.1 if neighbours[0].width else 20


def _ends(place: _Place, wanted: Sequence[float]) -> list[float]:
    """Where lines meet one side of a place."""
    reach, count = max(0, place.width / 2 - _CORNER), len(wanted)
    gap, low, high = min(_LINE_GAP, 2 * reach / max(1, count - 1)), place.x - reach, place.x + reach
    spread = _spread([min(max(x, low), high) for x in wanted], [gap] * (count - 1), [1] * count) if wanted else []
    return [min(max(x, low + n * gap), high - (count - 1 - n) * gap) for n, x in enumerate(spread)]


def _spread(wanted: Sequence[float], gaps: Sequence[float], pulls: Sequence[float]) -> list[float]:
    """The positions nearest to those wanted that keep their order and gaps: those that would collide move as one."""
    offsets = list(accumulate(gaps, initial=0.0))
    blocks: list[tuple[float, float, int]] = []
    for x, offset, pull in zip(wanted, offsets, pulls, strict=True):
        start, count = x - offset, 1
        while blocks and blocks[-1][0] > start:
            other_start, other_pull, other_count = blocks.pop()
            start = (start * pull + other_start * other_pull) / (pull + other_pull)
            pull, count = pull + other_pull, count + other_count
        blocks.append((start, pull, count))
    starts = (start for start, _, count in blocks for _ in range(count))
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]


def _bands(layers: Sequence[Sequence[_Place]]) -> list[Pair]:
    """Each layer's top and bottom. Lines that move far sideways get more room, or they would lie on each other."""
    bands, top = [], 0
    for layer in layers:
        bands.append((top, bottom := top + max(place.height for place in layer)))
        farthest = max((abs(link.upper_x - link.lower_x) for place in layer for link in place.below), default=0)
        top = bottom + min(_LEAST_LAYER_GAP + round(farthest / 7), _MOST_LAYER_GAP)
    return bands
