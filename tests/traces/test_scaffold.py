import ast
import asyncio
import json
import subprocess
import sys
from dataclasses import make_dataclass
from pathlib import Path
from types import ModuleType

import pytest
from agent_framework import Agent
from attrs import evolve

from docs.examples.migration.orders import ScriptedClient
from tests.traces.recorded import real, recorded
from tests.twins import Flow, output
from twinflow import clr_name, dotnet
from twinflow.testing import capture_spans, play
from twinflow.traces import TraceError, extract_facts, read_spans, scaffold
from twinflow.traces._compare._graphs import graph_differences

ROOT = Path(__file__).parents[2]
LOANS = read_spans(ROOT / "docs/examples/loans/traces")
SCENARIOS = ["diamond-sensitive", "nested", "request-answered", "switch-second", "condition-true", "raise-later"]
SCENARIOS += [f"graph-1-{number}" for number in range(12)]
EVIL = [
    'a"); __import__("os").system("x") #',
    "class",
    "1st\n\\",
    "'''\"\"\"",
    "Workflow",
    "\u202e\U0001f600",
    "builder",
]


@pytest.fixture
def built(monkeypatch):
    def build(source):
        monkeypatch.setitem(sys.modules, "draft", module := ModuleType("draft"))
        exec(source, vars(module))
        with capture_spans("python") as capture:
            module.build()
        return capture.facts.builds[-1].graph

    return build


def test_a_dictionary_is_not_drafted_as_a_class():
    orders = [
        {"Currency": "EUR", "Rates": {"EUR": 1, "USD": 2}, "Stock": {"Bolts": 3}, "Size": {"Width": 1, "Height": 2}},
        {"Currency": "USD", "Rates": {"EUR": 1, "USD": 3}, "Stock": {"Nuts": 4}, "Size": {"Width": 1, "Height": 2}},
    ]
    with capture_spans("dotnet-1.17", enable_sensitive_data=True) as capture:
        workflow = Flow("dotnet").step("a", output).build()
        for order in orders:
            asyncio.run(play(workflow, make_dataclass("Order", list(order))(**order)))
    assert "    rates: dict[str, int]\n    stock: dict[str, int]\n    size: Size\n" in scaffold(capture.spans)


def test_the_draft_of_an_agent_after_a_join_builds(built):
    with capture_spans("dotnet-1.17") as capture:
        a, b, c, d = (Agent(ScriptedClient(), name=name, id=name) for name in "abcd")
        builder = dotnet.WorkflowBuilder(a).AddFanOutEdge(a, [b, c]).AddFanInBarrierEdge([b, c], d)
        asyncio.run(play(builder.WithOutputFrom(d).Build(), "hello"))
    assert list(graph_differences(capture.facts.builds[-1].graph, built(scaffold(capture.spans)), str, ())) == []


def hostile():
    """The loans traces, with executors' ids, a type's name and the keys of a payload replaced."""
    names = dict(
        zip(["intake", "credit_check", "affordability", "score", "approve", "decline", "brief"], EVIL, strict=True)
    )
    keys = {"Contoso.Loans.Finding": EVIL[0], "PostCode": EVIL[0], "Lender": "class", "TermMonths": "__init__"}

    def changed(value):
        if not isinstance(value, str):
            return value
        for old, new in (names | keys).items():
            value = new if value == old else value.replace(json.dumps(old), json.dumps(new))
        return value

    return [evolve(span, attributes={key: changed(value) for key, value in span.attributes.items()}) for span in LOANS]


@pytest.mark.parametrize("api", ["python", "dotnet"])
@pytest.mark.parametrize("release", ["dotnet-1.17", "python-1.26"])
def test_the_draft_builds_the_recorded_graph(built, release, api):
    drafted = 0
    for spans in [LOANS, *(recorded(scenario, release) for scenario in SCENARIOS)]:
        if graph := extract_facts(spans).runs[0].graph:
            assert list(graph_differences(graph, built(scaffold(spans, api)), str, ())) == []
            drafted += 1
    assert drafted > 15


def test_a_sub_workflow_is_drafted_with_its_host(built):
    (nested,) = built(scaffold(real("dotnet-nested"))).nested.values()
    assert nested.executors.keys() == extract_facts(real("dotnet-nested")).runs[0].nested[0].graph.executors.keys()


def test_the_classes_have_their_clr_names_and_the_fields_that_the_payloads_show():
    source = scaffold(LOANS)
    assert '@clr_name("Contoso.Loans.Ruling")\n@dataclass(frozen=True)\nclass Ruling:\n    verdict: int\n' in source
    for line in ("co_signer: Applicant | None", "amount: Decimal", "findings: list[Finding]", "submitted_at: datetime"):
        assert f"    {line}\n" in source


@pytest.mark.parametrize("api", ["python", "dotnet"])
def test_names_from_a_trace_stay_data(built, api):
    source = scaffold(hostile(), api)
    assert set(EVIL) <= built(source).executors.keys()
    assert "__import__" not in {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    assert source.isascii()


def test_the_drafts_pass_ruff(tmp_path):
    for name, spans in {"loans": LOANS, "hostile": hostile(), "nested": real("python-nested")}.items():
        for api in ("python", "dotnet"):
            (tmp_path / f"{name}_{api}.py").write_text(scaffold(spans, api))
    for arguments in (["check", "--isolated"], ["check", "--config", ROOT / "pyproject.toml"]):
        done = subprocess.run([sys.executable, "-m", "ruff", *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout


def test_traces_without_one_graph_are_refused():
    with pytest.raises(TraceError, match=r"Add the workflow\.build span"):
        scaffold([span for span in LOANS if span.name != "workflow.build"])
    both = [*LOANS, *real("dotnet-switch-second")]
    with pytest.raises(TraceError, match="Choose one with --workflow"):
        scaffold(both)
    assert scaffold(both, workflow="loan-decision") == scaffold(LOANS)


def test_classes_with_one_short_name_or_a_field_in_another_script_are_drafted(built):
    placed = clr_name("Shop.Orders.Result")(make_dataclass("Placed", ["Id", "Straße"]))
    paid = clr_name("Shop.Billing.Result")(make_dataclass("Paid", ["Invoice"]))
    with capture_spans("dotnet-1.17", enable_sensitive_data=True) as capture:
        a = dotnet.BindAsExecutor(lambda _: paid("i"), "a", messageType=placed, resultType=paid)
        b = dotnet.BindAsExecutor(lambda _: 1, "b", messageType=paid, resultType=int)
        builder = dotnet.WorkflowBuilder(a).AddEdge(a, b, lambda _: False, messageType=paid).AddEdge(a, b)
        asyncio.run(play(builder.Build(), placed(1, "x")))
    source = scaffold(capture.spans, "dotnet")
    assert "class Result:\n    id: int\n    straße: str\n" in source
    assert '"Shop.Billing.Result")\n@dataclass(frozen=True)\nclass Result2:\n    invoice: str\n' in source
    assert list(graph_differences(capture.facts.builds[-1].graph, built(source), str, ())) == []


def test_the_draft_has_the_tools_that_were_called():
    assert '@tool(name="verify_employer")\ndef verify_employer()' in scaffold(LOANS)
