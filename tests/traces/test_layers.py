"""The layout of the page's graphs, on any graph."""

from itertools import combinations, pairwise
from random import Random

import pytest

from twinflow.traces._view._layers import lay_out
from twinflow.traces._view._layout import Shape, drawing

BOX = (136, 44)


def edges_of(box):
    x, y, width, height = box
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def around(*points):
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def overlap(a, b, rounding=0.2):
    return all(a[axis] + rounding < b[axis + 2] and b[axis] + rounding < a[axis + 2] for axis in (0, 1))


def touches(point, box):
    return overlap(around(point), box, -0.2) and not overlap(around(point), box)


@pytest.mark.parametrize("seed", range(40))
def test_lines_join_their_boxes_and_nothing_lies_on_a_box(seed):
    chance = Random(seed)
    count = chance.randint(1, 14)
    sizes = [(chance.choice([136, 236, 900]), chance.choice([44, 76, 300])) for _ in range(count)]
    lines = sorted({(chance.randrange(count), chance.randrange(count)) for _ in range(chance.randint(0, 3 * count))})
    layout = lay_out(sizes, lines)
    boxes = list(map(edges_of, layout.boxes))
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    for (source, target), points in zip(lines, layout.lines, strict=True):
        assert touches(points[0], boxes[source])
        assert touches(points[-1], boxes[target])
        assert not any(overlap(around(*stretch), box) for stretch in pairwise(points) for box in boxes)
    corners = [corner for box in boxes for corner in (box[:2], box[2:])]
    whole = around(*corners, *(point for line in layout.lines for point in line))
    assert whole == pytest.approx((0, 0, *layout.size), abs=0.2)


def test_a_loop_keeps_the_start_on_top_and_a_long_chain_is_straight():
    start, second, third = (y for _, y, *_ in lay_out([BOX] * 3, [(2, 0), (1, 2), (0, 1)]).boxes)
    assert start < second < third
    chain = lay_out([BOX] * 1500, list(pairwise(range(1500))))
    assert {x for line in chain.lines for x, _ in line} == {68}


def test_lines_that_need_not_cross_do_not():
    layout = lay_out([BOX] * 6, [(0, 1), (0, 2), (0, 3), (1, 4), (2, 5), (3, 4)])
    ends = [line[-1][0] for line in sorted(layout.lines[3:])]
    assert ends == sorted(ends)


def test_a_graph_with_too_many_long_lines_is_one_box():
    pairs = (*pairwise(range(400)), *((step, 399 - step) for step in range(199)))
    found = drawing(Shape(tuple(map(str, range(400))), pairs))
    assert (len(found["boxes"]), found["undrawn"]) == (1, len(pairs))
