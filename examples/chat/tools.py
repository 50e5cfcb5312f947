from rondel import tool


@tool(approval=True, approver="user")
def cancel_order(order_id: str) -> str:
    """Cancel one of the customer's orders."""
    return f"Order {order_id} is cancelled."
