import ast
import asyncio
import json
import subprocess
import sys
from dataclasses import make_dataclass
from pathlib import Path
from types import ModuleType

import pytest
from agent_framework import Agent, tool
from attrs import evolve

from docs.examples.migration.orders import ScriptedClient
from tests.traces.recorded import real, recorded
from tests.twins import Flow, output
from twinflow import WorkflowBuilder, WorkflowExecutor, clr_name, dotnet
from twinflow.testing import capture_spans, play, scripted_agent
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


def test_the_draft_has_the_tools_with_their_descriptions_and_parameters():
    source = scaffold(LOANS)
    assert 'name="verify_employer",\n    description="Looks an employer up in the payroll register.",\n)' in source
    assert "def verify_employer(employer: str) -> str:\n    raise NotImplementedError" in source


DEFINITIONS = "gen_ai.tool.definitions"


def with_definitions(text):
    return [
        evolve(s, attributes={**s.attributes, DEFINITIONS: text}) if DEFINITIONS in s.attributes else s for s in LOANS
    ]


def drafted_tools():
    (make,) = (function for name, function in vars(sys.modules["draft"]).items() if name.startswith("make_"))
    return {tool.name: tool for tool in make().default_options["tools"]}


@pytest.mark.parametrize("text", ["", '[{"name": "verify_em', "[1, null, {}]", '{"a": 1}'])
def test_without_definitions_the_calls_show_the_parameters(text):
    assert "def verify_employer(employer: str) -> str:\n    # These are the" in scaffold(with_definitions(text))


def test_parameters_from_calls_have_the_types_of_all_and_are_optional_if_one_lacks_them():
    calls = [{"order": 7, "cents": 1, "tags": ["a"]}, {"order": 8, "cents": 1.5, "tags": [], "note": "late"}]
    schema = {"type": "object", "properties": {}}
    refund = tool(lambda **_: "Done.", name="refund", schema=schema)
    agent = scripted_agent("billing", {"calls": [("refund", own) for own in calls]}, "Refunded.", tools=[refund])
    with capture_spans("python", enable_sensitive_data=True) as capture:
        asyncio.run(
            play(WorkflowBuilder(start_executor=agent).add_edge(agent, scripted_agent("b", "Bye.")).build(), "Hi")
        )
    spans = [evolve(s, attributes={k: v for k, v in s.attributes.items() if k != DEFINITIONS}) for s in capture.spans]
    assert "def refund(order: int, cents: float, tags: list[str], note: str | None = None) -> str:" in scaffold(spans)


def test_a_tool_keeps_the_schema_that_the_model_was_given(built, tmp_path):
    properties = {
        "limit": {"type": "integer", "default": 5},
        "postCode": {"type": "string", "description": EVIL[0]},
        "kind": {"$ref": "#/$defs/Kind"},
        "tags": {"type": ["array", "null"], "items": {"type": "string"}},
        "extra": {"anyOf": [{"type": "object"}, {"type": "null"}]},
    }
    plain = {"properties": properties, "required": ["postCode", "kind"], "$defs": {"Kind": {"enum": ["a", EVIL[3]]}}}
    odd = {"type": "object", "properties": {name: {"type": "string"} for name in ["from", *EVIL]}, "required": ["from"]}
    listed = [
        {"name": "find", "description": EVIL[2], "parameters": plain},
        {"function": {"name": "odd", "parameters": odd}},
    ]
    source = scaffold(with_definitions(json.dumps(listed)))
    built(source)
    tools = drafted_tools()
    found = tools["find"].parameters()
    assert (tools["find"].description, found["required"]) == (EVIL[2], ["postCode", "kind"])
    assert found["properties"].keys() == properties.keys()
    assert found["properties"]["postCode"]["description"] == EVIL[0]
    assert found["properties"]["kind"]["enum"] == ["a", EVIL[3]]
    assert "limit: int = 5,\n    tags: list[str] | None = None,\n    extra: dict[str, Any] | None = None," in source
    assert tools["odd"].parameters() == odd
    assert source.count("no call of this tool, and so not whether it needs approval") == 2
    assert source.isascii()
    (tmp_path / "draft.py").write_text(source)
    done = subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("profile", ["python", "dotnet-1.17"])
def test_a_sub_workflow_keeps_its_name(profile):
    with capture_spans(profile) as capture:
        inner = WorkflowExecutor(Flow("python", name="checks").step("a", output).build(), "inner")
        asyncio.run(play(WorkflowBuilder(start_executor=inner).build(), 1))
    assert 'name="checks"' in scaffold(capture.spans, api="python")
