"""Tells apart workflows that share a name, or have none, so that their totals are not mixed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from attrs import evolve

from twinflow.traces._stats._digest import Digest, Outline

MOST_GRAPHS = 20
"""A name with more belongs to a workflow that is built anew for each input, which is still one workflow."""


def told_apart(found: Sequence[Digest]) -> list[Digest]:
    """The same sessions, each with a name that only those of its own graph have."""
    outlines: dict[str, dict[Outline, None]] = defaultdict(dict)
    for digest in sorted(found, key=lambda digest: digest.session.started_ms):
        if digest.outline:
            outlines[digest.session.workflow][digest.outline] = None
    names = {name: dict(_names(name, own)) for name, own in outlines.items() if 1 < len(own) <= MOST_GRAPHS}
    return [_renamed(digest, names[name]) if (name := digest.session.workflow) in names else digest for digest in found]


def _names(name: str, outlines: Iterable[Outline]) -> Iterator[tuple[Outline, str]]:
    """Those that have the same ends too, as two versions may, are numbered in the order of their first sessions."""
    with_ends = {o: name if name.endswith(f" ({o.ends})") else f"{name} ({o.ends})" for o in outlines}
    totals, seen = Counter(with_ends.values()), Counter[str]()
    for outline, text in with_ends.items():
        seen[text] += 1
        yield outline, f"{text} #{seen[text]}" if totals[text] > 1 else text


def _renamed(digest: Digest, names: dict[Outline, str]) -> Digest:
    """A session with no definition keeps the bare name, since it may be of any of them."""
    if digest.outline is None:
        return digest
    return evolve(digest, session=evolve(digest.session, workflow=names[digest.outline]))
