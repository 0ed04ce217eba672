"""Takes the application of traces/05.pb through the port, with a scripted model and underwriter."""

import asyncio
from datetime import datetime
from decimal import Decimal

from agent_framework import ChatResponse, Message
from loans import Address, LoanApplication, Person, Purpose, Ruling, UnsetClient, Verdict, build

APPLICANT = Person("Jonas Weiß", Decimal(9100), 800, Address("München", "80331"), "Müller & Söhne")
SUBMITTED = datetime.fromisoformat("2026-03-04T08:00:00+01:00")
APPLICATION = LoanApplication("LN-1005", APPLICANT, None, Decimal("25000.01"), 60, Purpose.CAR, [], SUBMITTED)


class ScriptedClient(UnsetClient):
    async def _inner_get_response(self, **arguments) -> ChatResponse:
        return ChatResponse(messages=[Message("assistant", ["Employment is verified since 2021. I'd lend."])])


async def main() -> None:
    workflow = build(ScriptedClient())
    (request,) = (await workflow.run(APPLICATION)).get_request_info_events()
    result = await workflow.run(responses={request.request_id: Ruling(Verdict.APPROVED, None, "m.ito")})
    (decision,) = result.get_outputs()
    print(decision.application_id, decision.verdict.value, decision.offer.monthly_payment)


if __name__ == "__main__":
    asyncio.run(main())
