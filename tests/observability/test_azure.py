"""What `azure_monitor_options` does on its own. `.ci/vendors` runs it with Azure's exporter."""

import json
from types import SimpleNamespace

from tests.observability.signals import signals as signals
from tests.observability.workflows import chain, finish, forward
from twinflow._telemetry.settings import GLOBAL
from twinflow.observability import azure_monitor_options, enable_instrumentation


async def test_what_azures_exporter_drops_comes_back_under_its_own_name(api, signals, monkeypatch):
    monkeypatch.setattr(GLOBAL, "copy_attributes", None)
    hook = azure_monitor_options()["raw_request_hook"]
    enable_instrumentation(profile="dotnet")
    await api.run(chain(api, forward, finish), "x")
    [send] = [span for span in signals.spans() if span.name == "message.send"]
    kept = {key: value for key, value in send.attributes.items() if not key.startswith("message.")}
    sent = []
    request = SimpleNamespace(
        data=json.dumps([{"data": {"baseData": {"properties": kept}}}]), set_json_body=sent.extend
    )
    hook(SimpleNamespace(http_request=request))
    own = {key: value for key, value in send.attributes.items() if not key.startswith("twinflow.azure.")}
    assert "message.source_id" in own
    assert sent == [{"data": {"baseData": {"properties": own}}}]
