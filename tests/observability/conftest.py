import pytest

from tests.observability.process import listening
from tests.observability.process import no_providers as no_providers
from tests.observability.signals import api as api


@pytest.fixture(autouse=True)
def _start_unconfigured(no_providers):
    pass


@pytest.fixture(params=["http/protobuf", "grpc"])
def receiver(request):
    with listening(request.param) as receiver:
        yield receiver


@pytest.fixture
def http_receiver():
    with listening("http/protobuf") as receiver:
        yield receiver
