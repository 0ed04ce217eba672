"""What one attempt at a turn leaves for the next. The server keeps it, as the details of the activity's heartbeats."""

import asyncio
import zlib
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

import orjson
from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError

from twinflow._core.usage import dump_tally, load_tally
from twinflow._core.wire import Json
from twinflow.temporal._errors import PayloadError
from twinflow.temporal._payloads import MAX_PAYLOAD, refuse_if_large

THROTTLE_SECONDS = 1.0
"""The longest that the SDK may hold a heartbeat back."""
_BEATS_PER_TIMEOUT = 3


class Progress:
    """Made inside the activity. `note` and `flush` are for the executors' loop, and the rest for the activity's.

    The journal has the entries of a stored session's: recorded steps, and how far a sub-workflow has got.
    """

    def __init__(self, client: Client, room: int | None) -> None:
        info = activity.info()
        details = info.heartbeat_details
        counts: Json = details[0] if details else {}
        self._sent: bytes = details[1] if len(details) > 1 else b""
        self.failures: int = counts.get("failures", 0)
        self.refusals: int = counts.get("refusals", 0)
        """Attempts on a worker with another graph. Those that neither failed nor were refused lost their worker."""
        self.usage = load_tally(counts.get("usage", []))
        """The tokens of all the attempts."""
        kept = orjson.loads(zlib.decompress(self._sent)) if self._sent else {"journal": [], "retries": []}
        self.journal: list[Json] = kept["journal"]
        self.retries: list[str] = kept["retries"]
        self.context = ActivitySerializationContext(
            namespace=info.namespace,
            workflow_id=info.workflow_id,
            workflow_type=info.workflow_type,
            activity_type=info.activity_type,
            activity_id=info.activity_id,
            activity_task_queue=info.task_queue,
            is_local=False,
        )
        self._client = client
        self._room = room or MAX_PAYLOAD
        self._loop = asyncio.get_running_loop()
        self._saving = asyncio.Lock()
        self._unsaved_steps: list[Json] = []
        self._beaten_at = float("-inf")

    def note(self, path: Sequence[str], entry: Json) -> None:
        """Add an entry. `path` leads to the sub-workflow that it is about."""
        journal, path = self.journal, list(path)
        if "session" in entry:
            journal = [earlier for earlier in journal if earlier["path"][: len(path)] != path]
        self.journal = [*journal, {"path": path, **entry}]  # The other thread may be reading the old list.
        if "steps" in entry:
            self._unsaved_steps.append(entry["steps"])

    async def flush(self) -> None:
        """Wait until the server has every recorded step. Other entries can wait for the next heartbeat."""
        unsaved = list(self._unsaved_steps)
        if not unsaved:
            return
        try:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._save(), self._loop))
        except PayloadError as error:
            for steps in unsaved:
                steps.update(dict.fromkeys(steps, f"The step has run, and will not run again. {error}"))
            raise
        finally:
            self._unsaved_steps = [steps for steps in self._unsaved_steps if not any(steps is s for s in unsaved)]

    async def keep_beating(self, lost_after: float) -> None:
        """The server's reply to a heartbeat is also how a cancellation arrives."""
        while True:
            await asyncio.sleep(lost_after / _BEATS_PER_TIMEOUT)
            self.beat()

    def beat(self) -> None:
        with suppress(PayloadError):  # The journal as it last fitted is still a true one.
            self._seal()
        self._beaten_at = monotonic()
        activity.heartbeat(*self._details())

    async def _save(self) -> None:
        """The SDK's own heartbeat is not acknowledged, so this one goes to the server directly."""
        handle = self._client.get_async_activity_handle(task_token=activity.info().task_token)
        async with self._saving:
            self._seal()
            while True:
                try:
                    with suppress(AsyncActivityCancelledError):
                        await handle.with_context(self.context).heartbeat(*self._details())
                    break
                except RPCError:
                    # If the turn has gone to another worker, this is how the SDK learns to cancel it here.
                    self.beat()
                    await asyncio.sleep(THROTTLE_SECONDS)
            if monotonic() - self._beaten_at < 2 * THROTTLE_SECONDS:
                self.beat()  # An older heartbeat may still be on its way, and must not have the last word.

    def _seal(self) -> None:
        if self.journal or self.retries:
            sealed = zlib.compress(orjson.dumps({"journal": self.journal, "retries": self.retries}), 1)
            what = f"Compressed, the record of the steps of the turn {self.context.activity_id!r}"
            refuse_if_large(len(sealed), what, self._room)
            self._sent = sealed

    def _details(self) -> list[Any]:
        counts = {"usage": dump_tally(self.usage.copy()), "failures": self.failures, "refusals": self.refusals}
        return [counts, self._sent] if self._sent else [counts]
