import pytest

from tests.orchestrations.teams import OPTIONS, essence, played, scenario
from twinflow.testing import record


@pytest.mark.load
@pytest.mark.parametrize("pattern", OPTIONS)
async def test_a_team_has_the_conversation_that_it_has_locally(address, api, pattern):
    team = scenario(pattern, stream=api == "dotnet")
    assert essence(await record(team, api, None, temporal=address)) == await played(team, api)
