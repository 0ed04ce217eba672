"""A graph's drawing: the sizes of its boxes, what to fold, and what to leave out. `_layers` then places them."""

import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from functools import lru_cache
from math import ceil, sqrt
from typing import Any, NamedTuple

from twinflow.traces._view._layers import Pair, lay_out

Json = dict[str, Any]

FOLD_FROM = 9
"""This many executors with the same place in the graph become one box."""
_MOST_LINES_AT_A_BOX, _MOST_LINES = 80, 2_500
_REFINEMENTS = 12

# In pixels. The page measures each name in the reader's font, and wraps and scales it to fit its box.
_LETTER, _LINE, _PADDING, _LEAST_WIDTH, _BASE_HEIGHT = 8, 16, 20, 136, 28
_LETTERS_A_LINE, _MOST_NAME_LINES = 24, 8
_GAP, _HEADER, _FOLDED = 8, 34, (210, 62)


class Shape(NamedTuple):
    """A graph as far as its drawing depends on it. The start comes first, and pairs are places in `ids`."""

    ids: tuple[str, ...]
    pairs: tuple[Pair, ...]


@lru_cache(maxsize=256)
def drawing(shape: Shape) -> Json:
    """`boxes` lists the executors of each box. There is a layout with all of them folded, and one with all open."""
    boxes = _boxes(shape, _REFINEMENTS)
    if _hubs(_lines(shape, boxes)):
        boxes = _boxes(shape, 0)
    lines = _lines(shape, boxes)
    hubs = _hubs(lines)
    drawn = [line for line in lines if hubs.isdisjoint(line)]
    found = _drawing(shape, boxes, drawn, len(lines) - len(drawn)) if len(drawn) <= _MOST_LINES else None
    if found and None not in found["layouts"]:
        return found
    return _drawing(shape, [list(range(len(shape.ids)))], [], len(shape.pairs))


def _drawing(shape: Shape, boxes: list[list[int]], lines: list[Pair], undrawn: int) -> Json:
    cells = [_cell([shape.ids[member] for member in box]) for box in boxes]
    folded = [cell if len(box) == 1 else _FOLDED for box, cell in zip(boxes, cells, strict=True)]
    opened = [cell if len(box) == 1 else _grid(len(box), cell) for box, cell in zip(boxes, cells, strict=True)]
    layouts = [lay_out(sizes, lines) for sizes in ([folded] if folded == opened else [folded, opened])]
    return {
        **shape._asdict(),
        "boxes": boxes,
        "cells": cells,
        "grid": {"gap": _GAP, "header": _HEADER},
        "lines": lines,
        "undrawn": undrawn,
        "layouts": [layout and layout._asdict() for layout in layouts],
    }


def _boxes(shape: Shape, refinements: int) -> list[list[int]]:
    """Executors are alike if they are equally far from the start, and then if their neighbours are alike."""
    before: list[list[int]] = [[] for _ in shape.ids]
    after: list[list[int]] = [[] for _ in shape.ids]
    for source, target in shape.pairs:
        after[source].append(target)
        before[target].append(source)
    kinds = _depths(after)
    for _ in range(refinements):
        numbers: dict[Hashable, int] = {}
        neighbours = (
            [frozenset(kinds[other] for other in side[n]) for side in (before, after)] for n in range(len(kinds))
        )
        kinds = [
            numbers.setdefault((kind, *sides), len(numbers)) for kind, sides in zip(kinds, neighbours, strict=True)
        ]
    sizes, boxes = Counter(kinds), defaultdict(list)
    for node, kind in enumerate(kinds):
        boxes[kind, None if sizes[kind] >= FOLD_FROM else node].append(node)
    return list(boxes.values())


def _depths(after: list[list[int]]) -> list[int]:
    """Without a definition the start is not known to reach everything, so the rest begin again from the top."""
    depths: dict[int, int] = {}
    for root in range(len(after)):
        waiting = deque([] if root in depths else [root])
        depths.setdefault(root, min(root, 1))
        while waiting:
            for target in after[source := waiting.popleft()]:
                if target not in depths:
                    depths[target] = depths[source] + 1
                    waiting.append(target)
    return [depths[node] for node in range(len(after))]


def _lines(shape: Shape, boxes: list[list[int]]) -> list[Pair]:
    box_of = {member: number for number, box in enumerate(boxes) for member in box}
    return list(dict.fromkeys((box_of[source], box_of[target]) for source, target in shape.pairs))


def _hubs(lines: list[Pair]) -> set[int]:
    return {
        box for box, count in Counter(end for line in lines for end in line).items() if count > _MOST_LINES_AT_A_BOX
    }


def _cell(names: Sequence[str]) -> tuple[int, int]:
    letters = max(sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in name[:500]) for name in names)
    lines = max(1, ceil(letters / _LETTERS_A_LINE))
    width = min(ceil(letters / lines) + 3 * (lines > 1), _LETTERS_A_LINE + 3) * _LETTER + _PADDING
    return max(_LEAST_WIDTH, width), _BASE_HEIGHT + _LINE * min(lines, _MOST_NAME_LINES)


def _grid(count: int, cell: tuple[int, int]) -> tuple[int, int]:
    width, height = cell[0] + _GAP, cell[1] + _GAP
    columns = max(2, round(sqrt(count * 1.3 * height / width)))
    return columns * width + _GAP, ceil(count / columns) * height + _HEADER
