"""What only the .NET API does with a store."""

import json
from types import SimpleNamespace

import pytest

from tests.checkpoints.billing import JOB, DotnetApi, bill
from tests.checkpoints.stores import OwnStore
from twinflow import AlreadyAnsweredError, WorkflowCheckpointException
from twinflow.dotnet import (
    CheckpointInfo,
    CheckpointManager,
    FileSystemJsonCheckpointStore,
    InProcessExecution,
    SuperStepCompletedEvent,
    WorkflowOutputEvent,
)
from twinflow.dotnet._checkpoints import InvalidDataException


async def test_every_superstep_names_its_checkpoint_and_the_store_lists_them(tmp_path):
    store = FileSystemJsonCheckpointStore(tmp_path)
    api = DotnetApi(store)
    async with InProcessExecution.RunAsync(api.workflow, JOB, api.manager, "../order 1") as run:
        named = [event.CompletionInfo.Checkpoint for event in run.NewEvents if type(event) is SuperStepCompletedEvent]
        assert named == run.Checkpoints == await store.RetrieveIndexAsync("../order 1")
        assert await api.manager.GetLatestCheckpointAsync("../order 1") == run.LastCheckpoint == named[-1]
    assert await api.manager.GetLatestCheckpointAsync("order 2") is None


async def test_a_restore_takes_state_and_fields_back_in_a_streaming_run():
    workflow, manager = DotnetApi(OwnStore()).workflow, CheckpointManager.CreateInMemory()

    async def outputs():
        return [event.Data async for event in run.WatchStreamAsync(False) if isinstance(event, WorkflowOutputEvent)]

    async with InProcessExecution.RunStreamingAsync(workflow, JOB, manager) as run:
        assert await outputs() == ["lap 1", "lap 2"]
        await run.RestoreCheckpointAsync(run.Checkpoints[1])
        assert await outputs() == ["lap 2"]


async def test_a_checkpoint_of_another_session_is_refused(tmp_path):
    api = DotnetApi(FileSystemJsonCheckpointStore(tmp_path))
    latest = await api.manager.GetLatestCheckpointAsync((await api.start(JOB)).session_id)
    with pytest.raises(WorkflowCheckpointException, match="does not belong to session 'other'"):
        await InProcessExecution.ResumeAsync(api.workflow, CheckpointInfo("other", latest.CheckpointId), api.manager)
    with pytest.raises(TypeError, match="Expected a CheckpointInfo"):
        await InProcessExecution.ResumeAsync(api.workflow, latest.CheckpointId, api.manager)


async def test_a_users_own_store_is_searched_by_workflow_name():
    api = DotnetApi(store := OwnStore())
    await api.start(JOB)
    last = await store.load(list(store.rows)[-1])
    found = await api.manager.GetLatestCheckpointAsync(last.session_id, last.workflow_name)
    assert found == CheckpointInfo(last.session_id, last.checkpoint_id)
    with pytest.raises(WorkflowCheckpointException, match="workflow's name"):
        await api.manager.GetLatestCheckpointAsync(last.session_id)


class PortedStore:
    """A store as C# has it, which makes up its own ids."""

    def __init__(self):
        self.sessions = {}

    async def CreateCheckpointAsync(self, sessionId, value, parent=None):
        rows = self.sessions.setdefault(sessionId, {})
        assert parent == next(reversed(rows), None)
        rows[key := CheckpointInfo(sessionId, str(len(rows)))] = json.dumps(value)
        return key

    async def RetrieveCheckpointAsync(self, sessionId, key):
        return json.loads(self.sessions[sessionId][key])

    async def RetrieveIndexAsync(self, sessionId):
        return list(self.sessions.get(sessionId, ()))


class WrappingStore:
    def __init__(self, inner):
        for name in ("CreateCheckpointAsync", "RetrieveCheckpointAsync", "RetrieveIndexAsync"):
            setattr(self, name, getattr(inner, name))


@pytest.mark.parametrize("wraps", [False, True])
async def test_a_store_ported_from_csharp_resumes_and_answers_once(wraps, tmp_path):
    store = WrappingStore(FileSystemJsonCheckpointStore(tmp_path)) if wraps else PortedStore()
    api = DotnetApi(store)
    latest = await api.manager.GetLatestCheckpointAsync((await api.start(JOB)).session_id)
    waiting = SimpleNamespace(session_id=latest.SessionId, checkpoint_id=latest.CheckpointId)
    with pytest.raises(InvalidDataException, match="different graph"):
        await DotnetApi(store, changed=True).resume(waiting)
    assert (await DotnetApi(store).answer(waiting)).outputs == [bill(JOB)]
    with pytest.raises(AlreadyAnsweredError) as refusal:
        await DotnetApi(store).answer(waiting)
    assert refusal.value.checkpoint_id == (await store.RetrieveIndexAsync(latest.SessionId))[-1].CheckpointId


def test_a_path_given_for_a_store_is_refused():
    with pytest.raises(TypeError, match="FileSystemJsonCheckpointStore"):
        CheckpointManager.CreateJson("checkpoints")
