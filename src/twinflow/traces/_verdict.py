"""The result of a comparison, as data and in words."""

from collections.abc import Iterator
from typing import Literal

from attrs import frozen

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
    """`a` and `b` say what each side did. None means that it did no such thing."""

    cause: Cause
    topic: str
    a: str | None
    b: str | None
    reason: str = ""
    count: int = 1
    session: int | None = None
    run: int | None = None
    step: int | None = None


@frozen
class Comparison:
    """Differences are in the order in which they happened. `str()` of this is a report for people."""

    names: tuple[str, str]
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]
    facts_compared: int

    @property
    def divergences(self) -> tuple[Difference, ...]:
        """The differences that neither spelling nor the runtimes account for."""
        return tuple(found for found in self.differences if found.cause in ("behaviour", "hidden"))

    @property
    def alike(self) -> bool:
        """Whether a port behaved the same: nothing differs but spelling and what the runtimes are known to."""
        return not self.divergences

    @property
    def identical(self) -> bool:
        """Whether nothing differs but spelling, as must hold for one run under two profiles."""
        return all(found.cause == "spelling" for found in self.differences)

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        a, b = self.names
        divergences = self.divergences
        if not divergences and not self.facts_compared:
            yield f"{a} and {b} have no facts that both can express."
        elif not divergences:
            yield f"{a} and {b} behaved alike ({self.facts_compared:,} facts compared)."
        else:
            is_sure = any(found.cause == "behaviour" for found in divergences)
            yield f"{a} and {b} differ." if is_sure else f"{a} and {b} agree, but for something that only one can show."
            yield from self._section("First divergence", divergences[:1])
            yield from self._section("After that", divergences[1:])
        yield from self._section("Set apart", tuple(d for d in self.differences if d.cause in ("runtime", "spelling")))
        if self.notes:
            yield ""
            yield from (f"Note: {note}" for note in self.notes)

    def _section(self, title: str, differences: tuple[Difference, ...]) -> Iterator[str]:
        if differences:
            yield from ("", f"{title}:")
        for found in differences[:_SHOWN]:
            run = found.run if found.run != 1 else None
            places = {"session": found.session, "run": run, "step": found.step}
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
        if len(differences) > _SHOWN:
            yield f"  ... and {len(differences) - _SHOWN:,} more."
