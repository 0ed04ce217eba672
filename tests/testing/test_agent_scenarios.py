import json
import subprocess
import sys

import pytest

from tests.orchestrations.teams import scenario
from twinflow.testing import ScenarioError, ScriptedChatClient, scripted_agent, validate_scenario


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"pattern": "chain"}, "pattern must be one of"),
        ({"agents": [{"name": "ann", "replies": []}]}, r"agents\[0\].replies must be a list that is not empty"),
        ({"agents": [{"replies": [{}]}]}, r"agents\[0\].name must be"),
        ({"options": {}}, "options.rounds is missing"),
        ({"pattern": "handoff", "options": {"handoffs": {"finder": ["cyd"]}}}, "the name of one of the agents"),
        ({"turns": "Thanks."}, "turns must be a list"),
    ],
)
def test_a_malformed_scenario_is_refused_by_its_field(change, words):
    with pytest.raises(ScenarioError, match=words):
        validate_scenario(scenario("group_chat") | change)


def test_the_command_records_agents_with_their_own_spans(tmp_path):
    file = tmp_path / "teams.jsonl"
    file.write_text(json.dumps(scenario("handoff")), encoding="utf-8-sig")
    # It sets the global provider, which a process can do only once.
    command = [sys.executable, "-m", "twinflow", "record", file, "--api", "dotnet"]
    recording = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (recording["requests"], recording["tools_run"]) == (["approval"], ["finder.lookup", "payer.refund"])
    assert {"executor.process", "invoke_agent", "chat"} <= {span["name"].split()[0] for span in recording["spans"]}


async def test_a_script_streams_calls_tools_and_fails():
    async def add(a: int, b: int) -> int:
        return a + b

    def report(call):
        return f" It is  {call.messages[-1].contents[0].result}. "

    agent = scripted_agent("ann", {"calls": [("add", {"a": 1, "b": 2})]}, report, TimeoutError(), tools=[add])
    assert [update.text async for update in agent.run("Add.", stream=True) if update.text] == [" It ", "is  ", "3. "]
    with pytest.raises(TimeoutError):
        await agent.run("Again.")
    with pytest.raises(TypeError, match="A scripted reply is"):
        await scripted_agent("bob", {"txet": "Hi."}).run("Go.")
    with pytest.raises(ValueError, match="at least one reply"):
        ScriptedChatClient("Hi.")
