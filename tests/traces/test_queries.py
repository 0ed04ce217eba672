import json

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
    assert brief(hits('message.type = "System.Int32"'))[1] == ("System.Int32", "stops matching", "int")
    assert brief(hits('message.type = "int" | toint(x), int', "python", "dotnet"))[1:] == [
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
    assert "Found no span name" in str(check_queries([tmp_path], "python", "dotnet"))
    for name, message in (("logo.png", "is not text"), ("absent", "cannot be read")):
        with pytest.raises(TraceError, match=message):
            check_queries([tmp_path / name], "dotnet", "python")
