"""The conformance scenarios, on Temporal beside the local host."""

import asyncio
import json
import os
from collections import Counter
from functools import partial
from pathlib import Path

import pytest
from click.testing import CliRunner

from compat.compare import difference, load
from tests.temporal.cluster import assert_same_trace
from twinflow.cli import main
from twinflow.testing import SpanCapture, build_workflow, play, read_scenarios
from twinflow.testing._script import decode
from twinflow.testing._temporal import play_on_temporal

COMPAT = Path(__file__).parents[2] / "compat"
RELEASES = {"python": "python-1.26", "dotnet": "dotnet-1.17"}
GRAPHS = int(os.environ.get("TWINFLOW_TEST_TEMPORAL_GRAPHS", "12"))
"""How many of the 100 generated graphs to play."""


def recordings_of(name, api):
    return load(COMPAT / "recordings" / f"{name}.{RELEASES[api]}.jsonl")


def without_races(name, api):
    """Both hosts commit turns in one order, so only a read of flat state that a sibling writes can tell them apart."""
    recorded = recordings_of(name, api)

    def is_fit(scenario):
        recording = recorded[scenario["id"]]
        races = api == "python" and recording["order_dependent"] and '"state"' in json.dumps(scenario)
        return not (races or recording["build_error"] or scenario["id"].startswith("build-"))

    return list(filter(is_fit, read_scenarios(COMPAT / "scenarios" / f"{name}.jsonl", api)))


async def played_with(player, scenario, api):
    capture = SpanCapture()
    workflow = build_workflow(scenario, api, profile=api, tracer_provider=capture.tracer_provider)
    played = await player(workflow, decode(scenario["input"]), list(map(decode, scenario.get("responses") or ())))
    assert not capture.unended
    return played, capture.spans


@pytest.mark.parametrize(("name", "count"), [("named", None), ("graphs", GRAPHS)])
@pytest.mark.load
async def test_scenarios_without_races_play_as_they_do_locally(address, api, name, count):
    slots = asyncio.Semaphore(6)

    async def compare(scenario):
        local, local_spans = await played_with(play, scenario, api)
        async with slots:
            remote, spans = await played_with(partial(play_on_temporal, address=address), scenario, api)
        assert (remote.outputs, remote.requests, remote.outcome) == (local.outputs, local.requests, local.outcome)
        assert (type(remote.error), str(remote.error)) == (type(local.error), str(local.error))
        assert Counter(remote.events) == Counter(local.events)
        if local_spans or spans:
            assert_same_trace(local_spans, spans)

    scenarios = without_races(name, api)[:count]
    assert len(scenarios) >= 10
    results = await asyncio.gather(*map(compare, scenarios), return_exceptions=True)
    assert {s["id"]: repr(result) for s, result in zip(scenarios, results, strict=True) if result is not None} == {}


def write_scenarios(path, api, *ids):
    scenarios = [s for s in read_scenarios(COMPAT / "scenarios" / "named.jsonl", api) if s["id"] in ids]
    path.write_text("".join(f"{json.dumps(scenario)}\n" for scenario in scenarios), encoding="utf-8")
    return str(path)


def test_record_covers_the_real_runtimes_recordings(address, api, tmp_path):
    ids = ("chain-named", "request-answered", "raise-later")
    file = write_scenarios(tmp_path / "some.jsonl", api, *ids)
    done = CliRunner().invoke(main, ["record", file, "--api", api, "--profile", RELEASES[api], "--temporal", address])
    assert done.exit_code == 0, done.output
    ours = {recording["scenario"]: recording for recording in map(json.loads, done.stdout.splitlines())}
    assert {key: difference(recordings_of("named", api)[key], ours[key]) for key in ids} == dict.fromkeys(ids)


def test_record_names_a_server_that_it_cannot_reach(closed_address, tmp_path):
    file = write_scenarios(tmp_path / "one.jsonl", "python", "request-answered")
    done = CliRunner().invoke(main, ["record", file, "--api", "python", "--temporal", closed_address])
    assert done.exit_code == 2
    assert f"Cannot reach a Temporal server at '{closed_address}'" in done.stderr
