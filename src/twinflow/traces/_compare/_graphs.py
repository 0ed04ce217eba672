"""Compares two graphs, so that a difference shows even where no input led."""

from collections import Counter
from collections.abc import Callable, Iterator

from twinflow.traces._compare._verdict import Difference
from twinflow.traces._facts._graph import RecordedGraph
from twinflow.traces._words import quoted

Namer = Callable[[str], str]


def graph_differences(
    ours: RecordedGraph, theirs: RecordedGraph, name: Namer, path: tuple[str, ...], their_name: Namer = str
) -> Iterator[Difference]:
    """`name` and `their_name` give the ids by which executors are paired. `path` leads to a sub-workflow."""
    subject = f"the graph in {quoted('/'.join(path))}" if path else "the graph"
    # Where everybody's yields are outputs, as in Python by default, only the payloads show who gives any.
    outputs = not (_names_no_outputs(ours) or _names_no_outputs(theirs))
    one, other = Counter(_features(ours, name, outputs)), Counter(_features(theirs, their_name, outputs))
    yield from (Difference("behaviour", "graph", f"{subject} {has}", None, count=n) for has, n in (one - other).items())
    yield from (Difference("behaviour", "graph", None, f"{subject} {has}", count=n) for has, n in (other - one).items())
    their_nested = {their_name(parent): nested for parent, nested in theirs.nested.items()}
    for parent, nested in ours.nested.items():
        if name(parent) in their_nested:
            yield from graph_differences(nested, their_nested[name(parent)], name, (*path, name(parent)), their_name)


def _names_no_outputs(graph: RecordedGraph) -> bool:
    return graph.all_give_outputs or graph.executors.keys() == set(graph.outputs)


def _features(graph: RecordedGraph, name: Namer, outputs: bool) -> Iterator[str]:
    yield f"starts at {quoted(name(graph.start))}"
    yield from (f"has the executor {quoted(name(executor))}" for executor in graph.executors)
    for edge in graph.edges:
        kind = "a join" if edge.kind == "fan_in" else "a conditional edge" if edge.conditional else "an edge"
        for target in edge.targets:
            for source in edge.sources:
                yield f"has {kind} from {quoted(name(source))} to {quoted(name(target))}"
    if outputs:
        yield from (f"takes outputs from {quoted(name(executor))}" for executor in graph.outputs)
        yield from (f"takes intermediate outputs from {quoted(name(executor))}" for executor in graph.intermediates)
