"""What the .NET SDK's console exporter prints, among the program's own lines."""

import re
from collections.abc import Iterator
from itertools import chain, pairwise

from attrs import define, field

from twinflow.traces._read._common import (
    MALFORMED,
    BadInputError,
    checked_time,
    describe,
    hex_id,
    iso_time,
    parent_id,
    time_span,
)
from twinflow.traces._read._documents import line_at, refuse_undecodable
from twinflow.traces._read._retyping import retyped
from twinflow.traces._spans._span import KINDS, STATUSES, Attributes, Emitter, Event, Link, Span

_BEGINNING = re.compile(r"Activity\.TraceId: {2,}(?=\w)")
_LINE = re.compile(
    r"""^(?:
        (?:Activity\.(?P<field>\w+)|(?P<status>StatusCode))[ ]?:[ \t]*(?P<value>[^\r\n]*)
        | (?P<heading>Instrumentation[ ]scope|Resource[ ]associated[ ]with[ ]Activity).*
        | (?P<indent>(?:[ ]{4}|\t){1,2})(?P<item>\S[^\r\n]*)
    )""",
    re.MULTILINE | re.VERBOSE,
)
_BLANK_LINE = re.compile(r"\n[ \r]*\n")
_KINDS = {kind.title(): kind for kind in KINDS}
_STATUSES = {status.title(): status for status in STATUSES}
_SCOPE, _RESOURCE = "Instrumentation scope", "Resource associated with Activity"


@define
class _Block:
    """One span's lines. A section is a list of items, each with the pairs indented below it."""

    fields: dict[str, str] = field(factory=dict)
    sections: dict[str, list[tuple[str, list[str]]]] = field(factory=dict)

    def pairs(self, section: str) -> Attributes:
        return _pairs([item for item, _ in self.sections.get(section, ())])


def read(text: str) -> Iterator[list[Span]]:
    emitters: dict[Emitter, Emitter] = {}
    starts = chain((found.start() for found in _BEGINNING.finditer(text)), [len(text)])
    for start, end in pairwise(starts):
        try:
            yield [_span(_block(text, start, end), emitters)]
        except MALFORMED as error:
            cause = "is cut short" if end == len(text) else "is damaged, or mixed with another"
            raise BadInputError(f"{line_at(text, start)}: the span there {cause}: {describe(error)}.") from None


def _block(text: str, start: int, end: int) -> _Block:
    if (resource := text.find(_RESOURCE, start, end)) >= 0 and (blank := _BLANK_LINE.search(text, resource, end)):
        end = blank.start()  # What follows is the program's, or a log record or a metric.
    block = _Block()
    section: list[tuple[str, list[str]]] = []
    for line in _LINE.finditer(text[start:end]):
        refuse_undecodable(text, start + line.start(), start + line.end())
        if line["item"] is None:
            name = line["heading"] or line["field"] or line["status"]
            if name in block.sections:
                raise ValueError(f"it has {name} twice")
            block.fields[name], section = line["value"] or "", block.sections.setdefault(name, [])
        elif line["indent"] in ("    ", "\t"):
            section.append((line["item"], []))
        elif section:
            section[-1][1].append(line["item"])
    return block


def _span(block: _Block, emitters: dict[Emitter, Emitter]) -> Span:
    fields, scope = block.fields, block.pairs(_SCOPE)
    start = iso_time(fields["StartTime"].strip())
    end = checked_time(start + time_span(fields["Duration"]))
    if not scope and _RESOURCE not in fields:
        raise ValueError("it ends before its scope and resource")
    emitter = Emitter(
        scope.get("Name", fields.get("ActivitySourceName", "")).strip(),
        scope.get("Version", fields.get("ActivitySourceVersion", "")).strip(),
        block.pairs(_RESOURCE),
    )
    links = [(item.split(), _pairs(below)) for item, below in block.sections.get("Links", ())]
    return Span(
        hex_id(fields["TraceId"].strip(), 32),
        hex_id(fields["SpanId"].strip(), 16),
        parent_id(fields.get("ParentSpanId", "").strip()),
        start,
        end,
        tuple(Link(hex_id(trace, 32), hex_id(span, 16), attributes) for (trace, span), attributes in links),
        emitters.setdefault(emitter, emitter),
        fields["DisplayName"].rstrip(),
        block.pairs("Tags"),
        _KINDS.get(fields["Kind"].strip(), "UNSPECIFIED"),
        # An event's time is printed to the second, in the machine's culture, so the span's start stands in.
        tuple(
            Event(item.rpartition(" [")[0], start, _pairs(below))
            for item, below in block.sections.get("Events", ())
            if " [" in item
        ),
        _STATUSES.get(fields.get("StatusCode", "").strip(), "UNSET"),
        fields.get("StatusDescription", ""),
        int("Recorded" in fields.get("TraceFlags", "")),
        fields.get("TraceState", "").strip(),
    )


def _pairs(items: list[str]) -> Attributes:
    split = (f"{item} ".partition(": ") for item in items)
    return retyped({key: value.rstrip() for key, found, value in split if found})
