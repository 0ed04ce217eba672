"""Each API covers every agent recording of its runtime, but for the ledger."""

import pytest

from compat.agents.compare import Judge
from compat.agents.corpus import FILES, LEDGER, ours, recordings, scenarios


@pytest.mark.parametrize("api", FILES)
async def test_exactly_the_recordings_in_the_ledger_are_not_covered(api):
    assert recordings(api).keys() == scenarios().keys()
    problems = {}
    for name, real in recordings(api).items():
        if problem := next(Judge(scenarios()[name], real).differences(await ours(api, name)), None):
            problems[api, name] = problem
    assert {key: problem for key, problem in problems.items() if key not in LEDGER} == {}
    assert problems.keys() == {key for key in LEDGER if key[0] == api}
