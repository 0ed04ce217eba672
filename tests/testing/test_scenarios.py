import json
from copy import deepcopy

import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from tests.testing.examples import chain, direct, output, scenario, send, step
from twinflow.profiles import UnknownProfileError
from twinflow.testing import ScenarioError, _script, build_workflow, play, read_scenarios, record, validate_scenario
from twinflow.testing.strategies import scenarios, telemetry_options

ACTION = "workflow.executors.0.actions.0"


def changed(path, value):
    example = holder = chain()
    *way, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in way:
        holder = holder[key]
    if value is ...:
        del holder[last]
    else:
        holder[last] = value
    return example


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("id", ..., "id is missing"),
        ("input", 1.5, "input must be a whole number, a string, or an order"),
        ("input", True, "input must be a whole number"),
        ("input", {"Id": 1}, "input.Note is missing"),
        ("only", "java", 'only must be one of "dotnet", "python", but is "java"'),
        ("options", {"DisableAll": True}, "options.DisableAll is not a known field"),
        ("options", {"DisableMessageSend": "false"}, "options.DisableMessageSend must be true or false"),
        ("responses", [1, None], "responses[1] must be"),
        ("workflow.start", "c", "workflow.start must be the id of one of this workflow's executors"),
        ("workflow.executors.1.id", "a", "workflow.executors[1].id must be an id that no earlier executor has"),
        ("workflow.executors.0.accepts", ["float"], "workflow.executors[0].accepts[0] must be one of"),
        ("workflow.executors.0.kind", "agent", "workflow.executors[0].kind must be"),
        (f"{ACTION}.do", "exec", "workflow.executors[0].actions[0].do must be one of"),
        (f"{ACTION}.do", "return", 'mark the scenario "only": "dotnet"'),
        (f"{ACTION}.value", "__import__('os')", "workflow.executors[0].actions[0].value must be one of"),
        (f"{ACTION}.if", {"mod": [0, 0]}, "actions[0].if.mod[0] must be a whole number from 1"),
        ("workflow.edges.0.to", "nobody", "workflow.edges[0].to must be the id of"),
        ("workflow.edges.0", {"kind": "multi_select", "from": "a", "to": ["b"], "when": []}, "edges[0].when must be"),
        ("workflow.edges.0", {"kind": "switch", "from": "a", "cases": []}, "edges[0].default must be the id of"),
    ],
)
def test_a_malformed_line_is_named_with_its_file_and_field(tmp_path, path, value, message):
    file = tmp_path / "cases.jsonl"
    file.write_text(f"{json.dumps(chain(id='good'))}\n\n{json.dumps(changed(path, value))}\n")
    with pytest.raises(ScenarioError) as raised:
        read_scenarios(file, "python")
    assert str(raised.value).startswith(f"{file}, line 3: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (json.dumps(chain(), indent=2).encode(), "line 1: this is not JSON"),
        (json.dumps([chain()]).encode(), "line 1: the line must be an object"),
        (b'{"id": "a", "id": "b"}', "line 1: the field 'id' appears twice"),
        (b"[" * 100_000, "line 1: this is not JSON (it is nested too deeply"),
        (f"{json.dumps(chain())}\n".encode() * 2, "line 2: id is 'example', as on an earlier line"),
        (b'\n{"id": "caf\xe9"}', "line 2: this is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_scenario_file_is_refused(tmp_path, content, message):
    (tmp_path / "cases.jsonl").write_bytes(content)
    with pytest.raises(ScenarioError) as raised:
        read_scenarios(tmp_path / "cases.jsonl")
    assert message in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_reads_the_same(tmp_path, encoding):
    examples = [chain(input="é\u2028"), chain(id="other", only=None)]
    text = "".join(json.dumps(example, ensure_ascii=False) + "\r\n" for example in examples)
    (tmp_path / "cases.jsonl").write_bytes(text.encode(encoding))
    assert read_scenarios(tmp_path / "cases.jsonl") == examples


def test_nesting_has_a_limit():
    example = chain()
    for _ in range(17):
        example = scenario([{"id": "sub", "kind": "workflow", "workflow": example["workflow"]}])
    with pytest.raises(ScenarioError, match="more than 16 workflows deep"):
        validate_scenario(example)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@given(scenarios(options=telemetry_options()), st.data())
def test_any_damage_is_a_scenario_error_or_harmless(example, data):
    assert validate_scenario(example, "python") is example
    for junk in (None, [], {}, [[]], {"lt": []}, "", -1, 1.5, True):
        damaged = deepcopy(example)
        holder, key = data.draw(st.sampled_from(list(places(damaged))))
        holder[key] = junk
        try:
            validate_scenario(damaged)
        except ScenarioError as error:
            assert "must be" in str(error) or "is missing" in str(error) or "not a known" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    "feature",
    [
        *('"fan_out"', '"multi_select"', '"switch"', '"fan_in"', '"request"', '"pause"', '"target"', '"state"'),
        *('"do": "raise"', '"when": "raise"', '"kind": "workflow"', '"from": "n1", "to": "n0"'),
    ],
)
def test_the_strategy_reaches(feature):
    quickly = settings(phases=[Phase.generate], max_examples=1000)
    assert feature in json.dumps(find(scenarios(), lambda example: feature in json.dumps(example), settings=quickly))


async def test_a_scenario_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr(_script, "MAX_MESSAGES", 20)
    with pytest.raises(ScenarioError, match="more than 20 messages"):
        await record(scenario([step("a", send())], [direct("a", "a")]), "dotnet", "dotnet")


async def test_a_callers_mistake_is_raised_and_not_recorded():
    with pytest.raises(ScenarioError, match="only for the dotnet API"):
        await record(chain(only="dotnet"), "python", "python")
    with pytest.raises(UnknownProfileError):
        await record(chain(), "python", "pyton")
    with pytest.raises(ValueError, match="Unknown API 'java'"):
        await record(chain(), "java", "python")


@pytest.mark.parametrize(("api", "size"), [("dotnet", 2), ("python", 1)])
async def test_a_strings_size_is_what_its_runtime_counts(api, size):
    workflow = build_workflow(scenario([step("a", output("to_int"), accepts=["str"])]), api)
    assert (await play(workflow, "\U0001f600")).outputs == [size]


@pytest.mark.parametrize("api", ["dotnet", "python"])
@pytest.mark.parametrize(("wait", "outcome"), [("all", "stalled"), ("taken", "completed")])
async def test_a_join_can_wait_for_the_branches_taken(api, wait, outcome):
    executors = [step("a", send()), step("x", send()), step("y", send()), step("z", output())]
    join = {"kind": "fan_in", "from": ["x", "y"], "to": "z", "wait": wait}
    workflow = build_workflow(scenario(executors, [direct("a", "x"), direct("a", "y", when="false"), join]), api)
    assert (await play(workflow, 1)).outcome == outcome
