"""A worker process: it gives one of the two approvals of each of its trips, or with no numbers pays and is killed.

python -m tests.checkpoints.workers KIND FOLDER [NUMBER TRIPS]
"""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack, suppress

from tests.checkpoints import stores
from twinflow import (
    AlreadyAnsweredError,
    Executor,
    Retry,
    WorkflowBuilder,
    WorkflowCheckpointException,
    WorkflowContext,
    current_step_key,
    executor,
    handler,
    response_handler,
)

WORKERS, AT_ONCE = 4, 8
APPROVERS = ("flight", "hotel")


def open_store(kind, folder):
    return stores.open_store(kind, folder, **({"lease_seconds": 3} if kind == "postgres" else {}))


def note(folder, *words):
    """One append, so that lines from several processes do not mix, and a kill leaves none half written."""
    descriptor = os.open(f"{folder}/log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, f"{' '.join(map(str, (os.getpid(), *words)))}\n".encode())
    os.close(descriptor)


@executor
async def receive(trip: str, ctx: WorkflowContext[str]) -> None:
    await ctx.send_message(trip)


class Approve(Executor):
    def __init__(self, id, folder):
        super().__init__(id)
        self.folder, self.trips = folder, []

    @handler
    async def ask(self, trip: str, ctx: WorkflowContext) -> None:
        self.trips.append(trip)
        await ctx.request_info(trip, bool, request_id=f"{trip}/{self.id}")

    @response_handler
    async def book(self, trip: str, approved: bool, ctx: WorkflowContext[str]) -> None:
        note(self.folder, "began", ctx.request_id)
        await asyncio.sleep(0.002)
        await ctx.send_message(f"{self.id} {','.join(self.trips)}")


class Confirm(Executor):
    @handler
    async def confirm(self, bookings: list[str], ctx: WorkflowContext) -> None:
        ctx.set_state("bookings", [*ctx.get_state("bookings", []), *bookings])


def build(store, folder):
    approvers = [Approve(name, folder) for name in APPROVERS]
    builder = WorkflowBuilder(name="trips", start_executor=receive, checkpoint_storage=store)
    return builder.add_fan_out_edges(receive, approvers).add_fan_in_edges(approvers, Confirm("confirm")).build()


async def approve(workflow, folder, trip, approver):
    """Does what a client would that cannot know how far its last call got."""
    while True:
        try:
            with suppress(AlreadyAnsweredError):
                await workflow.run(responses={f"{trip}/{approver}": True})
            return note(folder, "acknowledged", f"{trip}/{approver}")
        except WorkflowCheckpointException:  # The store is down.
            await asyncio.sleep(0.1)


async def work(kind, folder, number, trips):
    # Entering the store would connect, and fail if its server is restarting. `approve` tries again instead.
    async with AsyncExitStack() as stack:
        stack.push_async_callback((store := open_store(kind, folder)).close)
        workflow, approver = build(store, folder), APPROVERS[number % 2]
        with open(f"{folder}/log") as log:  # noqa: ASYNC230, PTH123
            done = {line.split()[2] for line in log if " acknowledged " in line}
        # Two workers go through the same trips at the same time, each for one approver.
        left = (f"trip{n}" for n in range(number // 2, trips, WORKERS // 2) if f"trip{n}/{approver}" not in done)

        async def client():
            for trip in left:
                await approve(workflow, folder, trip, approver)

        await asyncio.gather(*(client() for _ in range(AT_ONCE)))


async def pay_and_die(kind, folder):
    """Pays in a step, fails, is tried again, and is killed."""
    async with open_store(kind, folder) as store:
        await paying(store, folder, ["fail", "kill"]).session("order").run(1290)


def paying(store, folder, fates):
    @executor
    async def pay(cents: int, ctx: WorkflowContext[None, str]) -> None:
        receipt = await ctx.step("pay", lambda: note(folder, "paid", current_step_key()) or "receipt")
        fate = fates.pop(0) if fates else None
        if fate == "fail":
            raise ConnectionError
        if fate == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        await ctx.yield_output(receipt)

    builder = WorkflowBuilder(name="payments", start_executor=pay, checkpoint_storage=store)
    return builder.with_policy(retry=Retry(delay=0)).build()


if __name__ == "__main__":
    kind, folder, *numbers = sys.argv[1:]
    asyncio.run(work(kind, folder, *map(int, numbers)) if numbers else pay_and_die(kind, folder))
