"""Executor instances that are not shareable, and yet serve several sessions in turn.

Sessions take turns on an instance while one of them waits for a person, or when it is part of several workflows.
Each must find the fields as it left them. An executor with checkpoint hooks sees to that itself. For any other,
the bindings of its attributes are put aside and back.
"""

import asyncio
from collections import deque
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

from twinflow._core.actor import Actor
from twinflow._core.execution import play_turn
from twinflow._core.stage import Stage
from twinflow._core.turn import Turn


class Tenant:
    """A session, as seats know it. `set_aside` is None once it has ended."""

    __slots__ = ("set_aside",)

    def __init__(self) -> None:
        self.set_aside: dict[Seat, dict[str, Any]] | None = {}


class Seat:
    """One for each instance, whatever the number of workflows that hold it."""

    __slots__ = ("__weakref__", "_is_busy", "_waiters", "actor", "tenant")

    def __init__(self, actor: Actor) -> None:
        self.actor = actor
        self.tenant: Tenant | None = None
        self._is_busy = False
        self._waiters: list[asyncio.Future[None]] | None = None

    async def play(self, turn: Turn, stage: Stage, tenant: Tenant) -> None:
        while self._is_busy:
            await self._freed()
        self._is_busy = True
        try:
            if self.tenant is not tenant:
                if self.tenant is not None:
                    self.vacate()
                self.occupy(tenant)
            await play_turn(turn, stage)
        finally:
            self._is_busy = False
            if self._waiters:
                self._wake()

    def vacate(self) -> None:
        tenant, self.tenant = self.tenant, None
        if tenant is not None and tenant.set_aside is not None and not self.actor.has_saved_fields:
            fields = tenant.set_aside[self] = dict(vars(self.actor.executor))
            if self.actor.is_resettable:  # A reset may empty these in place.
                fields |= {name: copy(value) for name, value in fields.items() if type(value) in _CONTAINERS}

    def occupy(self, tenant: Tenant) -> None:
        self.tenant = tenant
        if tenant.set_aside and self in tenant.set_aside:
            fields = vars(self.actor.executor)
            fields.clear()
            fields |= tenant.set_aside.pop(self)

    async def _freed(self) -> None:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        if self._waiters is None:
            self._waiters = []
        self._waiters.append(waiter)
        if self._is_busy:  # It may have been freed on another thread.
            await waiter

    def _wake(self) -> None:
        waiters, self._waiters = self._waiters, None
        for waiter in waiters or ():
            if not waiter.get_loop().is_closed():
                waiter.get_loop().call_soon_threadsafe(_resolve, waiter)


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


_CONTAINERS = (list, dict, set, deque)
_SEATS: WeakValueDictionary[int, Seat] = WeakValueDictionary()
"""By the instance's id, which cannot be reused while its seat holds it."""


def seat_of(actor: Actor) -> Seat:
    return _SEATS.setdefault(id(actor.executor), Seat(actor))
