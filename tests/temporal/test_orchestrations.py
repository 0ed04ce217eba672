import pytest

from tests.orchestrations.teams import OPTIONS, essence, played, scenario
from twinflow.testing import record


@pytest.mark.load
@pytest.mark.parametrize("pattern", OPTIONS)
async def test_a_team_has_the_conversation_that_it_has_locally(address, api, pattern):
    team = scenario(pattern, stream=api == "dotnet")
    remote, local = essence(await record(team, api, None, temporal=address)), await played(team, api)
    for step in [*remote["outputs"], *local["outputs"]] if pattern == "concurrent" else ():
        step.sort(key=lambda message: message["author"])  # Agents that work at once may stream in either order.
    assert remote == local
