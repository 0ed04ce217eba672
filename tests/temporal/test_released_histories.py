"""Histories that earlier releases wrote, of sessions that were still waiting. Never change one."""

import gzip
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from twinflow.temporal._session import SessionWorkflow
from twinflow.temporal._worker import SANDBOX

HISTORIES = sorted((Path(__file__).parent / "histories").glob("*/*.json.gz"))


def test_there_is_one_for_each_api():
    assert {path.name for path in HISTORIES} == {"python.json.gz", "dotnet.json.gz"}


@pytest.mark.parametrize("path", HISTORIES, ids=lambda path: f"{path.parent.name}/{path.name}")
async def test_todays_workflow_code_replays_it(path):
    history = WorkflowHistory.from_json("session", gzip.decompress(path.read_bytes()).decode())
    replayed = await Replayer(workflows=[SessionWorkflow], workflow_runner=SANDBOX).replay_workflow(history)
    assert replayed.replay_failure is None
