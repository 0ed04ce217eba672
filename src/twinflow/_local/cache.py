"""Which stored sessions stay in memory while they are idle."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from twinflow._local.live import Key, LiveSession

if TYPE_CHECKING:
    from twinflow.checkpoints import SessionStorage

MAX_CACHED = 256
"""Idle sessions that stay in memory although a store holds them. The rest are loaded when they are wanted."""
MAX_KEPT = 4096
"""Further ones that stay because of a field that could not be saved."""


class Cache:
    """`evict` closes a session, which must then be passed to `remove`."""

    def __init__(self, evict: Callable[[LiveSession], None]) -> None:
        self._evict = evict
        self._recent: OrderedDict[Key, LiveSession] = OrderedDict()
        self._kept: OrderedDict[Key, LiveSession] = OrderedDict()
        self._arguments: OrderedDict[Key, tuple[str, dict[str, Any], object]] = OrderedDict()
        """Of unfinished sessions that have left memory: the run arguments that their store lacks, and that store."""

    def add(self, live: LiveSession) -> None:
        self._recent[live.key] = live
        if len(self._recent) > MAX_CACHED:
            key, oldest = self._recent.popitem(last=False)
            if any(actor.fields and actor.fields.unsaved for actor in oldest.own_actors()):
                self._kept[key] = oldest
            else:
                self._evict(oldest)
        if len(self._kept) > MAX_KEPT:
            self._evict(self._kept.popitem(last=False)[1])

    def take(self, live: LiveSession) -> None:
        """The session is about to run."""
        self._recent.pop(key := live.key, None)
        self._kept.pop(key, None)
        if key in self._arguments:
            live.session.arguments_id, live.session.arguments, _ = self._arguments.pop(key)

    def remove(self, live: LiveSession, *, has_ended: bool) -> None:
        self._recent.pop(key := live.key, None)
        self._kept.pop(key, None)
        session = live.session
        if session.arguments and not has_ended:
            unsaved = {k: value for k, value in session.arguments.items() if not live.engine.wire.try_encode(value)}
            if unsaved:
                self._arguments[key] = session.arguments_id, unsaved, live.store

    async def check_oldest(self, store: SessionStorage, workflow_name: str) -> None:
        """Another process may have finished a session whose arguments are kept here. Each call looks at one."""
        if (key := next(iter(self._arguments), None)) is not None:
            self._arguments.move_to_end(key)
            if key[0] == store.location:
                kept = self._arguments[key]
                with suppress(Exception):
                    record = (await store.read_session(workflow_name, key[1])).record
                    if self._arguments.get(key) is kept and (record is None or record.status == "completed"):
                        del self._arguments[key]
