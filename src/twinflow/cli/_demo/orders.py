"""The messages and the business rules, which are the same under either API."""

from dataclasses import dataclass

IN_STOCK = 50
SPENDING_LIMIT = 1_000


@dataclass(frozen=True)
class PurchaseOrder:
    id: str
    quantity: int
    unit_price: int

    @property
    def total(self) -> int:
        return self.quantity * self.unit_price


@dataclass(frozen=True)
class Check:
    order: PurchaseOrder
    passed: bool


@dataclass(frozen=True)
class Review:
    order: PurchaseOrder
    failed_checks: int

    @property
    def is_clean(self) -> bool:
        return self.failed_checks == 0


def check_stock(order: PurchaseOrder) -> Check:
    return Check(order, passed=order.quantity <= IN_STOCK)


def check_credit(order: PurchaseOrder) -> Check:
    return Check(order, passed=order.total <= SPENDING_LIMIT)


def review(checks: list[Check]) -> Review:
    return Review(checks[0].order, failed_checks=sum(not check.passed for check in checks))
