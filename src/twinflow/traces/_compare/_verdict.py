"""The result of a comparison, as data and in words."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import evolve, frozen

from twinflow.traces._words import counted, listed, quoted

Cause = Literal["behaviour", "hidden", "runtime", "spelling"]
"""Why two traces differ.

- `behaviour`: the workflows did different things.
- `hidden`: one shows what the other, being real .NET, would not: above all, a failure.
- `runtime`: .NET and Python are known to differ so.
- `spelling`: a type has another name.
"""

_SHOWN = 10


@frozen
class Difference:
    """`a` and `b` say what each side did. None means that it did no such thing.

    `input` is the start of the session's input. Where two values differ, `path` leads to the first field that does.
    """

    cause: Cause
    topic: str
    a: str | None
    b: str | None
    reason: str = ""
    count: int = 1
    session: int | None = None
    run: int | None = None
    step: int | None = None
    input: str | None = None
    path: str | None = None


@frozen
class Unchecked:
    """A session that can be called neither alike nor different, as when a value in it was cut or redacted."""

    session: int | None
    input: str | None
    reason: str


@frozen
class Comparison:
    """Differences are in the order in which they happened. `str()` of this is a report for people.

    Of all its `sessions`, those `without_inputs` were paired by path, which says nothing of behaviour.
    `not_compared` says what the traces do not hold. `unseen_outputs` names the executors whose outputs are among that.
    `ignored` names the fields that were left out on request.
    """

    names: tuple[str, str]
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]
    facts_compared: int
    values_compared: int = 0
    sessions: int = 0
    without_inputs: int = 0
    unchecked: tuple[Unchecked, ...] = ()
    not_compared: tuple[str, ...] = ()
    unseen_outputs: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()

    @property
    def divergences(self) -> tuple[Difference, ...]:
        """The differences that neither spelling nor the runtimes account for."""
        return tuple(found for found in self.differences if found.cause in ("behaviour", "hidden"))

    @property
    def alike(self) -> bool:
        """Whether there were facts, all was checked, and only spelling and the runtimes' known ways differ."""
        return bool(self.facts_compared) and not (self.divergences or self.unchecked or self.unseen_outputs)

    @property
    def behaved_alike(self) -> bool:
        """Whether they are `alike` in their values too, and not only in their paths for want of payloads."""
        return self.alike and bool(self.values_compared) and not self.without_inputs

    @property
    def identical(self) -> bool:
        """Whether all was checked and only spelling differs, as must hold for one run under two profiles."""
        return not self.unchecked and all(found.cause == "spelling" for found in self.differences)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self, *, asides: bool = True) -> Iterator[str]:
        """The report. Without `asides` it leaves out the differences that do not count."""
        yield self._headline()
        if divergences := self.divergences:
            first, rest = divergences[0], [found for found in divergences[1:] if found.topic != "graph"]
            yield from self._section("First divergence", [first])
            after = [found for found in rest if found.session == first.session]
            if len(after) > _SHOWN:  # What reaches the caller matters most.
                after.sort(key=lambda found: found.topic != "output")
            yield from self._section("After that", after, named=False)
            yield from self._other_sessions(first, [found for found in rest if found.session != first.session])
            yield from self._section("In the graphs", [d for d in divergences[1:] if d.topic == "graph"])
        if self.unchecked:
            yield from ("", "Not checked:")
            for skipped in self.unchecked[:_SHOWN]:
                name = f"Session {skipped.session}" if skipped.session else "The session"
                yield f"  - {name}{f', on {skipped.input}' if skipped.input else ''}: {skipped.reason}."
            yield from _more(self.unchecked)
            if any(skipped.reason.endswith("was redacted") for skipped in self.unchecked):
                yield "    To leave a redacted field out, pass --ignore FIELD."
        if self.not_compared:
            yield from ("", "Not compared:", *(f"  - {gap}" for gap in self.not_compared))
        if self.unseen_outputs:
            yield "    Return the output from the handler and record again, or accept it with --allow-unseen EXECUTOR."
        if asides:
            yield from self._section("Set apart", self._asides())
        if self.notes:
            yield from ("", *(f"Note: {note}" for note in self.notes))

    def _headline(self) -> str:
        both, divergences = " and ".join(self.names), self.divergences
        both = both[0].upper() + both[1:]
        if any(found.cause == "behaviour" for found in divergences):
            differing = len({found.session for found in divergences if found.session})
            return f"{both} differ{f' in {differing:,} of {self.sessions:,} sessions' if differing else ''}."
        if divergences:
            return f"{both} agree, but for something that only one can show."
        if self.unchecked:
            share = f"{len(self.unchecked):,} of {counted(self.sessions, 'session')}"
            return f"{share} could not be checked. Nothing is known to differ."
        if self.unseen_outputs:
            return f"The outputs of {listed(self.unseen_outputs)} could not be checked. Nothing is known to differ."
        if not self.facts_compared:
            return f"{both} have no facts that both can express."
        if self.without_inputs:
            share = (
                f"{self.without_inputs:,} of the sessions have" if self.without_inputs < self.sessions else "There are"
            )
            return (
                f"{both} took the same paths ({self.facts_compared:,} facts compared). "
                f"{share} no inputs to pair by, so their behaviour is unproven."
            )
        counts = f"{self.facts_compared:,} facts and {counted(self.values_compared, 'value')} compared"
        limit = ", as far as the traces show" if self.not_compared else ""
        limit += f", ignoring {', '.join(map(quoted, self.ignored))}" if self.ignored else ""
        return f"{both} behaved alike in {counted(self.sessions, 'session')}{limit} ({counts})."

    def _other_sessions(self, first: Difference, differences: list[Difference]) -> Iterator[str]:
        """One mistake shows in many sessions, so those that part at the same place are told together."""
        firsts: dict[int | None, Difference] = {}
        for found in differences:
            firsts.setdefault(found.session, found)
        groups: dict[object, list[Difference]] = defaultdict(list)
        for found in firsts.values():
            groups[_place(found)].append(found)
        if same := groups.pop(_place(first), None):
            yield from ("", f"The first divergence is at the same place in {_sessions(same)}.")
        examples = [
            evolve(found, reason=f"{found.reason} Likewise in {_sessions(more)}.".strip()) if more else found
            for found, *more in groups.values()
        ]
        yield from self._section("The first in other sessions", examples)

    def _asides(self) -> list[Difference]:
        """Each once, however many sessions have it."""
        counts: Counter[Difference] = Counter()
        for found in self.differences:
            if found.cause in ("runtime", "spelling"):
                counts[Difference(found.cause, found.topic, found.a, found.b, found.reason)] += found.count
        return [evolve(found, count=count) for found, count in counts.items()]

    def _section(self, title: str, differences: Sequence[Difference], *, named: bool = True) -> Iterator[str]:
        if differences:
            yield from ("", f"{title}:")
        for found in differences[:_SHOWN]:
            run = found.run if found.run != 1 else None
            places = {"session": named and found.session, "run": run, "step": found.step}
            where = [f"{name} {number}" for name, number in places.items() if number]
            where += [f"{found.count:,} times"] * (found.count > 1)
            suffix = f" ({', '.join(where)})" if where else ""
            if found.a and found.b:
                yield f"  - In {self.names[0]}, {found.a}{suffix}."
                yield f"    In {self.names[1]}, {found.b}."
            else:
                yield f"  - Only in {self.names[found.a is None]}, {found.a or found.b}{suffix}."
            if found.reason:
                yield f"    {found.reason}"
            if named and found.input:
                yield f"    Input: {found.input}"
        yield from _more(differences)


def _place(found: Difference) -> object:
    return (found.a, found.b) if found.path is None else (found.topic, found.path, *str(found.a).split("'")[:2])


def _sessions(differences: list[Difference]) -> str:
    numbers = ", ".join(str(found.session) for found in differences[:_SHOWN])
    more = f" and {len(differences) - _SHOWN:,} more" * (len(differences) > _SHOWN)
    return f"session{'s' * (len(differences) > 1)} {numbers}{more}"


def _more(items: Sequence[object]) -> Iterator[str]:
    if len(items) > _SHOWN:
        yield f"  ... and {len(items) - _SHOWN:,} more."
