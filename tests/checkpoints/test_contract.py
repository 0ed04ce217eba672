"""The public suite passes on every supplied store, and fails on broken ones."""

import pytest
from attrs import evolve

from tests.checkpoints.stores import open_store
from twinflow import InMemoryCheckpointStorage
from twinflow.checkpoints import LeaseLostError
from twinflow.testing import SessionStorageTests


class TestMemory(SessionStorageTests):
    can_reopen = False

    def open_store(self, folder):
        return InMemoryCheckpointStorage()


class TestFile(SessionStorageTests):
    def open_store(self, folder):
        return open_store("file", folder)


class TestSqlite(SessionStorageTests):
    def open_store(self, folder):
        return open_store("sqlite", folder)


class TestPostgres(SessionStorageTests):
    async def open_store(self, folder):
        return open_store("postgres", folder, lease_seconds=1)


class AdmitsEveryRunner(InMemoryCheckpointStorage):
    async def acquire(self, lease):
        return await super().acquire(lease) or await self.read_session(*lease.key)


class SavesBeforeItChecksTheLease(InMemoryCheckpointStorage):
    async def save(self, checkpoint):
        try:
            return await super().save(checkpoint)
        except LeaseLostError:
            await super().save(checkpoint)
            raise


class OnlyAppendsToJournals(InMemoryCheckpointStorage):
    async def update(self, update):
        length = len((await self.read_session(*update.lease.key)).journal)
        await super().update(evolve(update, journal_start=length))


class KeepsDeadRunnersLeases(InMemoryCheckpointStorage):
    async def update(self, update):
        self.last = update
        await super().update(update)


class ForgetsAnswers(InMemoryCheckpointStorage):
    async def find_answers(self, request_id, **where):
        return (await super().find_answers(request_id, **where))[-1:]


class MixesWorkflows(InMemoryCheckpointStorage):
    async def find_sessions(self, request_id, *, workflow_name):
        return await super().find_sessions(request_id, workflow_name=None)


class RepeatsItsFirstPage(InMemoryCheckpointStorage):
    async def list_sessions(self, *, after=None, **options):
        return await super().list_sessions(**options)


class IsDueEarly(InMemoryCheckpointStorage):
    async def find_due(self, workflow_name, now):
        return await super().find_due(workflow_name, now + 1)


class PrunesInADryRun(InMemoryCheckpointStorage):
    async def prune(self, older_than, workflow_name=None, *, dry_run=False):
        return await super().prune(older_than, workflow_name)


class IgnoresCase(InMemoryCheckpointStorage):
    async def read_session(self, workflow_name, session_id):
        return await super().read_session(workflow_name.lower(), session_id.lower())


class SortsKeys(InMemoryCheckpointStorage):
    async def load(self, checkpoint_id):
        found = await super().load(checkpoint_id)
        found.session["state"] = dict(sorted(found.session["state"].items()))
        return found


@pytest.mark.parametrize(
    ("broken", "test"),
    [
        (AdmitsEveryRunner, "test_a_session_has_one_runner"),
        (SavesBeforeItChecksTheLease, "test_only_the_lease_that_holds_a_session_writes"),
        (OnlyAppendsToJournals, "test_a_journal_is_replaced_from_its_start"),
        (KeepsDeadRunnersLeases, "test_a_dead_runner_frees_its_session"),
        (ForgetsAnswers, "test_answers_last_as_long_as_their_session"),
        (MixesWorkflows, "test_sessions_are_found_by_their_requests"),
        (RepeatsItsFirstPage, "test_sessions_are_listed_in_pages"),
        (IsDueEarly, "test_only_waiting_sessions_fall_due"),
        (PrunesInADryRun, "test_prune_deletes_only_what_is_over"),
        (IgnoresCase, "test_any_text_stays_data_or_is_refused"),
        (SortsKeys, "test_a_checkpoint_comes_back_as_it_was"),
    ],
)
def test_the_suite_fails_on_a_broken_store(broken, test, tmp_path):
    class Suite(TestMemory):
        seconds_to_free = 0.1

        def open_store(self, folder):
            return broken()

    with pytest.raises(AssertionError, match="but the store"):
        getattr(Suite(), test)(tmp_path)
