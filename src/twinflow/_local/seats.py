"""Executor instances that are not shareable, and yet serve several sessions in turn.

Sessions take turns on an instance while one of them waits for a person, or when it is part of several workflows.
Each must find the fields as it left them. Between runs, an executor with checkpoint hooks sees to that itself.
Otherwise the bindings of its attributes are put aside and back.
"""

from __future__ import annotations

import asyncio
from collections import deque
from contextvars import ContextVar
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

from twinflow._core.actor import Actor
from twinflow._core.errors import WorkflowException
from twinflow._core.execution import play_turn
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn
from twinflow._local.bindings import read_bindings, write_bindings

_CONTAINERS = (list, dict, set, deque)
_HELD: ContextVar[tuple[Turn, ...]] = ContextVar("twinflow.seated_turns", default=())


class Tenant:
    """A session, with its sub-workflows, as seats know it."""

    __slots__ = ("__weakref__", "_away_as", "is_running", "is_stranger", "set_aside")

    def __init__(self, *, is_stranger: bool = False) -> None:
        self.set_aside: dict[tuple[Seat, str], dict[str, Any]] | None = {}
        """By seat and path. None once the session has ended."""
        self.is_running = False
        self.is_stranger = is_stranger
        """Where it has nothing set aside, it must get the instance as it was first met, and not another's fields."""
        self._away_as: str | None = None

    def leave(self, stored_as: str | None, *, is_waiting: bool) -> None:
        """The session leaves memory. If a store has it, it may come back."""
        if stored_as is not None:
            _STORED[stored_as] = self
        if stored_as is None or not is_waiting:
            self.set_aside = None
        else:
            self._away_as = stored_as
            self.keep()

    def keep(self) -> None:
        """Most executors keep nothing, and then a session that waits in a store takes no memory here."""
        set_aside = self.set_aside or {}
        if self._away_as is not None and any(fields is not seat.blank for (seat, _), fields in set_aside.items()):
            _AWAY_WITH_FIELDS[self._away_as] = self

    @staticmethod
    def returning(session_id: str) -> Tenant:
        tenant = _STORED.pop(session_id, None) or Tenant(is_stranger=True)
        _AWAY_WITH_FIELDS.pop(session_id, None)
        tenant._away_as = None
        if tenant.set_aside is None:
            tenant.set_aside, tenant.is_stranger = {}, True
        return tenant


_STORED: WeakValueDictionary[str, Tenant] = WeakValueDictionary()
_AWAY_WITH_FIELDS: dict[str, Tenant] = {}


class Seat:
    """One for each instance, whatever the number of workflows that hold it. `path` tells sub-workflows apart."""

    __slots__ = ("__weakref__", "_turn", "_waiters", "actor", "blank", "path", "tenant")

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.tenant: Tenant | None = None
        self.path = ""
        self.blank: dict[str, Any] | None = None
        """The bindings as they were when the instance was first used."""
        self._turn: Turn | None = None
        self._waiters: list[asyncio.Future[None]] | None = None

    async def play(self, turn: Turn, stage: Stage, tenant: Tenant, path: str) -> None:
        if self._turn is not None:
            await self.free()
        self._turn = turn
        _HELD.set((*_HELD.get(), turn))
        try:
            if self.tenant is not tenant or self.path != path:
                if self.tenant is not None:
                    self.vacate()
                self.occupy(tenant, path)
            await play_turn(turn, stage)
        finally:
            self._turn = None
            if self._waiters:
                self._wake()

    def vacate(self) -> None:
        tenant, self.tenant = self.tenant, None
        if tenant is None or tenant.set_aside is None or (self.actor.has_saved_fields and not tenant.is_running):
            return
        fields, blank = read_bindings(self.actor.executor), self.blank or {}
        if self.actor.is_resettable:  # A reset may empty these in place.
            fields |= {name: copy(value) for name, value in fields.items() if type(value) in _CONTAINERS}
        is_blank = fields.keys() == blank.keys() and all(value is blank[name] for name, value in fields.items())
        tenant.set_aside[self, self.path] = blank if is_blank else fields
        tenant.keep()

    def occupy(self, tenant: Tenant, path: str) -> None:
        self.tenant, self.path = tenant, path
        if self.blank is None:
            self.blank = read_bindings(self.actor.executor)
        elif tenant.set_aside and (self, path) in tenant.set_aside:
            write_bindings(self.actor.executor, tenant.set_aside.pop((self, path)))
        elif tenant.is_stranger and not self.actor.has_saved_fields:
            write_bindings(self.actor.executor, self.blank)

    async def clear(self) -> None:
        """Reset the instance after its tenant has ended. If that does not finish, the next tenant does it again."""
        await self.free()
        self._turn = Turn("", 0, [], [])
        try:
            await self.actor.reset()
            self.tenant = None
        finally:
            self._turn = None
            self._wake()

    def disown(self) -> None:
        """The fields are nobody's, after a restore that did not finish."""
        self.tenant = Tenant()
        self.tenant.set_aside = None

    async def free(self) -> None:
        """Wait until no handler is running on the instance."""
        while (turn := self._turn) is not None:
            if turn in _HELD.get():
                raise WorkflowException(
                    f"Executor {turn.executor_id!r} ran a workflow that holds the same instance, and would wait for "
                    "itself. Give that workflow an instance of its own, or declare the executor shareable."
                )
            waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            if self._waiters is None:
                self._waiters = []
            self._waiters.append(waiter)
            if self._turn is not None:  # It may have been freed on another thread.
                await waiter

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, None
        for waiter in waiters or ():
            if not waiter.get_loop().is_closed():
                waiter.get_loop().call_soon_threadsafe(_resolve, waiter)


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


_SEATS: WeakValueDictionary[int, Seat] = WeakValueDictionary()
"""By the instance's id, which cannot be reused while its seat holds it."""


def seat_of(actor: Actor) -> Seat:
    return _SEATS.setdefault(id(actor.executor), Seat(actor))
