"""Pairs the executors that .NET names anew in each process.

An agent's executor is `{Name}_{Id}`, and an agent that was given no `Id` gets 32 random digits. So an export from
several replicas, or over a restart, has many ids for one executor, and a port has none of them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from twinflow.traces._facts._model import Facts

_GENERATED = re.compile(r"(?:^|(?<=[_/]))(?:[0-9a-f]{32}|[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})$")


def common_ids(a: Facts, b: Facts, rename: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """How to rename the executors of each, so that the two agree. Each keeps the first id that `b` has for it."""
    firsts: dict[str, str] = {}
    in_b = {executor: firsts.setdefault(name, executor) for executor, name in _generated(b).items()}
    ours, theirs = ({executor for workflow in _workflows(facts) for executor in workflow} for facts in (a, b))
    # The generated id may be in either trace, and the plain name in the other.
    in_a = {plain: generated for generated, plain in with_generated_ids(b, ours - theirs, {}).items()}
    in_a |= with_generated_ids(a, (in_b.get(executor, executor) for executor in theirs), rename)
    return {old: in_b.get(new, new) for old, new in in_a.items()}, in_b


def with_generated_ids(facts: Facts, others: Iterable[str], rename: Mapping[str, str]) -> dict[str, str]:
    """`rename`, and for each generated id in the facts the one among `others` that has its name.

    What `rename` says of one such id, or of the bare name, holds for all with that name.
    """
    found: dict[str, set[str]] = defaultdict(set)
    for executor in others:
        found[_name(executor)].add(executor)
    generated = _generated(facts)
    found |= {_name(old): {new} for old, new in rename.items()}
    return {old: min(found[name]) for old, name in generated.items() if len(found.get(name, ())) == 1} | {**rename}


def _generated(facts: Facts) -> dict[str, str]:
    """The name in each generated id, unless it is that of two executors of one workflow."""
    workflows = list(_workflows(facts))
    names = {executor: _name(executor) for workflow in workflows for executor in workflow}
    generated = {executor: name for executor, name in names.items() if _GENERATED.search(executor)}
    counts = (Counter(map(names.get, workflow)) for workflow in workflows if generated)
    shared = {name for count in counts for name, number in count.items() if number > 1}
    return {executor: name for executor, name in generated.items() if name not in shared}


def _workflows(facts: Facts) -> Iterator[Iterable[str]]:
    """The executors of each. Without a graph, those that ran together stand for it."""
    graphs = dict.fromkeys(build.graph for build in facts.builds)
    yield from (nested.executors for graph in graphs if graph for nested in graph.with_nested())
    for run in (run for session in facts.sessions for run in session.all_runs() if not run.graph):
        yield dict.fromkeys(handling.executor for handling in run.handlings)


def _name(executor: str) -> str:
    """Without the generated part, and spelled as .NET does."""
    return re.sub(r"[^0-9A-Za-z]+", "_", _GENERATED.sub("", executor)).rstrip("_")
