"""The partners that the example service is tested with, and its application as uvicorn's workers make it."""

import asyncio
import json
import os
import signal
from pathlib import Path

from opentelemetry import trace

from docs.examples import service
from twinflow import current_step_key


def price(carrier, grams):
    return grams * (3 if carrier == "post" else 2)


class Carriers(service.Partners):
    """A parcel's weight is the number of its request, and its destination says what is to become of it."""

    def __init__(self):
        self.asked = {}
        self.busy = 0
        self.most_busy = 0

    async def price(self, carrier, parcel):
        trace.get_current_span().set_attribute("grams", parcel.grams)
        self.busy += 1
        self.most_busy = max(self.most_busy, self.busy)
        try:
            for _ in range(parcel.grams % 3):
                await asyncio.sleep(0)
            if parcel.destination == "fails" and carrier == "courier":
                raise ConnectionError
            if parcel.destination != "served" and carrier == "post":
                if parcel.grams in self.asked:
                    self.asked.pop(parcel.grams).set()
                await asyncio.Event().wait()
            return price(carrier, parcel.grams)
        finally:
            self.busy -= 1


class Witnesses(Carriers):
    """They write each effect to a file that all workers share. The bank ignores keys, so a repeat would pay twice.

    An order's id starts with what is to become of it.
    """

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def note(self, effect, **facts):
        with (self.folder / "effects").open("a") as effects:
            effects.write(json.dumps({"effect": effect, "pid": os.getpid(), **facts}) + "\n")

    def is_first(self, refund, fate):
        """Whether this is the first time, in any worker, that an order with that fate has come here."""
        mark = self.folder / refund.order
        if not refund.order.startswith(fate) or mark.exists():
            return False
        mark.touch()
        return True

    async def pay(self, refund):
        if self.is_first(refund, "bank-hangs"):
            await asyncio.Event().wait()
        if self.is_first(refund, "hangs-up"):
            await asyncio.sleep(0.2)
        self.note("paid", order=refund.order, cents=refund.cents, key=current_step_key())
        return f"receipt {refund.order}"

    async def tell_customer(self, refund, receipt):
        if self.is_first(refund, "mail-fails"):
            raise ConnectionError
        if self.is_first(refund, "worker-dies"):
            os.kill(os.getpid(), signal.SIGKILL)
        self.note("told", order=refund.order, cents=refund.cents, receipt=receipt)


def create_app():
    partners = Witnesses(Path(os.environ["WITNESSES"]))
    service.PAYMENT_SECONDS, service.SWEEP_SECONDS = 3, 0.1
    app = service.create_app(partners)

    async def signed(scope, receive, send):
        async def sign(message):
            if "status" in message:
                loop = type(asyncio.get_running_loop()).__module__
                state = {"pid": os.getpid(), "loop": loop, "busy": partners.busy}
                message["headers"] = [*message["headers"], (b"worker", json.dumps(state).encode())]
            await send(message)

        await app(scope, receive, sign)

    return signed
