"""Clients of the example service, which check each answer against their own request."""

import asyncio
import json
import random

import pytest

from tests.examples.partners import price

CLIENTS = 50
FATES = {"served": 76, "fails": 8, "times-out": 8, "hangs-up": 8}


def quote_fates(numbers):
    return dict(zip(numbers, random.Random(0).choices(list(FATES), list(FATES.values()), k=len(numbers)), strict=True))


async def at_once(items, act, clients=CLIENTS):
    waiting = iter(items)

    async def client():
        for item in waiting:
            await act(item)

    async with asyncio.TaskGroup() as group:
        for _ in range(clients):
            group.create_task(client())


async def until(condition):
    async with asyncio.timeout(90):
        while not condition():  # noqa: ASYNC110 - What it waits for is in another process or library.
            await asyncio.sleep(0.02)


class QuoteClients:
    """Without `carriers`, which are then in another process, a client hangs up after a moment."""

    def __init__(self, fetch, fates, carriers=None):
        self.fetch, self.carriers, self.fates = fetch, carriers, fates

    async def send(self, numbers):
        await at_once(numbers, lambda number: self.check(number, self.fates[number], streamed=number % 2 == 0))

    async def check(self, number, fate, streamed):
        if fate == "hangs-up":
            request = asyncio.create_task(self.get(number, fate, streamed))
            if self.carriers is None:
                await asyncio.sleep(0.05)
            else:
                await self.carriers.asked.setdefault(number, asyncio.Event()).wait()
            request.cancel()
            with pytest.raises(asyncio.CancelledError):
                await request
            return
        status, (*offers, last) = await self.get(number, fate, streamed)
        assert status == (200 if streamed else {"served": 200, "fails": 502, "times-out": 504}[fate])
        assert all(offer["cents"] == price(offer["carrier"], number) for offer in offers)
        if fate == "served":
            assert len(offers) == (2 if streamed else 0)
            best = {"carrier": "courier", "cents": 2 * number}
            assert last == {"parcel": {"destination": fate, "grams": number}, "best": best}
        else:
            assert last == {"error": "a partner failed" if fate == "fails" else "timed out"}

    async def get(self, number, fate, streamed):
        query = {"destination": fate, "grams": number} | ({"timeout_ms": 20} if fate == "times-out" else {})
        headers = {"traceparent": f"00-{number:032x}-{1:016x}-01"}
        status, body = await self.fetch("/quote/stream" if streamed else "/quote", query, headers)
        return status, [json.loads(line) for line in body.splitlines()]
