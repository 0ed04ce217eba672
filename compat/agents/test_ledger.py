"""What twinflow does where a recording shows a fault of its runtime."""

import pytest

from compat.agents.compare import broken_invariants, executor_spans
from compat.agents.corpus import LAST_REPLY, LEDGER, NO_APPROVALS, WHOLE_TURN, ours, recordings, scenarios


def named_for(reason):
    return [key for key, why in LEDGER.items() if why == reason]


def said(messages):
    """Each content's text, tool name or result, whichever message it is in."""
    parts = (next(iter(content.values())) for message in messages for content in message["contents"])
    return ["<prose>" if "<prose>" in part else part for part in parts]


def prompts(recording, leaving_out=()):
    return {
        agent: [[part for part in said(call["messages"]) if part not in leaving_out] for call in calls]
        for agent, calls in recording["calls"].items()
        if agent != "manager"
    }


@pytest.mark.parametrize(("api", "name"), LEDGER)
async def test_the_run_ends_well_and_each_prompt_is_sound(api, name):
    mine, real = await ours(api, name), recordings(api)[name]
    assert (mine["build_error"], mine["run_error"]) == (None, None)
    assert list(broken_invariants(scenarios()[name], mine)) == []
    assert (sorted(mine["tools_run"]), mine["requests"]) == (sorted(real["tools_run"]), real["requests"])


@pytest.mark.parametrize(("api", "name"), named_for(NO_APPROVALS))
async def test_prompts_and_outputs_are_dotnets_without_the_approvals(api, name):
    mine, real = await ours(api, name), recordings(api)[name]
    approvals = ("ToolApprovalRequestContent", "ToolApprovalResponseContent")
    assert prompts(mine) == prompts(real, leaving_out=approvals)
    shown, really_shown = ([part for step in each["outputs"] for part in said(step)] for each in (mine, real))
    assert sorted(shown) == sorted(part for part in really_shown if part not in approvals)


@pytest.mark.parametrize(("api", "name"), named_for(WHOLE_TURN))
async def test_only_the_words_before_the_pause_are_added(api, name):
    mine, real = await ours(api, name), recordings(api)[name]
    assert prompts(mine, leaving_out=["One moment."]) == prompts(real, leaving_out=["One moment."])
    assert executor_spans(mine) == executor_spans(real)
    if name == "handoff-refund":
        assert said(mine["outputs"][1]) == ["One moment.", "refund", "refund done", "That is settled."]
    else:
        assert prompts(mine)["finder"][-1][-2:] == ["One moment.", "That is settled."]


@pytest.mark.parametrize(("api", "name"), named_for(LAST_REPLY))
async def test_a_second_turn_has_the_last_reply_and_all_its_rounds(api, name):
    first = ["Plan a picnic.", "Point 1 from ann.", "Point 1 from bob.", "Add a cake."]
    assert prompts(await ours(api, name)) == {
        "ann": [first[:1], first],
        "bob": [first[:2], [*first, "Point 2 from ann."]],
    }


async def test_a_speaker_who_is_chosen_again_is_told_to_go_on():
    key = "python", "group-chat-speakers-streamed"
    mine, real = await ours(*key), recordings(key[0])[key[1]]
    assert mine["calls"]["ann"][1]["messages"][-1] == {
        "role": "user",
        "author": None,
        "contents": [{"text": "<prose>"}],
    }
    assert prompts(mine, leaving_out=["<prose>"]) == prompts(real)
    assert executor_spans(mine) == executor_spans(real)


@pytest.mark.parametrize("api", ["python", "dotnet"])
async def test_an_agent_after_a_join_speaks_once_and_has_every_branch(api):
    mine = await ours(api, "graph-fan-in")
    assert prompts(mine)["dee"] == [["Plan a picnic.", "Point 1 from ann.", "Point 1 from bob.", "Point 1 from cyd."]]
    assert [said(step) for step in mine["outputs"]] == [["Point 1 from dee."]]


async def test_as_an_agent_an_approval_starts_no_second_turn():
    mine = await ours("dotnet", "sequential-as-agent-approval")
    assert [len(calls) for calls in mine["calls"].values()] == [1, 2]
    shown = [part for step in mine["outputs"] for part in said(step)]
    assert shown == ["Point 1 from ann.", "One moment.", "refund", "refund done", "That is settled."]


async def test_as_an_agent_magentics_answer_is_not_lost():
    mine = await ours("dotnet", "magentic-as-agent")
    assert said(mine["outputs"][0]) == ["Point 1 from bob.", "Manager note 3."]
