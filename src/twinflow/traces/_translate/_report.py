"""What a translation gives back, and the record of what it had to work out."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal, get_args
from uuid import NAMESPACE_OID, UUID, uuid5

from attrs import frozen

from twinflow.traces._span import Span

Standing = Literal["derived", "inferred", "unknown", "dropped"]
_HEADINGS: Mapping[Standing, str] = {
    "derived": "Taken from other spans:",
    "inferred": "Inferred or made up, and listed in twinflow.inferred on each span:",
    "unknown": "Not in the source, so left out, and listed in twinflow.unknown on each span:",
    "dropped": "Dropped, as the target has no place for it:",
}


@frozen
class Remark:
    """`subject` is an attribute's key, or `span`, `links`, `events`, `parent` or `status`."""

    standing: Standing
    span_name: str
    subject: str
    count: int


@frozen
class Translation:
    spans: list[Span]
    sources: tuple[str, ...]
    target: str
    translated: int
    remarks: tuple[Remark, ...]
    hides_failures: bool
    """Whether some of it comes from real .NET, where a failed run looks like a completed one."""

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self) -> Iterator[str]:
        yield (
            f"Translated {self.translated:,} spans from {' and '.join(self.sources)} to {self.target}. "
            f"The output has {len(self.spans):,}."
        )
        for standing in get_args(Standing):
            if remarks := [remark for remark in self.remarks if remark.standing == standing]:
                yield _HEADINGS[standing]
                for remark in remarks:
                    what = "the span itself" if remark.subject == "span" else remark.subject
                    yield f"  {remark.span_name}: {what} ({remark.count:,})"
        if self.hides_failures:
            yield "Real .NET marks no executor's failure, so a run that looks completed here may have failed."


def remarks(counts: Counter[tuple[Standing, str, str]]) -> tuple[Remark, ...]:
    return tuple(Remark(*key, count) for key, count in sorted(counts.items()))


@lru_cache(maxsize=1024)
def made_up_id(*seeds: object) -> UUID:
    """The same seeds give the same id, so translating twice gives the same file."""
    return uuid5(NAMESPACE_OID, ascii(seeds))
