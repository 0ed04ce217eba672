"""What `diff` makes of values: which spellings are the same, and that a wrong port never passes."""

import asyncio
from dataclasses import make_dataclass
from enum import Enum, IntEnum, auto
from typing import Any, Never

import pytest

from tests.testing.test_replay_mistakes import in_csharp
from tests.traces.recorded import real, recorded
from twinflow import WorkflowBuilder, WorkflowContext, dotnet, executor
from twinflow.testing import capture_spans, play
from twinflow.traces import diff
from twinflow.traces._values._equality import Equality
from twinflow.traces._values._payloads import decode


def mismatch(one, other, **options):
    return Equality(**options).mismatch(decode(one), decode(other))


def traced(build, inputs, profile):
    with capture_spans(profile, enable_sensitive_data=True) as capture:
        workflow = build()
        for message in inputs:
            asyncio.run(play(workflow, message))
    return capture.spans


def original(function, inputs):
    def build():
        step = dotnet.BindAsExecutor(function, "a", messageType=object, resultType=object)
        return dotnet.WorkflowBuilder(step).WithOutputFrom(step).Build()

    return traced(build, inputs, "dotnet-1.17")


def port(function, inputs, profile="python"):
    @executor(id="a")
    async def step(message: Any, ctx: WorkflowContext[Never, Any]) -> None:
        if (result := function(message)) is not None:
            await ctx.yield_output(result)

    return traced(lambda: WorkflowBuilder(start_executor=step).build(), inputs, profile)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('{"ReturnId":1,"Rank":2}', '{"return_id":1,"rank":2}'),
        ("[1.50,2.0]", "[1.5,2]"),
        ('"2026-03-02T11:40:12.5+01:00"', '"2026-03-02T10:40:12.500000+00:00"'),
        ('"2026-03-03T16:05:33.1234567+01:00"', '"2026-03-03T16:05:33.123456+01:00"'),
        ('"-1.02:00:00.5000000"', '"-2 days, 21:59:59.500000"'),
        ("3.3333333333333333333333333333", "3.333333333333333333333333333"),
        ('{"Role":"user","Contents":[{"$type":"text","Text":"Hi"}],"MessageId":"1"}', '"Hi"'),
    ],
)
def test_spelling_does_not_count(one, other):
    assert mismatch(one, other) is None
    assert mismatch(other, one) is None


@pytest.mark.parametrize(
    ("one", "other", "place"),
    [
        ('{"A":{"B":[1,2]}}', '{"a":{"b":[1,3]}}', "A.B[1]"),
        ('{"A":[1,2]}', '{"a":[2,1]}', "A[0]"),
        ('{"A":true}', '{"a":1}', "A"),
        ('{"A":12}', '{"a":"12"}', "A"),
        ('{"A":0}', "{}", "A"),
        ('{"A":"LN"}', '{"a":"ln"}', "A"),
        ('{"LN-1":1}', '{"ln-1":1}', "LN-1"),
        ("0.3", "0.30000000000000004", ""),
        ('"2026-03-02T11:40:12+01:00"', '"2026-03-02T11:40:12"', ""),
        ('{"$type":"paid"}', '{"$type":"refused"}', "$type"),
        ('{"Role":"admin","Contents":[],"Quota":1}', '{"role":"admin","contents":[],"quota":2}', "Quota"),
        ('{"A":[0,0]}', '{"a":["yes","no"]}', "A[1]"),
    ],
)
def test_the_first_field_that_differs_is_named(one, other, place):
    found = mismatch(one, other)
    assert (found.place, found.flaw) == (place, None)


def test_ignore_takes_the_end_of_a_path():
    one, other = '{"Id":1,"Offers":[{"Id":1}]}', '{"id":1,"offers":[{"id":2}]}'
    assert mismatch(one, other, ignore=["offers[].ID"]) is None
    assert mismatch(one.replace("1,", "3,"), other, ignore=["offers.id"]).place == "Id"


@pytest.mark.parametrize("profile", ["python", "dotnet-1.17"])
def test_sessions_are_paired_and_named_by_their_inputs(profile):
    before = original(lambda n: n + 1, [1, 11, 21])
    assert "behaved alike in 3 sessions" in str(diff(before, port(lambda n: n + 1, [21, 1, 11], profile)))
    (found,) = diff(before, port(lambda n: 10001 if n == 11 else n + 1, [21, 1, 11], profile)).divergences
    assert (found.input, found.a, found.b) == (
        "11",
        "'a' gave an output that is 12",
        "'a' gave an output that is 10001",
    )
    assert not diff(before, port(lambda n: n + 1, [1, 11, 22], profile)).alike


def test_a_port_with_no_outputs_does_not_pass():
    assert not diff(original(lambda n: n, [1]), port(lambda n: None, [1])).alike


def test_an_enum_that_nothing_pins_is_not_passed_until_its_names_are_given():
    before = original(lambda n: {"Verdict": n % 2, "CaseId": n}, [0, 1, 2])
    swapped = port(lambda n: {"verdict": ["declined", "approved"][n % 2], "case_id": n}, [0, 1, 2])
    result = diff(before, swapped)
    assert (result.alike, result.divergences, len(result.unchecked)) == (False, (), 3)
    assert 'is 0 and "declined". If that is an enum, give its names in C#\'s order: --enum Verdict=' in str(result)
    assert diff(before, swapped, enums={"Verdict": ["Declined", "Approved"]}).alike
    assert not diff(before, swapped, enums={"Verdict": ["Approved", "Declined"]}).alike
    assert not diff(before, port(lambda n: {"verdict": "declined" if n else "approved", "case_id": n}, [0, 1, 2])).alike


def test_an_enum_in_the_inputs_pins_its_names():
    before = original(lambda m: {"WasGiven": {"Verdict": m["Verdict"]}}, [{"Id": n, "Verdict": n} for n in (0, 1)])
    names = ["approved", "declined"]
    inputs = [{"id": n, "verdict": names[n]} for n in (1, 0)]
    right = diff(
        before, port(lambda m: {"was_given": {"verdict": names[m["id"]]}}, inputs), fields=["WasGiven", "Verdict"]
    )
    assert (right.alike, right.not_compared) == (True, ())
    wrong = port(lambda m: {"was_given": {"verdict": names[1 - m["id"]]}}, inputs)
    assert not diff(before, wrong, fields=["WasGiven", "Verdict"]).alike


def test_inputs_that_only_their_enum_tells_apart_do_not_pin_it():
    before = original(lambda m: {"Pays": m["Verdict"] == 0}, [{"Verdict": 0}, {"Verdict": 1}])
    swapped = port(lambda m: {"pays": m["verdict"] == "declined"}, [{"verdict": "declined"}, {"verdict": "approved"}])
    assert len(diff(before, swapped).unchecked) == 2
    assert diff(before, swapped, enums={"Verdict": ["Approved", "Declined"]}).divergences


def test_a_redacted_value_is_not_paired_with_another_that_came_in_its_place():
    def yielding(*cards):
        @executor(id="a")
        async def step(message: int, ctx: WorkflowContext[Never, Any]) -> None:
            for number in cards:
                await ctx.yield_output({"id": number, "card": "***"})

        return traced(lambda: WorkflowBuilder(start_executor=step).build(), [1], "python")

    result = diff(yielding(1, 2), yielding(2, 1))
    assert (result.divergences, len(result.unchecked)) == ((), 1)


@pytest.mark.parametrize("output", [10001, None])
def test_what_a_dotnet_handler_yields_is_not_passed_unseen(output):
    async def add(n: int, context: dotnet.IWorkflowContext) -> None:
        await context.YieldOutputAsync(n + 1)

    step = dotnet.BindAsExecutor(add, "a", outputTypes=[int])
    before = traced(lambda: dotnet.WorkflowBuilder(step).WithOutputFrom(step).Build(), [11], "dotnet-1.17")
    after = port(lambda n: output, [11])
    for spans in (before, [span for span in before if span.name != "workflow.build"]):
        result = diff(spans, after)
        assert (result.alike, result.unseen_outputs) == (False, ("a",))
        assert "behaved alike" not in str(result)
    assert diff(before, after, allow_unseen=["a"]).alike


def test_a_value_that_is_redacted_on_both_sides_is_not_passed():
    result = diff(original(lambda n: {"CardId": "[hidden]"}, [1]), port(lambda n: {"card_id": "[hidden]"}, [1]))
    assert (result.alike, result.divergences) == (False, ())
    assert result.unchecked[0].reason == "CardId in an output of 'a' was redacted"


def test_paths_without_inputs_are_not_called_alike_in_behaviour():
    text = str(result := diff(real("dotnet-diamond-sensitive"), real("python-diamond-sensitive")))
    assert (result.alike, result.behaved_alike) == (True, False)
    assert diff(original(lambda n: n, [1]), port(lambda n: n, [1])).behaved_alike
    assert "behaved alike" not in text
    assert "Payloads and outputs: there are none in B" in text


def test_graphs_differ_even_where_no_input_led():
    result = diff(recorded("chain", "dotnet-1.17"), recorded("condition-true", "python-1.26"))
    assert "the graph has a conditional edge from 'a' to 'b'" in [d.b for d in result.divergences if d.topic == "graph"]


@pytest.mark.parametrize(
    ("given", "key"),
    [({"Currency": "EUR"}, "EUR"), ("The cat", "The"), ({"Rates": {"EUR": 2}}, "EUR")],
    ids=["a value", "a word", "a key"],
)
def test_the_case_of_a_key_that_comes_from_the_data_counts(given, key):
    before = original(lambda _: {"AllTotals": {key: 1}}, [given])
    assert diff(before, port(lambda _: {"all_totals": {key: 1}}, [given]), fields=["AllTotals"]).behaved_alike
    (found,) = diff(before, port(lambda _: {"all_totals": {key.lower(): 1}}, [given])).divergences
    assert found.path == f"AllTotals.{key}"


def verdict(result):
    if result.alike:
        return "alike, with a reservation" if result.not_compared else "alike"
    return "differs" if result.divergences else "not checked"


def csharp(value):
    return asyncio.run(in_csharp(lambda _: value, 1))


def python(value):
    return port(lambda _: value, [1])


NOON = "2026-03-01T12:00:00"


@pytest.mark.parametrize(
    ("before", "after", "from_csharp", "within_one_runtime"),
    [
        ({"EUR": 1}, {"Eur": 1}, "not checked", "differs"),
        ({"EUR": 1}, {"eur": 1}, "not checked", "differs"),
        ({"High": 1, "Low": 2}, {"high": 1, "low": 2}, "not checked", "differs"),
        ({"Gold": 1, "Note": "x"}, {"gold": 1, "note": "x"}, "alike, with a reservation", "differs"),
        ({"ReturnId": 1, "Count": 2}, {"return_id": 1, "count": 2}, "alike", "alike"),
        ({"nuts": None, "bolts": 1}, {"bolts": 1}, "differs", "differs"),
        ({"bolts": 1}, {"nuts": None, "bolts": 1}, "not checked", "differs"),
        ({"ReturnId": 1}, {"return_id": 1, "note": None}, "alike", "differs"),
        ({"$type": "paid", "at": 1}, {"at": 1}, "not checked", "not checked"),
        ([f"{NOON}+01:00"], ["2026-03-01T11:00:00+00:00"], "alike", "alike"),
        ([f"{NOON}Z"], [f"{NOON}+00:00"], "alike, with a reservation", "differs"),
        ([f"{NOON}+00:00"], [f"{NOON}Z"], "not checked", "differs"),
        ([f"{NOON}.000"], [NOON], "not checked", "differs"),
        ([f"{NOON}.000"], [NOON.replace("T", " ")], "differs", "differs"),
        (["01:00:00"], ["1:00:00"], "alike, with a reservation", "differs"),
    ],
)
def test_what_may_be_spelling_is_judged_by_who_wrote_it(before, after, from_csharp, within_one_runtime):
    assert verdict(diff(csharp(before), python(after))) == from_csharp
    assert [verdict(diff(side(before), side(after))) for side in (csharp, python)] == [within_one_runtime] * 2


def test_a_class_that_a_span_names_has_fields():
    bands = make_dataclass("Bands", ["High", "Low"])(1, 2)
    assert verdict(diff(original(lambda _: bands, [1]), python({"high": 1, "low": 2}))) == "alike"


class Counted(IntEnum):
    UNKNOWN = auto()
    APPROVED = auto()


@pytest.mark.parametrize("profile", ["python", "dotnet"])
@pytest.mark.parametrize("status", [Counted, Enum("Status", "UNKNOWN APPROVED")])
def test_a_number_that_python_counted_is_not_taken_for_csharps(status, profile):
    before = original(lambda _: {"NewStatus": 1}, [1])
    wrong, right = (port(lambda _, member=member: {"new_status": member}, [1], profile) for member in status)
    assert [len(diff(before, after).unchecked) for after in (wrong, right)] == [1, 1]
    names = {"NewStatus": ["Unknown", "Approved"]}
    assert diff(before, wrong, enums=names).divergences
    assert diff(before, right, enums=names, fields=["NewStatus"]).behaved_alike
