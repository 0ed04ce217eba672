"""The span tree that `run` and `demo` print."""

import io
import re
import sys

import pytest

from tests.traces import scenes
from tests.twins import Flow, output
from twinflow.cli._tree import print_tree
from twinflow.testing import capture_spans
from twinflow.traces import Link, Span

either_profile = pytest.mark.parametrize("profile", ["dotnet", "python"])


def span(number, name, parent=None, *, lasts=1000, **fields):
    parent_id = None if parent is None else f"{parent:016x}"
    return Span("a" * 32, f"{number:016x}", parent_id, number, number + lasts, name=name, **fields)


def printed(spans, encoding="utf-8", **options):
    stream = io.TextIOWrapper(io.BytesIO(), encoding, newline="\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stdout", stream)
        print_tree(spans, **options)
    return stream.buffer.getvalue().decode(encoding)


async def tree_of(flow, profile, **arguments):
    with capture_spans(profile) as capture:
        await flow.run(**arguments)
    return printed(capture.spans)


def test_the_layout():
    spans = [
        span(4, "linked", 1, lasts=2_500_000_000, links=(Link("a" * 32, f"{3:016x}"),), dropped=(0, 0, 2)),
        span(3, "leaf", 2, status="ERROR", status_message="no luck", attributes={"error.type": "KeyError"}),
        span(2, "注文", 1, lasts=12_340_000),
        span(1, "root", lasts=999_700),
        span(5, "orphan", 99),
    ]
    assert printed(spans).splitlines() == [
        "1  root          1.0 ms",
        "2  ├─ 注文      12.3 ms",
        "3  │  └─ leaf      1 us  FAILED KeyError: no luck",
        "4  └─ linked      2.5 s  <- #3; 2 links lost to the provider's limit",
        "5  orphan          1 us",
        "",
        "5 spans.",
    ]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_console_without_unicode_gets_ascii(encoding):
    assert "2  `- \\u6ce8" in printed([span(1, "root"), span(2, "注", 1)], encoding)


def test_text_from_spans_stays_text():
    hostile = "\x1b[2J[red]\n9  forged\u202e"
    text = printed([span(1, hostile, status="ERROR", status_message=hostile + "x" * 10_000)])
    assert text.count("\\x1b[2J[red]\\n9  forged\\u202e") == 2
    assert len(text.splitlines()) == 3
    assert len(text) < 500


@either_profile
async def test_drops_and_stalls_are_named(api, profile):
    flow = Flow(api).edge("a", "b").edge("a", "c", lambda n: False).join(["b", "c"], "d")
    text = await tree_of(flow, profile)
    assert "a -> c: dropped: the edge's condition was false" in text
    assert "b -> d: held by the join" in text
    assert "STALLED; the join into d waits for c" in text
    assert text.endswith("1 run (1 stalled), 1 drop.\n")


@either_profile
async def test_a_target_that_cannot_take_a_fanned_out_message_is_named(api, profile):
    flow = Flow(api).step("text", output, accepts=str).step("b", output).fan_out("a", ["b", "text"])
    assert "a -> b: dropped for text: there is no handler for that type" in await tree_of(flow, profile)


@either_profile
async def test_a_failure_is_traced_to_its_executor(api, profile):
    async def fail(message, ctx):
        raise KeyError("secret")

    text = await tree_of(Flow(api).step("b", fail).edge("a", "b"), profile)
    assert re.search(r"executor.process b .* FAILED \S*KeyError", text)
    assert "began at b" in text
    assert "secret" not in text


@either_profile
async def test_an_answer_points_at_its_question_and_is_no_drop(api, profile):
    flow = Flow(api).ask("person").step("b", output, accepts=str).chain("a", "person", "b")
    text = await tree_of(flow, profile, responses=["yes"])
    [asked] = re.findall(r"^ *(\d+) .* asks 1 question", text, re.MULTILINE)
    assert re.search(rf"answered after .*; <- #{asked}\n", text)
    assert "waiting for an answer at person" in text
    assert text.endswith("2 runs (1 waiting, 1 completed).\n")


def test_a_healthy_group_chat_has_no_drops_and_its_listeners_are_marked():
    text = printed(scenes.agents("group-chat"))
    assert text.endswith("1 run (1 completed).\n")
    assert "-> lawyer: not meant for it: it was addressed to 'critic'" in text
    assert len(re.findall(r"executor.process lawyer .* listened", text)) == 4


def test_a_handoff_that_waits_for_its_user():
    text = printed(scenes.agents("handoff-waiting-plain"))
    assert "waiting for its user's reply at billing" in text
    assert re.search(r"executor.process triage .* handed off to billing", text)
    assert text.endswith("1 run (1 waiting).\n")


def test_an_excerpt_keeps_the_failure_and_the_slow_span_and_counts_the_rest():
    spans = [span(1, "root"), *(span(number, "step", 1) for number in range(2, 20_001))]
    spans[7_000] = span(7_001, "broken", 7_000, status="ERROR")
    spans[9_000] = span(9_001, "slow", 1, lasts=10**9)
    text = printed(spans)
    shown = re.findall(r"^ *(\d+)  [^\w]*(root|step|broken|slow)", text, re.MULTILINE)
    assert {("7000", "step"), ("7001", "broken"), ("9001", "slow"), ("20000", "step")} <= set(shown)
    hidden = [int(count.replace(",", "")) for count in re.findall(r"\.\.\. ([\d,]+) spans?", text)]
    assert len(shown) + sum(hidden) == 20_000
    assert re.search(r"19,997 .* step", text)
    assert len(text.splitlines()) < 80


def test_in_full_every_span_is_printed_however_deep():
    lines = printed([span(number, "nested", number - 1) for number in range(1, 3001)], in_full=True).splitlines()
    assert len(lines) == 3002
    assert max(map(len, lines)) < 80
