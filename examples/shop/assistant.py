"""Support answers first, and hands questions of money to billing."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Engine, select
from sqlalchemy.orm import Session
from tables import Customer, Order

from rondel import Agent, Model, ToolContext, ToolError, tool


def session_for_each_call(ctx: ToolContext[Engine]) -> Iterator[Session]:
    with Session(ctx.deps) as session, session.begin():
        yield session


def is_pro(ctx: ToolContext[Session]) -> bool:
    # From the database, so that a change of plan reaches a run that is waiting.
    return ctx.deps.get_one(Customer, ctx.user).plan == "pro"


def plan(ctx: ToolContext[Session]) -> str:
    if is_pro(ctx):
        return "The customer is on the pro plan, and can have any order refunded."
    return "The customer is on the free plan. Refunds come with the pro plan."


@tool(effect="read")
def orders(ctx: ToolContext[Session]) -> list[dict[str, object]]:
    """List the customer's orders."""
    theirs = ctx.deps.scalars(select(Order).where(Order.customer == ctx.user))
    return [{"id": one.id, "item": one.item, "cents": one.cents, "refunded": one.refunded} for one in theirs]


@tool(effect="idempotent", when=is_pro, approval=True, approver="user")
def refund(order_id: int, ctx: ToolContext[Session]) -> str:
    """Refund one of the customer's orders in full."""
    order = ctx.deps.get(Order, order_id)
    if order is None or order.customer != ctx.user:
        raise ToolError(f"The customer has no order {order_id}.")
    order.refunded = True
    return f"Order {order.id} is refunded: {order.cents} cents."


def support_agent(model: Model) -> Agent[Any]:
    billing = Agent(
        "billing",
        description="Charges and refunds.",
        model=model,
        instructions=["You handle a tea shop's charges and refunds. Hand anything else back.", plan],
        tools=[orders, refund],
        handoffs=["support"],
    )
    return Agent(
        "support",
        description="Orders, teas and everything else.",
        model=model,
        instructions=["You answer a tea shop's customers. Be brief.", plan],
        tools=[orders],
        handoffs=[billing],
    )
