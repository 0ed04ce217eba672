import asyncio

import pytest

from tests.observability.workflows import chain, finish, forward
from twinflow import traces
from twinflow.observability import _configure, configure_otel_providers


@pytest.mark.parametrize("protocol", ["http", "grpc"])
async def test_what_is_exported_is_counted_saved_and_read_again(api, protocol, tmp_path):
    async with traces.listen(port=0, grpc_port=0, save=tmp_path / "spans.pb") as listener:
        configure_otel_providers(otlp_endpoint=getattr(listener, protocol), otlp_protocol=protocol)
        await api.run(chain(api, forward, finish), "x")
        await asyncio.to_thread(_configure._providers().shut_down)
    spans = traces.read_spans(tmp_path / "spans.pb")
    assert listener.received == listener.saved == len(spans)
    assert traces.check(spans, "python").clean
    assert [span.attributes["executor.id"] for span in spans if span.name.startswith("executor.")] == ["a", "b"]
