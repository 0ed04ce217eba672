"""Damaged input gives a result or a `TraceError`, and nothing else."""

import io
from contextlib import suppress
from random import Random

from tests.traces.damage import damage_bytes, damage_json, damage_spans, use_every_tool
from tests.traces.formats import jaeger, protobuf_json
from tests.traces.recorded import FILES, changed, real
from twinflow.profiles import PROFILES
from twinflow.traces import TraceError, check, read_spans


def survivors(make_spans, cases):
    """How many damaged inputs got through every tool."""
    original, count = real("python-diamond-sensitive"), 0
    for seed in range(cases):
        with suppress(TraceError):
            random = Random(seed)
            use_every_tool(make_spans(random), original, random.choice(list(PROFILES)))
            count += 1
    return count


def test_damaged_bytes():
    files = [path.read_bytes() for path in FILES]
    assert 0 < survivors(lambda random: read_spans(io.BytesIO(damage_bytes(random.choice(files), random))), 150) < 150


def test_json_of_the_wrong_shape():
    texts = [protobuf_json("python-raise-later.pb"), jaeger(real("dotnet-raise-later"))]
    assert 0 < survivors(lambda r: read_spans(io.BytesIO(damage_json(r.choice(texts), r).encode())), 60) < 60


def test_damaged_spans():
    traces = [read_spans(path) for path in FILES]
    assert survivors(lambda random: damage_spans(random.choice(traces), random), 80) > 60


def test_a_map_as_a_workflow_id():
    spans = changed(real("dotnet-chain-named"), "workflow.session", {"workflow.id": {"a": 1}})
    assert [finding.id for finding in check(spans).violations] == ["wrong-type"]
