"""What the engine asks of a store about sessions.

The supplied stores answer from their indexes. A user's own has only upstream's six methods, so it is listed.
"""

import asyncio
from weakref import WeakValueDictionary

import attrs

from twinflow._core.errors import WorkflowCheckpointException

from ._answers import Claim
from ._checkpoint import WorkflowCheckpoint, oldest_first
from ._ledger import Entry, Ledger
from ._storage import CheckpointStorage, IndexedStorage

_ANSWERING: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


async def save_answers(storage: CheckpointStorage, checkpoint: WorkflowCheckpoint, *, replay: bool = False) -> str:
    """Save a checkpoint that holds answers, unless the store shows one of them as given already.

    Raises:
        AlreadyAnsweredError: It does, and `replay` is false. Nothing was saved.
    """
    if replay:
        return await storage.save(attrs.evolve(checkpoint, replay=True))
    if isinstance(storage, IndexedStorage) or (claim := Claim.of(checkpoint)) is None:
        return await storage.save(checkpoint)
    async with _ANSWERING.setdefault((asyncio.get_running_loop(), claim.key), asyncio.Lock()):
        ledger, _ = await _list(storage, checkpoint.workflow_name)
        ledger.check(claim)
        return await storage.save(checkpoint)


async def find_waiting(
    storage: CheckpointStorage, request_id: str, *, graph_signature_hash: str, workflow_name: str = ""
) -> list[WorkflowCheckpoint]:
    """The latest checkpoint of each session that now waits for the request.

    A user's own store can be listed only by workflow, so it is searched under `workflow_name` alone.
    """
    if isinstance(storage, IndexedStorage):
        return await storage.find_waiting(request_id, graph_signature_hash=graph_signature_hash)
    ledger, checkpoints = await _list(storage, workflow_name)
    return [checkpoints[key] for key in ledger.waiting(request_id, graph_signature_hash)]


async def latest_of_session(
    storage: CheckpointStorage, session_id: str, *, workflow_name: str | None
) -> WorkflowCheckpoint | None:
    if isinstance(storage, IndexedStorage):
        return await storage.get_latest(workflow_name=workflow_name, session_id=session_id)
    if workflow_name is None:
        raise WorkflowCheckpointException(
            f"A {type(storage).__name__} is listed by workflow. Give the workflow's name."
        )
    ledger, checkpoints = await _list(storage, workflow_name)
    return checkpoints.get(ledger.latest((workflow_name, session_id)) or "")


async def _list(storage: CheckpointStorage, workflow_name: str) -> tuple[Ledger, dict[str, WorkflowCheckpoint]]:
    checkpoints = oldest_first(await storage.list_checkpoints(workflow_name=workflow_name))
    return Ledger(map(Entry.of, checkpoints)), {checkpoint.checkpoint_id: checkpoint for checkpoint in checkpoints}
