import sys

import pytest

from tests.twins import APIS


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(autouse=True)
def upstreams_switches():
    """Ours set upstream's too, and a disabled one stays so."""
    module = sys.modules.get("agent_framework.observability")
    before = module and dict(vars(module.OBSERVABILITY_SETTINGS))
    yield
    if (module := sys.modules.get("agent_framework.observability")) is not None:
        vars(module.OBSERVABILITY_SETTINGS).update(before or vars(module.ObservabilitySettings()))
