"""Under its release profile, each API covers every recording of its runtime."""

from contextlib import nullcontext

import pytest

from compat.compare import difference
from compat.corpus import DEPARTURES, FOLDER, RECORDING_FILES, recordings, scenarios
from compat.record_upstream import record_upstream
from twinflow.testing import ordered_turns, record, recorded_order, without_disable_options


@pytest.mark.parametrize("host", ["local", "ordered"])
@pytest.mark.parametrize(("set_name", "profile"), RECORDING_FILES)
async def test_every_recording_is_covered(set_name, profile, host):
    problems = {}
    for name, expected in recordings(set_name, profile).items():
        api = expected["runtime"]
        if (api, name) in DEPARTURES or (host == "local" and expected["order_dependent"]):
            continue
        scenario = scenarios(api)[name]
        with ordered_turns(recorded_order(expected)) if host == "ordered" else nullcontext():
            ours = await record(without_disable_options(scenario) if api == "python" else scenario, api, profile)
        problems[name] = difference(expected, ours)
        if host == "ordered" and not problems[name]:
            # The comparer ignores order, but here there is no excuse for another.
            assert ours["outputs"] == expected["outputs"], name
            assert [e for e in ours["events"] if "warning" not in e["type"].lower()] == expected["events"], name
    assert len(problems) > 50
    assert {name: problem for name, problem in problems.items() if problem} == {}


def test_no_file_or_scenario_is_left_out():
    files = {f"{set_name}.{profile}.jsonl" for set_name, profile in RECORDING_FILES}
    assert {file.name for file in (FOLDER / "recordings").iterdir()} == files
    for api, profile in (("dotnet", "dotnet-1.17"), ("python", "python-1.26")):
        assert {*recordings("named", profile), *recordings("graphs", profile)} == set(scenarios(api))


async def test_upstream_still_does_what_its_recordings_say():
    """This also shows that our scenario builder is the program that was recorded."""
    for name, expected in recordings("named", "python-1.26").items():
        live = await record_upstream(scenarios("python")[name])
        assert (name, difference(expected, live), difference(live, expected)) == (name, None, None)
