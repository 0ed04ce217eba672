import pytest

from tests.twins import APIS


@pytest.fixture(params=APIS)
def api(request):
    return request.param
