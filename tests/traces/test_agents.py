"""`explain` and `check` on upstream's orchestrations, as recorded with its real OpenAI client."""

import asyncio
import json
import re

import pytest
from agent_framework import Content
from attrs import evolve

import twinflow
from tests.agents.scripted import scripted_agent
from tests.traces.recorded import TRACES, changed, named, real
from tests.traces.scenes import agents
from twinflow.testing import capture_spans
from twinflow.traces import check, explain, stats


def said(spans, *topics, **options):
    """With times left out."""
    [account] = explain(spans, **options).accounts
    return [re.sub(r"[\d.]+ m?s\b", "T", s.text) for s in account.sentences if s.topic in topics]


@pytest.mark.parametrize("name", ["group-chat", "group-chat-plain"])
def test_a_healthy_group_chat(name):
    assert said(agents(name), "outcome", "agents", "dropped", "not_run") == [
        "Workflow 'GroupChat' completed.",
        "3 executors ran 9 times in all, in T.",
        "2 agents spoke 4 times (480 tokens in, 120 out).",
        "'lawyer' only listened.",
    ]
    assert [text.split("'")[1] for text in said(agents(name), "reply")] == ["writer", "critic"] * 2
    assert said(agents(name), "why", why="lawyer") == ["'lawyer' only listened: it was never asked to speak."]
    assert "2 times" in said(agents(name), "why", why="critic")[0]


def test_who_spoke_when_with_tools_handoffs_and_tokens():
    assert said(agents("handoff-answered"), "agents", "reply") == [
        "3 agents spoke 4 times, with 1 tool call and 2 handoffs (600 tokens in, 150 out).",
        "'shipping' only listened.",
        "At T, 'triage' spoke for T and handed off to 'billing' (120 tokens in, 30 out).",
        "At T, 'billing' spoke for T and called 'look_up_order' (240 tokens in, 60 out).",
        "At T, 'billing' spoke for T and handed off to 'refunds' (120 tokens in, 30 out).",
        "At T, 'refunds' spoke for T (120 tokens in, 30 out).",
    ]


@pytest.mark.parametrize("suffix", ["", "-plain"])
@pytest.mark.parametrize(
    ("name", "awaited"),
    [("handoff-waiting", "its user's reply to 'billing'"), ("approval-waiting", "a tool's approval at 'clerk'")],
)
def test_an_orchestration_that_waits_is_not_completed(name, awaited, suffix):
    [account] = explain(agents(name + suffix)).accounts
    assert account.outcome == "waiting"
    assert f"is waiting for {awaited}" in account.sentences[0].text
    assert "sent nothing" not in str(explain(agents(name + suffix)))


@pytest.mark.parametrize("name", ["sequential", "concurrent", "magentic", "functional"])
def test_one_that_finished_is_not_waiting_and_lost_nothing(name):
    assert said(agents(name), "outcome")[0].endswith("completed.")
    assert said(agents(name), "dropped", "not_run") == []


def test_a_reply_that_a_person_is_to_review():
    assert said(agents("review-waiting"), "outcome")[0] == (
        "Workflow 'Sequential' is waiting for an answer to 'agent_request_info_executor' (inside 'writer')."
    )


def test_a_users_own_executor_is_not_taken_for_upstreams_by_its_name():
    spans = changed(agents("approval-waiting"), "executor.process clerk", {"executor.type": "ClerkAgentExecutor"})
    assert said(spans, "outcome")[0] == "Workflow 'Sequential' came to a halt."


def test_a_model_that_refused():
    assert said(agents("sequential-refused"), "reply")[1] == "At T, 'editor' failed after T with ChatClientException."


def test_an_errors_type_is_said_once():
    assert said(agents("functional-failed"), "outcome") == [
        "Workflow 'divide' failed: the run raised ZeroDivisionError (division by zero)."
    ]


def test_tokens_count_once_however_they_were_traced():
    spans = agents("sequential")
    chats = named(spans, "chat gpt-4o-mini")
    twice = [evolve(chat, span_id=f"{n:016x}", parent_id=chat.span_id) for n, chat in enumerate(chats, 1)]
    as_text = [evolve(span, attributes={key: str(value) for key, value in span.attributes.items()}) for span in chats]
    others = [span for span in spans if span not in chats]
    for variant in (spans, spans + twice, others, others + as_text):
        assert stats(variant).totals.tokens == 3 * 150


def test_a_dotnet_agents_failure_fails_the_run_though_no_workflow_span_shows_it():
    spans = real("dotnet-chain-named")
    host = {"executor.type": "Microsoft.Agents.AI.Workflows.Specialized.AIAgentHostExecutor"}
    handling = named(spans, "executor.process c")[0]
    marks = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "c", "error.type": "HttpRequestException"}
    reply = evolve(handling, span_id="f" * 16, parent_id=handling.span_id, name="invoke_agent c", links=())
    spans = [*changed(spans, "executor.process c", host), evolve(reply, attributes=marks, status="ERROR")]
    assert said(spans, "outcome")[0] == "Workflow 'orders' failed: 'c' raised HttpRequestException."


@pytest.mark.parametrize("path", sorted((TRACES / "agents").iterdir()), ids=lambda path: path.name)
def test_every_recording_is_clean(path):
    assert check(agents(path.name.removesuffix(".pb.gz"))).violations == ()


def test_only_a_functional_workflow_may_lack_an_id():
    spans = changed(agents("sequential"), "invoke_workflow Sequential", {"workflow.id": None})
    assert [finding.message for finding in check(spans).violations] == ["invoke_workflow lacks workflow.id."]


def test_a_reply_is_written_without_nulls_or_the_providers_raw_response():
    def reply(messages):

        return [Content.from_text("Hello there.", raw_representation={"padding": "x" * 20_000})]

    with capture_spans("python", enable_sensitive_data=True) as capture:
        workflow = twinflow.WorkflowBuilder(start_executor=scripted_agent(reply=reply)).build()
        asyncio.run(workflow.run("Say hello."))
    text = named(capture.spans, "executor.process bot")[0].attributes["twinflow.executor.output"]
    assert json.loads(text)[0]["agent_response"]["messages"][0]["contents"] == [
        {"type": "text", "text": "Hello there."}
    ]
    assert "null" not in text
    assert len(re.sub(r',"message_id":"\w+"', "", text)) < 700
