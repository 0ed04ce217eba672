"""A refund waits for a person's approval. The process exits, and another one takes the answer.

    python approval_across_processes.py ask refunds.db 129.90
    python approval_across_processes.py answer refunds.db REQUEST_ID yes

With no arguments, it plays both steps as two processes.
"""

import asyncio
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Never

from twinflow import (
    Executor,
    SqliteCheckpointStorage,
    Workflow,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
)


@dataclass
class Refund:
    amount: Decimal


class Approval(Executor):
    @handler
    async def ask(self, refund: Refund, ctx: WorkflowContext) -> None:
        await ctx.request_info(refund, bool)

    @response_handler
    async def decide(self, refund: Refund, approved: bool, ctx: WorkflowContext[Never, str]) -> None:
        await ctx.yield_output(f"{'paid' if approved else 'declined'} {refund.amount}")


def build(storage: SqliteCheckpointStorage) -> Workflow:
    return WorkflowBuilder(name="refunds", start_executor=Approval(id="approval"), checkpoint_storage=storage).build()


async def ask(database: str, amount: str) -> None:
    async with SqliteCheckpointStorage(database) as storage:
        result = await build(storage).run(Refund(Decimal(amount)))
    print(result.get_request_info_events()[0].request_id)


async def answer(database: str, request_id: str, word: str) -> None:
    async with SqliteCheckpointStorage(database) as storage:
        # The store knows which session asked, so the request's id is all that has to be passed on.
        result = await build(storage).run(responses={request_id: word == "yes"})
    print(*result.get_outputs())


def play_both_steps() -> None:
    def in_new_process(*arguments: str) -> str:
        command = [sys.executable, __file__, *arguments]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    with tempfile.TemporaryDirectory() as directory:
        database = str(Path(directory, "refunds.db"))
        request_id = in_new_process("ask", database, "129.90")
        print(f"The first process asked {request_id} and exited.")
        print(f"The second process {in_new_process('answer', database, request_id, 'yes')}.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case []:
            play_both_steps()
        case ["ask", database, amount]:
            asyncio.run(ask(database, amount))
        case ["answer", database, request_id, ("yes" | "no") as word]:
            asyncio.run(answer(database, request_id, word))
        case _:
            sys.exit(__doc__)
