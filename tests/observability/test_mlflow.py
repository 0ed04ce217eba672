"""A run goes to a real back end, and comes back with the same spans, parents and links."""

import asyncio
import base64
import os

import pytest
import requests
from opentelemetry import trace

from tests.observability.process import listening
from tests.observability.workflows import diamond
from twinflow.observability import configure_otel_providers, flush_otel_providers

URL = os.environ.get("TWINFLOW_TEST_MLFLOW_URL")

pytestmark = pytest.mark.skipif(not URL, reason="Start MLflow with .ci/mlflow, and set TWINFLOW_TEST_MLFLOW_URL.")


def raw(id):
    return base64.b64decode(id or "")


@pytest.mark.parametrize("profile", ["dotnet", "python"])
def test_spans_parents_and_links_come_back(api, profile):
    os.environ["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{URL}/v1/traces"
    os.environ["OTEL_EXPORTER_OTLP_TRACES_HEADERS"] = "x-mlflow-experiment-id=0"
    configure_otel_providers(profile=profile)
    # A second OTLP destination shows what was sent. An exporter in memory would take the spans off the quick path.
    with listening("grpc") as local:
        configure_otel_providers(vs_code_extension_port=local.port)
        assert len(trace.get_tracer_provider().queues) == 2
        asyncio.run(api.run(diamond(api, 3), "x"))
        assert flush_otel_providers()

    sent = [span for span in local.spans if span.name != "workflow.build"]
    (trace_id,) = {span.trace_id for span in sent}
    reply = requests.get(f"{URL}/api/3.0/mlflow/traces/get", {"trace_id": f"tr-{trace_id.hex()}"}, timeout=30)
    reply.raise_for_status()
    assert {
        raw(span["span_id"]): (
            span["name"],
            raw(span.get("parent_span_id")),
            [raw(link["span_id"]) for link in span.get("links", ())],
        )
        for span in reply.json()["trace"]["spans"]
    } == {span.span_id: (span.name, span.parent_span_id, [link.span_id for link in span.links]) for span in sent}
    assert max(len(span.links) for span in sent) == 3
