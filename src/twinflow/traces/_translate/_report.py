"""What a translation gives back, and the record of what it had to work out."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, get_args
from uuid import NAMESPACE_OID, uuid5

from attrs import define, frozen

from twinflow.profiles import SpanShape
from twinflow.traces._spans._span import Attributes, Span

Provenance = Literal["derived", "inferred", "unknown", "dropped"]
_HEADINGS: Mapping[Provenance, str] = {
    "derived": "Taken from other spans:",
    "inferred": "Inferred or made up, and listed in twinflow.inferred on each span:",
    "unknown": "Not in the source, so left out, and listed in twinflow.unknown on each span:",
    "dropped": "Dropped, as the target has no place for it:",
}


@define(eq=False)
class SpanForm:
    """A span's new name and attributes, which the spans that differ only in ids, times and links share."""

    name: str
    attributes: Attributes
    shape: SpanShape
    marks: tuple[tuple[str, Provenance], ...]
    uses: int = 1


@frozen
class Remark:
    """How one part of `count` spans was come by, or that it is unknown or was dropped.

    `subject` is an attribute's key, or `span`, `links`, `events`, `parent` or `status`.
    """

    standing: Provenance
    span_name: str
    subject: str
    count: int


@frozen
class Translation:
    """What `translate` gives. `str()` of it is a report for people.

    Attributes:
        spans: All the spans, under the new profile.
        sources: The profiles that they had.
        target: The profile that they have now.
        translated: How many were rewritten.
        remarks: What had to be derived or inferred, is unknown, or was dropped.
    """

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
        """The report of `twinflow translate`, line by line."""
        yield (
            f"Translated {self.translated:,} spans from {' and '.join(self.sources)} to {self.target}. "
            f"The output has {len(self.spans):,}."
        )
        for provenance in get_args(Provenance):
            if remarks := [remark for remark in self.remarks if remark.standing == provenance]:
                yield _HEADINGS[provenance]
                for remark in remarks:
                    what = "the span itself" if remark.subject == "span" else remark.subject
                    yield f"  {remark.span_name}: {what} ({remark.count:,})"
        if self.hides_failures:
            yield "Real .NET marks no executor's failure, so a run that looks completed here may have failed."


def remarks(forms: list[SpanForm], dropped_spans: Counter[str]) -> tuple[Remark, ...]:
    uses: Counter[tuple[str, tuple[tuple[str, Provenance], ...]]] = Counter()
    for form in forms:
        uses[form.shape.name, form.marks] += form.uses
    counts: Counter[tuple[Provenance, str, str]] = Counter()
    for (name, marks), count in uses.items():
        counts.update({(provenance, name, subject): count for subject, provenance in marks})
    counts.update({("dropped", name, "span"): count for name, count in dropped_spans.items()})
    return tuple(Remark(*key, count) for key, count in sorted(counts.items()))


@lru_cache(maxsize=1024)
def made_up_id(*seeds: object) -> str:
    """The same seeds give the same id, so translating twice gives the same file."""
    return str(uuid5(NAMESPACE_OID, ascii(seeds)))


def made_up_hex(*seeds: object) -> str:
    """As `made_up_id`, for the ids that each run needs anew: 32 hex digits, made more quickly."""
    return blake2b(ascii(seeds).encode(), digest_size=16).hexdigest()
