"""A refund waits for a person's approval, on Temporal. The worker may be stopped and started at any point.

In this folder, with TEMPORAL_ADDRESS set to the server's HOST:PORT:

    twinflow worker approval_on_temporal:workflow
    python approval_on_temporal.py ask refund-17 129.90
    python approval_on_temporal.py answer refund-17 yes
"""

import asyncio
import sys
from decimal import Decimal

from approval_across_processes import Approval, Refund

from twinflow import WorkflowBuilder
from twinflow.temporal import TemporalHostError, WorkflowClient, connect

workflow = WorkflowBuilder(name="refunds", start_executor=Approval(id="approval")).build()


async def ask(session_id: str, amount: str) -> None:
    client = WorkflowClient(await connect(), workflow)
    result = await client.run(Refund(Decimal(amount)), session_id=session_id)
    print(result.outcome)


async def answer(session_id: str, word: str) -> None:
    run = WorkflowClient(await connect(), workflow).get(session_id)
    requests = await run.pending_requests()
    if not requests:
        sys.exit(f"{session_id} is not waiting for an answer.")
    await run.respond({requests[0].request_id: word == "yes"})
    print(*(await run.result()).outputs)


if __name__ == "__main__":
    try:
        match sys.argv[1:]:
            case ["ask", session_id, amount]:
                asyncio.run(ask(session_id, amount))
            case ["answer", session_id, ("yes" | "no") as word]:
                asyncio.run(answer(session_id, word))
            case _:
                sys.exit(__doc__)
    except TemporalHostError as error:
        sys.exit(str(error))
