"""Opens the store that an operator names, and finds sessions in it without their workflow."""

import os
import re
import sys
from typing import TYPE_CHECKING, TypeAlias

import attrs

from twinflow import checkpoints
from twinflow.checkpoints import FileCheckpointStorage, SessionRecord, SqliteCheckpointStorage, StoredSession
from twinflow.cli._trace_options import BadInput

if TYPE_CHECKING:
    from twinflow.checkpoints import PostgresCheckpointStorage

Store: TypeAlias = "SqliteCheckpointStorage | FileCheckpointStorage | PostgresCheckpointStorage"

_DSN = re.compile(r"\s*(postgres(ql)?://|\w+\s*=)")
_LAST_CHARACTER = chr(sys.maxunicode)


@attrs.frozen
class Place:
    """`name` is a path or a DSN."""

    name: str = attrs.field(repr=False)
    schema: str | None


def open_store(place: Place) -> Store:
    """A mistyped name must not become an empty store, in which nothing seems to be waiting."""
    path = os.path.expanduser(place.name)  # noqa: PTH111 - Unlike Path's, these take any text, as a DSN is.
    if os.path.isdir(path):  # noqa: PTH112
        return FileCheckpointStorage(path, create=False)
    if os.path.isfile(path):  # noqa: PTH113
        return SqliteCheckpointStorage(path, create=False)
    if _DSN.match(place.name):
        try:
            return checkpoints.PostgresCheckpointStorage(place.name, schema=place.schema, create=False)
        except ImportError as error:
            raise BadInput(str(error)) from None
    where = "there" if "@" in place.name else f"at {place.name!r}"  # It may be a mistyped DSN.
    raise BadInput(f"There is no store {where}. Name a SQLite file, a directory or a postgresql:// DSN.")


async def find_session(store: Store, session_id: str, workflow_name: str | None) -> tuple[SessionRecord, StoredSession]:
    names = [workflow_name] if workflow_name is not None else await workflow_names(store)
    found = [each for name in names if (each := await store.read_session(name, session_id)).record is not None]
    records = [each.record for each in found if each.record is not None]
    if not records:
        raise BadInput(f"There is no session {session_id!r} in {store.location}. `sessions list` gives the ids.")
    if len(records) > 1:
        listed = ", ".join(repr(record.workflow_name) for record in records)
        raise BadInput(f"The workflows {listed} each have a session {session_id!r}. Choose one with --workflow.")
    [record] = records
    if record.status == "running" and session_id in await store.find_due(record.workflow_name, 0):
        record = attrs.evolve(record, status="interrupted")  # Its runner has died.
    return record, found[0]


async def workflow_names(store: Store) -> list[str]:
    """One look-up for each workflow, however many sessions it has."""
    names: dict[str, None] = {}
    after = None
    while page := await store.list_sessions(limit=1, after=after):
        names[page[0].workflow_name] = None
        after = attrs.evolve(page[0], id=max(page[0].id, _LAST_CHARACTER))
    return list(names)
