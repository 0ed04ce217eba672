import os
import socket

import pytest

from tests.temporal.cluster import Cluster
from twinflow.temporal import connect


@pytest.fixture(autouse=True)
def no_ambient_temporal_settings(monkeypatch, tmp_path):
    """A developer's own settings must not send a test to a real cluster."""
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    config = tmp_path / "temporal.toml"
    config.touch()
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(config))


@pytest.fixture
def address():
    found = os.environ.get("TWINFLOW_TEST_TEMPORAL_ADDRESS")
    if not found:
        pytest.skip("needs a Temporal server: run .ci/temporal DIR PORT, and set TWINFLOW_TEST_TEMPORAL_ADDRESS")
    return found


@pytest.fixture
def closed_address():
    """A loopback port that is ours for the test, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.fixture
async def cluster(address):
    return Cluster(await connect(address))
