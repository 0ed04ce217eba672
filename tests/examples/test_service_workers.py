"""The example service as it is deployed: under uvicorn, with uvloop, two workers and a store."""

import asyncio
import json
import os
import random
import socket
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import aiohttp
import pytest

from tests.cli.places import place_of_store
from tests.examples.clients import QuoteClients, at_once, quote_fates, until
from tests.observability.process import SETTINGS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uvloop does not run on Windows")

QUOTES, REFUNDS = 400, 160
FATES = ("approved", "declined", "repeated", "contested", "late", "late-race", "hangs-up", "mail-fails")


class Deployment:
    def __init__(self, folder, port):
        self.folder = folder
        self.workers = {}
        hooks = aiohttp.TraceConfig()
        hooks.on_request_end.append(self._note_worker)
        # A connection for each request, so that either worker may take it.
        connector = aiohttp.TCPConnector(force_close=True, limit=0)
        self.http = aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=connector, trace_configs=[hooks])

    async def _note_worker(self, session, context, end):
        worker = json.loads(end.response.headers["worker"])
        self.workers[worker["pid"]] = worker

    async def call(self, method, path, **query):
        async with self.http.request(method, path, params=query) as response:
            return response.status, await response.json()

    async def get(self, path, query, headers):
        async with self.http.get(path, params=query, headers=headers) as response:
            return response.status, await response.read()

    def effects(self, kind):
        lines = (self.folder / "effects").read_text().splitlines(keepends=True)
        return [each for line in lines if line.endswith("\n") and (each := json.loads(line))["effect"] == kind]

    async def hear_from_both(self):
        self.workers.clear()
        async with asyncio.timeout(90):
            while len(self.workers) < 2:
                await asyncio.gather(*(self.call("GET", "/quote") for _ in range(8)))
                await asyncio.sleep(0.05)
        return list(self.workers.values())


@pytest.fixture(params=["sqlite", "postgres"])
async def deployment(request, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(SETTINGS)}
    environment |= {"TWINFLOW_STORE": place_of_store(request.param, tmp_path), "WITNESSES": str(tmp_path)}
    (tmp_path / "effects").touch()
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, (tmp_path / "log").open("w") as log:
        command = [sys.executable, "-m", "uvicorn", "tests.examples.partners:create_app", "--factory", "--workers=2"]
        command += ["--loop=uvloop", f"--fd={listener.fileno()}", "--no-access-log", "--timeout-worker-healthcheck=60"]
        server = subprocess.Popen(  # noqa: ASYNC220 - Nothing else runs yet.
            command, cwd=Path(__file__).parents[2], env=environment, pass_fds=[listener.fileno()], stderr=log
        )
        deployment = Deployment(tmp_path, listener.getsockname()[1])
        try:
            async with deployment.http:
                yield deployment
        finally:
            server.terminate()
            server.wait(60)
    assert "Traceback" not in (tmp_path / "log").read_text()


class Customers:
    """`approved` says which orders must be paid. Each order has an amount of its own."""

    def __init__(self, deployment, orders):
        self.deployment = deployment
        self.cents = {order: 1000 + number for number, order in enumerate(orders)}
        self.approved = {}

    async def claim(self, order):
        deadline = {"deadline_ms": 150} if order.startswith("late") else {}
        return await self.deployment.call("PUT", f"/refunds/{order}", cents=self.cents[order], **deadline)

    async def decide(self, order, verdict="approve"):
        """Whether this call was the one that decided."""
        status, body = await self.deployment.call("POST", f"/refunds/{order}/{verdict}")
        assert status in (200, 409), body
        if status == 200:
            approved = self.approved[order] = verdict == "approve"
            receipt = f"receipt {order}" if approved else None
            assert body | {"order": order, "cents": self.cents[order], "approved": approved, "receipt": receipt} == body
        return status == 200

    async def play(self, order):
        assert await self.claim(order) == (200, {"status": "waiting"})
        match order.rpartition("-")[0]:
            case "declined":
                assert await self.decide(order, "decline")
            case "repeated":
                await self.claim(order)
                assert sum(await asyncio.gather(*(self.decide(order) for _ in range(3)))) == 1
                assert await self.claim(order) == (200, {"status": "completed"})
                assert not await self.decide(order)
            case "contested":
                assert sum(await asyncio.gather(self.decide(order), self.decide(order, "decline"))) == 1
            case "late":
                await asyncio.sleep(0.2)
                assert not await self.decide(order)
            case "late-race":
                await self.decide(order)
            case "hangs-up":
                call = asyncio.create_task(self.decide(order))
                await until((self.deployment.folder / order).exists)  # The bank has been called.
                call.cancel()
                self.approved[order] = True
            case "worker-dies":
                with suppress(aiohttp.ClientError):
                    await self.decide(order)
                    pytest.fail("The worker lived.")
                self.approved[order] = True
            case _:
                assert await self.decide(order)

    async def check(self):
        await until(lambda: len(self.deployment.effects("told")) >= len(self.cents))
        paid, told = self.deployment.effects("paid"), self.deployment.effects("told")
        owed = {order: cents for order, cents in self.cents.items() if self.approved.get(order)}
        assert Counter((each["order"], each["cents"]) for each in paid) == Counter(owed.items())
        assert len({each["key"] for each in paid}) == len(paid)
        assert Counter((each["order"], each["cents"], each["receipt"]) for each in told) == Counter(
            (order, cents, f"receipt {order}" if order in owed else None) for order, cents in self.cents.items()
        )
        assert len({each["pid"] for each in paid}) >= 2, "one worker did all the work"


@pytest.mark.load
async def test_no_approval_is_lost_or_paid_twice_and_no_data_crosses_requests(deployment):
    assert [worker["loop"] for worker in await deployment.hear_from_both()] == ["uvloop"] * 2
    orders = [f"{FATES[number % len(FATES)]}-{number}" for number in range(REFUNDS)]
    random.Random(0).shuffle(orders)
    orders[:0] = [f"bank-hangs-{number}" for number in range(3)]
    customers, numbers = Customers(deployment, [*orders, "worker-dies-0"]), range(1, QUOTES + 1)

    async with asyncio.TaskGroup() as load:
        load.create_task(QuoteClients(deployment.get, quote_fates(numbers)).send(numbers))
        load.create_task(at_once(orders, customers.play, clients=12))
    await until(lambda: len(deployment.effects("told")) >= len(orders))
    async with asyncio.timeout(20):  # A quote that nobody cancelled would go on for 30 seconds.
        while any(worker["busy"] for worker in await deployment.hear_from_both()):
            pass
    assert await deployment.call("GET", "/refunds") == (200, [])
    assert (await deployment.call("POST", "/refunds/unheard-of/approve"))[0] == 404

    # With other work under way, the kill could fall between an effect and its record, which repeats the effect.
    await asyncio.sleep(0.5)
    await customers.play("worker-dies-0")
    await customers.check()
