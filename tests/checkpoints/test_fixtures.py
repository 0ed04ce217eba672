"""Checkpoints that earlier versions wrote. Add a folder for each new format version, and never change one."""

import json
import shutil
from pathlib import Path

import pytest

from tests.checkpoints.billing import APIS, JOB, bill
from tests.checkpoints.test_codec import DECLARED, VALUES
from twinflow import AlreadyAnsweredError, FileCheckpointStorage, SqliteCheckpointStorage
from twinflow.checkpoints import Codec, _document

VERSIONS = sorted((Path(__file__).parent / "fixtures").iterdir())


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def fixtures(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "copy")


def test_the_current_version_has_fixtures():
    assert _document.VERSION in [path.name for path in VERSIONS]


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("kind", ["file", "sqlite"])
async def test_a_stored_session_takes_its_answer(fixtures, name, kind):
    store = (
        FileCheckpointStorage(fixtures / "files") if kind == "file" else SqliteCheckpointStorage(fixtures / "all.db")
    )
    waiting = await store.get_latest(session_id=name)
    assert (await APIS[name](store).answer(waiting)).outputs == [bill(JOB)]


def test_stored_values_keep_their_meaning(fixtures):
    stored = json.loads((fixtures / "values.json").read_bytes())
    assert len(stored) >= 50
    assert Codec(DECLARED).decode(stored) == VALUES[: len(stored)]


@pytest.mark.parametrize("kind", ["file", "sqlite"])
async def test_an_unnamed_workflows_stored_request_is_found_by_its_id_and_answered_once(fixtures, kind):
    store = (
        FileCheckpointStorage(fixtures / "files") if kind == "file" else SqliteCheckpointStorage(fixtures / "all.db")
    )
    waiting = await store.get_latest(session_id="python")
    assert await store.get_latest(workflow_name=waiting.workflow_name) == waiting
    responses = dict.fromkeys(waiting.request_ids, True)
    assert (await APIS["python"](store).workflow.run(responses=responses)).get_outputs() == [bill(JOB)]
    with pytest.raises(AlreadyAnsweredError):
        await APIS["python"](store).answer(waiting)
