"""One order-approval workflow, written in each API. `orders` holds what the two have in common."""
