"""The port of the loans service against the traces of the real C#: right as it stands, and with mistakes planted."""

import asyncio
import json
import random
import sys
from decimal import Decimal
from functools import cache
from pathlib import Path
from types import ModuleType

import pytest
from attrs import evolve

from twinflow.testing import as_type, capture_spans, play, replay
from twinflow.traces import diff, extract_facts, read_spans, scaffold

EXAMPLE = Path(__file__).parents[2] / "docs/examples/loans"
SOURCE = (EXAMPLE / "loans.py").read_text(encoding="utf-8")

# What is changed, into what, the executor that has to run for it to show, and words of the first divergence.
MISTAKES = [
    (".strip().upper()", ".strip()", "intake", 'Id is "ln-1001"'),
    ("if debt.monthly_payment > 0", "if debt.monthly_payment >= 0", "intake", "Debts[1]"),
    ("score = max(", "score = min(", "credit_check", "Points is 0"),
    ("(score - 500) // 6", "round((score - 500) / 6)", "credit_check", "Points"),
    ("// 6, 0), 50)", "// 6, 0), 60)", "credit_check", "Points is 51"),
    ("if score < 620", "if score < 600", "credit_check", "Warning is null"),
    ("round(payments / income, 3)", "round(payments / income, 2)", "affordability", "Measure is 0.05"),
    ("(message.co_signer.monthly_income if message.co_signer else 0)", "0", "affordability", "Points"),
    ("key=lambda finding: finding.check", "key=lambda finding: -finding.points", "score", "Findings[0].Check"),
    ("message.amount <= 25_000", "message.amount < 25_000", "approve", "'approve' ran"),
    ("message.points < 40", "message.points <= 40", "brief", "'brief' ran"),
    ('"approve", Verdict.APPROVED', '"approve", Verdict.DECLINED', "approve", 'Verdict is "declined"'),
    (
        '    APPROVED = "approved"\n    DECLINED = "declined"',
        '    DECLINED = "declined"\n    APPROVED = "approved"',
        "approve",
        "Verdict",
    ),
    ("Purpose.EDUCATION:", "Purpose.CONSOLIDATION:", "approve", "Offer.AnnualRate"),
    ("timedelta(days=14)", "timedelta(days=14, hours=1)", "approve", "Offer.ValidUntil"),
    ("application.submitted_at +", "application.submitted_at.replace(tzinfo=None) +", "approve", "Offer.ValidUntil"),
    ("offer if verdict is Verdict.APPROVED else None", "offer", "decline", "Offer is {"),
    ("    decided_by: str", "    decider: str", "approve", "DecidedBy is missing"),
    ("await ctx.yield_output(conclude(ctx.get", "str(conclude(ctx.get", "approve", "'approve' gave the output"),
    ("output_from=[approve, decline, decide]", "output_from=[approve, decide]", None, "'decline' gave the output"),
    (", output_from=[approve, decline, decide]", "", "Analyst_analyst_v2", "'Analyst_analyst_v2' gave the output"),
    ("{message.amount:.2f}", "{message.amount:,.2f}", "brief", "25,000.01"),
    ("{applicant.employer or 'none'}", "{applicant.employer}", "brief", "Employer: None"),
    ("in two sentences", "in one sentence", "Analyst_analyst_v2", "instructions"),
    ("agent_response.messages[-1].text", "full_conversation[0].text", "referral", "Summary"),
    ("request_info(message, Ruling)", "request_info(replace(message, points=0), Ruling)", "underwriter", "Points is 0"),
    ("else min(card.amount, message.amount_cap)", "else message.amount_cap", "decide", "Offer.Amount is 50000"),
    ("card, message.verdict, amount", "card, Verdict.APPROVED, amount", "decide", 'Verdict is "approved"'),
    ('ctx.set_state("scorecard", card)', "pass", "referral", "'referral' failed with AttributeError"),
    (
        "    return builder.build()",
        "    return builder.add_edge(intake, CreditCheck('spare'), lambda _: False).build()",
        None,
        "spare",
    ),
]


@cache
def traces(*numbers):
    return read_spans(*(EXAMPLE / f"traces/{number:02}.pb" for number in numbers or range(13)))


@pytest.fixture
def load(monkeypatch):
    def load(source):
        module = ModuleType("port")
        monkeypatch.setitem(sys.modules, "port", module)
        exec(compile(source, "port.py", "exec"), vars(module))
        return module

    return load


def planted(old, new):
    assert SOURCE.count(old) == 1
    return SOURCE.replace(old, new)


def test_the_port_behaves_as_the_service_did(load):
    result = replay(EXAMPLE / "traces", load(SOURCE).build)
    assert result.passed, str(result)
    assert (result.comparison.sessions, result.unreached, result.comparison.not_compared) == (12, (), ())


@pytest.mark.parametrize(("old", "new", "executor", "words"), MISTAKES, ids=range(len(MISTAKES)))
def test_a_planted_mistake_is_caught_or_else_listed_as_unreached(load, old, new, executor, words):
    build = load(planted(old, new)).build
    result = replay(traces(), build)
    assert not result
    assert words in "\n".join(str(result).split("\n\n")[1:3]), str(result)

    if executor in ("decline", "brief", "Analyst_analyst_v2", "referral", "underwriter", "decide"):
        only_approved = replay(traces(0, 1, 2, 4), build)
        assert only_approved.passed
        assert (executor,) in [part.executors for part in only_approved.unreached if part.kind == "executor"]


def test_a_lost_span_of_the_agent_hides_no_mistake_in_its_instructions(load):
    spans = [span for span in traces(0, 5) if not span.name.startswith("invoke_agent")]
    result = replay(spans, load(planted("in two sentences", "in one sentence")).build)
    assert "has lost a span" in result.comparison.unchecked[0].reason


def traces_of(port, profile, numbers):
    """What the port records on the inputs of those traces, which no person has to answer."""
    with capture_spans(profile, enable_sensitive_data=True) as capture:
        workflow = port.build()
        for run in extract_facts(traces(*numbers)).runs:
            given = json.loads(run.handlings[0].input, parse_float=Decimal)
            given["Purpose"] = list(port.Purpose)[given["Purpose"]].name
            asyncio.run(play(workflow, as_type(given, port.LoanApplication)))
    return capture.spans


@pytest.mark.parametrize("profile", ["python", "dotnet-1.17"])
def test_diff_passes_the_ports_own_traces(load, profile):
    numbers, enums = (0, 1, 2, 3, 4, 6, 8, 9, 11), {"Verdict": ["Approved", "Declined"]}
    result = diff(traces(*numbers), traces_of(load(SOURCE), profile, numbers), enums=enums)
    assert (result.behaved_alike, result.sessions) == (True, 8), str(result)


def in_process(digit, *numbers):
    """The traces, had the C# given its agent no `Id`. Each process then makes up its own."""

    def respelled(value):
        return value.replace("analyst_v2", digit * 32) if isinstance(value, str) else value

    def own(part):
        return evolve(part, trace_id=digit + part.trace_id[1:])

    return [
        evolve(
            own(span),
            name=respelled(span.name),
            attributes={key: respelled(value) for key, value in span.attributes.items()},
            links=tuple(map(own, span.links)),
        )
        for span in traces(0, *numbers)
    ]


@pytest.mark.parametrize(
    ("executor_id", "rename"),
    [
        ("Analyst", {}),
        ("Analyst_" + "c" * 32, {}),
        ("advisor", {"Analyst": "advisor"}),
        ("advisor", {"Analyst_" + "a" * 32: "advisor"}),
    ],
)
def test_an_agent_with_another_id_in_each_process_is_paired_by_its_name(load, executor_id, rename):
    spans = [*in_process("a", 5, 7), *in_process("b", 10, 12)]
    source = planted('id="Analyst_analyst_v2"', f"id={executor_id!r}")
    result = replay(spans, load(source).build, rename=rename)
    assert (result.passed, result.comparison.sessions) == (True, 4), str(result)
    wrong = load(source.replace("in two sentences", "in one sentence")).build
    assert "differ in 4 of 4" in str(replay(spans, wrong, rename=rename))


def test_diff_and_scaffold_know_an_agent_by_its_name_in_every_process():
    one, other = [*in_process("a", 5), *in_process("b", 7, 10)], [*in_process("c", 5, 7), *in_process("d", 10)]
    assert diff(one, other).behaved_alike, str(diff(one, other))
    for spans in ([*in_process("a", 5), *in_process("b", 11)], [*in_process("b", 11), *in_process("a", 5)]):
        assert "verify_employer" in scaffold(spans)


def test_a_generated_id_is_not_paired_with_another_name(load):
    result = replay(in_process("a", 5), load(planted('id="Analyst_analyst_v2"', 'id="Auditor"')).build)
    assert result.comparison.divergences


def test_what_no_input_reached_is_listed(load):
    unreached = replay(traces(0, 1, 5), load(SOURCE).build).unreached
    assert list(map(str, unreached)) == [
        "The executor 'decline' never ran.",
        "Case 2 after 'score', to 'decline', was never taken.",
    ]


@pytest.mark.parametrize("api", ["python", "dotnet"])
def test_the_draft_with_every_handler_stubbed_gives_the_recording(load, api):
    source = scaffold(traces(), api)
    for name, condition in (
        ("approve", "message.points >= 70 and message.amount <= 25_000"),
        ("decline", "message.points < 40"),
    ):
        head = f"def goes_to_{name}(message: Scorecard) -> bool:\n    "
        source = source.replace(f"{head}raise NotImplementedError", f"{head}return {condition}")
    stubs = ["intake", "credit_check", "affordability", "score", "approve", "decline", "brief", "referral", "decide"]
    result = replay(traces(), load(source).build, stub=stubs)
    assert result.passed, str(result)
    assert [part.executors[0] for part in result.unreached] == stubs


def test_a_replay_leaves_no_span_with_the_caller(load):
    with capture_spans() as outer:
        assert replay(traces(0, 5), load(SOURCE).build)
    assert outer.started == []


def without(*names):
    """The traces as they would be with these kinds of span switched off."""
    gone = {span.span_id: span.parent_id for span in traces() if span.name in names}

    def above(span_id):
        return above(gone[span_id]) if span_id in gone else span_id

    return [
        evolve(s, parent_id=above(s.parent_id), links=tuple(evolve(k, span_id=above(k.span_id)) for k in s.links))
        for s in traces()
        if s.span_id not in gone
    ]


@pytest.mark.parametrize(
    ("names", "unchecked"),
    [
        (["workflow.build"], 0),
        (["edge_group.process"], 0),
        (["workflow_invoke", "workflow.session"], 0),
        (["message.send"], 4),
    ],
)
def test_spans_that_were_switched_off_make_no_false_difference(load, names, unchecked):
    comparison = replay(without(*names), load(SOURCE).build).comparison
    assert (comparison.divergences, comparison.sessions, len(comparison.unchecked)) == ((), 12, unchecked)


def test_traces_with_only_milliseconds_and_in_any_order_replay(load):
    coarse = [evolve(span, start_ns=span.start_ns // 10**6 * 10**6) for span in traces()]
    assert replay(random.Random(0).sample(coarse, len(coarse)), load(SOURCE).build)
