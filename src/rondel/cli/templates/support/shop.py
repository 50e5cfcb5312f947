"""A shop's orders, in SQLite, and the tools that work on them. The sample rows are made on first use."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated

from pydantic import Field

from rondel import ToolContext, ToolError, tool

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT, item TEXT, cents INTEGER, status TEXT);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT REFERENCES orders, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES
    ('1041', 'ana', 'Wool socks', 1800, 'delivered'),
    ('1042', 'ana', 'Rain jacket', 8000, 'delivered'),
    ('1043', 'ben', 'Two-person tent', 24900, 'shipped');
"""
ORDERS = """
SELECT id, item, status, cents, (SELECT total(cents) FROM refunds WHERE order_id = orders.id) AS refunded
FROM orders WHERE customer = ?
"""


@contextmanager
def shop() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(Path(__file__).parent / "shop.db")) as db, db:
        db.row_factory = sqlite3.Row
        db.executescript(SCHEMA)
        db.execute("BEGIN IMMEDIATE")
        yield db


# The customer comes from the run, never from the model, so nobody can ask for another's order.
def customer(ctx: ToolContext) -> str:
    if ctx.user is None:
        raise ToolError("Nobody is signed in. Start the run with --user ana.")
    return ctx.user


def order_of(db: sqlite3.Connection, ctx: ToolContext, order_id: str) -> sqlite3.Row:
    order: sqlite3.Row | None = db.execute(f"{ORDERS} AND id = ?", (customer(ctx), order_id)).fetchone()
    if order is None:
        raise ToolError(f"This customer has no order {order_id}.")
    return order


def describe(order: sqlite3.Row) -> str:
    return (
        f"Order {order['id']}: {order['item']}, {order['status']}, "
        f"${order['cents'] / 100:.2f} paid, ${order['refunded'] / 100:.2f} refunded."
    )


@tool(effect="read")
def find_order(order_id: str, ctx: ToolContext) -> str:
    """Look up one of this customer's orders."""
    with shop() as db:
        return describe(order_of(db, ctx, order_id))


@tool(effect="read")
def list_orders(ctx: ToolContext) -> list[str]:
    """List this customer's orders."""
    with shop() as db:
        return [describe(order) for order in db.execute(ORDERS, (customer(ctx),))]


# It waits for a person, who is shown the order. The key makes it safe to run again after a crash.
@tool(effect="idempotent", approval=True, preview=find_order)
def refund(order_id: str, amount: Annotated[float, Field(ge=0.01)], ctx: ToolContext) -> str:
    """Send an amount of dollars back to the customer for an order."""
    cents = round(amount * 100)
    with shop() as db:
        order = order_of(db, ctx, order_id)
        if not db.execute("SELECT 1 FROM refunds WHERE key = ?", (ctx.idempotency_key,)).fetchone():
            left = order["cents"] - order["refunded"]
            if cents > left:
                raise ToolError(f"Only ${left / 100:.2f} of this order is left to refund.")
            db.execute("INSERT INTO refunds VALUES (?, ?, ?)", (ctx.idempotency_key, order_id, cents))
    return f"Refunded ${cents / 100:.2f} for order {order_id}."
