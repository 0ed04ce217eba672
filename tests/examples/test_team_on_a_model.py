import runpy
from pathlib import Path

import pytest

from twinflow.testing import ScriptedChatClient, scripted_manager

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "team_on_a_model.py"


@pytest.mark.parametrize(
    ("pattern", "client", "last_line"),
    [
        ("magentic", scripted_manager("writer").client, "output from magentic_orchestrator: Manager note 4."),
        (
            "group_chat",
            ScriptedChatClient(['{"terminate": true, "reason": "", "final_message": "Done."}']),
            "output from lead: Done.",
        ),
    ],
)
async def test_it_runs_with_a_script_for_its_model(pattern, client, last_line, capsys):
    example = runpy.run_path(str(EXAMPLE))
    await example["show"](example["build"](pattern, client))
    assert capsys.readouterr().out.splitlines()[-1] == last_line
