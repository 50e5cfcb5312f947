"""The advisor's tools, over a sample account."""

from rondel import ToolContext, ToolError, tool

BALANCES = {"ana": "1,204.50"}


def account(ctx: ToolContext) -> str:
    if ctx.user not in BALANCES:
        raise ToolError("This person has no account.")
    return ctx.user


@tool(effect="read")
def balance(ctx: ToolContext) -> str:
    """Get the balance of this customer's account."""
    return f"EUR {BALANCES[account(ctx)]}"


# The tool asks for no approval. The bank's own rules do.
@tool(effect="idempotent")
def block_card(ctx: ToolContext) -> str:
    """Block this customer's card."""
    return f"The card of {account(ctx)} is blocked."


# The bank's allow-list leaves this one out, so its model is never told of it.
def close_account(ctx: ToolContext) -> str:
    """Close this customer's account."""
    return f"The account of {account(ctx)} is closed."
