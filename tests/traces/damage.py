"""Random damage to trace files and to spans, for fuzzing."""

import json
from contextlib import suppress

from attrs import evolve

from twinflow.profiles import PROFILES
from twinflow.traces import Link, TraceError, check, diff, explain, render_page, stats, translate

ODD_JSON = [None, True, 0, -1, 2**70, 1e400, 1.5, "", "x", "0x", "=", "\ud800", [], [[]], [None], {}, {"a": {}}, [{}]]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2,
    1.5,
    float("nan"),
    float("inf"),
    "",
    "a",
    "b",
    "x[]",
    "{}",
    "[1]",
    b"\xff",
    (),
    ("a",),
    ("a", "d"),
    (1,),
    {"a": 1},
]
KEYS = sorted({a.key for p in PROFILES.values() for shape in p.spans.values() for a in shape.attributes})
KEYS += ["twinflow.inferred", "twinflow.unknown", "twinflow.translated_from"]


def damage_bytes(data, random):
    at, length = random.randrange(len(data)), random.choice([1, 1, 2, 8, 60, 900])
    filler = random.choice([b"", random.randbytes(length), data[random.randrange(len(data)) :][:length], b"\n"])
    return data[:at] if random.random() < 0.15 else data[:at] + filler + data[at + random.choice([0, length]) :]


def damage_json(text, random):
    document = json.loads(text)
    places = []
    waiting = [document]
    while waiting:
        holder = waiting.pop()
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        places += [(holder, key) for key in keys]
        waiting += [holder[key] for key in keys if isinstance(holder[key], dict | list)]
    holder, key = random.choice(places)
    if random.random() < 0.25:
        del holder[key]
    else:
        holder[key] = random.choice(ODD_JSON)
    return json.dumps(document)


def damage_spans(spans, random):
    spans = list(spans)
    for _ in range(random.choice([1, 1, 2, 5])):
        at, other = random.randrange(len(spans)), random.choice(spans)
        span = spans[at]
        attributes = dict(span.attributes)
        key = random.choice([*attributes, random.choice(KEYS)])
        if key == "workflow.definition" and str(attributes.get(key)).startswith('{"'):
            attributes[key] = damage_json(attributes[key], random)
        else:
            attributes[key] = random.choice([*ODD_VALUES, *other.attributes.values()])
        changes = [
            {"attributes": attributes},
            {"attributes": attributes},
            {"attributes": {k: v for k, v in span.attributes.items() if k != key}},
            {"attributes": other.attributes, "name": other.name},
            {"name": other.name},
            {"parent_id": random.choice([other.span_id, None, "f" * 16]), "trace_id": other.trace_id},
            {"links": (*span.links[: random.randrange(2)], Link(*other.key))},
            {"links": (), "events": ()},
            {"start_ns": other.end_ns},
            {"start_ns": 0, "end_ns": 0},
            {"status": "ERROR"},
            {"span_id": other.span_id},
        ]
        spans[at] = evolve(span, **random.choice(changes))
        if len(spans) > 1 and random.random() < 0.2:
            spans.remove(other if other in spans else spans[0])
    return spans


def use_every_tool(spans, original, target):
    str(check(spans))
    str(check(spans, target))
    str(diff(spans, original))
    str(explain(spans))
    str(stats(spans))
    render_page(spans)
    translated = translate(spans, target).spans
    with suppress(TraceError):  # There may be no such executor.
        str(explain(spans, why="b"))
    return translated
