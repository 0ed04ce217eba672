"""The messages, the business rules and the agent, which a port leaves alone."""

from dataclasses import dataclass

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    Message,
    ResponseStream,
)

from twinflow import clr_name

IN_STOCK = 50
CREDIT_LIMIT = 1_000


@clr_name("Contoso.Orders.Order")
@dataclass(frozen=True)
class Order:
    id: str
    quantity: int
    total: int


@clr_name("Contoso.Orders.Check")
@dataclass(frozen=True)
class Check:
    problem: str | None


@clr_name("Contoso.Orders.Review")
@dataclass(frozen=True)
class Review:
    order: Order
    problems: tuple[str, ...]


def check_stock(order: Order) -> Check:
    return Check("too few in stock" if order.quantity > IN_STOCK else None)


def check_credit(order: Order) -> Check:
    return Check("over the credit limit" if order.total > CREDIT_LIMIT else None)


def review(order: Order, checks: list[Check]) -> Review:
    # Sorted, because the two APIs hand over a join's messages in different orders.
    return Review(order, tuple(sorted(check.problem for check in checks if check.problem)))


def is_clean(review: Review) -> bool:
    return not review.problems


def prompt(review: Review) -> Message:
    return Message("user", [f"{review.order.id} is held: {' and '.join(review.problems)}."])


class ScriptedClient(FunctionInvocationLayer, BaseChatClient):
    """Stands where a model's client would, so that the example needs no key and always says the same."""

    def _inner_get_response(self, *, messages, stream, **options):
        async def updates():
            question = messages[-1].text
            advice = "Decline it." if "credit" in question else "Approve it as a back order."
            yield ChatResponseUpdate(role="assistant", contents=[Content.from_text(f"{question} {advice}")])

        response = ResponseStream(updates(), finalizer=ChatResponse.from_updates)
        return response if stream else response.get_final_response()


def advisor() -> Agent:
    return Agent(ScriptedClient(), "Advise the manager on a held order.", id="advisor", name="advisor")


EXAMPLES = [Order("A-1", 2, total=80), Order("A-2", 90, total=400), Order("A-3", 5, total=7_000)]


def manager_approves(advice: str) -> bool:
    return "Approve" in advice
