import pytest

from rondel import Agent, tool


class Shop:
    """Tools that note each real call, and an agent made of them."""

    def __init__(self):
        self.made = made = []

        @tool(effect="read")
        def find(order: int) -> str:
            """Look an order up."""
            made.append(f"find {order}")
            return f"Order {order} cost 80." + " It was sent by post." * 10

        def refund(order: int, amount: float) -> str:
            """Send money back."""
            made.append(f"refund {order} {amount:g}")
            return f"Receipt {len(made)}"

        self.find, self.refund = find, refund

    def agent(self, model=None, **settings):
        usual = {"instructions": "Help.\nBe brief.", "tools": [self.find, self.refund]}
        return Agent("a", model=model, **usual | settings)


@pytest.fixture
def shop():
    return Shop()
