"""What of a workflow the recorded inputs never reached."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from attrs import frozen

from twinflow.testing._replay._engine import Graph, graphs_in
from twinflow.traces import Session
from twinflow.traces._words import listed, quoted

Path = tuple[str, ...]


@frozen
class Unreached:
    """A part of the workflow that a replay leaves unproven. `str()` of it is a sentence.

    `executors` holds the executor, or an edge's source and target. `inside` leads to the sub-workflow that it is in.
    """

    kind: Literal["executor", "stub", "output", "edge", "case", "condition"]
    executors: tuple[str, ...]
    inside: tuple[str, ...]
    text: str

    def __str__(self) -> str:
        return f"In {quoted('/'.join(self.inside))}: {self.text}" if self.inside else self.text


class Coverage:
    def __init__(self) -> None:
        self._ran: set[tuple[Path, str]] = set()
        self._gave_outputs: set[str] = set()
        self._carried: set[tuple[Path, str | None, str]] = set()
        self._refused: set[tuple[Path, str | None, str | None]] = set()

    def add(self, session: Session, gave_outputs: Iterable[str]) -> None:
        self._gave_outputs.update(gave_outputs)
        for run in session.all_runs():
            for handling in run.handlings:
                self._ran.add((run.path, handling.executor))
                self._carried.update((run.path, message.source, handling.executor) for message in handling.inputs)
            self._refused.update(
                (run.path, r.source, r.target) for r in run.routings if "condition_false" in r.verdicts
            )

    def unreached(self, workflow: Graph, stubs: frozenset[str]) -> Iterator[Unreached]:
        for path, graph in graphs_in(workflow):
            for executor in graph.nodes:
                if (path, executor) not in self._ran:
                    yield Unreached("executor", (executor,), path, f"The executor {quoted(executor)} never ran.")
                elif executor in stubs:
                    yield Unreached("stub", (executor,), path, f"The executor {quoted(executor)} was a stub.")
                elif not path and executor in (graph.outputs or ()) and executor not in self._gave_outputs:
                    # A .NET trace may not show what the original yielded, so nothing else would tell of this.
                    text = f"The executor {quoted(executor)} is named as an output, but gave none."
                    yield Unreached("output", (executor,), path, text)
            yield from self._edges(graph, path)

    def _edges(self, graph: Graph, path: Path) -> Iterator[Unreached]:
        for edge in graph.edges:
            if edge.kind == "switch":
                yield from self._cases(path, edge.sources[0], [(a.targets, a.condition is None) for a in edge.arms])
                continue
            for ends in ((source, target) for source in edge.sources for target in edge.targets):
                name = f"edge from {quoted(ends[0])} to {quoted(ends[1])}"
                if (path, *ends) not in self._carried:
                    yield Unreached("edge", ends, path, f"The {name} carried nothing.")
                elif edge.arms and (path, *ends) not in self._refused:
                    yield Unreached("condition", ends, path, f"The condition of the {name} was never false.")

    def _cases(self, path: Path, source: str, cases: list[tuple[tuple[str, ...], bool]]) -> Iterator[Unreached]:
        uses = Counter(frozenset(targets) for targets, _ in cases)
        for number, (targets, is_default) in enumerate(cases, 1):
            name = f"{'The default' if is_default else f'Case {number}'} after {quoted(source)}, to {listed(targets)},"
            if not all((path, source, target) in self._carried for target in targets):
                yield Unreached("case", (source, *targets), path, f"{name} was never taken.")
            elif uses[frozenset(targets)] > 1:
                text = f"{name} may never have been taken: another case leads the same way."
                yield Unreached("case", (source, *targets), path, text)
