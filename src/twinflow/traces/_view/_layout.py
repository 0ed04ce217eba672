"""Places a directed graph in layers, top to bottom."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import pairwise
from statistics import fmean

Pair = tuple[str, str]
Point = tuple[float, int]
"""A place across, in node widths from the middle, and a layer."""

_BEND_WIDTH = 0.25
_MAX_BENDS = 20_000


def lay_out(nodes: Sequence[str], pairs: Iterable[Pair]) -> tuple[dict[str, Point], dict[Pair, list[Point]]]:
    """Each node's place, and the bends that lead an edge past the layers between its ends."""
    following: dict[str, list[str]] = defaultdict(list)
    for source, target in pairs:
        following[source].append(target)
    order = _forward_order(nodes, following)
    rank = {node: place for place, node in enumerate(order)}
    forward = [(s, t) for s in order for t in following[s] if rank[s] < rank[t]]
    layer_of = dict.fromkeys(nodes, 0)
    for source, target in forward:
        layer_of[target] = max(layer_of[target], layer_of[source] + 1)

    layers: dict[int, list[Hashable]] = defaultdict(list)
    for node in nodes:
        layers[layer_of[node]].append(node)
    above: dict[Hashable, list[Hashable]] = defaultdict(list)
    bends: dict[Pair, list[tuple[Pair, int]]] = {}
    budget = _MAX_BENDS
    for pair in forward:
        between = range(layer_of[pair[0]] + 1, layer_of[pair[1]])
        budget -= len(between)
        bends[pair] = [(pair, layer) for layer in between] if budget >= 0 else []
        for bend in bends[pair]:
            layers[bend[1]].append(bend)
        for upper, lower in pairwise([pair[0], *bends[pair], pair[1]]):
            above[lower].append(upper)

    across: dict[Hashable, float] = {}
    for _, members in sorted(layers.items()):
        wishes = {member: fmean(across[upper] for upper in above[member]) if above[member] else 0 for member in members}
        across.update(_spread(wishes))
    places = {node: (across[node], layer_of[node]) for node in nodes}
    return places, {pair: [(across[bend], bend[1]) for bend in chain] for pair, chain in bends.items()}


def _forward_order(nodes: Sequence[str], following: dict[str, list[str]]) -> list[str]:
    """An order in which only the edges that close a loop point backwards."""
    finished: list[str] = []
    seen: set[str] = set()
    for root in nodes:
        stack = [] if root in seen else [(root, iter(following[root]))]
        seen.add(root)
        while stack:
            node, targets = stack[-1]
            if (target := next((t for t in targets if t not in seen), None)) is None:
                finished.append(node)
                stack.pop()
            else:
                seen.add(target)
                stack.append((target, iter(following[target])))
    return finished[::-1]


def _spread(wishes: dict[Hashable, float]) -> dict[Hashable, float]:
    """Put each as near as it can be to where it wishes, without overlap."""
    placed: dict[Hashable, float] = {}
    edge = float("-inf")
    for member in sorted(wishes, key=wishes.__getitem__):
        half = (1 if isinstance(member, str) else _BEND_WIDTH) / 2
        placed[member] = max(wishes[member], edge + half)
        edge = placed[member] + half
    drift = fmean(placed[member] - wishes[member] for member in placed)
    return {member: round(place - drift, 3) for member, place in placed.items()}
