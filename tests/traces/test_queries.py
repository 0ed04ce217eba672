import json
from pathlib import Path

import pytest

from tests.traces.recorded import recorded, recordings
from twinflow.traces import TraceError, check_queries, profile_changes


@pytest.fixture
def hits(tmp_path):
    def scan(text, source="dotnet", target="python", encoding="utf-8"):
        (path := tmp_path / "query.txt").write_bytes(text.encode(encoding))
        return check_queries([path], source, target).hits

    return scan


def brief(found):
    return [(hit.text, hit.change.effect, hit.change.new) for hit in found]


def words(release):
    spans = [span for scenario in recordings(release) for span in recorded(scenario, release)]
    spans = [span for span in spans if span.emitter.scope != "user"]
    fixed = ("edge_group.type", "edge_group.delivery_status")
    return (
        {span.name.split()[0] for span in spans}
        | {key for span in spans for key in span.attributes}
        | {span.attributes[key] for span in spans for key in fixed if key in span.attributes}
        | {event.name for span in spans for event in span.events if event.name != "exception"}
    )


@pytest.mark.parametrize(
    ("a", "b"), [("dotnet-1.17", "python-1.26"), ("python-1.26", "dotnet-1.17"), ("python-1.23", "python-1.26")]
)
def test_whatever_one_release_emits_and_the_other_does_not_is_a_change(a, b):
    listed = {change.old.split(" {")[0] for change in profile_changes(a, b) if change.effect == "stops matching"}
    # A .NET run never fails in the recordings, and under its profile has these when one does.
    assert words(a) - words(b) - {"workflow.error"} <= listed


def test_changes_between_python_releases():
    assert {(c.effect, c.old, c.new) for c in profile_changes("python-1.23", "python-1.26")} == {
        ("stops matching", "workflow.run", "invoke_workflow {gen_ai.workflow.name}"),
        ("stops matching", "workflow.name", "gen_ai.workflow.name"),
        ("added", None, "gen_ai.operation.name"),
    }
    assert profile_changes("python", "python") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_kql_by_line(hits, encoding):
    found = hits(
        '// café\r\ndependencies\r\n| where name == "workflow_invoke"\r\n'
        '| where customDimensions["executor.id"] == "a" and edge_group.type == "FanInEdgeRunner"\r\n',
        encoding=encoding,
    )
    assert [(hit.line, hit.text, hit.change.new) for hit in found] == [
        (3, "workflow_invoke", "workflow.run"),
        (4, "FanInEdgeRunner", "FanInEdgeGroup"),
    ]


def test_grafana_json_on_one_line(hits):
    queries = [
        '{ span.session.id = "1" }',
        '{ name =~ "workflow\\\\.session" }',
        "sum by (message_content)\nworkflow_invoke",
    ]
    found = hits(json.dumps({"targets": [{"query": query} for query in queries]}))
    assert [hit.change.new for hit in found] == [
        "twinflow.session.id",
        "workflow.run",
        "twinflow.message.content",
        "workflow.run",
    ]
    assert [hit.column for hit in found] == sorted({hit.column for hit in found})


def test_a_name_inside_a_longer_one_is_no_hit(hits):
    assert (
        hits("gen_ai.workflow.name workflow.name.first myworkflow.name workflow.running", "python-1.23", "python-1.26")
        == ()
    )


@pytest.mark.parametrize(
    ("query", "source", "target", "breaks"),
    [
        ('{ name = "executor.process" }', "python-classic", "python", True),
        ('{ name =~ "executor.process" }', "python-classic", "python", True),
        ('{ name =~ "executor.process.*" }', "python-classic", "python", False),
        ('where name startswith "executor.process"', "python-classic", "python", False),
        ('{ name = "executor.process price" }', "python", "python-classic", True),
        ('where name startswith "executor.process"', "python", "python-classic", False),
        ('{ name = "executor.process price" }', "dotnet", "python", False),
    ],
)
def test_a_suffix_that_comes_or_goes(hits, query, source, target, breaks):
    assert bool(hits(query, source, target)) == breaks


def test_values_that_change_or_change_meaning(hits):
    rule = "expr: status =~ 'dropped condition evaluated to false|dropped type mismatch|buffered'"
    assert brief(hits(rule, "python-1.26", "python")) == [
        ("dropped condition evaluated to false", "stops matching", "dropped condition false"),
        ("dropped type mismatch", "changes meaning", None),
    ]


def test_type_names(hits):
    assert brief(hits('executor.id = "a" && message.type = "System.Int32"')) == [
        ("System.Int32", "stops matching", "int")
    ]
    assert brief(hits('executor.id = "a" && message.type = "int" | toint(x), int', "python", "dotnet")) == [
        ("int", "stops matching", "System.Int32")
    ]


def test_the_span_that_a_query_names_picks_the_advice(hits):
    assert brief(hits('{ name = "message.send" && span.message.target_id = "a" }')) == [
        ("message.target_id", "stops matching", "message.destination_executor_id")
    ]


def test_folders_and_bad_paths(tmp_path):
    (tmp_path / "alerts").mkdir()
    (tmp_path / "alerts" / "a.yaml").write_text("span: workflow_invoke")
    (tmp_path / "logo.png").write_bytes(b"\x89PNG\x00workflow_invoke")
    report = check_queries([tmp_path], "dotnet", "python")
    assert (report.files, [hit.path for hit in report.hits]) == (1, [str(tmp_path / "alerts" / "a.yaml")])
    assert "Found no query on the workflow spans" in str(check_queries([tmp_path], "python", "dotnet"))
    for name, message in (("logo.png", "is not text"), ("absent", "cannot be read")):
        with pytest.raises(TraceError, match=message):
            check_queries([tmp_path / name], "dotnet", "python")


def test_each_query_of_a_file_has_its_findings_once_under_its_name():
    report = check_queries([Path(__file__).with_name("queries.kql")], "dotnet-1.17", "python-1.26")
    assert [(hit.query, hit.line, hit.text, hit.change.effect, hit.change.new) for hit in report.hits] == [
        ("Q2", 12, "Shop.Orders.Validate", "stops matching", "Validate"),
        ("Q4", 22, "edge_group.process", "stops matching", 'startswith "edge_group.process"'),
        ("Q6", 33, "Success", "changes meaning", None),
        ("Q7", 39, "startExecutorId", "stops matching", "start_executor_id"),
        ("Q7", 39, "edges", "stops matching", "edge_groups[].edges[]"),
        ("Q9", 50, "workflow.run", "matches nothing", None),
        ("Q10", 55, "invoke_workflow", "stops matching", 'startswith "invoke_workflow"'),
        ("Q12", 67, "dropped condition false", "stops matching", "dropped condition evaluated to false"),
    ]


def test_a_dashboard_is_read_panel_by_panel_and_only_its_queries(hits):
    runs = 'dependencies\n| where name == "workflow_invoke" // not workflow.session\n| where name != "workflow_invoke"'
    agents = 'dependencies | where name has "invoke_agent" | project customDimensions["session.id"], success'
    panels = [
        {"title": "workflow.session", "fieldConfig": {"id": "executor.type"}, "targets": [{"query": agents}]},
        {"type": "row", "title": "Detail"},
        {
            "id": 7,
            "targets": [{"refId": "A", "query": runs}, {"refId": "B", "filters": [{"value": "FanInEdgeRunner"}]}],
        },
    ]
    text = json.dumps({"panels": panels}, indent=2)
    found = hits(text, "dotnet-1.17", "python-1.26")
    assert [(hit.query, hit.text) for hit in found] == [
        ("panel 7 under Detail: A", "workflow_invoke"),
        ("panel 7 under Detail: B", "FanInEdgeRunner"),
    ]
    assert all(text.splitlines()[hit.line - 1][hit.column - 1 :].startswith(hit.text) for hit in found)
    assert [hit.query for hit in hits(json.dumps({"serializedData": text}))] == [hit.query for hit in found]


def test_a_file_with_no_workflow_query_is_clean(hits):
    assert hits('traces | where customDimensions["session.id"] != "" | project customDimensions["error.type"]') == ()


def test_a_query_of_agents_tokens_is_no_workflows_though_runs_have_those_attributes_too(hits):
    tokens = 'customDimensions["gen_ai.usage.input_tokens"]'
    assert hits(f'dependencies | where name has "invoke_agent" | project success, {tokens}') == ()


def test_a_template_with_comments_and_a_last_comma_is_read_as_json(hits):
    target = json.dumps({"query": 'dependencies | where name == "workflow_invoke"', "url": "https://x"})
    text = f'// "workflow.session"\n{{"title": "Runs", /* old */ "targets": [{target},],}}'
    assert [(hit.query, hit.line, hit.text) for hit in hits(text)] == [("Runs", 2, "workflow_invoke")]


def test_a_comment_ends_at_any_line_end(hits):
    assert [hit.line for hit in hits('// note\rdependencies | where name == "workflow_invoke"')] == [2]


def test_alert_rules_are_named(hits):
    rules = "rules:\n  - alert: Slow\n    expr: x{span_name='workflow_invoke'}\n  - alert: Stuck # workflow.session\n"
    assert [hit.query for hit in hits(rules + "    expr: y{edge_group_type='FanInEdgeRunner'}")] == ["Slow", "Stuck"]


def test_a_name_in_another_case_counts_where_the_operator_ignores_case(hits):
    for test in ('=~ "Workflow_Invoke"', 'in~ ("x", "WORKFLOW_INVOKE")', 'startswith "Workflow_Invoke"'):
        assert [hit.change.new for hit in hits(f"dependencies | where name {test}")] == ["workflow.run"]
    assert hits('dependencies | where name == "Workflow_Invoke"') == ()
