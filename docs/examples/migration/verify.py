"""Runs both versions on generated orders and answers, and fails on the smallest case where they differ."""

import dotnet_api
import orders
import python_api
from hypothesis import strategies as st

from twinflow.testing import assert_alike

ORDERS = st.builds(
    orders.Order,
    id=st.just("A-1"),
    quantity=st.integers(1, 2 * orders.IN_STOCK),
    total=st.integers(1, 2 * orders.CREDIT_LIMIT),
)

if __name__ == "__main__":
    print(assert_alike(dotnet_api.build, python_api.build, inputs=ORDERS, answers=st.booleans()))
