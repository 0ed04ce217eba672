import json

import pytest
from attrs import evolve
from click.testing import CliRunner

from tests.traces import scenes
from tests.traces.recorded import recorded
from twinflow.cli import main
from twinflow.traces import TraceError, stats, write_otlp_json_lines
from twinflow.traces._stats import _naming


def test_outcomes_failures_and_counts(api):
    result = stats(scenes.orders(api))
    assert result.totals.outcomes == {"failed": 3, "waiting": 4, "completed": 293}
    assert [(g.executor, g.error, g.message, len(g.sessions)) for g in result.failures] == [
        ("charge", "ConnectionError", "the payment gateway refused card 187", 2),
        ("check_stock", "KeyError", "'SKU-9'", 1),
    ]
    assert {e.executor: (e.count, e.failures) for e in result.executors} == {
        "validate": (300, 0),
        "check_stock": (300, 1),
        "charge": (295, 2),
        "approve": (4, 0),
        "ship": (293, 0),
    }
    assert sum(period.sessions for period in result.periods.values()) == 300
    assert 6 <= len(result.periods) <= 13


def test_the_median_and_the_95th_percentile():
    lengths = iter(range(1, 301))
    spans = [
        evolve(s, end_ns=s.start_ns + next(lengths) * 10**6) if s.name == "executor.process validate" else s
        for s in scenes.orders()
    ]
    [validate] = [executor for executor in stats(spans).executors if executor.executor == "validate"]
    assert (validate.median_ms, validate.p95_ms, validate.total_ms) == (150.5, 285, 45_150)


def test_agents_count_when_they_speak():
    executors = {
        e.executor: (e.count, e.input_tokens, e.output_tokens) for e in stats(scenes.agents("group-chat")).executors
    }
    assert (executors["writer"], executors["lawyer"]) == ((2, 240, 60), (0, 0, 0))


def test_a_wait_for_a_person_is_no_part_of_a_duration():
    spans = scenes.agents("handoff-answered")
    answer = max(span.start_ns for span in spans if span.name == "invoke_workflow support")
    later = [scenes.delayed(span, 3600 * 10**9) if span.start_ns >= answer else span for span in spans]
    assert stats(later).totals == stats(spans).totals


def test_a_failed_build_and_a_sub_workflows_failure_are_counted():
    assert [group.error for group in stats(recorded("build-unreachable", "python-1.26")).failures] == [
        "GraphConnectivityError, while building"
    ]
    assert [group.executor for group in stats(recorded("nested-raises", "python-1.26")).failures] == ["sub/x"]


@pytest.mark.parametrize(
    ("choice", "count"),
    [
        ({"outcome": "waiting"}, 4),
        ({"search": "GATEWAY refused"}, 2),
        ({"search": "zoë o'neil 299"}, 1),
        ({"search": "?"}, 0),
    ],
)
def test_choosing_sessions(api, choice, count):
    assert stats(scenes.orders(api), **choice).totals.sessions == count


def test_workflows_that_share_a_name_are_counted_apart(api, monkeypatch):
    spans = scenes.namesakes(api)
    result = stats(spans)
    assert {name: totals.sessions for name, totals in result.workflows.items()} == {
        "orders (a to c) #1": 2,
        "orders (x to y)": 1,
        "orders (a to c) #2": 1,
    }
    assert sorted(executor.count for executor in result.executors if executor.executor == "b") == [1, 2]
    assert [stats(spans, workflow=name).totals.sessions for name in ("orders", "orders (x to y)")] == [4, 1]
    monkeypatch.setattr(_naming, "MOST_GRAPHS", 2)
    assert list(stats(spans).workflows) == ["orders"]


def test_a_failure_says_when_its_message_is_not_the_only_one():
    spans = [evolve(s, status_message=s.status_message.replace("refused card 41", "is down")) for s in scenes.orders()]
    assert [stats(own).failures[0].other_messages for own in (scenes.orders(), spans)] == [0, 1]


def test_notes_name_the_sub_workflow_and_where_a_run_hangs():
    all_spans = scenes.nested_wait(), scenes.nested_stall(), scenes.hung(scenes.nested_wait(), "sub")
    assert [stats(spans).sessions[0].note for spans in all_spans] == [
        *("sub/c awaits an answer", "the join into sub/d is stuck", "got as far as sub")
    ]


def test_a_misspelt_workflow():
    with pytest.raises(TraceError, match=r"no workflow 'order'\. There is 'orders'"):
        stats(scenes.orders(), workflow="order")


def test_the_command(tmp_path):
    write_otlp_json_lines([*scenes.orders(), *scenes.agents("group-chat")], path := tmp_path / "day.jsonl")
    lines = [" ".join(line.split()) for line in CliRunner().invoke(main, ["stats", str(path)]).stdout.splitlines()]
    assert lines[0] == "301 sessions: 3 failed, 4 waiting, 294 completed."
    assert [line for line in lines if line.endswith(":")] == [
        *("Workflows:", "Over time:", "Failures:", "Executors, by total time:", "Sessions, slowest first:")
    ]
    assert any(line.startswith("2 orders charge ConnectionError") for line in lines)
    assert lines[-1] == "... and 291 more. Pass --all to print them."
    data = json.loads(CliRunner().invoke(main, ["stats", str(path), "--json", "--workflow", "GroupChat"]).stdout)
    assert (data["totals"]["tokens"], len(data["sessions"]), data["failures"]) == (600, 1, [])
