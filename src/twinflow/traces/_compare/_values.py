"""Compares the payloads of two sessions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby
from operator import attrgetter

from twinflow.traces._compare._paths import OVERTAKEN
from twinflow.traces._compare._stories import Story
from twinflow.traces._compare._verdict import Cause, Difference
from twinflow.traces._values._equality import Equality, Mismatch
from twinflow.traces._values._payloads import Unreadable, may_be_marked, shown
from twinflow.traces._values._transcript import Payload, Role
from twinflow.traces._words import listed, quoted

_DID: Mapping[Role, tuple[str, str]] = {
    "input": ("was given", "an input"),
    "answer": ("was given", "an answer"),
    "received": ("received", "a message"),
    "prompt": ("was given", "a turn"),
    "sent": ("sent", "a message"),
    "asked": ("made", "a request"),
    "output": ("gave", "an output"),
}
_NOT_RETURNED = "The other did not return it. A .NET trace does not show whether it was yielded instead."


class Values:
    """`differences`, `flaws` (values that could not be read) and `gaps` (what no trace holds) are ready once made.

    So is `unseen`: the executors whose outputs could not be compared.
    """

    def __init__(self, ours: Story, theirs: Story, equality: Equality, roles: frozenset[Role]) -> None:
        self._stories, self._equality = (ours, theirs), equality
        self._equal_texts: set[tuple[str | None, str | None]] = set()
        self.differences: list[Difference] = []
        self.flaws: list[str] = []
        self.gaps: list[str] = []
        self.compared = 0
        withheld = {story.name(executor) for story in self._stories for executor in story.transcript.withheld}
        if withheld:
            self.flaws.append(f"the payloads of {listed(sorted(withheld))} are left out of a trace")
        self._may_yield = [set(map(story.name, story.transcript.may_yield)) for story in self._stories]
        self._agents = {story.name(executor) for story in self._stories for executor in story.transcript.agents}
        for (role, executor), (left, right) in self._groups().items():
            if role in roles and executor not in withheld:
                self._compare(role, executor, left, right)
        self.unseen = sorted({*self._unseen(0), *self._unseen(1)} - self._agents) if "output" in roles else []

    def _unseen(self, side: int) -> Iterator[str]:
        """Of those that may have yielded, the ones that there is reason to think did."""
        story, other = self._stories[side], self._stories[1 - side]
        if not self._may_yield[side]:
            return
        named = {
            story.name(executor)
            for graph in story.graphs.values()
            if graph and not graph.all_give_outputs
            for executor in (*graph.outputs, *graph.intermediates)
        }
        shown_there = {other.name(entry.executor) for entry in other.transcript.of("output") if entry.is_sure}
        yield from self._may_yield[side] & (named | shown_there)
        # With no graph and no output on either side, the port may have left its outputs out.
        if not (story.graphs.get(()) or shown_there):
            last = story.sessions[-1].runs[-1]
            yield from self._may_yield[side] & {
                story.name(h.executor) for h in last.handlings if not (h.sent or h.asked)
            }

    def _groups(self) -> dict[tuple[Role, str], tuple[list[Payload], list[Payload]]]:
        groups: dict[tuple[Role, str], tuple[list[Payload], list[Payload]]] = defaultdict(lambda: ([], []))
        ours, theirs = self._stories
        both_forward = ours.transcript.api == theirs.transcript.api == "dotnet" and ours.forwards_as(theirs)
        for side, story in enumerate(self._stories):
            for entry in story.transcript.entries:
                if both_forward or not entry.is_forwarded:
                    groups[entry.role, story.name(entry.executor)][side].append(entry)
        return groups

    def _compare(self, role: Role, executor: str, ours: list[Payload], theirs: list[Payload]) -> None:
        if role == "output" and executor in self._agents and all(executor in names for names in self._may_yield):
            return  # It is the reply that the agent sends too, whole or as a stream of updates.
        if role == "asked" and not (ours and theirs):
            lacking = self._stories[bool(ours)]
            if lacking.transcript.api == "python" and lacking.api is None:  # A live run's requests are all known.
                self.gaps.append(f"What {quoted(executor)} asks: traces of the Python API do not hold it.")
            return
        for left, right in self._by_step(ours, theirs):
            self.compared += min(len(left), len(right))
            if len(left) == len(right) > 1 and all(map(self._same, left, right)):
                continue
            only_ours, only_theirs = self._equality.pair_off(left, right, attrgetter("value"), self._same)
            if not (only_ours or only_theirs) and role in ("sent", "output") and len(left) > 1:
                self._compare_orders(executor, left, right)
            # Pair each cut or redacted value with its likely match first, so that it is not set against another.
            if len(only_ours) > 1 or len(only_theirs) > 1:
                only_ours, only_theirs = self._equality.pair_off(
                    only_ours, only_theirs, attrgetter("value"), partial(self._same_but_for_flaw, executor)
                )
            for one, other in zip(only_ours, only_theirs, strict=False):
                self._report_pair(executor, one, other)
            if role == "output":  # Any other value that one side lacks shows in the paths.
                for side, lone in enumerate((only_ours[len(only_theirs) :], only_theirs[len(only_ours) :])):
                    for entry in lone:
                        self._report_lone(executor, entry, side)

    def _by_step(self, ours: list[Payload], theirs: list[Payload]) -> Iterator[tuple[list[Payload], list[Payload]]]:
        """Values of different supersteps are kept apart, if both sides have the same ones."""
        if len(ours) > 1:
            steps: list[dict[object, list[Payload]]] = [defaultdict(list), defaultdict(list)]
            for side, story, entries in zip(steps, self._stories, (ours, theirs), strict=True):
                for entry in entries:
                    side[story.when(entry.handling)].append(entry)
            if steps[0].keys() == steps[1].keys():
                yield from ((entries, steps[1][step]) for step, entries in steps[0].items())
                return
        yield ours, theirs

    def _compare_orders(self, executor: str, ours: list[Payload], theirs: list[Payload]) -> None:
        """One call's sends and outputs have an order. Those of several have none that both runtimes share."""
        calls = ([list(entries) for _, entries in groupby(side, attrgetter("handling"))] for side in (ours, theirs))
        for left, right in zip(*calls, strict=False):
            moved = next((pair for pair in zip(left, right, strict=False) if not self._same(*pair)), None)
            is_known = moved and left[0].is_in_order and right[0].is_in_order
            if moved and is_known and not any(self._equality.pair_off(left, right, attrgetter("value"), self._same)):
                self._report_pair(executor, *moved, "The values are the same, but come in another order.")

    def _same(self, one: Payload, other: Payload) -> bool:
        return self._mismatch(one, other) is None

    def _same_but_for_flaw(self, executor: str, one: Payload, other: Payload) -> bool:
        if (found := self._mismatch(one, other)) and found.flaw:
            self._report_pair(executor, one, other)
        return found is None or found.flaw is not None

    def _mismatch(self, one: Payload, other: Payload) -> Mismatch | None:
        texts = one.text, other.text
        if texts in self._equal_texts:
            return None
        is_plain = (
            one.text and one.text == other.text and not (may_be_marked(one.text) or isinstance(one.value, Unreadable))
        )
        if is_plain and not self._equality.never_ignored:  # Only a walk finds the fields that are ignored.
            return None
        found = self._equality.mismatch(one.value, other.value, owner=(one.role, one.executor))
        if found is None and all(texts):
            self._equal_texts.add(texts)
        return found

    def _report_pair(self, executor: str, one: Payload, other: Payload, reason: str = "") -> None:
        if (found := self._mismatch(one, other)) is None:
            return
        verb, noun = _DID[one.role]
        if found.flaw:
            self.flaws.append(f"{f'{found.place} in ' if found.path else ''}{noun} of {quoted(executor)} {found.flaw}")
            return
        subject = f"{quoted(executor)} {verb} {noun} " + (f"whose {found.place} is" if found.path else "that is")
        ours, theirs = (f"{subject} {side}" for side in found.sides())
        run, step = self._stories[0].when(one.handling)
        self.differences.append(
            Difference("behaviour", one.role, ours, theirs, reason or found.hint, run=run, step=step, path=found.place)
        )

    def _may_give_outputs(self, side: int, executor: str) -> bool:
        story = self._stories[side]
        return any(
            not graph or graph.all_give_outputs or executor in map(story.name, (*graph.outputs, *graph.intermediates))
            for graph in story.graphs.values()
        )

    def _report_lone(self, executor: str, entry: Payload, side: int) -> None:
        if isinstance(entry.value, Unreadable):
            self.flaws.append(f"an output of {quoted(executor)} {entry.value.reason}")
            return
        is_hidden = executor in self._may_yield[1 - side]
        is_return_value = self._stories[side].transcript.api == "dotnet" and entry.handling is not None
        if not entry.is_sure or (is_hidden and not is_return_value) or self._stories[1 - side].lacks_handlings:
            return
        if entry.handling and not entry.handling.run.graph and not self._may_give_outputs(1 - side, executor):
            self.flaws.append(f"without a workflow.build span, nothing shows whether {quoted(executor)} gives outputs")
            return
        words: list[str | None] = [None, None]
        words[side] = f"{quoted(executor)} gave the output {shown(entry.value)}"
        run, step = self._stories[side].when(entry.handling)
        story, other = self._stories[side], self._stories[1 - side]
        cause: Cause = "hidden" if is_hidden else "behaviour"
        reason = _NOT_RETURNED if is_hidden else ""
        is_beside_failure = (
            entry.handling in story.calls_beside_failure(executor) and (run, step) in other.failing_steps
        )
        if is_beside_failure and other.was_overtaken(executor):
            cause, reason = "runtime", OVERTAKEN
        self.differences.append(Difference(cause, "output", words[0], words[1], reason, run=run, step=step))
