"""Every metric, label and label value in the example dashboard and alert rules is one that a run really sends."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.observability.receiver import attributes_of
from tests.observability.workflows import APIS, chain, fail, finish, forward
from twinflow import Retry
from twinflow.observability import configure_otel_providers, flush_otel_providers

EXAMPLES = Path(__file__).parents[2] / "docs/examples/grafana"
PROMQL = {"sum", "rate", "increase", "histogram_quantile", "topk", "label_values", "by", "or", "unless", "offset"}


def queries():
    """Each with the text that names its labels."""
    dashboard = json.loads((EXAMPLES / "dashboard.json").read_text(encoding="utf-8"))
    (group,) = yaml.safe_load((EXAMPLES / "alerts.yml").read_text(encoding="utf-8"))["groups"]
    yield from ((each["expr"], each["legendFormat"]) for panel in dashboard["panels"] for each in panel["targets"])
    yield from ((each["query"], "") for each in dashboard["templating"]["list"] if each["type"] == "query")
    yield from ((rule["expr"], rule["annotations"]["summary"]) for rule in group["rules"])


async def run_into_everything(api):
    def condition(value):
        raise KeyError(value)

    asking = await api.run(chain(api, "ask", finish, name="orders"), "x", checkpoints=True)
    await asking.answer("yes")
    await api.run(chain(api, forward, fail, name="orders", policy={"retry": Retry(2, delay=0)}), "x")
    a, b, c = (api.step(id, forward) for id in "abc")
    await api.run(api.build(a, [(a, b, condition)], name="orders"), "x")
    await api.run(api.build(a, [(a, b, lambda value: False), ([a, b], c)], name="orders"), "x")


@pytest.fixture
async def series(http_receiver):
    """Each metric's labels and their values, as Prometheus names what it is sent over OTLP."""
    configure_otel_providers(otlp_endpoint=http_receiver.endpoint, otlp_protocol="http")
    await run_into_everything(APIS[0])
    assert flush_otel_providers()
    found = {}
    for name, metric in http_receiver.metrics.items():
        labels = {"job": set()}
        for _, point in http_receiver.points(name):
            for key, value in attributes_of(point).items():
                labels.setdefault(key.replace(".", "_"), set()).add(json.dumps(value).strip('"'))
        base = name.replace(".", "_") + ("_seconds" if metric.unit == "s" else "")
        if metric.HasField("histogram"):
            found |= {f"{base}_count": labels, f"{base}_sum": labels, f"{base}_bucket": labels | {"le": set()}}
        else:
            found[base + ("_total" if metric.sum.is_monotonic else "")] = labels
    return found


def test_every_name_is_one_that_we_send(series):
    used = set()
    for query, caption in queries():
        words = set(re.findall(r"\b[a-z_]\w*", re.sub(r'"[^"]*"|\[[^]]*]', "", query))) - PROMQL
        words |= set(re.findall(r"(?:{{|\$labels\.)(\w+)", caption))
        metrics = words & series.keys()
        assert metrics, query
        used |= metrics
        for metric in metrics:
            assert words - metrics <= series[metric].keys(), query
            for label, values in re.findall(r'(\w+)=~?"([^"$]+)"', query):
                assert set(values.split("|")) <= series[metric][label], query
    assert {re.sub("_(bucket|count|sum)$", "", name) for name in series.keys() - used} <= {
        name.removesuffix("_bucket") for name in used
    }, "A metric has no panel."
