"""`twinflow sessions` on a team of agents, whose questions an operator answers in plain words."""

import asyncio

import pytest
from agent_framework import AgentResponse, AgentResponseUpdate, Content, Message, tool
from click.testing import CliRunner

from twinflow import AgentExecutorResponse, SqliteCheckpointStorage, dotnet
from twinflow.cli import main
from twinflow.cli._sessions.apis import Ran
from twinflow.cli._sessions.reports import run_data, run_lines
from twinflow.orchestrations import HandoffBuilder
from twinflow.testing import scripted_agent

refunded, heard = [], []


@tool(approval_mode="always_require")
def refund(order: int) -> str:
    refunded.append(order)
    return "Refunded."


def billing():
    def reply(call):
        heard.append(call.messages[-1].text)
        return {"calls": [("refund", {"order": 7})]} if len(call.messages) == 1 else "Anything else?"

    return scripted_agent("billing", reply, tools=[refund])


def python():
    agent = billing()
    return HandoffBuilder(participants=[agent]).with_start_agent(agent).build()


def net():
    return dotnet.WorkflowBuilder(billing()).WithName("billing").Build()


def needs_a_store(store): ...


async def start(build, path):
    async with SqliteCheckpointStorage(path) as store:
        if build is python:
            await build().session("ann").run("Help", checkpoint_storage=store)
        else:
            async with dotnet.InProcessExecution.RunAsync(
                build(), "Help", dotnet.CheckpointManager.CreateJson(store), "ann"
            ):
                pass


@pytest.fixture
def sessions(tmp_path):
    def run(*arguments, build, exits=0):
        environment = {
            "TWINFLOW_STORE": str(tmp_path / "store.db"),
            "TWINFLOW_WORKFLOW": f"{__name__}:{build.__name__}",
        }
        result = CliRunner().invoke(main, ["sessions", *arguments], env=environment)
        assert result.exit_code == exits, result.output
        return result.output

    refunded.clear()
    heard.clear()
    return run


def request_id(shown):
    return shown.partition("Request ")[2].partition(",")[0]


@pytest.mark.parametrize("build", [python, net])
@pytest.mark.parametrize(("word", "orders"), [("true", [7]), ("false", [])])
def test_a_tool_is_approved_with_true_or_false(sessions, tmp_path, build, word, orders):
    asyncio.run(start(build, tmp_path / "store.db"))
    shown = sessions("show", "ann", build=build)
    assert 'tool      refund {"order": 7}\n  takes     true or false' in shown
    assert "Write true or false" in sessions("answer", "ann", request_id(shown), "yes", build=build, exits=2)
    sessions("answer", "ann", request_id(shown), word, build=build)
    assert refunded == orders


def test_a_handoffs_question_is_shown_and_answered_as_text(sessions, tmp_path):
    asyncio.run(start(python, tmp_path / "store.db"))
    sessions("answer", "ann", request_id(sessions("show", "ann", build=python)), "true", build=python)
    shown = sessions("show", "ann", build=python)
    assert 'said      "Anything else?"\n  takes     text' in shown
    sessions("answer", "ann", request_id(shown), "No, thanks.", build=python)
    assert heard[-1] == "No, thanks."


def test_a_function_that_needs_an_argument_is_refused_by_name(sessions, tmp_path):
    asyncio.run(start(python, tmp_path / "store.db"))
    assert "called with no arguments, and is missing a required argument: 'store'" in sessions(
        "resume", "ann", build=needs_a_store, exits=2
    )


@pytest.mark.parametrize("build", [python, net])
def test_an_agents_reply_is_printed_as_its_text(sessions, tmp_path, build):
    asyncio.run(start(build, tmp_path / "store.db"))
    printed = sessions("answer", "ann", request_id(sessions("show", "ann", build=build)), "true", build=build)
    assert printed.splitlines()[-2:] == [
        '  output    billing: [a tool gave "Refunded."]',
        '  output    billing: "Anything else?"',
    ]


def test_a_streamed_reply_is_one_line_and_other_outputs_stay_json():
    said = Message("assistant", ["Paid."], author_name="ann")
    pieces = [AgentResponseUpdate(contents=[Content.from_text(text)], author_name="bob") for text in ("Go", "od.")]
    outputs = [*pieces, [said, said], AgentExecutorResponse("a", AgentResponse(messages=[said]), [said])]
    data = run_data(Ran("s", "completed", [*outputs, [], {"type": "message", "contents": [1]}]))
    assert [line.removeprefix("  output    ") for line in run_lines([data])][1:] == [
        'bob: "Good."',
        *['ann: "Paid."'] * 3,
        "[]",
        '{"type": "message", "contents": [1]}',
    ]
    assert data["outputs"][2][0]["contents"][0]["text"] == "Paid."
