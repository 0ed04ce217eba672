"""The stores under test, and checkpoints to put in them."""

import atexit
import contextlib
import errno
import json
import os
from pathlib import Path

import pytest

import twinflow
from twinflow.checkpoints import (
    FileCheckpointStorage,
    InMemoryCheckpointStorage,
    SqliteCheckpointStorage,
    WorkflowCheckpoint,
)

ON_DISK = ["file", "sqlite"]
SHARED = [*ON_DISK, "postgres"]
SUPPLIED = ["memory", *SHARED]


class OwnStore:
    """What a user writes: upstream's six methods over some table of text, with no order of its own."""

    def __init__(self):
        self.rows = {}

    async def save(self, checkpoint):
        self.rows[checkpoint.checkpoint_id] = json.dumps(checkpoint.to_dict())
        return checkpoint.checkpoint_id

    async def load(self, checkpoint_id):
        return WorkflowCheckpoint.from_dict(json.loads(self.rows[checkpoint_id]))

    async def delete(self, checkpoint_id):
        return self.rows.pop(checkpoint_id, None) is not None

    async def list_checkpoints(self, *, workflow_name):
        checkpoints = [await self.load(checkpoint_id) for checkpoint_id in sorted(self.rows)]
        return [checkpoint for checkpoint in checkpoints if checkpoint.workflow_name == workflow_name]

    async def list_checkpoint_ids(self, *, workflow_name):
        return [checkpoint.checkpoint_id for checkpoint in await self.list_checkpoints(workflow_name=workflow_name)]

    async def get_latest(self, *, workflow_name):
        return max(await self.list_checkpoints(workflow_name=workflow_name), key=lambda c: c.timestamp, default=None)


def open_store(kind, directory, **options):
    match kind:
        case "memory":
            return InMemoryCheckpointStorage(**options)
        case "file":
            return FileCheckpointStorage(f"{directory}/store", **options)
        case "sqlite":
            return SqliteCheckpointStorage(f"{directory}/store/checkpoints.db", **options)
        case "postgres":
            return twinflow.PostgresCheckpointStorage(postgres_dsn(), schema=schema_for(directory), **options)
    return OwnStore()


def postgres_dsn():
    if not (dsn := os.environ.get("TWINFLOW_TEST_POSTGRES_DSN")):
        pytest.skip("needs PostgreSQL: start one with .ci/postgres, and set TWINFLOW_TEST_POSTGRES_DSN")
    return dsn


def schema_for(directory):
    """A folder stands for a schema, so every process that is given the folder opens the same store."""
    Path(directory).mkdir(parents=True, exist_ok=True)
    # pytest uses its folders' names again, so the first to come leaves a random mark.
    mark = Path(directory, "store")
    with contextlib.suppress(FileExistsError):
        mark.symlink_to(f"test_{os.urandom(12).hex()}")
        _SCHEMAS.append(str(mark.readlink()))
    return str(mark.readlink())


_SCHEMAS = []
_IS_HELPER = "PYTEST_CURRENT_TEST" in os.environ  # A process that a test has started leaves its store to that test.


@atexit.register
def _drop_schemas():
    if _SCHEMAS and not _IS_HELPER:
        import psycopg

        with psycopg.connect(postgres_dsn(), autocommit=True) as connection:
            connection.execute("SET synchronous_commit = off")
            for schema in _SCHEMAS:
                connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")


def fill_up_after(store, saves):
    """Make a store fail as a full disk does, until the function returned is called."""
    save, room = store.save, iter(range(saves))

    async def save_while_there_is_room(checkpoint):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return await save(checkpoint)

    store.save = save_while_there_is_room
    return lambda: delattr(store, "save")


def checkpoint(checkpoint_id, session="s", *, workflow="w", after=None, asks=(), answers=(), **fields):
    """All have one timestamp, so nothing can lean on the clock."""
    return WorkflowCheckpoint(
        workflow,
        fields.pop("graph", "graph"),
        checkpoint_id,
        after,
        fields.pop("timestamp", "2026-01-01T00:00:00+00:00"),
        session_id=session,
        session={"requests": {request_id: {"asked_at": 1} for request_id in asks}, "state": fields.pop("state", {})},
        answers=tuple(answers),
        **fields,
    )


async def save_all(store, *checkpoints):
    for each in checkpoints:
        await store.save(each)


async def latest_id(store, **selection):
    latest = await store.get_latest(**selection)
    return latest and latest.checkpoint_id


async def answers_to(store, request_id, session="s"):
    return await store.find_answers(request_id, workflow_name="w", session_id=session)
