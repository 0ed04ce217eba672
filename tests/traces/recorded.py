"""Real upstream spans for the tests: the trace files, and the recordings as spans."""

import json
from functools import cache
from pathlib import Path

from attrs import evolve

from twinflow.traces import Emitter, Event, Link, Span, read_spans

COMPAT = Path(__file__).parents[2] / "compat"
TRACES = COMPAT / "traces"
FILES = sorted(path for path in TRACES.iterdir() if path.name.startswith(("dotnet", "python")))
RELEASES = ("dotnet-1.17", "python-1.23", "python-1.26")


def _lines(pattern):
    return [json.loads(line) for path in sorted(COMPAT.glob(pattern)) for line in path.read_bytes().splitlines()]


@cache
def scenarios():
    return {scenario["id"]: scenario for scenario in _lines("scenarios/*.jsonl")}


@cache
def recordings(release):
    """What the release did with each scenario, for those that left any span."""
    return {found["scenario"]: found for found in _lines(f"recordings/*.{release}.jsonl") if found["spans"]}


def recorded(scenario, release):
    """The spans of a recording. It has their start order only, so each lasts until its last child ends."""
    listed = recordings(release)[scenario]["spans"]
    traces = {span["id"]: f"{span['trace']:032x}" for span in listed}
    ends = {span["id"]: span["id"] * 1000 + 500 for span in listed}
    for span in reversed(listed):
        if span["parent"]:
            ends[span["parent"]] = max(ends[span["parent"]], ends[span["id"]] + 1)
    emitter = Emitter(listed[0]["scope"], release.partition("-")[2] + ".0" if "python" in release else "")
    return [
        Span(
            traces[span["id"]],
            f"{span['id']:016x}",
            f"{span['parent']:016x}" if span["parent"] else None,
            span["id"] * 1000,
            ends[span["id"]],
            tuple(Link(traces[link], f"{link:016x}") for link in span["links"]),
            emitter if span["scope"] == emitter.scope else Emitter(span["scope"]),
            span["name"],
            span["attributes"],
            span["kind"],
            tuple(Event(event["name"], span["id"] * 1000, event["attributes"]) for event in span["events"]),
            span["status"],
            span["status_message"] or "",
        )
        for span in listed
    ]


def real(name):
    """The spans of a real trace file."""
    return read_spans(TRACES / (name if "." in name else f"{name}.pb"))


def release_of(path):
    return "dotnet-1.17" if path.name.startswith("dotnet") else "python-1.26"


def named(spans, name):
    return [span for span in spans if span.name == name]


def changed(spans, name, attributes=None, *, index=0, **fields):
    """The spans, with one of that name altered. An attribute that is set to None is removed."""
    old = named(spans, name)[index]
    merged = {key: value for key, value in {**old.attributes, **(attributes or {})}.items() if value is not None}
    new = evolve(
        old, **{"attributes": merged, **({"name": fields.pop("rename")} if "rename" in fields else {}), **fields}
    )
    return [new if span is old else span for span in spans]
